"""opm's rules for a channel: sound entries, one head, no cycle, nothing stranded."""

from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.catalog.model import CatalogPackage, Channel, suggest
from olmkit.catalog.validate.package_rules import Violation
from olmkit.findings import abridged
from olmkit.semver import Version

_bad_graph = partial(Violation, id="catalog-graph-invalid")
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
            yield _bad_graph(f"{label} lists {entry.name} twice", where)
        if "" in entry.skips:
            yield _bad_graph(f"{entry.name} in {label} has an empty skip", (*where, "skips"))
        if error := graph.range_error(entry):
            message = f"the skipRange of {entry.name} in {label}: {error}"
            yield _bad_graph(message, (*where, "skipRange"))
    unknown = [name for name in indexes if name not in package.bundles]
    for count, name in enumerate(unknown):
        message = f"{label} lists {name or 'an entry with no name'}, but there is no such bundle"
        if count < _MAX_NAMES:
            message += suggest(name, package.bundles.keys() - indexes.keys())
        remedy = "Add the bundle, or correct the entry."
        yield Violation(message, ("entries", indexes[name]), remedy)
    entries = [channel.entries[index] for index in indexes.values()]
    heads = graph.heads(entries)
    if not heads:
        message = f"{label} has no head, as its edges form a cycle: {' -> '.join(_cycle(entries))}"
        yield _bad_graph(message, ("entries",), "Remove the edge that points at a newer version.")
    elif len(heads) > 1:
        yield from _several_heads(package, label, entries, indexes)
    else:
        yield from _walk_violations(label, heads[0], entries, indexes)


def _several_heads(
    package: CatalogPackage, label: str, entries: list[Entry], indexes: dict[str, int]
) -> Iterator[Violation]:
    versions = defaultdict(lambda: Version(0, 0, 0), package.versions)
    names = sorted((head.name for head in graph.heads(entries)), key=versions.__getitem__)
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
        yield _bad_graph(f"{message}. {cause}", where, f"Write {meant} there.")
    if len(guesses) < len(names) - 1:
        extra = next(name for name in reversed(names[:-1]) if name not in guesses.values())
        remedy = f"Let a newer entry replace or skip {extra}; a skipRange does not count."
        yield _bad_graph(message, ("entries", indexes[extra]), remedy)


def _walk_violations(
    label: str, head: Entry, entries: list[Entry], indexes: dict[str, int]
) -> Iterator[Violation]:
    chain = graph.valid_chain(head, entries)
    walked = [entry.name for entry in chain]
    last = chain[-1]
    where = ("entries", indexes[last.name], "replaces")
    if last.replaces in walked:
        loop = " -> ".join([*walked[walked.index(last.replaces) :], last.replaces])
        yield _bad_graph(f"{label} has a cycle: {loop}", where, "Remove this edge.")
    if stranded := [entry.name for entry in graph.stranded(head, entries)]:
        message = f"{label} strands {_listed(stranded)}: no upgrade leads from there to the head"
        remedy = f"Let an entry that is not skipped replace or skip {stranded[-1]}."
        if last.replaces in indexes and last.replaces not in walked:
            message += f", as opm's validation stops at {last.replaces}, which is skipped"
        yield _bad_graph(message, ("entries", indexes[stranded[-1]]), remedy)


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
