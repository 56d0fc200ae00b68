"""Taking a snapshot of a live cluster. It only reads, and what it may not read becomes a gap.

OLM's own objects come first, and say which namespaces and CRDs are worth a closer look.
"""

import asyncio
from collections.abc import Awaitable, Iterable
from datetime import UTC, datetime
from typing import TypeVar

from olmkit import tasks
from olmkit.api import kinds as olm
from olmkit.api import labels
from olmkit.catalog import configmaps
from olmkit.catalog.model import Catalog
from olmkit.diagnosis.cluster import (
    OLM_NAMESPACE,
    OPENSHIFT_OLM_NAMESPACE,
    Cluster,
)
from olmkit.diagnosis.dump import LOG_BYTES
from olmkit.diagnosis.fields import trimmed
from olmkit.diagnosis.offers import package_manifests
from olmkit.diagnosis.redact import redact
from olmkit.diagnosis.rules import leftovers, plans
from olmkit.diagnosis.rules.olm import AUTH_READER
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot import EVERYWHERE, Gap, Snapshot
from olmkit.duration import format_duration
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ClusterError, UnreachableError
from olmkit.objects import Kind, Object, dig, name_of, namespace_of

T = TypeVar("T")

MAX_LOGS = 20
_CHAIN = (olm.SUBSCRIPTION, olm.INSTALL_PLAN, olm.CSV, olm.OPERATOR_GROUP, olm.CATALOG_SOURCE)
_WORKLOADS = (kinds.DEPLOYMENT, kinds.POD)
_PACKAGESERVER_SECONDS = 10


async def collect(
    client: Client, scope: Scope, *, thorough: bool = True, timeout: float = 60
) -> Snapshot:
    """Without `thorough` it reads only what can hold up the scope, as cheaply as it can."""
    reader = _Reader(client.using(patience=min(client.patience, 3)), scope, thorough)
    try:
        async with asyncio.timeout(timeout):
            await reader.chains()
            await reader.surroundings()
            await reader.details()
    except TimeoutError:
        waited = format_duration(timeout)
        raise ClusterError(f"the cluster was not read in {waited}; raise --timeout") from None
    redact(reader.snapshot)
    return reader.snapshot


