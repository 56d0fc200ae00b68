"""The labels, annotations and finalizers that more than one package reads or writes."""

from olmkit.objects import Object, annotations_of, labels_of

# What OLM puts on the objects that it makes.
MANAGED = "olm.managed"
OWNER = "olm.owner"
OWNER_KIND = "olm.owner.kind"
OWNER_NAMESPACE = "olm.owner.namespace"
COPIED_FROM = "olm.copiedFrom"
CATALOG_SOURCE = "olm.catalogSource"
GENERATED_BY = "olm.generated-by"
COMPONENT_PREFIX = "operators.coreos.com/"
INSTALLED_ALONGSIDE_PREFIX = "operatorframework.io/installed-alongside-"
CSV_FINALIZER = "operators.coreos.com/csv-cleanup"
PROPERTIES = "operatorframework.io/properties"
"""On an installed CSV: its bundle's properties, as the resolver saw them."""

# OperatorGroups, their member CSVs and their target namespaces.
OPERATOR_GROUP = "olm.operatorGroup"
OPERATOR_NAMESPACE = "olm.operatorNamespace"
TARGET_NAMESPACES = "olm.targetNamespaces"
PROVIDED_APIS = "olm.providedAPIs"
GROUP_LABEL_PREFIX = "olm.operatorgroup.uid/"
EXCLUDE_GLOBAL_CATALOGS = "olm.operatorframework.io/exclude-global-namespace-resolution"

# What an author writes on a CSV.
SKIP_RANGE = "olm.skipRange"
DECLARED_PROPERTIES = "olm.properties"
EXAMPLES = "alm-examples"
LEGACY_EXAMPLES = "olm.examples"

# Kubernetes' own.
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
SERVICE_ACCOUNT_NAME = "kubernetes.io/service-account.name"

CONDITION_VARIABLE = "OPERATOR_CONDITION_NAME"
"""The environment variable that tells an operator the name of its OperatorCondition."""

# olmkit's own.
ENGINE = "olmkit.engine"
"""On OLMConfig `cluster`, when the built-in OLM serves the cluster. It holds a format version."""
ENGINE_LEASE = "olmkit-engine"
"""The name of the Lease that `olmkit engine` holds in the global catalog namespace."""
PACKAGE = "olmkit.package"
"""A label on what olmkit made for one package: its Subscription, and its catalog's objects."""
NAMESPACE = "olmkit.namespace"
"""With `PACKAGE`, a label on what olmkit made for one operator outside its namespace."""
MADE_BY_OLMKIT = "olmkit.managed"
"""A label on a Namespace, OperatorGroup or catalog that olmkit made, which packages may share."""
PINNED = "olmkit.pinned"
"""On a Manual Subscription: no plan of another operator may move this one."""
LEFT_BY_PREFIX = "olmkit.left-by/"
"""The prefix of a label on a CRD or a shared object that outlived its operator."""
LOCAL_PORT = "olmkit.local-port"
"""In a sandbox: the port on this machine at which a locally run operator serves its webhooks."""

NOT_A_COPY = f"!{COPIED_FROM}"
"""A label selector that leaves out the copies of CSVs."""


def is_builtin_engine(olm_config: Object | None) -> bool:
    """Whether olmkit's engine is the cluster's OLM, given its OLMConfig named `cluster`."""
    return ENGINE in annotations_of(olm_config or {})


def excludes_global_catalogs(group: Object) -> bool:
    """Whether an OperatorGroup hides the global catalogs from its namespace's resolution."""
    return annotations_of(group).get(EXCLUDE_GLOBAL_CATALOGS) == "true"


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


def left_by_label(package: str, namespace: str) -> str:
    return LEFT_BY_PREFIX + component_label(package, namespace).removeprefix(COMPONENT_PREFIX)


def left_by(obj: Object) -> list[str]:
    """The object's labels that name an operator which it has outlived."""
    return [key for key in labels_of(obj) if key.startswith(LEFT_BY_PREFIX)]
