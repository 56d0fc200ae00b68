"""`catalog diff`: who a new catalog strands, what it changes, and what must raise no alarm."""

import base64
import json
import random
from dataclasses import replace

import pytest

from olmkit.api import graph
from olmkit.bundle.load import load_bundle
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import RenderOptions
from olmkit.lint.catalogs.diff import diff_catalogs
from tests.builders import catalog_blobs, crd, csv, write_bundle, write_yaml
from tests.catalog.support import blobs_of, entries, write_json
from tests.resolver.test_routes import EVERY, random_catalog, resolver_step
from tests.support import olmkit, olmkit_json

THREE = "1.0.0 1.1.0<1.0.0 1.2.0<1.1.0"
DIGEST, OTHER_DIGEST = (f"sha256:{digit * 64}" for digit in "12")


def catalog(stable, skip_range="", deprecated="", **others):
    """The package widget with these channels. `skip_range` is that of stable's last entry."""
    blobs = blobs_of(" ".join([stable, *others.values()]))
    channels = [
        blobs[1] | {"name": name, "entries": list(entries(text))}
        for name, text in {"stable": stable, **others}.items()
    ]
    channels[0]["entries"][-1] |= {"skipRange": skip_range} if skip_range else {}
    if deprecated:
        reference = {"schema": "olm.bundle", "name": f"widget.v{deprecated}"}
        listed = [{"reference": reference, "message": "Upgrade."}]
        blobs.append({"schema": "olm.deprecations", "package": "widget", "entries": listed})
    return [blobs[0], *channels, *blobs[2:]]


def diff(old, new, **options):
    return diff_catalogs(Catalog.of(old), Catalog.of(new), **options)


def ids(result, severity="error"):
    return " ".join(finding.id for finding in result.findings if finding.severity == severity)


def stranded(result):
    return " ".join(str(it.version) for it in result.stranded)


@pytest.mark.parametrize(
    ("new", "by_v0", "by_v1"),
    [
        (catalog(f"{THREE} 1.3.0<1.2.0"), "", ""),
        (catalog("1.1.0<1.0.0 1.2.0<1.1.0"), "", ""),
        (catalog("1.2.0<1.1.0"), "1.0.0", "1.0.0"),
        (catalog("1.2.0"), "1.0.0 1.1.0", "1.0.0 1.1.0"),
        (catalog("1.2.0", "<1.2.0"), "", ""),
        (catalog("1.2.0", ">1.0.0 <1.2.0"), "1.0.0", "1.0.0"),
        (catalog("1.2.0!1.0.0!1.1.0"), "", ""),
        (catalog("1.1.0<1.0.0 1.2.0!1.1.0"), "1.0.0", ""),
        (catalog(THREE, deprecated="1.1.0"), "", "1.0.0"),
        (catalog(THREE, deprecated="1.2.0"), "", ""),
        (catalog(f"{THREE} 1.2.0-1<1.2.0"), "", ""),
    ],
)
def test_every_version_must_reach_the_head_by_the_olms_own_rules(new, by_v0, by_v1):
    for olm, expected in (("v0", by_v0), ("v1", by_v1)):
        result = diff(catalog(THREE), new, olm=olm)
        assert (stranded(result), result.passed) == (expected, not expected)
        assert ids(result) == ("no-upgrade-edge" if expected else "")


@pytest.mark.parametrize(
    ("new", "by_v0", "by_v1"),
    [
        (
            catalog("1.0.0 1.1.0<1.0.0"),
            "head-downgraded no-upgrade-edge",
            "head-downgraded no-upgrade-edge",
        ),
        (
            catalog("1.0.0 1.1.0<1.0.0!1.2.0"),
            "head-downgraded edge-downgrades",
            "head-downgraded edge-downgrades",
        ),
        (catalog(f"{THREE} 1.1.5<1.2.0 2.0.0<1.1.5"), "edge-downgrades", "no-upgrade-edge"),
        (catalog("1.0.0 1.1.0<1.0.0 1.2.0", "<1.2.0"), "catalog-graph-invalid no-upgrade-edge", ""),
        (catalog_blobs("gadget"), "package-removed", "package-removed"),
    ],
)
def test_downgrades_removals_and_broken_graphs_are_errors(new, by_v0, by_v1):
    assert [ids(diff(catalog(THREE), new, olm=olm)) for olm in ("v0", "v1")] == [by_v0, by_v1]


def test_a_range_that_covers_the_head_leads_round_for_ever():
    new = catalog(THREE)
    new[1]["entries"][1]["skipRange"] = ">1.1.0"
    result = diff(catalog(THREE), new)
    assert ids(result) == "edge-downgrades no-upgrade-edge"
    assert result.findings[1].evidence == ("the edges lead round in a circle",)
    assert diff(new, new).passed


