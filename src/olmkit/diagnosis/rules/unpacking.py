"""Bundle images that OLM cannot unpack. It runs a Job for each, in the catalog's namespace."""

from collections.abc import Iterator

from olmkit.api import csv as csvs
from olmkit.diagnosis import pod_remedies, pods, refusals
from olmkit.diagnosis.cause import SETTLED, Cause, quote, quote_condition
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.pods import Fault, Trouble
from olmkit.findings.ids import FindingId
from olmkit.findings.remedy import Comment, Step, command, kubectl, patch
from olmkit.kube import kinds
from olmkit.objects import Object, condition, condition_holds, dig, namespace_of

_FAILED: FindingId = "bundle-unpack-failed"
_SHRINK: list[Step] = [
    Comment("Shrink the manifests, starting with the descriptions in CRDs, and publish again:"),
    command("olmkit bundle validate", "BUNDLE_FOLDER"),
]


def unpack_failed(cluster: Cluster) -> Iterator[Cause]:
    waiting = [install for install in cluster.installs if _awaited(cluster, install)]
    explained: set[str] = set()
    for job in _latest_jobs(cluster):
        # Nothing ties a Job to a Subscription but the catalog's namespace and the image's name.
        near = [item for item in waiting if item.source[0] == namespace_of(job)]
        named = [item for item in near if item.package in _image(job)]
        if near and (trouble := _trouble(cluster, job)):
            spaces = {item.namespace for item in named or near}
            explained |= spaces
            yield _job_cause(cluster, job, trouble, named or near, is_sure=len(spaces) == 1)
    # A finished Job is deleted after five minutes, and the built-in engine runs none.
    for install in sorted(waiting, key=lambda item: item.is_settled):
        failure = install.complaint("BundleUnpackFailed")
        if failure and install.namespace not in explained and not _is_retrying(cluster, install):
            explained.add(install.namespace)
            yield _condition_cause(cluster, install, failure)


def _awaited(cluster: Cluster, install: Install) -> bool:
    """Whether the install waits for a bundle. Before OLM 0.26 its plan says so."""
    plan = cluster.plan_for(install.status("currentCSV"), install.namespace)
    if dig(plan, "status", "bundleLookups") and dig(plan, "status", "phase") != "Complete":
        return not dig(plan, "status", "plan")
    if not install.is_unpacking:
        return False
    is_at_head = install.status("installedCSV") == cluster.channel(install).get("currentCSV")
    return install.needs_resolver and not is_at_head


def _latest_jobs(cluster: Cluster) -> list[Object]:
    """The last try for each image."""
    jobs = sorted(
        cluster.live(cluster.snapshot.all(kinds.JOB)), key=cluster.snapshot.age, reverse=True
    )
    return list({(namespace_of(job), _image(job)): job for job in jobs if _image(job)}.values())


def _image(job: Object) -> str:
    """The bundle image, or nothing if the Job is not OLM's."""
    images = {item.get("name"): item.get("image", "") for item in csvs.containers(job)}
    return str(images.get("pull", "")) if "extract" in images else ""


def _is_retrying(cluster: Cluster, install: Install) -> bool:
    jobs = (job for job in _latest_jobs(cluster) if namespace_of(job) == install.source[0])
    return any(not dig(job, "status", "conditions") for job in jobs)


def _trouble(cluster: Cluster, job: Object) -> Trouble | None:
    if condition_holds(job, "Complete"):
        return None
    tries = cluster.pods(job)
    if trouble := pods.first_trouble(cluster, tries):
        return trouble
    refused = [event for event in cluster.warnings(job) if event.get("reason") == "FailedCreate"]
    if refused and not tries:
        return pods.refusal(job, refused[0].get("message", ""))
    if condition_holds(job, "Failed"):
        # At its deadline a Job deletes its pod, and only the pod's events still say why.
        told = [
            event.get("message", "")
            for event in cluster.snapshot.all(kinds.EVENT, namespace_of(job))
            if f'Failed to pull image "{_image(job)}"' in event.get("message", "")
        ]
        if told:
            fault = Fault.REGISTRY if refusals.registry_fault(told[-1]) else Fault.IMAGE
            return Trouble(fault, told[-1], (quote(job, "event", told[-1]),), image=_image(job))
        return Trouble(Fault.UNREADY, "", ())
    return None


def _job_cause(
    cluster: Cluster, job: Object, trouble: Trouble, installs: list[Install], *, is_sure: bool
) -> Cause:
    evidence, has_failed = list(trouble.evidence), condition_holds(job, "Failed")
    if has_failed:
        evidence.append(quote_condition(job, condition(job, "Failed")))
    steps = pod_remedies.cure(cluster, trouble, namespace_of(job))
    if trouble.fault is Fault.CRASH and trouble.pod:
        steps = [
            Comment("Cure what its log shows:"),
            kubectl("logs", trouble.pod, "-c", trouble.container),
        ]
    if pod_remedies.needs_credentials(trouble) and (catalog := installs[0].catalog):
        secrets = [
            *filter(None, dig(catalog, "spec", "secrets", default=())),
            pod_remedies.PULL_SECRET,
        ]
        steps.append(patch(catalog, spec={"secrets": secrets}))
    id_, lasting = trouble.id(_FAILED), trouble.lasting_after
    message = f"OLM cannot unpack {_image(job)}: the pod of its Job {trouble.fault.value}."
    if refusals.classify(trouble.said) == "bundle-too-large":
        id_, steps, lasting = "bundle-too-large", _SHRINK, SETTLED
        message = f"{_image(job)} does not fit the ConfigMap of 1 MiB that OLM unpacks it into."
    has_given_up = has_failed and installs[0].complaint("BundleUnpackFailed")
    return Cause(
        id_,
        job,
        message,
        evidence,
        [*steps, Comment("Then have OLM try again:"), kubectl("delete", job)],
        [scope for item in installs for scope in (item.scope, *cluster.resolving(item.namespace))],
        explains=[
            plan
            for item in installs
            if not item.csv
            and (plan := cluster.plan_for(item.status("currentCSV"), item.namespace))
        ],
        lasting_after=(SETTLED if has_given_up else lasting) if is_sure else None,
    )


def _condition_cause(cluster: Cluster, install: Install, failure: Object) -> Cause:
    # Upstream appends a list of common causes, which says nothing about this one.
    said = failure.get("message", "").partition(" Auto-retry")[0]
    id_ = "registry-access" if refusals.registry_fault(said) else refusals.classify(said)
    steps: list[Step] = [
        Comment("Check that the catalog's bundle images exist, and that they can be pulled.")
    ]
    if id_ not in ("registry-access", "bundle-too-large"):
        id_ = _FAILED
    return Cause(
        id_,
        install.subscription,
        f"OLM cannot unpack a bundle that namespace {install.namespace} needs.",
        [quote(install.subscription, failure.get("reason"), said)],
        _SHRINK if id_ == "bundle-too-large" else steps,
        cluster.resolving(install.namespace),
        lasting_after=SETTLED,
    )
