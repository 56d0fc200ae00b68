"""An installed operator as a bundle, against which another version can be compared."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import grants, installmode, installplan, keys, kinds
from olmkit.bundle.load import bundle_of
from olmkit.bundle.model import Bundle
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.kinds import BUILT_IN, CRD
from olmkit.objects import Object, labels_of, name_of
from olmkit.operators.v0.plans import StepResource
from olmkit.operators.v0.state import Operator

_READ = {kind.name: kind for kind in BUILT_IN if kind.name in (CRD.name, *grants.KINDS)}


async def as_bundle(
    client: Client, operator: Operator, csv: Object, successor: Sequence[Object] = ()
) -> Bundle:
    """The live CSV with its live CRDs, roles and bindings, less any that the user may not read.

    OLM keeps few old plans, so the objects of the `successor` also say what to look for. Every
    binding of those roles counts, whoever made it, because its subjects gain what a role gains.
    """
    steps = (step for plan in operator.plans for step in installplan.steps(plan))
    planned = (StepResource.of(it) for it in steps if it.get("resolving") == name_of(csv))
    wanted = {(it.kind, it.name) for it in planned}
    wanted |= {(CRD.name, crd["name"]) for crd in csvs.crds(csv, "owned")}
    wanted |= {(obj["kind"], name_of(obj)) for obj in successor}

    async def read(kind: str, name: str) -> Object | None:
        with suppress(ForbiddenError):
            return await client.get(_READ[kind], name, operator.namespace)
        return None

    reads = (read(kind, name) for kind, name in sorted(wanted) if kind in _READ and name)
    live = [obj for obj in await tasks.gather(*reads, limit=8) if obj and not is_generated(obj)]
    roles, known = grants.roles([*live, *successor]), set(map(grants.title, live))
    for kind in ("RoleBinding", "ClusterRoleBinding") if roles else ():
        with suppress(ForbiddenError):
            listed = await client.list(_READ[kind], operator.namespace)
            live += (
                it for it in listed if grants.role_of(it) in roles and grants.title(it) not in known
            )
    package = csvs.package(csv, [*operator.subscriptions, *operator.neighbours])
    return bundle_of([deepcopy(csv), *live], package, csvs.properties(csv))


def is_generated(obj: Object) -> bool:
    """Whether OLM derived the role or binding from a CSV's permissions."""
    return obj["kind"] in grants.KINDS and keys.OWNER_KIND in labels_of(obj)


async def targets(client: Client, namespace: str) -> Sequence[str] | None:
    """Those of the namespace's OperatorGroup, or None if they are unknown."""
    with suppress(ForbiddenError):
        for group in await client.list(kinds.OPERATOR_GROUP, namespace):
            return installmode.group_targets(group) or None
    return None
