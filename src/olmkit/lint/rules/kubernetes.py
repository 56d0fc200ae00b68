"""The Kubernetes versions that the bundle can be installed on."""

from collections.abc import Iterator
from typing import NamedTuple

from olmkit.api.removals import is_rewritten, removed_in
from olmkit.bundle.model import CRD_KIND
from olmkit.findings import FindingId, abridged
from olmkit.lint.node import Node
from olmkit.lint.subject import Findings, Rules, Subject, v0_only
from olmkit.semver import Version

rule = Rules()

_OLDEST_FOR_V1 = Version(1, 30, 0)  # its manifest holds a ValidatingAdmissionPolicy in v1
MIGRATE = "Use a newer API: https://kubernetes.io/docs/reference/using-api/deprecation-guide/"


class Removal(NamedTuple):
    """A kind that the bundle holds in an API version which Kubernetes has removed."""

    kind: str
    minor: int
    is_reached: bool
    """Whether the target version, or the CSV's minKubeVersion, no longer serves it."""
    is_rewritten: bool
    """OLM v0 creates RBAC as v1, whatever the manifest says."""
    message: str
    nodes: list[Node]


@rule
@v0_only
def minimum_version_is_stated_and_met(subject: Subject) -> Findings:
    node = subject.csv.at("spec", "minKubeVersion")
    remedy = "Set it to the oldest version that you test on, such as 1.28.0."
    if not node.text().strip():
        message = "spec.minKubeVersion is not set, so OLM installs on any Kubernetes version"
        yield node.warning("min-kube-version-missing", message, remedy)
        return
    try:
        Version.parse(node.value)
    except ValueError as error:
        yield node.error("csv-invalid", f"spec.minKubeVersion: {error}", remedy)
    target, minimum = subject.options.kubernetes, subject.min_kubernetes
    if target and minimum and (minimum.major, minimum.minor) > (target.major, target.minor):
        yield node.error(
            "csv-requirements-not-met",
            f"the CSV needs Kubernetes {minimum}, and the target is {target.major}.{target.minor}",
            "Use a newer cluster, or lower spec.minKubeVersion.",
        )


@rule
def apis_are_still_served(subject: Subject) -> Findings:
    for removal in removals(subject):
        first, *others = removal.nodes
        if removal.is_reached and not removal.is_rewritten:
            id_: FindingId = "crd-rejected" if removal.kind == CRD_KIND else "bundle-api-missing"
            yield from (node.error(id_, removal.message, MIGRATE) for node in removal.nodes)
        else:
            files = [f"also {node.document.file}" for node in others]
            yield first.warning("api-removed", removal.message, MIGRATE, abridged(files))


@rule
@v0_only
def native_apis_are_still_served(subject: Subject) -> Findings:
    for api in subject.csv.each("spec", "nativeAPIs"):
        api_version = f"{api.text('group')}/{api.text('version')}"
        if minor := removed_in(api_version, api.text("kind")):
            message = f"the CSV requires {api_version} {api.text('kind')}, removed in 1.{minor}"
            remedy = "Require the API's current version."
            if _is_reached(subject, minor):
                yield api.error("csv-requirements-not-met", message, remedy)
            else:
                yield api.warning("api-removed", message, remedy)


def removals(subject: Subject) -> Iterator[Removal]:
    alike: dict[tuple[str, str], list[Node]] = {}
    for manifest in subject.manifests:
        key = manifest.text("apiVersion"), manifest.text("kind")
        alike.setdefault(key, []).append(manifest.at("apiVersion"))
    for (api_version, kind), nodes in alike.items():
        if minor := removed_in(api_version, kind):
            message = f"{api_version} {kind} was removed in Kubernetes 1.{minor}"
            rewritten = is_rewritten(api_version, subject.options.olm)
            yield Removal(kind, minor, _is_reached(subject, minor), rewritten, message, nodes)


def _is_reached(subject: Subject, minor: int) -> bool:
    oldest = _OLDEST_FOR_V1 if subject.is_v1 else subject.min_kubernetes
    versions = filter(None, (subject.options.kubernetes, oldest))
    return any((version.major, version.minor) >= (1, minor) for version in versions)
