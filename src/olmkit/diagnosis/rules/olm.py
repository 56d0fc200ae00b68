"""OLM's own installation and its two operators, or else the built-in engine."""

from collections.abc import Iterator

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.diagnosis import pods, remedies
from olmkit.diagnosis.cause import Cause, listing, quote
from olmkit.diagnosis.cluster import (
    INSTALL_KINDS,
    OLM_DEPLOYMENTS,
    OLM_NAMESPACE,
    OPENSHIFT_OLM_NAMESPACE,
    PACKAGE_SERVER,
    Cluster,
)
from olmkit.diagnosis.rules import packageserver
from olmkit.diagnosis.scope import CLUSTER
from olmkit.diagnosis.snapshot.model import has_lapsed
from olmkit.findings.remedy import Comment, Step, command, disabled, kubectl
from olmkit.kube import kinds
from olmkit.objects import Object, condition_holds, dig, is_terminating, name_of, ref

_INSTALL = command("olmkit olm install")
_ASK_OPENSHIFT: list[Step] = [
    Comment("This OLM belongs to OpenShift, whose cluster version operator restores it:"),
    command("kubectl", "describe", "clusteroperator", "operator-lifecycle-manager"),
]


def half_installed(cluster: Cluster) -> Iterator[Cause]:
    snapshot = cluster.snapshot
    # With a hosted control plane, OpenShift runs OLM's pods in another cluster.
    is_hosted = _is_openshift(cluster) and not snapshot.all(kinds.DEPLOYMENT, cluster.olm_namespace)
    if cluster.is_builtin or is_hosted or not snapshot.covers(olm.OLM_CONFIG):
        return
    present, missing = _parts(cluster)
    terminating = [obj for obj in present if is_terminating(obj)]
    if missing and not present and not any(map(snapshot.all, INSTALL_KINDS)):
        message = "This cluster has no OLM."
        yield Cause("olm-absent", missing[0], message, [], [_INSTALL], [CLUSTER])
    elif present and (missing or terminating):
        # Installs need the CRDs and Deployments. Only packageserver needs OLM's other parts.
        is_vital = (part["kind"] in (kinds.CRD.name, kinds.DEPLOYMENT.name) for part in missing)
        can_install = not terminating and not any(is_vital)
        steps: list[Step] = [
            Comment("Finish the install:"),
            _INSTALL,
            Comment("Or remove what is there:"),
            disabled(command("olmkit olm uninstall")),
        ]
        yield Cause(
            "olm-half-installed",
            (missing + terminating)[0],
            "Only part of OLM is here: an install or uninstall stopped midway.",
            [
                *(quote(obj, "not found") for obj in missing),
                *(quote(obj, "is being deleted") for obj in terminating),
                f"present: {listing(map(ref, present), 4)}",
            ],
            _ASK_OPENSHIFT if _is_openshift(cluster) else steps,
            packageserver.scopes(cluster) if can_install else [CLUSTER],
            explains=packageserver.parts(cluster) + ([] if can_install else _operators(cluster)),
        )


def pods_unready(cluster: Cluster) -> Iterator[Cause]:
    steps: list[Step]
    for deployment in _operators(cluster):
        if dig(deployment, "spec", "replicas") == 0:
            fault, evidence = "is scaled to zero", [quote(deployment, "spec.replicas", "0")]
            steps, lasting_after = [kubectl("scale", deployment, "--replicas=1")], None
        elif failure := pods.deployment_failure(cluster, deployment):
            fault, evidence = f"has a pod that {failure.fault.value}", list(failure.evidence)
            steps = remedies.for_pod(cluster, failure, cluster.olm_namespace)
            lasting_after = failure.lasting_for_olm_after
            if dig(deployment, "metadata", "generation", default=1) > 1:
                steps.append(Comment("If a change to the Deployment caused this, undo it:"))
                steps.append(kubectl("rollout undo", deployment))
        else:
            continue
        runs_csvs = name_of(deployment) == "olm-operator"
        effect = "no CSV makes progress" if runs_csvs else "nothing resolves and no plan runs"
        never_served = runs_csvs and "status" not in packageserver.api_service(cluster)
        yield Cause(
            "olm-pod-unready",
            deployment,
            f"{name_of(deployment)} {fault}, so {effect}.",
            evidence,
            _ASK_OPENSHIFT if _is_openshift(cluster) else steps,
            [CLUSTER],
            explains=packageserver.parts(cluster) if never_served else (),
            # An operator's install may still get through on the old pod of a stuck rollout.
            lasting_after=lasting_after if cluster.scope.olm else None,
        )


def engine_stopped(cluster: Cluster) -> Iterator[Cause]:
    """A sandbox's engine has no Lease: it lives as long as its API server."""
    lease = cluster.snapshot.get(kinds.LEASE, keys.ENGINE_LEASE, OLM_NAMESPACE)
    if cluster.is_builtin and lease and has_lapsed(lease, cluster.snapshot.now):
        holder, renewed = (dig(lease, "spec", key) for key in ("holderIdentity", "renewTime"))
        start = command("olmkit engine")
        yield Cause(
            "olm-engine-stopped",
            lease,
            "The built-in OLM has stopped, so nothing is installed, upgraded or repaired.",
            [quote(lease, f"last renewed by {holder} at {renewed}" if holder else "released")],
            [Comment("Start it again, with the cluster's --kubeconfig or --context:"), start],
            [CLUSTER],
        )


def _parts(cluster: Cluster) -> tuple[list[Object], list[Object]]:
    """The parts of OLM that exist, and those that are known not to."""
    snapshot, namespace = cluster.snapshot, cluster.olm_namespace
    api = packageserver.api_service(cluster)
    parts = [(kinds.CRD, name, "") for name in sorted(kind.resource for kind in INSTALL_KINDS)]
    parts += [(kinds.DEPLOYMENT, name, namespace) for name in OLM_DEPLOYMENTS]
    if not condition_holds(api, "Available"):  # some distributions run it without a CSV
        parts.append((olm.CSV, PACKAGE_SERVER, namespace))
    if cluster.packageserver and not snapshot.all(olm.OPERATOR_GROUP, namespace):
        parts.append((olm.OPERATOR_GROUP, "olm-operators", namespace))
    present = [obj for part in parts if (obj := snapshot.get(*part))]
    present += snapshot.all(olm.OLM_CONFIG) + ([api] if "status" in api else [])
    missing = [kind.new(name, at) for kind, name, at in parts if snapshot.lacks(kind, name, at)]
    return present, missing


def _operators(cluster: Cluster) -> list[Object]:
    nearby = cluster.live(kinds.DEPLOYMENT, cluster.olm_namespace)
    return [obj for obj in nearby if name_of(obj) in OLM_DEPLOYMENTS and not cluster.is_builtin]


def _is_openshift(cluster: Cluster) -> bool:
    return cluster.olm_namespace == OPENSHIFT_OLM_NAMESPACE
