"""`catalog filter` keeps what was asked for, and what OLM needs to install and upgrade it."""

import random

import pytest

from olmkit.api import graph
from olmkit.catalog.load.sources import open_catalog
from olmkit.catalog.model import Catalog
from olmkit.catalog.validate.report import validate_catalog
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import has_errors
from olmkit.mirror.dependencies import Dependencies
from olmkit.mirror.filter import filter_catalog
from olmkit.mirror.filtered_folder import save
from olmkit.mirror.selection import Selection
from olmkit.resolver.routes import Routes
from olmkit.resolver.v0.offline import resolve_objects, subscription_to
from olmkit.resolver.v1.resolve import refusal_of
from tests.builders import catalog_blobs, csv, write_bundle, write_package
from tests.catalog.support import blobs_of, edges, opm, write_json
from tests.support import SHARED, needs_program, needs_shared, olmkit, olmkit_json


def filtered(blobs, *selections):
    return filter_catalog(Catalog.of(blobs), [Selection.parse(text) for text in selections])


def bundles(result):
    return sorted(name for it in result.catalog.packages.values() for name in it.bundles)


def with_ranges(text, **ranges):
    """A keyword such as `v1_2_0` gives that version's skipRange."""
    blobs = blobs_of(text)
    for entry in blobs[1]["entries"]:
        if found := ranges.get(entry["name"].removeprefix("widget.").replace(".", "_")):
            entry["skipRange"] = found
    return blobs


def requiring(package, **requirements):
    """A keyword such as `v1_0_0` gives the packages that the version requires, with ranges."""
    blobs = catalog_blobs(package, *(key[1:].replace("_", ".") for key in requirements))
    for bundle, required in zip(blobs[2:], requirements.values(), strict=True):
        bundle["properties"] += (
            {"type": "olm.package.required", "value": {"packageName": name, "versionRange": text}}
            for name, text in required.items()
        )
    return blobs


def installs(catalog, package, **terms):
    catalogs = {"filtered": catalog}
    return resolve_objects(catalogs, [subscription_to(package, catalogs, **terms)]).install


LINE = "1.0.0 1.1.0<1.0.0 1.2.0<1.1.0 2.0.0-rc.1<1.2.0 2.0.0<2.0.0-rc.1"
PATCHES = "1.0.0 1.0.1 1.0.2!1.0.0!1.0.1 1.1.0<1.0.2"


@pytest.mark.parametrize(
    ("channel", "selection", "expected", "added"),
    [
        (LINE, "", "2.0.0<2.0.0-rc.1", ""),
        (LINE, "@1.1.0", "1.1.0<1.0.0", ""),
        (LINE, "@v1.1.0", "1.1.0<1.0.0", ""),
        (LINE, "@==1.1.0", "1.1.0<1.0.0", ""),
        (LINE, ":stable@>=1.1.0 <=1.2.0", "1.1.0<1.0.0 1.2.0<1.1.0", ""),
        (LINE, "@>=1.2", "1.2.0<1.1.0 2.0.0-rc.1<1.2.0 2.0.0<2.0.0-rc.1", ""),
        (LINE, "@1.x", "1.0.0 1.1.0<1.0.0 1.2.0<1.1.0", ""),
        (LINE, "@*", LINE, ""),
        (LINE, "@1.0.0 || 1.2.0", "1.0.0 1.1.0<1.0.0 1.2.0<1.1.0", "1.1.0"),
        # A skipped version alone is a head, and two need the version that skips them.
        (PATCHES, "@1.0.1", "1.0.1", ""),
        (PATCHES, "@<=1.0.1", "1.0.0 1.0.1 1.0.2!1.0.0!1.0.1", "1.0.2"),
        (PATCHES, "@1.0.0 || 1.1.0", "1.0.0 1.0.2!1.0.0!1.0.1 1.1.0<1.0.2", "1.0.2"),
        # OLM v0 would strand 1.0.0 here, because its only successor is skipped.
        ("1.0.0 1.1.0!1.0.0 1.2.0<1.1.0!1.1.0", "@*", "1.0.0 1.1.0!1.0.0 1.2.0<1.1.0", ""),
        ("1.0.0 1.0.1!1.0.0 1.0.2!1.0.1", "@*", "1.0.0 1.0.1!1.0.0 1.0.2<1.0.1", ""),
        # A withdrawn version is not brought in where there is a way round it.
        ("1.0.0 1.1.0<1.0.0 1.2.0<1.0.0!1.1.0", "@1.0.0 || 1.2.0", "1.0.0 1.2.0<1.0.0!1.1.0", ""),
        # The graph decides what the head is, and not the order of versions.
        ("1.0.1 1.0.1-1<1.0.1", "", "1.0.1-1<1.0.1", ""),
        ("1.0.1 1.0.1-1<1.0.1", "@*", "1.0.1 1.0.1-1<1.0.1", ""),
    ],
)
def test_a_channel_keeps_the_selection_and_its_route(channel, selection, expected, added):
    result = filtered(blobs_of(channel), f"widget{selection}")
    assert edges(result.catalog) == expected
    assert [it.bundle.removeprefix("widget.v") for it in result.added] == added.split()
    assert not result.findings


