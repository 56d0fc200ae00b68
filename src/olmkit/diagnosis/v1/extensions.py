"""ClusterCatalogs and ClusterExtensions that fail, and operators that OLM v1 applied in vain."""

from collections.abc import Iterator
from dataclasses import replace

from olmkit.api import keys, v1
from olmkit.diagnosis import pods, remedies
from olmkit.diagnosis.cause import SETTLED, SLOW, Cause, listing, quote, quote_condition
from olmkit.diagnosis.pods import PodFailure
from olmkit.diagnosis.rules.workloads import STALL_SECONDS
from olmkit.diagnosis.scope import CLUSTER, Scope
from olmkit.diagnosis.v1 import controllers
from olmkit.diagnosis.v1.cluster import NO_OPERATOR, V1Cluster
from olmkit.diagnosis.v1.failures import Failure, is_observed
from olmkit.findings import FindingId, Severity
from olmkit.findings.remedy import (
    Advice,
    Comment,
    PublisherFix,
    Step,
    ask_publisher,
    command,
    disabled,
    kubectl,
    patch,
)
from olmkit.kube import kinds, readiness
from olmkit.objects import (
    Object,
    annotations_of,
    condition,
    condition_holds,
    dig,
    is_terminating,
    name_of,
    namespace_of,
    ref,
)

_PATIENCE_SECONDS = 120
"""How long a failure that may pass, or a deletion, may last before it is an error."""
_ABANDONED_SECONDS = 30
# These are fixed outside the extension, which OLM v1 then retries at ever longer intervals.
_FIXED_ELSEWHERE = (
    *("extension-namespace-missing", "object-already-exists", "bundle-api-missing"),
    *("installer-forbidden", "release-interrupted", "image-pull-failed", "registry-access"),
)


def catalog_failed(found: V1Cluster) -> Iterator[Cause]:
    for catalog in filter(v1.is_available, found.catalogs):
        if not (failure := found.failure(catalog)):
            continue
        cause = _reported(found, catalog, failure)
        waiting = found.waiting_for(catalog)
        # For the whole cluster, it would cost a pass over all extensions and change nothing.
        near = found.in_scope if found.cluster.scope != CLUSTER else ()
        blocked = [*waiting, *(it for it in near if v1.selects_catalog(it, catalog))]
        steps = list(cause.remedy)
        if condition_holds(catalog, v1.SERVING):
            effect = "Its earlier content is still served."
        else:
            effect = "No extension that selects it resolves, whichever catalog has its package."
            steps.append(Comment("Or take it out of resolution, which can be undone:"))
            steps.append(patch(catalog, spec={"availabilityMode": v1.UNAVAILABLE}))
        yield replace(
            cause,
            message=f"{cause.message} {effect}",
            remedy=steps,
            blocks=[NO_OPERATOR, *map(found.scope_of, blocked)],
            explains=waiting,
        )


def extension_failed(found: V1Cluster) -> Iterator[Cause]:
    for extension in found.extensions:
        if failure := found.failure(extension):
            yield _reported(found, extension, _confirmed(found, failure))


def stuck_deleting(found: V1Cluster) -> Iterator[Cause]:
    for obj in filter(is_terminating, found.catalogs + found.extensions):
        if _deleting_seconds(found, obj) < _PATIENCE_SECONDS:
            continue
        finalizers = listing(dig(obj, "metadata", "finalizers", default=()))
        yield Cause(
            "extension-stuck-deleting",
            obj,
            f"{name_of(obj)} cannot finish deleting, because nothing removes its finalizers.",
            [quote(obj, "metadata.finalizers", finalizers)],
            [
                Advice("Run the controller of each finalizer."),
                *_look_at_controller(found, obj),
                Comment("Or skip their clean-up:"),
                disabled(patch(obj, metadata={"finalizers": None})),
            ],
            [found.scope_of(obj)],
        )


