"""Bundle images that OLM cannot unpack. It runs a Job for each, in the catalog's namespace."""

from collections.abc import Iterator

from olmkit.api import csv as csvs
from olmkit.api import installplan
from olmkit.diagnosis import pods, refusals, remedies
from olmkit.diagnosis.cause import SETTLED, Cause, quote, quote_condition
from olmkit.diagnosis.cluster import Cluster, indexed
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.pods import Fault, PodFailure
from olmkit.findings import FindingId
from olmkit.findings.remedy import Advice, Comment, Step, ask_publisher, command, kubectl
from olmkit.kube import kinds
from olmkit.objects import Object, condition, condition_holds, dig, namespace_of

_FAILED: FindingId = "bundle-unpack-failed"
_SHRINK: list[Step] = [
    ask_publisher(
        "Shrink the manifests, starting with the descriptions in CRDs, and publish again.",
        "a bundle with smaller manifests",
        command("olmkit bundle validate", "BUNDLE_FOLDER"),
    )
]


def unpack_failed(cluster: Cluster) -> Iterator[Cause]:
    waiting = [install for install in cluster.installs if _awaited(cluster, install)]
    explained: set[str] = set()
    jobs, by_source = _latest_jobs(cluster), indexed(waiting, lambda it: [it.source[0]])
    retrying = {namespace_of(job) for job in jobs if not dig(job, "status", "conditions")}
    for job in jobs:
        # Nothing ties a Job to a Subscription but the catalog's namespace and the image's name.
        near = by_source.get(namespace_of(job), [])
        named = [item for item in near if item.package in _image(job)]
        if near and (failure := _failure(cluster, job)):
            explained.update(item.namespace for item in named or near)
            yield _job_cause(cluster, job, failure, named or near)
    # A finished Job is deleted after five minutes, and the built-in engine runs none.
    for install in sorted(waiting, key=lambda item: item.is_settled):
        failed = install.true_condition("BundleUnpackFailed")
        if failed and install.namespace not in explained and install.source[0] not in retrying:
            explained.add(install.namespace)
            yield _condition_cause(cluster, install, failed)


def _awaited(cluster: Cluster, install: Install) -> bool:
    """Whether the install waits for a bundle. Before OLM 0.26 its plan says so."""
    plan = cluster.current_plan(install)
    if installplan.bundle_lookups(plan) and installplan.phase(plan) != "Complete":
        return not installplan.steps(plan)
    if not install.is_unpacking:
        return False
    is_at_head = install.installed_csv == cluster.channel(install).get("currentCSV")
    return install.needs_resolver and not is_at_head


def _latest_jobs(cluster: Cluster) -> list[Object]:
    """The last try for each image."""
    jobs = sorted(cluster.live(kinds.JOB), key=cluster.snapshot.age, reverse=True)
    return list({(namespace_of(job), _image(job)): job for job in jobs if _image(job)}.values())


def _image(job: Object) -> str:
    """The bundle image, or nothing if the Job is not OLM's."""
    images = {item.get("name"): item.get("image", "") for item in csvs.containers(job)}
    return str(images.get("pull", "")) if "extract" in images else ""


def _failure(cluster: Cluster, job: Object) -> PodFailure | None:
    if condition_holds(job, "Complete"):
        return None
    tries = cluster.pods(job)
    if failure := pods.first_failure(cluster, tries):
        return failure
    refused = [event for event in cluster.warnings(job) if event.get("reason") == "FailedCreate"]
    if refused and not tries:
        return pods.refusal(job, refused[0].get("message", ""))
    if condition_holds(job, "Failed"):
        # At its deadline a Job deletes its pod, and only the pod's events still say why.
        for event in reversed(cluster.snapshot.all(kinds.EVENT, namespace_of(job))):
            if f'Failed to pull image "{_image(job)}"' in (text := event.get("message", "")):
                evidence = (quote(job, "event", text),)
                return PodFailure(pods.pull_fault(text), text, evidence, image=_image(job))
        return PodFailure(Fault.UNREADY)
    return None


def _job_cause(cluster: Cluster, job: Object, failure: PodFailure, waiting: list[Install]) -> Cause:
    evidence, has_failed = list(failure.evidence), condition_holds(job, "Failed")
    if has_failed:
        evidence.append(quote_condition(job, condition(job, "Failed")))
    steps = remedies.for_pod(cluster, failure, namespace_of(job))
    if failure.fault is Fault.CRASH and failure.pod:
        steps = remedies.read_log(failure.pod, failure.container)
    if failure.needs_credentials and waiting[0].catalog:
        steps.append(remedies.add_pull_secret(waiting[0].catalog))
    id_, lasting = failure.id(_FAILED), failure.lasting_after
    message = f"OLM cannot unpack {_image(job)}: the pod of its Job {failure.fault.value}."
    if refusals.classify(failure.message) == "bundle-too-large":
        id_, steps, lasting = "bundle-too-large", _SHRINK, SETTLED
        message = f"{_image(job)} does not fit the ConfigMap of 1 MiB that OLM unpacks it into."
    is_sure = len({item.namespace for item in waiting}) == 1
    has_given_up = has_failed and waiting[0].true_condition("BundleUnpackFailed")
    return Cause(
        id_,
        job,
        message,
        evidence,
        [*steps, Comment("Then have OLM try again:"), kubectl("delete", job)],
        [scope for item in waiting for scope in (item.scope, *cluster.resolving(item.namespace))],
        explains=[plan for it in waiting if not it.csv and (plan := cluster.current_plan(it))],
        lasting_after=(SETTLED if has_given_up else lasting) if is_sure else None,
    )


def _condition_cause(cluster: Cluster, install: Install, failed: Object) -> Cause:
    # Upstream appends a list of common causes, which says nothing about this one.
    text = failed.get("message", "").partition(" Auto-retry")[0]
    id_ = "registry-access" if refusals.registry_fault(text) else refusals.classify(text)
    advice = Advice("Check that the catalog's bundle images exist, and that they can be pulled.")
    if id_ not in ("registry-access", "bundle-too-large"):
        id_ = _FAILED
    return Cause(
        id_,
        install.subscription,
        f"OLM cannot unpack a bundle that namespace {install.namespace} needs.",
        [quote(install.subscription, failed.get("reason"), text)],
        _SHRINK if id_ == "bundle-too-large" else [advice],
        cluster.resolving(install.namespace),
        lasting_after=SETTLED,
    )
