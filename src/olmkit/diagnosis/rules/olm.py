"""OLM's own health. The built-in engine has none of these parts."""

import base64
import re
from collections.abc import Iterator
from datetime import datetime

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.diagnosis import cures, pods
from olmkit.diagnosis.cause import SLOW, Cause, listing, quote, quote_condition, quote_status
from olmkit.diagnosis.cluster import (
    OLM_DEPLOYMENTS,
    OPENSHIFT_OLM_NAMESPACE,
    PACKAGE_API,
    PACKAGE_SERVER,
    Cluster,
)
from olmkit.diagnosis.remedy import command, comment, kubectl
from olmkit.diagnosis.scope import CLUSTER, OLM_ITSELF
from olmkit.kube import kinds, readiness
from olmkit.objects import Object, condition, condition_holds, dig, is_terminating, name_of, ref

AUTH_READER = kinds.ROLE.new("extension-apiserver-authentication-reader", "kube-system")

# The CRDs that every release has.
_CORE_KINDS = (olm.CATALOG_SOURCE, olm.CSV, olm.INSTALL_PLAN, olm.OPERATOR_GROUP, olm.SUBSCRIPTION)
_EXPIRED = re.compile(r"certificate has expired|expired certificate")
_CERTIFICATE_SECRET = "packageserver-service-cert"


def half_installed(cluster: Cluster) -> Iterator[Cause]:
    snapshot, namespace = cluster.snapshot, cluster.olm_namespace
    if cluster.is_builtin or not snapshot.covers(olm.OLM_CONFIG):
        return
    parts = [(kinds.CRD, kind.resource, "") for kind in _CORE_KINDS]
    parts += [(kinds.DEPLOYMENT, name, namespace) for name in OLM_DEPLOYMENTS]
    if not condition_holds(_package_api(cluster), "Available"):
        parts.append((olm.CSV, PACKAGE_SERVER, namespace))
    found = [obj for part in parts if (obj := snapshot.get(*part))]
    found += snapshot.all(olm.OLM_CONFIG) + [
        api for api in [_package_api(cluster)] if "status" in api
    ]
    missing = [kind.new(name, at) for kind, name, at in parts if snapshot.lacks(kind, name, at)]
    if snapshot.get(olm.CSV, PACKAGE_SERVER, namespace) and _lacks_group(cluster):
        missing.append(olm.OPERATOR_GROUP.new("olm-operators", namespace))
    leaving = [obj for obj in found if is_terminating(obj)]
    # With a hosted control plane, OpenShift runs OLM's pods in another cluster.
    is_hosted = _is_platform(cluster) and not snapshot.all(kinds.DEPLOYMENT, namespace)
    if not (missing or leaving) or is_hosted:
        return
    if not found:
        message = "This cluster has no OLM."
        remedy = [command("olmkit", "olm", "install")]
        yield Cause("olm-absent", missing[0], message, [], remedy, [CLUSTER], "info")
        return
    evidence = [quote(obj, "not found") for obj in missing]
    evidence += [quote(obj, "is being deleted") for obj in leaving]
    evidence.append(f"present: {listing(map(ref, found), 4)}")
    only_packages = not leaving and all(
        obj["kind"] in (olm.CSV.name, "OperatorGroup") for obj in missing
    )
    yield Cause(
        "olm-half-installed",
        (missing + leaving)[0],
        "Only part of OLM is here: an install or uninstall stopped midway.",
        evidence,
        _platform_remedy(cluster)
        or [
            comment("Finish the install, or run `olmkit olm uninstall`:"),
            command("olmkit", "olm", "install"),
        ],
        [OLM_ITSELF if only_packages else CLUSTER],
        explains=[*_package_server(cluster), *([] if only_packages else _operators(cluster))],
    )


