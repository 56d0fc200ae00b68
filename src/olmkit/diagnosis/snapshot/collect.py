"""Taking a snapshot of a live cluster.

It reads in rounds, and each decides what the next one reads: OLM's objects, then the workloads in
their namespaces, then the events and logs of whatever is not ready.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import TypeVar

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import installplan, keys, v1
from olmkit.api import kinds as olm
from olmkit.catalog import configmaps
from olmkit.catalog.model import Catalog
from olmkit.diagnosis.cluster import INSTALL_KINDS, OLM_NAMESPACE, OPENSHIFT_OLM_NAMESPACE, Cluster
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.pods import container_statuses
from olmkit.diagnosis.rules import conversion, leftovers, plans, upgrades
from olmkit.diagnosis.rules.olm import AUTH_READER
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot.fields import trimmed
from olmkit.diagnosis.snapshot.model import EVERYWHERE, LOG_BYTES, Gap, Snapshot
from olmkit.diagnosis.snapshot.packages import WITH_EDGES, package_manifests
from olmkit.diagnosis.snapshot.redact import redact
from olmkit.diagnosis.v1.cluster import CONTROLLERS, V1Cluster
from olmkit.duration import format_duration
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, portforward, readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ClusterError, UnreachableError
from olmkit.objects import Kind, Object, Ref, annotations_of, dig, name_of, namespace_of, ref

T = TypeVar("T")

MAX_LOGS = 20
_RETRY_SECONDS = 3
_PACKAGESERVER_SECONDS = 10
_CATALOG_SECONDS = 20


async def collect(
    client: Client,
    scope: Scope,
    *,
    olm: v1.Olm | None = None,
    thorough: bool = True,
    timeout: float = 60,
) -> Snapshot:
    """Without `thorough` it reads only what can block the scope, as cheaply as it can.

    Without `olm` it reads the objects of both OLMs.
    """
    async with _reading(client, scope, timeout) as reader:
        if olm != "v0":
            await _read_v1(reader, scope)
        if olm != "v1":
            await _read_olm_objects(reader, scope, thorough)
            await _read_workloads(reader, Cluster(reader.snapshot, scope), thorough)
        elif thorough or scope.olm:
            await tasks.gather(
                reader.read_all(kinds.NAMESPACE), _read_cluster_scoped(reader, scope)
            )
        await _read_details(reader, Cluster(reader.snapshot, scope), thorough)
        await _read_events_and_logs(reader)
    return reader.snapshot


async def collect_installs(client: Client, scope: Scope, *, timeout: float = 60) -> Snapshot:
    """Only OLM v0's own objects, which say what is installed and how."""
    async with _reading(client, scope, timeout) as reader:
        await _read_olm_objects(reader, scope, thorough=True)
        installs = Cluster(reader.snapshot, scope).installs_in_scope
        await tasks.gather(
            reader.list_in((item.source[0] for item in installs), olm.CATALOG_SOURCE),
            reader.read_all(olm.OPERATOR_CONDITION, scope.namespace or EVERYWHERE),
        )
    return reader.snapshot


@asynccontextmanager
async def _reading(client: Client, scope: Scope, timeout: float) -> AsyncIterator["_Reader"]:
    reader = _Reader(client)
    reader.snapshot.namespace = scope.namespace or EVERYWHERE
    try:
        async with asyncio.timeout(timeout):
            yield reader
    except TimeoutError:
        waited = format_duration(timeout)
        raise ClusterError(f"the cluster was not read in {waited}; raise --timeout") from None
    redact(reader.snapshot)


