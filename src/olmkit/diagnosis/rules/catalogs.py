"""Catalogs that do not answer. One of them stops resolution in every namespace that sees it."""

import re
from collections.abc import Iterator

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.catalog import configmaps
from olmkit.diagnosis import pods, refusals, remedies
from olmkit.diagnosis.cause import SLOW, Cause, quote
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.pods import Fault, PodFailure
from olmkit.diagnosis.scope import CLUSTER, Scope
from olmkit.diagnosis.snapshot.model import EVERYWHERE
from olmkit.findings import FindingId
from olmkit.findings.remedy import Advice, Comment, Step, ask_publisher, kubectl, patch
from olmkit.kube import kinds, readiness
from olmkit.objects import Object, condition, condition_holds, dig, labels_of, name_of, namespace_of

_NOT_SERVING: FindingId = "catalog-pod-not-serving"
_CONNECTED = ("READY", "IDLE")
_CONNECTION_ERROR = re.compile(r"Unavailable|DeadlineExceeded|Canceled|no registry client|context ")
_RECONNECT_SECONDS = 30
"""How long OLM's back-off may keep it from a pod that has become ready."""


def not_serving(cluster: Cluster) -> Iterator[Cause]:
    for catalog in cluster.live(olm.CATALOG_SOURCE) + _unread_catalogs(cluster):
        if failure := _failure(cluster, catalog):
            yield _cause(cluster, catalog, failure)
    yield from _unready_deployments(cluster)


def is_serving(cluster: Cluster, catalog: Object) -> bool:
    """Whether OLM is connected to the catalog as it is now, with no new pod on the way."""
    connection = dig(catalog, "status", "connectionState", default={})
    address = dig(catalog, "spec", "address")
    workloads = cluster.catalog_pods(catalog) + cluster.catalog_deployments(catalog)
    is_current = not address or connection.get("address", address) == address
    return (
        connection.get("lastObservedState") in _CONNECTED
        and (is_current or dig(catalog, "spec", "image") is not None)
        and not any(map(readiness.pending, workloads))
    )


def _failure(cluster: Cluster, catalog: Object) -> PodFailure | None:
    state = dig(catalog, "status", "connectionState", "lastObservedState", default="")
    text = dig(catalog, "status", "message", default="")
    servers = cluster.catalog_pods(catalog)
    ready = [pod for pod in servers if condition_holds(pod, "Ready")]
    errors = [text for _, text in cluster.resolution_errors(catalog)]
    if not ready and (failure := pods.first_failure(cluster, servers)):
        return failure
    if state in _CONNECTED:
        # An error about the connection is stale. One about the content is not.
        content = [text for text in errors if not _CONNECTION_ERROR.search(text)]
        return PodFailure(Fault.UNREADY, content[0]) if content else None
    if text and not servers:
        # The built-in OLM pulls a catalog's image itself, and reports that on the CatalogSource.
        is_pull = refusals.registry_fault(text) or "no such image" in text
        if is_pull and "forbidden: " not in text:
            image = dig(catalog, "spec", "image", default="")
            return PodFailure(pods.pull_fault(text), text, (quote(catalog, text),), image=image)
        return pods.refusal(catalog, text)
    is_external = not servers and "image" not in catalog.get("spec", {})
    if (errors and is_external) or _is_overdue(cluster, catalog, servers, state):
        return PodFailure(Fault.UNREADY)
    return None


def _is_overdue(cluster: Cluster, catalog: Object, servers: list[Object], state: str) -> bool:
    """Whether a catalog that shows no other error has had time to connect."""
    snapshot = cluster.snapshot
    if servers:
        stamps = (condition(pod, "Ready").get("lastTransitionTime") for pod in servers)
        all_ready = all(condition_holds(pod, "Ready") for pod in servers)
        return bool(state) and all_ready and min(map(snapshot.since, stamps)) > _RECONNECT_SECONDS
    if state != "TRANSIENT_FAILURE":
        return bool(state) and snapshot.age(catalog) > pods.STARTUP_SECONDS
    sees_pods = snapshot.covers(kinds.POD, namespace_of(catalog))
    return "image" not in catalog.get("spec", {}) or not sees_pods or snapshot.age(catalog) > 5


