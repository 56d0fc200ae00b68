"""A bundle's annotations and Dockerfile, changed no more than the new annotations need."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

from olmkit import files, yamlio
from olmkit.bundle.generate import dockerfile
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.yamlio import Document, splice


def annotations_file(
    folder: Path, labels: Mapping[str, str], existing: Document | None
) -> dict[Path, str]:
    """An existing file keeps its name, its comments and its other keys."""
    if existing is None or existing.source is None:
        return {folder / "metadata/annotations.yaml": yamlio.dump({"annotations": dict(labels)})}
    path = Path(existing.file)
    text = yamlio.decode(files.read(path), file=str(path))
    text += "" if text.endswith("\n") else "\n"
    first, *others = yamlio.parse(text, file=str(path))
    wanted = first.value | {"annotations": dict(labels)}
    node = first.source.roots[first.position] if first.source else None
    if node and splice.is_block(node):
        edited = splice.applied(text, splice.splices(text, node, first.value, wanted))
        if yamlio.parse(edited, file=str(path))[0].value == wanted:
            return {path: edited}
    if others or splice.comments(text):
        cause = "cannot be updated without dropping its comments; write it in plain block style"
        raise InputError(cause, file=path)
    return {path: json.dumps(wanted, indent=2) + "\n" if first.is_json else yamlio.dump(wanted)}


def dockerfile_for(
    folder: Path, project: Path, labels: Mapping[str, str], generated: Collection[str]
) -> tuple[dict[Path, str], list[Finding]]:
    """The project's Dockerfile or, if that builds another bundle, one in this bundle's folder.

    `generated` are the labels that an earlier run may have written.
    """
    own = folder / dockerfile.NAME
    findings: list[Finding] = []
    for path in dict.fromkeys((project / dockerfile.NAME, own)):
        if not path.exists():
            return {path: dockerfile.new(path, folder, labels)}, findings
        text = yamlio.decode(files.read(path), file=str(path))
        if dockerfile.builds(text, path, folder):
            return {path: dockerfile.updated(text, path, folder, labels, generated)}, findings
        message = f"this Dockerfile does not build {folder}, so it is left as it is"
        remedy = f"Delete it and generate again, or build the bundle with {own}."
        findings.append(Finding("dockerfile-kept", "warning", message, fix=remedy, file=str(path)))
    return {}, findings
