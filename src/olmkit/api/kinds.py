"""The kinds of OLM's API."""

from olmkit.objects import Kind

GROUP = "operators.coreos.com"

CATALOG_SOURCE = Kind(f"{GROUP}/v1alpha1", "CatalogSource", "catalogsources")
CSV = Kind(f"{GROUP}/v1alpha1", "ClusterServiceVersion", "clusterserviceversions")
INSTALL_PLAN = Kind(f"{GROUP}/v1alpha1", "InstallPlan", "installplans")
OLM_CONFIG = Kind(f"{GROUP}/v1", "OLMConfig", "olmconfigs", namespaced=False)
OPERATOR = Kind(f"{GROUP}/v1", "Operator", "operators", namespaced=False)
OPERATOR_CONDITION = Kind(f"{GROUP}/v2", "OperatorCondition", "operatorconditions")
OPERATOR_GROUP = Kind(f"{GROUP}/v1", "OperatorGroup", "operatorgroups")
SUBSCRIPTION = Kind(f"{GROUP}/v1alpha1", "Subscription", "subscriptions")

CUSTOM_KINDS = (
    CATALOG_SOURCE,
    CSV,
    INSTALL_PLAN,
    OLM_CONFIG,
    OPERATOR,
    OPERATOR_CONDITION,
    OPERATOR_GROUP,
    SUBSCRIPTION,
)
"""The kinds that OLM's CRDs define."""

PACKAGE_MANIFEST = Kind(f"packages.{GROUP}/v1", "PackageManifest", "packagemanifests")

TYPED = frozenset(
    {"ClusterServiceVersion", "CustomResourceDefinition"}
    | {"ConfigMap", "Secret", "Service", "ServiceAccount"}
    | {"Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"}
)
"""The kinds in a bundle that OLM decodes into its own Go types, whatever group they name."""

SUPPORTED = TYPED | frozenset(
    {"PodDisruptionBudget", "PriorityClass", "NetworkPolicy", "VerticalPodAutoscaler"}
    | {"PrometheusRule", "ServiceMonitor"}
    | {"ConsoleYAMLSample", "ConsoleQuickStart", "ConsoleCLIDownload", "ConsoleLink"}
    | {"ConsolePlugin"}
)
"""The kinds that OLM installs from a bundle. It finds those that are not `TYPED` by discovery."""

NAMESPACED = frozenset(
    {"ConfigMap", "Secret", "Service", "ServiceAccount", "Role", "RoleBinding"}
    | {"PodDisruptionBudget", "NetworkPolicy", "VerticalPodAutoscaler"}
    | {"PrometheusRule", "ServiceMonitor"}
)
"""The `SUPPORTED` kinds that OLM puts beside the CSV, in the operator's namespace."""