def _cause(cluster: Cluster, catalog: Object, failure: PodFailure) -> Cause:
    namespace, name = namespace_of(catalog), name_of(catalog)
    is_global = namespace in cluster.global_namespaces
    near = cluster.installs if is_global else cluster.by_namespace.get(namespace, [])
    blocked = [
        it for it in near if it.scope.overlaps(cluster.scope) and cluster.sees(it, namespace)
    ]
    is_sibling = bool(blocked) and all(item.source != (namespace, name) for item in blocked)
    evidence = list(failure.evidence)
    if connection := dig(catalog, "status", "connectionState"):
        state, address = connection.get("lastObservedState"), connection.get("address")
        evidence.append(quote(catalog, f"connection to {address}", state))
    for install, _ in cluster.resolution_errors(catalog)[:1]:
        evidence.append(install.quote("ResolutionFailed"))
    has_pod = failure.pod or failure.fault in (Fault.SECURITY, Fault.QUOTA)
    what = f"its pod {failure.fault.value}" if has_pod else failure.message or "nothing answers"
    steps = _remedy(cluster, catalog, failure)
    message = f"Catalog {name} does not serve: {what}."
    if is_sibling:
        message += " OLM resolves nothing in the namespaces that see it, even where no "
        message += "Subscription uses it."
    is_known = cluster.snapshot.covers(olm.SUBSCRIPTION, EVERYWHERE if is_global else namespace)
    if is_sibling and is_known and not cluster.subscribers(catalog):
        note = Comment("Repair the catalog or, if nobody needs it, delete it:")
        steps = [note, kubectl("delete", catalog)]
    blocks = [item.scope for item in blocked if item.needs_resolver or item.catalog is catalog]
    # An install that has its plan, and a removal, need no catalog.
    lasting_after = failure.lasting_after if any(it.needs_resolver for it in blocked) else None
    # `install --catalog IMAGE` waits for its catalog before it subscribes.
    if keys.MADE_BY_OLMKIT in labels_of(catalog) and not cluster.subscribers(catalog):
        is_final = failure.fault in (Fault.IMAGE, Fault.REGISTRY, Fault.REFUSED)
        lasting_after = SLOW if is_final else failure.lasting_after
    return Cause(
        "sibling-catalog-down" if is_sibling else failure.id(_NOT_SERVING),
        catalog,
        message,
        evidence,
        steps,
        blocks if blocked or cluster.scope.olm else [CLUSTER if is_global else Scope(namespace)],
        explains=cluster.catalog_deployments(catalog),
        lasting_after=lasting_after,
    )


def _unready_deployments(cluster: Cluster) -> Iterator[Cause]:
    """olmkit starts a catalog's Deployment first, and the CatalogSource once that runs."""
    newest = {
        (namespace_of(obj), labels_of(obj).get(configmaps.SOURCE)): obj
        for obj in sorted(cluster.live(kinds.DEPLOYMENT), key=cluster.snapshot.age, reverse=True)
    }
    for (namespace, source), deployment in newest.items():
        if source and (failure := pods.deployment_failure(cluster, deployment)):
            steps = remedies.for_pod(cluster, failure, namespace)
            if failure.image:
                steps.insert(0, Advice("Name another image that has opm with --index-image."))
            yield Cause(
                failure.id(_NOT_SERVING),
                deployment,
                f"The pod of catalog {source} {failure.fault.value}.",
                failure.evidence,
                steps,
                [Scope(namespace, labels_of(deployment).get(keys.PACKAGE))],
                # Its content is fixed and it depends on nothing, so a restart changes nothing.
                lasting_after=SLOW if failure.fault is Fault.CRASH else failure.lasting_after,
            )


def _remedy(cluster: Cluster, catalog: Object, failure: PodFailure) -> list[Step]:
    spec, steps = catalog.get("spec", {}), remedies.for_pod(cluster, failure, namespace_of(catalog))
    if failure.fault is Fault.SECURITY:
        if dig(spec, "grpcPodConfig", "securityContextConfig") == "restricted":
            return steps
        return [patch(catalog, spec={"grpcPodConfig": {"securityContextConfig": "restricted"}})]
    if failure.needs_credentials:
        restart = [kubectl("delete", failure.pod)] if failure.pod else []
        return [*steps, remedies.add_pull_secret(catalog), *restart]
    if "cache" in failure.message and "integrity check failed" in failure.message:
        line = "RUN opm serve /configs --cache-dir=/tmp/cache --cache-only"
        fix = f"Add `{line}` to the image's Dockerfile."
        steps = [ask_publisher(fix, f"an image that is built with `{line}`")]
    elif not failure.pod and failure.fault not in (Fault.IMAGE, Fault.REGISTRY, Fault.QUOTA):
        steps = [Advice("Start the catalog's server, and let catalog-operator connect to it.")]
    field = "address" if "address" in spec and "image" not in spec else "image"
    note = Comment(f"To use another {field}:")
    return [*steps, note, patch(catalog, spec={field: field.upper()})]


def _unread_catalogs(cluster: Cluster) -> list[Object]:
    """The catalogs that resolution errors name, in namespaces that the snapshot could not read."""
    return [
        olm.CATALOG_SOURCE.new(name, namespace)
        for namespace, name in sorted(cluster.catalog_errors)
        if not cluster.snapshot.covers(olm.CATALOG_SOURCE, namespace)
    ]
