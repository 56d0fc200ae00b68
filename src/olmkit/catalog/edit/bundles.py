"""Adding, promoting and removing in a catalog folder. The result is valid, or nothing changes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from olmkit.api.graph import Entry
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import update_graph
from olmkit.catalog import schemas
from olmkit.catalog.edit.draft import HINTS, Draft, Edited, editing
from olmkit.catalog.edit.links import with_entry, with_promoted, without_entry
from olmkit.catalog.edit.pinning import Pins, pinned, with_digest
from olmkit.catalog.model import CatalogPackage
from olmkit.catalog.render import write
from olmkit.catalog.render.blobs import PLAIN, RenderOptions, channel_blob, package_blob
from olmkit.catalog.render.packages import (
    bad_range_warning,
    guessed_default,
    ignored_content,
    without_bad_range,
)
from olmkit.catalog.validate.report import size_finding
from olmkit.changes import changing
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.objects import Object, dig
from olmkit.semver import Version


def add_bundles(
    root: Path,
    bundles: Sequence[Bundle],
    *,
    channels: Sequence[str] = (),
    default_channel: str = "",
    mode: str | None = None,
    replaces: str | None = None,
    overwrite: bool = False,
    options: RenderOptions = PLAIN,
    pins: Pins | None = None,
    ignore: Collection[str] = (),
) -> Edited:
    """Channels and edges default to each bundle's own, and the mode to its package's ci.yaml."""
    if pins:
        pins.prepare(bundles, options)
    with changing(root) as changes:
        draft = Draft(root, changes)
        draft.result.findings += pins.findings(bundles) if pins else ()
        undecided = {it.package for it in bundles if not draft.package(it.package).default_channel}
        ordered = sorted(bundles, key=lambda bundle: bundle.version)
        for bundle in ordered:
            if not (names := channels or bundle.channels):
                cause = f"{bundle.name} names no channel; pass --channel"
                raise InputError(cause, file=bundle.path)
            package = draft.package(bundle.package)
            is_changed = _put_bundle(draft, package, bundle, options, pins, overwrite)
            draft.result.findings += bad_range_warning(bundle.entry, bundle.path)
            entry = without_bad_range(bundle.entry)
            entry = entry if replaces is None else entry._replace(replaces=replaces)
            by_folder = "replaces" if bundle.image or replaces else update_graph(bundle.path.parent)
            versions = package.versions | {bundle.name: bundle.version}
            for name in names:
                entries = package.channels[name].entries if name in package.channels else []
                listed = next((item for item in entries if item.name == bundle.name), None)
                if listed is None:
                    linked = with_entry(entries, entry, versions, mode or by_folder)
                    _put_channel(draft, package, name, linked)
                    draft.result.changes.append(f"listed {bundle.name} in channel {name}")
                elif is_changed or replaces is not None:
                    draft.result.findings += _kept_edges(listed, entry, name, mode or by_folder)
            if _choose_default(draft, package, bundle, names, default_channel):
                undecided.discard(package.name)
        newest = {bundle.package: bundle for bundle in ordered}
        for bundle in () if default_channel else newest.values():
            package = draft.package(bundle.package)
            draft.result.findings += _default_warnings(package, bundle, package.name in undecided)
        return draft.save_if_valid(ignore)


def promote(
    root: Path,
    names: Sequence[str],
    *,
    channels: Sequence[str],
    package: str = "",
    default_channel: str = "",
    mode: str | None = None,
    replaces: str | None = None,
    ignore: Collection[str] = (),
) -> Edited:
    """List bundles that the catalog has in further channels, which need not exist yet."""
    with editing(root) as draft:
        bundles = []
        for owner, name in draft.find(names, package):
            if not (bundle := draft.package(owner).bundles.get(name)):
                raise InputError(f"{name} is not a bundle; name one, or give its version")
            bundles.append(bundle)
        for bundle in sorted(bundles, key=lambda it: it.version or Version(0, 0, 0)):
            for channel in channels:
                _promote(draft, draft.package(bundle.package), bundle.name, channel, mode, replaces)
            if default_channel:
                _put_default(draft, draft.package(bundle.package), default_channel)
        return draft.save_if_valid(ignore)


def remove(
    root: Path, names: Sequence[str], *, channels: Sequence[str] = (), default_channel: str = ""
) -> Edited:
    """Remove packages and bundles by name, or with `channels` take them out of those only."""
    with editing(root) as draft:
        for owner, name in draft.find(names):
            package = draft.package(owner)
            _unlist(draft, package, name, channels)
            _prune(draft, draft.package(owner), package.listed | {name}, default_channel)
        return draft.save_if_valid()


def _promote(
    draft: Draft,
    package: CatalogPackage,
    name: str,
    channel: str,
    mode: str | None,
    replaces: str | None,
) -> None:
    entries = package.channels[channel].entries if channel in package.channels else []
    everywhere = (entry for other in package.channels.values() for entry in other.entries)
    listed = [entry for entry in everywhere if entry.name == name] or [Entry(name)]
    if replaces is not None:
        listed = [listed[0]._replace(replaces=replaces)]
    if kept := next((entry for entry in entries if entry.name == name), None):
        wanted = kept._replace(replaces=kept.replaces if replaces is None else replaces)
        draft.result.findings += _kept_edges(kept, wanted, channel, "replaces")
        return
    if package.bundles[name].version and (mode or replaces is not None):
        linked = with_entry(entries, listed[0], package.versions, mode or "replaces")
    else:
        linked = with_promoted(entries, listed, package.versions)
    _put_channel(draft, package, channel, linked)
    new = "" if channel in package.channels else "the new "
    after = f", where it replaces {linked[-1].replaces}" if entries and linked[-1].replaces else ""
    draft.result.changes.append(f"listed {name} in {new}channel {channel}{after}")


def _choose_default(
    draft: Draft, package: CatalogPackage, bundle: Bundle, channels: Sequence[str], given: str
) -> bool:
    """As in opm, the newest bundle decides the default channel. Returns whether any was named."""
    versions = package.versions | {bundle.name: bundle.version}
    declared = bundle.metadata.default_channel if bundle.version == max(versions.values()) else ""
    declared = declared if declared in (*channels, *package.channels) else ""
    default = given or declared or package.default_channel or min(channels)
    if package.document is None:
        draft.put(package_blob(package.name, default, bundle.csv))
    else:
        _put_default(draft, package, default)
    return bool(given or declared)


def _default_warnings(package: CatalogPackage, bundle: Bundle, is_guess: bool) -> Iterator[Finding]:
    declared, default = bundle.metadata.default_channel, package.default_channel
    fix = HINTS["default-channel-invalid"]
    if is_guess and len(package.channels) > 1:
        guess = guessed_default(package.name, default, package.channels, bundle.path)
        yield replace(guess, fix=fix)
    elif declared not in ("", *bundle.channels, *package.channels):
        message = f"{bundle.name} names the default channel {declared}, which holds no bundle; "
        message += f"the default is {default} instead"
        yield Finding("default-channel-invalid", "warning", message, fix=fix)


def _kept_edges(listed: Entry, wanted: Entry, channel: str, mode: str) -> Iterator[Finding]:
    """A warning if the bundle has edges that its entry in the catalog lacks."""
    named = {wanted.replaces, *wanted.skips} if mode == "replaces" else set()
    lacking = named - {listed.replaces, *listed.skips, ""}
    if lacking or wanted.skip_range not in ("", listed.skip_range):
        message = f"channel {channel} already lists {listed.name}, and keeps the edges that it had"
        fix = "To take the new edges, remove the bundle and add it again."
        yield Finding("no-upgrade-edge", "warning", message, fix=fix)


def _unlist(draft: Draft, package: CatalogPackage, name: str, channels: Sequence[str]) -> None:
    """Take a bundle out of the channels, or empty them if `name` is the package's."""
    for channel in channels or package.channels:
        entries = package.channel(channel).entries
        if name == package.name:
            _put_channel(draft, package, channel, [])
        elif any(entry.name == name for entry in entries):
            rest = without_entry(entries, name, package.versions)
            _put_channel(draft, package, channel, rest)
            draft.result.changes.append(f"took {name} out of channel {channel}")


