"""A CSV's requirements, its Deployments, their repair, and its deletion."""

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import annotations_of, dig, labels_of, name_of
from tests import builders


async def create(world, csv):
    """A CSV with no Subscription and no permissions, which runs as the default account."""
    strategy = csv["spec"]["install"]["spec"]
    del strategy["permissions"]
    del strategy["deployments"][0]["spec"]["template"]["spec"]["serviceAccountName"]
    await world.put(olm.CSV, name_of(csv), spec=csv["spec"])


async def unmet(world):
    csv = await world.phase("Pending", "RequirementsNotMet")
    return [item for item in csv["status"]["requirementStatus"] if item["status"] != "Present"]


def is_new(old):
    return lambda obj: obj["metadata"]["uid"] != old["metadata"]["uid"]


async def test_a_deployment_carries_the_csvs_marks(world):
    csv = await world.install()

    deployment = await world.get(kinds.DEPLOYMENT, world.operator)
    template = deployment["spec"]["template"]
    assert keys.owned_by(world.name(), world.namespace).items() <= labels_of(deployment).items()
    assert annotations_of(csv).items() <= annotations_of(template).items()
    assert annotations_of(template)[keys.TARGET_NAMESPACES] == world.namespace
    assert deployment["spec"]["revisionHistoryLimit"] == 1
    condition_name = {"name": "OPERATOR_CONDITION_NAME", "value": world.name()}
    assert template["spec"]["containers"][0]["env"] == [condition_name]


async def test_a_csv_waits_for_a_required_crd(world):
    crd = world.crd()
    await world.group()
    await create(world, world.csv(requires=[crd]))

    [missing] = await unmet(world)
    assert (missing["name"], missing["message"]) == (name_of(crd), "CRD is not present")

    await world.client.create(crd)
    await world.phase("Succeeded")


async def test_a_csv_waits_for_a_newer_kubernetes(world):
    await world.offer(world.csv(minKubeVersion="99.0.0"))

    await world.plan(phase="Complete")
    assert "minKubeVersion (99.0.0) > server version" in (await unmet(world))[0]["message"]


async def test_a_csv_waits_for_a_native_api(world):
    apis = [
        {"group": "apps", "version": "v1", "kind": "Deployment"},
        {"group": world.api_group, "version": "v1", "kind": "Absent"},
    ]
    await world.group()
    await create(world, world.csv(nativeAPIs=apis))

    assert [item["kind"] for item in await unmet(world)] == ["Absent"]


async def test_permissions_may_come_from_roles_that_olm_did_not_make(world):
    await world.group()
    await world.put(kinds.SERVICE_ACCOUNT, world.operator)
    await world.put(olm.CSV, world.name(), spec=world.csv()["spec"])
    [account] = await unmet(world)
    assert [rule["status"] for rule in account["dependents"]] == ["NotSatisfied"]

    managed = {"labels": {keys.MANAGED: "true"}}
    rule = {"apiGroups": [""], "resources": ["*"], "verbs": ["*"]}
    await world.put(kinds.ROLE, "wide", metadata=managed, rules=[rule])
    await world.put(
        kinds.ROLE_BINDING,
        "wide",
        metadata=managed,
        roleRef={"apiGroup": kinds.ROLE.group, "kind": "Role", "name": "wide"},
        subjects=[{"kind": "ServiceAccount", "name": world.operator, "namespace": world.namespace}],
    )
    await world.phase("Succeeded")


async def test_a_csv_that_loses_its_role_no_longer_meets_its_requirements(world):
    await world.install()
    [role] = await world.owned(kinds.ROLE)

    await world.delete(kinds.ROLE, name_of(role))

    assert [item["kind"] for item in await unmet(world)] == ["ServiceAccount"]


async def test_two_csvs_in_a_namespace_cannot_own_one_crd(world):
    crd = world.crd()
    await world.install(world.csv(owns=[crd]), crd)

    await create(world, builders.csv("rival", owns=[crd]))

    await world.phase("Failed", "OwnerConflict", name="rival.v1.0.0")


async def test_a_deleted_deployment_comes_back(world):
    await world.install()
    old = await world.get(kinds.DEPLOYMENT, world.operator)

    await world.delete(kinds.DEPLOYMENT, world.operator)

    await world.until(kinds.DEPLOYMENT, world.operator, is_new(old))
    csv = await world.phase("Succeeded")
    assert "ComponentUnhealthy" in [item["reason"] for item in csv["status"]["conditions"]]


async def test_an_edited_deployment_is_put_right(world):
    await world.install()

    edit = {"metadata": {"annotations": {keys.TARGET_NAMESPACES: "elsewhere"}}}
    await world.patch(kinds.DEPLOYMENT, world.operator, {"spec": {"template": edit}})

    await world.until(
        kinds.DEPLOYMENT,
        world.operator,
        lambda d: annotations_of(d["spec"]["template"])[keys.TARGET_NAMESPACES] == world.namespace,
    )


async def test_an_edit_of_the_csv_reaches_its_deployments(world):
    await world.install()
    items = [builders.deployment("renamed")]
    items[0]["spec"]["template"]["spec"]["serviceAccountName"] = world.operator

    await world.patch(
        olm.CSV, world.name(), {"spec": {"install": {"spec": {"deployments": items}}}}
    )

    await world.until(kinds.DEPLOYMENT, "renamed")
    await world.gone(kinds.DEPLOYMENT, world.operator)


async def test_deleting_a_csv_removes_its_objects_but_not_its_crd(world):
    crd = world.crd()
    csv = world.csv(owns=[crd])
    rules = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]
    wide = [{"serviceAccountName": world.operator, "rules": rules}]
    csv["spec"]["install"]["spec"]["clusterPermissions"] = wide
    await world.install(csv, crd)
    assert await world.allowed("list", "nodes", "")
    await world.plan(phase="Complete")  # until then, upstream may run it again and restore the CSV

    await world.delete(olm.CSV, world.name())

    await world.gone(olm.CSV, world.name())
    assert await world.owned(kinds.CLUSTER_ROLE) == []
    assert await world.owned(kinds.CLUSTER_ROLE_BINDING) == []
    await world.gone(kinds.DEPLOYMENT, world.operator)
    await world.gone(kinds.SERVICE_ACCOUNT, world.operator)
    await world.gone(olm.OPERATOR_CONDITION, world.name())
    assert await world.get(kinds.CRD, name_of(crd))
    await world.until(
        olm.SUBSCRIPTION, world.package, lambda s: dig(s, "status", "state") == "UpgradePending"
    )