class _Reader:
    """Reads into a snapshot. What the user may not read becomes a gap, not a failure."""

    def __init__(self, client: Client) -> None:
        self.client = client.using(retry_timeout=min(client.retry_timeout, _RETRY_SECONDS))
        self.snapshot = Snapshot(datetime.now(UTC))

    async def list_in(self, namespaces: Iterable[str], *wanted: Kind) -> None:
        spaces = sorted(set(namespaces) - {EVERYWHERE})
        await tasks.gather(*(self.read_all(kind, space) for kind in wanted for space in spaces))

    async def read_all(
        self,
        kind: Kind,
        namespace: str = EVERYWHERE,
        *,
        labels: str | None = None,
        metadata_only: bool = False,
    ) -> list[Object]:
        """List a kind, unless the snapshot has it already, and return the untrimmed objects."""
        if self.snapshot.covers(kind, namespace):
            return []
        listing = self.client.list(
            kind,
            namespace or None,
            labels=keys.NOT_A_COPY if kind is olm.CSV else labels,
            fields="type=Warning" if kind is kinds.EVENT else None,
            metadata_only=metadata_only,
        )
        found = await self.attempt(kind.resource, namespace, listing)
        if found is not None:
            self.snapshot.listed.add((kind.resource, namespace))
            self.snapshot.add(map(trimmed, found))
        return found or []

    async def read_named(
        self, kind: Kind, names: Iterable[str], namespace: str = EVERYWHERE
    ) -> None:
        async def read(name: str) -> None:
            if found := await self.client.get(kind, name, namespace):
                self.snapshot.add([trimmed(found)])
            elif kind is kinds.NAMESPACE:
                self.snapshot.listed.add((kind.resource, name))

        async def attempt(name: str) -> None:
            await self.attempt(kind.resource, namespace, read(name))

        await tasks.gather(*map(attempt, sorted(set(names))), limit=4)

    async def attempt(self, what: str, namespace: str, request: Awaitable[T]) -> T | None:
        """None if the request is refused. Losing the cluster, or one's login, still raises."""
        try:
            return await request
        except TimeoutError:
            why = "no answer in time"
        except OlmkitError as error:
            is_logged_out = isinstance(error, ApiError) and error.status == 401
            if is_logged_out or isinstance(error, UnreachableError):
                raise
            why = str(error)
        self.snapshot.gaps.append(Gap(what, why, namespace))
        return None


async def _read_v1(reader: _Reader, scope: Scope) -> None:
    """Discovery comes first, since a user with few rights is refused even a kind that is absent."""
    snapshot, discover = reader.snapshot, reader.client.discover
    with suppress(ApiError):  # the lists then say what is wrong
        if not await discover(v1.CLUSTER_EXTENSION.api_version):
            snapshot.listed |= {(kind.resource, EVERYWHERE) for kind in v1.KINDS}
            return
        if not await discover(olm.SUBSCRIPTION.api_version):
            absent = (*INSTALL_KINDS, olm.OLM_CONFIG, olm.OPERATOR, olm.OPERATOR_CONDITION)
            snapshot.listed |= {(kind.resource, EVERYWHERE) for kind in absent}

    async def find(name: str) -> None:
        with suppress(ApiError):  # then only the usual namespaces are read
            found = await reader.client.list(kinds.DEPLOYMENT, fields=f"metadata.name={name}")
            snapshot.add(map(trimmed, found))

    await tasks.gather(*map(reader.read_all, v1.KINDS), *map(find, (*CONTROLLERS, v1.CERT_MANAGER)))
    own = set(map(namespace_of, snapshot.all(kinds.DEPLOYMENT)))
    of_v1 = V1Cluster(Cluster(snapshot, scope))
    spaces = {of_v1.namespace, *map(v1.install_namespace, of_v1.in_scope)}
    failures = filter(None, map(of_v1.failure, of_v1.in_scope))
    contested = (it.culprit for it in failures if it.culprit and kinds.CRD.matches(it.culprit))
    await tasks.gather(
        reader.list_in(spaces | own, kinds.DEPLOYMENT, kinds.POD),
        reader.read_named(kinds.NAMESPACE, spaces),
        reader.read_named(kinds.CRD, map(name_of, contested)),
        reader.read_named(
            kinds.LEASE, [] if of_v1.controllers else [keys.ENGINE_LEASE], v1.NAMESPACE
        ),
    )


async def _read_olm_objects(reader: _Reader, scope: Scope, thorough: bool) -> None:
    """Read all namespaces if that is allowed, since another owner of an API can be in any."""
    near = scope.namespace or (OLM_NAMESPACE if scope.olm else reader.client.namespace)
    first = near if scope.namespace and not thorough else EVERYWHERE
    await tasks.gather(
        reader.read_all(olm.OLM_CONFIG), *(reader.read_all(kind, first) for kind in INSTALL_KINDS)
    )
    if first != near:
        await reader.list_in([near], *INSTALL_KINDS)


