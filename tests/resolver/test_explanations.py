import pytest

from olmkit.api.kinds import CSV
from olmkit.catalog.model import Catalog
from olmkit.resolver.v0.offline import resolve_objects, subscription_to
from tests.builders import catalog_blobs


def needs(package, versions):
    return {
        "type": "olm.package.required",
        "value": {"packageName": package, "versionRange": versions},
    }


def rule(text):
    return {"type": "olm.constraint", "value": {"cel": {"rule": text}}}


def answer(*packages, objects=(), **subscription):
    catalogs = {"main": Catalog.of(blob for package in packages for blob in package)}
    return resolve_objects(catalogs, [subscription_to("app", catalogs, **subscription), *objects])


def test_a_missing_version_is_explained_once_for_all_that_need_it():
    app = catalog_blobs("app", "1.0.0", "1.1.0", properties=[needs("db", ">=2.0.0")])
    failure = answer(app, catalog_blobs("db", "1.8.0"))
    assert failure.explanation == [
        "Subscription app needs app.v1.1.0 or app.v1.0.0.",
        "app.v1.1.0 and app.v1.0.0 each require package db at >=2.0.0, "
        "but the catalogs have only 1.8.0.",
    ]
    assert "bundle app.v1.1.0 requires an operator with package: db and with" in failure.message


def test_a_missing_channel_names_those_that_exist():
    assert answer(catalog_blobs("app"), channel="beta").explanation == [
        "Subscription app asks for channel beta, but package app has only stable."
    ]


def test_a_csv_without_a_subscription_blocks_its_package():
    noted = '{"properties": [{"type": "olm.package", "value": {"packageName": "app"}}]}'
    csv = CSV.new(
        "app.v0.9.0", metadata={"annotations": {"operatorframework.io/properties": noted}}
    )
    assert answer(catalog_blobs("app"), objects=[csv]).explanation == [
        "Subscription app needs app.v1.0.0.",
        "app.v0.9.0 is installed and has no Subscription, so it cannot be replaced.",
        "Only one bundle of package app can be installed.",
    ]


def test_a_rule_passes_over_properties_of_another_shape():
    app = catalog_blobs("app", properties=[rule("properties.exists(p, p.value.size / 2.0 > 1.0)")])
    db = catalog_blobs(
        "db", properties=[{"type": "a", "value": "text"}, {"type": "b", "value": {"size": 3}}]
    )
    assert answer(app, db).install == ["app.v1.0.0", "db.v1.0.0"]


@pytest.mark.parametrize(
    ("requirement", "complaint"),
    [
        (needs("db", "^1"), "is not a range"),
        (rule("properties.size()"), "must have type Bool"),
        (rule("nonsense("), "Syntax error"),
        (rule("x" * 200_000), "larger than 128 KiB"),
        ({"type": "olm.constraint", "value": {"pakage": {}}}, "pakage is an unknown field"),
    ],
)
def test_an_invalid_requirement_prevents_resolution(requirement, complaint):
    assert complaint in answer(catalog_blobs("app", properties=[requirement])).error


def test_a_rule_can_compare_versions():
    older = 'properties.exists(p, semver_compare(p.value.version, "1.0") < 0)'
    app = catalog_blobs("app", properties=[rule(older)])
    assert answer(app, catalog_blobs("db", "0.9.0", "1.0.0")).install == ["app.v1.0.0", "db.v0.9.0"]
