"""The Kubernetes versions that the bundle can be installed on."""

from collections.abc import Iterator
from typing import NamedTuple

from olmkit.bundle.model import CRD_KIND
from olmkit.findings import FindingId, abridged
from olmkit.lint.node import Node
from olmkit.lint.subject import Findings, Rules, Subject, v0_only
from olmkit.semver import Version

rule = Rules()

# The minor version that removed each API, and the kinds removed if that was not all of them.
_REMOVED = {
    "extensions/v1beta1": (22, ""),
    "apps/v1beta1": (16, ""),
    "apps/v1beta2": (16, ""),
    "admissionregistration.k8s.io/v1beta1": (
        22,
        "MutatingWebhookConfiguration ValidatingWebhookConfiguration",
    ),
    "apiextensions.k8s.io/v1beta1": (22, ""),
    "apiregistration.k8s.io/v1beta1": (22, ""),
    "authentication.k8s.io/v1beta1": (22, "TokenReview"),
    "authorization.k8s.io/v1beta1": (22, ""),
    "certificates.k8s.io/v1beta1": (22, "CertificateSigningRequest"),
    "coordination.k8s.io/v1beta1": (22, "Lease"),
    "networking.k8s.io/v1beta1": (22, "Ingress IngressClass"),
    "rbac.authorization.k8s.io/v1beta1": (22, ""),
    "scheduling.k8s.io/v1beta1": (22, ""),
    "storage.k8s.io/v1beta1": (22, "CSIDriver CSINode StorageClass VolumeAttachment"),
    "autoscaling/v2beta1": (25, ""),
    "batch/v1beta1": (25, ""),
    "discovery.k8s.io/v1beta1": (25, ""),
    "events.k8s.io/v1beta1": (25, ""),
    "node.k8s.io/v1beta1": (25, ""),
    "policy/v1beta1": (25, ""),
    "autoscaling/v2beta2": (26, ""),
    "flowcontrol.apiserver.k8s.io/v1beta1": (26, ""),
    "flowcontrol.apiserver.k8s.io/v1beta2": (29, ""),
    "flowcontrol.apiserver.k8s.io/v1beta3": (32, ""),
}
_OLDEST_FOR_V1 = Version(1, 30, 0)  # its manifest holds a ValidatingAdmissionPolicy in v1
MIGRATE = "Use a newer API: https://kubernetes.io/docs/reference/using-api/deprecation-guide/"


class Removal(NamedTuple):
    """A kind that the bundle holds in an API version which Kubernetes has removed."""

    kind: str
    minor: int
    is_reached: bool
    """Whether the target version, or the CSV's minKubeVersion, no longer serves it."""
    is_rewritten: bool
    """OLM v0 creates RBAC as v1, whatever the manifest says."""
    message: str
    nodes: list[Node]


@rule
@v0_only
def minimum_version_is_stated_and_met(subject: Subject) -> Findings:
    node = subject.csv.at("spec", "minKubeVersion")
    remedy = "Set it to the oldest version that you test on, such as 1.28.0."
    if not node.text().strip():
        message = "spec.minKubeVersion is not set, so OLM installs on any Kubernetes version"
        yield node.warning("min-kube-version-missing", message, remedy)
        return
    try:
        Version.parse(node.value)
    except ValueError as error:
        yield node.error("csv-invalid", f"spec.minKubeVersion: {error}", remedy)
    target, minimum = subject.options.kubernetes, subject.min_kubernetes
    if target and minimum and (minimum.major, minimum.minor) > (target.major, target.minor):
        yield node.error(
            "csv-requirements-not-met",
            f"the CSV needs Kubernetes {minimum}, and the target is {target.major}.{target.minor}",
            "Use a newer cluster, or lower spec.minKubeVersion.",
        )


@rule
def apis_are_still_served(subject: Subject) -> Findings:
    for removal in removals(subject):
        first, *others = removal.nodes
        if removal.is_reached and not removal.is_rewritten:
            id_: FindingId = "crd-rejected" if removal.kind == CRD_KIND else "bundle-api-missing"
            yield from (node.error(id_, removal.message, MIGRATE) for node in removal.nodes)
        else:
            files = [f"also {node.document.file}" for node in others]
            yield first.warning("api-removed", removal.message, MIGRATE, abridged(files))


@rule
@v0_only
def native_apis_are_still_served(subject: Subject) -> Findings:
    for api in subject.csv.each("spec", "nativeAPIs"):
        api_version = f"{api.text('group')}/{api.text('version')}"
        if minor := _removed_in(api_version, api.text("kind")):
            message = f"the CSV requires {api_version} {api.text('kind')}, removed in 1.{minor}"
            remedy = "Require the API's current version."
            if _is_reached(subject, minor):
                yield api.error("csv-requirements-not-met", message, remedy)
            else:
                yield api.warning("api-removed", message, remedy)


def removals(subject: Subject) -> Iterator[Removal]:
    alike: dict[tuple[str, str], list[Node]] = {}
    for manifest in subject.manifests:
        key = manifest.text("apiVersion"), manifest.text("kind")
        alike.setdefault(key, []).append(manifest.at("apiVersion"))
    for (api_version, kind), nodes in alike.items():
        if minor := _removed_in(api_version, kind):
            message = f"{api_version} {kind} was removed in Kubernetes 1.{minor}"
            is_rewritten = api_version.startswith("rbac.") and not subject.is_v1
            yield Removal(kind, minor, _is_reached(subject, minor), is_rewritten, message, nodes)


def _removed_in(api_version: str, kind: str) -> int | None:
    minor, kinds = _REMOVED.get(api_version, (None, ""))
    return minor if not kinds or kind in kinds.split() else None


def _is_reached(subject: Subject, minor: int) -> bool:
    oldest = _OLDEST_FOR_V1 if subject.is_v1 else subject.min_kubernetes
    versions = filter(None, (subject.options.kubernetes, oldest))
    return any((version.major, version.minor) >= (1, minor) for version in versions)