async def _read_workloads(reader: _Reader, cluster: Cluster, thorough: bool) -> None:
    scope, snapshot = cluster.scope, reader.snapshot
    installs = cluster.installs_in_scope
    spaces = {item.namespace for item in installs} | set(filter(None, [scope.namespace]))
    spaces |= {namespace_of(csv) for csv in cluster.csvs if cluster.scope_of(csv).overlaps(scope)}
    olm_spaces = set() if cluster.is_builtin else {cluster.olm_namespace, OPENSHIFT_OLM_NAMESPACE}
    sources = {item.source[0] for item in installs} | cluster.global_namespaces
    leases = [keys.ENGINE_LEASE] if cluster.is_builtin else []
    await tasks.gather(
        reader.read_named(kinds.LEASE, leases, OLM_NAMESPACE),
        reader.list_in(sources, olm.CATALOG_SOURCE),
        reader.list_in(spaces | olm_spaces, kinds.DEPLOYMENT, kinds.POD),
        *([reader.read_all(kinds.NAMESPACE)] if thorough else []),
        *([_read_cluster_scoped(reader, scope)] if thorough or scope.olm else []),
    )
    if not snapshot.covers(kinds.NAMESPACE):
        await reader.read_named(kinds.NAMESPACE, spaces | (olm_spaces if scope.olm else set()))


async def _read_cluster_scoped(reader: _Reader, scope: Scope) -> None:
    """CRDs are large, so only those with a conversion webhook are read whole."""
    marked = [kind for kind in leftovers.KINDS if kind not in (kinds.CRD, kinds.API_SERVICE)]
    crds, *_ = await tasks.gather(
        reader.read_all(kinds.CRD, metadata_only=True),
        reader.read_all(kinds.API_SERVICE),
        reader.read_all(kinds.ROLE, namespace_of(AUTH_READER), metadata_only=True),
    )
    if not scope.olm:
        await tasks.gather(
            reader.read_all(olm.OPERATOR),
            reader.read_all(olm.OPERATOR_CONDITION),
            *(reader.read_all(kind, labels=keys.OWNER, metadata_only=True) for kind in marked),
        )
        await reader.read_named(kinds.CRD, map(name_of, filter(_may_convert, crds)))


async def _read_details(reader: _Reader, cluster: Cluster, thorough: bool) -> None:
    snapshot, here = reader.snapshot, Scope(cluster.scope.namespace, olm=cluster.scope.olm)
    installs = [item for item in cluster.installs if item.scope.overlaps(here)]
    pending = [csv for csv in cluster.csvs if csvs.phase(csv) == "Pending"]
    jobs = [reader.list_in(map(namespace_of, pending), olm.OPERATOR_CONDITION)]
    if not cluster.is_builtin:
        down = filter(readiness.pending, snapshot.all(olm.CATALOG_SOURCE))
        unpacking = (item for item in installs if item.is_unpacking or not item.csv)
        jobs += [
            reader.list_in(map(namespace_of, down), kinds.POD, kinds.SERVICE),
            reader.list_in((item.source[0] for item in unpacking), kinds.POD, kinds.JOB),
        ]
    await tasks.gather(
        *jobs,
        reader.read_named(kinds.CRD, list(_suspect_crds(cluster))),
        _read_packages(reader, cluster, installs, thorough),
    )
    services = filter(None, map(conversion.service_of, snapshot.all(kinds.CRD)))
    await reader.list_in(map(namespace_of, services), kinds.SERVICE)


async def _read_packages(
    reader: _Reader, cluster: Cluster, installs: list[Install], thorough: bool
) -> None:
    """Without `thorough`, only the catalogs of installs that are up to date or fail to resolve."""
    unresolved = [item for item in installs if item.true_condition("ResolutionFailed")]
    chosen = [item for item in installs if thorough or item.is_settled or item in unresolved]
    sources = {ref(item.catalog): item.catalog for item in chosen if item.catalog}
    if thorough:
        # A package that is not in the subscribed catalog may be in another.
        for install in unresolved:
            sources |= {ref(source): source for source in cluster.visible_catalogs(install)}
    await tasks.gather(*(_read_source(reader, source) for source in sources.values()))
    await _read_edges(reader, Cluster(reader.snapshot, cluster.scope), set(sources), thorough)


async def _read_source(reader: _Reader, source: Object) -> None:
    """The built-in engine has a packageserver only in a sandbox, so stored catalogs are read."""
    read = _read_stored if configmaps.PARTS in annotations_of(source) else _read_packageserver
    await reader.attempt(olm.PACKAGE_MANIFEST.resource, namespace_of(source), read(reader, source))