def test_a_version_that_was_stranded_before_fails_only_a_strict_gate():
    old = catalog("1.0.0 1.1.0!1.0.0 1.2.0!1.1.0")
    result = diff(old, old)
    assert (result.passed, ids(result, "warning")) == (True, "no-upgrade-edge")
    assert [(it.bundle, it.already) for it in result.stranded] == [("widget.v1.0.0", True)]
    assert not diff(old, old, strict=True).passed
    worse = diff(old, catalog("1.2.0"))
    assert "widget.v1.1.0 to" in worse.findings[0].message
    assert (ids(worse), ids(worse, "warning")) == ("no-upgrade-edge", "no-upgrade-edge")


def test_an_old_fault_does_not_excuse_a_new_one():
    two_heads = catalog("1.0.0 1.1.0<1.0.0 1.2.0")
    assert ids(diff(two_heads, catalog("1.2.0"))) == "no-upgrade-edge"
    # By v1's rules 1.0.0 got as far as 1.1.0, and now stays where it is.
    result = diff(two_heads, catalog("1.2.0"), olm="v1")
    assert [(it.bundle, it.already) for it in result.stranded] == [
        ("widget.v1.0.0", False),
        ("widget.v1.1.0", True),
    ]


def test_a_route_in_another_channel_is_named_unless_it_leads_down():
    old = catalog(THREE, alpha="1.1.0 1.2.0<1.1.0")
    new = catalog("1.2.0<1.1.0", fast="2.0.0!1.0.0", legacy="0.9.0!1.0.0")
    result = diff(old, new)
    removed, no_route = (it for it in result.findings if it.severity == "error")
    assert removed.id == "channel-removed"
    assert removed.evidence == ("there is a route in channel stable, whose head is widget.v1.2.0",)
    assert no_route.evidence[-1] == "there is a route in channel fast, whose head is widget.v2.0.0"
    assert result.stranded[-1].other_channels == ["fast"]


def test_many_stranded_versions_make_one_short_finding():
    versions = [f"1.{minor}.0" for minor in range(203)]
    new = catalog("1.202.0<1.201.0", ">=1.50.0 <=1.51.0")
    result = diff(catalog_blobs("widget", *versions), new)
    assert result.findings[0].message == (
        "in channel stable of widget, OLM v0 does not upgrade 199 versions (widget.v1.0.0 to "
        "widget.v1.49.0, widget.v1.52.0 to widget.v1.200.0) to widget.v1.202.0"
    )
    assert (ids(result), len(result.stranded)) == ("no-upgrade-edge", 199)


def test_what_is_new_is_listed():
    new = catalog(f"{THREE} 1.3.0<1.2.0", deprecated="1.0.0", fast="1.3.0") + catalog_blobs(
        "gadget"
    )
    new[0]["defaultChannel"] = "fast"
    assert [it.message for it in diff(catalog(THREE), new).findings] == [
        "the package gadget is new, with gadget.v1.0.0 in stable",
        "channel fast of widget is new, with widget.v1.3.0",
        "channel stable of widget gains widget.v1.3.0",
        "the default channel of widget goes from stable to fast",
        "widget.v1.0.0 is now deprecated: Upgrade.",
    ]


def test_an_empty_old_catalog_passes_with_a_warning():
    result = diff([], catalog(THREE))
    assert (result.passed, ids(result, "warning")) == (True, "catalog-invalid")


def test_a_dependency_that_only_the_old_catalog_provides_is_an_error():
    def needing(package):
        value = {"packageName": package, "versionRange": "<1.1.0"}
        required = {"type": "olm.package.required", "value": value}
        return catalog_blobs("gadget", properties=[required])

    pruned = catalog("1.1.0<1.0.0 1.2.0<1.1.0")
    result = diff(catalog(THREE) + needing("widget"), pruned + needing("widget"))
    assert ids(result) == "dependency-unsatisfiable"
    result = diff(catalog(THREE), pruned + needing("elsewhere"))
    assert (ids(result), ids(result, "warning")) == ("", "dependency-unsatisfiable")


@pytest.mark.parametrize(
    ("needing", "widget", "expected"),
    [
        ([2], THREE, ""),
        ([2], "1.0.0 1.1.0!1.0.0 1.2.0<1.1.0", "dependency-unsatisfiable"),
        ([1], "1.1.0<1.0.0 1.2.0<1.1.0", "dependency-unsatisfiable"),
        # Whoever runs the first version has the dependency already.
        ([0, 1], "1.1.0<1.0.0 1.2.0<1.1.0", ""),
    ],
)
def test_each_step_of_a_route_needs_a_provider_that_olm_would_install(needing, widget, expected):
    gadget = catalog_blobs("gadget", "1.0.0", "2.0.0", "3.0.0")
    value = {"package": {"packageName": "widget", "versionRange": "<1.1.0"}}
    for index in needing:
        gadget[2 + index]["properties"].append({"type": "olm.constraint", "value": value})
    assert ids(diff(catalog(THREE) + gadget, catalog(widget) + gadget)) == expected


