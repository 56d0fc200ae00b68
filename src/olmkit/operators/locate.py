"""Giving findings from a cluster the file and line of the manifest that they are about."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from olmkit.api import csv as csvs
from olmkit.bundle.model import CSV_KIND, Bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.kinds import DEPLOYMENT
from olmkit.objects import Ref, dig
from olmkit.yamlio import Document

Path = tuple[str | int, ...]

_ABOUT_A_MANIFEST = ("crd-rejected", "crd-upgrade-unsafe", "bundle-api-missing", "bundle-invalid")
_ABOUT_A_DEPLOYMENT: dict[str, Path] = {
    "immutable-selector": ("spec", "selector"),
    "deployment-rejected": ("spec",),
    "operator-pod-unready": ("spec", "template", "spec"),
}
_ABOUT_THE_CSV: dict[str, Path] = {
    "api-owner-conflict": ("spec", "customresourcedefinitions", "owned"),
    "csv-requirements-not-met": ("spec",),
    "install-mode-unsupported": ("spec", "installModes"),
    "crd-removed": ("spec", "customresourcedefinitions", "owned"),
    "no-upgrade-edge": ("spec", "replaces"),
}
_NOT_SERVED = re.compile(r"\bserved?\b|no matches|not find|apiextensions.k8s.io/v1beta1")
_FIELD = re.compile(r"(?<![\w.-])(?:spec|metadata)(?:\.[\w$-]+|\[[^\]\s]+\])+(?=: )")


@contextmanager
def locating(bundles: Sequence[Bundle]) -> Iterator[None]:
    """Locate the findings of a failure. Where bundles share a manifest's name, the first wins."""
    try:
        yield
    except OlmkitError as error:
        error.findings = tuple(locate(finding, bundles) for finding in error.findings)
        raise


def locate(finding: Finding, bundles: Sequence[Bundle]) -> Finding:
    """The finding with a file and a line, if one of the bundles has what it refers to."""
    references = [*filter(None, [finding.object]), *finding.related]
    named = [it.name for it in references if it.kind == CSV_KIND]
    ranked = [bundle for name in named for bundle in bundles if bundle.name == name]
    for bundle in () if finding.file else (*ranked, *bundles):
        if found := _place(finding, references, bundle):
            manifest, path = found
            return replace(finding, file=manifest.file, line=manifest.line_of(*path))
    return finding


def _place(
    finding: Finding, references: Sequence[Ref], bundle: Bundle
) -> tuple[Document, Path] | None:
    kind, name = (finding.object.kind, finding.object.name) if finding.object else ("", "")
    manifest = bundle.find(kind, name)
    if finding.id in _ABOUT_A_MANIFEST:
        others = (bundle.find(it.kind, it.name) for it in references if it.kind != CSV_KIND)
        manifest = next(filter(None, others), manifest)
    if finding.id in _ABOUT_A_DEPLOYMENT:
        named = [it.name for it in references if it.kind == DEPLOYMENT.name]
        for index, deployment in enumerate(csvs.deployments(bundle.csv)):
            if deployment.get("name") in named:
                inside = ("spec", "install", "spec", "deployments", index)
                return bundle.csv_document, inside + _ABOUT_A_DEPLOYMENT[finding.id]
    if finding.id in _ABOUT_THE_CSV and (manifest or kind != CSV_KIND):
        return bundle.csv_document, finding.field or _ABOUT_THE_CSV[finding.id]
    return (manifest, finding.field or _field(finding, manifest)) if manifest else None


def _field(finding: Finding, manifest: Document) -> Path:
    """The first field that the API server's text in the evidence names."""
    text = "\n".join(finding.evidence)
    match = _FIELD.search(text)
    if not match:
        is_unserved = finding.id == "bundle-api-missing" or _NOT_SERVED.search(text)
        return ("apiVersion",) if is_unserved else ()
    words = re.findall(r"(?<=\[)[^\]]+|[\w$-]+", match[0])
    path = tuple(int(word) if word.isdecimal() else word for word in words)
    # The server names a schema that all versions share by its v1beta1 path.
    if path[:2] == ("spec", "validation") and not dig(manifest.value, "spec", "validation"):
        return ("spec", "versions", 0, "schema", *path[2:])
    return path
