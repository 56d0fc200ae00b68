"""The objects that OLM consists of, known by name so that no command needs a download."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api.v1 import Olm
from olmkit.findings.remedy import Command, command
from olmkit.kube import kinds
from olmkit.objects import Kind, Ref
from olmkit.semver import Version

DEFAULT_NAMESPACE = "olm"
PLATFORM_NAMESPACE = "openshift-operator-lifecycle-manager"
OLM_OPERATOR = "olm-operator"
PACKAGE_SERVER = "packageserver"
BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")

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


@dataclass(frozen=True, kw_only=True)
class Generation:
    """The names that differ between OLM v0 and v1. Each function takes OLM's namespace."""

    name: Olm
    namespace: str
    """Where upstream's releases put OLM."""
    platform_namespace: str
    """Where OpenShift does."""
    operator: str
    """The Deployment by which OLM is found in any namespace, together with `operator_labels`."""
    operator_labels: Mapping[str, str]
    main_kind: Kind
    """Every release has the CRD of this kind."""
    default_catalog: str
    record: Item
    known: Callable[[str], list[Item]]
    """Everything that one of upstream's releases contains, or makes OLM create."""
    required: Callable[[str, Version | None], list[Item]]
    """What a version must have, if there is no record to say so."""
    built_in: Callable[[str], list[Item]]
    """What the built-in OLM must have."""
    workloads: Callable[[str], list[Item]]
    generated: Callable[[str], list[Item]]

    @property
    def engine_lease(self) -> Item:
        """Held by `olmkit engine`. A sandbox's engine has none: it lives as long as its cluster."""
        return Item(kinds.LEASE, keys.ENGINE_LEASE, self.namespace)

    @property
    def title(self) -> str:
        return "OLM" if self.name == "v0" else f"OLM {self.name}"

    def command(self, program: str, *arguments: str) -> Command:
        """A command for a remedy, such as `olm install`, that acts on this generation."""
        choice = () if self.name == "v0" else ("--olm", self.name)
        return command(f"olmkit {program}", *choice, *arguments)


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


REMNANTS = (
    Item(kinds.ROLE_BINDING, f"{PACKAGE_SERVER}-service-auth-reader", "kube-system"),
    Item(kinds.CLUSTER_ROLE_BINDING, f"{PACKAGE_SERVER}-service-system:auth-delegator"),
)
"""What other uninstallers leave. They are removed, but do not count as an installation."""


def _required(namespace: str, version: Version | None) -> list[Item]:
    is_usual = namespace == DEFAULT_NAMESPACE  # elsewhere, the names vary
    named = groups(namespace) + access(namespace) if is_usual else []
    return api(version) + named + workloads(namespace)


def _known(namespace: str) -> list[Item]:
    return [
        *api(None),
        *(item for part in (groups, access, workloads) for item in part(namespace)),
        # Only some releases have the policies, and users may do without the catalog.
        *(Item(kinds.NETWORK_POLICY, name, namespace) for name in _POLICIES),
        Item(kinds.NETWORK_POLICY, "default-allow-all", "operators"),
        Item(olm.CATALOG_SOURCE, V0.default_catalog, namespace),
        *generated(namespace),
        V0.engine_lease,
    ]


V0: Generation = Generation(
    name="v0",
    namespace=DEFAULT_NAMESPACE,
    platform_namespace=PLATFORM_NAMESPACE,
    operator=OLM_OPERATOR,
    operator_labels={"app": OLM_OPERATOR},
    main_kind=olm.CSV,
    default_catalog="operatorhubio-catalog",
    record=Item(kinds.CONFIG_MAP, "olmkit-olm", "kube-system"),
    known=_known,
    required=_required,
    built_in=lambda namespace: api(None) + groups(namespace),
    workloads=workloads,
    generated=generated,
)
