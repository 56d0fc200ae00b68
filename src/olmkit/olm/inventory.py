"""The objects that OLM consists of, known by name so that no command needs a download."""

from dataclasses import dataclass, field

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import Kind, Ref
from olmkit.semver import Version

DEFAULT_NAMESPACE = "olm"
PLATFORM_NAMESPACE = "openshift-operator-lifecycle-manager"
OLM_OPERATOR = "olm-operator"
PACKAGE_SERVER = "packageserver"
DEFAULT_CATALOG = "operatorhubio-catalog"

DIGEST = "olmkit.digest"
"""The annotation on what olmkit has applied. It holds a digest of the manifest."""

_POLICIES = (
    "bundle-unpack-egress",
    "catalog-operator",
    "default-deny-all-traffic",
    "olm-catalog-grpc-ingress",
    "olm-operator",
    "packageserver",
)
# Releases from this one on all have the same eight CRDs, and an OLMConfig.
_FIRST_WITH_ALL_CRDS = Version(0, 20, 0)
_LATER_KINDS = (olm.OLM_CONFIG, olm.OPERATOR, olm.OPERATOR_CONDITION)


@dataclass(frozen=True, slots=True)
class Item:
    """The address of an object."""

    kind: Kind
    name: str
    namespace: str = ""
    digest: str = field(default="", compare=False)
    """The digest of the manifest that the object should have."""

    @property
    def address(self) -> tuple[Kind, str, str]:
        return self.kind, self.name, self.namespace

    @property
    def ref(self) -> Ref:
        return Ref.to(self.kind.name, self.name, self.namespace)


def api(version: Version | None) -> list[Item]:
    """The CRDs and the OLMConfig that any OLM of this version has."""
    if version and version < _FIRST_WITH_ALL_CRDS:
        return [Item(kinds.CRD, k.resource) for k in olm.CUSTOM_KINDS if k not in _LATER_KINDS]
    crds = [Item(kinds.CRD, kind.resource) for kind in olm.CUSTOM_KINDS]
    return [*crds, Item(olm.OLM_CONFIG, "cluster")]


def groups(namespace: str) -> list[Item]:
    return [
        Item(kinds.NAMESPACE, namespace),
        Item(kinds.NAMESPACE, "operators"),
        Item(olm.OPERATOR_GROUP, "olm-operators", namespace),
        Item(olm.OPERATOR_GROUP, "global-operators", "operators"),
    ]


def access(namespace: str) -> list[Item]:
    return [
        Item(kinds.SERVICE_ACCOUNT, "olm-operator-serviceaccount", namespace),
        Item(kinds.CLUSTER_ROLE, "system:controller:operator-lifecycle-manager"),
        Item(kinds.CLUSTER_ROLE_BINDING, f"olm-operator-binding-{namespace}"),
        Item(kinds.CLUSTER_ROLE, "aggregate-olm-edit"),
        Item(kinds.CLUSTER_ROLE, "aggregate-olm-view"),
    ]


def workloads(namespace: str) -> list[Item]:
    return [
        Item(kinds.DEPLOYMENT, OLM_OPERATOR, namespace),
        Item(kinds.DEPLOYMENT, "catalog-operator", namespace),
        Item(olm.CSV, PACKAGE_SERVER, namespace),
    ]


def generated(namespace: str) -> list[Item]:
    """What OLM makes from the packageserver CSV."""
    return [
        Item(kinds.DEPLOYMENT, PACKAGE_SERVER, namespace),
        Item(kinds.API_SERVICE, f"v1.{olm.PACKAGE_MANIFEST.group}"),
    ]


ENGINE_LEASE = Item(kinds.LEASE, keys.ENGINE_LEASE, DEFAULT_NAMESPACE)
"""Held by `olmkit engine`. A sandbox's engine has none: it lives as long as its API server."""

REMNANTS = (
    Item(kinds.ROLE_BINDING, f"{PACKAGE_SERVER}-service-auth-reader", "kube-system"),
    Item(kinds.CLUSTER_ROLE_BINDING, f"{PACKAGE_SERVER}-service-system:auth-delegator"),
)
"""What other uninstallers leave. They are removed, but do not count as an installation."""


def known(namespace: str) -> list[Item]:
    """Everything that one of upstream's releases contains, or makes OLM create."""
    return [
        *api(None),
        *(item for part in (groups, access, workloads) for item in part(namespace)),
        # Only some releases have the policies, and users may do without the catalog.
        *(Item(kinds.NETWORK_POLICY, name, namespace) for name in _POLICIES),
        Item(kinds.NETWORK_POLICY, "default-allow-all", "operators"),
        Item(olm.CATALOG_SOURCE, DEFAULT_CATALOG, namespace),
        *generated(namespace),
        ENGINE_LEASE,
    ]
