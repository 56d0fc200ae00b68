"""The edges of a channel after an entry has joined it or left it."""

from collections.abc import Mapping, Sequence

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.semver import Version

Versions = Mapping[str, Version]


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


def with_promoted(
    entries: Sequence[Entry], listed: Sequence[Entry], versions: Versions
) -> list[Entry]:
    """The entries with one more, for a bundle that other channels have `listed` in these ways.

    It keeps its edges if they fit here. If not, its version places it in the `replaces` chain. It
    then skips what it superseded elsewhere, so that a cluster which changes channel can upgrade.
    """
    heads = graph.heads(entries)
    if len(heads) != 1:
        return [*entries, listed[0]]
    for new in listed:
        result = [*entries, new]
        if graph.heads(result) == [new] and not graph.stranded(new, result):
            return result
    new = listed[0]
    chain = graph.valid_chain(heads[0], entries)
    own = versions.get(new.name)
    higher = [it for it in chain if own and graph.is_downgrade(versions.get(it.name, own), own)]
    above = higher[-1] if higher else None
    below = [it.name for it in chain[chain.index(above) + 1 if above else 0 :]]
    here = {entry.name for entry in entries}
    elsewhere = [name for name in (new.replaces, *new.skips) if name not in here]
    replaces = below[0] if below else "" if new.replaces in here else new.replaces

    def relinked(entry: Entry) -> Entry:
        """Only the entry above may lead from the new one, and it loses no other edge."""
        if entry is above:
            kept = "" if below else entry.replaces
            skips = _unique(*entry.skips, kept, but=new.name)
            return entry._replace(replaces=new.name, skips=skips)
        replaces = "" if entry.replaces == new.name else entry.replaces
        return entry._replace(replaces=replaces, skips=_unique(*entry.skips, but=new.name))

    linked = new._replace(replaces=replaces, skips=_unique(*elsewhere, but=replaces))
    return [*map(relinked, entries), linked]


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
    if not below and above.replaces != new.name:
        new = new._replace(replaces=above.replaces)
    return [*(e._replace(replaces=new.name) if e is above else e for e in entries), new]


def _unique(*names: str, but: str) -> tuple[str, ...]:
    return tuple(name for name in dict.fromkeys(names) if name and name != but)
