"""What the operator's pods read from the cluster: accounts, Secrets, ConfigMaps and claims."""

from collections.abc import Iterator
from typing import NamedTuple

from olmkit.api import keys
from olmkit.findings import Finding
from olmkit.lint.apiserver.deployment import containers
from olmkit.lint.node import Node, abridged, grouped
from olmkit.lint.subject import Rules, Subject

rule = Rules()

# OLM mounts these in every container of a Deployment that serves a webhook or an API.
_CERTIFICATES = {
    "apiservice-cert": "/apiserver.local.config/certificates",
    "webhook-cert": "/tmp/k8s-webhook-server/serving-certs",
}
_CERTIFICATE_KEYS = {"tls.crt", "tls.key", "olmCAKey"}
_ON_EVERY_CLUSTER = {
    ("ServiceAccount", "default"),
    ("ConfigMap", "kube-root-ca.crt"),
    ("ConfigMap", "openshift-service-ca.crt"),
    ("PriorityClass", "system-cluster-critical"),
    ("PriorityClass", "system-node-critical"),
}
_KINDS = {
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef"), "Secret"),
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), "ConfigMap"),
}
_ADDED_BY_OLM = (keys.TARGET_NAMESPACES, keys.OPERATOR_NAMESPACE, keys.OPERATOR_GROUP)


class _Input(NamedTuple):
    """A pod's reference to a Secret or a ConfigMap."""

    source: Node

    @property
    def kind(self) -> str:
        return _KINDS[self.source.key]

    @property
    def name(self) -> Node:
        return self.source.at("secretName" if self.source.get("secretName") else "name")

    @property
    def keys(self) -> list[Node]:
        holders = (self.source, *self.source.each("items"))
        return [holder.at("key") for holder in holders if holder.text("key")]


def certificate_mounts(subject: Subject, deployment: Node) -> dict[str, str]:
    """The volumes that OLM adds to this item of the CSV's Deployments, and their paths."""
    served = subject.webhooks + subject.owned_api_services
    serves = any(item.get("deploymentName") == deployment.get("name") for item in served)
    return _CERTIFICATES if serves else {}


def account_of(pod: Node) -> Node:
    """The field that names the pod's account. `serviceAccount` is its deprecated spelling."""
    is_deprecated = pod.get("serviceAccount") and not pod.get("serviceAccountName")
    return pod.at("serviceAccount" if is_deprecated else "serviceAccountName")


@rule
def accounts_are_created(subject: Subject) -> Iterator[Finding]:
    provided = _provided(subject)
    for account in map(account_of, subject.pods):
        if account.value and ("ServiceAccount", account.value) not in provided:
            yield account.warning(
                "operator-pod-unready",
                f"the pods run as ServiceAccount {account.value}, which the bundle does not create",
                "Name it in the CSV's permissions or clusterPermissions, and OLM creates it.",
            )


@rule
def inputs_are_provided(subject: Subject) -> Iterator[Finding]:
    known = _provided(subject)
    for item in subject.deployments:
        for kind, name, remedy in _needs(subject, item):
            if name.text() and (kind, name.value) not in known:
                known.add((kind, name.value))
                message = (
                    f"the pods cannot start without {kind} {name.value}, which the bundle lacks"
                )
                yield name.warning("operator-pod-unready", message, remedy)


def _needs(subject: Subject, deployment: Node) -> Iterator[tuple[str, Node, str]]:
    """The kind and name of each object that the pod waits for, and what to do without it."""
    pod, tell = deployment.at("spec", "template", "spec"), "tell users to create it."
    for item in _required_inputs(subject, deployment):
        yield item.kind, item.name, f"Add it to the bundle, mark it `optional: true`, or {tell}"
    for volume in pod.each("volumes"):
        claim = volume.at("persistentVolumeClaim", "claimName")
        yield "PersistentVolumeClaim", claim, f"Use an emptyDir or ephemeral volume, or {tell}"
    yield "PriorityClass", pod.at("priorityClassName"), f"Add it to the bundle, or {tell}"
    yield "RuntimeClass", pod.at("runtimeClassName"), f"Remove runtimeClassName, or {tell}"


@rule
def keys_exist(subject: Subject) -> Iterator[Finding]:
    for deployment in subject.deployments:
        for item in _required_inputs(subject, deployment):
            if (held := _keys_of(subject, item)) is None:
                continue
            for key in (key for key in item.keys if key.value not in held):
                yield key.error(
                    "pod-key-missing",
                    f"the pods cannot start without the key {key.value}, which {item.kind} "
                    f"{item.name.value} lacks",
                    "Correct the key, add it, or mark the reference `optional: true`.",
                    abridged([f"it has the key {name}" for name in sorted(held)]),
                )


