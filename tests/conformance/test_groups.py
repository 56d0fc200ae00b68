"""OperatorGroups: install modes, targets, and who may provide an API."""

import pytest

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import annotations_of, condition_holds, dig, labels_of, name_of
from tests.conformance.test_csvs import create
from tests.conformance.world import bundle

EVERYWHERE = {"upgradeStrategy": "Default"}


async def test_a_csv_fails_until_its_namespace_has_a_group(world):
    await create(world, world.csv())
    await world.phase("Failed", "NoOperatorGroup")

    await world.group()
    await world.phase("Succeeded")


async def test_a_second_group_fails_the_csv_until_it_goes(world):
    await world.group()
    await world.group(name="second")
    await create(world, world.csv())

    await world.phase("Failed", "TooManyOperatorGroups")
    await world.until(
        olm.OPERATOR_GROUP, "group", lambda g: condition_holds(g, "MultipleOperatorGroup")
    )

    await world.delete(olm.OPERATOR_GROUP, "second")
    await world.phase("Succeeded")


async def test_a_csv_fails_until_its_group_fits_its_modes(world):
    await world.offer(world.csv(modes=["SingleNamespace"]))

    csv = await world.phase("Failed", "UnsupportedOperatorGroup")
    assert csv["status"]["message"] == (
        "OwnNamespace InstallModeType not supported, cannot configure to watch own namespace"
    )

    await world.group(targetNamespaces=[await world.new_namespace()])
    await world.phase("Succeeded")


@pytest.mark.parametrize("count", [1, 2], ids=["single", "multi"])
async def test_targets_get_a_copy_of_the_csv_and_of_its_roles(world, count):
    targets = [await world.new_namespace() for _ in range(count)]

    csv = await world.install(group={"targetNamespaces": targets[::-1]})

    assert annotations_of(csv)[keys.TARGET_NAMESPACES] == ",".join(targets)
    label = (
        f"olm.operatorgroup.uid/{(await world.get(olm.OPERATOR_GROUP, 'group'))['metadata']['uid']}"
    )
    for target in targets:
        copy = await world.phase("Succeeded", "Copied", namespace=target)
        assert labels_of(copy)[keys.COPIED_FROM] == world.namespace
        assert keys.TARGET_NAMESPACES not in annotations_of(copy)
        await world.until(kinds.NAMESPACE, target, lambda namespace: label in labels_of(namespace))
        await world.eventually(lambda target=target: world.allowed("list", "configmaps", target))
    assert not await world.allowed("list", "configmaps", "default")


async def test_a_selector_follows_the_labels_of_namespaces(world):
    first = await world.new_namespace(team=world.id)
    await world.install(group={"selector": {"matchLabels": {"team": world.id}}})
    await world.phase("Succeeded", "Copied", namespace=first)

    second = await world.new_namespace(team=world.id)
    await world.patch(kinds.NAMESPACE, first, {"metadata": {"labels": {"team": None}}})
    await world.nudge(olm.OPERATOR_GROUP, "group")

    await world.until(
        olm.OPERATOR_GROUP, "group", lambda g: dig(g, "status", "namespaces") == [second]
    )
    await world.phase("Succeeded", "Copied", namespace=second)
    await world.gone(olm.CSV, world.name(), first)


async def test_for_all_namespaces_roles_are_promoted_and_copies_follow(world):
    csv = await world.install(group=EVERYWHERE)
    later = await world.new_namespace()

    assert annotations_of(csv)[keys.TARGET_NAMESPACES] == ""
    await world.eventually(lambda: world.allowed("list", "configmaps", "default"))
    assert await world.allowed("watch", "namespaces", "")
    await world.phase("Succeeded", "Copied", namespace=later)

    await world.delete(olm.CSV, world.name())
    await world.gone(olm.CSV, world.name(), later)


async def test_olmconfig_can_switch_the_copies_off(world):
    other = await world.new_namespace()
    await world.install(group=EVERYWHERE)
    await world.phase("Succeeded", "Copied", namespace=other)

    try:
        await world.patch(
            olm.OLM_CONFIG, "cluster", {"spec": {"features": {"disableCopiedCSVs": True}}}
        )
        await world.gone(olm.CSV, world.name(), other)
        await world.until(
            olm.OLM_CONFIG, "cluster", lambda c: condition_holds(c, "DisabledCopiedCSVs")
        )
    finally:
        await world.patch(olm.OLM_CONFIG, "cluster", {"spec": {"features": None}})
    await world.phase("Succeeded", "Copied", namespace=other)


@pytest.mark.slow
async def test_overlapping_groups_cannot_provide_one_api(world):
    crd, shared, rival = world.crd(), await world.new_namespace(), await world.new_namespace()
    csv = world.csv(owns=[crd])
    await world.install(csv, crd, group={"targetNamespaces": [shared]})
    group = await world.get(olm.OPERATOR_GROUP, "group")
    assert annotations_of(group)[keys.PROVIDED_APIS] == f"Widget.v1.{world.api_group}"

    await world.group(rival, targetNamespaces=[shared])
    await world.publish(bundle(csv, crd), namespace=rival)
    await world.subscribe(namespace=rival)
    await world.phase("Failed", "InterOperatorGroupOwnerConflict", namespace=rival)

    await world.group(rival)
    await world.phase("Succeeded", namespace=rival)


async def test_a_static_group_takes_no_new_api(world):
    crd = world.crd()
    static = {"targetNamespaces": [world.namespace], "staticProvidedAPIs": True}

    await world.offer(world.csv(owns=[crd]), crd, group=static)

    await world.phase("Failed", "CannotModifyStaticOperatorGroupProvidedAPIs")


async def test_an_api_is_aggregated_into_the_groups_roles_and_kubernetes_own(world):
    crd = world.crd()
    await world.install(world.csv(owns=[crd]), crd)
    rule = {
        "apiGroups": [world.api_group],
        "resources": ["widgets"],
        "verbs": ["get", "list", "watch"],
    }

    def holds_rule(role):
        return rule in (role.get("rules") or ())

    await world.until(kinds.CLUSTER_ROLE, f"{name_of(crd)}-v1-crdview")
    await world.until(kinds.CLUSTER_ROLE, "view", holds_rule)
    of_group = {keys.OWNER: "group", keys.OWNER_NAMESPACE: world.namespace}
    [role] = await world.find(
        kinds.CLUSTER_ROLE, lambda all_: list(filter(holds_rule, all_)), labels=of_group
    )
    assert name_of(role).startswith("olm.og.group.view-")

    await world.delete(olm.OPERATOR_GROUP, "group")
    await world.gone(kinds.CLUSTER_ROLE, name_of(role))
