"""A bundle's `metadata` folder. As in opm, files are recognised by content, not by name."""

from pathlib import Path

from olmkit import yamlio
from olmkit.bundle.model import CHANNELS, DEFAULT_CHANNEL, PACKAGE, Metadata
from olmkit.bundle.problems import Problems
from olmkit.errors import InputError
from olmkit.objects import dig
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import conform

_TYPED = [{"type": str}]
_SHAPE = {"annotations": dict, "dependencies": _TYPED, "properties": _TYPED}


def read_metadata(folder: Path, problems: Problems) -> Metadata:
    refusals = len(problems.fatal)
    sections = _sections(folder, problems)
    annotations = sections.get("annotations")
    values = _as_strings(annotations, problems) if annotations else {}
    if annotations and not values.get(PACKAGE):
        problems.refuse(annotations.error(f"the annotation {PACKAGE} is missing"))
    elif not annotations and len(problems.fatal) == refusals:
        problems.refuse(
            InputError("the bundle has no annotations", file=folder / "annotations.yaml"),
            "Write it with `olmkit bundle generate --metadata`.",
        )
    channels = (name.strip() for name in values.get(CHANNELS, "").split(","))
    return Metadata(
        package=values.get(PACKAGE, ""),
        channels=tuple(dict.fromkeys(filter(None, channels))),
        default_channel=values.get(DEFAULT_CHANNEL, ""),
        annotations=annotations,
        dependencies=_items(sections.get("dependencies")),
        properties=_items(sections.get("properties")),
    )


def typed_text(document: Document, *path: str | int) -> str:
    """A scalar where Go tools take any as a string. A channel `4.10` must not become `4.1`."""
    value = document.child(*path).value
    if isinstance(value, dict | list):
        raise document.error(f"{path[-1]} must be a string", *path)
    if value is None or isinstance(value, str):
        return value or ""
    return document.text_of(*path) or str(value)


def _sections(folder: Path, problems: Problems) -> dict[str, Document]:
    sections: dict[str, Document] = {}
    broken = []
    for path in sorted(folder.glob("[!.]*")):
        try:
            documents = yamlio.load(path) if path.is_file() else []
        except InputError as error:
            if path.suffix in yamlio.SUFFIXES:
                broken.append(error)
            continue
        if not documents or not isinstance(documents[0].value, dict):
            continue
        for mistake in conform(documents[0], _SHAPE):
            problems.refuse(mistake)
        for key in _SHAPE:
            # Other tools keep annotations of their own beside the bundle's.
            outranks = key == "annotations" and dig(documents[0].value, key, PACKAGE)
            held = key in sections and (not outranks or PACKAGE in sections[key].value)
            if documents[0].value.get(key) and not held:
                sections[key] = documents[0].child(key)
    for mistake in broken:
        if "annotations" in sections:
            remedy = "Correct it: opm ignores this file, so all that it declares is lost."
            problems.note(mistake, remedy, "warning")
        else:
            problems.refuse(mistake)
    return sections


def _as_strings(annotations: Document, problems: Problems) -> dict[str, str]:
    values: dict[str, str] = annotations.value
    for key in values:
        try:
            values[key] = typed_text(annotations, key)
        except InputError as error:
            problems.refuse(error)
            values[key] = ""
    return values


def _items(section: Document | None) -> tuple[Document, ...]:
    return tuple(map(section.child, range(len(section.value)))) if section else ()
