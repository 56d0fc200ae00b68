"""The kinds that OLM installs from a bundle. It tells them by name alone."""

SUPPORTED = frozenset(
    {"ClusterServiceVersion", "CustomResourceDefinition"}
    | {"ConfigMap", "Secret", "Service", "ServiceAccount"}
    | {"Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"}
    | {"PodDisruptionBudget", "PriorityClass", "NetworkPolicy", "VerticalPodAutoscaler"}
    | {"PrometheusRule", "ServiceMonitor"}
    | {"ConsoleYAMLSample", "ConsoleQuickStart", "ConsoleCLIDownload", "ConsoleLink"}
    | {"ConsolePlugin"}
)
