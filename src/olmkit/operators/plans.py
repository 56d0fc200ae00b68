"""InstallPlans. OLM makes one for a whole namespace, so it may hold other operators too."""

import shlex
from collections.abc import Collection, Iterator
from typing import NamedTuple

from olmkit.api import kinds
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.errors import NotServedError
from olmkit.kube.kinds import BUILT_IN, ROLE
from olmkit.objects import Object, annotations_of, dig, name_of, namespace_of, ref
from olmkit.operators import marks, state
from olmkit.operators.state import Operator

# OLM decodes these into Kubernetes' own types, whatever group the manifest names.
_TYPED = {kind.name: kind for kind in BUILT_IN if kind.group in ("", ROLE.group)}


class Planned(NamedTuple):
    """The object that a step writes."""

    group: str
    kind: str
    name: str

    @classmethod
    def of(cls, step: Object) -> "Planned":
        resource = step.get("resource") or {}
        kind = resource.get("kind", "").replace("BundleSecret", "Secret")
        return cls(resource.get("group", ""), kind, resource.get("name", ""))


async def read_written(client: Client, step: Object, namespace: str) -> Object | None:
    """The metadata of a step's object, if that exists."""
    planned = Planned.of(step)
    api_version = f"{planned.group}/{dig(step, 'resource', 'version')}".lstrip("/")
    manifest = {"apiVersion": api_version, "kind": planned.kind}
    try:
        kind = _TYPED.get(planned.kind) or await client.kind_of(manifest)
    except NotServedError:
        return None
    return await client.get(kind, planned.name, namespace, metadata_only=True)


def pinned_csvs(plan: Object, operator: Operator) -> dict[str, str]:
    """The plan's upgrades of other operators that are pinned: their packages, by CSV."""
    return {
        state.current_csv(sub): state.subscribed(sub)
        for sub in operator.neighbours
        if marks.PINNED in annotations_of(sub)
        and state.is_manual(sub)
        and state.installed_csv(sub) not in ("", state.current_csv(sub))
        and state.current_csv(sub) in state.planned_csvs(plan)
    }


def warnings(plan: Object, operator: Operator) -> Iterator[Finding]:
    """What approving the plan for this operator does to others."""
    pinned = pinned_csvs(plan, operator)
    own = state.current_csv(operator.subscription)
    others = [name for name in state.planned_csvs(plan) if name != own and name not in pinned]
    if others:
        subscribed = set(map(state.current_csv, operator.neighbours))
        yield Finding(
            "plan-holds-other-operators",
            "warning" if subscribed & set(others) else "info",
            f"the plan for {own} also installs {', '.join(others)}",
            object=ref(plan),
            evidence=[f"{name} is a dependency" for name in others if name not in subscribed],
            remedy="Operators that should change one at a time need a namespace each.",
        )
    for csv, package in pinned.items():
        command = shlex.join(["olmkit", "upgrade", package, "-n", operator.namespace])
        yield Finding(
            "pinned-operator-held-back",
            "info",
            f"{package} is pinned, so {csv} is left out of the plan for {own}",
            object=ref(plan),
            remedy=f"{command}   # if {operator.package} needs the newer version",
        )


async def approve(client: Client, plan: Object, *, without: Collection[str] = ()) -> None:
    """Approve the plan, less the steps of the CSVs in `without`."""
    address = kinds.INSTALL_PLAN, name_of(plan), namespace_of(plan)
    spec: Object = {"approved": True}
    if without:
        lookups = dig(plan, "status", "bundleLookups", default=())
        status = {
            "plan": [step for step in state.steps(plan) if step.get("resolving") not in without],
            "bundleLookups": [item for item in lookups if item.get("identifier") not in without],
        }
        await client.patch(*address, patch={"status": status}, subresource="status")
        kept = [name for name in state.planned_csvs(plan) if name not in without]
        spec["clusterServiceVersionNames"] = kept
    await client.patch(*address, patch={"spec": spec})
