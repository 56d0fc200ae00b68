"""The parts of a cleanup that are the same under every OLM: CRDs and their resources."""

from collections.abc import Iterable, Sequence

from olmkit import events
from olmkit.api import csv as csvs
from olmkit.api import kinds, v1
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import Scope
from olmkit.findings import Finding
from olmkit.findings.remedy import patch
from olmkit.kube import prune
from olmkit.kube.wait import Deadline, StalledError, Waiter
from olmkit.objects import Object, dig, name_of, ref

_VERBS: dict[csvs.Relation, str] = {"owned": "owns", "required": "requires"}
_NO_OPERATOR_SECONDS = 5
"""Seconds to wait for the finalizers of operands whose operator is gone."""


def reason_to_keep_crd(
    crd: Object, other_csvs: Iterable[Object], extension: str = ""
) -> str | None:
    """`extension` names the ClusterExtension that is being removed, if one is."""
    if name_of(crd).partition(".")[2] in (kinds.GROUP, v1.GROUP):
        return "it is part of OLM"
    if v1.owner(crd) not in ("", extension):
        return f"ClusterExtension {v1.owner(crd)} owns it"
    for csv in other_csvs:
        for relation, verb in _VERBS.items():
            if any(it.get("name") == name_of(crd) for it in csvs.crds(csv, relation)):
                return f"{ref(csv)} {verb} it"
    return None


async def delete_operands(
    waiter: Waiter, operands: Sequence[Object], namespace: str, olm: v1.Olm, *, is_running: bool
) -> None:
    """Delete custom resources, and wait for the finalizers of the operator in the namespace."""
    if not operands:
        return
    deadline = waiter.deadline if is_running else Deadline(_NO_OPERATOR_SECONDS)
    limited = stalls.waiter(waiter.client, Scope(namespace), deadline, olm)
    with events.task("Delete the custom resources") as task:
        try:
            await prune.delete_and_wait(limited, operands, task)
        except StalledError as error:
            left = await prune.survivors(waiter.client, operands, 0)
            error.findings = (*filter(None, map(_stuck, left)), *error.findings)
            raise


def _stuck(operand: Object) -> Finding | None:
    if not (finalizers := dig(operand, "metadata", "finalizers")):
        return None
    return Finding(
        "operand-finalizer-stuck",
        "error",
        f"nothing has run the finalizer {', '.join(finalizers)}",
        object=ref(operand),
        fix=[
            "Start the operator and repeat the cleanup. Or skip the finalizer:",
            patch(operand, metadata={"finalizers": None}),
        ],
    )