class _Reader:
    def __init__(self, client: Client, scope: Scope, thorough: bool) -> None:
        self.snapshot = Snapshot(datetime.now(UTC))
        self._client = client
        self._scope = scope
        self._thorough = thorough
        self._converting: list[str] = []

    @property
    def _cluster(self) -> Cluster:
        return Cluster(self.snapshot, self._scope)

    async def chains(self) -> None:
        """OLM's objects: from all namespaces if that is allowed, to find rivals and leftovers."""
        own = self._scope.namespace or (OLM_NAMESPACE if self._scope.olm else EVERYWHERE)
        first = EVERYWHERE if self._thorough and not self._scope.olm else own
        await tasks.gather(
            self._list(olm.OLM_CONFIG), *(self._list(kind, first) for kind in _CHAIN)
        )
        if denied := [kind for kind in _CHAIN if not self.snapshot.covers(kind, own)]:
            fallback = own or self._client.namespace
            await self._list_each(denied, [fallback] if first != fallback else [])

    async def surroundings(self) -> None:
        """The catalogs that the installs see, the workloads near both, and OLM's own."""
        cluster, scope = self._cluster, self._scope
        spaces = {item.namespace for item in cluster.installs if item.scope.overlaps(scope)}
        spaces |= {
            namespace_of(csv) for csv in cluster.csvs if cluster.reach_of(csv)[0].overlaps(scope)
        }
        spaces |= {scope.namespace} if scope.namespace else set()
        homes = (
            {cluster.olm_namespace}
            if self.snapshot.covers(olm.CSV) or scope.olm
            else {OLM_NAMESPACE, OPENSHIFT_OLM_NAMESPACE}
        )
        homes = set() if cluster.is_builtin else homes
        sources = {item.source[0] for item in cluster.installs if item.namespace in spaces}
        sources |= cluster.global_namespaces
        await tasks.gather(
            self._list_each([olm.CATALOG_SOURCE], sources),
            self._list_each(_WORKLOADS, spaces | homes),
            self._namespaces(spaces | homes),
            *([self._olm_itself()] if self._thorough or scope.olm else []),
        )
        if self._thorough and not self.snapshot.all(kinds.DEPLOYMENT, cluster.olm_namespace):
            await self._list_each(_WORKLOADS, [self._cluster.olm_namespace])

    async def details(self) -> None:
        """What only an unwell object makes worth reading."""
        cluster, snapshot = self._cluster, self.snapshot
        installs = [
            item for item in cluster.installs if item.scope.overlaps(Scope(self._scope.namespace))
        ]
        down = {
            namespace_of(item)
            for item in snapshot.all(olm.CATALOG_SOURCE)
            if readiness.pending(item)
        }
        unpacking = {
            item.source[0]
            for item in installs
            if not item.is_settled
            or item.complaint("BundleUnpacking")
            or item.complaint("BundleUnpackFailed")
        }
        gated = {
            namespace_of(csv)
            for csv in cluster.csvs
            if "Upgradeable" in dig(csv, "status", "reason", default="")
        }
        curious = [item for item in installs if self._thorough or item.needs_resolver]
        catalogs = {item.source: item.catalog for item in curious if item.catalog}
        if cluster.is_builtin:
            down = unpacking = set()
        await tasks.gather(
            self._list_each([kinds.POD, kinds.SERVICE], down),
            self._list_each([kinds.POD, kinds.JOB], unpacking),
            self._list_each([olm.OPERATOR_CONDITION], gated),
            self._crds(),
            *(self._offers(catalog) for catalog in catalogs.values()),
        )
        unwell = [
            obj
            for obj in snapshot.all(kinds.POD) + snapshot.all(kinds.JOB)
            if readiness.pending(obj)
        ]
        await tasks.gather(
            self._list_each([kinds.EVENT], map(namespace_of, unwell)),
            *map(self._log, [pod for pod in unwell if _crashed_container(pod)][:MAX_LOGS]),
        )

    async def _olm_itself(self) -> None:
        marked = [kind for kind in leftovers.KINDS if kind not in (kinds.CRD, kinds.API_SERVICE)]
        await tasks.gather(
            self._list(kinds.API_SERVICE),
            self._list(kinds.ROLE, namespace_of(AUTH_READER), metadata_only=True),
            self._list(kinds.CRD, metadata_only=True),
            *([] if self._scope.olm else [self._list(olm.OPERATOR)]),
            *(
                self._list(kind, selector=labels.OWNER, metadata_only=True)
                for kind in marked
                if not self._scope.olm
            ),
        )

    async def _namespaces(self, names: set[str]) -> None:
        if not self._thorough or await self._list(kinds.NAMESPACE) is None:
            await tasks.gather(*(self._get(kinds.NAMESPACE, name) for name in names))

    async def _crds(self) -> None:
        """The bodies of the few CRDs that matter, and the Services that they convert through."""
        names = set(self._converting)
        for plan in plans.current(self._cluster):
            said = plans.complaint(plan)
            for step in dig(plan, "status", "plan", default=()):
                name = dig(step, "resource", "name", default="")
                if step.get("status") == "WaitingForApi" or (
                    name in said and "conversion webhook" in said
                ):
                    names |= {name} if dig(step, "resource", "kind") == kinds.CRD.name else set()
        await tasks.gather(*(self._get(kinds.CRD, name) for name in names), limit=4)
        path = ("spec", "conversion", "webhook", "clientConfig", "service", "namespace")
        spaces = (dig(crd, *path) for crd in self.snapshot.all(kinds.CRD))
        await self._list_each([kinds.SERVICE], filter(None, spaces))

    async def _offers(self, source: Object) -> None:
        name, namespace = name_of(source), namespace_of(source)
        what = olm.PACKAGE_MANIFEST.resource
        if configmaps.PARTS in dig(source, "metadata", "annotations", default={}):
            await self._try(what, namespace, self._stored_offers(source))
        elif not self._cluster.is_builtin:
            selector = {"catalog": name, "catalog-namespace": namespace}
            listing = self._client.list(olm.PACKAGE_MANIFEST, namespace, labels=selector)
            found = await self._try(
                what, namespace, asyncio.wait_for(listing, _PACKAGESERVER_SECONDS)
            )
            self.snapshot.add(map(trimmed, found or ()))

    async def _stored_offers(self, source: Object) -> None:
        names, namespace = configmaps.part_names(source), namespace_of(source)
        parts = await tasks.gather(
            *(self._client.get(kinds.CONFIG_MAP, name, namespace) for name in names)
        )
        if all(parts):
            catalog = Catalog.of(configmaps.unpack(list(filter(None, parts))))
            self.snapshot.add(package_manifests(source, catalog))

    async def _log(self, pod: Object) -> None:
        container, is_previous = _crashed_container(pod) or ("", False)
        query = {"container": container, "previous": str(is_previous).lower(), "tailLines": "40"}
        path = self._client.path(kinds.POD, name_of(pod), namespace_of(pod), "log")
        if text := await self._try(
            "pods/log", namespace_of(pod), self._client.text(path, query=query)
        ):
            self.snapshot.logs[namespace_of(pod), name_of(pod)] = text[-LOG_BYTES:]

    async def _list_each(self, wanted: Iterable[Kind], namespaces: Iterable[str]) -> None:
        spaces = sorted(set(namespaces) - {EVERYWHERE})
        await tasks.gather(*(self._list(kind, space) for kind in wanted for space in spaces))

    async def _list(
        self,
        kind: Kind,
        namespace: str = EVERYWHERE,
        *,
        selector: str | None = None,
        metadata_only: bool = False,
    ) -> list[Object] | None:
        if self.snapshot.covers(kind, namespace):
            return []
        listing = self._client.list(
            kind,
            namespace or None,
            labels=labels.NOT_A_COPY if kind is olm.CSV else selector,
            fields="type=Warning" if kind is kinds.EVENT else None,
            metadata_only=metadata_only,
        )
        found = await self._try(kind.resource, namespace, listing)
        if found is not None:
            self.snapshot.listed.add((kind.resource, namespace))
            self.snapshot.add(map(trimmed, found))
            if kind is kinds.CRD:
                self._converting = [name_of(crd) for crd in found if _may_convert(crd)]
        return found

    async def _get(self, kind: Kind, name: str) -> None:
        if found := await self._try(kind.resource, EVERYWHERE, self._client.get(kind, name)):
            self.snapshot.add([trimmed(found)])

    async def _try(self, what: str, namespace: str, request: Awaitable[T]) -> T | None:
        """A refusal is a gap. Losing the cluster, or one's credentials, is a failure."""
        try:
            return await request
        except TimeoutError:
            why = "no answer in time"
        except UnreachableError:
            raise
        except OlmkitError as error:
            if isinstance(error, ApiError) and error.status == 401:
                raise
            why = str(error)
        self.snapshot.gaps.append(Gap(what, why, namespace))
        return None


def _may_convert(crd: Object) -> bool:
    """From metadata alone, which lists the fields that were set: a CRD's body is large."""
    managers = dig(crd, "metadata", "managedFields")
    path = ("fieldsV1", "f:spec", "f:conversion", "f:webhook")
    return not managers or any(dig(manager, *path) is not None for manager in managers)


def _crashed_container(pod: Object) -> tuple[str, bool] | None:
    """The container whose log says why it ended, and whether that log is of its previous run."""
    for field in ("initContainerStatuses", "containerStatuses"):
        for status in dig(pod, "status", field, default=()):
            for key in ("state", "lastState"):
                run = dig(status, key, "terminated", default={})
                if run.get("exitCode") and not run.get("message"):
                    return status["name"], key == "lastState"
    return None
