"""OLM v1's API: its kinds, labels, conditions and reasons. Absent and null fields read as empty."""

from collections.abc import Iterable
from typing import Literal

from olmkit.api.kinds import SUPPORTED
from olmkit.objects import Kind, Object, annotations_of, dig, labels_of, name_of, selects

Olm = Literal["v0", "v1"]
"""A generation of OLM, as `--olm` names it."""

GROUP = "olm.operatorframework.io"
NAMESPACE = "olmv1-system"
CATALOGD = "catalogd-controller-manager"
OPERATOR_CONTROLLER = "operator-controller-controller-manager"
CERT_MANAGER = "cert-manager"
"""Its usual namespace, and the name of its main Deployment."""

CLUSTER_CATALOG = Kind(f"{GROUP}/v1", "ClusterCatalog", "clustercatalogs", namespaced=False)
CLUSTER_EXTENSION = Kind(f"{GROUP}/v1", "ClusterExtension", "clusterextensions", namespaced=False)
KINDS = (CLUSTER_CATALOG, CLUSTER_EXTENSION)
CLUSTER_OBJECT_SET = Kind(f"{GROUP}/v1", "ClusterObjectSet", "clusterobjectsets", namespaced=False)
"""The experimental release applies each revision of an extension as one, and not through Helm."""

# cert-manager's kinds and annotation, through which v1 gets the certificates of webhooks.
CERTIFICATE = Kind("cert-manager.io/v1", "Certificate", "certificates")
ISSUER = Kind("cert-manager.io/v1", "Issuer", "issuers")
INJECT_CA_FROM = "cert-manager.io/inject-ca-from"

# Labels and annotations.
OWNER_KIND = f"{GROUP}/owner-kind"
OWNER_NAME = f"{GROUP}/owner-name"
METADATA_NAME = f"{GROUP}/metadata.name"
"""A label on each ClusterCatalog that holds its name, so that a selector can choose it."""
FEATURE_SET = f"{GROUP}/feature-set"
REVISION = f"{GROUP}/revision"
"""On each object that a ClusterObjectSet has applied."""
RESOURCE_POLICY = "helm.sh/resource-policy"
RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"
"""On each of an extension's objects: its `spec.namespace`."""

# Finalizers.
CATALOG_FINALIZER = f"{GROUP}/delete-server-cache"
EXTENSION_FINALIZERS = (f"{GROUP}/cleanup-unpack-cache", f"{GROUP}/cleanup-contentmanager-cache")

# Types of conditions.
PROGRESSING = "Progressing"
SERVING = "Serving"
INSTALLED = "Installed"
DEPRECATED = "Deprecated"
"""This is also the reason of each deprecation condition that is true."""
PACKAGE_DEPRECATED = "PackageDeprecated"
CHANNEL_DEPRECATED = "ChannelDeprecated"
BUNDLE_DEPRECATED = "BundleDeprecated"

# Reasons of conditions.
SUCCEEDED = "Succeeded"
RETRYING = "Retrying"
"""Progressing is true with this reason after an error, even one that cannot heal."""
ROLLING_OUT = "RollingOut"
BLOCKED = "Blocked"
INVALID_CONFIGURATION = "InvalidConfiguration"
FAILED = "Failed"
ABSENT = "Absent"
AVAILABLE = "Available"
UNAVAILABLE = "Unavailable"
USER_SPECIFIED_UNAVAILABLE = "UserSpecifiedUnavailable"
NOT_DEPRECATED = "NotDeprecated"
DEPRECATION_STATUS_UNKNOWN = "DeprecationStatusUnknown"

