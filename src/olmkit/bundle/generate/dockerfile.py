"""A bundle's Dockerfile: a new one, or an existing one with its hand-written lines kept."""

import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from olmkit import yamlio
from olmkit.bundle.generate import layout
from olmkit.findings import Finding

NAME = "bundle.Dockerfile"

_INSTRUCTION = re.compile(r"(?:.*\\\r?\n)*.*\n")
_LABEL = re.compile(r"""\s*LABEL\s+"?([^\s="]+)"?=(?:"(?:\\.|[^"\\])*"|[^\s"]*)\s*""", re.I)
_COPY = re.compile(r"""\s*(?:COPY|ADD)\s+(?:--\S+\s+)*(?:\[\s*"([^"]+)"|"?([^\s"]+))""", re.I)


def for_bundle(
    folder: Path, project: Path, labels: Mapping[str, str], generated: Collection[str]
) -> tuple[dict[Path, str], list[Finding]]:
    """The project's Dockerfile or, if that builds another bundle, one in this bundle's folder.

    `generated` are the labels that an earlier run may have written.
    """
    own = folder / NAME
    findings: list[Finding] = []
    for path in dict.fromkeys((project / NAME, own)):
        if not path.exists():
            return {path: new(path, folder, labels)}, findings
        text = yamlio.read_text(path)
        if _builds(text, path, folder):
            return {path: _updated(text, path, folder, labels, generated)}, findings
        message = f"this Dockerfile does not build {folder}, so it is left as it is"
        remedy = f"Delete it and generate again, or build the bundle with {own}."
        findings.append(Finding("dockerfile-kept", "warning", message, fix=remedy, file=str(path)))
    return {}, findings


def new(path: Path, folder: Path, labels: Mapping[str, str]) -> str:
    """The Dockerfile at `path` for the bundle in `folder`. It repeats the annotations as labels."""
    lines = [_label(key, value) for key, value in labels.items()]
    copies = [_copy(path, folder, name) for name in _folders(labels)]
    return "".join(["FROM scratch\n\n", *lines, "\n", *copies])


def _builds(text: str, path: Path, folder: Path) -> bool:
    """Whether the Dockerfile's image is that of the bundle in `folder`."""
    sources = {_source(line, path) for line in text.splitlines()}
    return not sources.isdisjoint({folder.resolve(), (folder / "manifests").resolve()})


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
    copied = [line for line in lines if _source(line, path) == (folder / tests).resolve()]
    if tests in _folders(labels) and not copied:
        lines.append(_copy(path, folder, tests))
    elif tests not in _folders(labels) and tests in _folders(generated):
        lines = [line for line in lines if line not in copied]
    return "".join(lines).replace("\n", newline)


def _folders(labels: Collection[str]) -> list[str]:
    has_tests = all(key in labels for key in layout.SCORECARD_ANNOTATIONS)
    return ["manifests", "metadata", *([layout.SCORECARD.parent.as_posix()] if has_tests else [])]


def _source(line: str, path: Path) -> Path | None:
    """What an instruction copies."""
    match = _COPY.match(line)
    return (path.parent / (match[1] or match[2]).rstrip("*")).resolve() if match else None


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