def pods_unready(cluster: Cluster) -> Iterator[Cause]:
    for deployment in _operators(cluster):
        name = name_of(deployment)
        if dig(deployment, "spec", "replicas") == 0:
            fault, evidence = "is scaled to zero", [quote(deployment, "spec.replicas", "0")]
            remedy, lasting = [kubectl("scale", deployment, "--replicas=1")], None
        elif trouble := pods.deployment_trouble(cluster, deployment):
            fault, evidence = f"has a pod that {trouble.fault.value}", list(trouble.evidence)
            remedy, lasting = cures.cure(trouble, cluster.olm_namespace), trouble.lasting_after
            if dig(deployment, "metadata", "generation", default=1) > 1:
                undo = kubectl("rollout undo", deployment)
                remedy += [comment("If a change to the Deployment caused this, undo it:"), undo]
        else:
            continue
        runs_csvs = name == "olm-operator"
        effect = "no CSV makes progress" if runs_csvs else "nothing resolves and no plan runs"
        never_served = runs_csvs and "status" not in _package_api(cluster)
        yield Cause(
            "olm-pod-unready",
            deployment,
            f"{name} {fault}, so {effect}.",
            evidence,
            _platform_remedy(cluster) or remedy,
            [CLUSTER],
            explains=_package_server(cluster) if never_served else (),
            # An operator's install may still get through on the old pod of a stuck rollout.
            lasting_after=lasting if cluster.scope.olm else None,
        )


def rbac_disabled(cluster: Cluster) -> Iterator[Cause]:
    csv = cluster.snapshot.get(olm.CSV, PACKAGE_SERVER, cluster.olm_namespace)
    if not csv:
        return
    history = [csv.get("status", {}), *dig(csv, "status", "conditions", default=())]
    recent = [
        entry
        for entry in history
        if entry is history[0] or cluster.snapshot.since(entry.get("lastTransitionTime")) < 300
    ]
    role = name_of(AUTH_READER)
    blamed = [item for item in recent if f'"{role}" not found' in item.get("message", "")]
    is_absent = cluster.snapshot.lacks(kinds.ROLE, role, "kube-system")
    if not is_absent and (not blamed or cluster.snapshot.get(kinds.ROLE, role, "kube-system")):
        return
    # The CSV passes through Succeeded on each turn of its cycle.
    is_hurt = csvs.phase(csv) != "Succeeded" or any(
        item.get("phase") == "Failed" for item in recent
    )
    yield Cause(
        "rbac-disabled",
        AUTH_READER,
        "The API server has not made the Role that packageserver needs, so RBAC seems to be off.",
        [
            quote(AUTH_READER, "not found"),
            *(quote_condition(csv, item) for item in (blamed or history)[:1]),
        ],
        [
            comment(
                "Add RBAC to the API server's --authorization-mode, and restart it. On MicroK8s:"
            ),
            command("microk8s", "enable", "rbac"),
        ],
        [OLM_ITSELF],
        "error" if is_hurt or blamed else "info",
        explains=_package_server(cluster),
        lasting_after=SLOW if blamed else None,
    )


def packageserver_unavailable(cluster: Cluster) -> Iterator[Cause]:
    snapshot, namespace, api = cluster.snapshot, cluster.olm_namespace, _package_api(cluster)
    csv = snapshot.get(olm.CSV, PACKAGE_SERVER, namespace)
    deployment = snapshot.get(kinds.DEPLOYMENT, PACKAGE_SERVER, namespace)
    available = condition(api, "Available")
    is_down = available.get("status") == "False"
    evidence = [quote_condition(api, available)] if is_down else []
    trouble = deployment and pods.deployment_trouble(cluster, deployment)
    if cluster.is_builtin:
        return
    if expiry := _expiry(cluster, api, csv):
        reason, evidence = "its certificate has expired", evidence + expiry
        secret = kinds.SECRET.new(_CERTIFICATE_SECRET, namespace)
        remedy = [comment("OLM issues a new one:"), kubectl("delete", secret)]
    elif trouble and not condition_holds(api, "Available"):
        reason, evidence = f"its pod {trouble.fault.value}", evidence + list(trouble.evidence)
        remedy = cures.cure(trouble, namespace)
    elif csv and _is_starting(cluster, csv, deployment):
        return
    elif (
        is_down and available.get("reason") == "FailedDiscoveryCheck" and "x509" not in evidence[0]
    ):
        reason = "its pods do not answer the control plane, which usually means a firewall"
        remedy = [
            comment("Allow TCP port 5443 from the control plane to the pods, then check:"),
            kubectl("wait", api, "--for=condition=Available"),
        ]
    elif is_down or (csv and csvs.phase(csv) != "Succeeded" and not available):
        reason, evidence = (
            "OLM has not set it up whole",
            evidence + ([quote_status(csv)] if csv else []),
        )
        remedy = [comment("OLM installs it again:"), kubectl("delete", api, "--ignore-not-found")]
    else:
        return
    yield Cause(
        "packageserver-unavailable",
        api,
        f"The API server cannot use packageserver: {reason}. Packages cannot be listed, and "
        "namespaces cannot finish deleting.",
        evidence,
        remedy,
        [OLM_ITSELF],
        explains=[*_package_server(cluster), *_stuck_on_packages(cluster)],
        lasting_after=trouble.lasting_after if trouble else None,
    )


