"""The OperatorGroup that an operator needs, and the namespace around it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from olmkit import events
from olmkit.api import kinds
from olmkit.api.csv import INSTALL_MODES, modes_needed
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.kinds import NAMESPACE
from olmkit.objects import Object, Ref, dig, is_terminating, labels_of, name_of, ref
from olmkit.operators import marks
from olmkit.operators.v0.state import Operator

_NAME = "olmkit"
_ALL = ("",)


@dataclass(frozen=True, slots=True)
class InstallMode:
    type: str
    namespaces: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """`AllNamespaces`, `OwnNamespace`, `SingleNamespace=a` or `MultiNamespace=a,b`."""
        type_, _, listed = text.partition("=")
        namespaces = tuple(sorted({name.strip() for name in listed.split(",")} - {""}))
        counts = {"SingleNamespace": len(namespaces) == 1, "MultiNamespace": bool(namespaces)}
        if type_ not in INSTALL_MODES or not counts.get(type_, not namespaces):
            raise InputError(
                f"{text!r} is not AllNamespaces, OwnNamespace, SingleNamespace=a "
                "or MultiNamespace=a,b"
            )
        return cls(type_, namespaces)

    def targets(self, namespace: str) -> tuple[str, ...]:
        return {"AllNamespaces": _ALL, "OwnNamespace": (namespace,)}.get(self.type, self.namespaces)


@dataclass(frozen=True, slots=True)
class Home:
    """The namespace and the OperatorGroup that an operator needs, before either is written."""

    namespace: Object | None
    """None if it must be created."""
    group: Object | None
    """None if the one that is there fits."""
    has_group: bool


async def plan_home(
    client: Client, operator: Operator, supported: Sequence[str], mode: InstallMode | None
) -> Home:
    namespace = await read_namespace(client, operator.namespace)
    await require_targets(client, mode, operator.namespace)
    present = await client.list(kinds.OPERATOR_GROUP, operator.namespace)
    return Home(namespace, choose(operator, present, supported, mode), bool(present))


def choose(
    operator: Operator, groups: Sequence[Object], supported: Sequence[str], mode: InstallMode | None
) -> Object | None:
    """The group to write, or None if the one that is there fits. Others' groups never change."""
    namespace = operator.namespace
    if len(groups) > 1:
        raise OlmkitError.of(_too_many(groups, namespace))
    in_use = operator.csvs or operator.neighbours or operator.other_csvs
    if groups and (in_use or marks.MANAGED not in labels_of(groups[0])):
        _require_fit(operator, groups[0], supported, mode)
        return None
    default = InstallMode("AllNamespaces" if "AllNamespaces" in supported else "OwnNamespace")
    targets = (mode or default).targets(namespace)
    if lacking := _lacking(namespace, targets, supported):
        message = f"{operator.package} does not support {lacking}"
        raise _unsupported(message, supported, "Name a supported mode with --install-mode.")
    return kinds.OPERATOR_GROUP.new(
        name_of(groups[0]) if groups else _NAME,
        namespace,
        metadata={"labels": {marks.MANAGED: "true"}},
        spec={} if targets == _ALL else {"targetNamespaces": list(targets)},
    )


async def read_namespace(client: Client, name: str) -> Object | None:
    """The namespace, or None if it must be created."""
    try:
        namespace = await client.get(NAMESPACE, name)
    except ForbiddenError:
        return NAMESPACE.new(name)  # whoever may not read it may not create it either
    if namespace and is_terminating(namespace):
        raise OlmkitError(f"namespace {name} is being deleted; `olmkit doctor` says what holds it")
    return namespace


async def create_namespace(client: Client, name: str) -> Object:
    events.note(f"Creating namespace {name}")
    return await client.apply(NAMESPACE.new(name, metadata={"labels": {marks.MANAGED: "true"}}))


async def require_targets(client: Client, mode: InstallMode | None, namespace: str) -> None:
    for target in mode.namespaces if mode else ():
        if target != namespace and not await read_namespace(client, target):
            raise InputError(f"the install mode names namespace {target}, which does not exist")


def _require_fit(
    operator: Operator, group: Object, supported: Sequence[str], mode: InstallMode | None
) -> None:
    targets = _targets(group)
    if targets is None:
        return  # OLM has not applied the selector yet, and will judge
    watched = "all namespaces" if targets == _ALL else ", ".join(targets)
    fact = f"OperatorGroup {name_of(group)} targets {watched}"
    remedy = "Use another namespace, or change the OperatorGroup's targets."
    if mode and mode.targets(operator.namespace) != targets:
        raise _unsupported(f"{fact}, which is not {mode.type} as asked", supported, remedy, group)
    if lacking := _lacking(operator.namespace, targets, supported):
        message = f"{fact}, and {operator.package} does not support {lacking}"
        raise _unsupported(message, supported, remedy, group)


def _targets(group: Object) -> tuple[str, ...] | None:
    if named := dig(group, "spec", "targetNamespaces"):
        return tuple(sorted(set(named)))
    if any(dig(group, "spec", "selector", default={}).values()):
        return tuple(sorted(dig(group, "status", "namespaces", default=()))) or None
    return _ALL


def _lacking(namespace: str, targets: Sequence[str], supported: Sequence[str]) -> str:
    return " and ".join(mode for mode in modes_needed(namespace, targets) if mode not in supported)


def _unsupported(
    message: str, supported: Sequence[str], remedy: str, group: Object | None = None
) -> OlmkitError:
    return OlmkitError.of(
        Finding(
            "install-mode-unsupported",
            "error",
            message,
            object=ref(group) if group else None,
            evidence=[f"supported modes: {', '.join(supported) or 'none'}"],
            fix=remedy,
        )
    )


def _too_many(groups: Sequence[Object], namespace: str) -> Finding:
    return Finding(
        "multiple-operatorgroups",
        "error",
        f"namespace {namespace} has {len(groups)} OperatorGroups, and OLM needs exactly one",
        object=Ref.to("Namespace", namespace),
        evidence=list(map(ref, groups)),
        fix="Delete all but one, or use another namespace.",
    )
