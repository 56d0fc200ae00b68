"""What goes wrong only under OLM v1, in a bundle that v1 itself accepts."""

import re

from olmkit.api import keys, kinds, openshift, v1
from olmkit.api.csv import CERTIFICATE_MOUNTS
from olmkit.bundle.v1.webhooks import displaced_volumes
from olmkit.findings import Finding
from olmkit.kube.kinds import BUILT_IN
from olmkit.lint.apiserver.deployment import pod_of
from olmkit.lint.node import Node, items_of, repeated
from olmkit.lint.rules.crds import defined_apis
from olmkit.lint.subject import Findings, Rules, Subject
from olmkit.objects import group_of, name_of

rule = Rules()

_API_VERSIONS = {kind.name: kind.api_version for kind in BUILT_IN if kind.name in kinds.TYPED}
_ALWAYS_SERVED = {*_API_VERSIONS, "PodDisruptionBudget", "PriorityClass", "NetworkPolicy"}
_IN_EVERY_NAMESPACE = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}
_VARIABLES_OF_V0 = r"(?<!\$)\$\((OPERATOR_CONDITION_NAME|(?:HTTPS?|NO)_PROXY)\)"
_PROXY_AWARE = "features.operators.openshift.io/proxy-aware"
_DO_WITHOUT = "Make sure that the operator works without it."


@rule
def webhooks_name_what_v0_fills_in(subject: Subject) -> Findings:
    for webhook in subject.webhooks:
        is_admission, name = webhook in subject.admission_webhooks, webhook.text("generateName")
        if not webhook.get("containerPort") and (is_admission or webhook.get("conversionCRDs")):
            yield webhook.error(
                "webhook-rejected",
                f"webhook {name} has no containerPort, so OLM v1 gives it the port 0, which the "
                "API server refuses",
                "Add `containerPort: 443`, which is the default of v0.",
            )
        if is_admission and webhook.get("sideEffects") is None:
            message = f"{webhook.at('sideEffects').where} is required"
            yield webhook.error("field-missing", message, "Add `sideEffects: None`.")


@rule
def manifests_name_a_served_api(subject: Subject) -> Findings:
    """v0 takes the built-in kinds by their names alone, while v1 asks the cluster for each."""
    own = {(api.group, api.kind) for crd in subject.crds for api in defined_apis(crd)}
    for manifest in (it for it in subject.extras if it.get("kind") in v1.BUNDLE_KINDS):
        kind, node = manifest.text("kind"), manifest.at("apiVersion")
        usual, group = _API_VERSIONS.get(kind), group_of(node.text())
        if (group, kind) in own:
            yield node.error(
                "bundle-api-missing",
                f"OLM v1 looks up {kind} before it creates the bundle's CRD for that kind",
                "Remove the manifest, and let the operator create it.",
            )
        elif usual and ("." not in group or group == group_of(usual)):
            # The rule about removed APIs reports the beta version of RBAC.
            if node.value not in (usual, "rbac.authorization.k8s.io/v1beta1"):
                message = f"Kubernetes serves {kind} as {usual}, and not as {node.text()!r}"
                yield node.error("manifest-invalid", message, f"Write `apiVersion: {usual}`.")
        elif subject.options.openshift and group in openshift.API_GROUPS:
            continue
        elif group and (usual or kind not in _ALWAYS_SERVED):
            yield node.warning(
                "bundle-api-missing",
                f"OLM v1 installs the bundle only on a cluster that serves {node.value} {kind}",
                "Tell users what to install first, or let the operator create the object.",
            )


@rule
def objects_have_names_of_their_own(subject: Subject) -> Findings:
    generated = {("ServiceAccount", it.text("serviceAccountName")) for it in subject.permissions}
    generated |= {("Service", v1.service_name(it.text("name"))) for it, _ in subject.servers}
    names = [
        Node((it.text("kind"), name_of(it.value)), it.document, ("metadata", "name"))
        for it in subject.extras
    ]
    for node in names:
        title = " ".join(node.value)
        if node.value in _IN_EVERY_NAMESPACE:
            message = f"every namespace has the {title}, and OLM v1 takes over no existing object"
            yield node.error("object-already-exists", message, "Rename or remove the manifest.")
        elif node.value in generated:
            message = f"OLM v1 also generates the {title}, so it fails once and then merges the two"
            yield node.warning("object-rendered-twice", message, "Remove or rename the manifest.")
    for node in repeated(names):
        message = f"the {' '.join(node.value)} is in the bundle twice, so OLM v1 merges the two"
        yield node.warning("object-rendered-twice", message, "Remove or rename one of them.")