def _expiry(cluster: Cluster, api: Object, csv: Object | None) -> list[str]:
    """The availability check skips TLS, so an APIService with a dead certificate looks well."""
    snapshot = cluster.snapshot
    said = condition(api, "Available").get("message", "")
    told = [said, *(gap.why for gap in snapshot.gaps if gap.what == olm.PACKAGE_MANIFEST.resource)]
    evidence = [quote(api, text) for text in told if _EXPIRED.search(text)][:1]
    ends = _not_after(dig(api, "spec", "caBundle", default=""))
    if ends and ends < snapshot.now:
        evidence.append(quote(api, "spec.caBundle", f"valid until {ends:%Y-%m-%d %H:%M} UTC"))
    # OLM plans each rotation for a day before the end.
    due = dig(csv, "status", "certsRotateAt")
    if csv and due and 24 * 3600 < snapshot.since(due) < float("inf"):
        evidence.append(quote(csv, "status.certsRotateAt", due))
    return evidence


def _not_after(bundle: str) -> datetime | None:
    from cryptography import x509

    try:
        certificates = x509.load_pem_x509_certificates(base64.b64decode(bundle))
    except ValueError:
        return None
    return max(certificate.not_valid_after_utc for certificate in certificates)


def _is_starting(cluster: Cluster, csv: Object, deployment: Object | None) -> bool:
    """Whether packageserver is new, or its pods are being replaced."""
    history = dig(csv, "status", "conditions", default=())
    has_run = any(entry.get("phase") in ("Succeeded", "Failed") for entry in history)
    is_new = not has_run and cluster.snapshot.age(csv) < 30
    return is_new or bool(deployment and cluster.pods(deployment) and readiness.pending(deployment))


def _stuck_on_packages(cluster: Cluster) -> list[Object]:
    return [
        namespace
        for namespace in cluster.snapshot.all(kinds.NAMESPACE)
        if olm.PACKAGE_MANIFEST.group
        in condition(namespace, "NamespaceDeletionDiscoveryFailure").get("message", "")
        and name_of(namespace) != cluster.olm_namespace
        and not condition_holds(namespace, "NamespaceFinalizersRemaining")
    ]


def _package_api(cluster: Cluster) -> Object:
    found = cluster.snapshot.get(kinds.API_SERVICE, PACKAGE_API)
    return found or kinds.API_SERVICE.new(PACKAGE_API)


def _package_server(cluster: Cluster) -> list[Object]:
    csv = cluster.snapshot.get(olm.CSV, PACKAGE_SERVER, cluster.olm_namespace)
    return [_package_api(cluster), *([csv] if csv else [])]


def _operators(cluster: Cluster) -> list[Object]:
    found = (
        cluster.snapshot.get(kinds.DEPLOYMENT, name, cluster.olm_namespace)
        for name in OLM_DEPLOYMENTS
    )
    return [] if cluster.is_builtin else cluster.live(filter(None, found))


def _lacks_group(cluster: Cluster) -> bool:
    place = olm.OPERATOR_GROUP, cluster.olm_namespace
    return cluster.snapshot.covers(*place) and not cluster.snapshot.all(*place)


def _is_platform(cluster: Cluster) -> bool:
    return cluster.olm_namespace == OPENSHIFT_OLM_NAMESPACE


def _platform_remedy(cluster: Cluster) -> list[str]:
    if not _is_platform(cluster):
        return []
    return [
        comment("This OLM belongs to OpenShift, whose cluster version operator restores it:"),
        command("kubectl", "describe", "clusteroperator", "operator-lifecycle-manager"),
    ]
