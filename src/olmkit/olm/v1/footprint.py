"""What an uninstall of OLM v1 deletes besides the release, and how it lets go of extensions.

Kubernetes deletes an extension's CRDs with it, and so all their resources. Here an extension is
never deleted that way: its other objects are deleted one by one, and its CRDs are orphaned.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from olmkit import tasks
from olmkit.api import v1
from olmkit.api.crd import served_kinds
from olmkit.catalog import configmaps
from olmkit.kube import kinds, prune
from olmkit.kube.client import Client
from olmkit.kube.errors import NotFoundError
from olmkit.objects import (
    Kind,
    Object,
    dig,
    group_of,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    ref,
    uid_of,
)
from olmkit.olm.inventory import BUDGET
from olmkit.olm.uninstall.footprint import Footprint
from olmkit.olm.v1.inventory import is_issued_for_olm

INSTALLED_KINDS = v1.BUNDLE_KINDS | {v1.CERTIFICATE.name, v1.ISSUER.name}
"""The names of the kinds that an extension may have, besides its workloads and webhooks."""


@dataclass(frozen=True)
class ExtensionFootprint(Footprint):
    """It has no CSVs or Subscriptions, and its `configuration` is the ClusterCatalogs."""

    extensions: list[Object]

    @cached_property
    def operators(self) -> list[Object]:
        return self.extensions

    @cached_property
    def operands(self) -> list[tuple[Kind, Object]]:
        marked = {name_of(crd) for crd in self.crds if v1.owner(crd)}
        return [(kind, obj) for kind, obj in self.custom if kind.resource in marked]

    def may_be_reconciled(self, kind: Kind) -> bool:
        owners = {v1.owner(crd) for crd in self.crds if name_of(crd) == kind.resource}
        return any(
            v1.owner(obj) in owners and dig(obj, "status", "availableReplicas")
            for obj in filter(kinds.DEPLOYMENT.matches, self.others)
        )

    def lost_operators(self) -> list[str]:
        return list(map(ref, self.extensions))

    def is_made_by_olm(self, obj: Object) -> bool:
        if namespace_of(obj) == self.installation.namespace and _is_state(obj):
            return True
        return _is_dependent(obj)

    @cached_property
    def _operator_services(self) -> set[tuple[str, str]]:
        services = filter(kinds.SERVICE.matches, self.made_by_olm)
        return {(namespace_of(service), name_of(service)) for service in services}


def _is_dependent(obj: Object) -> bool:
    owners = owners_of(obj)
    return bool(owners) and all(group_of(owner["apiVersion"]) == v1.GROUP for owner in owners)


def _is_state(obj: Object) -> bool:
    """Whether it is a certificate, a Helm release, or what the built-in engine stores."""
    labels = labels_of(obj)
    if kinds.CONFIG_MAP.matches(obj):
        return configmaps.SOURCE in labels
    is_release = labels.get("owner") == "operator-controller" or "olmkit.release" in labels
    return kinds.SECRET.matches(obj) and (is_release or is_issued_for_olm(obj))


async def issued_secrets(client: Client, namespace: str) -> list[Object]:
    """The authority is last: certificates that outlast it would be reused, and never trusted."""
    places = dict.fromkeys((namespace, v1.CERT_MANAGER))
    found = await tasks.gather(
        *(client.list(kinds.SECRET, it, metadata_only=True) for it in places)
    )
    return [secret for listing in found for secret in listing if is_issued_for_olm(secret)]


async def let_go(client: Client, owners: Sequence[Object]) -> None:
    """Delete these objects of v1's API, with no controller, and keep whatever they still own."""

    async def orphan(obj: Object) -> Object | None:
        address = await client.address_of(obj)
        with suppress(NotFoundError):
            body = {"propagationPolicy": "Orphan"}
            await client.request("DELETE", client.path(*address), body=body)
        return await client.get(*address, metadata_only=True)

    if not owners:
        return
    # From here no controller applies anything for them, and a kill leaves the rest to Kubernetes.
    held = list(filter(None, await tasks.gather(*map(orphan, owners))))
    # The garbage collector would do this too, but it stalls while any CRD cannot be listed.
    uids = set(map(uid_of, owners))
    changes = [
        (obj, {"ownerReferences": kept})
        for obj in await _extensions_objects(client)
        if (kept := [it for it in owners_of(obj) if it["uid"] not in uids]) != owners_of(obj)
    ]
    await prune.patch_metadata(client, changes)
    await prune.remove_finalizers(client, held)


async def api_objects(client: Client, crds: Sequence[Object]) -> list[Object]:
    """Every object of those of the CRDs that define v1's API."""
    own = (crd for crd in crds if dig(crd, "spec", "group") == v1.GROUP)
    found = await tasks.gather(*(prune.list_resources(client, crd) for crd in own))
    return [obj for listing in found for obj in listing]


async def _extensions_objects(client: Client) -> list[Object]:
    crds = await client.list(kinds.CRD)
    custom = (kind for crd in crds for kind in served_kinds(crd)[:1])
    built_in = {*kinds.BUILT_IN, BUDGET} - {kinds.CRD}
    workloads = (kinds.DEPLOYMENT, kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS)
    wanted = [*workloads, *(it for it in (*built_in, *custom) if it.name in INSTALLED_KINDS)]
    found = await tasks.gather(
        *(client.list(kind, labels=v1.OWNER_KIND, metadata_only=True) for kind in wanted)
    )
    return [*crds, *(obj for listing in found for obj in listing)]
