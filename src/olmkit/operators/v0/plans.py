"""Reading the steps of an InstallPlan, and approving it."""

from collections.abc import Collection
from typing import NamedTuple

from olmkit.api import installplan, kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import NotServedError
from olmkit.kube.kinds import BUILT_IN, ROLE
from olmkit.objects import Kind, Object, dig, name_of, namespace_of

# OLM decodes these into Kubernetes' own types, whatever group the manifest names.
_TYPED = {kind.name: kind for kind in BUILT_IN if kind.group in ("", ROLE.group)}


class StepResource(NamedTuple):
    """The object that a step writes."""

    group: str
    kind: str
    name: str

    @classmethod
    def of(cls, step: Object) -> "StepResource":
        resource = step.get("resource") or {}
        kind = resource.get("kind", "").replace("BundleSecret", "Secret")
        return cls(resource.get("group", ""), kind, resource.get("name", ""))


async def kind_of(client: Client, manifest: Object) -> Kind:
    """The kind as which OLM writes a manifest."""
    return _TYPED.get(manifest["kind"]) or await client.kind_of(manifest)


async def read_written(
    client: Client, step: Object, namespace: str, *, metadata_only: bool = True
) -> Object | None:
    """A step's object, if that exists."""
    planned = StepResource.of(step)
    api_version = f"{planned.group}/{dig(step, 'resource', 'version')}".lstrip("/")
    manifest = {"apiVersion": api_version, "kind": planned.kind}
    try:
        kind = await kind_of(client, manifest)
    except NotServedError:
        return None
    return await client.get(kind, planned.name, namespace, metadata_only=metadata_only)


async def left_undone(client: Client, plan: Object) -> Object | None:
    """The first step of a failed plan that nobody has since made up for by hand."""
    undone = [it for it in installplan.steps(plan) if it.get("status") not in installplan.STEP_DONE]
    for step in undone:
        live = await read_written(client, step, namespace_of(plan))
        # An object from before the plan is the one that the failing step could not update.
        if not live or (step is undone[0] and _created(live) < _created(plan)):
            return step
    return None


def _created(obj: Object) -> str:
    return str(dig(obj, "metadata", "creationTimestamp"))


async def approve(client: Client, plan: Object, *, without: Collection[str] = ()) -> None:
    """Approve the plan, less the steps of the CSVs in `without`."""
    address = kinds.INSTALL_PLAN, name_of(plan), namespace_of(plan)
    spec: Object = {"approved": True}
    if without:
        lookups = installplan.bundle_lookups(plan)
        status = {
            "plan": [
                step for step in installplan.steps(plan) if step.get("resolving") not in without
            ],
            "bundleLookups": [item for item in lookups if item.get("identifier") not in without],
        }
        await client.patch(*address, patch={"status": status}, subresource="status")
        kept = [name for name in installplan.csv_names(plan) if name not in without]
        spec["clusterServiceVersionNames"] = kept
    await client.patch(*address, patch={"spec": spec})
