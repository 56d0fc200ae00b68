"""`olmkit bundle inspect`, on each kind of reference."""

import pytest

from olmkit.api.rbac import policy_rule
from olmkit.errors import InputError
from olmkit.inspection.sources import inspect_reference
from olmkit.kube import kinds
from tests import builders
from tests.registry import running_registry
from tests.support import olmkit, olmkit_json

KUBERNETES = "Kubernetes 1.17.0 or newer"


@pytest.fixture
def package(tmp_path):
    for version, channels, older in (
        ("1.0.0", "stable", None),
        ("1.1.0", "stable,fast", "1.0.0"),
        ("2.0.0", "fast", "1.1.0"),
    ):
        csv = builders.csv(version=version, owns=[builders.crd()], replaces=older)
        needs = [{"type": "olm.package", "value": {"packageName": "gear", "version": ">=1.0.0"}}]
        builders.write_bundle(
            tmp_path / "widget" / version,
            *(csv, builders.crd()),
            channels=channels,
            default_channel="stable",
            dependencies=needs,
        )
    return tmp_path / "widget"


@pytest.mark.parametrize("in_catalog", [False, True])
def test_a_package_gives_the_version_that_olm_would_install(package, in_catalog):
    def found(**options):
        where = {"catalog": str(package)} if in_catalog else {}
        return inspect_reference("widget" if in_catalog else package, **where, **options)

    assert found().version == "1.1.0"
    assert found().traits.dependencies == ["package gear at >=1.0.0", KUBERNETES]
    assert found(channel="fast").version == found(olm="v1").version == "2.0.0"
    assert found(version="v1.0.0").csv == found(version="widget.v1.0.0").csv == "widget.v1.0.0"
    assert "dependency-unsupported" in [it.id for it in found(olm="v1").findings]


def test_bad_input_is_named(package):
    for reference, options, text in (
        ("widget", {}, "pass --catalog"),
        ("widgit", {"catalog": str(package)}, "did you mean widget"),
        (package, {"channel": "slow"}, "it has fast, stable"),
        ("widget", {"catalog": str(package), "version": "3"}, "it has 1.0.0, 1.1.0, 2.0.0"),
    ):
        with pytest.raises(InputError, match=text):
            inspect_reference(reference, **options)


def test_an_image_is_pulled_by_its_name_or_through_a_catalog(package, tmp_path):
    with running_registry(tmp_path) as registry:
        image = f"{registry.host}/widget-bundle:v1.0.0"
        olmkit("bundle", "push", package / "1.0.0", image, "--use-http")
        *blobs, listed = builders.catalog_blobs()
        catalog = builders.write_yaml(tmp_path / "c" / "c.yaml", *blobs, listed | {"image": image})
        local = inspect_reference(package / "1.0.0").to_json()
        assert olmkit_json("bundle", "inspect", image, "--use-http") == local
        through = olmkit_json("bundle", "inspect", "widget", "--catalog", catalog, "--use-http")
    assert through == local | {"dependencies": [KUBERNETES]}  # OLM goes by the catalog's


@pytest.mark.parametrize("output", ["text", "json"])
def test_a_dangerous_bundle_exits_with_0_and_leaks_and_controls_nothing(tmp_path, output):
    csv = builders.csv()
    rules = [policy_rule("get", "", "secrets", "a\x1b[2J\n::error::b")]
    csv["spec"]["install"]["spec"]["permissions"][0]["rules"] = rules
    secret = kinds.SECRET.new("login", stringData={"password": "hunter2"})
    folder = builders.write_bundle(tmp_path, csv, secret)
    shown = olmkit("bundle", "inspect", folder, "-o", output).stdout
    assert "login" in shown
    assert not any(text in shown for text in ("hunter2", "\x1b", "\n::"))