def test_a_skip_range_saves_the_versions_between():
    blobs = with_ranges(LINE, v2_0_0=">=1.0.0 <2.0.0")
    result = filtered(blobs, "widget@1.0.0", "widget")
    assert edges(result.catalog) == "1.0.0 2.0.0<1.0.0!2.0.0-rc.1"
    assert result.changes == [
        "in channel stable, widget.v2.0.0 now replaces widget.v1.0.0, "
        "from which it already upgraded"
    ]


def test_a_version_with_no_route_in_the_source_is_left_out_and_named():
    blobs = blobs_of("1.0.0 1.0.1!1.0.0 1.1.0 1.2.0<1.1.0!1.0.1")
    result = filtered(blobs, "widget@*")
    assert bundles(result) == ["widget.v1.0.1", "widget.v1.1.0", "widget.v1.2.0"]
    [finding] = result.findings
    assert (finding.id, finding.severity) == ("no-upgrade-edge", "warning")
    assert "widget.v1.0.0" in finding.message


def test_the_default_channel_exists_and_deprecations_name_only_what_is_kept():
    fast = catalog_blobs("widget", "2.0.0", "2.1.0", channel="fast")[1:]
    references = [
        {"schema": "olm.package"},
        {"schema": "olm.channel", "name": "stable"},
        {"schema": "olm.bundle", "name": "widget.v2.0.0"},
        {"schema": "olm.bundle", "name": "widget.v2.1.0"},
    ]
    notices = [{"reference": it, "message": "Move on."} for it in references]
    own = [
        {"schema": "olm.deprecations", "package": "widget", "entries": notices},
        {"schema": "acme.notes", "package": "widget"},
        {"schema": "acme.site"},
    ]
    other = [*catalog_blobs("gadget"), {"schema": "acme.notes", "package": "gadget"}]
    result = filtered([*catalog_blobs(), *fast, *own, *other], "widget:fast")
    package = result.catalog.packages["widget"]
    assert package.default_channel == "fast"
    assert result.changes == [
        "made fast the default channel of widget, since nothing of stable is kept"
    ]
    assert set(package.deprecations) == {("olm.package", ""), ("olm.bundle", "widget.v2.1.0")}
    assert [it for it in result.catalog.blobs if it["schema"].startswith("acme")] == own[1:]


STORE = catalog_blobs("store", "1.0.0", "1.5.0", "1.9.0", "2.0.0", "2.1.0")


@pytest.mark.parametrize(
    ("packages", "selections", "expected"),
    [
        ([requiring("shop", v1_0_0={"store": ">=1.0.0"})], ["shop"], "store.v2.1.0"),
        ([requiring("shop", v1_0_0={"store": "<2.0.0"})], ["shop"], "store.v1.9.0"),
        # What is selected anyway is enough.
        ([requiring("shop", v1_0_0={"store": ">=1.0.0"})], ["shop", "store@1.5.0"], "store.v1.5.0"),
        # Each version gets its own, and the dependency gets a route between those.
        (
            [requiring("shop", v1_0_0={"store": "<1.9.0"}, v2_0_0={"store": "2.0.0"})],
            ["shop@*"],
            "store.v1.5.0 store.v1.9.0 store.v2.0.0",
        ),
        # Two requirements on one package are met by one version.
        (
            [
                requiring("shop", v1_0_0={"store": ">=1.0.0", "till": ">=1.0.0"}),
                requiring("till", v1_0_0={"store": "<1.9.0"}),
            ],
            ["shop"],
            "store.v1.5.0 till.v1.0.0",
        ),
        # The resolver backtracks from a version whose own requirement cannot be met.
        (
            [
                requiring("shop", v1_0_0={"till": ">=1.0.0"}),
                requiring("till", v1_0_0={"store": "1.0.0"}, v2_0_0={"absent": "1.0.0"}),
            ],
            ["shop"],
            "store.v1.0.0 till.v1.0.0",
        ),
        (
            [
                requiring("shop", v1_0_0={"till": "1.0.0"}),
                requiring("till", v1_0_0={"shop": "1.0.0"}),
            ],
            ["shop"],
            "till.v1.0.0",
        ),
    ],
)
def test_each_kept_version_gets_its_dependencies(packages, selections, expected):
    result = filtered([*STORE, *(blob for it in packages for blob in it)], *selections)
    assert [name for name in bundles(result) if not name.startswith("shop")] == expected.split()
    assert not result.findings
    for name in result.catalog.packages["shop"].bundles:
        assert name in installs(result.catalog, "shop", starting_csv=name)


