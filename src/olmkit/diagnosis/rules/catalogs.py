"""Catalogs that do not answer. One of them stops resolution in every namespace that sees it."""

import re
from collections.abc import Iterator

from olmkit.api import kinds as olm
from olmkit.catalog import configmaps
from olmkit.diagnosis import pod_remedies, pods, refusals
from olmkit.diagnosis.cause import SLOW, Cause, quote, quote_condition
from olmkit.diagnosis.cluster import CATALOG_PACKAGE, Cluster
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.pods import Fault, Trouble
from olmkit.diagnosis.scope import CLUSTER, Scope
from olmkit.diagnosis.snapshot.model import EVERYWHERE
from olmkit.findings.ids import FindingId
from olmkit.findings.remedy import Comment, Step, kubectl, patch
from olmkit.kube import kinds, readiness
from olmkit.objects import Object, condition, condition_holds, dig, labels_of, name_of, namespace_of

_NOT_SERVING: FindingId = "catalog-pod-not-serving"
_BLAMED = re.compile(r"error using catalogsource ([\w.-]+)/([\w.-]+): ([^\]]*)")
_UNREACHED = re.compile(r"Unavailable|DeadlineExceeded|Canceled|no registry client|context ")
_RECONNECT_SECONDS = 30
"""How long OLM's back-off may keep it from a pod that has become ready."""


def not_serving(cluster: Cluster) -> Iterator[Cause]:
    catalogs = cluster.live(cluster.snapshot.all(olm.CATALOG_SOURCE))
    for catalog in catalogs + _known_by_blame(cluster):
        if trouble := _trouble(cluster, catalog):
            yield _cause(cluster, catalog, trouble)
    yield from _staged(cluster)


def is_serving(cluster: Cluster, catalog: Object) -> bool:
    """Whether OLM is connected to the catalog as it is now, with no new pod on the way."""
    connection = dig(catalog, "status", "connectionState", default={})
    address = dig(catalog, "spec", "address")
    workloads = cluster.catalog_pods(catalog) + cluster.catalog_deployments(catalog)
    return (
        connection.get("lastObservedState") in ("READY", "IDLE")
        and (
            not address
            or connection.get("address", address) == address
            or "image" in catalog.get("spec", {})
        )
        and not any(map(readiness.pending, workloads))
    )


def _trouble(cluster: Cluster, catalog: Object) -> Trouble | None:
    state = dig(catalog, "status", "connectionState", "lastObservedState")
    said = dig(catalog, "status", "message", default="")
    servers = cluster.catalog_pods(catalog)
    ready = [pod for pod in servers if condition_holds(pod, "Ready")]
    blame = [text for _, text in _blame(cluster, catalog)]
    if not ready and (trouble := pods.first_trouble(cluster, servers)):
        return trouble
    if state in ("READY", "IDLE"):
        # A complaint about the connection is stale. One about the content is not.
        content = [text for text in blame if not _UNREACHED.search(text)]
        return Trouble(Fault.UNREADY, content[0], ()) if content else None
    if said and not servers:
        if refusals.registry_fault(said) and "forbidden: " not in said:
            image = dig(catalog, "spec", "image", default="")
            return Trouble(Fault.REGISTRY, said, (quote(catalog, said),), image=image)
        return pods.refusal(catalog, said)
    is_external = not servers and "image" not in catalog.get("spec", {})
    if (blame and is_external) or _is_overdue(cluster, catalog, servers, state):
        return Trouble(Fault.UNREADY, "", ())
    return None


def _is_overdue(
    cluster: Cluster, catalog: Object, servers: list[Object], state: str | None
) -> bool:
    """Whether a catalog with nothing else against it has had time to connect."""
    snapshot = cluster.snapshot
    if servers:
        since = [
            snapshot.since(condition(pod, "Ready").get("lastTransitionTime")) for pod in servers
        ]
        all_ready = all(condition_holds(pod, "Ready") for pod in servers)
        return bool(state) and all_ready and min(since) > _RECONNECT_SECONDS
    if state != "TRANSIENT_FAILURE":
        return bool(state) and snapshot.age(catalog) > pods.STARTUP_SECONDS
    awaits_pod = "image" in catalog.get("spec", {}) and snapshot.covers(
        kinds.POD, namespace_of(catalog)
    )
    return not awaits_pod or snapshot.age(catalog) > 5


