"""Namespaces that cannot finish deleting."""

import re
from collections.abc import Iterator

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api import v1
from olmkit.diagnosis.cause import Cause, listing, quote, quote_condition
from olmkit.diagnosis.cluster import OLM_DEPLOYMENTS, PACKAGE_API, PACKAGE_SERVER, Cluster
from olmkit.diagnosis.remedies import kubectl_in
from olmkit.diagnosis.scope import OLM_ITSELF, Scope
from olmkit.findings.remedy import Command, Comment, Step, disabled, kubectl
from olmkit.kube import kinds
from olmkit.objects import Object, condition, condition_holds, dig, is_terminating, name_of

_DELETION_SECONDS = 120
"""How long a deletion may take while whoever must act on it is still there."""
_REMAINING = re.compile(r"(\S+?)\.? has \d+ resource instances")
_GROUP_VERSION = re.compile(r"(?<![\w./-])([a-z0-9][a-z0-9.-]*)/(v\d\w*): ")
_NO_FINALIZERS = '{"metadata":{"finalizers":null}}'


def stuck_terminating(cluster: Cluster) -> Iterator[Cause]:
    for namespace in filter(is_terminating, cluster.snapshot.all(kinds.NAMESPACE)):
        name = name_of(namespace)
        conditions = dig(namespace, "status", "conditions", default=())
        evidence = [quote_condition(namespace, c) for c in conditions if c.get("status") == "True"]
        waited = cluster.snapshot.since(dig(namespace, "metadata", "deletionTimestamp"))
        unavailable = _unavailable_apis(cluster, namespace)
        held = _resources_with_finalizers(namespace)
        abandoned = [resource for resource in held if _is_abandoned(cluster, resource)]
        if not unavailable and not abandoned and waited < _DELETION_SECONDS:
            continue
        reasons = []
        remedy: list[Step] = []
        if unavailable:
            reasons.append(f"APIService {listing(map(name_of, unavailable))} does not answer")
            note = "Repair the APIService or, if its server is gone for good, delete it:"
            remedy += [Comment(note), *(_removal(cluster, api) for api in unavailable)]
        if held:
            reasons.append(f"nothing removes the finalizers of its {listing(abandoned or held)}")
            remedy.append(Comment("Run the resources' operator again, or skip its cleanup:"))
            remedy += (_remove_finalizers(resource, name) for resource in abandoned or held)
        is_olms = name == cluster.olm_namespace
        other_apis = [api for api in unavailable if name_of(api) != PACKAGE_API]
        held_by = _olm_parts(name) if is_olms else other_apis
        yield Cause(
            "namespace-stuck-terminating",
            namespace,
            f"Namespace {name} cannot finish deleting: {'; '.join(reasons) or 'content remains'}.",
            evidence or [quote(namespace, "Terminating")],
            remedy or [kubectl("describe", namespace)],
            [Scope(name), *([OLM_ITSELF] if is_olms else [])],
            explains=[*held_by, *map(kinds.CRD.new, abandoned)],
        )


def _unavailable_apis(cluster: Cluster, namespace: Object) -> list[Object]:
    failed = condition(namespace, "NamespaceDeletionDiscoveryFailure")
    text = failed.get("message", "") if failed.get("status") == "True" else ""
    names = [f"{version}.{group}" for group, version in _GROUP_VERSION.findall(text)]
    apis = [cluster.snapshot.named(kinds.API_SERVICE, name) for name in names]
    return [api for api in apis if not condition_holds(api, "Available")]


def _removal(cluster: Cluster, api: Object) -> Command:
    """The command is disabled while the API's Service exists, since the API may come back."""
    home = dig(api, "spec", "service", "namespace", default="")
    is_gone = condition(api, "Available").get("reason") == "ServiceNotFound"
    is_gone = is_gone or cluster.is_namespace_terminating(home)
    return kubectl("delete", api) if is_gone else disabled(kubectl("delete", api))


def _resources_with_finalizers(namespace: Object) -> list[str]:
    if not condition_holds(namespace, "NamespaceFinalizersRemaining"):
        return []
    return _REMAINING.findall(condition(namespace, "NamespaceContentRemaining").get("message", ""))


def _is_abandoned(cluster: Cluster, resource: str) -> bool:
    """Whether a resource is custom, and no running operator owns it."""
    group = resource.partition(".")[2]
    if group == olm.GROUP:
        operator = (kinds.DEPLOYMENT, "olm-operator", cluster.olm_namespace)
        return not cluster.is_builtin and cluster.snapshot.lacks(*operator)
    is_run = any(csvs.phase(csv) == "Succeeded" for csv in cluster.crd_owners(resource))
    extension = v1.owner(cluster.snapshot.get(kinds.CRD, resource) or {})
    is_run |= bool(extension) and not cluster.snapshot.lacks(v1.CLUSTER_EXTENSION, extension)
    return "." in group and not group.endswith(".k8s.io") and not is_run


def _remove_finalizers(resource: str, namespace: str) -> Command:
    names = kubectl_in(namespace, "get", resource, "-o", "name")
    return kubectl_in(namespace, "patch", "--type=merge", "-p", _NO_FINALIZERS, names)


def _olm_parts(namespace: str) -> list[Object]:
    """Deleting OLM's own namespace takes these away, and then hangs on the APIService."""
    return [
        kinds.API_SERVICE.new(PACKAGE_API),
        olm.CSV.new(PACKAGE_SERVER, namespace),
        *(kinds.DEPLOYMENT.new(name, namespace) for name in OLM_DEPLOYMENTS),
    ]
