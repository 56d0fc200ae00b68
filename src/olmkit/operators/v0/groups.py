"""The OperatorGroup that an operator needs, and the namespace around it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NoReturn

from olmkit.api import installmode, keys, kinds
from olmkit.api.installmode import InstallMode
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Step, command
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.kinds import NAMESPACE
from olmkit.objects import (
    Object,
    Ref,
    is_terminating,
    labels_of,
    name_of,
    ref,
)
from olmkit.operators.v0.state import Operator

MANAGED = keys.MADE_BY_OLMKIT
_NAME = "olmkit"


@dataclass(frozen=True, slots=True)
class Setup:
    """The namespaces and the OperatorGroup that an operator needs, before any is written."""

    namespace: Object | None
    """The operator's namespace, or None if it is among `to_create`."""
    to_create: list[str]
    group: Object | None
    """None if the existing one fits."""
    present: Object | None
    """The OperatorGroup that the namespace has now."""

    @property
    def has_group(self) -> bool:
        return self.present is not None


async def plan_setup(
    client: Client,
    operator: Operator,
    supported: Sequence[str],
    mode: InstallMode | None,
    *,
    default: InstallMode | None = None,
) -> Setup:
    """Without `mode`, a new OperatorGroup has `default`, or else the widest supported."""
    name = operator.namespace
    namespace = await read_namespace(client, name)
    to_create = [] if namespace else [name]
    for target in (*mode.namespaces, *mode.default_targets(name)) if mode else ():
        if target != name and not await read_namespace(client, target):
            if mode and mode.namespaces:
                raise InputError(f"the install mode names namespace {target}, which does not exist")
            to_create.append(target)
    present = await client.list(kinds.OPERATOR_GROUP, name)
    group = _choose(operator, present, supported, mode, default)
    return Setup(namespace, to_create, group, next(iter(present), None))


async def plan_shared_setup(
    client: Client, operators: Sequence[tuple[Operator, Sequence[str]]], mode: InstallMode | None
) -> Setup:
    """One setup for several operators of a namespace, each with the modes that it supports."""
    common = set(installmode.TYPES).intersection(*(modes for _, modes in operators))
    if operators[1:] and not common:
        finding = Finding(
            "install-mode-unsupported",
            "error",
            "the packages share no install mode, and a namespace has one OperatorGroup for all",
            evidence=[f"{it.package} supports {', '.join(modes)}" for it, modes in operators],
            fix="Install them in separate namespaces.",
        )
        raise OlmkitError.of(finding)
    default = _default_mode(common)
    setups = [await plan_setup(client, *pair, mode, default=default) for pair in operators]
    return min(setups, key=lambda it: it.group is not None)  # a group that one must keep stays


def _default_mode(supported: Collection[str]) -> InstallMode:
    return InstallMode("AllNamespaces" if "AllNamespaces" in supported else "OwnNamespace")


def _choose(
    operator: Operator,
    groups: Sequence[Object],
    supported: Sequence[str],
    mode: InstallMode | None,
    default: InstallMode | None = None,
) -> Object | None:
    """The group to write, or None if the existing one fits. Only olmkit's is ever changed."""
    namespace = operator.namespace
    if len(groups) > 1:
        raise OlmkitError.of(_too_many(groups, namespace))
    group = ref(groups[0]) if groups else None

    def refuse(message: str, remedy: str, about: Ref | None = None) -> NoReturn:
        evidence = [f"supported modes: {', '.join(supported) or 'none'}"]
        finding = Finding("install-mode-unsupported", "error", message, about, evidence, remedy)
        raise OlmkitError.of(finding)

    in_use = operator.csvs or operator.neighbours or operator.other_csvs
    if groups and (in_use or MANAGED not in labels_of(groups[0])):
        targets = installmode.group_targets(groups[0])
        if not targets:
            return None  # OLM has not applied the selector yet, and will check the mode itself
        watched = "all namespaces" if targets == installmode.ALL_NAMESPACES else ", ".join(targets)
        fact = f"OperatorGroup {name_of(groups[0])} targets {watched}"
        remedy = "Use another namespace, or change the OperatorGroup's targets."
        if mode and mode.targets(namespace) != targets:
            refuse(f"{fact}, which is not {mode.type} as asked", remedy, group)
        if lacking := " and ".join(installmode.missing(namespace, targets, supported)):
            refuse(f"{fact}, and {operator.package} does not support {lacking}", remedy, group)
        return None
    targets = (mode or default or _default_mode(supported)).targets(namespace)
    if lacking := " and ".join(installmode.missing(namespace, targets, supported)):
        message = f"{operator.package} does not support {lacking}"
        refuse(message, "Name a supported mode with --install-mode.")
    return kinds.OPERATOR_GROUP.new(
        name_of(groups[0]) if groups else _NAME,
        namespace,
        metadata={"labels": {MANAGED: "true"}},
        spec=installmode.group_spec(targets),
    )


async def read_namespace(client: Client, name: str) -> Object | None:
    """The namespace, or None if it must be created."""
    try:
        namespace = await client.get(NAMESPACE, name)
    except ForbiddenError:
        return NAMESPACE.new(name)  # whoever may not read it may not create it either
    if namespace and is_terminating(namespace):
        message = f"namespace {name} is being deleted"
        fix: list[Step] = ["To see what holds it:", command("olmkit doctor")]
        finding = Finding("namespace-stuck-terminating", "error", message, ref(namespace), fix=fix)
        raise OlmkitError.of(finding)
    return namespace


def _too_many(groups: Sequence[Object], namespace: str) -> Finding:
    return Finding(
        "multiple-operatorgroups",
        "error",
        f"namespace {namespace} has {len(groups)} OperatorGroups, and OLM needs exactly one",
        object=Ref.to("Namespace", namespace),
        evidence=list(map(ref, groups)),
        fix="Delete all but one, or use another namespace.",
    )
