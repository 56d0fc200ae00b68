"""The manifests beside the CSV, and the metadata of them all."""

from olmkit.api import immutable, kinds, v1
from olmkit.lint.apiserver import metadata, objects
from olmkit.lint.node import as_findings
from olmkit.lint.subject import Findings, Rules, Subject, v0_only
from olmkit.objects import group_of

rule = Rules()

_CORE_KINDS = ("ConfigMap", "Secret", "Service", "ServiceAccount")
_INSTEAD = {
    "Deployment": "Move it to the CSV's spec.install.spec.deployments.",
    "ValidatingWebhookConfiguration": "Describe it in the CSV's spec.webhookdefinitions.",
    "MutatingWebhookConfiguration": "Describe it in the CSV's spec.webhookdefinitions.",
    "APIService": "Describe it in the CSV's spec.apiservicedefinitions.",
}


@rule
@v0_only
def kinds_are_supported(subject: Subject) -> Findings:
    for kind in (manifest.at("kind") for manifest in subject.extras):
        if kind.value not in kinds.SUPPORTED:
            remedy = _INSTEAD.get(kind.value, "Remove it, and let the operator create it.")
            message = f"OLM does not install a {kind.value} from a bundle"
            yield kind.error("kind-unsupported", message, remedy)


@rule
@v0_only
def core_kinds_are_in_the_core_group(subject: Subject) -> Findings:
    for manifest in subject.of_kind(*_CORE_KINDS):
        if group := group_of(manifest.text("apiVersion")):
            message = f"OLM ignores the API group {group}, and creates the core kind of that name"
            remedy = "If it is a sample, move it to alm-examples."
            yield manifest.at("apiVersion").warning("kind-unsupported", message, remedy)


@rule
@v0_only
def manifests_name_no_namespace(subject: Subject) -> Findings:
    for manifest in subject.crds + subject.extras:
        if (node := manifest.at("metadata", "namespace")).value:
            message = f"the manifest sets the namespace {node.value}, but OLM chooses the namespace"
            yield node.error("manifest-invalid", message, "Remove metadata.namespace.")


@rule
def the_api_server_accepts_each_manifest(subject: Subject) -> Findings:
    for manifest in subject.extras:
        if manifest.get("kind") in (v1.BUNDLE_KINDS if subject.is_v1 else kinds.SUPPORTED):
            is_beside_csv = manifest.get("kind") in kinds.NAMESPACED and not subject.is_v1
            name = subject.bundle.name if is_beside_csv else ""
            # v0 takes another project's Service or Secret for the core kind, and v1 does not.
            group = group_of(manifest.text("apiVersion"))
            is_foreign = subject.is_v1 and manifest.get("kind") in _CORE_KINDS and group
            errors = [] if is_foreign else list(objects.validate(manifest))
            errors += metadata.validate(manifest, bundle_name=name)
            yield from as_findings("manifest-invalid", errors, "Correct the manifest.")


@rule.grouped
@v0_only
def manifests_hold_nothing_from_a_cluster(subject: Subject) -> Findings:
    """These do not keep an object from being created."""
    for manifest in subject.crds + subject.extras:
        title = f"{manifest.text('kind')} {manifest.text('metadata', 'name')}"
        for conflict in immutable.changes(manifest.value, manifest.value):
            yield manifest.at(*conflict.path).warning(
                "manifest-not-repeatable",
                f"OLM cannot apply {title} a second time, as in an upgrade: it {conflict.text}",
                "Remove the field, so that the cluster chooses its value.",
            )
        for owner in manifest.each("metadata", "ownerReferences"):
            if owner.get("uid") and owner.get("kind") != kinds.CSV.name:
                yield owner.warning(
                    "manifest-not-repeatable",
                    f"{title} names its owner by a uid of another cluster, so the garbage "
                    "collector may delete it",
                    "Remove metadata.ownerReferences.",
                )