async def _read_packageserver(reader: _Reader, source: Object, **query: str) -> None:
    namespace = namespace_of(source)
    query["labelSelector"] = f"catalog={name_of(source)},catalog-namespace={namespace}"
    async with asyncio.timeout(_PACKAGESERVER_SECONDS):
        found, _ = await reader.client.list_at(olm.PACKAGE_MANIFEST, namespace, query)
    reader.snapshot.add(map(trimmed, found))


async def _read_stored(reader: _Reader, source: Object) -> None:
    names, namespace = configmaps.part_names(source), namespace_of(source)
    parts = await tasks.gather(*(reader.client.get(kinds.CONFIG_MAP, n, namespace) for n in names))
    if all(parts):
        catalog = Catalog.of(configmaps.unpack(list(filter(None, parts))))
        reader.snapshot.add(package_manifests(source, catalog))


async def _read_edges(reader: _Reader, cluster: Cluster, known: set[Ref], thorough: bool) -> None:
    """Read in full each catalog that bears on an upgrade which OLM does not take."""
    is_behind = upgrades.has_newer if thorough else upgrades.is_behind
    behind = (it for it in cluster.installs_in_scope if is_behind(cluster, it))
    sources = {ref(it): it for install in behind for it in cluster.visible_catalogs(install)}

    async def read(source: Object) -> None:
        if ref(source) not in known:
            await _read_source(reader, source)
        if configmaps.PARTS in annotations_of(source):
            return
        # Without this, the rules reason from what packageserver lists.
        with suppress(OlmkitError, TimeoutError):
            if cluster.is_builtin:
                await _read_packageserver(reader, source, **{WITH_EDGES: "true"})
            else:
                await _read_served(reader, source)

    await tasks.gather(*map(read, sources.values()), limit=2)


async def _read_served(reader: _Reader, source: Object) -> None:
    from olmkit.registry_api.client import fetch_catalog

    address = dig(source, "status", "connectionState", "address", default="")
    if backend := await portforward.backend_of(reader.client, address, namespace_of(source)):
        async with portforward.forwarding(reader.client, *backend) as tunnel:
            catalog = await fetch_catalog(tunnel.address, timeout=_CATALOG_SECONDS)
        reader.snapshot.add(package_manifests(source, catalog))


async def _read_events_and_logs(reader: _Reader) -> None:
    workloads = reader.snapshot.all(kinds.POD) + reader.snapshot.all(kinds.JOB)
    unready = list(filter(readiness.pending, workloads))
    crashed = [(pod, crash) for pod in unready if (crash := _crash_without_message(pod))]
    await tasks.gather(
        reader.list_in(map(namespace_of, unready), kinds.EVENT),
        *(_read_log(reader, pod, *crash) for pod, crash in crashed[:MAX_LOGS]),
    )


async def _read_log(reader: _Reader, pod: Object, container: str, is_previous: bool) -> None:
    namespace, client = namespace_of(pod), reader.client
    query = {"container": container, "previous": str(is_previous).lower(), "tailLines": "40"}
    path = client.path(kinds.POD, name_of(pod), namespace, "log")
    if text := await reader.attempt("pods/log", namespace, client.text(path, query=query)):
        reader.snapshot.logs[namespace, name_of(pod)] = text[-4 * LOG_BYTES :]


def _suspect_crds(cluster: Cluster) -> Iterator[str]:
    """The CRDs that a plan waits for, or could not convert."""
    for plan in plans.current(cluster):
        has_failed = "conversion webhook" in plans.error_message(plan)
        for step in installplan.steps(plan):
            is_crd = dig(step, "resource", "kind") == kinds.CRD.name
            if is_crd and (has_failed or step.get("status") == "WaitingForApi"):
                yield step["resource"]["name"]


def _may_convert(crd: Object) -> bool:
    """From the metadata alone, which lists the fields that have been set."""
    managers = dig(crd, "metadata", "managedFields")
    path = ("fieldsV1", "f:spec", "f:conversion", "f:webhook")
    return not managers or any(dig(manager, *path) is not None for manager in managers)


def _crash_without_message(pod: Object) -> tuple[str, bool] | None:
    """A container that failed with no message, and whether that was in its previous run."""
    for status in container_statuses(pod):
        for key in ("state", "lastState"):
            run = dig(status, key, "terminated", default={})
            if run.get("exitCode") and not run.get("message"):
                return status["name"], key == "lastState"
    return None
