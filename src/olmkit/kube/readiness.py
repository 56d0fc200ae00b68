"""Whether an object is ready, judged from the object alone. Add a kind to `_RULES`.

The rules follow kstatus, but are stricter where it calls an object current that cannot be used
yet: a Job must be complete, a load balancer needs an address, and an object with no
status is not taken to be ready.
"""

from collections.abc import Callable

from olmkit.objects import (
    Object,
    condition,
    condition_holds,
    dig,
    group_of,
    is_terminating,
    name_of,
)

_UNOBSERVED = "has a change that its controller has not seen"
_UNSEEN = "is waiting for OLM to start on it"
_SUCCESS = {
    "Ready": "is not ready",
    "Available": "is not available",
    "Succeeded": "has not succeeded",
    "Complete": "is not complete",
}
"""The conditions that sum an object up, with what to say while they do not hold. The first wins."""
_FAILURE = ("Failed", "Degraded")
_SHORT_NAMES = {"ClusterServiceVersion": "CSV", "CustomResourceDefinition": "CRD"}


def pending(obj: Object) -> str | None:
    """What the object still waits for, or None if nothing is known to hold it up.

    None means "ready" only if `has_rule` holds.
    """
    if is_terminating(obj):
        return "is being deleted"
    return _RULES.get(_kind(obj), _by_convention)(obj)


def describe(obj: Object) -> str | None:
    """What `pending` says, as a sentence that names the object: `CSV widget.v1 is Pending`."""
    if (awaited := pending(obj)) == _UNSEEN:
        return f"Waiting for OLM to start on {name_of(obj)}"
    return awaited and f"{_SHORT_NAMES.get(obj['kind'], obj['kind'])} {name_of(obj)} {awaited}"


def has_rule(obj: Object) -> bool:
    """Whether the object's readiness can be judged, from its kind or from its present status."""
    group, kind = _kind(obj)
    if (group, kind) in _RULES or kind in _READY_BY_EXISTING.get(group, "").split():
        return True
    if any(_condition(obj, type_) for type_ in (*_SUCCESS, "Reconciling")):
        return True
    if any(_holds(_condition(obj, type_)) for type_ in ("Stalled", *_FAILURE)):
        return True
    # An observedGeneration is enough, unless the status has fields that no rule here can read.
    status = obj["status"] if isinstance(obj.get("status"), dict) else {}
    says_more = any(status.get(key) for key in ("conditions", "phase", "state", "status"))
    return "observedGeneration" in status and not says_more


def _kind(obj: Object) -> tuple[str, str]:
    return group_of(obj.get("apiVersion") or ""), obj.get("kind", "")


def _by_convention(obj: Object) -> str | None:
    """The fields that Kubernetes asks every controller to use."""
    if _is_behind(dig(obj, "status", "observedGeneration"), obj):
        return _UNOBSERVED
    for type_ in ("Stalled", "Reconciling"):
        if _holds(found := _condition(obj, type_)):
            return _explained(f"is {type_.lower()}", found)
    for type_ in () if _condition(obj, "Ready") else _FAILURE:  # Ready sums the others up
        if _holds(found := _condition(obj, type_)):
            return _explained(f"is {type_.lower()}", found)
    found = next(filter(None, (_condition(obj, type_) for type_ in _SUCCESS)), {})
    if _is_behind(found.get("observedGeneration"), obj):
        return _UNOBSERVED
    if found and not _holds(found):
        return _explained(_SUCCESS[found["type"]], found)
    return None


def _holds(found: Object) -> bool:
    """Some controllers write a boolean, or lower case."""
    return str(found.get("status")).lower() == "true"


def _condition(obj: Object, type_: str) -> Object:
    """Like `condition`, for a custom resource, whose status may have any shape."""
    listed = dig(obj, "status", "conditions")
    is_standard = isinstance(listed, list) and all(isinstance(it, dict) for it in listed)
    return condition(obj, type_) if is_standard else {}


def _is_behind(observed: object, obj: Object) -> bool:
    generation = dig(obj, "metadata", "generation", default=0)
    return str(observed).isdecimal() and int(str(observed)) < generation


def _explained(state: str, found: Object) -> str:
    why = found.get("message") or found.get("reason")
    return f"{state}: {why}" if why else state


def _awaiting(obj: Object, type_: str, otherwise: str) -> str | None:
    if condition_holds(obj, type_):
        return None
    message = condition(obj, type_).get("message")
    return f"{otherwise}: {message}" if message else otherwise


def crd_obstacle(crd: Object) -> str | None:
    """Why the API server, having stored a CRD, will not establish it."""
    if condition(crd, "NamesAccepted").get("status") == "False":
        return _awaiting(crd, "NamesAccepted", "has names that are not accepted")
    established = condition(crd, "Established")
    if established.get("status") == "False" and established.get("reason") != "Installing":
        return _awaiting(crd, "Established", "is not established")
    return None


def _crd(crd: Object) -> str | None:
    waiting = None if condition_holds(crd, "Established") else "is not established"
    return crd_obstacle(crd) or waiting


def _api_service(service: Object) -> str | None:
    return _awaiting(service, "Available", "is not available")


def _job(job: Object) -> str | None:
    if condition_holds(job, "Failed"):
        return f"has failed: {condition(job, 'Failed').get('message')}"
    return _awaiting(job, "Complete", "is not complete")


def _observed(rule: Callable[[Object, Object], str | None]) -> Callable[[Object], str | None]:
    """A rule over an object and its status, for when the status describes the present spec."""

    def checked(obj: Object) -> str | None:
        status = obj.get("status") or {}
        is_behind = _is_behind(status.get("observedGeneration", 0), obj)
        return _UNOBSERVED if is_behind else rule(obj, status)

    return checked


