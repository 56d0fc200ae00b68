"""What a plan does with the objects in a bundle."""

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import Kind, dig, labels_of, name_of


async def test_a_bundles_objects_are_created_and_owned_by_its_csv(world):
    budget = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
    extras = {
        kinds.CONFIG_MAP: {"data": {"level": "1"}},
        kinds.SECRET: {"stringData": {"token": "x"}},
        kinds.SERVICE: {"spec": {"ports": [{"port": 80}]}},
        budget: {"spec": {"maxUnavailable": 1}},
    }
    role = kinds.CLUSTER_ROLE.new(f"reader-{world.id}", rules=[])
    objects = [kind.new("extra", **fields) for kind, fields in extras.items()]

    await world.install(world.csv(), role, *objects)

    for kind in extras:
        live = await world.get(kind, "extra")
        assert [owner["name"] for owner in live["metadata"]["ownerReferences"]] == [world.name()]
        assert labels_of(live)[keys.MANAGED] == "true"
    assert keys.OWNER_KIND not in labels_of(await world.get(kinds.CLUSTER_ROLE, name_of(role)))


async def test_an_object_that_exists_is_updated_and_marked_present(world):
    await world.put(kinds.CONFIG_MAP, "settings", data={"level": "0"})

    await world.install(world.csv(), kinds.CONFIG_MAP.new("settings", data={"level": "1"}))

    steps = (await world.plan(phase="Complete"))["status"]["plan"]
    assert {step["resource"]["kind"]: step["status"] for step in steps}["ConfigMap"] == "Present"
    assert (await world.get(kinds.CONFIG_MAP, "settings"))["data"] == {"level": "1"}


async def test_an_unsupported_kind_stops_the_plan(world):
    await world.offer(world.csv(), kinds.JOB.new("migrate", spec={}))

    plan = await world.plan(message="the InstallPlan contains invalid data")
    assert "UnsupportedResource" in [step["status"] for step in plan["status"]["plan"]]


async def test_an_api_that_is_not_served_shows_in_the_plan(world):
    monitor = Kind(f"{world.api_group}/v1", "ServiceMonitor", "servicemonitors").new("metrics")

    await world.offer(world.csv(), monitor)

    await world.plan(message="api-server resource not found installing ServiceMonitor metrics")


async def test_a_rejected_crd_shows_in_the_plan_and_holds_the_csv(world):
    crd = world.crd(schema={"type": "object", "properties": {"spec": {}}})

    await world.offer(world.csv(owns=[crd]), crd)

    await world.plan(message=f'"{name_of(crd)}" is invalid')
    csv = await world.phase("Pending", "RequirementsNotMet")
    missing = {r["kind"] for r in csv["status"]["requirementStatus"] if r["status"] == "NotPresent"}
    assert missing == {"CustomResourceDefinition", "ServiceAccount"}


async def test_a_csv_that_repeats_a_variable_is_refused_though_a_deployment_is_not(world):
    csv = world.csv()
    pod = csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"]
    pod["containers"][0]["env"] = [{"name": "LEVEL", "value": value} for value in "12"]

    await world.offer(csv)

    plan = await world.plan(message=f"error creating csv {world.name()}")
    assert "duplicate" in plan["status"]["message"].lower()


async def test_a_scoped_account_installs_only_once_it_has_the_rights(world):
    await world.put(kinds.SERVICE_ACCOUNT, "installer")
    await world.offer(
        group={"targetNamespaces": [world.namespace], "serviceAccountName": "installer"}
    )

    plan = await world.plan(phase="Installing", message="forbidden")
    assert dig(plan, "status", "attenuatedServiceAccountRef", "name") == "installer"
    assert await world.get(olm.CSV, world.name()) is None

    everything = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
    await world.put(kinds.ROLE, "installer", rules=[everything])
    await world.put(
        kinds.ROLE_BINDING,
        "installer",
        roleRef={"apiGroup": kinds.ROLE.group, "kind": "Role", "name": "installer"},
        subjects=[{"kind": "ServiceAccount", "name": "installer"}],
    )
    await world.phase("Succeeded")
