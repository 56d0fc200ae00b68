"""OLM v1's own installation: its two controllers and cert-manager, or else the built-in engine."""

from collections.abc import Iterator

from olmkit.api import v1
from olmkit.diagnosis import gitops, pods, remedies
from olmkit.diagnosis.cause import Cause, listing, quote
from olmkit.diagnosis.pods import PodFailure
from olmkit.diagnosis.rules.olm import lapsed_engine
from olmkit.diagnosis.scope import CLUSTER, OLM_ITSELF
from olmkit.diagnosis.v1.cluster import CONTROLLERS, V1Cluster
from olmkit.diagnosis.v1.failures import is_observed
from olmkit.findings.remedy import Advice, Comment, Step, changing, command, kubectl
from olmkit.kube import kinds
from olmkit.objects import Object, dig, is_terminating, name_of, ref

_INSTALL = command("olmkit olm install", "--olm", "v1")
_ASK_OPENSHIFT: list[Step] = [
    Comment("This OLM belongs to OpenShift, whose cluster operator restores it:"),
    command("kubectl", "describe", "clusteroperator", "olm"),
]
_CERT_MANAGER_PARTS = (
    v1.CERT_MANAGER,
    f"{v1.CERT_MANAGER}-webhook",
    f"{v1.CERT_MANAGER}-cainjector",
)
_ISSUING_SECONDS = 30
"""A healthy install, too, has pods that wait for their certificate."""


def half_installed(found: V1Cluster) -> Iterator[Cause]:
    snapshot = found.snapshot
    if not found.is_present:
        if snapshot.covers(v1.CLUSTER_EXTENSION):
            crd = kinds.CRD.new(v1.CLUSTER_EXTENSION.resource)
            yield Cause("olm-absent", crd, "This cluster has no OLM v1.", [], [_INSTALL], [CLUSTER])
        return
    if found.is_builtin or found.is_openshift:
        return
    parts = [(kinds.CRD, kind.resource, "") for kind in v1.KINDS if not snapshot.all(kind)]
    absent = (name for name in CONTROLLERS if name not in found.controllers)
    parts += [(kinds.DEPLOYMENT, name, found.namespace) for name in absent]
    missing = [kind.new(name, at) for kind, name, at in parts if snapshot.lacks(kind, name, at)]
    if terminating := list(filter(is_terminating, found.crds)):
        steps: list[Step] = [kubectl("describe", terminating[0])]
    else:
        present = [*found.crds, *found.controllers.values()]
        part = max(present, key=gitops.manager_of, default={"kind": ""})
        steps = [Comment("Finish the install:"), changing(part, "add the missing parts", _INSTALL)]
    if missing or terminating:
        yield Cause(
            "olm-half-installed",
            (missing + terminating)[0],
            "Only part of OLM v1 is here: an install or uninstall stopped midway.",
            [
                *(quote(obj, "not found") for obj in missing),
                *(quote(obj, "is being deleted") for obj in terminating),
            ],
            steps,
            [CLUSTER],
            explains=[it for obj in missing for it in _waiting_for(found, name_of(obj))],
        )


def engine_stopped(found: V1Cluster) -> Iterator[Cause]:
    if found.is_builtin:
        waiting = [obj for name in CONTROLLERS for obj in _waiting_for(found, name)]
        yield from lapsed_engine(found.cluster, v1.NAMESPACE, waiting, "--olm", "v1")


