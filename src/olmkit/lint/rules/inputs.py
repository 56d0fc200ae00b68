"""What the operator's pods read from the cluster: accounts, Secrets, ConfigMaps and claims."""

from collections.abc import Iterator, Mapping

from olmkit.api import keys, pods, v1
from olmkit.api.csv import CERTIFICATE_MOUNTS, secret_name
from olmkit.findings import abridged
from olmkit.lint.apiserver.deployment import containers, pod_of
from olmkit.lint.node import Node, grouped, items_of
from olmkit.lint.subject import Findings, Rules, Subject

rule = Rules()

_CERTIFICATE_KEYS = {"tls.crt", "tls.key"}
_ON_EVERY_CLUSTER = {("ServiceAccount", "default"), ("ConfigMap", "openshift-service-ca.crt")}
# For each kind that a pod may wait for, how the bundle can do without the user's help.
_ALTERNATIVES = {
    "Secret": "Add it to the bundle, mark it `optional: true`",
    "ConfigMap": "Add it to the bundle, mark it `optional: true`",
    "PersistentVolumeClaim": "Use an emptyDir or ephemeral volume",
    "PriorityClass": "Add it to the bundle",
    "RuntimeClass": "Remove runtimeClassName",
}
ADDED_BY_OLM = (keys.TARGET_NAMESPACES, keys.OPERATOR_NAMESPACE, keys.OPERATOR_GROUP)


def certificate_mounts(subject: Subject, deployment: Node) -> Mapping[str, str]:
    """The volumes that OLM adds to this item of the CSV's Deployments, and their paths."""
    return CERTIFICATE_MOUNTS if subject.served_by(deployment) else {}


@rule
def accounts_are_created(subject: Subject) -> Findings:
    provided = _provided(subject)
    for account in (pod.at(pods.account_field(pod.value)) for pod in subject.pods):
        if account.value and ("ServiceAccount", account.value) not in provided:
            yield account.warning(
                "operator-pod-unready",
                f"the pods run as ServiceAccount {account.value}, which the bundle does not create",
                "List the account in the CSV's permissions, so that OLM creates it.",
            )


@rule
def inputs_and_their_keys_are_provided(subject: Subject) -> Findings:
    known = _provided(subject)
    for pod, item in _inputs(subject):
        if item.kind in _ALTERNATIVES and (item.kind, item.name) not in known:
            known.add((item.kind, item.name))
            yield pod.at(*item.path).warning(
                "operator-pod-unready",
                f"the pods cannot start without {item.kind} {item.name}, which the bundle lacks",
                f"{_ALTERNATIVES[item.kind]}, or tell users to create it.",
            )
        present = _keys_of(subject, item)
        for key, path in item.keys.items():
            if present is not None and key not in present:
                yield pod.at(*path).error(
                    "pod-key-missing",
                    f"the pods cannot start, because {item.kind} {item.name} has no key {key}",
                    "Correct the key, add it, or mark the reference `optional: true`.",
                    abridged(f"it has the key {name}" for name in sorted(present)),
                )


@rule
def sub_paths_exist(subject: Subject) -> Findings:
    for pod in subject.pods:
        files = {volume.get("name"): _files_of(subject, volume) for volume in pod.each("volumes")}
        for mount in items_of(containers(pod), "volumeMounts"):
            held, path = files.get(mount.get("name")), mount.text("subPath").removeprefix("./")
            if held is not None and path.partition("/")[0] not in {"", ".", *held}:
                yield mount.at("subPath").warning(
                    "pod-key-missing",
                    f"volume {mount.text('name')} has no file {path}, so the container finds an "
                    f"empty folder at {mount.text('mountPath')}",
                    "Set subPath to the name of one of the volume's files.",
                    abridged([f"it has {name}" for name in sorted(held)]),
                )


def _files_of(subject: Subject, volume: Node) -> set[str] | None:
    """The names at the top of a Secret or ConfigMap volume, if they are known."""
    for source in pods.references(volume.value):
        if items := volume.each(source.path[0], "items"):
            return {item.text("path").removeprefix("./").partition("/")[0] for item in items}
        return _keys_of(subject, source)
    return None


@rule
def annotations_of_olm_are_spelt_right(subject: Subject) -> Findings:
    """A variable that reads a missing annotation is empty, which means every namespace."""
    for deployment in subject.deployments:
        yield from grouped(_missing_annotations(subject, deployment))


def _missing_annotations(subject: Subject, deployment: Node) -> Findings:
    own = deployment.each("spec", "template", "metadata", "annotations")
    known = {*ADDED_BY_OLM, *(annotation.key for annotation in own + subject.annotations.each())}
    for variable in items_of(containers(pod_of(deployment)), "env"):
        path = variable.at("valueFrom", "fieldRef", "fieldPath")
        name = path.text().removeprefix("metadata.annotations['").removesuffix("']")
        if name.lower().startswith("olm.") and name not in known:
            message = f"the pods have no annotation {name}, so the variable that reads it is empty"
            remedy = f"Read one of the annotations that OLM sets: {', '.join(ADDED_BY_OLM)}."
            yield path.warning("variable-undefined", message, remedy)


def _inputs(subject: Subject) -> Iterator[tuple[Node, pods.Input]]:
    for deployment in subject.deployments:
        pod, mounts = pod_of(deployment), certificate_mounts(subject, deployment)
        yield from ((pod, item) for item in pods.inputs(pod.value, mounts))


def _provided(subject: Subject) -> set[tuple[str, str]]:
    provided = {(node.text("kind"), node.text("metadata", "name")) for node in subject.extras}
    provided |= {("ServiceAccount", p.text("serviceAccountName")) for p in subject.permissions}
    provided |= {("Secret", name) for name in _certificate_secrets(subject)}
    for annotation in items_of(subject.of_kind("Service"), "metadata", "annotations"):
        if annotation.key.endswith("/serving-cert-secret-name"):  # OpenShift creates this Secret
            provided.add(("Secret", annotation.text()))
    if subject.options.openshift:
        provided.add(("PriorityClass", "openshift-user-critical"))
    return provided | _ON_EVERY_CLUSTER


def _certificate_secrets(subject: Subject) -> set[str]:
    name = v1.secret_name if subject.is_v1 else secret_name
    return {name(item.text("deploymentName")) for item in subject.served}


def _keys_of(subject: Subject, item: pods.Input) -> set[str] | None:
    """The keys that the reference can read, or None if the bundle does not decide them."""
    if item.kind == "Secret" and item.name in _certificate_secrets(subject):
        return _CERTIFICATE_KEYS | {"ca.crt" if subject.is_v1 else "olmCAKey"}
    manifest = subject.named(item.kind, item.name)
    if manifest is None or _is_filled_later(manifest):
        return None
    return item.readable_keys(manifest.value)


def _is_filled_later(manifest: Node) -> bool:
    """Whether the object asks a controller for a token, a CA bundle or generated values."""
    marks = manifest.each("metadata", "annotations") + manifest.each("metadata", "labels")
    requests = ("inject", "generat", "replicat", "reflect")
    is_token = manifest.get("type") == "kubernetes.io/service-account-token"
    return is_token or any(word in mark.key for mark in marks for word in requests)
