"""The operator's Deployments: the API server accepts them, and they run a pod."""

from collections.abc import Iterator
from dataclasses import replace

from olmkit.findings import Finding
from olmkit.lint.apiserver import deployment as server
from olmkit.lint.apiserver import names
from olmkit.lint.node import Node, as_findings, repeated
from olmkit.lint.rules.inputs import certificate_mounts
from olmkit.lint.subject import Rules, Subject

rule = Rules()


@rule
def the_api_server_accepts_each_deployment(subject: Subject) -> Iterator[Finding]:
    for item in subject.deployments:
        errors = [
            *names.SUBDOMAIN.check(item.at("name")),
            *names.labels(item.at("label")),
            *server.validate(item.at("spec"), added_volumes=certificate_mounts(subject, item)),
        ]
        yield from as_findings("deployment-rejected", errors, "Correct the Deployment.")


@rule
def deployments_have_their_own_names(subject: Subject) -> Iterator[Finding]:
    for name in repeated(item.at("name") for item in subject.deployments):
        message = f"two Deployments are named {name.value}, so one overwrites the other"
        yield name.warning("csv-invalid", message, "Rename or remove one of them.")


@rule
def keyed_lists_repeat_nothing(subject: Subject) -> Iterator[Finding]:
    """A Deployment may have these duplicates, but the CSV's own schema rejects them."""
    for pod in subject.pods:
        containers = server.containers(pod)
        named = [pod.each("imagePullSecrets"), *(item.each("env") for item in containers)]
        lists = [[item.at("name") for item in items] for items in named]
        lists += [list(map(_port_and_protocol, item.each("ports"))) for item in containers]
        repeats = ((key, f"repeats {key.value}") for keys in lists for key in repeated(keys))
        yield from as_findings("csv-invalid", repeats, "Remove one of them.")


def _port_and_protocol(port: Node) -> Node:
    return replace(port, value=f"{port.get('containerPort')}/{port.get('protocol') or 'TCP'}")


@rule
def some_deployment_has_replicas(subject: Subject) -> Iterator[Finding]:
    counts = [item.at("spec", "replicas") for item in subject.deployments]
    if counts and all(count.value == 0 for count in counts):
        message = "every Deployment has 0 replicas, so OLM reports success while nothing runs"
        yield counts[0].warning("deployment-scaled-to-zero", message, "Set replicas to 1.")
