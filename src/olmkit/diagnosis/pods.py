"""Why a pod does not run. Its status decides; events and logs only add detail."""

import re
from dataclasses import dataclass, replace
from enum import Enum
from math import inf

from olmkit.api import pods as pod_specs
from olmkit.diagnosis import refusals
from olmkit.diagnosis.cause import SETTLED, SLOW, quote, quote_condition, quote_status
from olmkit.diagnosis.cluster import Cluster
from olmkit.findings import FindingId
from olmkit.kube import readiness
from olmkit.objects import Object, condition, condition_holds, dig, labels_of, name_of, namespace_of

STARTUP_SECONDS = 120
"""How long a pod may take to become ready before that alone is a fault."""

_LONG_RUN_SECONDS = 600
"""A container that ran this long before it ended, as when a node restarts, is not in a loop."""
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError")
_STARTING = ("", "ContainerCreating", "PodInitializing")
_WRONG_ARCHITECTURE = re.compile(
    r"exec format error|no match for platform|no (matching manifest|image found in .{0,20}) for",
    re.IGNORECASE,
)
_ERROR_WORDS = re.compile(r"error|fatal|panic|exception|denied|forbidden", re.IGNORECASE)


class Fault(Enum):
    """Each value ends the sentence "its pod ..."."""

    IMAGE = "cannot pull its image"
    IMAGE_NAME = "names an image that can never be pulled"
    REGISTRY = "cannot get access to the registry"
    ARCHITECTURE = "has an image for another architecture"
    MEMORY = "runs out of memory"
    CRASH = "crashes"
    MISSING = "needs a Secret or ConfigMap that is missing"
    CONTAINER = "cannot start its container"
    UNSCHEDULABLE = "fits on no node"
    SECURITY = "is refused by pod security admission"
    QUOTA = "is over the namespace's quota"
    REFUSED = "cannot be created"
    UNREADY = "does not become ready"


@dataclass(frozen=True, slots=True)
class PodFailure:
    """Why a pod does not run, or cannot be created."""

    fault: Fault
    message: str = ""
    """What the cluster reported, uncut."""
    evidence: tuple[str, ...] = ()
    pod: Object | None = None
    container: str = ""
    image: str = ""

    @property
    def lasting_after(self) -> float | None:
        final = (Fault.IMAGE_NAME, Fault.ARCHITECTURE, Fault.SECURITY)
        return SETTLED if self.fault in final else None

    @property
    def lasting_for_olm_after(self) -> float | None:
        """A release's images and requests are fixed, so waiting longer would not help its pods."""
        fixed = (Fault.IMAGE, Fault.REGISTRY, Fault.UNSCHEDULABLE)
        return SLOW if self.fault in fixed else self.lasting_after

    @property
    def needs_credentials(self) -> bool:
        is_refused = refusals.registry_fault(self.message) == "credentials"
        return self.fault is Fault.REGISTRY and is_refused

    def id(self, otherwise: FindingId) -> FindingId:
        """Two faults have an id of their own, whoever's pod it is."""
        if self.fault is Fault.REGISTRY:
            return "registry-access"
        return "pod-security-rejected" if self.fault is Fault.SECURITY else otherwise


def deployment_failure(cluster: Cluster, deployment: Object) -> PodFailure | None:
    """None if the Deployment is available, or is still starting and shows no error."""
    pending = readiness.pending(deployment)
    # Evicted pods stay for days beside their replacements.
    pods = [pod for pod in cluster.pods(deployment) if dig(pod, "status", "phase") != "Failed"]
    # The pods of an earlier template say nothing about a fix that is rolling out.
    revisions = [labels_of(pod).get("pod-template-hash") for pod in pods]
    pods = [pod for pod, revision in zip(pods, revisions, strict=True) if revision == revisions[0]]
    seen = dig(deployment, "status", "observedGeneration", default=inf)
    if seen < dig(deployment, "metadata", "generation", default=0):
        return None
    if failure := first_failure(cluster, pods):
        return failure
    if not pending:
        return None
    for obj in (deployment, *_replica_sets(cluster, deployment)):
        text = condition(obj, "ReplicaFailure").get("message", "")
        # Kubernetes gives a new namespace its default account a moment later.
        is_early = 'serviceaccount "default" not found' in text and cluster.snapshot.age(obj) < 30
        if condition_holds(obj, "ReplicaFailure") and not is_early:
            return refusal(obj, text)
    progress = condition(deployment, "Progressing")
    if progress.get("reason") == "ProgressDeadlineExceeded" and not pods:
        evidence = (quote_condition(deployment, progress),)
        return PodFailure(Fault.UNREADY, progress.get("message", ""), evidence)
    return None


