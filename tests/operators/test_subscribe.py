import pytest

from olmkit.api import kinds as olm
from olmkit.api import subscription as subs
from olmkit.errors import InputError, OlmkitError
from olmkit.kube import kinds
from olmkit.objects import dig, name_of
from olmkit.operators.v0 import listing
from olmkit.operators.v0.packages import PackageQuery
from olmkit.operators.v0.subscribe import install_package
from tests.operators.lab import ids


def chain(lab, *versions):
    return [
        lab.bundle(version, replaces=previous)
        for previous, version in zip((None, *versions), versions, strict=False)
    ]


@pytest.mark.slow
async def test_a_pinned_operator_moves_only_as_far_as_it_is_told(lab):
    newer = lab.bundle("1.1.0", replaces="1.0.0", image="quay.io/test/sleep:2")
    later = chain(lab, "1.1.0", "1.2.0", "1.3.0", "1.4.0")[1:]
    await lab.publish(lab.bundle("1.0.0"), newer, *later)
    lab.cli("install", lab.package, "--version", "1.0.0")
    await lab.waiting_plan("1.1.0")
    (row,) = lab.cli("list")["operators"]
    assert (row["version"], row["healthy"], row["pinned"]) == ("1.0.0", True, True)
    assert row["upgrade"] == lab.name("1.1.0")

    shown = lab.cli_text("approve", lab.package, "--dry-run").stdout
    assert "runs quay.io/test/sleep:2" in shown
    assert "+ quay.io/test/sleep:2" in shown
    assert "Rights: no change" in shown
    assert f"update CustomResourceDefinition {name_of(lab.crd())}" in shown
    assert await lab.running() == {"1.0.0": "Succeeded"}
    assert lab.cli("approve", lab.package, "--yes")["approved"]
    assert await lab.running() == {"1.1.0": "Succeeded"}

    lab.cli("upgrade", lab.package, "--to", "1.3.0")
    await lab.waiting_plan("1.4.0")
    assert await lab.running() == {"1.3.0": "Succeeded"}
    with pytest.raises(OlmkitError) as refusal:
        await lab.follow(to="1.1.0")
    assert ids(refusal.value) == ["downgrade-refused"]
    assert (await lab.follow()).version == "1.4.0"
    assert not (await lab.follow()).changed


async def test_an_install_takes_the_head_and_a_fitting_group(lab):
    await lab.publish(
        lab.bundle("1.0.0"), lab.bundle("2.0.0", replaces="1.0.0", modes=["OwnNamespace"])
    )
    assert (await lab.call(install_package, PackageQuery(lab.package))).version == "2.0.0"
    group = await lab.get(olm.OPERATOR_GROUP, "olmkit")
    assert dig(group, "spec", "targetNamespaces") == [lab.namespace]
    assert not subs.is_manual((await lab.operator()).subscription)
    assert not (await lab.call(install_package, PackageQuery(lab.package))).changed
    with pytest.raises(OlmkitError) as refusal:
        await lab.call(install_package, PackageQuery(lab.package, version="1.0.0"))
    assert ids(refusal.value) == ["operator-already-installed"]
    (offered,) = (
        it for it in lab.cli("list", "--available")["packages"] if it["package"] == lab.package
    )
    assert offered["channels"] == {"stable": ["2.0.0", "1.0.0"]}


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sandbox"], indirect=True)
async def test_an_install_from_a_global_catalog_creates_its_namespace(lab):
    await lab.beside(namespace="olm").publish(lab.bundle("1.0.0"), catalog=lab.package)
    home = lab.beside(namespace=f"{lab.namespace}-home")
    try:
        assert (
            await home.call(install_package, PackageQuery(lab.package))
        ).catalog == f"olm/{lab.package}"
        await home.cleanup(delete_crds=True)
        assert await lab.client.get(olm.CATALOG_SOURCE, lab.package, "olm")
    finally:
        await lab.client.delete(olm.CATALOG_SOURCE, lab.package, "olm")


@pytest.mark.slow
async def test_a_head_that_no_edge_leads_to_is_named(lab):
    await lab.publish(lab.bundle("1.0.0"))
    await lab.subscribe("1.0.0")
    await lab.publish(lab.bundle("2.0.0"))
    with pytest.raises(OlmkitError) as stall:
        await lab.follow(to="2.0.0")
    assert ids(stall.value)[0] == "no-upgrade-edge"
    assert "gave up" not in str(stall.value)