def test_versions_that_each_need_their_own_dependency_get_them_in_one_round():
    versions = [f"1.{minor}.0" for minor in range(20)]
    shop = requiring("shop", **{f"v{it.replace('.', '_')}": {"store": it} for it in versions})
    dependencies = Dependencies(Catalog.of([*catalog_blobs("store", *versions), *shop]))
    assert len(dependencies.missing_from(Catalog.of(shop))) == len(versions)


def test_a_requirement_that_another_catalog_must_meet_does_not_hide_the_rest():
    shop = requiring("shop", v1_0_0={"absent": ">=1.0.0", "till": ">=1.0.0"})
    till = requiring("till", v1_0_0={"store": "1.9.0"})
    result = filtered([*STORE, *shop, *till], "shop")
    assert [str(it) for it in result.added] == [
        "added store.v1.9.0 to channel stable, because till.v1.0.0 requires package store at 1.9.0",
        "added till.v1.0.0 to channel stable, because shop.v1.0.0 requires package till at >=1.0.0",
    ]
    [finding] = result.findings
    assert (finding.id, finding.severity) == ("dependency-unsatisfiable", "warning")
    assert "absent" in finding.evidence[-1]


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ("widgit", "no package widgit; did you mean widget?"),
        ("widget:stabel", "no channel stabel; did you mean stable?"),
        ("widget@>3", "widget has no version >3; it has 2.0.0, 2.0.0-rc.1, 1.2.0"),
        ("widget@newest", "'newest' is not a range of versions"),
        ("widget@", "not of the form"),
        (":stable", "not of the form"),
    ],
)
def test_a_selection_that_matches_nothing_is_refused(selection, message):
    with pytest.raises(InputError) as refusal:
        filtered(blobs_of(LINE), selection)
    assert message in str(refusal.value)


def test_only_a_package_that_is_kept_must_be_valid():
    blobs = [*blobs_of("1.0.0 2.0.0"), *STORE]
    assert bundles(filtered(blobs, "store")) == ["store.v2.1.0"]
    with pytest.raises(OlmkitError, match="invalid"):
        filtered(blobs, "widget")


def assert_sound(source, result, selection):
    """The result is valid, invents no edge, and takes each version to the head on both OLMs."""
    assert not has_errors(validate_catalog(result.catalog))
    for package in result.catalog.packages.values():
        for channel in package.channels.values():
            declared = {
                it.name: it for it in source.packages[package.name].channel(channel.name).entries
            }
            # v1 takes no bundle that has dependencies, and no edge that leads to a lower version.
            refused = any(map(refusal_of, package.bundles.values()))
            goes_down = any(graph.VersionIndex(package.versions).downgrades(channel.entries))
            for olm in ("v0",) if refused or goes_down else ("v0", "v1"):
                routes = Routes(package, [channel.name], olm)
                assert all(routes.reaches_head(entry.name) for entry in channel.entries), olm
            for entry in channel.entries:
                for name, version in source.packages[package.name].versions.items():
                    had = graph.upgrades(declared[entry.name], name, version)
                    assert had or not graph.upgrades(entry, name, version)
    asked = set(selection.matches(source.packages[selection.package]))
    channels = result.catalog.packages[selection.package].channels
    kept = {(name, entry.name) for name, it in channels.items() for entry in it.entries}
    added = {(it.channel, it.bundle) for it in result.added if it.package == selection.package}
    assert kept - asked == added
    return asked - kept


