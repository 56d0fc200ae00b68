"""What a mirror reads from its configuration, calls its images, and keeps of an earlier catalog."""

import pytest

from olmkit.catalog.model import Catalog
from olmkit.errors import InputError
from olmkit.mirror.catalog_image import without_cache
from olmkit.mirror.filter import filter_catalog
from olmkit.mirror.imageset import read_config
from olmkit.mirror.merging import dropped, merge
from olmkit.mirror.names import parse_destination
from olmkit.mirror.selection import Selection
from olmkit.mirror.sources import open_source
from olmkit.oci.reference import Reference
from tests.builders import catalog_blobs

HEX = "0" * 64


@pytest.fixture
def config(tmp_path):
    def write(*operators, version="v2alpha1"):
        lines = [f"apiVersion: mirror.openshift.io/{version}", "kind: ImageSetConfiguration"]
        lines += ["mirror:", "  operators:", *(f"  - {{{it}}}" for it in operators)]
        (tmp_path / "set.yaml").write_text("\ufeff" + "\r\n".join(lines))
        return tmp_path / "set.yaml"

    return write


@pytest.mark.parametrize(
    ("fields", "selections", "heads_only"),
    [
        ("", [], True),
        ("full: true", [], False),
        ("packages: [{name: a}]", [Selection("a")], False),
        ("full: true, packages: [{name: a}]", [Selection("a", (), "*")], False),
        ("packages: [{name: a, maxVersion: v1.2.0}]", [Selection("a", (), "<=1.2.0")], False),
        (
            "packages: [{name: a, defaultChannel: z, minVersion: 1.0.0,"
            " channels: [{name: x}, {name: z, minVersion: 2.0.0-1, maxVersion: '2.1'}]}]",
            [
                Selection("a", ["x"], ">=1.0.0", "z"),
                Selection("a", ["z"], ">=2.0.0-1 <=2.1.0", "z"),
            ],
            False,
        ),
    ],
)
def test_a_configuration_selects_as_in_oc_mirror(config, fields, selections, heads_only):
    [catalog] = read_config(config(f"catalog: a.test/c, {fields}", version="v1alpha2")).catalogs

    assert (catalog.selections, catalog.heads_only) == (selections, heads_only)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("package: []", r"operators\[0\].package is not a field"),
        ("packages: [{minVersion: 1.0.0}]", "name is missing"),
        ("packages: [{name: a, minVersion: 1.10}]", 'write it in quotes: "1.10"'),
        ("packages: [{name: a, minVersion: new}]", "must be a version"),
        ("packages: [{name: a, bundles: [{name: b}]}]", "bundles is not supported"),
        ("packages: [null]", "an item of packages is empty"),
        ("targetCatalog: 'a:1'", "with no tag"),
    ],
)
def test_a_mistake_in_a_configuration_is_named_with_its_line(config, fields, message):
    with pytest.raises(InputError, match=message) as caught:
        read_config(config(f"catalog: a.test/c, {fields}"))

    assert caught.value.line == 5


def test_source_stands_for_a_catalog_of_the_configuration(config):
    def sources(source, *operators):
        return [it.source for it in open_source(source, config(*operators)).catalogs.values()]

    both = "catalog: a.test/c", "catalog: b.test/c"
    assert sources("./local", both[0]) == ["./local"]
    assert sources("b.test/c", *both) == ["b.test/c", "a.test/c"]
    with pytest.raises(InputError, match="none of the configuration's"):
        sources("./local", *both)
    with pytest.raises(InputError, match="would both be same:latest"):
        sources(None, *(f"{it}, targetCatalog: same" for it in both))


@pytest.mark.parametrize(
    ("destination", "image", "target"),
    [
        ("m.test/p", "nginx", "m.test/p/docker.io/library/nginx:latest"),
        ("docker://m.test:5000/", "A.test:443/b:1", "m.test:5000/a.test_443/b:1"),
        ("m.test/p", f"a.test/b:1@sha256:{HEX}", f"m.test/p/a.test/b:digest-{HEX}"),
        ("file://kit", f"a.test/b@sha256:{HEX}", f"a.test/b:digest-{HEX}"),
    ],
)
def test_where_an_image_goes(destination, image, target):
    assert str(parse_destination(destination).target(Reference.parse(image))) == target


@pytest.mark.parametrize(
    "text", ["kit", "./kit", "/kit", "team/x", "https://m.test", "m.test/p:1", "u:secret@m.test"]
)
def test_a_destination_needs_a_host_or_a_scheme(text):
    with pytest.raises(InputError, match="not a destination") as caught:
        parse_destination(text)

    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        (["serve", "/c", "--cache-dir", "/tmp/c", "--debug"], ["serve", "/c", "--debug"]),
        (["serve", "--cache-dir=/tmp/c", "--cache-enforce-integrity=true"], ["serve"]),
        (["sh", "-c", "opm serve /c --cache-dir /tmp/c"], ["sh", "-c", "opm serve /c"]),
    ],
)
def test_opm_is_not_pointed_at_the_cache_of_its_base(words, kept):
    assert without_cache(words) == kept


def test_two_parts_of_a_catalog_are_joined_by_a_skip_range_and_keep_the_default_channel():
    blobs = catalog_blobs("widget", "1.0.0", "1.1.0", "1.2.0")
    blobs[1]["entries"][2]["skipRange"] = "<1.2.0"
    whole = Catalog.of([*blobs, blobs[1] | {"name": "fast"}])

    def part(text):
        return filter_catalog(whole, [Selection.parse(text)]).catalog

    catalog = part("widget:stable@1.0.0")
    for source in (part("widget:stable"), part("widget:fast")):
        earlier = catalog
        catalog = merge(source, source, earlier, [], is_source_whole=False).catalog
        assert dropped(earlier, catalog) == dropped(source, catalog) == []

    assert catalog.package("widget").default_channel == "stable"