def crd_stuck_deleting(found: V1Cluster) -> Iterator[Cause]:
    """The garbage collector deletes an extension's operator and its CRDs in no order."""
    for crd in filter(is_terminating, found.snapshot.all(kinds.CRD)):
        extension = found.snapshot.get(v1.CLUSTER_EXTENSION, owner := v1.owner(crd))
        is_run = extension and found.deployments(extension)
        limit = _PATIENCE_SECONDS if is_run else _ABANDONED_SECONDS
        if not owner or _deleting_seconds(found, crd) < limit:
            continue
        home = annotations_of(crd).get(v1.RELEASE_NAMESPACE, "")
        name, strip = name_of(crd), '{"metadata":{"finalizers":null}}'
        skip = remedies.kubectl_in(
            "NAMESPACE", "patch", f"{name}/NAME", "--type=merge", "-p", strip
        )
        yield Cause(
            "extension-stuck-deleting",
            crd,
            f"{name}, a CRD of extension {owner}, cannot finish deleting: some of its resources "
            f"have finalizers{'' if is_run else ', and their operator is gone'}.",
            [quote(crd, "being deleted since", crd["metadata"]["deletionTimestamp"])],
            [
                Comment("Save what is left, since it goes once its finalizers have run:"),
                command("kubectl", "get", name, "--all-namespaces", "-o", "yaml"),
                Comment("Run the operator again to clean up after them, or skip that for each:"),
                disabled(skip),
            ],
            [found.scope_of(extension) if extension else Scope(home, owner)],
            explains=[extension] if extension and is_terminating(extension) else (),
        )


def pod_unready(found: V1Cluster) -> Iterator[Cause]:
    """`Installed` means applied. OLM v1 never looks at the pods."""
    for extension in (it for it in found.extensions if not is_terminating(it)):
        # An upgrade that is about to be applied may fix the pod.
        is_settled = is_observed(extension) and not found.failure(extension)
        for deployment in found.deployments(extension):
            failure = pods.deployment_failure(found.cluster, deployment)
            failure = failure or _unavailable(found, deployment)
            if not failure or controllers.is_being_issued(found, deployment, failure):
                continue
            id_, fault, steps = _pod_fault(found, deployment, failure)
            yield Cause(
                id_,
                deployment,
                f"The pod of {v1.installed_bundle(extension) or name_of(extension)} {fault}.",
                failure.evidence,
                steps,
                [found.scope_of(extension)],
                lasting_after=failure.lasting_after if is_settled else None,
                related=[ref(extension)],
            )


def unexplained(found: V1Cluster) -> Iterator[Cause]:
    for obj in found.catalogs + found.extensions:
        if is_terminating(obj) or found.failure(obj):
            continue
        state, idle = _pending(found, obj)
        if not state:
            continue
        is_stalled = idle > STALL_SECONDS
        when = "after ten minutes" if is_stalled else "yet"
        yield Cause(
            "install-stalled" if is_stalled else "install-in-progress",
            obj,
            f"{name_of(obj)} is not ready {when}. No known cause explains it.",
            [quote(obj, state)],
            _look_at_controller(found, obj),
            [found.scope_of(obj)],
            "error" if is_stalled else "info",
            is_fallback=True,
        )


def _reported(found: V1Cluster, obj: Object, failure: Failure) -> Cause:
    """The cause that an object's own conditions name."""
    works = condition_holds(obj, v1.INSTALLED) or condition_holds(obj, v1.SERVING)
    is_overdue = found.snapshot.age(obj) > _PATIENCE_SECONDS or failure.id == "image-pull-failed"
    has_lasted = (is_overdue and not works) or _unchanged_seconds(found, obj) > STALL_SECONDS
    severity: Severity = "error" if failure.permanent or has_lasted else "warning"
    outlook = "Retrying will not fix this." if failure.permanent else "A retry may get past this."
    if installed := v1.installed_bundle(obj):
        outlook += f" {installed} stays installed."
    steps = list(failure.remedy)
    if failure.id in _FIXED_ELSEWHERE:
        steps += [Comment("Then have OLM try at once:"), remedies.nudge(obj, found.snapshot)]
    evidence = [quote(obj, condition(obj, v1.PROGRESSING).get("reason"), failure.message)]
    # A catalog that has just changed may not have reached the resolver.
    delay = SLOW if failure.id in ("no-matching-bundle", "no-upgrade-edge") else SETTLED
    return Cause(
        failure.id,
        obj,
        f"{failure.summary} {outlook}",
        evidence,
        steps,
        [found.scope_of(obj)],
        severity,
        lasting_after=delay if failure.permanent else None,
    )


def _confirmed(found: V1Cluster, failure: Failure) -> Failure:
    """The failure, with what the snapshot shows of the object that it blames."""
    name = name_of(culprit := failure.culprit or {})
    if failure.id == "extension-namespace-missing":
        namespace = found.snapshot.get(kinds.NAMESPACE, name)
        if namespace and not is_terminating(namespace):
            summary = f"Namespace {name} was missing at OLM's last attempt, and exists now."
            return replace(failure, permanent=False, summary=summary, remedy=())
    if failure.id != "object-already-exists" or culprit["kind"] != kinds.CRD.name:
        return failure
    crd = found.snapshot.get(kinds.CRD, name) or {}
    if other := found.snapshot.get(v1.CLUSTER_EXTENSION, v1.owner(crd)):
        owner, steps = f"extension {name_of(other)}", [kubectl("get", other)]
    elif csvs := found.cluster.crd_owners(name):
        owner = f"{name_of(csvs[0])}, which OLM v0 runs in namespace {namespace_of(csvs[0])}"
        steps = [command("olmkit list", "--migration", "-n", namespace_of(csvs[0]))]
    else:
        return failure
    advice = Advice("Keep one install of this API. Deleting the CRD would delete its resources.")
    summary = f"The CRD {name} belongs to {owner}, and a CRD can have only one owner."
    return replace(failure, summary=summary, remedy=[advice, *steps])


