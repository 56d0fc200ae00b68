"""From a Subscription to a plan."""

from contextlib import suppress

import pytest

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.kube.errors import ApiError
from olmkit.objects import annotations_of, condition, dig, labels_of, name_of
from tests import builders
from tests.conformance.world import bundle


async def test_a_subscription_installs_the_head_of_its_channel(world):
    crd = world.crd()
    await world.group()
    await world.publish(
        bundle(world.csv("1.0.0", owns=[crd]), crd),
        bundle(world.csv("1.1.0", owns=[crd], replaces="1.0.0"), crd),
    )
    await world.subscribe()

    csv = await world.phase("Succeeded", name=world.name("1.1.0"))
    plan = await world.plan("1.1.0", phase="Complete")
    subscription = await world.until(
        olm.SUBSCRIPTION, world.package, lambda s: dig(s, "status", "state") == "AtLatestKnown"
    )
    assert keys.PROPERTIES in annotations_of(csv)
    phases = [item["phase"] for item in csv["status"]["conditions"]]
    assert list(dict.fromkeys(phases)) == ["Pending", "InstallReady", "Installing", "Succeeded"]
    assert subscription["status"]["installedCSV"] == name_of(csv)
    assert subscription["status"]["installPlanRef"]["name"] == name_of(plan)
    assert condition(plan, "Installed")["status"] == "True"
    assert [step["resource"]["kind"] for step in plan["status"]["plan"]] == [
        "ClusterServiceVersion",
        "CustomResourceDefinition",
        "ServiceAccount",
        "Role",
        "RoleBinding",
    ]


async def test_a_manual_plan_installs_nothing_until_it_is_approved(world):
    await world.offer(installPlanApproval="Manual")

    plan = await world.plan(phase="RequiresApproval")
    await world.subscription_condition("InstallPlanPending", "RequiresApproval")
    assert await world.get(olm.CSV, world.name()) is None

    await world.approve(plan)
    await world.phase("Succeeded")


async def test_one_manual_subscription_makes_the_namespace_manual(world):
    other = f"other{world.id}"
    await world.group()
    await world.publish(bundle(world.csv()), bundle(builders.csv(other)))
    await world.subscribe(installPlanApproval="Manual")
    await world.approve(await world.plan(phase="RequiresApproval"))
    await world.phase("Succeeded")

    await world.subscribe(other)

    await world.subscription_condition("InstallPlanPending", "RequiresApproval", package=other)


async def test_a_deleted_plan_is_made_again_unless_it_has_run(world):
    await world.offer(installPlanApproval="Manual")
    await world.subscription_condition("InstallPlanPending", "RequiresApproval")

    await world.delete(olm.INSTALL_PLAN, name_of(await world.plan()))

    second = await world.plan(phase="RequiresApproval")
    await world.approve(second)
    await world.phase("Succeeded")
    await world.delete(olm.INSTALL_PLAN, name_of(second))
    await world.subscription_condition("InstallPlanMissing", "ReferencedInstallPlanNotFound")


async def test_a_missing_package_is_reported_until_the_catalog_has_it(world):
    await world.group()
    await world.publish(bundle(builders.csv("other")))
    await world.subscribe()

    failure = await world.subscription_condition("ResolutionFailed", "ConstraintsNotSatisfiable")
    assert f"no operators found in package {world.package} in the catalog" in failure["message"]

    await world.publish(bundle(world.csv()))
    await world.phase("Succeeded")
    await world.until(
        olm.SUBSCRIPTION, world.package, lambda s: not condition(s, "ResolutionFailed")
    )


async def test_a_dependency_is_installed_with_a_subscription_of_its_own(world):
    crd, provider = world.crd(), f"provider{world.id}"
    await world.group()
    await world.publish(
        bundle(world.csv(requires=[crd])), bundle(builders.csv(provider, owns=[crd]), crd)
    )
    await world.subscribe()

    await world.phase("Succeeded")
    await world.phase("Succeeded", name=f"{provider}.v1.0.0")
    generated = await world.until(
        olm.SUBSCRIPTION,
        f"{provider}-stable-catalog-{world.namespace}",
        lambda s: dig(s, "status", "installedCSV"),
    )
    assert annotations_of(generated)[keys.GENERATED_BY] == name_of(await world.plan())
    assert generated["spec"]["startingCSV"] == f"{provider}.v1.0.0"


async def test_a_dependency_that_nothing_provides_fails_resolution(world):
    await world.offer(world.csv(requires=[world.crd()]))

    failure = await world.subscription_condition("ResolutionFailed", "ConstraintsNotSatisfiable")
    assert f"providing an API with group: {world.api_group}, version: v1" in failure["message"]