def _put_bundle(
    draft: Draft,
    package: CatalogPackage,
    bundle: Bundle,
    options: RenderOptions,
    pins: Pins | None,
    overwrite: bool,
) -> bool:
    """Returns whether the bundle's content is new to the catalog."""
    is_migrated = any(other.values(schemas.CSV_METADATA) for other in package.bundles.values())
    options = replace(options, csv_metadata=options.csv_metadata or is_migrated)
    blob = options.render(pinned(bundle, options, pins.of(bundle)) if pins else bundle)
    old, encoded = package.bundles.get(bundle.name), write.encode(blob, "json")
    if old and write.encode(old.document.value, "json") == encoded:
        return False
    if old and pins:
        by_digest = with_digest(old.document.value, pins.digests)
        if write.encode(by_digest, "json") == encoded:
            draft.put(by_digest)
            draft.result.changes.append(f"pinned {bundle.name} to {blob['image']}")
            return False
    if old and not overwrite:
        raise OlmkitError(f"the catalog has a different {bundle.name}; --overwrite replaces it")
    draft.put(blob)
    draft.result.findings += ignored_content(bundle)
    draft.result.findings += filter(None, [size_finding(blob, str(bundle.path))])
    draft.result.changes.append(f"{'replaced' if old else 'added'} {bundle.name}")
    return True


