"""The APIs that Kubernetes has removed, and the minor version of 1.x that removed each."""

import re

# For each API version, the kinds that went in each release. No kinds stands for all the others.
_REMOVED: dict[str, dict[int, str]] = {
    "extensions/v1beta1": {
        16: "DaemonSet Deployment NetworkPolicy PodSecurityPolicy ReplicaSet",
        22: "",
    },
    "apps/v1beta1": {16: ""},
    "apps/v1beta2": {16: ""},
    "admissionregistration.k8s.io/v1beta1": {
        22: "MutatingWebhookConfiguration ValidatingWebhookConfiguration"
    },
    "apiextensions.k8s.io/v1beta1": {22: ""},
    "apiregistration.k8s.io/v1beta1": {22: ""},
    "authentication.k8s.io/v1beta1": {22: "TokenReview"},
    "authorization.k8s.io/v1beta1": {22: ""},
    "certificates.k8s.io/v1beta1": {22: "CertificateSigningRequest"},
    "coordination.k8s.io/v1beta1": {22: "Lease"},
    "networking.k8s.io/v1beta1": {22: "Ingress IngressClass"},
    "rbac.authorization.k8s.io/v1beta1": {22: ""},
    "scheduling.k8s.io/v1beta1": {22: ""},
    "storage.k8s.io/v1beta1": {
        22: "CSIDriver CSINode StorageClass VolumeAttachment",
        27: "CSIStorageCapacity",
    },
    "autoscaling/v2beta1": {25: ""},
    "batch/v1beta1": {25: ""},
    "discovery.k8s.io/v1beta1": {25: ""},
    "events.k8s.io/v1beta1": {25: ""},
    "node.k8s.io/v1beta1": {25: ""},
    "policy/v1beta1": {25: ""},
    "autoscaling/v2beta2": {26: ""},
    "flowcontrol.apiserver.k8s.io/v1beta1": {26: ""},
    "flowcontrol.apiserver.k8s.io/v1beta2": {29: ""},
    "flowcontrol.apiserver.k8s.io/v1beta3": {32: ""},
}
RELEASES = frozenset(minor for releases in _REMOVED.values() for minor in releases)
"""The minor versions that removed anything."""


def removed_in(api_version: str, name: str) -> int | None:
    """When a kind, or a resource as rules name it, stopped being served in this API version."""
    for minor, kinds in _REMOVED.get(api_version, {}).items():
        if not kinds or any(name in (kind, _plural(kind)) for kind in kinds.split()):
            return minor
    return None


def removed_from_group(group: str, resource: str) -> int | None:
    """When a resource left its group in every version. RBAC rules name no version."""
    is_gone = group == "extensions" or (group, resource) == ("policy", "podsecuritypolicies")
    return removed_in(f"{group}/v1beta1", resource) if is_gone else None


def is_rewritten(api_version: str, olm: str) -> bool:
    """OLM v0 creates a bundle's RBAC objects as v1, whatever their manifests say."""
    return olm == "v0" and api_version.startswith("rbac.authorization.k8s.io/")


def _plural(kind: str) -> str:
    return re.sub("y$", "ie", re.sub("s$", "se", kind.lower())) + "s"