def _short_of(wanted: int, count: int, what: str) -> str | None:
    return f"has {count} of {wanted} {what}" if count < wanted else None


def _deployment(deployment: Object, status: Object) -> str | None:
    wanted = dig(deployment, "spec", "replicas", default=1)
    updated = status.get("updatedReplicas", 0)
    if updated < wanted:
        return _short_of(wanted, updated, "replicas updated")
    if status.get("replicas", 0) > updated:
        return "still has old replicas"
    available = status.get("availableReplicas", 0)
    return f"has {available} of {wanted} replicas available" if available < updated else None


def _stateful_set(obj: Object, status: Object) -> str | None:
    wanted = dig(obj, "spec", "replicas", default=1)
    strategy = dig(obj, "spec", "updateStrategy", default={})
    partition = dig(strategy, "rollingUpdate", "partition", default=0)
    to_update = 0 if strategy.get("type") == "OnDelete" else wanted - partition
    return (
        _short_of(wanted, status.get("readyReplicas", 0), "replicas ready")
        or _short_of(to_update, status.get("updatedReplicas", 0), "replicas updated")
        or _surplus(wanted, status)
    )


def _replica_set(obj: Object, status: Object) -> str | None:
    wanted = dig(obj, "spec", "replicas", default=1)
    available = status.get("availableReplicas", 0)
    return _short_of(wanted, available, "replicas available") or _surplus(wanted, status)


def _surplus(wanted: int, status: Object) -> str | None:
    return "still has more replicas than it wants" if status.get("replicas", 0) > wanted else None


def _daemon_set(obj: Object, status: Object) -> str | None:
    wanted = status.get("desiredNumberScheduled", 0)
    to_update = 0 if dig(obj, "spec", "updateStrategy", "type") == "OnDelete" else wanted
    not_updated = _short_of(to_update, status.get("updatedNumberScheduled", 0), "pods updated")
    return not_updated or _short_of(wanted, status.get("numberAvailable", 0), "pods available")


def _load_balancer(obj: Object) -> str | None:
    has_address = dig(obj, "status", "loadBalancer", "ingress")
    return None if has_address else "has no address from a load balancer"


def _service(service: Object) -> str | None:
    return _load_balancer(service) if dig(service, "spec", "type") == "LoadBalancer" else None


def _quota(quota: Object) -> str | None:
    is_enforced = dig(quota, "status", "hard", default={}) == dig(quota, "spec", "hard", default={})
    return None if is_enforced else _UNOBSERVED


def _pod(pod: Object) -> str | None:
    if dig(pod, "status", "phase") == "Succeeded" or condition_holds(pod, "Ready"):
        return None
    for field in ("initContainerStatuses", "containerStatuses"):
        for container in dig(pod, "status", field, default=()):
            if reason := dig(container, "state", "waiting", "reason"):
                return f"has container {container['name']} in {reason}"
    return _awaiting(pod, "PodScheduled", "is not scheduled") or "is not ready"


def _phase(*wanted: str, unset: str = "has no phase yet") -> Callable[[Object], str | None]:
    def rule(obj: Object) -> str | None:
        phase, message = dig(obj, "status", "phase"), dig(obj, "status", "message")
        if phase in wanted:
            return None
        if not phase:
            return unset
        return f"is {phase}: {message}" if message else f"is {phase}"

    return rule


def _subscription(subscription: Object) -> str | None:
    return None if dig(subscription, "status", "installedCSV") else "has installed no CSV yet"


def _catalog_source(source: Object) -> str | None:
    state = dig(source, "status", "connectionState", "lastObservedState")
    if state == "READY":
        return None
    return f"has its connection in {state}" if state else "has no connection yet"


_OLM = "operators.coreos.com"

_RULES: dict[tuple[str, str], Callable[[Object], str | None]] = {
    ("", "PersistentVolume"): _phase("Available", "Bound"),
    ("", "PersistentVolumeClaim"): _phase("Bound"),
    ("", "Pod"): _pod,
    ("", "ReplicationController"): _observed(_replica_set),
    ("", "ResourceQuota"): _quota,
    ("", "Service"): _service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _crd,
    ("apiregistration.k8s.io", "APIService"): _api_service,
    ("apps", "DaemonSet"): _observed(_daemon_set),
    ("apps", "Deployment"): _observed(_deployment),
    ("apps", "ReplicaSet"): _observed(_replica_set),
    ("apps", "StatefulSet"): _observed(_stateful_set),
    ("batch", "Job"): _job,
    ("networking.k8s.io", "Ingress"): _load_balancer,
    ("policy", "PodDisruptionBudget"): _observed(lambda *_: None),
    (_OLM, "CatalogSource"): _catalog_source,
    (_OLM, "ClusterServiceVersion"): _phase("Succeeded", unset=_UNSEEN),
    (_OLM, "InstallPlan"): _phase("Complete", unset=_UNSEEN),
    (_OLM, "Subscription"): _subscription,
}

# By group, the kinds that no controller has to act on before they can be used.
_READY_BY_EXISTING = {
    "": "ConfigMap Endpoints Event LimitRange Namespace PodTemplate Secret ServiceAccount",
    "admissionregistration.k8s.io": "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding "
    "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding "
    "ValidatingWebhookConfiguration",
    "apps": "ControllerRevision",
    "batch": "CronJob",
    "coordination.k8s.io": "Lease",
    "discovery.k8s.io": "EndpointSlice",
    "events.k8s.io": "Event",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io": "IngressClass NetworkPolicy",
    "node.k8s.io": "RuntimeClass",
    "policy": "PodSecurityPolicy",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttributesClass",
    _OLM: "OLMConfig Operator OperatorCondition OperatorGroup",
}
