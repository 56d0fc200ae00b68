"""A bundle's file names, annotations and Dockerfile, as operator-sdk writes them.

An existing annotations file or Dockerfile keeps its hand-written lines.
"""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from olmkit import yamlio
from olmkit.bundle import model
from olmkit.bundle.dockerfile import source
from olmkit.bundle.generate import layout
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.objects import Object, dig, name_of
from olmkit.yamlio import Document, splice

SCORECARD = Path("tests/scorecard/config.yaml")
SCORECARD_ANNOTATIONS = {
    "operators.operatorframework.io.test.mediatype.v1": "scorecard+v1",
    "operators.operatorframework.io.test.config.v1": "tests/scorecard/",
}
DOCKERFILE = "bundle.Dockerfile"
_INSTRUCTION = re.compile(r"(?:.*\\\r?\n)*.*\n")
_LABEL = re.compile(r"""\s*LABEL\s+"?([^\s="]+)"?=(?:"(?:\\.|[^"\\])*"|[^\s"]*)\s*""", re.I)


def file_name(obj: Object, package: str) -> str:
    group, _, version = obj.get("apiVersion", "").rpartition("/")
    if obj["kind"] == model.CSV_KIND:
        stem = f"{package.lower()}.clusterserviceversion"
    elif obj["kind"] == model.CRD_KIND:
        plural, _, group = name_of(obj).partition(".")
        stem = f"{dig(obj, 'spec', 'group', default=group)}_{plural}"
    else:
        stem = "_".join(filter(None, (name_of(obj), group, version, obj["kind"].lower())))
    # OLM makes each name a ConfigMap's key, and roles are often named like `system:reader`.
    return re.sub(r"^\.|[^-._A-Za-z0-9]", "-", stem) + ".yaml"


def annotations(
    package: str, channels: Sequence[str], default_channel: str, *, scorecard: bool = False
) -> dict[str, str]:
    core = model.REGISTRY_V1 | {model.PACKAGE: package, model.CHANNELS: ",".join(channels)}
    default = {model.DEFAULT_CHANNEL: default_channel} if default_channel else {}
    return core | default | (SCORECARD_ANNOTATIONS if scorecard else {})


def annotations_file(
    folder: Path, labels: Mapping[str, str], existing: Document | None
) -> dict[Path, str]:
    """An existing file keeps its name, its comments and its other keys."""
    if existing is None or existing.source is None:
        return {folder / "metadata/annotations.yaml": yamlio.dump({"annotations": dict(labels)})}
    path = Path(existing.file)
    text = yamlio.read_text(path)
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


def dockerfile(
    folder: Path, project: Path, labels: Mapping[str, str], generated: Collection[str]
) -> tuple[dict[Path, str], list[Finding]]:
    """The project's Dockerfile or, if that builds another bundle, one in this bundle's folder.

    `generated` are the labels that an earlier run may have written.
    """
    own = folder / DOCKERFILE
    findings: list[Finding] = []
    for path in dict.fromkeys((project / DOCKERFILE, own)):
        if not path.exists():
            return {path: new_dockerfile(path, folder, labels)}, findings
        text = yamlio.read_text(path)
        copied = {source(line, path) for line in text.splitlines()}
        if copied & {folder.resolve(), (folder / "manifests").resolve()}:  # it builds this bundle
            return {path: _updated(text, path, folder, labels, generated)}, findings
        message = f"this Dockerfile does not build {folder}, so it is left as it is"
        remedy = f"Delete it and generate again, or build the bundle with {own}."
        findings.append(Finding("dockerfile-kept", "warning", message, fix=remedy, file=str(path)))
    return {}, findings


def new_dockerfile(path: Path, folder: Path, labels: Mapping[str, str]) -> str:
    """The Dockerfile at `path` for the bundle in `folder`. It repeats the annotations as labels."""
    lines = [_label(key, value) for key, value in labels.items()]
    copies = [_copy(path, folder, name) for name in _folders(labels)]
    return "".join(["FROM scratch\n\n", *lines, "\n", *copies])


def _updated(
    text: str, path: Path, folder: Path, labels: Mapping[str, str], generated: Collection[str]
) -> str:
    """The text with `labels` set, and with any other label in `generated` removed."""
    newline = "\r\n" if "\r\n" in text else "\n"
    missing, lines, end_of_labels = dict(labels), [], None
    for line in _INSTRUCTION.findall(text.replace("\r\n", "\n").removesuffix("\n") + "\n"):
        key = match[1] if (match := _LABEL.fullmatch(line)) else ""
        if key in labels:
            missing.pop(key, None)
            lines.append(_label(key, labels[key]))
        elif key not in generated:
            lines.append(line)
        if line.lstrip().upper().startswith("LABEL"):
            end_of_labels = len(lines)
    at = len(lines) if end_of_labels is None else end_of_labels
    lines[at:at] = [_label(key, value) for key, value in missing.items()]
    tests = layout.SCORECARD.parent.as_posix()
    copied = [line for line in lines if source(line, path) == (folder / tests).resolve()]
    if tests in _folders(labels) and not copied:
        lines.append(_copy(path, folder, tests))
    elif tests not in _folders(labels) and tests in _folders(generated):
        lines = [line for line in lines if line not in copied]
    return "".join(lines).replace("\n", newline)


def _folders(labels: Collection[str]) -> list[str]:
    has_tests = all(key in labels for key in layout.SCORECARD_ANNOTATIONS)
    return ["manifests", "metadata", *([layout.SCORECARD.parent.as_posix()] if has_tests else [])]


def _label(key: str, value: str) -> str:
    return f"LABEL {_word(key)}={_word(value)}\n"


def _copy(path: Path, folder: Path, name: str) -> str:
    pair = [Path(os.path.relpath(folder, path.parent), name).as_posix(), f"/{name}/"]
    if _word(pair[0]) == pair[0]:
        return f"COPY {' '.join(pair)}\n"
    return f"COPY {json.dumps(pair, ensure_ascii=False)}\n"


def _word(text: str) -> str:
    """Text as one word of a Dockerfile."""
    if re.fullmatch(r"[-\w./+,]+", text):
        return text
    return json.dumps(text, ensure_ascii=False).replace("$", r"\$")
