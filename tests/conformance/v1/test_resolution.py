"""Which bundle an extension gets."""

from olmkit.api import v1
from olmkit.kube import kinds
from olmkit.objects import annotations_of, dig
from tests.conformance.v1.world import state

DEPRECATIONS = ("Deprecated", "PackageDeprecated", "ChannelDeprecated", "BundleDeprecated")


def deprecations(world, **messages):
    """Each keyword is `package`, a channel's name, or a version as `v1_0_0`."""

    def reference(key):
        if key == "package":
            return {"schema": "olm.package"}
        if "_" in key:
            return {"schema": "olm.bundle", "name": world.name(key[1:].replace("_", "."))}
        return {"schema": "olm.channel", "name": key}

    entries = [{"reference": reference(key), "message": text} for key, text in messages.items()]
    return {"schema": "olm.deprecations", "package": world.package, "entries": entries}


async def test_the_highest_version_of_any_channel_wins_unless_channels_are_named(world):
    await world.publish(
        world.bundle("1.0.0"),
        world.bundle("1.1.0", replaces="1.0.0"),
        world.bundle("2.0.0", replaces="1.1.0", channels=["fast"]),
    )

    await world.ask(channels=["stable"])
    await world.reaches("1.1.0")
    await world.ask()
    await world.reaches("2.0.0")


async def test_no_match_names_what_was_asked_for(world):
    await world.offer(version=">=2.0.0", channels=["stable", "fast"])

    extension = await world.retries(
        f'no bundles found for package "{world.package}" matching version ">=2.0.0" '
        "in channels [stable fast]"
    )
    assert state(extension, "Installed") == ("False", "Failed", "No bundle installed")
    assert state(extension, "BundleDeprecated") == ("Unknown", "Absent", "no bundle installed yet")
    assert state(extension, "PackageDeprecated")[:2] == ("Unknown", "DeprecationStatusUnknown")
    assert "install" not in extension["status"]


async def test_upgrades_hop_along_every_kind_of_edge_and_no_further(world):
    await world.install(
        world.bundle("1.0.0"),
        world.bundle("1.1.0", replaces="1.0.0"),
        world.bundle("1.2.0", skips=["1.1.0"]),
        world.bundle("2.0.0", skip_range=">=1.2.0 <2.0.0"),
        world.bundle("3.0.0"),
    )

    await world.ask()

    extension = await world.reaches("2.0.0")
    message = f"Installed bundle {world.image('2.0.0')} successfully"
    assert state(extension, "Installed") == ("True", "Succeeded", message)
    pod = dig(await world.get(kinds.DEPLOYMENT, world.operator), "spec", "template")
    assert annotations_of(pod)["olm.skipRange"] == ">=1.2.0 <2.0.0"


async def test_a_pin_that_is_two_hops_away_or_behind_needs_self_certification(world):
    await world.install(*world.chain("1.0.0", "1.1.0", "1.2.0"))

    for installed, pin in (("1.0.0", "1.2.0"), ("1.2.0", "1.1.0")):
        await world.ask(version=pin)
        extension = await world.retries(
            f'error upgrading from currently installed version "{installed}": '
            f'no bundles found for package "{world.package}" matching version "{pin}"'
        )
        assert state(extension, "Installed")[:2] == ("True", "Succeeded")
        assert v1.installed_version(extension) == installed
        await world.ask(version=pin, upgradeConstraintPolicy="SelfCertified")
        await world.reaches(pin)


async def test_a_new_catalog_image_upgrades_within_the_range(world):
    await world.offer(world.bundle(), version="~1.0")
    await world.reaches("1.0.0")

    await world.publish(*world.chain("1.0.0", "1.0.1", "1.1.0"))

    assert v1.installed_bundle(await world.reaches("1.0.1")) == world.name("1.0.1")


async def test_a_tie_between_catalogs_is_an_error_and_priority_beats_version(world):
    first, second = f"{world.package}-a", f"{world.package}-b"
    await world.publish(world.bundle("1.0.0"), name=first)
    await world.publish(world.bundle("2.0.0"), name=second)

    await world.ask()
    await world.retries(
        f'found bundles for package "{world.package}" in multiple catalogs with the same '
        f"priority [{first} {second}]"
    )

    await world.patch(v1.CLUSTER_CATALOG, first, {"spec": {"priority": 1}})
    await world.reaches("1.0.0")


async def test_a_deprecated_bundle_loses_to_an_older_one_and_is_reported_when_pinned(world):
    notes = deprecations(world, package="Use gadget.", stable="Use fast.", v1_1_0="It leaks.")
    await world.publish(*world.chain("1.0.0", "1.1.0"), extra=[notes])

    await world.ask(channels=["stable"])
    extension = await world.reaches("1.0.0")
    assert [state(extension, type_) for type_ in DEPRECATIONS] == [
        ("True", "Deprecated", "Use gadget.\nUse fast."),
        ("True", "Deprecated", "Use gadget."),
        ("True", "Deprecated", "Use fast."),
        ("False", "NotDeprecated", "bundle not deprecated"),
    ]

    await world.ask(version="1.1.0")

    def is_reported(extension):
        return state(extension, "BundleDeprecated") == ("True", "Deprecated", "It leaks.")

    extension = await world.progress(v1.CLUSTER_EXTENSION, None, "Succeeded", is_reported)
    assert v1.installed_version(extension) == "1.1.0"
    assert state(extension, "Deprecated")[2] == "Use gadget.\nUse fast.\nIt leaks."