@pytest.mark.parametrize("olm", ["v0", "v1"])
def test_the_stranded_versions_are_those_that_the_resolver_leaves_behind(olm):
    rng, counts = random.Random(4), [0, 0]
    for _ in range(60):
        old, new = random_catalog(rng, "v0"), random_catalog(rng, olm)
        found = {
            it.bundle for it in diff_catalogs(old, new, olm=olm).stranded if it.channel == "fast"
        }
        goals = {resolver_step(new, ["fast"], olm)}
        if olm == "v1":
            heads = graph.heads(new.packages["app"].channels["fast"].entries)
            if None in goals:  # v1 refuses its best bundle, which the resolver does not name
                continue
            goals |= {heads[0].name} if len(heads) == 1 else set()
        for entry in old.packages["app"].channels["fast"].entries:
            name, steps = entry.name, 0
            while steps <= len(EVERY) and (step := resolver_step(new, ["fast"], olm, name)):
                name, steps = step, steps + 1
            assert (entry.name in found) == (steps > len(EVERY) or name not in goals), new.blobs
            counts[entry.name in found] += 1
    assert min(counts) > 30


@pytest.fixture
def rendered(tmp_path):
    def render(image=f"example.com/bundle@{DIGEST}", summary=False, owned=None, **spec):
        definition = owned or crd()
        path = write_bundle(tmp_path / "b", csv(owns=[definition], **spec), definition)
        blob = RenderOptions(csv_metadata=summary).render(replace(load_bundle(path), image=image))
        return [*catalog_blobs()[:2], blob]

    return render


def respelt(blobs):
    """With its lists reversed, and its inline objects encoded in another way."""
    blob = json.loads(json.dumps(blobs[2]))
    for item in blob["properties"]:
        if item["type"] == "olm.bundle.object":
            obj = json.loads(base64.b64decode(item["value"]["data"]))
            obj["metadata"]["creationTimestamp"] = None
            item["value"]["data"] = base64.b64encode(json.dumps(obj, indent=1).encode()).decode()
    lists = {key: blob[key][::-1] for key in ("properties", "relatedImages")}
    return [blob | lists, *blobs[1::-1]]


def test_another_spelling_of_a_bundle_is_no_change(rendered):
    old = rendered()
    for new in (
        respelt(old),
        rendered(summary=True),
        rendered(f"mirror.example.com/moved@{DIGEST}"),
        rendered(f"example.com/bundle:1@{DIGEST}"),
    ):
        assert diff(old, new).findings == diff(new, old).findings == []
    tagged, pinned = rendered("example.com/bundle:1"), rendered(f"example.com/bundle:1@{DIGEST}")
    assert diff(tagged, pinned).findings == diff(pinned, tagged).findings == []
    assert (diff(tagged, tagged).unpinned, diff(old, old).unpinned) == (["widget.v1.0.0"], [])
    assert ids(diff(rendered(""), rendered(summary=True)), "warning") == "image-not-checked"


@pytest.mark.parametrize(
    ("change", "evidence"),
    [
        ({"image": f"example.com/bundle@{OTHER_DIGEST}"}, "its image: from"),
        ({"displayName": "Other"}, "widget.v1.0.0: spec.displayName"),
        ({"displayName": "Other", "summary": True}, "its CSV: displayName"),
        ({"owned": crd(scope="Cluster")}, "widgets.example.com: spec.scope differs"),
        ({"owned": crd(versions=("v1", "v2")), "summary": True}, "gains the property olm.gvk"),
        ({"relatedImages": [{"image": "example.com/a:1"}], "summary": True}, "from none to"),
    ],
)
def test_a_published_bundle_may_not_change(rendered, change, evidence):
    [finding] = diff(rendered(), rendered(**change)).findings
    assert (finding.id, finding.severity) == ("bundle-changed", "error")
    assert evidence in finding.evidence[0]


def test_the_command_is_a_gate(tmp_path):
    old = write_yaml(tmp_path / "old" / "catalog.yaml", *catalog(THREE)).parent
    same = write_json(tmp_path / "same.json", catalog(THREE)[::-1])
    assert olmkit_json("catalog", "diff", old, same)["findings"] == []
    new = write_yaml(tmp_path / "new.yaml", *catalog("1.1.0<1.0.0 1.2.0!1.1.0"))
    report = olmkit_json("catalog", "diff", old, new, expect=1)
    assert (report["passed"], report["findings"][0]["file"]) == (False, str(new))
    assert report["stranded"] == [
        {"package": "widget", "channel": "stable", "bundle": "widget.v1.0.0", "version": "1.0.0"}
        | {"already": False, "otherChannels": []}
    ]
    shown = olmkit("catalog", "diff", old, new, "--ignore", "no-upgrade-edge").stdout
    assert "v0 takes no entry that is skipped" in shown
    assert "info channel stable of widget no longer offers widget.v1.0.0" in shown
    assert "OLM v1: passed" in olmkit("catalog", "diff", old, new, "--olm", "v1").stdout
