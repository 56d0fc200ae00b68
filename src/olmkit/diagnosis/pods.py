"""Why a pod does not run. Its status decides; events and logs only add detail."""

import re
from dataclasses import dataclass, replace
from enum import Enum
from math import inf

from olmkit.diagnosis import refusals
from olmkit.diagnosis.cause import SETTLED, SLOW, quote, quote_condition, quote_status
from olmkit.diagnosis.cluster import Cluster
from olmkit.findings.ids import FindingId
from olmkit.kube import kinds, readiness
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
_ALARMING = re.compile(r"error|fatal|panic|exception|denied|forbidden", re.IGNORECASE)


class Fault(Enum):
    """Each value ends the sentence "its pod ..."."""

    IMAGE = "cannot pull its image"
    IMAGE_NAME = "names an image that can never be pulled"
    REGISTRY = "is not let through by the registry"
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
class Trouble:
    fault: Fault
    said: str
    """The cluster's own words, whole."""
    evidence: tuple[str, ...]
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

    def id(self, otherwise: FindingId) -> FindingId:
        """Two faults have an id of their own, whoever's pod it is."""
        special: dict[Fault, FindingId] = {
            Fault.REGISTRY: "registry-access",
            Fault.SECURITY: "pod-security-rejected",
        }
        return special.get(self.fault, otherwise)


def deployment_trouble(cluster: Cluster, deployment: Object) -> Trouble | None:
    """None if it runs, or is still starting with nothing against it."""
    pending = readiness.pending(deployment)
    # Evicted pods stay for days beside their replacements.
    pods = [pod for pod in cluster.pods(deployment) if dig(pod, "status", "phase") != "Failed"]
    # The pods of an earlier template say nothing about a fix that is rolling out.
    revisions = [labels_of(pod).get("pod-template-hash") for pod in pods]
    pods = [pod for pod, revision in zip(pods, revisions, strict=True) if revision == revisions[0]]
    seen = dig(deployment, "status", "observedGeneration", default=inf)
    if seen < dig(deployment, "metadata", "generation", default=0):
        return None
    if trouble := first_trouble(cluster, pods):
        return trouble
    if not pending:
        return None
    for obj in (deployment, *_replica_sets(cluster, deployment)):
        said = condition(obj, "ReplicaFailure").get("message", "")
        # Kubernetes gives a new namespace its default account a moment later.
        is_early = 'serviceaccount "default" not found' in said and cluster.snapshot.age(obj) < 30
        if condition_holds(obj, "ReplicaFailure") and not is_early:
            return refusal(obj, said)
    progress = condition(deployment, "Progressing")
    if progress.get("reason") == "ProgressDeadlineExceeded" and not pods:
        evidence = (quote_condition(deployment, progress),)
        return Trouble(Fault.UNREADY, progress.get("message", ""), evidence)
    return None


def refusal(creator: Object, message: str) -> Trouble:
    """The trouble of a pod that the API server would not let `creator` make."""
    if refusals.classify(message) == "pod-security-rejected":
        fault = Fault.SECURITY
    else:
        fault = Fault.QUOTA if "quota" in message else Fault.REFUSED
    return Trouble(fault, message, (quote(creator, message),))


def first_trouble(cluster: Cluster, pods: list[Object]) -> Trouble | None:
    return next(filter(None, (pod_trouble(cluster, pod) for pod in pods)), None)


def pod_trouble(cluster: Cluster, pod: Object) -> Trouble | None:
    if dig(pod, "status", "phase") == "Succeeded":
        return None
    scheduling = condition(pod, "PodScheduled")
    if scheduling.get("status") == "False":
        evidence = (quote_condition(pod, scheduling),)
        return Trouble(Fault.UNSCHEDULABLE, scheduling.get("message", ""), evidence, pod)
    for field in ("initContainers", "containers"):
        images = {
            item.get("name"): item.get("image") for item in dig(pod, "spec", field, default=())
        }
        for status in dig(pod, "status", f"{field[:-1]}Statuses", default=()):
            if trouble := _container_trouble(cluster, pod, status):
                image = images.get(status.get("name")) or status.get("image", "")
                return replace(trouble, pod=pod, container=status.get("name", ""), image=image)
    return None if condition_holds(pod, "Ready") else _stall(cluster, pod)


