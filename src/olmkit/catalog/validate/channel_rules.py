"""opm's rules for a channel: sound entries, one head, no cycle, nothing stranded."""

from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.catalog.model import CatalogPackage, Channel, suggest
from olmkit.catalog.validate.package_rules import Violation
from olmkit.findings import abridged
from olmkit.findings.ids import FindingId
from olmkit.semver import Version

_GRAPH: FindingId = "catalog-graph-invalid"
_MAX_NAMES = 10


def channel_violations(package: CatalogPackage, channel: Channel) -> Iterator[Violation]:
    label = f"channel {channel.name} of {package.name}"
    if not channel.name:
        yield Violation(f"a channel of {package.name} has no name")
    if not channel.entries:
        if channel.name != package.default_channel:
            yield Violation(f"{label} holds no bundle", ("entries",), "Add an entry, or remove it.")
        return
    indexes: dict[str, int] = {}
    for index, entry in enumerate(channel.entries):
        where = ("entries", index)
        if indexes.setdefault(entry.name, index) != index:
            yield Violation(f"{label} lists {entry.name} twice", where, id=_GRAPH)
        if "" in entry.skips:
            yield Violation(
                f"{entry.name} in {label} has an empty skip", (*where, "skips"), id=_GRAPH
            )
        if error := graph.range_error(entry):
            message = f"the skipRange of {entry.name} in {label}: {error}"
            yield Violation(message, (*where, "skipRange"), id=_GRAPH)
    unknown = [name for name in indexes if name not in package.bundles]
    for count, name in enumerate(unknown):
        message = f"{label} lists {name or 'an entry with no name'}, but there is no such bundle"
        if count < _MAX_NAMES:
            message += suggest(name, package.bundles.keys() - indexes.keys())
        yield Violation(
            message, ("entries", indexes[name]), "Add the bundle, or correct the entry."
        )
    entries = [channel.entries[index] for index in indexes.values()]
    yield from _graph_violations(package, label, entries, indexes)


def _graph_violations(
    package: CatalogPackage, label: str, entries: list[Entry], indexes: dict[str, int]
) -> Iterator[Violation]:
    heads = graph.heads(entries)
    if not heads:
        loop = " -> ".join(_cycle(entries))
        message = f"{label} has no head, as its edges form a cycle: {loop}"
        yield Violation(
            message, ("entries",), "Remove the edge that points at a newer version.", _GRAPH
        )
    elif len(heads) > 1:
        yield from _several_heads(package, label, entries, heads, indexes)
    else:
        yield from _walk_violations(label, heads[0], entries, indexes)


def _several_heads(
    package: CatalogPackage,
    label: str,
    entries: list[Entry],
    heads: list[Entry],
    indexes: dict[str, int],
) -> Iterator[Violation]:
    versions = defaultdict(lambda: Version(0, 0, 0), package.versions)
    names = sorted((head.name for head in heads), key=versions.__getitem__)
    message = f"{label} has {len(names)} heads: {_listed(names)}"
    dangling = [
        (entry, field, target)
        for entry in entries
        for field, targets in (("replaces", [entry.replaces]), ("skips", entry.skips))
        for target in targets
        if target and target not in indexes
    ]
    # An edge to an absent bundle is allowed, so it is blamed only if it resembles an extra head.
    guesses = {}
    for extra in names[:-1][-_MAX_NAMES:]:
        newer = {edge[2]: edge for edge in dangling if versions[edge[0].name] > versions[extra]}
        for target in get_close_matches(extra, newer, n=1, cutoff=0.75):
            guesses[newer[target]] = extra
    for (entry, field, target), meant in guesses.items():
        cause = f"{entry.name} {field} {target}, which is not in the channel; did you mean {meant}?"
        where = ("entries", indexes[entry.name], field)
        yield Violation(f"{message}. {cause}", where, f"Write {meant} there.", _GRAPH)
    if len(guesses) < len(names) - 1:
        extra = next(name for name in reversed(names[:-1]) if name not in guesses.values())
        remedy = f"Let a newer entry replace or skip {extra}; a skipRange does not count."
        yield Violation(message, ("entries", indexes[extra]), remedy, _GRAPH)


def _walk_violations(
    label: str, head: Entry, entries: list[Entry], indexes: dict[str, int]
) -> Iterator[Violation]:
    chain = graph.valid_chain(head, entries)
    walked = [entry.name for entry in chain]
    last = chain[-1]
    where = ("entries", indexes[last.name], "replaces")
    if last.replaces in walked:
        loop = " -> ".join([*walked[walked.index(last.replaces) :], last.replaces])
        yield Violation(f"{label} has a cycle: {loop}", where, "Remove this edge.", _GRAPH)
    if stranded := [entry.name for entry in graph.stranded(head, entries)]:
        message = f"{label} strands {_listed(stranded)}: no upgrade leads from there to the head"
        remedy = f"Let an entry that is not skipped replace or skip {stranded[-1]}."
        if last.replaces in indexes and last.replaces not in walked:
            message += f", as opm's validation stops at {last.replaces}, which is skipped"
        yield Violation(message, ("entries", indexes[stranded[-1]]), remedy, _GRAPH)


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
    return ", ".join(abridged(names, _MAX_NAMES))
