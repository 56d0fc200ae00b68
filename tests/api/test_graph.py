import pytest

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.semver import Version


def channel(text):
    """`c>b!a` is an entry c that replaces b and skips a."""
    entries = []
    for word in text.split():
        link, *skips = word.split("!")
        name, _, replaces = link.partition(">")
        entries.append(Entry(name, replaces, tuple(skips)))
    return entries


def names(entries):
    return "".join(entry.name for entry in entries)


@pytest.mark.parametrize(
    ("entry", "name", "version", "edge", "upgrades"),
    [
        (Entry("b", "a"), "a", None, "replaces", True),
        (Entry("b", "a", ("a",), "<2.0.0"), "a", "1.0.0", "replaces", True),
        (Entry("b", "", ("a",), "<2.0.0"), "a", "1.0.0", "skips", True),
        (Entry("b", skip_range="<2.0.0"), "a", "1.0.0", "skipRange", True),
        (Entry("b", skip_range="<2.0.0"), "a", "2.0.0", None, False),
        (Entry("b", skip_range="<2.0.0"), "a", None, None, False),
        (Entry("b", skip_range="<2.0"), "a", "1.0.0", None, False),
        (Entry("b", skip_range="<=2.0.0"), "b", "2.0.0", "skipRange", False),
        (Entry("b"), "", "1.0.0", None, False),
    ],
)
def test_an_entry_supersedes_a_version(entry, name, version, edge, upgrades):
    assert graph.edge(entry, name, Version.try_parse(version)) == edge
    assert graph.upgrades(entry, name, Version.try_parse(version)) is upgrades


@pytest.mark.parametrize(
    ("text", "heads"),
    [("a b>a", "b"), ("a b!a", "b"), ("a b", "ab"), ("a>b b>a", ""), ("b>a", "b")],
)
def test_a_head_is_neither_replaced_nor_skipped(text, heads):
    assert names(graph.heads(channel(text))) == heads


@pytest.mark.parametrize(
    ("text", "valid", "stranded", "preferred"),
    [
        ("c>b b>a a", "cba", "", "cba"),
        ("c>a!b b>a a", "ca", "", "ca"),
        ("c>b!b b>a a", "c", "a", "ca"),
        ("c>b b>a a>b", "cba", "", "cba"),
        ("c>x b", "c", "b", "c"),
    ],
)
def test_opm_stops_at_a_skipped_entry_and_the_resolver_does_not(text, valid, stranded, preferred):
    entries = channel(text)
    assert names(graph.valid_chain(entries[0], entries)) == valid
    assert names(graph.stranded(entries[0], entries)) == stranded
    assert names(graph.preference_order(entries[0], entries)) == preferred


@pytest.mark.parametrize(("start", "path"), [("a", "bd"), ("b", "d"), ("d", ""), ("x", "")])
def test_each_upgrade_goes_as_near_to_the_head_as_it_can(start, path):
    order = [Entry("d", "c", (), ">=2.0.0 <4.0.0"), *channel("c>b b>a a")]
    versions = {name: Version(major, 0, 0) for major, name in enumerate("abcd", 1)}
    assert names(graph.upgrade_path(start, versions.get(start), order, versions)) == path


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("replaces", "a b c d>x"),
        ("semver", "a b>a c>b d>c"),
        ("semver-skippatch", "a b>a c>a!b d>c"),
    ],
)
def test_a_mode_gives_the_edges(mode, expected):
    versions = map(Version.parse, ("1.0.0", "1.1.0", "1.1.1", "2.0.0"))
    assert graph.link(zip(channel("a b c d>x"), versions, strict=True), mode) == channel(expected)
