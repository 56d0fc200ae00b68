"""OLM's own installation, with its two operators and packageserver, or else the built-in engine."""

import base64
import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.diagnosis import gitops, pods, remedies
from olmkit.diagnosis.cause import SLOW, Cause, listing, quote, quote_condition, quote_status
from olmkit.diagnosis.cluster import (
    INSTALL_KINDS,
    OLM_DEPLOYMENTS,
    OLM_NAMESPACE,
    OPENSHIFT_OLM_NAMESPACE,
    PACKAGE_API,
    PACKAGE_SERVER,
    Cluster,
    history,
)
from olmkit.diagnosis.scope import CLUSTER, OLM_ITSELF, Scope
from olmkit.diagnosis.snapshot.model import has_lapsed
from olmkit.findings.remedy import Advice, Comment, Step, changing, command, disabled, kubectl
from olmkit.kube import kinds, readiness
from olmkit.objects import Object, condition, condition_holds, dig, is_terminating, name_of, ref

_INSTALL = command("olmkit olm install")
_ASK_OPENSHIFT: list[Step] = [
    Comment("This OLM belongs to OpenShift, whose cluster version operator restores it:"),
    command("kubectl", "describe", "clusteroperator", "operator-lifecycle-manager"),
]
AUTH_READER = kinds.ROLE.new("extension-apiserver-authentication-reader", "kube-system")
_EXPIRED = re.compile(r"certificate has expired|expired certificate")
_RECENT_SECONDS = 300
_STARTUP_SECONDS = 30