def random_channel(chance):
    versions = [f"1.{minor}.0" for minor in range(chance.randint(1, 9))]
    blobs = catalog_blobs("widget", *versions)
    for index, entry in enumerate(blobs[1]["entries"][1:], 1):
        older = [f"widget.v{version}" for version in versions[:index]]
        entry["replaces"] = chance.choice([older[-1]] * 5 + [chance.choice(older), ""])
        entry["skips"] = [name for name in older[-3:] if chance.random() < 0.2]
        if chance.random() < 0.3:
            entry["skipRange"] = f">={chance.choice(versions[:index])} <{versions[index]}"
    return Catalog.of(blobs), versions


def test_any_selection_of_any_valid_channel_is_sound():
    chance, tried = random.Random(17), 0
    while tried < 400:
        source, versions = random_channel(chance)
        if has_errors(validate_catalog(source)):
            continue
        tried += 1
        chosen = chance.sample(versions, chance.randint(1, len(versions)))
        selection = Selection("widget", range=" || ".join(chosen))
        result = filter_catalog(source, [selection])
        left_out = assert_sound(source, result, selection)
        assert bool(left_out) == bool(result.findings)
        routes = Routes(source.packages["widget"])
        assert not any(routes.reaches_head(name) for _, name in left_out)


@needs_shared
@needs_program("opm")
@pytest.mark.slow
def test_each_published_package_can_be_filtered(tmp_path):
    source = open_catalog(str(SHARED / "catalogs" / "openshift-v4.20"))
    for name, package in source.packages.items():
        chance, versions = random.Random(name), sorted(package.versions.values())
        bounds = [sorted(chance.choices(versions, k=2)) for _ in range(5)]
        for range_ in ("", *(f">={low} <={high}" for low, high in bounds)):
            selection = Selection(name, range=range_)
            result = filter_catalog(source, [selection])
            assert not assert_sound(source, result, selection)
            # A package that needs another catalog resolves from neither, and the filter says so.
            resolves = bool(installs(source, name))
            assert bool(installs(result.catalog, name)) == resolves == (not result.findings)
            save(result.catalog, tmp_path, "json", overwrite=True)
            opm("validate", tmp_path)


def test_the_command_writes_a_folder_and_replaces_only_what_it_is_told_to(tmp_path):
    shop = requiring("shop", v1_0_0={"store": ">=1.0.0"})
    source, folder = write_json(tmp_path / "all.json", [*STORE, *shop]), tmp_path / "small"
    arguments = ("catalog", "filter", source, "--output-dir", folder, "--package")

    printed = olmkit(*arguments, "shop").stdout
    assert "added store.v2.1.0 to channel stable, because shop.v1.0.0 requires" in printed
    assert olmkit_json(*arguments, "shop")["added"][0]["bundle"] == "store.v2.1.0"
    assert "--overwrite" in olmkit(*arguments, "store", expect=2).stderr
    assert list(open_catalog(str(folder)).packages) == ["shop", "store"]
    olmkit(*arguments, "store", "--overwrite", "--format", "yaml")
    assert [path.name for path in folder.rglob("*")] == ["store", "catalog.yaml"]

    in_place = ("catalog", "filter", folder, "--output-dir", folder, "--overwrite", "-p", "store")
    assert "is being filtered" in olmkit(*in_place, expect=2).stderr

    (folder / "notes.txt").write_text("Mine.")
    assert "notes.txt" in olmkit(*arguments, "shop", "--overwrite", expect=2).stderr
    assert list(folder.rglob("catalog.*")) == [folder / "store" / "catalog.yaml"]


def test_images_are_listed_from_related_images_and_from_an_inline_csv(tmp_path):
    blobs = open_catalog(str(write_package(tmp_path / "widget", "1.0.0"))).blobs
    [own] = [item["image"] for item in blobs[-1]["relatedImages"]]
    blobs[-1] |= {"image": "example.com/bundle:1", "relatedImages": [{"image": "example.com/db:1"}]}
    source = write_json(tmp_path / "all.json", [*blobs, *STORE])
    listed = olmkit_json("catalog", "images", source, "--package", "widget")
    assert listed == {"images": sorted([own, "example.com/bundle:1", "example.com/db:1"])}
    in_no_channel = write_bundle(tmp_path / "bundle", csv(), channels="")
    assert olmkit("catalog", "images", in_no_channel).stdout == f"{own}\n"