@rule
def sub_paths_exist(subject: Subject) -> Iterator[Finding]:
    for pod in subject.pods:
        files = {volume.get("name"): _files_of(subject, volume) for volume in pod.each("volumes")}
        for mount in (mount for item in containers(pod) for mount in item.each("volumeMounts")):
            held, path = files.get(mount.get("name")), mount.text("subPath").removeprefix("./")
            if held is not None and path.partition("/")[0] not in {"", ".", *held}:
                yield mount.at("subPath").warning(
                    "pod-key-missing",
                    f"volume {mount.text('name')} has no file {path}, so the container finds an "
                    f"empty folder at {mount.text('mountPath')}",
                    "Correct subPath.",
                    abridged([f"it has {name}" for name in sorted(held)]),
                )


def _files_of(subject: Subject, volume: Node) -> set[str] | None:
    """The names at the top of a Secret or ConfigMap volume, if they are known."""
    for source in (item for item in volume.each() if item.key in _KINDS):
        if items := source.each("items"):
            return {item.text("path").removeprefix("./").partition("/")[0] for item in items}
        return _keys_of(subject, _Input(source))
    return None


@rule
def annotations_of_olm_are_spelt_right(subject: Subject) -> Iterator[Finding]:
    """A variable that reads a missing annotation is empty, which means every namespace."""
    for item in subject.deployments:
        template = item.at("spec", "template")
        held = template.each("metadata", "annotations") + subject.annotations.each()
        known = {*_ADDED_BY_OLM, *(annotation.key for annotation in held)}
        paths = (
            variable.at("valueFrom", "fieldRef", "fieldPath")
            for container in containers(template.at("spec"))
            for variable in container.each("env")
        )
        yield from grouped(
            path.warning(
                "variable-undefined",
                f"the pods have no annotation {name}, so the variable that reads it is empty",
                f"OLM sets {', '.join(_ADDED_BY_OLM)}.",
            )
            for path in paths
            if (name := path.text().removeprefix("metadata.annotations['").removesuffix("']"))
            if name.lower().startswith("olm.") and name not in known
        )


def _provided(subject: Subject) -> set[tuple[str, str]]:
    provided = {(node.text("kind"), node.text("metadata", "name")) for node in subject.extras}
    provided |= {("ServiceAccount", p.text("serviceAccountName")) for p in subject.permissions}
    provided |= {("Secret", name) for name in _certificate_secrets(subject)}
    for service in subject.of_kind("Service"):
        annotations = service.each("metadata", "annotations")
        issued = (node for node in annotations if node.key.endswith("/serving-cert-secret-name"))
        provided |= {("Secret", node.text()) for node in issued}  # by OpenShift
    return provided | _ON_EVERY_CLUSTER


def _certificate_secrets(subject: Subject) -> set[str]:
    served = subject.webhooks + subject.owned_api_services
    return {f"{item.text('deploymentName')}-service-cert" for item in served}


def _required_inputs(subject: Subject, deployment: Node) -> Iterator[_Input]:
    """The Secrets and ConfigMaps that the kubelet waits for, which unmounted volumes are not."""
    pod = deployment.at("spec", "template", "spec")
    certificates = certificate_mounts(subject, deployment)
    mounted = {
        mount.get("name")
        for container in containers(pod)
        for mount in container.each("volumeMounts")
        if "initContainers" in mount.path  # OLM replaces no mount of theirs
        or mount.text("mountPath").rstrip("/") not in certificates.values()
    }
    holders = []
    for volume in pod.each("volumes"):
        if volume.get("name") in mounted and volume.get("name") not in certificates:
            holders += [volume, *volume.each("projected", "sources")]
    for container in containers(pod):
        holders += [variable.at("valueFrom") for variable in container.each("env")]
        holders += container.each("envFrom")
    for source in (source for holder in holders for source in holder.each()):
        if source.key in _KINDS and not source.get("optional"):
            yield _Input(source)


def _keys_of(subject: Subject, item: _Input) -> set[str] | None:
    """The keys that the reference can read, or None if the bundle does not decide them."""
    if item.kind == "Secret" and item.name.text() in _certificate_secrets(subject):
        return _CERTIFICATE_KEYS
    manifest = subject.named(item.kind, item.name.text())
    if manifest is None or _is_filled_later(manifest):
        return None
    fields = ["data", "stringData"]
    if item.source.key != "configMapKeyRef":  # a variable cannot read binaryData
        fields.append("binaryData")
    return {entry.key for field in fields for entry in manifest.each(field)}


def _is_filled_later(manifest: Node) -> bool:
    """Whether the object asks a controller for a token, a CA bundle or generated values."""
    marks = manifest.each("metadata", "annotations") + manifest.each("metadata", "labels")
    requests = ("inject", "generat", "replicat", "reflect")
    return manifest.get("type") == "kubernetes.io/service-account-token" or any(
        word in mark.key for mark in marks for word in requests
    )
