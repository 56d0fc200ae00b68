"""OLM's packageserver, an aggregated API. Installs do without it, but namespace deletion cannot."""

import base64
import re
from collections.abc import Iterator
from datetime import datetime

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.diagnosis import pods, remedies
from olmkit.diagnosis.cause import SLOW, Cause, quote, quote_condition, quote_status
from olmkit.diagnosis.cluster import PACKAGE_API, PACKAGE_SERVER, Cluster, history
from olmkit.diagnosis.scope import OLM_ITSELF, Scope
from olmkit.findings.remedy import Advice, Comment, Step, command, kubectl
from olmkit.kube import kinds, readiness
from olmkit.objects import Object, condition, condition_holds, dig, name_of

AUTH_READER = kinds.ROLE.new("extension-apiserver-authentication-reader", "kube-system")

_EXPIRED = re.compile(r"certificate has expired|expired certificate")
_RECENT_SECONDS = 300
_STARTUP_SECONDS = 30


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
        scopes(cluster),
        "error" if is_failing or errors else "info",
        explains=parts(cluster),
        lasting_after=SLOW if errors else None,
    )


def unavailable(cluster: Cluster) -> Iterator[Cause]:
    if cluster.is_builtin:
        return
    api, csv, namespace = api_service(cluster), cluster.packageserver, cluster.olm_namespace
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
        scopes(cluster),
        explains=[*parts(cluster), *_held_namespaces(cluster)],
        lasting_after=lasting_after,
    )


def api_service(cluster: Cluster) -> Object:
    return cluster.snapshot.named(kinds.API_SERVICE, PACKAGE_API)


def parts(cluster: Cluster) -> list[Object]:
    return [api_service(cluster), *filter(None, [cluster.packageserver])]


def scopes(cluster: Cluster) -> list[Scope]:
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
