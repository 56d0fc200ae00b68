"""The manifests beside the CSV, and the size of them all."""

import zlib

from olmkit.api import kinds
from olmkit.lint.apiserver import names
from olmkit.lint.node import FieldErrors, Node, as_findings
from olmkit.lint.subject import Findings, Rules, Subject
from olmkit.objects import group_of

rule = Rules()

_CONFIG_MAP_BYTES = 1 << 20
_NEARLY_FULL = 0.85
_NAMES = {"Service": names.IDENTIFIER} | dict.fromkeys(
    ("ConfigMap", "Secret", "ServiceAccount", "PriorityClass", "NetworkPolicy"), names.SUBDOMAIN
)
_INSTEAD = {
    "Deployment": "Move it to the CSV's spec.install.spec.deployments.",
    "ValidatingWebhookConfiguration": "Describe it in the CSV's spec.webhookdefinitions.",
    "MutatingWebhookConfiguration": "Describe it in the CSV's spec.webhookdefinitions.",
    "APIService": "Describe it in the CSV's spec.apiservicedefinitions.",
}


@rule
def kinds_are_supported(subject: Subject) -> Findings:
    for kind in (manifest.at("kind") for manifest in subject.extras):
        if kind.value not in kinds.SUPPORTED:
            remedy = _INSTEAD.get(kind.value, "Remove it, and let the operator create it.")
            message = f"OLM does not install a {kind.value} from a bundle"
            yield kind.error("kind-unsupported", message, remedy)


@rule
def core_kinds_are_in_the_core_group(subject: Subject) -> Findings:
    for manifest in subject.of_kind("ConfigMap", "Secret", "Service", "ServiceAccount"):
        if group := group_of(manifest.text("apiVersion")):
            message = f"OLM ignores the API group {group}, and creates the core kind of that name"
            remedy = "If it is a sample, move it to alm-examples."
            yield manifest.at("apiVersion").warning("kind-unsupported", message, remedy)


@rule
def manifests_name_no_namespace(subject: Subject) -> Findings:
    for manifest in subject.crds + subject.extras:
        if (node := manifest.at("metadata", "namespace")).value:
            message = f"the manifest sets the namespace {node.value}, but OLM chooses the namespace"
            yield node.error("manifest-invalid", message, "Remove metadata.namespace.")


@rule
def the_api_server_accepts_each_manifest(subject: Subject) -> Findings:
    for manifest in subject.extras:
        if manifest.get("kind") in kinds.SUPPORTED:
            yield from as_findings("manifest-invalid", _errors(manifest), "Correct the manifest.")


def _errors(manifest: Node) -> FieldErrors:
    name = manifest.at("metadata", "name")
    syntax = _NAMES.get(manifest.text("kind"))
    yield from syntax.check(name) if syntax else names.required(name)
    yield from names.metadata(manifest.at("metadata"))
    if manifest.get("kind") == "Service":
        yield from _service_errors(manifest.at("spec"))


def _service_errors(spec: Node) -> FieldErrors:
    ports = spec.each("ports")
    if not ports and spec.get("type") != "ExternalName" and spec.get("clusterIP") != "None":
        yield spec.at("ports"), "is required"
    for port in ports:
        yield from names.LABEL.check(port.at("name"), optional=len(ports) == 1)
        yield from names.port(port.at("port"))
        yield from names.one_of(port.at("protocol"), ("TCP", "UDP", "SCTP"))
        yield from names.port(port.at("targetPort"), optional=True)


@rule
def the_bundle_fits_a_config_map(subject: Subject) -> Findings:
    """OLM unpacks a bundle image into one ConfigMap, each file gzipped and then in base64."""
    sources = [document.source for document in subject.bundle.manifests]
    texts = [source.text.encode(errors="replace") for source in sources if source]
    if sum(map(len, texts)) * 4 / 3 < _CONFIG_MAP_BYTES * _NEARLY_FULL:
        return
    size = sum(len(zlib.compress(text, wbits=31)) for text in texts) * 4 // 3
    if size > _CONFIG_MAP_BYTES * _NEARLY_FULL:
        yield subject.csv.finding(
            "bundle-too-large",
            "error" if size > _CONFIG_MAP_BYTES else "warning",
            f"the manifests compress to {size >> 10} KiB, and OLM's limit is 1024 KiB",
            "Shorten the CRDs' descriptions (controller-gen's crd:maxDescLen), or shrink the icon.",
        )
