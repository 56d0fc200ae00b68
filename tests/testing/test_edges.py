"""Which edges `--from all` takes. No cluster is needed."""

import pytest

from olmkit.catalog.model import Catalog
from olmkit.semver import Version
from olmkit.testing.inputs.edges import Approach, head_of
from tests.builders import catalog_blobs


def name(number):
    return f"widget.v{number}.0.0"


def number(text):
    return int(text.removeprefix("widget.v").partition(".")[0])


def package(**channels):
    """Each channel maps a major version to what it replaces, then what it skips or a range."""
    numbers = sorted({it for entries in channels.values() for it in entries})
    header, _, *blobs = catalog_blobs("widget", *(f"{it}.0.0" for it in numbers))
    for channel, entries in channels.items():
        listed = []
        for own, (replaces, *skips) in entries.items():
            entry = {"name": name(own), "replaces": name(replaces) if replaces else ""}
            entry["skips"] = [name(it) for it in skips if isinstance(it, int)]
            listed.append(entry | {"skipRange": "".join(it for it in skips if isinstance(it, str))})
        blobs.append(
            {"schema": "olm.channel", "name": channel, "package": "widget", "entries": listed}
        )
    return Catalog.of([header, *blobs]).package("widget")


def walks(approach, *tested):
    return [list(map(number, walk.names)) for walk in approach.every_walk(*tested)]


CHAIN = {1: [0], 2: [1], 3: [2], 4: [3]}
SKIPPED = {1: [0], 2: [1], 3: [1, 2], 4: [3]}
ONLY_SKIPPED = {1: [0], 2: [1], 3: [0, 2]}


@pytest.mark.parametrize(
    ("entries", "olm", "expected", "stranded"),
    [
        ({1: [0]}, "v0", [], []),
        (CHAIN, "v0", [[1, 2, 3, 4]], []),
        (CHAIN | {4: [3, "<4.0.0"]}, "v0", [[1, 4], [2, 4], [3, 4]], []),
        (CHAIN | {3: [2, "<3.0.0"]}, "v0", [[1, 3, 4], [2, 3]], []),
        (SKIPPED, "v0", [[1, 3, 4], [2, 3]], []),
        (ONLY_SKIPPED, "v0", [[2, 3]], [1]),
        (ONLY_SKIPPED, "v1", [[1, 2, 3]], []),
        ({1: [0], 2: [1], 3: [0], 4: [3]}, "v0", [[3, 4]], [1, 2]),
        ({1: [2], 2: [1]}, "v0", [], [1]),
        ({2: [1], 3: [2]}, "v0", [[2, 3]], []),
    ],
)
def test_each_edge_that_olm_takes_is_walked_once(entries, olm, expected, stranded):
    widget = package(stable=entries)
    approach = Approach(widget, head_of(widget, "stable", olm), ["stable"], olm)
    assert walks(approach) == expected
    assert list(map(number, approach.stranded("stable"))) == stranded


def test_nobody_is_stranded_on_a_version_that_v1_refuses():
    widget = package(stable=CHAIN)
    for old in 2, 3:
        widget.bundles[name(old)].properties.append({"type": "olm.gvk.required", "value": {}})
    assert Approach(widget, name(4), ["stable"], "v1").stranded("stable") == [name(1)]


def test_a_version_below_the_head_counts_as_the_head():
    widget = package(stable={1: [0], 2: [1], 3: [1], 4: [3, 2, "<4.0.0"]})
    approach = Approach(widget, name(3), ["stable"], "v0")
    assert (walks(approach), approach.stranded("stable")) == ([[1, 3]], [])


def test_channels_share_their_edges_and_take_in_other_versions():
    widget = package(stable={2: [1], 3: [2]}, fast={2: [0], 3: [2, "<3.0.0"]}, old={1: [0]})
    approach = Approach(widget, name(3), ["stable", "fast"], "v0", {name(0): Version(0, 0, 0)})
    assert walks(approach) == [[1, 2, 3], [0, 3], [1, 3]]
    assert walks(approach, [(name(1), name(2))]) == [[2, 3], [0, 3], [1, 3]]
    assert approach.last_walk() == ("stable", [name(2), name(3)])
    assert approach.walk_from(name(0)) == ("fast", [name(0), name(3)])
