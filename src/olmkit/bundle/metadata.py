"""A bundle's package and channels, from its `metadata` folder or from a legacy package file."""

from collections.abc import Sequence
from pathlib import Path

from olmkit import yamlio
from olmkit.api.graph import Entry, replaces_chain
from olmkit.bundle.model import CHANNELS, DEFAULT_CHANNEL, PACKAGE, Metadata
from olmkit.bundle.problems import Problems
from olmkit.errors import InputError
from olmkit.objects import dig
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import conform

_TYPED = [{"type": str}]
_SHAPE = {"annotations": dict, "dependencies": _TYPED, "properties": _TYPED}


def read_metadata(folder: Path, problems: Problems) -> Metadata:
    """As in opm, the files are recognised by their content and not by their names."""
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


def metadata_by_name(package: Document, entries: Sequence[Entry]) -> dict[str, Metadata]:
    """The metadata of each CSV of a legacy package, worked out from its package file.

    A channel holds the `replaces` chain from its `currentCSV`, and the skips along it.
    """
    if mistakes := conform(package, {"channels": [dict]}):
        raise mistakes[0]
    name = _required(package, "packageName")
    channels: dict[str, set[str]] = {}
    for index in range(len(package.value.get("channels", ()))):
        channel = package.child("channels", index)
        head = _required(channel, "currentCSV")
        if not (chain := replaces_chain(head, entries)):
            raise channel.error(f"currentCSV is {head}, but no CSV has that name", "currentCSV")
        members = {member for entry in chain for member in (entry.name, *entry.skips)}
        channels[_required(channel, "name")] = members
    if not channels:
        raise package.error("the package has no channels", "channels")
    only = min(channels) if len(channels) == 1 else ""
    default = _as_written(package, "defaultChannel") or only
    return {
        entry.name: Metadata(
            name, tuple(key for key, names in channels.items() if entry.name in names), default
        )
        for entry in entries
    }


def _as_written(document: Document, key: str) -> str:
    """A scalar as it was written, so that an unquoted channel `4.10` does not become `4.1`."""
    value = document.value.get(key)
    if isinstance(value, dict | list):
        raise document.error(f"{key} must be a string", key)
    if value is None or isinstance(value, str):
        return value or ""
    return document.text_of(key) or str(value)


def _required(document: Document, key: str) -> str:
    if text := _as_written(document, key):
        return text
    raise document.error(f"{key} is missing", key)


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
            names_package = key == "annotations" and dig(documents[0].value, key, PACKAGE)
            is_taken = key in sections and (not names_package or PACKAGE in sections[key].value)
            if documents[0].value.get(key) and not is_taken:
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
            values[key] = _as_written(annotations, key)
        except InputError as error:
            problems.refuse(error)
            values[key] = ""
    return values


def _items(section: Document | None) -> tuple[Document, ...]:
    return tuple(map(section.child, range(len(section.value)))) if section else ()
