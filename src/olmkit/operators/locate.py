"""Giving findings from a cluster the file and line of the manifest that they are about."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from olmkit.api import csv as csvs
from olmkit.bundle.model import CSV_KIND, Bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.ids import FindingId
from olmkit.objects import dig, name_of
from olmkit.yamlio import Document

Path = tuple[str | int, ...]

_ABOUT_A_MANIFEST = ("crd-rejected", "crd-upgrade-unsafe", "bundle-api-missing", "bundle-invalid")
_ABOUT_A_DEPLOYMENT: dict[str, Path] = {
    "immutable-selector": ("spec", "selector"),
    "operator-pod-unready": ("spec", "template", "spec"),
}
_ABOUT_THE_CSV: dict[str, Path] = {
    "api-owner-conflict": ("spec", "customresourcedefinitions", "owned"),
    "csv-requirements-not-met": ("spec",),
    "install-mode-unsupported": ("spec", "installModes"),
    "no-upgrade-edge": ("spec", "replaces"),
}
_FIELD = re.compile(r"(?<![\w.-])(?:spec|metadata)(?:\.[\w$-]+|\[[^\]\s]+\])+(?=: )")


@contextmanager
def blaming(bundles: Sequence[Bundle]) -> Iterator[None]:
    """Locate the findings of a failure. Where bundles share a manifest's name, the first wins."""
    try:
        yield
    except OlmkitError as error:
        error.findings = tuple(locate(finding, bundles) for finding in error.findings)
        raise


def locate(finding: Finding, bundles: Sequence[Bundle]) -> Finding:
    text = "\n".join([finding.object or "", finding.message, *finding.evidence])
    if not finding.file:
        for bundle in sorted(bundles, key=lambda bundle: not _mentions(text, bundle.name)):
            if found := _place(finding, text, bundle):
                manifest, path = found
                return replace(finding, file=manifest.file, line=manifest.line_of(*path))
    return finding


def _place(finding: Finding, text: str, bundle: Bundle) -> tuple[Document, Path] | None:
    kind, name = (finding.object.kind, finding.object.name) if finding.object else ("", "")
    named = bundle.find(kind, name)
    if finding.id in _ABOUT_A_MANIFEST:
        manifest = (
            named if named and kind != CSV_KIND else _mentioned(text, bundle, finding.id) or named
        )
        return (manifest, _field(text, manifest)) if manifest else None
    if finding.id in _ABOUT_A_DEPLOYMENT:
        for index, deployment in enumerate(csvs.deployments(bundle.csv)):
            if deployment.get("name", "") in text:
                inside = ("spec", "install", "spec", "deployments", index)
                return bundle.csv_document, inside + _ABOUT_A_DEPLOYMENT[finding.id]
    if finding.id in _ABOUT_THE_CSV and (named or kind != CSV_KIND):
        path = (
            ("spec", "minKubeVersion") if "minKubeVersion" in text else _ABOUT_THE_CSV[finding.id]
        )
        return bundle.csv_document, path
    return (named, _field(text, named)) if named else None


def _mentioned(text: str, bundle: Bundle, id_: FindingId) -> Document | None:
    """The manifest that a message names. Names repeat across kinds, so the kind counts too."""

    def evidence(manifest: Document) -> tuple[bool, bool]:
        return _mentions(text, name_of(manifest.value)), _mentions(text, manifest.value["kind"])

    others = [manifest for manifest in bundle.manifests if manifest.value["kind"] != CSV_KIND]
    best = max(others, key=evidence, default=None)
    by_name, by_kind = evidence(best) if best else (False, False)
    return best if by_name or (by_kind and id_ == "bundle-api-missing") else None


def _mentions(text: str, name: str) -> bool:
    return bool(name and re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", text))


def _field(text: str, manifest: Document) -> Path:
    """The first field that an API server's complaint names."""
    match = _FIELD.search(text)
    if not match:
        return ("apiVersion",) if re.search("serve|no matches|not find", text) else ()
    words = re.findall(r"(?<=\[)[^\]]+|[\w$-]+", match[0])
    path = tuple(int(word) if word.isdecimal() else word for word in words)
    # The server speaks of a schema that all versions share as v1beta1 did.
    if path[:2] == ("spec", "validation") and not dig(manifest.value, "spec", "validation"):
        return ("spec", "versions", 0, "schema", *path[2:])
    return path
