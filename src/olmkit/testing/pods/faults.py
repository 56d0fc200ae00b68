"""When a pod has failed for good. Doctor's rules name the fault, and these say if it can heal."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from math import inf

from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.pods import Fault, PodFailure, container_statuses
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot.model import Snapshot
from olmkit.findings.remedy import Step
from olmkit.objects import Object, dig

_NOT_PUSHED = re.compile(r"not found|manifest unknown|name unknown", re.IGNORECASE)
_NEVER_RUNS = re.compile(
    r"runAsNonRoot|non-root policy|executable file .*not found|no command specified"
    r"|exec.*(no such file or directory|permission denied|not permitted)",
    re.IGNORECASE,
)
_CHECKS_OWNER = re.compile(
    r"(wrong|bad|dubious) owner|(be|not) owned by|effective uid is not 0|must be s(et)?uid", re.I
)
# The node is still starting, or a volume is being made.
_NOT_SCHEDULED_YET = re.compile(r"not-ready|no nodes available|PersistentVolumeClaim", re.I)
_SETTLING_SECONDS = 3
_RETRYING_SECONDS = 15


def cluster_of(objects: Iterable[Object]) -> Cluster:
    """The objects, as doctor's rules take them."""
    snapshot = Snapshot(datetime.now(UTC))
    snapshot.add(objects)
    return Cluster(snapshot, Scope())


def is_inherent(failure: PodFailure) -> bool:
    """Whether the fault is in the pod or its image, so that it would be met on every cluster."""
    if failure.fault is Fault.IMAGE:
        return bool(_NOT_PUSHED.search(failure.message))
    if failure.fault is Fault.CONTAINER:
        return bool(_NEVER_RUNS.search(failure.message))
    if failure.fault is Fault.CRASH:
        could_not_start = _last_run_of(failure).get("reason") == "StartError"
        return could_not_start and bool(_NEVER_RUNS.search(failure.message))
    return failure.fault is Fault.IMAGE_NAME


def is_transient(failure: PodFailure) -> bool:
    """Whether sound pods pass through this state too."""
    return failure.fault is Fault.UNSCHEDULABLE and bool(_NOT_SCHEDULED_YET.search(failure.message))


def patience(failure: PodFailure, *, shared: bool) -> float:
    """The seconds for which a fault must last before it counts. `inf` leaves it to the timeout.

    A cluster that others use may heal what a sandbox cannot: it may add a node, or a Secret.
    """
    if is_inherent(failure) or failure.fault in (Fault.ARCHITECTURE, Fault.SECURITY):
        return 0
    match failure.fault:
        case Fault.IMAGE | Fault.REGISTRY if not shared:
            return 0  # the sandbox's registry client has retried already
        case Fault.UNSCHEDULABLE if not shared and not is_transient(failure):
            return _SETTLING_SECONDS
        case Fault.MISSING | Fault.REFUSED | Fault.QUOTA if not shared:
            return _SETTLING_SECONDS
        case Fault.CONTAINER:
            return _RETRYING_SECONDS
    return inf


def ends(status: Object) -> int:
    """How often a container has ended. The success of an init container is no end."""
    state, restarts = status.get("state") or {}, int(status.get("restartCount", 0))
    has_completed = dig(state, "terminated", "exitCode") == 0 and status.get("ready")
    return restarts + bool(last_run(status) and "running" not in state and not has_completed)


def last_run(status: Object) -> Object:
    """The latest run of a container that has ended, or an empty dict."""
    return dig(status, "state", "terminated") or dig(status, "lastState", "terminated") or {}


def _last_run_of(failure: PodFailure) -> Object:
    statuses = container_statuses(failure.pod or {})
    return next((last_run(it) for it in statuses if it["name"] == failure.container), {})


def describe(failure: PodFailure) -> str:
    """The end of the sentence "the pod ..."."""
    run = _last_run_of(failure)
    if failure.fault is Fault.CRASH and run and run.get("reason") != "StartError":
        return f"crashes: container {failure.container} exited with status {run['exitCode']}"
    if failure.fault in (Fault.CONTAINER, Fault.CRASH) and is_inherent(failure):
        return f"cannot start container {failure.container}"
    return failure.fault.value


def remedy(failure: PodFailure, sandbox_log: Iterable[str] = ()) -> list[Step]:
    """What the bundle's author can do. The test's namespace is not worth repairing."""
    if any(map(_CHECKS_OWNER.search, sandbox_log)):
        return [
            "This may be a limit of the sandbox, where a container's first user owns every file "
            "and setuid programs gain nothing. Set runAsUser, or test on a cluster of your own."
        ]
    image, local = failure.image or "the image", "To test a local build, pass --image NAME=SOURCE."
    match failure.fault:
        case Fault.IMAGE | Fault.IMAGE_NAME:
            return [f"Push {image}, or correct the reference to it. {local}"]
        case Fault.REGISTRY:
            return [f"Check that {image} exists, and that you are logged in. {local}"]
        case Fault.ARCHITECTURE:
            return [f"Publish {image} for the architecture of the node."]
        case Fault.MISSING:
            return [
                "Ship the object in the bundle, or drop the reference. If users must create it "
                "first, give it to the test with --apply FILE."
            ]
        case Fault.UNSCHEDULABLE:
            return ["Relax the pod's requests, selector or affinity. A sandbox has one node."]
        case Fault.CONTAINER if "root" in failure.message.lower():
            return ["Give the image a numeric USER other than 0, or set runAsUser in the pod."]
        case Fault.CRASH if is_inherent(failure):
            return ["Correct the container's command, or put that program in the image."]
        case Fault.CRASH | Fault.MEMORY:
            return ["Fix the error that the container's log shows."]
        case Fault.UNREADY:
            return ["Serve the probe, or correct it. If the pod is only slow, raise --timeout."]
    return ["Correct the pod's spec."]