def _put_channel(draft: Draft, package: CatalogPackage, name: str, entries: list[Entry]) -> None:
    if name not in package.channels:
        draft.put(channel_blob(package.name, name, entries))
        return
    channel = package.channels[name]
    blob = channel.document.value
    if not entries:
        draft.drop(blob)
        draft.result.changes.append(f"removed channel {name} of {package.name}")
        return
    untouched = dict(zip(channel.entries, blob.get("entries", ()), strict=True))
    draft.put(blob | {"entries": [untouched.get(entry) or entry.to_json() for entry in entries]})


def _put_default(draft: Draft, package: CatalogPackage, channel: str) -> None:
    if package.document and channel != package.default_channel:
        draft.put(package.document.value | {"defaultChannel": channel})
        draft.result.changes.append(f"made {channel} the default channel of {package.name}")


def _prune(
    draft: Draft, package: CatalogPackage, candidates: set[str], default_channel: str
) -> None:
    """Remove the `candidates` that no channel lists, their deprecations, and an empty package."""
    if not package.channels:
        for blob in draft.blobs(package.name):
            draft.drop(blob)
        draft.result.changes.append(f"removed package {package.name}")
        return
    for name in sorted((candidates & package.bundles.keys()) - package.listed):
        draft.drop(package.bundles.pop(name).document.value)
        draft.result.changes.append(f"removed {name}")
    for blob in draft.blobs(package.name):
        if blob["schema"] == schemas.DEPRECATIONS:
            kept = [item for item in blob.get("entries", ()) if _still_applies(item, package)]
            if kept:
                draft.put(blob | {"entries": kept})
            else:
                draft.drop(blob)
    only = min(package.channels) if len(package.channels) == 1 else ""
    _put_default(draft, package, default_channel or only or package.default_channel)


def _still_applies(deprecation: Object, package: CatalogPackage) -> bool:
    schema, name = (dig(deprecation, "reference", key) for key in ("schema", "name"))
    return schema == schemas.PACKAGE or name in package.names(schema)
