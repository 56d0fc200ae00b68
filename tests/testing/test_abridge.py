from olmkit.bundle.load import load_bundle
from olmkit.objects import dig
from olmkit.testing.abridge import abridged
from tests.builders import write_bundle

PROSE = {"description": "words"}


def schema_of(bundle):
    return dig(bundle.crds[0].value["spec"]["versions"][0], "schema", "openAPIV3Schema")


def bundle_with(tmp_path, properties):
    bundle = load_bundle(write_bundle(tmp_path / "bundle"))
    schema_of(bundle)["properties"] = properties
    return bundle


def test_only_descriptions_that_cannot_matter_are_dropped(tmp_path):
    refused = {"metadata": PROSE, "either": {"anyOf": [PROSE]}, "odd": {"description": 1}}
    bundle = bundle_with(tmp_path, refused | {"description": PROSE | {"items": PROSE}})
    assert schema_of(abridged(bundle))["properties"] == refused | {"description": {"items": {}}}
    assert schema_of(bundle)["properties"]["description"]["description"] == "words"


def test_a_crd_that_etcd_might_refuse_stays_whole(tmp_path):
    bundle = bundle_with(tmp_path, {"spec": {"description": "x" * (1 << 20)}})
    assert schema_of(abridged(bundle)) == schema_of(bundle)