def refusal(creator: Object, message: str) -> PodFailure:
    """The failure of a pod that the API server would not let `creator` create."""
    if refusals.classify(message) == "pod-security-rejected":
        fault = Fault.SECURITY
    else:
        fault = Fault.QUOTA if "quota" in message else Fault.REFUSED
    return PodFailure(fault, message, (quote(creator, message),))


def first_failure(cluster: Cluster, pods: list[Object]) -> PodFailure | None:
    return next(filter(None, (pod_failure(cluster, pod) for pod in pods)), None)


def pod_failure(cluster: Cluster, pod: Object) -> PodFailure | None:
    if dig(pod, "status", "phase") == "Succeeded":
        return None
    scheduling = condition(pod, "PodScheduled")
    if scheduling.get("status") == "False":
        evidence = (quote_condition(pod, scheduling),)
        return PodFailure(Fault.UNSCHEDULABLE, scheduling.get("message", ""), evidence, pod)
    containers = pod_specs.containers(pod.get("spec", {}))
    images = {item.get("name"): item.get("image") for _, item in containers}
    for status in container_statuses(pod):
        if failure := _container_failure(cluster, pod, status):
            image = images.get(status.get("name")) or status.get("image", "")
            return replace(failure, pod=pod, container=status.get("name", ""), image=image)
    return None if condition_holds(pod, "Ready") else _not_ready(cluster, pod)


def container_statuses(pod: Object) -> list[Object]:
    fields = ("initContainerStatuses", "containerStatuses")
    return [status for field in fields for status in dig(pod, "status", field, default=())]


def _container_failure(cluster: Cluster, pod: Object, status: Object) -> PodFailure | None:
    waiting = dig(status, "state", "waiting", default={})
    reason, message = waiting.get("reason", ""), waiting.get("message", "")
    evidence = (quote(pod, f"container {status.get('name')}", reason, message),)
    if reason in _PULL_FAILURES:
        return _pull_failure(cluster, pod, message, *evidence)
    if reason in ("InvalidImageName", "ErrImageNeverPull"):
        return PodFailure(Fault.IMAGE_NAME, message, evidence)
    if reason not in (*_STARTING, "CrashLoopBackOff", "RunContainerError"):
        fault = Fault.MISSING if missing_object(message) else Fault.CONTAINER
        return PodFailure(fault, message, evidence)
    if run := _failed_run(cluster, status):
        return _crash(cluster, pod, status, run)
    return None if reason in _STARTING else PodFailure(Fault.CRASH, message, evidence)


def _pull_failure(cluster: Cluster, pod: Object, text: str, *evidence: str) -> PodFailure:
    # Before Kubernetes 1.32 a container in back-off does not say why; its events do.
    if re.fullmatch(r'(Back-off pulling image "[^"]*")?', text):
        events = (item.get("message", "") for item in cluster.warnings(pod))
        if detail := next((it for it in events if it.startswith("Failed to pull")), None):
            text, evidence = detail, (*evidence, quote(pod, "event", detail))
    fault = Fault.ARCHITECTURE if _WRONG_ARCHITECTURE.search(text) else pull_fault(text)
    return PodFailure(fault, text, evidence)


def pull_fault(message: str) -> Fault:
    return Fault.REGISTRY if refusals.registry_fault(message) else Fault.IMAGE


