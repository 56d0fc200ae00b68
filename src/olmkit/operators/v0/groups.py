"""The OperatorGroup that an operator needs, and the namespace around it."""

from collections.abc import Sequence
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
    has_group: bool


async def plan_setup(
    client: Client, operator: Operator, supported: Sequence[str], mode: InstallMode | None
) -> Setup:
    name = operator.namespace
    namespace = await _read_namespace(client, name)
    to_create = [] if namespace else [name]
    for target in (*mode.namespaces, *mode.default_targets(name)) if mode else ():
        if target != name and not await _read_namespace(client, target):
            if mode and mode.namespaces:
                raise InputError(f"the install mode names namespace {target}, which does not exist")
            to_create.append(target)
    present = await client.list(kinds.OPERATOR_GROUP, name)
    return Setup(namespace, to_create, _choose(operator, present, supported, mode), bool(present))


def _choose(
    operator: Operator, groups: Sequence[Object], supported: Sequence[str], mode: InstallMode | None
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
    default = InstallMode("AllNamespaces" if "AllNamespaces" in supported else "OwnNamespace")
    targets = (mode or default).targets(namespace)
    if lacking := " and ".join(installmode.missing(namespace, targets, supported)):
        message = f"{operator.package} does not support {lacking}"
        refuse(message, "Name a supported mode with --install-mode.")
    return kinds.OPERATOR_GROUP.new(
        name_of(groups[0]) if groups else _NAME,
        namespace,
        metadata={"labels": {MANAGED: "true"}},
        spec=installmode.group_spec(targets),
    )


async def _read_namespace(client: Client, name: str) -> Object | None:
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
