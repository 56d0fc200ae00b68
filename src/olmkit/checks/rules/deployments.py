"""The operator's Deployments: the API server accepts them, and their pods can start."""

from collections.abc import Iterator
from dataclasses import replace

from olmkit.checks.apiserver import deployment as server
from olmkit.checks.apiserver import names
from olmkit.checks.node import Node, refused, repeated
from olmkit.checks.subject import Rules, Subject
from olmkit.findings import Finding

rule = Rules()

# OLM mounts these in every container of a Deployment that serves a webhook or an API.
_CERTIFICATES = {
    "apiservice-cert": "/apiserver.local.config/certificates",
    "webhook-cert": "/tmp/k8s-webhook-server/serving-certs",
}
_IN_EVERY_NAMESPACE = {
    ("ServiceAccount", "default"),
    ("ConfigMap", "kube-root-ca.crt"),
    ("ConfigMap", "openshift-service-ca.crt"),
}


@rule
def the_api_server_accepts_each_deployment(subject: Subject) -> Iterator[Finding]:
    for item in subject.deployments:
        refusals = [
            *names.SUBDOMAIN.check(item.at("name")),
            *names.labels(item.at("label")),
            *server.refusals(item.at("spec"), added_volumes=_certificates(subject, item)),
        ]
        yield from refused("deployment-rejected", refusals, "Correct the Deployment.")


@rule
def deployments_have_their_own_names(subject: Subject) -> Iterator[Finding]:
    for name in repeated(item.at("name") for item in subject.deployments):
        message = f"two Deployments are named {name.value}, so one overwrites the other"
        yield name.warning("csv-invalid", message, "Rename or remove one.")


@rule
def keyed_lists_repeat_nothing(subject: Subject) -> Iterator[Finding]:
    """A Deployment tolerates these repeats, but the CSV's own schema does not."""
    for pod in subject.pods:
        containers = server.containers(pod)
        named = [pod.each("imagePullSecrets"), *(item.each("env") for item in containers)]
        lists = [[item.at("name") for item in items] for items in named]
        lists += [list(map(_port_and_protocol, item.each("ports"))) for item in containers]
        repeats = ((key, f"repeats {key.value}") for keys in lists for key in repeated(keys))
        yield from refused("csv-invalid", repeats, "Remove one of them.")


def _port_and_protocol(port: Node) -> Node:
    return replace(port, value=f"{port.get('containerPort')}/{port.get('protocol') or 'TCP'}")


@rule
def accounts_are_created(subject: Subject) -> Iterator[Finding]:
    provided = _provided(subject)
    for pod in subject.pods:
        account = pod.at(
            "serviceAccountName" if pod.get("serviceAccountName") else "serviceAccount"
        )
        if account.value and ("ServiceAccount", account.value) not in provided:
            yield account.warning(
                "operator-pod-unready",
                f"the pods run as ServiceAccount {account.value}, which the bundle does not create",
                "Name it in the CSV's permissions or clusterPermissions, and OLM creates it.",
            )


@rule
def secrets_and_config_maps_are_provided(subject: Subject) -> Iterator[Finding]:
    known = _provided(subject)
    for item in subject.deployments:
        for kind, name in _needs(item.at("spec", "template", "spec"), _certificates(subject, item)):
            if name.value and (kind, name.value) not in known:
                known.add((kind, name.value))
                yield name.warning(
                    "operator-pod-unready",
                    f"the pods cannot start without {kind} {name.value}, which the bundle lacks",
                    "Add it to the bundle, mark it `optional: true`, or tell users to create it.",
                )


def _certificates(subject: Subject, item: Node) -> dict[str, str]:
    served = subject.webhooks + subject.owned_api_services
    return _CERTIFICATES if any(s.get("deploymentName") == item.get("name") for s in served) else {}


def _provided(subject: Subject) -> set[tuple[str, str]]:
    provided = {(node.text("kind"), node.text("metadata", "name")) for node in subject.extras}
    provided |= {("ServiceAccount", p.text("serviceAccountName")) for p in subject.permissions}
    for served in subject.webhooks + subject.owned_api_services:
        provided.add(("Secret", f"{served.text('deploymentName').replace('.', '-')}-service-cert"))
    for service in subject.of_kind("Service"):
        annotations = service.each("metadata", "annotations")
        issued = (node for node in annotations if node.key.endswith("/serving-cert-secret-name"))
        provided |= {("Secret", node.text()) for node in issued}  # by OpenShift
    return provided | _IN_EVERY_NAMESPACE


def _needs(pod: Node, certificates: dict[str, str]) -> Iterator[tuple[str, Node]]:
    """The Secrets and ConfigMaps that the kubelet waits for, which unmounted volumes are not."""
    containers = server.containers(pod)
    mounted = {
        mount.get("name")
        for container in containers
        for mount in container.each("volumeMounts")
        if mount.text("mountPath").rstrip("/") not in certificates.values()
    }
    sources = []
    for volume in pod.each("volumes"):
        if volume.get("name") in mounted and volume.get("name") not in certificates:
            sources += [volume.at("secret"), volume.at("configMap")]
    for container in containers:
        sources += [ref for variable in container.each("env") for ref in variable.each("valueFrom")]
        sources += [ref for source in container.each("envFrom") for ref in source.each()]
    for source in sources:
        if source.key.startswith(("secret", "configMap")) and not source.get("optional"):
            kind = "Secret" if source.key.startswith("secret") else "ConfigMap"
            yield kind, source.at("secretName" if source.key == "secret" else "name")
