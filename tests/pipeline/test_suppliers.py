from olmkit.bundle.discover import load_package
from olmkit.catalog.packages import catalog_of
from olmkit.oci.options import RegistryOptions
from olmkit.pipeline.suppliers import Suppliers
from tests.builders import crd, csv, write_bundle


async def test_an_api_that_only_an_older_channel_provides_is_found(tmp_path):
    gear = crd("Gear")
    write_bundle(tmp_path / "base/1.0.0", csv("base", "1.0.0", owns=[gear]), gear, channels="old")
    write_bundle(tmp_path / "base/2.0.0", csv("base", "2.0.0"), channels="new")
    app = write_bundle(tmp_path / "app", csv("app", requires=[gear]))
    suppliers = Suppliers([tmp_path / "base"], [], RegistryOptions())
    supply = await suppliers.supply(catalog_of(load_package(app)))
    assert [bundle.name for bundle in supply.bundles] == ["base.v1.0.0"]
