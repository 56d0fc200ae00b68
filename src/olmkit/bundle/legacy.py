"""The package-manifest format: a package file, and a flat folder of manifests for each version."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from olmkit import files, yamlio
from olmkit.bundle.edges import Release, replaced_chain
from olmkit.bundle.metadata import typed_text
from olmkit.bundle.model import Entry, Metadata
from olmkit.bundle.shapes import conform
from olmkit.errors import InputError
from olmkit.yamlio import Document


class PackageFile(NamedTuple):
    name: str
    default_channel: str
    heads: dict[str, str]
    """Each channel's `currentCSV`."""


def package_file(folder: Path) -> Document | None:
    """The file that names the package. As in opm, it is recognised by its content."""
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix not in yamlio.SUFFIXES or not path.is_file():
            continue
        is_named = path.stem.endswith(".package")
        if not is_named and b"packageName" not in files.read(path):
            continue
        for document in yamlio.load(path)[:1]:
            if isinstance(document.value, dict) and (is_named or "packageName" in document.value):
                return document
    return None


def parse_package(document: Document) -> PackageFile:
    for mistake in conform(document, {"channels": [dict]}):
        raise mistake
    channels = range(len(document.value.get("channels", ())))
    items = [document.child("channels", index) for index in channels]
    heads = {_required(item, "name"): _required(item, "currentCSV") for item in items}
    if not heads:
        raise document.error("the package has no channels", "channels")
    default = _required(document, "defaultChannel") if document.value.get("defaultChannel") else ""
    only = next(iter(heads)) if len(heads) == 1 else ""
    return PackageFile(_required(document, "packageName"), default or only, heads)


def version_folders(folder: Path) -> list[Path]:
    return [
        child
        for child in sorted(folder.glob("[!.]*"))
        if child.is_dir() and any(path.suffix in yamlio.SUFFIXES for path in child.iterdir())
    ]


def members(head: str, entries: Iterable[Entry]) -> set[str]:
    """The names in a channel: the `replaces` chain from its head, and the skips along it."""
    return {name for entry in replaced_chain(head, entries) for name in (entry.name, *entry.skips)}


def assign_channels(
    document: Document, releases: Sequence[Release], unreadable: Mapping[Path, InputError]
) -> tuple[str, list[Release]]:
    """The package's name, and its releases with the metadata that their folders lack."""
    package = parse_package(document)
    entries = [release.entry for release in releases]
    channels = {name: members(head, entries) for name, head in package.heads.items()}
    for index, (name, head) in enumerate(package.heads.items()):
        if not channels[name]:
            cause = f"channel {name} has the currentCSV {head}, which no version folder holds"
            missing = document.error(cause, "channels", index, "currentCSV")
            raise next(iter(unreadable.values()), missing)
    assigned = []
    for release in releases:
        names = tuple(name for name, held in channels.items() if release.name in held)
        metadata = Metadata(package.name, names, package.default_channel)
        assigned.append(
            replace(
                release, channels=names, default_channel=package.default_channel, metadata=metadata
            )
        )
    return package.name, assigned


def _required(document: Document, key: str) -> str:
    if text := typed_text(document, key) if key in document.value else "":
        return text
    raise document.error(f"{key} is missing", key)