def is_present(cluster: Cluster) -> bool:
    """Whether there is any sign of OLM v0, even a refusal to list its kinds."""
    snapshot = cluster.snapshot
    unread = {gap.what for gap in snapshot.gaps if not snapshot.is_inferred}
    is_refused = any(kind.resource in unread for kind in INSTALL_KINDS)
    return bool(is_refused or _parts(cluster)[0] or any(map(snapshot.all, INSTALL_KINDS)))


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
        part = max(present, key=gitops.manager_of)
        steps: list[Step] = [
            Comment("Finish the install:"),
            changing(part, "add the missing parts of OLM", _INSTALL),
            Comment("Or remove what is there:"),
            changing(part, "remove OLM", disabled(command("olmkit olm uninstall"))),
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
            _packageserver_scopes(cluster) if can_install else [CLUSTER],
            explains=_packageserver_parts(cluster) + ([] if can_install else _operators(cluster)),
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
        never_served = runs_csvs and "status" not in _package_api(cluster)
        yield Cause(
            "olm-pod-unready",
            deployment,
            f"{name_of(deployment)} {fault}, so {effect}.",
            evidence,
            _ASK_OPENSHIFT if _is_openshift(cluster) else steps,
            [CLUSTER],
            explains=_packageserver_parts(cluster) if never_served else (),
            # An operator's install may still get through on the old pod of a stuck rollout.
            lasting_after=lasting_after if cluster.scope.olm else None,
        )


def engine_stopped(cluster: Cluster) -> Iterator[Cause]:
    if cluster.is_builtin:
        yield from lapsed_engine(cluster, OLM_NAMESPACE)


def lapsed_engine(
    cluster: Cluster, namespace: str, waiting: Sequence[Object] = (), *flags: str
) -> Iterator[Cause]:
    """A sandbox's engine has no Lease: it lives as long as its API server."""
    lease = cluster.snapshot.get(kinds.LEASE, keys.ENGINE_LEASE, namespace)
    if lease and has_lapsed(lease, cluster.snapshot.now):
        holder, renewed = (dig(lease, "spec", key) for key in ("holderIdentity", "renewTime"))
        start = command("olmkit engine", *flags)
        yield Cause(
            "olm-engine-stopped",
            lease,
            "The built-in OLM has stopped, so nothing is installed, upgraded or repaired.",
            [quote(lease, f"last renewed by {holder} at {renewed}" if holder else "released")],
            [Comment("Start it again, with the cluster's --kubeconfig or --context:"), start],
            [CLUSTER],
            explains=waiting,
        )


def rbac_disabled(cluster: Cluster) -> Iterator[Cause]:
    snapshot, role = cluster.snapshot, (kinds.ROLE, name_of(AUTH_READER), "kube-system")
    if not (csv := cluster.packageserver) or snapshot.get(*role):
        return
    *past, status = history(csv)
    recent = [status]
    recent += (e for e in past if snapshot.since(e.get("lastTransitionTime")) < _RECENT_SECONDS)
    errors = [entry for entry in recent if f'"{role[1]}" not found' in entry.get("message", "")]
    if not errors and not snapshot.lacks(*role):
        return
    # The CSV passes through Succeeded on each turn of its cycle.
    is_failing = csvs.phase(csv) != "Succeeded" or any(e.get("phase") == "Failed" for e in recent)
    yield Cause(
        "rbac-disabled",
        AUTH_READER,
        "The API server has not made the Role that packageserver needs, so RBAC seems to be off.",
        [quote(AUTH_READER, "not found"), quote_condition(csv, (errors or recent)[0])],
        [
            Advice("Add RBAC to the API server's --authorization-mode."),
            Comment("On MicroK8s, this command does that:"),
            command("microk8s", "enable", "rbac"),
        ],
        _packageserver_scopes(cluster),
        "error" if is_failing or errors else "info",
        explains=_packageserver_parts(cluster),
        lasting_after=SLOW if errors else None,
    )


def packageserver_unavailable(cluster: Cluster) -> Iterator[Cause]:
    """Installs do without this aggregated API, but namespace deletion cannot."""
    if cluster.is_builtin:
        return
    api, csv, namespace = _package_api(cluster), cluster.packageserver, cluster.olm_namespace
    available = condition(api, "Available")
    deployment = cluster.snapshot.get(kinds.DEPLOYMENT, PACKAGE_SERVER, namespace)
    evidence = [quote_condition(api, available)] if available.get("status") == "False" else []
    lasting_after = None
    steps: list[Step]
    if signs := _signs_of_expiry(cluster, api, csv):
        reason = "its certificate has expired"
        secret = kinds.SECRET.new("packageserver-service-cert", namespace)
        steps = [Comment("Have OLM issue a new one:"), kubectl("delete", secret)]
        evidence += signs
    elif available.get("status") == "True":
        return
    elif deployment and (failure := pods.deployment_failure(cluster, deployment)):
        reason, lasting_after = f"its pod {failure.fault.value}", failure.lasting_for_olm_after
        steps = remedies.for_pod(cluster, failure, namespace)
        evidence += failure.evidence
    elif csv and _is_starting(cluster, csv, deployment):
        return
    elif available.get("reason") == "FailedDiscoveryCheck" and "x509" not in str(available):
        reason = "its pods do not answer, which usually means a firewall"
        note = Comment("Allow TCP port 5443 from the control plane to the pods, then check:")
        steps = [note, kubectl("wait", api, "--for=condition=Available")]
    elif available or (csv and csvs.phase(csv) != "Succeeded"):
        reason = "part of it is missing or wrong"
        steps = [Comment("Have OLM create it again:"), kubectl("delete", api, "--ignore-not-found")]
        evidence += [quote_status(csv)] if csv else []
    else:
        return
    yield Cause(
        "packageserver-unavailable",
        api,
        f"The API server cannot use packageserver: {reason}. Packages cannot be listed, "
        "and namespaces cannot finish deleting.",
        evidence,
        steps,
        _packageserver_scopes(cluster),
        explains=[*_packageserver_parts(cluster), *_held_namespaces(cluster)],
        lasting_after=lasting_after,
    )


def _parts(cluster: Cluster) -> tuple[list[Object], list[Object]]:
    """The parts of OLM that exist, and those that are known not to."""
    snapshot, namespace = cluster.snapshot, cluster.olm_namespace
    api = _package_api(cluster)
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


def _package_api(cluster: Cluster) -> Object:
    return cluster.snapshot.named(kinds.API_SERVICE, PACKAGE_API)


def _packageserver_parts(cluster: Cluster) -> list[Object]:
    return [_package_api(cluster), *filter(None, [cluster.packageserver])]


def _packageserver_scopes(cluster: Cluster) -> list[Scope]:
    return [OLM_ITSELF, Scope(cluster.olm_namespace, PACKAGE_SERVER)]


def _signs_of_expiry(cluster: Cluster, api: Object, csv: Object | None) -> list[str]:
    """The availability check skips TLS, so an APIService can be Available despite an expiry."""
    snapshot = cluster.snapshot
    messages = [condition(api, "Available").get("message", "")]
    messages += (gap.why for gap in snapshot.gaps if gap.what == olm.PACKAGE_MANIFEST.resource)
    signs = [quote(api, text) for text in messages if _EXPIRED.search(text)][:1]
    bundle = dig(api, "spec", "caBundle")
    if bundle and (ends := _not_after(bundle)) and ends < snapshot.now:
        signs.append(quote(api, "spec.caBundle", f"valid until {ends:%Y-%m-%d %H:%M} UTC"))
    # OLM plans each rotation for a day before the end.
    due = dig(csv, "status", "certsRotateAt")
    if csv and due and snapshot.since(due) > 24 * 3600:
        signs.append(quote(csv, "status.certsRotateAt", due))
    return signs


def _not_after(bundle: str) -> datetime | None:
    from cryptography import x509

    try:
        certificates = x509.load_pem_x509_certificates(base64.b64decode(bundle))
    except ValueError:
        return None
    return max(certificate.not_valid_after_utc for certificate in certificates)


def _is_starting(cluster: Cluster, csv: Object, deployment: Object | None) -> bool:
    """Whether packageserver is new, or its pods are being replaced."""
    has_run = any(entry.get("phase") in ("Succeeded", "Failed") for entry in history(csv)[:-1])
    is_new = not has_run and cluster.snapshot.age(csv) < _STARTUP_SECONDS
    return is_new or bool(deployment and cluster.pods(deployment) and readiness.pending(deployment))


def _held_namespaces(cluster: Cluster) -> list[Object]:
    """The namespaces whose deletion waits for packageserver, and for no finalizer besides."""
    return [
        namespace
        for namespace in cluster.snapshot.all(kinds.NAMESPACE)
        if olm.PACKAGE_MANIFEST.group
        in condition(namespace, "NamespaceDeletionDiscoveryFailure").get("message", "")
        and name_of(namespace) != cluster.olm_namespace
        and not condition_holds(namespace, "NamespaceFinalizersRemaining")
    ]
