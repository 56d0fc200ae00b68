"""Replacing one version with the next."""

import pytest

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import Kind, annotations_of, dig, labels_of, name_of, timestamp
from tests.conformance.world import bundle


async def upgraded(world, old="1.0.0", new="1.1.0"):
    csv = await world.phase("Succeeded", name=world.name(new))
    await world.gone(olm.CSV, world.name(old))
    return csv


@pytest.mark.parametrize(
    "edge", [{"replaces": "1.0.0"}, {"skips": ["1.0.0"]}, {"skip_range": "<1.1.0"}], ids=str
)
async def test_each_kind_of_edge_upgrades_the_deployment_in_place(world, edge):
    await world.install()
    before = await world.get(kinds.DEPLOYMENT, world.operator)
    [old_role] = await world.owned(kinds.ROLE)

    older = [] if "skip_range" in edge else [bundle(world.csv())]
    await world.publish(*older, bundle(world.csv("1.1.0", **edge)))

    csv = await upgraded(world)
    after = await world.get(kinds.DEPLOYMENT, world.operator)
    assert csv["spec"]["replaces"] == world.name()
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert labels_of(after)[keys.OWNER] == world.name("1.1.0")
    await world.gone(kinds.ROLE, name_of(old_role))
    assert await world.allowed("list", "configmaps", world.namespace)


async def test_a_starting_csv_walks_the_chain_one_plan_at_a_time(world):
    await world.group()
    await world.publish(
        bundle(world.csv()),
        bundle(world.csv("1.1.0", replaces="1.0.0")),
        bundle(world.csv("1.2.0", replaces="1.1.0")),
    )
    await world.subscribe(startingCSV=world.name())

    await upgraded(world, "1.1.0", "1.2.0")
    plans = await world.client.list(olm.INSTALL_PLAN, world.namespace)
    assert {p["spec"]["generation"]: p["spec"]["clusterServiceVersionNames"] for p in plans} == {
        1: [world.name("1.0.0")],
        2: [world.name("1.1.0")],
        3: [world.name("1.2.0")],
    }


async def test_a_subscription_upgrades_from_the_catalog_it_is_pointed_at(world):
    await world.install()
    await world.publish(bundle(world.csv("1.1.0", replaces="1.0.0")), name="next")

    await world.subscribe(source="next")

    await upgraded(world)


async def upgrade_crd(world, old, new):
    await world.publish(
        bundle(world.csv(owns=[old]), old),
        bundle(world.csv("1.1.0", owns=[new], replaces="1.0.0"), new),
    )


async def test_a_crd_gains_a_version(world):
    old, new = world.crd(), world.crd(versions=("v1", "v2"))
    await world.install(world.csv(owns=[old]), old)

    await upgrade_crd(world, old, new)

    await upgraded(world)
    live = await world.get(kinds.CRD, name_of(new))
    assert [version["name"] for version in live["spec"]["versions"]] == ["v1", "v2"]
    assert f"{world.namespace}/{world.name('1.1.0')}" in annotations_of(live).values()


async def test_a_crd_may_not_drop_a_stored_version(world):
    old = world.crd()
    await world.install(world.csv(owns=[old]), old)

    await upgrade_crd(world, old, world.crd(versions=("v2",)))

    await world.plan("1.1.0", message="risk of data loss updating")
    await world.phase("Pending", "RequirementsNotMet", name=world.name("1.1.0"))


async def test_a_crd_may_not_invalidate_existing_resources(world):
    old = world.crd()
    await world.install(world.csv(owns=[old]), old)
    widgets = Kind(f"{world.api_group}/v1", "Widget", "widgets")
    await world.client.once_served(lambda: world.put(widgets, "big", spec={"size": "large"}))

    spec = {"type": "object", "properties": {"size": {"type": "integer"}}}
    await upgrade_crd(
        world, old, world.crd(schema={"type": "object", "properties": {"spec": spec}})
    )

    await world.plan("1.1.0", message="error validating existing CRs against new CRD's schema")


async def test_an_operator_can_hold_its_upgrade_and_an_admin_can_overrule_it(world):
    await world.install()
    await world.until(olm.OPERATOR_CONDITION, world.name())
    await world.eventually(
        lambda: world.client.get(kinds.ROLE_BINDING, world.name(), world.namespace)
    )
    busy = {"type": "Upgradeable", "status": "False", "reason": "Migrating", "message": "busy"}
    stamped = busy | {"lastTransitionTime": timestamp()}
    await world.patch(olm.OPERATOR_CONDITION, world.name(), {"spec": {"conditions": [stamped]}})
    await world.until(
        olm.OPERATOR_CONDITION, world.name(), lambda c: dig(c, "status", "conditions")
    )

    await world.publish(bundle(world.csv()), bundle(world.csv("1.1.0", replaces="1.0.0")))
    held = await world.phase("Pending", "OperatorConditionNotUpgradeable", name=world.name("1.1.0"))
    assert held["status"]["message"].endswith("the operator is not upgradeable: busy")

    overrides = {"overrides": [stamped | {"status": "True"}]}
    await world.patch(olm.OPERATOR_CONDITION, world.name(), {"spec": overrides})
    await upgraded(world)


def with_new_selector(csv):
    [item] = csv["spec"]["install"]["spec"]["deployments"]
    item["spec"]["selector"]["matchLabels"]["tier"] = "control"
    item["spec"]["template"]["metadata"]["labels"]["tier"] = "control"
    return csv


async def test_a_changed_selector_fails_the_new_version_and_keeps_the_old(world):
    await world.install()

    broken = with_new_selector(world.csv("1.1.0", replaces="1.0.0"))
    await world.publish(bundle(world.csv()), bundle(broken))

    csv = await world.phase("Failed", "InstallComponentFailed", name=world.name("1.1.0"))
    assert "field is immutable" in csv["status"]["message"]
    await world.phase("Replacing")


async def test_failing_forward_passes_over_a_broken_version(world):
    group = {
        "targetNamespaces": [world.namespace],
        "upgradeStrategy": "TechPreviewUnsafeFailForward",
    }
    await world.install(group=group)
    broken = world.csv("1.1.0", replaces="1.0.0", modes=["AllNamespaces"])
    await world.publish(bundle(world.csv()), bundle(broken))
    await world.phase("Failed", name=name_of(broken))

    fixed = world.csv("1.2.0", replaces="1.1.0")
    await world.publish(bundle(world.csv()), bundle(broken), bundle(fixed))

    await world.plan("1.2.0", phase="Complete")
