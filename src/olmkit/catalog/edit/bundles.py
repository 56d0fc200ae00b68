"""Adding to a catalog folder and removing from it. The result is valid, or nothing changes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import update_graph
from olmkit.catalog import schemas
from olmkit.catalog.edit.draft import Draft, Edited
from olmkit.catalog.model import Catalog, CatalogPackage, suggest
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
from olmkit.findings import Finding, has_errors, ignoring
from olmkit.objects import Object, dig
from olmkit.semver import Version

Versions = Mapping[str, Version]

_HINTS = {
    "catalog-graph-invalid": "To link a new bundle, pass --replaces NAME or --mode semver.",
    "default-channel-invalid": "Choose the default channel with --default-channel.",
}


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
    ignore: Collection[str] = (),
) -> Edited:
    """Channels and edges default to each bundle's own, and the mode to its package's ci.yaml."""
    with changing(root) as changes:
        draft = Draft(root, changes)
        undecided = {it.package for it in bundles if not draft.package(it.package).default_channel}
        ordered = sorted(bundles, key=lambda bundle: bundle.version)
        for bundle in ordered:
            if not (names := channels or bundle.channels):
                cause = f"{bundle.name} names no channel; pass --channel"
                raise InputError(cause, file=bundle.path)
            package = draft.package(bundle.package)
            is_changed = _put_bundle(draft, package, bundle, options, overwrite)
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
        return _save(draft, ignore)


def remove(
    root: Path, names: Sequence[str], *, channels: Sequence[str] = (), default_channel: str = ""
) -> Edited:
    """Remove packages and bundles by name, or with `channels` take them out of those only."""
    if not root.exists():
        raise InputError("no such file or folder", file=root)
    with changing(root) as changes:
        draft = Draft(root, changes)
        for name, owner in [(name, _owner(draft, name)) for name in names]:
            package = draft.package(owner)
            _unlist(draft, package, name, channels)
            _prune(draft, draft.package(owner), package.listed | {name}, default_channel)
        return _save(draft)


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
    fix = _HINTS["default-channel-invalid"]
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
    draft: Draft, package: CatalogPackage, bundle: Bundle, options: RenderOptions, overwrite: bool
) -> bool:
    """Returns whether the catalog changes."""
    is_migrated = any(other.values(schemas.CSV_METADATA) for other in package.bundles.values())
    blob = replace(options, csv_metadata=options.csv_metadata or is_migrated).render(bundle)
    old = package.bundles.get(bundle.name)
    if old and write.encode(old.document.value, "json") == write.encode(blob, "json"):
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


def _owner(draft: Draft, name: str) -> str:
    """The package that has this name, or has a bundle of it."""
    owners: dict[str, set[str]] = {}
    for package in Catalog.of(draft.blobs()).packages.values():
        for known in (package.name, *package.bundles, *package.listed):
            owners.setdefault(known, set()).add(package.name)
    if name not in owners:
        raise InputError(f"the catalog has no package or bundle {name}{suggest(name, owners)}")
    if len(owners[name]) > 1 and name not in owners[name]:
        raise InputError(f"{name} is in several packages: {', '.join(sorted(owners[name]))}")
    return name if name in owners[name] else min(owners[name])


def _save(draft: Draft, ignore: Collection[str] = ()) -> Edited:
    """What opm refuses cannot be ignored."""
    findings = [replace(item, fix=_HINTS.get(item.id, item.fix)) for item in draft.new_findings()]
    refused = [it for it in findings if it.severity == "error" and it.id != "property-invalid"]
    others = [*(item for item in findings if item not in refused), *draft.result.findings]
    draft.result.findings = findings = [*refused, *ignoring(others, ignore)]
    if has_errors(findings):
        raise OlmkitError("the result would be invalid, so nothing was changed", findings=findings)
    return draft.save()


def with_entry(entries: Sequence[Entry], new: Entry, versions: Versions, mode: str) -> list[Entry]:
    """The entries with a new one, linked so that every version can still upgrade."""
    heads = graph.heads(entries)
    if len(heads) != 1:
        return [*entries, new]
    if mode != "replaces":
        return _by_version(entries, new, heads[0], versions, mode)
    head = heads[0].name
    by_range_alone = head not in (new.replaces, *new.skips)
    if by_range_alone and graph.upgrades(new, head, versions.get(head)):
        # OLM follows a skipRange, but only `replaces` and `skips` settle which entry is the head.
        skips = (*new.skips, head) if new.replaces else new.skips
        new = new._replace(replaces=new.replaces or head, skips=skips)
    return [*entries, new]


def without_entry(entries: Sequence[Entry], name: str, versions: Versions) -> list[Entry]:
    """Its successors take over its edges, and skip it, for the clusters that still run it."""
    gone = next(entry for entry in entries if entry.name == name)
    rest = [_inherit(entry, gone) for entry in entries if entry.name != name]
    heads = sorted(graph.heads(rest), key=lambda head: versions.get(head.name, Version(0, 0, 0)))
    if not heads or graph.heads(entries) != [gone]:
        return rest
    # The head was removed. The highest entry takes its place, and skips what would be stranded.
    new_head = heads[-1]
    walked = {entry.name for entry in graph.valid_chain(new_head, rest)}
    if gone.replaces not in walked and any(entry.name == gone.replaces for entry in rest):
        skips = _unique(*new_head.skips, but=gone.replaces)
        new_head = new_head._replace(replaces=gone.replaces, skips=skips)
    rest = [new_head if entry.name == new_head.name else entry for entry in rest]
    skips = (*new_head.skips, *(entry.name for entry in graph.stranded(new_head, rest)))
    return [new_head._replace(skips=skips) if entry is new_head else entry for entry in rest]


def _inherit(entry: Entry, gone: Entry) -> Entry:
    if gone.name != entry.replaces and gone.name not in entry.skips:
        return entry
    replaces = gone.replaces if entry.replaces == gone.name else entry.replaces
    skips = _unique(*entry.skips, gone.name, *gone.skips, but=replaces)
    skip_range = entry.skip_range or (gone.skip_range if entry.replaces == gone.name else "")
    return Entry(entry.name, replaces, skips, skip_range)


def _by_version(
    entries: Sequence[Entry], new: Entry, head: Entry, versions: Versions, mode: str
) -> list[Entry]:
    """Put the entry into the `replaces` chain, between its neighbours by version."""
    # A version that comes back after its removal is still skipped, which would end the walk at it.
    entries = [entry._replace(skips=_unique(*entry.skips, but=new.name)) for entry in entries]
    chain = graph.valid_chain(next(entry for entry in entries if entry.name == head.name), entries)
    version = versions[new.name]
    higher = [entry for entry in chain if versions.get(entry.name, version) > version]
    above = higher[-1] if higher else None
    below = next((entry for entry in chain if versions.get(entry.name, version) < version), None)

    def shares_minor(entry: Entry) -> bool:
        other = versions[entry.name]
        same = (other.major, other.minor) == (version.major, version.minor)
        return same and mode == "semver-skippatch"

    new = Entry(new.name, below.name if below else "", (), new.skip_range)
    if above and shares_minor(above):
        relinked = above._replace(skips=(*above.skips, new.name))
        return [*(relinked if entry is above else entry for entry in entries), new]
    if below and shares_minor(below):
        new = new._replace(replaces=below.replaces, skips=(*below.skips, below.name))
    if above is None:
        return [*entries, new]
    new = new if below else new._replace(replaces=above.replaces)
    return [*(e._replace(replaces=new.name) if e is above else e for e in entries), new]


def _unique(*names: str, but: str) -> tuple[str, ...]:
    return tuple(name for name in dict.fromkeys(names) if name and name != but)
