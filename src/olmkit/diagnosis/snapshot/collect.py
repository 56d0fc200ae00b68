"""Taking a snapshot of a live cluster.

It reads in rounds, and each decides what the next one reads: OLM's objects, then the workloads in
their namespaces, then the events and logs of whatever is not ready.
"""

import asyncio
from collections.abc import Iterator

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import installplan, keys
from olmkit.api import kinds as olm
from olmkit.diagnosis.cluster import INSTALL_KINDS, OLM_NAMESPACE, OPENSHIFT_OLM_NAMESPACE, Cluster
from olmkit.diagnosis.pods import container_statuses
from olmkit.diagnosis.rules import conversion, leftovers, plans
from olmkit.diagnosis.rules.packageserver import AUTH_READER
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot.model import EVERYWHERE, LOG_BYTES, Snapshot
from olmkit.diagnosis.snapshot.packages import read_packages
from olmkit.diagnosis.snapshot.reader import Reader
from olmkit.diagnosis.snapshot.redact import redact
from olmkit.duration import format_duration
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError
from olmkit.objects import Object, dig, name_of, namespace_of

MAX_LOGS = 20


async def collect(
    client: Client, scope: Scope, *, thorough: bool = True, timeout: float = 60
) -> Snapshot:
    """Without `thorough` it reads only what can block the scope, as cheaply as it can."""
    reader = Reader(client)
    reader.snapshot.namespace = scope.namespace or EVERYWHERE
    try:
        async with asyncio.timeout(timeout):
            await _read_olm_objects(reader, scope, thorough)
            await _read_workloads(reader, Cluster(reader.snapshot, scope), thorough)
            await _read_details(reader, Cluster(reader.snapshot, scope), thorough)
            await _read_events_and_logs(reader)
    except TimeoutError:
        waited = format_duration(timeout)
        raise ClusterError(f"the cluster was not read in {waited}; raise --timeout") from None
    redact(reader.snapshot)
    return reader.snapshot


async def _read_olm_objects(reader: Reader, scope: Scope, thorough: bool) -> None:
    """Read all namespaces if that is allowed, since another owner of an API can be in any."""
    near = scope.namespace or (OLM_NAMESPACE if scope.olm else reader.client.namespace)
    first = near if scope.namespace and not thorough else EVERYWHERE
    await tasks.gather(
        reader.read_all(olm.OLM_CONFIG), *(reader.read_all(kind, first) for kind in INSTALL_KINDS)
    )
    if first != near:
        await reader.list_in([near], *INSTALL_KINDS)


async def _read_workloads(reader: Reader, cluster: Cluster, thorough: bool) -> None:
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


async def _read_cluster_scoped(reader: Reader, scope: Scope) -> None:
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
            *(reader.read_all(kind, labels=keys.OWNER, metadata_only=True) for kind in marked),
        )
        await reader.read_named(kinds.CRD, map(name_of, filter(_may_convert, crds)))


async def _read_details(reader: Reader, cluster: Cluster, thorough: bool) -> None:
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
        read_packages(reader, cluster, installs, thorough=thorough),
    )
    services = filter(None, map(conversion.service_of, snapshot.all(kinds.CRD)))
    await reader.list_in(map(namespace_of, services), kinds.SERVICE)


async def _read_events_and_logs(reader: Reader) -> None:
    workloads = reader.snapshot.all(kinds.POD) + reader.snapshot.all(kinds.JOB)
    unready = list(filter(readiness.pending, workloads))
    crashed = [(pod, crash) for pod in unready if (crash := _crash_without_message(pod))]
    await tasks.gather(
        reader.list_in(map(namespace_of, unready), kinds.EVENT),
        *(_read_log(reader, pod, *crash) for pod, crash in crashed[:MAX_LOGS]),
    )


async def _read_log(reader: Reader, pod: Object, container: str, is_previous: bool) -> None:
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