DEPENDENCY_PROPERTIES = ("olm.package.required", "olm.gvk.required", "olm.constraint")
"""v1 refuses a bundle that has one of these properties, even if the dependency is installed."""
BUNDLE_KINDS = SUPPORTED | {"PodMonitor"}
"""The kinds that v1 installs from a bundle."""
CLUSTER_SCOPED = frozenset(
    {"CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "PriorityClass"}
    | {"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}
    | {kind for kind in SUPPORTED if kind.startswith("Console")}
)
"""The kinds without a namespace, among those that v1 installs or generates."""

_LONGEST_NAME = 63


def dependency_message(bundle: str, property_type: str) -> str:
    """Why v1 refuses a bundle. Its resolver puts `validating bundle "B": ` before this."""
    return (
        f'bundle "{bundle}" has a dependency declared via property "{property_type}" '
        "which is currently not supported"
    )


def generated_name(base: str, suffix: str) -> str:
    """A name as v1 makes it. Upstream does not count the dash, so a name can have 64 characters."""
    if len(base) + len(suffix) > _LONGEST_NAME:
        base = base[: _LONGEST_NAME - len(suffix) - 1]
    return f"{base}-{suffix}"


def service_name(deployment: str) -> str:
    """The Service that v1 makes for a Deployment that serves webhooks."""
    return generated_name(deployment.replace(".", "-"), "service")


def secret_name(deployment: str) -> str:
    """The Certificate for that Service, and the Secret that holds it."""
    return generated_name(service_name(deployment), "cert")


def owned_by(extension: str) -> dict[str, str]:
    """The owner labels of a ClusterExtension's objects."""
    return {OWNER_KIND: CLUSTER_EXTENSION.name, OWNER_NAME: extension}


def owner(obj: Object) -> str:
    """The name of the ClusterExtension that an object belongs to, or an empty string."""
    labels = labels_of(obj)
    return labels.get(OWNER_NAME, "") if labels.get(OWNER_KIND) == CLUSTER_EXTENSION.name else ""


def helm_marks(extension: str, namespace: str) -> tuple[dict[str, str], dict[str, str]]:
    """The labels and the annotations without which an extension does not adopt an object."""
    annotations = {
        "meta.helm.sh/release-name": extension,
        RELEASE_NAMESPACE: namespace,
    }
    return {"app.kubernetes.io/managed-by": "Helm"}, annotations


def is_in_object_set(obj: Object, extension: str) -> bool:
    """Whether one of the extension's ClusterObjectSets has applied the object."""
    return REVISION in annotations_of(obj) and owner(obj) == extension != ""


def latest_revision(object_sets: Iterable[Object]) -> Object | None:
    return max(object_sets, key=lambda it: int(it["spec"]["revision"]), default=None)


def is_kept(obj: Object) -> bool:
    """Whether a manifest survives both an upgrade that drops it and its extension's deletion.

    Only Helm reads the annotation.
    """
    policy = str(annotations_of(obj).get(RESOURCE_POLICY))
    return policy.strip().lower() == "keep" and REVISION not in annotations_of(obj)


def package(extension: Object | None) -> str:
    return str(dig(extension, "spec", "source", "catalog", "packageName", default=""))


def install_namespace(extension: Object | None) -> str:
    return str(dig(extension, "spec", "namespace", default=""))


def installed_bundle(extension: Object | None) -> str:
    """The bundle that was last applied. It stays through an upgrade that fails."""
    return str(dig(extension, "status", "install", "bundle", "name", default=""))


def installed_version(extension: Object | None) -> str:
    return str(dig(extension, "status", "install", "bundle", "version", default=""))


def deployment_config(extension: Object | None) -> Object:
    """The settings for the operator's pods, which have the form of a Subscription's `config`."""
    return dig(extension, "spec", "config", "inline", "deploymentConfig") or {}


def checks_crds(extension: Object | None) -> bool:
    """Whether v1 compares the extension's CRDs with the live ones before it applies them."""
    policy = dig(extension, "spec", "install", "preflight", "crdUpgradeSafety", "enforcement")
    return bool(policy != "None")


def selects_catalog(extension: Object | None, catalog: Object) -> bool:
    """A catalog counts as having the label with its name, which a webhook gives it."""
    selector = dig(extension, "spec", "source", "catalog", "selector", default={})
    return selects(selector, labels_of(catalog) | {METADATA_NAME: name_of(catalog)})


def is_available(catalog: Object) -> bool:
    """Whether a ClusterCatalog is meant to be served. Its condition Serving says whether it is."""
    return bool(dig(catalog, "spec", "availabilityMode") != UNAVAILABLE)


def priority(catalog: Object) -> int:
    return int(dig(catalog, "spec", "priority", default=0))
