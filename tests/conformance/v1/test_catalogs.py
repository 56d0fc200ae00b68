"""ClusterCatalogs, and what becomes of an extension when one is not served."""

from olmkit.api import v1
from olmkit.kube import kinds
from olmkit.objects import dig, labels_of, uid_of
from tests.conformance.v1.world import CONFIGS_LABEL, state

CATALOG = v1.CLUSTER_CATALOG


async def test_a_catalog_is_served_by_digest_until_it_is_made_unavailable(world):
    tag, digest = await world.push_catalog(world.bundle())
    await world.catalog(tag)

    catalog = await world.progress(CATALOG, None, "Succeeded")
    unpacked = "Successfully unpacked and stored content from resolved source"
    assert state(catalog, "Progressing") == ("True", "Succeeded", unpacked)
    served = "Serving desired content from resolved source"
    assert state(catalog, "Serving") == ("True", "Available", served)
    assert dig(catalog, "status", "resolvedSource") == {"type": "Image", "image": {"ref": digest}}
    base = f"https://catalogd-service.olmv1-system.svc/catalogs/{world.package}"
    assert dig(catalog, "status", "urls") == {"base": base}
    assert labels_of(catalog)["olm.operatorframework.io/metadata.name"] == world.package

    await world.catalog(tag, availabilityMode="Unavailable")
    catalog = await world.progress(CATALOG, None, "Succeeded")
    disabled = "Catalog availability mode is set to Unavailable"
    assert state(catalog, "Serving") == ("False", "UserSpecifiedUnavailable", disabled)
    assert catalog["status"].keys() == {"conditions"}
    await world.ask()
    await world.retries(f'no bundles found for package "{world.package}"')


async def test_a_catalog_that_cannot_be_pulled_stops_every_extension_that_selects_it(world):
    broken = f"{world.package}-broken"
    await world.publish(world.bundle())
    await world.catalog(f"{world.registry}/{world.package}/catalog:absent", broken)

    catalog = await world.retries("source catalog content: ...", kind=CATALOG, name=broken)
    assert state(catalog, "Serving") == (None, None, None)
    await world.ask()
    await world.retries(
        f'error walking catalogs: error getting package "{world.package}" from catalog '
        f'"{broken}": catalog "{broken}" is not being served'
    )

    await world.delete(CATALOG, broken)
    await world.reaches("1.0.0")


async def test_a_catalog_goes_on_serving_when_its_next_image_cannot_be_pulled(world):
    before = await world.publish(world.bundle())
    await world.catalog(f"{world.registry}/{world.package}/catalog:absent")

    catalog = await world.retries("source catalog content: ...", kind=CATALOG)
    assert state(catalog, "Serving") == state(before, "Serving")
    assert catalog["status"]["resolvedSource"] == before["status"]["resolvedSource"]
    await world.ask()
    await world.reaches("1.0.0")


async def test_an_image_without_the_label_is_retried_by_tag_and_blocked_by_digest(world):
    tag, digest = await world.push_catalog(world.bundle(), labels={})
    cause = f'catalog image is missing the required label "{CONFIGS_LABEL}"'

    await world.catalog(tag)
    await world.retries(f"source catalog content: error applying image: {cause}", kind=CATALOG)

    await world.catalog(digest)
    catalog = await world.progress(CATALOG, None, "Blocked")
    message = f"source catalog content: error applying image: terminal error: {cause}"
    assert state(catalog, "Progressing") == ("False", "Blocked", message)


async def test_an_extension_is_repaired_without_any_catalog(world):
    await world.install(world.bundle())
    await world.delete(CATALOG, world.package)
    await world.gone(CATALOG, world.package)
    before = await world.get(kinds.DEPLOYMENT, world.operator)

    await world.delete(kinds.DEPLOYMENT, world.operator)

    await world.until(kinds.DEPLOYMENT, world.operator, lambda it: uid_of(it) != uid_of(before))
    unknown = "deprecation status unknown: catalog data unavailable"
    expected = ("Unknown", "DeprecationStatusUnknown", unknown)
    await world.progress(
        v1.CLUSTER_EXTENSION, None, "Succeeded", lambda it: state(it, "Deprecated") == expected
    )
