"""`install`, `upgrade` and `list` on OLM v1's own catalogs."""

import pytest

from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.objects import name_of
from olmkit.operators.v1 import listing
from tests.operators.lab import ids
from tests.operators.v1.test_run import refusal


async def test_a_pin_moves_through_each_version_and_never_back(lab):
    await lab.publish(
        lab.bundle("1.0.0"),
        lab.bundle("1.1.0", replaces="1.0.0"),
        lab.bundle("1.2.0", replaces="1.1.0"),
        lab.bundle("1.3.0", replaces="1.2.0"),
    )
    assert (await refusal(lab.install(version="3.0.0"))).id == "no-matching-bundle"
    await lab.install(version="1.0.0")
    assert not (await lab.install()).changed
    assert (await refusal(lab.install(version="1.1.0"))).id == "operator-already-installed"
    (row,) = await listing.list_installed(lab.client, lab.namespace)
    assert (row.healthy, row.pinned, row.upgrade) == (True, True, lab.name("1.1.0"))

    assert (await lab.follow(to="1.2.0")).previous == lab.name("1.0.0")
    assert await lab.state() == ("1.2.0", "1.2.0", False)
    assert (await refusal(lab.follow(to="1.1.0"))).id == "downgrade-refused"
    assert (await refusal(lab.follow(to="9.0.0"))).id == "no-upgrade-edge"
    assert await lab.state() == ("1.2.0", "1.2.0", False)
    await lab.follow()
    assert await lab.state() == ("1.3.0", "1.3.0", False)


@pytest.mark.slow
async def test_a_channel_switch_stops_before_the_bundle_that_would_delete_a_crd(lab):
    fast = {"channels": "fast"}
    await lab.publish(
        lab.bundle("1.0.0"),
        lab.bundle("2.0.0", replaces="1.0.0", metadata=fast),
        lab.bundle("3.0.0", replaces="2.0.0", crds=[], metadata=fast),
    )
    await lab.install()
    (offer,) = (it for it in await listing.list_available(lab.client) if it.package == lab.package)
    assert offer.channels == {"stable": ["1.0.0"], "fast": ["3.0.0", "2.0.0"]}
    assert await lab.state() == ("1.0.0", None, False)
    await lab.operand()

    for attempt in (lambda: lab.follow(channel="fast"), lab.install):
        with pytest.raises(OlmkitError) as caught:
            await attempt()
        assert ids(caught.value) == ["crd-removed", "extension-held"]
        assert await lab.state() == ("2.0.0", "2.0.0", True)

    keep = {"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}
    await lab.client.patch(kinds.CRD, name_of(lab.crd()), patch=keep)
    await lab.follow()
    assert await lab.state() == ("3.0.0", None, False)
    await lab.cleanup()
    assert await lab.widget()


async def test_widening_a_pin_to_a_range_checks_each_bundle_that_it_lets_in(lab):
    await lab.publish(lab.bundle("1.0.0"), lab.bundle("2.0.0", replaces="1.0.0", crds=[]))
    await lab.install(version="1.0.0")
    await lab.operand()
    assert (await refusal(lab.install(version=">=1.0.0"))).id == "crd-removed"
    assert await lab.state() == ("1.0.0", "1.0.0", False)
    await lab.install(version="1.x")
    assert await lab.state() == ("1.0.0", "1.x", False)
    assert await lab.widget()
