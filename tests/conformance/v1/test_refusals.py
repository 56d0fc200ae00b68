"""Bundles that v1 does not install, and changes to CRDs that it does not make."""

import pytest

from olmkit.api import v1
from olmkit.kube import kinds
from olmkit.objects import Kind, dig
from tests.conformance.v1.world import state

DRY_RUN = "failed to get release state using server-side dry-run: "
MONITOR = Kind("monitoring.coreos.com/v1", "ServiceMonitor", "servicemonitors")
API = {"group": "metrics.example.com", "version": "v1", "kind": "Sample", "name": "samples"}

# For each cause: a bundle, and the message after the bundle's name.
REFUSED = {
    "no-annotations": lambda world: (
        world.bundle(files={"metadata/annotations.yaml": None}),
        "open metadata/annotations.yaml: no such file or directory",
    ),
    "subfolder": lambda world: (
        world.bundle(files={"manifests/more/a.yaml": "{}"}),
        'subdirectories are not allowed within the "manifests" directory of the bundle image '
        'filesystem: found "manifests/more"',
    ),
    "no-csv": lambda world: (
        world.bundle(files={"manifests/0.json": None}),
        'no ClusterServiceVersion found in "manifests"',
    ),
    "api-service": lambda world: (
        world.bundle(apiservicedefinitions={"owned": [API]}),
        "unsupported bundle: apiServiceDefintions are not supported",
    ),
    "install-mode": lambda world: (
        world.bundle(modes=["OwnNamespace"]),
        "unsupported bundle: bundle does not support AllNamespaces install mode",
    ),
    "two-validators": lambda world: (
        world.bundle("1.0.0", kinds.POD.new("helper"), owns=[world.crd()]),
        "...cluster service definition references owned custom resource definition "
        f"'widgets.{world.api_group}' not found in bundle\n"
        'unsupported resource "helper" with kind "Pod"',
    ),
    "webhook-deployment": lambda world: (
        world.bundle(webhookdefinitions=[world.webhook(deploymentName="other")]),
        "...webhook of type 'ValidatingAdmissionWebhook' with name "
        f"'validatingadmissionwebhook.{world.api_group}' references non-existent "
        "deployment 'other'",
    ),
    "absent-api": lambda world: (
        world.bundle("1.0.0", MONITOR.new("metrics")),
        f"{DRY_RUN}error while running post render on files: ...resource mapping not found for "
        f'name: "metrics" namespace: "{world.namespace}" from "": no matches for kind '
        '"ServiceMonitor" in version "monitoring.coreos.com/v1"\nensure CRDs are installed first',
    ),
}


def widgets(world, *versions, **properties):
    spec = {"type": "object", "properties": properties}
    schema = {"type": "object", "properties": {"spec": spec}}
    return world.crd(versions=versions or ("v1",), schema=schema)


@pytest.mark.parametrize("cause", REFUSED)
async def test_a_refused_bundle_is_retried_and_creates_nothing(world, cause):
    bundle, message = REFUSED[cause](world)
    await world.offer(world.bundle("0.9.0"), bundle)

    extension = await world.retries(world.about() + message)

    assert state(extension, "Installed") == ("False", "Failed", "No bundle installed")
    assert not await world.get(kinds.DEPLOYMENT, world.operator)


async def test_a_dependency_is_refused_even_if_it_is_met(world):
    await world.client.create(world.crd("Gadget"))
    await world.offer(world.bundle(requires=[world.crd("Gadget")]))

    await world.retries(
        f'validating bundle "{world.name()}": bundle "{world.name()}" has a dependency declared '
        'via property "olm.gvk.required" which is currently not supported'
    )


async def test_a_webhook_without_a_container_port_is_refused_by_the_api_server(world):
    webhook = world.webhook()
    del webhook["containerPort"]
    await world.offer(world.bundle(webhookdefinitions=[webhook]))

    extension = await world.retries(
        f'{world.about()}...ValidatingWebhookConfiguration.admissionregistration.k8s.io "'
        f'{webhook["generateName"]}" is invalid: webhooks[0].clientConfig.service.port: '
        "Invalid value: 0: ..."
    )
    assert state(extension, "Installed")[:2] == ("False", "Failed")


async def test_an_install_waits_for_its_namespace(world):
    later = f"c{world.id}-1"
    await world.offer(namespace=later)
    await world.retries(f'{world.about()}...namespaces "{later}" not found...')

    assert await world.new_namespace() == later
    await world.nudge(v1.CLUSTER_EXTENSION, world.package)

    await world.reaches("1.0.0")


async def test_an_unsafe_crd_change_stops_an_upgrade_unless_the_check_is_off(world):
    size, name = {"type": "integer"}, f"widgets.{world.api_group}"
    await world.install(
        world.bundle("1.0.0", widgets(world, size=size)),
        world.bundle("1.1.0", widgets(world, size=size, added=size), replaces="1.0.0"),
        world.bundle("1.2.0", widgets(world, size=size | {"minimum": 1}), replaces="1.1.0"),
    )

    await world.ask()

    extension = await world.retries(
        f'{world.about("1.2.0")}validating upgrade for CRD "{name}": '
        "...existingFieldRemoval: removed field : v1.^.spec.added..."
    )
    assert "v1: ^.spec.size: minimum: " in state(extension, "Progressing")[2]
    assert (v1.installed_version(extension), state(extension, "Installed")[0]) == ("1.1.0", "True")

    await world.ask(install={"preflight": {"crdUpgradeSafety": {"enforcement": "None"}}})
    await world.reaches("1.2.0")
    [version] = (await world.get(kinds.CRD, name))["spec"]["versions"]
    spec = dig(version, "schema", "openAPIV3Schema", "properties", "spec")
    assert spec["properties"] == {"size": size | {"minimum": 1}}


@pytest.mark.parametrize(
    ("versions", "field", "problem"),
    [
        (["v2"], {}, "storedVersionRemoval: stored versions removed : [v1]"),
        (["v1"], {"format": "date"}, "v1: ^.spec.day: unhandled: unhandled changes found..."),
    ],
    ids=["stored-version", "unhandled"],
)
async def test_the_crd_check_names_what_it_refuses(world, versions, field, problem):
    day = {"type": "string"}
    await world.install(
        world.bundle("1.0.0", widgets(world, day=day)),
        world.bundle("1.1.0", widgets(world, *versions, day=day | field), replaces="1.0.0"),
    )

    await world.ask()

    await world.retries(
        f'{world.about("1.1.0")}validating upgrade for CRD "widgets.{world.api_group}": {problem}'
    )