def _container_trouble(cluster: Cluster, pod: Object, status: Object) -> Trouble | None:
    waiting = dig(status, "state", "waiting", default={})
    reason, message = waiting.get("reason", ""), waiting.get("message", "")
    evidence = (quote(pod, f"container {status.get('name')}", reason, message),)
    if reason in _PULL_FAILURES:
        return _pull_trouble(cluster, pod, message, evidence)
    if reason in ("InvalidImageName", "ErrImageNeverPull"):
        return Trouble(Fault.IMAGE_NAME, message, evidence)
    if reason not in (*_STARTING, "CrashLoopBackOff", "RunContainerError"):
        fault = Fault.MISSING if missing_object(message) else Fault.CONTAINER
        return Trouble(fault, message, evidence)
    if run := _failed_run(cluster, status):
        return _crash(cluster, pod, status, run)
    return None if reason in _STARTING else Trouble(Fault.CRASH, message, evidence)


def _pull_trouble(cluster: Cluster, pod: Object, said: str, evidence: tuple[str, ...]) -> Trouble:
    # Before Kubernetes 1.32 a container in back-off does not say why; its events do.
    if re.fullmatch(r'(Back-off pulling image "[^"]*")?', said):
        events = (item.get("message", "") for item in cluster.warnings(pod))
        if told := next((text for text in events if text.startswith("Failed to pull")), None):
            said, evidence = told, (*evidence, quote(pod, "event", told))
    if _WRONG_ARCHITECTURE.search(said):
        return Trouble(Fault.ARCHITECTURE, said, evidence)
    return Trouble(Fault.REGISTRY if refusals.registry_fault(said) else Fault.IMAGE, said, evidence)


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
    is_unproven = status.get("restartCount", 0) > 1 and uptime < lifetime
    return last if is_unproven or not status.get("ready") else None


def _crash(cluster: Cluster, pod: Object, status: Object, run: Object) -> Trouble:
    log = cluster.snapshot.logs.get((namespace_of(pod), name_of(pod)), "")
    said = run.get("message") or log
    ending = f"{run.get('reason', 'Error')} with exit code {run.get('exitCode', 0)}"
    restarts = f"restarts: {status.get('restartCount', 0)}"
    evidence = [quote(pod, f"container {status.get('name')} ended as {ending}; {restarts}")]
    lines = [line for line in said.splitlines() if line.strip()]
    # A Go program prints its usage after the error, so the last line is often not the one.
    for line in [line for line in lines if _ALARMING.search(line)][-2:] or lines[-2:]:
        evidence.append(quote(pod, "log", line))
    if run.get("reason") == "OOMKilled" or "OOM-killed" in said:
        fault = Fault.MEMORY
    else:
        fault = Fault.ARCHITECTURE if _WRONG_ARCHITECTURE.search(said[-300:]) else Fault.CRASH
    return Trouble(fault, said, tuple(evidence))


def _stall(cluster: Cluster, pod: Object) -> Trouble | None:
    """A pod that is not ready, though none of its containers has failed."""
    statuses = dig(pod, "status", "containerStatuses", default=())
    has_started = any(dig(status, "state", "running") is not None for status in statuses)
    reasons = ("Unhealthy",) if has_started else ("FailedMount", "FailedCreatePodSandBox")
    event = next((item for item in cluster.warnings(pod) if item.get("reason") in reasons), {})
    said = event.get("message", "")
    if not has_started and missing_object(said):
        return Trouble(Fault.MISSING, said, (quote_condition(pod, event),), pod)
    waited = cluster.snapshot.since(condition(pod, "Ready").get("lastTransitionTime"))
    is_overdue = min(waited, cluster.snapshot.age(pod)) > STARTUP_SECONDS
    keeps_failing = event.get("count", 1) >= (6 if "Startup probe" in said else 4)
    if is_overdue or keeps_failing or dig(pod, "status", "phase") == "Failed":
        evidence = quote_condition(pod, event) if event else quote_status(pod)
        return Trouble(Fault.UNREADY, said, (evidence,), pod)
    return None


def missing_object(message: str) -> tuple[str, str] | None:
    """The kind and name of the Secret or ConfigMap that the kubelet could not find or use."""
    pattern = r'(secret|configmap)s? "([^"]+)" not found|key \S+ in (secret|configmap) \S+/(\S+)'
    match = re.search(pattern, message, re.IGNORECASE)
    return ((match[1] or match[3]).lower(), match[2] or match[4]) if match else None


def _replica_sets(cluster: Cluster, deployment: Object) -> list[Object]:
    """Its newest ReplicaSet, if the snapshot has any."""
    nearby = cluster.snapshot.all(kinds.REPLICA_SET, namespace_of(deployment))
    own = [item for item in nearby if name_of(item).rpartition("-")[0] == name_of(deployment)]
    return sorted(own, key=cluster.snapshot.age)[:1]