@rule
def services_with_one_name_can_be_merged(subject: Subject) -> Findings:
    """Helm patches the ports of each into the one Service, where every port then needs a name."""
    for deployment, served in subject.servers:
        service = subject.named("Service", name := v1.service_name(deployment.text("name")))
        generated = {webhook.get("containerPort") or 443 for webhook in served}
        for port in service.each("spec", "ports") if service else ():
            if port.get("port") not in generated and port.text("name") in (
                "",
                *map(str, generated),
            ):
                yield port.error(
                    "object-rendered-twice",
                    f"OLM v1 merges this port into the Service {name} that it generates, which "
                    "fails on every upgrade because the port has no name of its own",
                    "Remove or rename the manifest.",
                )


@rule
def the_certificate_displaces_no_volume_in_use(subject: Subject) -> Findings:
    """v0 replaces only the mount at a certificate's path. v1 removes the whole volume."""
    remedy = "Mount the volume only at the certificate's path, or use a second volume for this."
    for pod in (pod_of(deployment) for deployment, _ in subject.servers):
        gone = displaced_volumes(pod.value or {}) - CERTIFICATE_MOUNTS.keys()
        for mount in items_of(pod.each("initContainers") + pod.each("containers"), "volumeMounts"):
            if mount.get("name") not in gone:
                continue
            start = f"OLM v1 replaces volume {mount.text('name')} with the webhook's certificate"
            if "initContainers" in mount.path:
                message = f"{start}, so the API server refuses the init container that mounts it"
                yield mount.error("deployment-rejected", message, remedy)
            elif mount.get("mountPath") not in CERTIFICATE_MOUNTS.values():
                message = f"{start}, so nothing is mounted at {mount.text('mountPath')}"
                yield mount.warning("volume-invalid", message, remedy)


@rule
def pods_read_nothing_that_only_v0_sets(subject: Subject) -> Findings:
    for container in subject.containers:
        variables = container.each("env")
        words = container.each("command") + container.each("args")
        defined = {variable.text("name") for variable in variables}
        for node in words + [variable.at("value") for variable in variables]:
            for name in sorted(set(re.findall(_VARIABLES_OF_V0, node.text())) - defined):
                yield _lost(node, f"OLM v1 does not set {name}, so $({name}) stays as written")
        for variable in variables:
            path = variable.at("valueFrom", "fieldRef", "fieldPath")
            if path.value == f"metadata.annotations['{keys.OPERATOR_GROUP}']":
                yield _lost(
                    path, f"OLM v1 has no OperatorGroup, so {variable.text('name')} is empty"
                )
    if (claim := subject.annotations.at(_PROXY_AWARE)).value == "true":
        message = "OLM v1 does not pass OpenShift's HTTP_PROXY, HTTPS_PROXY and NO_PROXY to pods"
        yield _lost(claim, message, "Let the operator read the cluster's Proxy object itself.")


@rule
def the_operator_uses_no_object_of_v0(subject: Subject) -> Findings:
    rules = subject.policy_rules + items_of(subject.of_kind("Role", "ClusterRole"), "rules")
    granted = {
        name.text().partition("/")[0]: name
        for item in reversed(rules)
        if kinds.GROUP in item.texts("apiGroups")
        for name in item.each("resources")
    }
    if node := granted.get(kinds.OPERATOR_CONDITION.plural):
        yield _lost(
            node,
            "the operator may use its OperatorCondition, but OLM v1 creates none, does not set "
            "OPERATOR_CONDITION_NAME, and holds back no upgrade",
        )
    # An operator that has rights on Subscriptions too manages the CSVs of others.
    if (node := granted.get(kinds.CSV.plural)) and kinds.SUBSCRIPTION.plural not in granted:
        yield _lost(
            node, "the operator may read its ClusterServiceVersion, but OLM v1 creates none"
        )
    prefixes = tuple(f"{it.text('name')}-{it.text('version')}-" for it in subject.owned_crds)
    for role in (binding.at("roleRef", "name") for binding in subject.bindings):
        if role.text().startswith(prefixes) and not subject.named("ClusterRole", role.text()):
            message = f"OLM v1 creates no roles for an API, so {role.value} does not exist"
            yield _lost(role, message, "Add the ClusterRole to the bundle.")


@rule
def no_requirement_goes_unchecked(subject: Subject) -> Findings:
    remedy = "Tell users of the requirement, and let the operator check it when it starts."
    for item in map(Node.of, subject.bundle.metadata.dependencies):
        if item.get("type") == "olm.label":
            yield _lost(item, "OLM v1 ignores a dependency on a label", remedy)
    if apis := subject.csv.each("spec", "nativeAPIs"):
        yield _lost(apis[0], "OLM v1 does not check that the cluster has the nativeAPIs", remedy)
    target, least = subject.options.kubernetes, subject.min_kubernetes
    if target and least and (least.major, least.minor) > (target.major, target.minor):
        message = (
            f"the CSV needs Kubernetes {least}, but OLM v1 installs it on "
            f"{target.major}.{target.minor} all the same"
        )
        yield _lost(subject.csv.at("spec", "minKubeVersion"), message, remedy)


def _lost(node: Node, message: str, remedy: str = _DO_WITHOUT) -> Finding:
    return node.warning("v0-feature-missing", message, remedy)
