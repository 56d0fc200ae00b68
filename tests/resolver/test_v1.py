"""OLM v1's resolver: upstream's recorded answers, the range dialect, and the command."""

import random

import pytest

import olmkit as library
from olmkit.api import v1
from olmkit.catalog.model import Catalog
from olmkit.resolver.v1.ranges import VersionRange
from olmkit.resolver.v1.resolve import Installed, Request, Source, precedence, resolve, successors
from olmkit.semver import Version
from tests.builders import catalog_blobs, write_yaml
from tests.support import olmkit, olmkit_json, oracle

RELEASES = [Version(a, b, c) for a in range(5) for b in range(5) for c in range(5)]
PRERELEASES = [Version(it.major, it.minor, it.patch, "rc.1") for it in RELEASES]


def members(text, versions=RELEASES):
    wanted = VersionRange.parse(text)
    return {version for version in versions if version in wanted}


def test_every_answer_agrees_with_upstream():
    disagreeing = []
    for case in oracle("v1-resolver"):
        sources = [
            Source(name, Catalog.of(blobs), (case.get("priorities") or {}).get(name, 0))
            for name, blobs in case["catalogs"].items()
        ]
        request = Request(
            case["package"], case["channels"], case["version"] or "", case["self_certified"]
        )
        found = case["installed"]
        answer = resolve(
            request, sources, found and Installed(found["name"], Version.parse(found["version"]))
        )
        ours = {"bundle": answer.bundle, "catalog": answer.catalog, "error": answer.error or None}
        if ours != case["expected"]:
            disagreeing.append((case["name"], case["expected"], ours))
        assert answer.explanation
    assert disagreeing == []


def test_each_shorthand_is_a_pair_of_plain_comparisons():
    chance = random.Random(16)
    for _ in range(100):
        a, b, c, x = (
            chance.randint(1, 3),
            chance.randint(1, 3),
            chance.randint(1, 3),
            chance.choice("xX*"),
        )
        spans = {
            (f"{a}", f"{a}.{x}", f"~{a}", f"^{a}", f"v{a}.{x}.{c}"): ((a, 0, 0), (a + 1, 0, 0)),
            (f"{a}.{b}", f"={a}.{b}.{x}", f"~>{a}.{b}"): ((a, b, 0), (a, b + 1, 0)),
            (f"~{a}.{b}.{c}",): ((a, b, c), (a, b + 1, 0)),
            (f"^{a}.{b}.{c}",): ((a, b, c), (a + 1, 0, 0)),
            (f"^0.{b}.{c}",): ((0, b, c), (0, b + 1, 0)),
            (f"^0.0.{c}", f"0.0.{c}+7"): ((0, 0, c), (0, 0, c + 1)),
            (f"0.{b} - {a}.{c}",): ((0, b, 0), (a, c + 1, 0)),
            (f">{a}.{b}", f"=> {a}.{b + 1}"): ((a, b + 1, 0), (9, 0, 0)),
            (f"<={a}", f"<{a + 1}.{x}"): ((0, 0, 0), (a + 1, 0, 0)),
        }
        for texts, (low, high) in spans.items():
            expected = {it for it in RELEASES if Version(*low) <= it < Version(*high)}
            assert {text: members(text) for text in texts} == dict.fromkeys(texts, expected)


def test_terms_combine_as_sets_and_leave_out_prereleases_unless_one_is_named():
    chance = random.Random(17)

    def version():
        return ".".join(str(chance.randint(0, 4)) for _ in range(chance.randint(1, 3)))

    for _ in range(200):
        left, right = (
            chance.choice(["", "!=", "<", "<=", ">", ">=", "~", "^"]) + version() for _ in "ab"
        )
        both, exact = left + chance.choice([" ", ",", " , "]) + right, version()
        assert members(both) == members(left) & members(right)
        assert members(f"{left} || {right}") == members(left) | members(right)
        assert members(f"!={exact}") == set(RELEASES) - members(exact)
        assert not members(both, PRERELEASES)
        assert members(f"{left} || >=0.0.0-0", PRERELEASES) == set(PRERELEASES)


@pytest.mark.parametrize(
    "text", ["==1", "1.0.0 ||", ">=1,", "1.2.3.4", "1x", "1.0.0-01", "1   " * 100 + "!"]
)
def test_a_malformed_range_is_refused(text):
    with pytest.raises(ValueError, match="constraint"):
        VersionRange.parse(text)


def test_build_metadata_is_a_release_only_if_it_could_be_a_prerelease():
    ordered = [precedence(Version.parse(f"1.0.0{it}")) for it in ("-a+9", "", "+2", "+10", "+a")]
    assert ordered == sorted(set(ordered))
    assert {precedence(Version.parse(f"1.0.0+{it}")) for it in ("016", "a" * 21)} == {ordered[1]}


def test_successors_come_in_order_of_preference_and_include_skipped_entries():
    blobs = catalog_blobs("app", "1.0.0", "1.1.0", "1.2.0", "2.0.0")
    blobs[1]["entries"][2] |= {"skips": ["app.v1.1.0"], "skipRange": "<1.2.0"}
    package, installed = Catalog.of(blobs).package("app"), Installed("app.v1.0.0", Version(1, 0, 0))
    assert [it.name for it in successors(package, installed)] == ["app.v1.2.0", "app.v1.1.0"]
    assert successors(package, installed, ["other"]) == []


@pytest.fixture
def folder(tmp_path):
    write_yaml(tmp_path / "ours" / "catalog.yaml", *catalog_blobs("app", "1.0.0", "1.1.0", "2.0.0"))
    write_yaml(tmp_path / "hub" / "catalog.yaml", *catalog_blobs("app", "1.0.0", "3.0.0"))
    return tmp_path


def test_the_command_takes_one_step_and_explains_a_pin_beyond_it(folder):
    words = ["resolve", "--olm", "v1", "app", "--catalog", "ours", "--installed", "app.v1.0.0"]
    assert olmkit_json(*words, cwd=folder)["install"] == ["app.v1.1.0"]
    failure = olmkit(*words, "--version", "2.0.0", cwd=folder, expect=1).stdout
    assert 'no bundles found for package "app" matching version "2.0.0"' in failure
    assert "one step leads only to 1.1.0" in failure
    assert "only for --olm v1" in olmkit("resolve", "app", "--version", "1", expect=2).stderr


def test_files_give_priorities_and_the_installed_bundle(folder):
    def answer(*objects, **options):
        write_yaml(folder / "objects.yaml", *objects)
        catalogs = {name: folder / name for name in ("ours", "hub")}
        return library.resolve(
            olm="v1", catalogs=catalogs, files=[folder / "objects.yaml"], **options
        )

    extension = v1.CLUSTER_EXTENSION.new(
        "app",
        spec={"source": {"catalog": {"packageName": "app"}}},
        status={"install": {"bundle": {"name": "app.v1.0.0", "version": "1.0.0"}}},
    )
    preferred = v1.CLUSTER_CATALOG.new("ours", spec={"priority": 1})
    unavailable = v1.CLUSTER_CATALOG.new("ours", spec={"availabilityMode": "Unavailable"})
    assert "same priority [hub ours]" in answer(extension).message
    assert answer(extension, preferred).install == ["app.v1.1.0"]
    assert answer(extension, preferred, self_certified=True).install == ["app.v2.0.0"]
    assert answer(extension, unavailable).install == ["app.v3.0.0"]
    staying = answer(extension, preferred, version="1.0 - 1.0.5")
    assert (staying.satisfiable, staying.install) == (True, [])
    assert "API server would refuse" in staying.explanation[-1]