def _failed_run(cluster: Cluster, status: Object) -> Object | None:
    """The run that ended badly, unless the container has since recovered."""
    ended: Object | None = dig(status, "state", "terminated")
    if ended:
        restarts_anyway = status.get("restartCount") and not status.get("ready")
        return ended if ended.get("exitCode") or restarts_anyway else None
    last: Object | None = dig(status, "lastState", "terminated")
    running = dig(status, "state", "running")
    if not last or running is None:
        return last if dig(status, "state", "waiting", "reason") not in _STARTING else None
    # Between two crashes a container runs, and without a probe it even counts as ready.
    since = cluster.snapshot.since
    lifetime = since(last.get("startedAt")) - since(last.get("finishedAt"))
    uptime = since(running.get("startedAt"))
    if not lifetime < _LONG_RUN_SECONDS:
        return None
    if last.get("reason") == "OOMKilled":
        return last if uptime < lifetime + 30 else None
    may_crash_again = status.get("restartCount", 0) > 1 and uptime < lifetime
    return last if may_crash_again or not status.get("ready") else None


def _crash(cluster: Cluster, pod: Object, status: Object, run: Object) -> PodFailure:
    log = cluster.snapshot.logs.get((namespace_of(pod), name_of(pod)), "")
    text = run.get("message") or log
    ending = f"{run.get('reason', 'Error')} with exit code {run.get('exitCode', 0)}"
    restarts = f"restarts: {status.get('restartCount', 0)}"
    evidence = [quote(pod, f"container {status.get('name')} ended as {ending}; {restarts}")]
    lines = [line for line in text.splitlines() if line.strip()]
    # A Go program prints its usage after the error, so the last line is often not the one.
    for line in [line for line in lines if _ERROR_WORDS.search(line)][-2:] or lines[-2:]:
        evidence.append(quote(pod, "log", line))
    if run.get("reason") == "OOMKilled" or "OOM-killed" in text:
        fault = Fault.MEMORY
    else:
        fault = Fault.ARCHITECTURE if _WRONG_ARCHITECTURE.search(text[-300:]) else Fault.CRASH
    return PodFailure(fault, text, tuple(evidence))


def _not_ready(cluster: Cluster, pod: Object) -> PodFailure | None:
    """A pod that is not ready, though none of its containers has failed."""
    statuses = dig(pod, "status", "containerStatuses", default=())
    has_started = any(dig(status, "state", "running") is not None for status in statuses)
    reasons = ("Unhealthy",) if has_started else ("FailedMount", "FailedCreatePodSandBox")
    event = next((item for item in cluster.warnings(pod) if item.get("reason") in reasons), {})
    text = event.get("message", "")
    if not has_started and missing_object(text):
        return PodFailure(Fault.MISSING, text, (quote_condition(pod, event),), pod)
    waited = cluster.snapshot.since(condition(pod, "Ready").get("lastTransitionTime"))
    is_overdue = min(waited, cluster.snapshot.age(pod)) > STARTUP_SECONDS
    keeps_failing = event.get("count", 1) >= (6 if "Startup probe" in text else 4)
    if is_overdue or keeps_failing or dig(pod, "status", "phase") == "Failed":
        evidence = quote_condition(pod, event) if event else quote_status(pod)
        return PodFailure(Fault.UNREADY, text, (evidence,), pod)
    return None


def missing_object(message: str) -> tuple[str, str] | None:
    """The kind and name of the Secret or ConfigMap that the kubelet could not find or use."""
    pattern = r'(secret|configmap)s? "([^"]+)" not found|key \S+ in (secret|configmap) \S+/(\S+)'
    match = re.search(pattern, message, re.IGNORECASE)
    return ((match[1] or match[3]).lower(), match[2] or match[4]) if match else None


def _replica_sets(cluster: Cluster, deployment: Object) -> list[Object]:
    """Its newest ReplicaSet, if the snapshot has any."""
    return sorted(cluster.replica_sets(deployment), key=cluster.snapshot.age)[:1]
