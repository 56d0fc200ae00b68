"""The objects that OLM v1 consists of, known by name so that no command needs a download."""

from olmkit.api import v1
from olmkit.api.v1 import CATALOGD, CERT_MANAGER, OPERATOR_CONTROLLER
from olmkit.kube import kinds
from olmkit.objects import Kind, Object, annotations_of
from olmkit.olm.inventory import BUDGET, Generation, Item
from olmkit.semver import Version

CONTROLLERS = (CATALOGD, OPERATOR_CONTROLLER)

_ADMISSION = kinds.MUTATING_WEBHOOKS.api_version
_POLICY = Kind(_ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", False)
_POLICY_BINDING = Kind(
    _ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", False
)
_CLUSTER_ISSUER = Kind(v1.ISSUER.api_version, "ClusterIssuer", "clusterissuers", False)

_AUTHORITY = "olmv1-ca"
_CERTIFICATES = ("catalogd-service-cert", "operator-controller-cert")
_CERTIFICATE_NAME = "cert-manager.io/certificate-name"
_PROGRAMS = ("catalogd", "operator-controller")
_ADMIN_BINDING = Item(kinds.CLUSTER_ROLE_BINDING, "operator-controller-cluster-admin-rolebinding")
_FIRST_WITH_ADMIN_BINDING = Version(1, 11, 0)
# Releases before that one have these instead, and upstream's script deletes them in an upgrade.
_EARLIER_ACCESS = (
    Item(kinds.CLUSTER_ROLE, "operator-controller-manager-role"),
    Item(kinds.CLUSTER_ROLE_BINDING, "operator-controller-manager-rolebinding"),
    Item(kinds.CLUSTER_ROLE_BINDING, "operator-controller-manager-admin-rolebinding"),
)


def is_issued_for_olm(secret: Object) -> bool:
    """Whether cert-manager wrote it for a release. It outlasts its Certificate."""
    return annotations_of(secret).get(_CERTIFICATE_NAME) in (_AUTHORITY, *_CERTIFICATES)


def _api(namespace: str) -> list[Item]:
    return [*(Item(kinds.CRD, it.resource) for it in v1.KINDS), Item(kinds.NAMESPACE, namespace)]


def _workloads(namespace: str) -> list[Item]:
    return [Item(kinds.DEPLOYMENT, name, namespace) for name in CONTROLLERS]


def _required(namespace: str, version: Version | None) -> list[Item]:
    if namespace == V1.platform_namespace:  # OpenShift has a namespace for each controller
        catalogd = Item(kinds.DEPLOYMENT, CATALOGD, "openshift-catalogd")
        return [*_api(namespace), catalogd, Item(kinds.DEPLOYMENT, OPERATOR_CONTROLLER, namespace)]
    return [
        *_api(namespace),
        *(Item(kinds.SERVICE_ACCOUNT, name, namespace) for name in CONTROLLERS),
        Item(kinds.CLUSTER_ROLE, "catalogd-manager-role"),
        Item(kinds.CLUSTER_ROLE_BINDING, "catalogd-manager-rolebinding"),
        *([_ADMIN_BINDING] if version and version >= _FIRST_WITH_ADMIN_BINDING else []),
        Item(kinds.SERVICE, "catalogd-service", namespace),
        Item(v1.CERTIFICATE, _AUTHORITY, CERT_MANAGER),
        Item(_CLUSTER_ISSUER, _AUTHORITY),
        *_workloads(namespace),
        Item(kinds.MUTATING_WEBHOOKS, "catalogd-mutating-webhook-configuration"),
    ]


def _known(namespace: str) -> list[Item]:
    def of_each(kind: Kind, *suffixes: str) -> list[Item]:
        names = (f"{program}-{suffix}" for program in _PROGRAMS for suffix in suffixes)
        return [Item(kind, name, namespace if kind.namespaced else "") for name in names]

    deprecation = "clusterextension-serviceaccount-deprecated"
    items = [
        *_required(namespace, _FIRST_WITH_ADMIN_BINDING),
        *_EARLIER_ACCESS,
        Item(kinds.CRD, v1.CLUSTER_OBJECT_SET.resource),  # of the experimental feature set
        *of_each(kinds.NETWORK_POLICY, "controller-manager"),
        Item(kinds.NETWORK_POLICY, "default-deny-all-traffic", namespace),
        *of_each(BUDGET, "controller-manager"),
        *of_each(kinds.CLUSTER_ROLE, "metrics-reader", "proxy-role"),
        Item(kinds.CLUSTER_ROLE, "operator-controller-clusterextension-viewer-role"),
        *of_each(kinds.CLUSTER_ROLE_BINDING, "proxy-rolebinding"),
        *of_each(kinds.ROLE, "manager-role", "leader-election-role"),
        *of_each(kinds.ROLE_BINDING, "manager-rolebinding", "leader-election-rolebinding"),
        *of_each(kinds.SERVICE, "service"),
        *(Item(v1.CERTIFICATE, name, namespace) for name in _CERTIFICATES),
        Item(v1.ISSUER, "self-sign-issuer", CERT_MANAGER),
        Item(_POLICY, deprecation),
        Item(_POLICY_BINDING, deprecation),
        Item(v1.CLUSTER_CATALOG, V1.default_catalog),
        V1.engine_lease,
    ]
    return list(dict.fromkeys(items))


V1: Generation = Generation(
    name="v1",
    namespace=v1.NAMESPACE,
    platform_namespace="openshift-operator-controller",
    operator=OPERATOR_CONTROLLER,
    operator_labels={},
    main_kind=v1.CLUSTER_EXTENSION,
    default_catalog="operatorhubio",
    record=Item(kinds.CONFIG_MAP, "olmkit-olm-v1", "kube-system"),
    known=_known,
    required=_required,
    built_in=_api,
    workloads=_workloads,
    generated=lambda _: [],
)