async def test_a_query_that_cannot_be_met_changes_nothing(lab):
    await lab.publish(lab.bundle("1.0.0"))
    for query, hint in [
        (PackageQuery(lab.package + "x"), f"did you mean {lab.package}"),
        (PackageQuery(lab.package, channel="beta"), "it has stable"),
        (PackageQuery(lab.package, version="2.0.0"), "it has 1.0.0"),
    ]:
        with pytest.raises(OlmkitError, match=hint) as refusal:
            await lab.call(install_package, query)
        assert ids(refusal.value) == ["subscription-target-missing"]
    await lab.publish(lab.bundle("1.0.0"), catalog="second")
    with pytest.raises(OlmkitError, match="has no version"):
        await lab.call(install_package, PackageQuery(lab.package, "second", version="9.0.0"))
    with pytest.raises(InputError, match="--catalog"):
        await lab.call(install_package, PackageQuery(lab.package))
    assert await lab.names(olm.SUBSCRIPTION) == await lab.names(olm.OPERATOR_GROUP) == []


@pytest.mark.slow
async def test_a_pin_warns_its_neighbours_and_survives_their_plans(lab):
    first, later = lab.beside(), lab.beside()
    await lab.publish(*chain(lab, "1.0.0", "1.1.0"), first.bundle("2.0.0"), later.bundle("3.0.0"))
    await first.call(install_package, PackageQuery(first.package))
    pinned = await lab.call(install_package, PackageQuery(lab.package, version="1.0.0"))
    assert ids(pinned) == ["namespace-made-manual"]
    await lab.waiting_plan("1.1.0")

    assert ids(await later.call(install_package, PackageQuery(later.package))) == [
        "pinned-operator-held-back"
    ]
    assert await later.running() == {"3.0.0": "Succeeded"}
    assert await lab.running() == {"1.0.0": "Succeeded"}
    await lab.follow()
    assert await lab.running() == {"1.1.0": "Succeeded"}


@pytest.mark.slow
async def test_a_failed_plan_is_retried(lab):
    strict = lab.crd(schema={"type": "object", "properties": {"size": {"type": "string"}}})
    await lab.publish(lab.bundle("1.0.0"), lab.bundle("1.1.0", crds=[strict], replaces="1.0.0"))
    await lab.call(install_package, PackageQuery(lab.package, version="1.0.0"))
    widget = await lab.operand(size=9)
    await lab.waiting_plan("1.1.0")
    assert ids(lab.cli("approve", lab.package, expect=1))[0] == "crd-upgrade-unsafe"
    with pytest.raises(OlmkitError) as failure:
        await lab.follow(ignore=["crd-upgrade-unsafe"])
    assert ids(failure.value)[0] == "crd-upgrade-unsafe"
    plan = (await lab.operator()).plans_with(lab.name("1.1.0"))[0]
    given_up = {"status": {"phase": "Failed"}}  # as upstream OLM has after a minute
    await lab.client.patch(
        olm.INSTALL_PLAN, name_of(plan), lab.namespace, patch=given_up, subresource="status"
    )
    (row,) = await listing.list_installed(lab.client, lab.namespace)
    assert not row.healthy

    await lab.client.delete(await lab.client.kind_of(widget), "one", lab.namespace)
    await lab.follow()
    assert await lab.running() == {"1.1.0": "Succeeded"}
    assert await lab.get(kinds.DEPLOYMENT, f"{lab.package}-operator")


async def test_a_version_that_olm_would_jump_over_is_refused(lab):
    jump = lab.bundle("2.0.0", replaces="1.1.0", skip_range="<2.0.0")
    await lab.publish(*chain(lab, "1.0.0", "1.1.0"), jump)
    await lab.call(install_package, PackageQuery(lab.package, version="1.0.0"))
    with pytest.raises(OlmkitError) as refusal:
        await lab.follow(to="1.1.0")
    assert ids(refusal.value) == ["no-upgrade-edge"]
    assert await lab.running() == {"1.0.0": "Succeeded"}
