"""The package file of the package-manifest format, where bundles have no metadata of their own."""

import re
from collections.abc import Sequence
from pathlib import Path

from olmkit import files, yamlio
from olmkit.bundle.edges import replaced_chain
from olmkit.bundle.metadata import typed_text
from olmkit.bundle.model import Entry, Metadata
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import conform

_TOP_LEVEL_NAME = re.compile(rb"^\W{0,4}(?<! )packageName\b", re.MULTILINE)
_SMALL = 1 << 20


def package_file(folder: Path) -> Document | None:
    """The file that names the package. As in opm, it need not have the usual name."""
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix not in yamlio.SUFFIXES or not path.is_file():
            continue
        if path.stem.endswith(".package") or (
            path.stat().st_size < _SMALL and _TOP_LEVEL_NAME.search(files.read(path))
        ):
            for document in yamlio.load(path)[:1]:
                if isinstance(document.value, dict) and "schema" not in document.value:
                    return document
    return None


def version_folders(folder: Path) -> list[Path]:
    return [
        child
        for child in sorted(folder.glob("[!.]*"))
        if child.is_dir() and any(path.suffix in yamlio.SUFFIXES for path in child.iterdir())
    ]


def metadata_by_name(package: Document, entries: Sequence[Entry]) -> dict[str, Metadata]:
    """What each CSV's bundle would say about itself.

    A channel holds the `replaces` chain from its `currentCSV`, and the skips along it.
    """
    if mistakes := conform(package, {"channels": [dict]}):
        raise mistakes[0]
    name = _required(package, "packageName")
    channels: dict[str, set[str]] = {}
    for index in range(len(package.value.get("channels", ()))):
        channel = package.child("channels", index)
        head = _required(channel, "currentCSV")
        if not (chain := replaced_chain(head, entries)):
            raise channel.error(f"currentCSV is {head}, but no CSV has that name", "currentCSV")
        members = {member for entry in chain for member in (entry.name, *entry.skips)}
        channels[_required(channel, "name")] = members
    if not channels:
        raise package.error("the package has no channels", "channels")
    default = _optional(package, "defaultChannel") or (min(channels) if len(channels) == 1 else "")
    return {
        entry.name: Metadata(
            name, tuple(key for key, held in channels.items() if entry.name in held), default
        )
        for entry in entries
    }


def _optional(document: Document, key: str) -> str:
    return typed_text(document, key) if key in document.value else ""


def _required(document: Document, key: str) -> str:
    if text := _optional(document, key):
        return text
    raise document.error(f"{key} is missing", key)
