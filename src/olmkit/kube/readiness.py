"""Whether an object is ready, judged from the object alone. Add a kind to `_RULES`."""

from collections.abc import Callable

from olmkit.objects import Object, condition, condition_holds, dig, is_terminating


def pending(obj: Object) -> str | None:
    """What the object still waits for, or None if it is ready. Most kinds need only exist."""
    if is_terminating(obj):
        return "is being deleted"
    rule = _RULES.get(obj.get("kind", ""))
    return rule(obj) if rule else None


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


def _job(job: Object) -> str | None:
    if condition_holds(job, "Failed"):
        return f"has failed: {condition(job, 'Failed').get('message')}"
    return _awaiting(job, "Complete", "is not complete")


def _deployment(deployment: Object) -> str | None:
    status = deployment.get("status") or {}
    wanted = dig(deployment, "spec", "replicas", default=1)
    updated = status.get("updatedReplicas", 0)
    if status.get("observedGeneration", 0) < dig(deployment, "metadata", "generation", default=0):
        return "has a change that its controller has not seen"
    if updated < wanted:
        return f"has {updated} of {wanted} replicas updated"
    if status.get("replicas", 0) > updated:
        return "still has old replicas"
    if status.get("availableReplicas", 0) < updated:
        return f"has {status.get('availableReplicas', 0)} of {wanted} replicas available"
    return None


def _pod(pod: Object) -> str | None:
    if dig(pod, "status", "phase") == "Succeeded" or condition_holds(pod, "Ready"):
        return None
    for field in ("initContainerStatuses", "containerStatuses"):
        for container in dig(pod, "status", field, default=()):
            if reason := dig(container, "state", "waiting", "reason"):
                return f"has container {container['name']} in {reason}"
    return _awaiting(pod, "PodScheduled", "is not scheduled") or "is not ready"


def _phase(wanted: str) -> Callable[[Object], str | None]:
    def rule(obj: Object) -> str | None:
        phase, message = dig(obj, "status", "phase"), dig(obj, "status", "message")
        if phase == wanted:
            return None
        if not phase:
            return "has not been seen by OLM"
        return f"is {phase}: {message}" if message else f"is {phase}"

    return rule


def _catalog_source(source: Object) -> str | None:
    state = dig(source, "status", "connectionState", "lastObservedState")
    if state == "READY":
        return None
    return f"has its connection in {state}" if state else "has no connection yet"


_RULES: dict[str, Callable[[Object], str | None]] = {
    "APIService": lambda obj: _awaiting(obj, "Available", "is not available"),
    "CatalogSource": _catalog_source,
    "ClusterServiceVersion": _phase("Succeeded"),
    "CustomResourceDefinition": _crd,
    "Deployment": _deployment,
    "InstallPlan": _phase("Complete"),
    "Job": _job,
    "Pod": _pod,
}
