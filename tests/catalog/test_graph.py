import pytest

from olmkit.catalog.channel_graph import ChannelGraph
from olmkit.catalog.model import Catalog
from olmkit.errors import OlmkitError
from tests.builders import write_yaml
from tests.catalog.support import blobs_of
from tests.support import olmkit, olmkit_json


def blobs():
    made = blobs_of("1.0.0<0.9.0 1.1.0<1.0.0 1.1.1<1.0.0!1.1.0 1.2.0<1.1.1 2.0.0<1.2.0")
    made[1]["entries"][-1]["skipRange"] = ">=1.1.1 <2.0.0"
    return made


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("0.9.0", ["1.0.0 replaces", "1.1.1 replaces", "2.0.0 skipRange"]),
        ("widget.v1.1.0", ["1.1.1 skips", "2.0.0 skipRange"]),
        ("v1.2.0", ["2.0.0 replaces"]),
        ("1.7.0", ["2.0.0 skipRange"]),
        ("2.0.0", []),
    ],
)
def test_the_route_takes_the_step_nearest_to_the_head_each_time(start, expected):
    route = ChannelGraph(Catalog.of(blobs()).packages["widget"], "stable").upgrade_path(start)
    assert [f"{edge.new.removeprefix('widget.v')} {edge.kind}" for edge in route] == expected


@pytest.mark.parametrize(
    ("made", "id_"),
    [(blobs(), "no-upgrade-edge"), (blobs_of("1.0.0 2.0.0"), "catalog-graph-invalid")],
)
def test_no_route_is_a_finding(made, id_):
    with pytest.raises(OlmkitError) as caught:
        ChannelGraph(Catalog.of(made).packages["widget"], "stable").upgrade_path("0.1.0")
    assert [finding.id for finding in caught.value.findings] == [id_]


def test_the_terminal_shows_the_chain_its_skips_and_the_route(tmp_path):
    path = write_yaml(tmp_path / "catalog.yaml", *blobs())
    assert olmkit("catalog", "graph", path, "--from", "1.1.0").stdout.splitlines() == [
        "widget, channel stable (default)",
        "● 2.0.0    widget.v2.0.0  head, skipRange >=1.1.1 <2.0.0",
        "● 1.2.0    widget.v1.2.0",
        "● 1.1.1    widget.v1.1.1",
        "├─○ 1.1.0  widget.v1.1.0  skipped",
        "● 1.0.0    widget.v1.0.0",
        "┊ widget.v0.9.0, which is not in the channel",
        "",
        "1.1.0 → 1.1.1  by skips",
        "1.1.1 → 2.0.0  by skipRange",
    ]
    document = olmkit_json("catalog", "graph", path, "widget", "--from", "1.2.0")
    assert document["path"] == [{"from": "widget.v1.2.0", "to": "widget.v2.0.0", "by": "replaces"}]


def test_mermaid_has_every_edge_and_takes_names_as_text(tmp_path):
    made = blobs()
    made[1]["entries"][0]["replaces"] = '"] --> <script>'
    path = write_yaml(tmp_path / "catalog.yaml", *made)
    text = olmkit("catalog", "graph", path, "-o", "mermaid").stdout
    counts = [text.count(f"|{kind}|") for kind in ("replaces", "skips", "skipRange")]
    assert (counts, "<script>" in text) == ([5, 1, 1], False)
