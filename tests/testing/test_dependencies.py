import pytest

from olmkit.catalog.load.sources import open_catalog
from olmkit.oci.options import RegistryOptions
from olmkit.testing.inputs.dependencies import DependencyResolver
from tests.builders import crd, csv, write_bundle
from tests.testing.reading import outcome, result_of


async def test_an_api_that_only_an_older_channel_provides_is_found(tmp_path):
    gear = crd("Gear")
    write_bundle(tmp_path / "base/1.0.0", csv("base", "1.0.0", owns=[gear]), gear, channels="old")
    write_bundle(tmp_path / "base/2.0.0", csv("base", "2.0.0"), channels="new")
    app = write_bundle(tmp_path / "app", csv("app", requires=[gear]))
    resolver = DependencyResolver([tmp_path / "base"], [], RegistryOptions())
    dependencies = await resolver.resolve(open_catalog(str(app)))
    assert [bundle.name for bundle in dependencies.bundles] == ["base.v1.0.0"]


@pytest.mark.slow
def test_a_dependency_that_a_failed_plan_stranded_is_removed(tmp_path):
    gear, widget = crd("Gear"), crd()
    outdated = widget | {"apiVersion": "apiextensions.k8s.io/v1beta1"}
    write_bundle(tmp_path / "base/1.0.0", csv("base", owns=[gear]), gear)
    needy = {"owns": [widget], "requires": [gear]}
    write_bundle(tmp_path / "app/1.0.0", csv("app", "1.0.0", **needy), outdated)
    write_bundle(tmp_path / "app/1.1.0", csv("app", "1.1.0", replaces="1.0.0", **needy), widget)
    result = result_of(tmp_path, "--shard", "1/2", expect=1)
    assert outcome(result, "upgrade") == ("failed", ["predecessor-not-installable"])
    assert outcome(result, "uninstall") == ("passed", [])