def _cause(cluster: Cluster, catalog: Object, trouble: Trouble) -> Cause:
    namespace, name = namespace_of(catalog), name_of(catalog)
    blocked = [
        install
        for install in cluster.installs
        if cluster.sees(install, namespace) and install.scope.overlaps(cluster.scope)
    ]
    is_sibling = bool(blocked) and all(item.source != (namespace, name) for item in blocked)
    connection = dig(catalog, "status", "connectionState", default={})
    evidence = list(trouble.evidence)
    if connection:
        state, address = connection.get("lastObservedState"), connection.get("address")
        evidence.append(quote(catalog, f"connection to {address}", state))
    for install, _ in _blame(cluster, catalog)[:1]:
        evidence.append(
            quote_condition(install.subscription, install.complaint("ResolutionFailed"))
        )
    has_pod = trouble.pod or trouble.fault in (Fault.SECURITY, Fault.QUOTA)
    what = f"its pod {trouble.fault.value}" if has_pod else trouble.said or "nothing answers"
    steps = _cure(cluster, catalog, trouble)
    message = f"Catalog {name} does not serve: {what}."
    if is_sibling:
        message += " OLM resolves nothing in the namespaces that see it, even where no "
        message += "Subscription uses it."
    is_global = namespace in cluster.global_namespaces
    is_known = cluster.snapshot.covers(olm.SUBSCRIPTION, EVERYWHERE if is_global else namespace)
    if (
        is_sibling
        and is_known
        and all(item.source != (namespace, name) for item in cluster.installs)
    ):
        steps = [Comment("Repair it or, if nobody needs it:"), kubectl("delete", catalog)]
    return Cause(
        "sibling-catalog-down" if is_sibling else trouble.id(_NOT_SERVING),
        catalog,
        message,
        evidence,
        steps,
        [
            *(item.scope for item in blocked if item.needs_resolver or item.catalog is catalog),
            *([] if blocked or cluster.scope.olm else [CLUSTER if is_global else Scope(namespace)]),
        ],
        explains=cluster.catalog_deployments(catalog),
        # An install that has its plan, and a removal, need no catalog.
        lasting_after=trouble.lasting_after
        if any(item.needs_resolver for item in blocked)
        else None,
    )


def _staged(cluster: Cluster) -> Iterator[Cause]:
    """olmkit starts a catalog's Deployment first, and the CatalogSource once that runs."""
    deployments = cluster.live(cluster.snapshot.all(kinds.DEPLOYMENT))
    newest = {
        (namespace_of(obj), labels_of(obj).get(configmaps.SOURCE)): obj
        for obj in sorted(deployments, key=cluster.snapshot.age, reverse=True)
    }
    for (namespace, source), deployment in newest.items():
        if source and (trouble := pods.deployment_trouble(cluster, deployment)):
            steps = pod_remedies.cure(cluster, trouble, namespace)
            if trouble.image:
                steps.insert(0, Comment("--index-image names another image with opm in it."))
            yield Cause(
                trouble.id(_NOT_SERVING),
                deployment,
                f"The pod of catalog {source} {trouble.fault.value}.",
                trouble.evidence,
                steps,
                [Scope(namespace, labels_of(deployment).get(CATALOG_PACKAGE))],
                # Its content is fixed and it depends on nothing, so a restart changes nothing.
                lasting_after=SLOW if trouble.fault is Fault.CRASH else trouble.lasting_after,
            )


def _cure(cluster: Cluster, catalog: Object, trouble: Trouble) -> list[Step]:
    spec, namespace = catalog.get("spec", {}), namespace_of(catalog)
    if trouble.fault is Fault.SECURITY:
        if dig(spec, "grpcPodConfig", "securityContextConfig") == "restricted":
            return pod_remedies.cure(cluster, trouble, namespace)
        return [patch(catalog, spec={"grpcPodConfig": {"securityContextConfig": "restricted"}})]
    if pod_remedies.needs_credentials(trouble):
        secrets = [*filter(None, spec.get("secrets", ())), pod_remedies.PULL_SECRET]
        restart = [kubectl("delete", trouble.pod)] if trouble.pod else []
        return [
            *pod_remedies.cure(cluster, trouble, namespace),
            patch(catalog, spec={"secrets": secrets}),
            *restart,
        ]
    if "cache" in trouble.said and "integrity check failed" in trouble.said:
        steps: list[Step] = [
            Comment(
                "Build the image with: RUN opm serve /configs --cache-dir=/tmp/cache --cache-only"
            )
        ]
    elif trouble.pod or trouble.fault in (Fault.REGISTRY, Fault.QUOTA):
        steps = pod_remedies.cure(cluster, trouble, namespace)
    else:
        steps = [Comment("Start the catalog's server, and let catalog-operator reach it.")]
    field = "address" if "address" in spec and "image" not in spec else "image"
    return [
        *steps,
        Comment(f"To use another {field}:"),
        patch(catalog, spec={field: field.upper()}),
    ]


def _blame(cluster: Cluster, catalog: Object) -> list[tuple[Install, str]]:
    """The installs whose resolution failed on this catalog, and how."""
    key = namespace_of(catalog), name_of(catalog)
    near = (
        cluster.installs
        if key[0] in cluster.global_namespaces
        else cluster.by_namespace.get(key[0], [])
    )
    return [
        (item, text) for item in near for *blamed, text in _blamed(item) if tuple(blamed) == key
    ]


def _blamed(install: Install) -> list[tuple[str, str, str]]:
    return _BLAMED.findall(install.complaint("ResolutionFailed").get("message", ""))


def _known_by_blame(cluster: Cluster) -> list[Object]:
    """The catalogs that OLM complains of, in namespaces that the snapshot could not read."""
    blamed = {(space, name) for install in cluster.installs for space, name, _ in _blamed(install)}
    return [
        olm.CATALOG_SOURCE.new(name, namespace)
        for namespace, name in sorted(blamed)
        if not cluster.snapshot.covers(olm.CATALOG_SOURCE, namespace)
    ]