def cert_manager_unavailable(found: V1Cluster) -> Iterator[Cause]:
    """It is an error only while something waits for it. Certificates already issued still work."""
    if found.is_builtin or found.is_openshift or not found.is_present:
        return
    cluster, crd = found.cluster, kinds.CRD.new(v1.CERTIFICATE.resource)
    parts = [it for it in cluster.live(kinds.DEPLOYMENT) if name_of(it) in _CERT_MANAGER_PARTS]
    steps: list[Step]
    if found.snapshot.lacks(kinds.CRD, name_of(crd)) and found.crds:
        subject, state, evidence = crd, "is not installed", [quote(crd, "not found")]
        steps = [Advice("Install cert-manager. Then finish the install of OLM v1:"), _INSTALL]
    elif down := next(((it, why) for it in parts if (why := _fault(found, it))), None):
        subject, (fault, evidence, steps) = down[0], down[1]
        state = f"does not work: {name_of(subject)} {fault}"
    else:
        return
    waiting, blocks = [], [OLM_ITSELF]
    for deployment in found.controllers.values():
        if awaited_certificate(deployment, pods.deployment_failure(cluster, deployment)):
            waiting.append(deployment)
    for extension in found.extensions:
        failure = found.failure(extension)
        held = [extension] if failure and failure.id == "cert-manager-unavailable" else []
        for deployment in found.deployments(extension):
            if awaited_certificate(deployment, pods.deployment_failure(cluster, deployment)):
                held.append(deployment)
        waiting += held
        blocks += [found.scope_of(extension)] if held else []
    yield Cause(
        "cert-manager-unavailable",
        subject,
        f"cert-manager {state}. OLM v1 and its operators' webhooks get their certificates from it.",
        [*evidence, *([f"waiting: {listing(map(ref, waiting), 4)}"] if waiting else [])],
        steps,
        blocks,
        "error" if waiting else "warning",
        explains=waiting,
    )


def pods_unready(found: V1Cluster) -> Iterator[Cause]:
    for name, deployment in found.controllers.items():
        if not (down := _fault(found, deployment)):
            continue
        fault, evidence, steps = down
        failure = pods.deployment_failure(found.cluster, deployment)
        effect = "no catalog is served" if name == v1.CATALOGD else "no extension makes progress"
        yield Cause(
            "olm-pod-unready",
            deployment,
            f"{name.removesuffix('-controller-manager')} {fault}, so {effect}.",
            evidence,
            _ASK_OPENSHIFT if found.is_openshift else steps,
            [CLUSTER],
            explains=_waiting_for(found, name),
            lasting_after=failure.lasting_for_olm_after
            if failure and found.cluster.scope.olm
            else None,
        )


def awaited_certificate(deployment: Object, failure: PodFailure | None) -> str:
    """The Secret that a pod waits for, if it is one that cert-manager is to write."""
    kind, name = pods.missing_object(failure.message if failure else "") or ("", "")
    is_olms = name_of(deployment) in CONTROLLERS and "-cert" in name
    return (
        name
        if kind == "secret" and (is_olms or name == v1.secret_name(name_of(deployment)))
        else ""
    )


def is_being_issued(found: V1Cluster, deployment: Object, failure: PodFailure) -> bool:
    is_new = found.snapshot.age(failure.pod or deployment) < _ISSUING_SECONDS
    return is_new and bool(awaited_certificate(deployment, failure))


def certificate_steps(deployment: Object) -> list[Step]:
    """A Secret made by hand would not be trusted, so the remedy is to repair its issuer."""
    where = dig(deployment, "metadata", "namespace", default="")
    return [
        Advice("Find out why the certificate is not issued."),
        remedies.kubectl_in(where, "describe", v1.CERTIFICATE.resource),
    ]


def _fault(found: V1Cluster, deployment: Object) -> tuple[str, list[str], list[Step]] | None:
    """What is wrong with a Deployment, with the evidence and the remedy."""
    if dig(deployment, "spec", "replicas") == 0:
        scale = kubectl("scale", deployment, "--replicas=1")
        return "is scaled to zero", [quote(deployment, "spec.replicas", "0")], [scale]
    failure = pods.deployment_failure(found.cluster, deployment)
    if not failure or is_being_issued(found, deployment, failure):
        return None
    steps = remedies.for_pod(found.cluster, failure, deployment["metadata"]["namespace"])
    if awaited_certificate(deployment, failure):
        steps = certificate_steps(deployment)
    elif failure.fault is pods.Fault.UNSCHEDULABLE and name_of(deployment) in CONTROLLERS:
        label = 'node-role.kubernetes.io/control-plane=""'
        steps.insert(0, Comment(f"As released, OLM v1 runs only on nodes labelled {label}."))
    return f"has a pod that {failure.fault.value}", list(failure.evidence), steps


def _waiting_for(found: V1Cluster, controller: str) -> list[Object]:
    """What is stuck only because a controller does not run. A reported failure stays true."""
    if controller not in CONTROLLERS:
        return []
    objects = found.snapshot.all(CONTROLLERS[controller])
    waiting = [obj for obj in objects if is_terminating(obj) or not is_observed(obj)]
    if controller == v1.CATALOGD:
        waiting += (it for catalog in objects for it in found.waiting_for(catalog))
    return waiting
