"""The labels and annotations by which OLM marks what it makes."""

from olmkit.objects import Object, labels_of

MANAGED = "olm.managed"
OWNER = "olm.owner"
OWNER_KIND = "olm.owner.kind"
OWNER_NAMESPACE = "olm.owner.namespace"
COPIED_FROM = "olm.copiedFrom"
CATALOG_SOURCE = "olm.catalogSource"
COMPONENT_PREFIX = "operators.coreos.com/"

OPERATOR_GROUP = "olm.operatorGroup"
OPERATOR_NAMESPACE = "olm.operatorNamespace"
TARGET_NAMESPACES = "olm.targetNamespaces"
PROVIDED_APIS = "olm.providedAPIs"
SKIP_RANGE = "olm.skipRange"
PROPERTIES = "operatorframework.io/properties"
GENERATED_BY = "olm.generated-by"

ENGINE = "olmkit.engine"
"""On OLMConfig `cluster`, when the built-in OLM serves the cluster. It holds a format version."""
ENGINE_LEASE = "olmkit-engine"
"""The name of the Lease that `olmkit engine` holds in the global catalog namespace."""
PINNED = "olmkit.pinned"
"""On a Manual Subscription: no plan of another operator may move this one."""

NOT_A_COPY = f"!{COPIED_FROM}"
"""A label selector that leaves out the copies of CSVs."""


def owned_by(csv: str, namespace: str) -> dict[str, str]:
    """The owner labels of a CSV's objects."""
    return {OWNER: csv, OWNER_KIND: "ClusterServiceVersion", OWNER_NAMESPACE: namespace}


def is_copy(csv: Object) -> bool:
    return COPIED_FROM in labels_of(csv)


def component_label(package: str, namespace: str) -> str:
    """The label on everything that belongs to the Operator `<package>.<namespace>`."""
    return COMPONENT_PREFIX + f"{package}.{namespace}"[:63].rstrip("._-")


def components_of(obj: Object) -> dict[str, str]:
    """The object's labels that tie it to an Operator."""
    return {key: "" for key in labels_of(obj) if key.startswith(COMPONENT_PREFIX)}