def _unavailable(found: V1Cluster, deployment: Object) -> PodFailure | None:
    """What the Deployment itself shows, for where its pods cannot be seen."""
    available = condition(deployment, "Available")
    is_overdue = found.snapshot.since(available.get("lastTransitionTime")) > pods.STARTUP_SECONDS
    if available.get("status") != "False" or not is_overdue or found.cluster.pods(deployment):
        return None
    return PodFailure(pods.Fault.UNREADY, evidence=(quote_condition(deployment, available),))


def _pod_fault(
    found: V1Cluster, deployment: Object, failure: PodFailure
) -> tuple[FindingId, str, list[Step]]:
    """The id, the end of the sentence "the pod ...", and the remedy."""
    if secret := controllers.awaited_certificate(deployment, failure):
        steps = controllers.certificate_steps(deployment)
        return "cert-manager-unavailable", f"waits for the certificate {secret}", steps
    if keys.CONDITION_VARIABLE in failure.message:
        wanted = "a version that runs without an OperatorCondition"
        advice = ask_publisher(f"Publish or choose {wanted}.", wanted)
        fault = f"crashes without {keys.CONDITION_VARIABLE}, which only OLM v0 sets"
        return "v0-feature-missing", fault, [advice]
    namespace = namespace_of(deployment)
    steps = remedies.for_pod(found.cluster, failure, namespace)
    if failure.needs_credentials and failure.pod:
        name = dig(failure.pod, "spec", "serviceAccountName", default="default")
        secrets = [*dig(failure.pod, "spec", "imagePullSecrets", default=())]
        secrets.append({"name": remedies.PULL_SECRET})
        steps.append(patch(kinds.SERVICE_ACCOUNT.new(name, namespace), imagePullSecrets=secrets))
        steps.append(kubectl("delete", failure.pod))
    else:
        note = Comment("OLM v1 undoes edits to the Deployment, so those go in the bundle.")
        steps.append(PublisherFix("", "OLM v1 undoes edits to the Deployment.", (note,)))
    return failure.id("operator-pod-unready"), failure.fault.value, steps


def _pending(found: V1Cluster, obj: Object) -> tuple[str, float]:
    """What an object that reports no failure still waits for, and for how many seconds."""
    if not is_observed(obj):
        is_edited = condition(obj, v1.PROGRESSING)
        age = _unchanged_seconds(found, obj) if is_edited else found.snapshot.age(obj)
        return "OLM has not reconciled its spec", age
    awaited = v1.SERVING if v1.CLUSTER_CATALOG.matches(obj) else v1.INSTALLED
    if not condition_holds(obj, awaited) and v1.is_available(obj):
        since = found.snapshot.since(condition(obj, awaited).get("lastTransitionTime"))
        return f"{awaited} is not true", min(since, found.snapshot.age(obj))
    for deployment in found.deployments(obj) if awaited == v1.INSTALLED else ():
        if state := readiness.pending(deployment):
            return f"Deployment {name_of(deployment)} {state}", 0
    return "", 0


def _unchanged_seconds(found: V1Cluster, obj: Object) -> float:
    """The time since the last write, or 0 if a dump does not show it.

    The conditions cannot time a failure, since `Progressing` is true before it and during it.
    """
    writes = dig(obj, "metadata", "managedFields", default=())
    return min((found.snapshot.since(it["time"]) for it in writes if "time" in it), default=0)


def _deleting_seconds(found: V1Cluster, obj: Object) -> float:
    return found.snapshot.since(dig(obj, "metadata", "deletionTimestamp"))


def _look_at_controller(found: V1Cluster, obj: Object) -> list[Step]:
    kind = v1.CLUSTER_CATALOG if v1.CLUSTER_CATALOG.matches(obj) else v1.CLUSTER_EXTENSION
    log = kubectl("logs", found.controller_of(kind), "--tail=50")
    return [Comment("This may show why:"), kubectl("describe", obj) if found.is_builtin else log]
