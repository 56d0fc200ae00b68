"""Marking a package, a channel or a bundle of a catalog folder as deprecated, and undoing that."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from olmkit.catalog import schemas
from olmkit.catalog.edit.draft import Draft, Edited, editing
from olmkit.errors import InputError
from olmkit.objects import Object

_Target = tuple[str, str]
"""A reference's schema and name. That of the package itself has no name."""


def deprecate(
    root: Path,
    names: Sequence[str],
    *,
    message: str | None,
    package: str = "",
    channels: Sequence[str] = (),
) -> Edited:
    """Deprecate packages and bundles, or with `channels` those of the packages.

    With no `message`, their deprecations are taken back.
    """
    with editing(root) as draft:
        for owner, name in draft.find(names or [package or _only_package(draft)], package):
            for target in list(_targets(draft, owner, name, channels)):
                _set_message(draft, owner, target, message)
        return draft.save_if_valid()


def _only_package(draft: Draft) -> str:
    packages = {schemas.package_of(blob) for blob in draft.blobs()} - {""}
    if len(packages) != 1:
        raise InputError(f"name one of the catalog's {len(packages)} packages")
    return packages.pop()


def _targets(draft: Draft, owner: str, name: str, channels: Sequence[str]) -> Iterator[_Target]:
    if name != owner and channels:
        raise InputError(f"{name} can be deprecated only in all channels; leave out --channel")
    if not channels:
        yield (schemas.PACKAGE, "") if name == owner else (schemas.BUNDLE, name)
    package = draft.package(owner)
    for channel in channels:
        is_listed = (schemas.CHANNEL, channel) in package.deprecations
        yield schemas.CHANNEL, channel if is_listed else package.channel(channel).name


def _set_message(draft: Draft, package: str, target: _Target, message: str | None) -> None:
    saved = (blob for blob in draft.blobs(package) if blob["schema"] == schemas.DEPRECATIONS)
    blob: Object = next(saved, {"schema": schemas.DEPRECATIONS, "package": package})
    schema, name = target
    before, entries = blob.get("entries", []), []
    for entry in before:
        if _target_of(entry) != target:
            entries.append(entry)
        elif message:
            entries.append(entry | {"message": message})
    if message and target not in map(_target_of, entries):
        reference = {"schema": schema} | ({"name": name} if name else {})
        entries.append({"reference": reference, "message": message})
    if entries == before:
        return
    if entries:
        draft.put(blob | {"entries": entries})
    else:
        draft.drop(blob)
    what = f"channel {name} of {package}" if schema == schemas.CHANNEL else name
    verb = "deprecated" if message else "took back the deprecation of"
    draft.result.changes.append(f"{verb} {what or f'package {package}'}")


def _target_of(entry: Object) -> _Target:
    reference = entry.get("reference", {})
    return reference.get("schema", ""), reference.get("name", "")
