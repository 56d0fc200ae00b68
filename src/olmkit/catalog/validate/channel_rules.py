"""opm's rules for a channel: sound entries, one head, no cycle, nothing stranded."""

from collections.abc import Iterator
from difflib import get_close_matches

from olmkit.bundle.model import Entry
from olmkit.catalog import graph
from olmkit.catalog.model import CatalogPackage, Channel, suggest
from olmkit.catalog.validate.package_rules import Fault
from olmkit.findings.ids import FindingId
from olmkit.semver import Version

_GRAPH: FindingId = "catalog-graph-invalid"
_MAX_NAMES = 10


def channel_faults(package: CatalogPackage, channel: Channel) -> Iterator[Fault]:
    label = f"channel {channel.name} of {package.name}"
    if not channel.name:
        yield Fault(f"a channel of {package.name} has no name")
    if not channel.entries:
        if channel.name != package.default_channel:
            yield Fault(f"{label} holds no bundle", ("entries",), "Add an entry, or remove it.")
        return
    places: dict[str, int] = {}
    for index, entry in enumerate(channel.entries):
        where = ("entries", index)
        if places.setdefault(entry.name, index) != index:
            yield Fault(f"{label} lists {entry.name} twice", where, id=_GRAPH)
        if "" in entry.skips:
            yield Fault(f"{entry.name} in {label} has an empty skip", (*where, "skips"), id=_GRAPH)
        if error := graph.range_error(entry):
            message = f"the skipRange of {entry.name} in {label}: {error}"
            yield Fault(message, (*where, "skipRange"), id=_GRAPH)
    unknown = [name for name in places if name not in package.bundles]
    for count, name in enumerate(unknown):
        message = f"{label} lists {name or 'an entry with no name'}, but there is no such bundle"
        if count < _MAX_NAMES:
            message += suggest(name, package.bundles.keys() - places.keys())
        yield Fault(message, ("entries", places[name]), "Add the bundle, or correct the entry.")
    entries = [channel.entries[index] for index in places.values()]
    yield from _graph_faults(package, label, entries, places)


def _graph_faults(
    package: CatalogPackage, label: str, entries: list[Entry], places: dict[str, int]
) -> Iterator[Fault]:
    heads = graph.heads(entries)
    if not heads:
        loop = " -> ".join(_cycle(entries))
        message = f"{label} has no head, as its edges form a cycle: {loop}"
        yield Fault(
            message, ("entries",), "Remove the edge that points at a newer version.", _GRAPH
        )
    elif len(heads) > 1:
        yield from _several_heads(package, label, entries, heads, places)
    else:
        yield from _walk_faults(label, heads[0], entries, places)


def _several_heads(
    package: CatalogPackage,
    label: str,
    entries: list[Entry],
    heads: list[Entry],
    places: dict[str, int],
) -> Iterator[Fault]:
    def version(name: str) -> Version:
        bundle = package.bundles.get(name)
        return (bundle and bundle.version) or Version(0, 0, 0)

    names = sorted((head.name for head in heads), key=version)
    message = f"{label} has {len(names)} heads: {_listed(names)}"
    dangling = [
        (entry, field, target)
        for entry in entries
        for field, targets in (("replaces", [entry.replaces]), ("skips", entry.skips))
        for target in targets
        if target and target not in places
    ]
    # An edge to an absent bundle is allowed, so it is suspect only where it would join a lost head.
    guesses = {}
    for lost in names[:-1][-_MAX_NAMES:]:
        newer = {edge[2]: edge for edge in dangling if version(edge[0].name) > version(lost)}
        for target in get_close_matches(lost, newer, n=1, cutoff=0.75):
            guesses[newer[target]] = lost
    for (entry, field, target), meant in guesses.items():
        cause = f"{entry.name} {field} {target}, which is not in the channel; did you mean {meant}?"
        where = ("entries", places[entry.name], field)
        yield Fault(f"{message}. {cause}", where, f"Write {meant} there.", _GRAPH)
    if len(guesses) < len(names) - 1:
        lost = next(name for name in reversed(names[:-1]) if name not in guesses.values())
        remedy = f"Let a newer entry replace or skip {lost}; a skipRange does not count."
        yield Fault(message, ("entries", places[lost]), remedy, _GRAPH)


def _walk_faults(
    label: str, head: Entry, entries: list[Entry], places: dict[str, int]
) -> Iterator[Fault]:
    chain = graph.chain(head, entries)
    walked = [entry.name for entry in chain]
    last = chain[-1]
    where = ("entries", places[last.name], "replaces")
    if last.replaces in walked:
        loop = " -> ".join([*walked[walked.index(last.replaces) :], last.replaces])
        yield Fault(f"{label} has a cycle: {loop}", where, "Remove this edge.", _GRAPH)
    if stranded := [entry.name for entry in graph.stranded(head, entries)]:
        message = f"{label} strands {_listed(stranded)}: no upgrade leads from there to the head"
        remedy = f"Let an entry that is not skipped replace or skip {stranded[-1]}."
        if last.replaces in places and last.replaces not in walked:
            message += f", as OLM's walk ends at {last.replaces}, which is skipped"
        yield Fault(message, ("entries", places[stranded[-1]]), remedy, _GRAPH)


def _cycle(entries: list[Entry]) -> list[str]:
    """A cycle among entries that each have a successor, from replacer to replaced."""
    successor = {old: entry.name for entry in entries for old in (*entry.skips, entry.replaces)}
    trail: dict[str, int] = {}
    name = entries[0].name
    while name not in trail:
        trail[name] = len(trail)
        name = successor[name]
    return [name, *reversed(list(trail)[trail[name] :])]


def _listed(names: list[str]) -> str:
    rest = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {rest} more" if rest > 0 else "")