async def test_an_unreachable_catalog_blocks_its_whole_namespace(world):
    dead = {"sourceType": "grpc", "address": f"{world.host}:1"}
    await world.put(olm.CATALOG_SOURCE, "dead", spec=dead)
    await world.offer()

    failure = await world.subscription_condition("ResolutionFailed", "ErrorPreventedResolution")
    assert f"{world.namespace}/dead" in failure["message"]

    await world.delete(olm.CATALOG_SOURCE, "dead")
    await world.phase("Succeeded")


async def test_a_catalog_with_no_source_is_invalid(world):
    await world.put(olm.CATALOG_SOURCE, "empty", spec={"sourceType": "grpc"})

    source = await world.until(olm.CATALOG_SOURCE, "empty", lambda s: dig(s, "status", "reason"))
    assert source["status"]["reason"] == "SpecInvalidError"


async def test_a_csv_outlives_its_subscription_and_blocks_a_new_one(world):
    await world.install()

    await world.delete(olm.SUBSCRIPTION, world.package)
    await world.subscribe()

    failure = await world.subscription_condition("ResolutionFailed", "ConstraintsNotSatisfiable")
    assert f"{world.name()} exists and is not referenced by a subscription" in failure["message"]


async def test_deprecations_reach_the_subscription(world):
    notice = {"reference": {"schema": "olm.package"}, "message": "Use gadgets instead."}
    deprecations = {"schema": "olm.deprecations", "package": world.package, "entries": [notice]}
    await world.group()
    await world.publish(bundle(world.csv()), extra=[deprecations])
    await world.subscribe()

    found = await world.subscription_condition("PackageDeprecated")
    assert found["message"] == f"olm.package/{world.package}: Use gadgets instead."
    await world.subscription_condition("Deprecated")


async def test_config_reaches_the_deployment_and_follows_edits(world):
    toleration = {"key": "dedicated", "operator": "Exists"}
    config = {
        "env": [{"name": "LEVEL", "value": "1"}],
        "tolerations": [toleration],
        "resources": {"requests": {"memory": "9Mi"}},
        "volumes": [{"name": "scratch", "emptyDir": {}}],
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
        "annotations": {"team": "blue"},
    }

    def at_level(level):
        wanted = {"name": "LEVEL", "value": level}
        return lambda d: wanted in d["spec"]["template"]["spec"]["containers"][0]["env"]

    await world.install(config=config)
    deployment = await world.until(kinds.DEPLOYMENT, world.operator, at_level("1"))
    pod = deployment["spec"]["template"]["spec"]
    assert pod["tolerations"] == [toleration]
    assert pod["containers"][0]["resources"] == config["resources"]
    assert pod["containers"][0]["volumeMounts"] == config["volumeMounts"]
    assert annotations_of(deployment)["team"] == "blue"

    await world.subscribe(config=config | {"env": [{"name": "LEVEL", "value": "2"}]})
    await world.until(kinds.DEPLOYMENT, world.operator, at_level("2"))


@pytest.mark.slow
async def test_the_operator_resource_lists_what_was_installed(world):
    crd = world.crd()
    await world.install(world.csv(owns=[crd]), crd)
    wanted = {"ClusterServiceVersion", "CustomResourceDefinition", "Deployment", "Subscription"}

    def lists_all(operator):
        refs = dig(operator, "status", "components", "refs", default=())
        return wanted <= {ref["kind"] for ref in refs}

    name = f"{world.package}.{world.namespace}"
    operator = await world.until(olm.OPERATOR, name, lists_all)
    assert f"operators.coreos.com/{name}" in labels_of(await world.get(kinds.CRD, name_of(crd)))

    await world.delete(olm.OPERATOR, name)
    uid = operator["metadata"]["uid"]
    await world.until(olm.OPERATOR, name, lambda again: again["metadata"]["uid"] != uid)


async def test_a_catalogs_packages_are_listed_as_manifests(world):
    await world.publish(bundle(world.csv()), bundle(world.csv("1.1.0", replaces="1.0.0")))
    own = {"catalog": "catalog", "catalog-namespace": world.namespace}

    async def listed():
        with suppress(ApiError):  # the aggregated API may still be starting
            return await world.client.list(olm.PACKAGE_MANIFEST, world.namespace, labels=own)

    await world.eventually(listed)
    [channel] = (await world.get(olm.PACKAGE_MANIFEST, world.package))["status"]["channels"]
    assert channel["currentCSV"] == world.name("1.1.0")
    assert channel["currentCSVDesc"]["installModes"] == world.csv()["spec"]["installModes"]
    assert [entry["version"] for entry in channel["entries"]] == ["1.1.0", "1.0.0"]
    assert await world.get(olm.PACKAGE_MANIFEST, world.package, "default") is None
