import pytest

from olmkit.catalog.load.sources import open_catalog
from olmkit.catalog.validate.report import validate_catalog
from olmkit.errors import InputError
from tests.builders import catalog_blobs, write_package, write_yaml
from tests.catalog.support import edges

VERSIONS = ("1.0.0", "1.0.1", "1.1.0", "1.1.1", "2.0.0")


def tier(*versions):
    return {"Bundles": [{"Image": f"widget/{version}"} for version in versions]}


@pytest.fixture
def expand(tmp_path):
    write_package(tmp_path / "widget", *VERSIONS)
    return lambda template: open_catalog(str(write_yaml(tmp_path / "template.yaml", template)))


def test_a_basic_template_gets_its_bundles_filled_in(expand):
    package, channel, *_ = catalog_blobs("widget", "1.0.0", "1.0.1")
    bundles = [{"schema": "olm.bundle", "image": f"widget/{version}"} for version in VERSIONS[:2]]
    catalog = expand({"schema": "olm.template.basic", "entries": [package, channel, *bundles]})
    assert (validate_catalog(catalog), edges(catalog)) == ([], "1.0.0 1.0.1<1.0.0")


def test_a_semver_template_makes_minor_channels(expand):
    catalog = expand({"Schema": "olm.semver", "Fast": tier(*VERSIONS), "Stable": tier("1.0.1")})
    package = catalog.packages["widget"]
    assert {name: edges(catalog, channel=name) for name in package.channels} == {
        "fast-v1.0": "1.0.0 1.0.1!1.0.0",
        "fast-v1.1": "1.1.0 1.1.1<1.0.1!1.0.0!1.1.0",
        "fast-v2.0": "2.0.0",
        "stable-v1.0": "1.0.1",
    }
    assert (package.default_channel, validate_catalog(catalog)) == ("stable-v1.0", [])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"stabel": tier("1.0.0")}, "unknown key stabel; did you mean stable?"),
        ({}, "bundles of one package, and has none"),
        ({"fast": tier("1.0.0", "1.0.0")}, "whose versions are equal"),
        ({"fast": tier("1.0.0"), "defaultChannelTypePreference": "major"}, "makes only minor"),
        ({"fast": {"bundles": "widget"}}, "fast.bundles must be a list"),
    ],
)
def test_a_faulty_template_gets_its_line(expand, settings, cause):
    with pytest.raises(InputError) as caught:
        expand({"schema": "olm.semver", **settings})
    assert (cause in caught.value.cause, caught.value.line > 0) == (True, True)
