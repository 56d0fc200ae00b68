"""An extension's objects: how they are made, adopted, repaired, pruned and deleted."""

import base64

from cryptography import x509

from olmkit.api import v1
from olmkit.api.crd import served_kinds
from olmkit.kube import kinds, readiness
from olmkit.objects import annotations_of, dig, labels_of, name_of, owners_of, uid_of
from tests.conformance.v1.test_refusals import DRY_RUN
from tests.conformance.v1.world import state

KEEP = {"annotations": {"helm.sh/resource-policy": "keep"}}


def settings(name="settings", metadata=None, **data):
    return kinds.CONFIG_MAP.new(name, metadata=metadata, data=data or {"mode": "fast"})


def helm_marks(world):
    annotations = {
        "meta.helm.sh/release-name": world.package,
        "meta.helm.sh/release-namespace": world.namespace,
    }
    return {"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": annotations}


async def add_widget(world):
    [kind] = served_kinds(world.crd())
    await world.client.once_served(lambda: world.put(kind, "mine"))


async def test_an_install_reports_success_and_marks_what_it_made(world):
    extension = await world.install(world.bundle("1.0.0", world.crd(), settings()))

    conditions = {
        it["type"]: state(extension, it["type"]) for it in extension["status"]["conditions"]
    }
    assert conditions == {
        "Progressing": ("True", "Succeeded", "Desired state reached"),
        "Installed": ("True", "Succeeded", f"Installed bundle {world.image()} successfully"),
        "Deprecated": ("False", "NotDeprecated", "not deprecated"),
        "PackageDeprecated": ("False", "NotDeprecated", "package not deprecated"),
        "ChannelDeprecated": ("False", "NotDeprecated", "channel not deprecated"),
        "BundleDeprecated": ("False", "NotDeprecated", "bundle not deprecated"),
    }
    assert extension["status"]["install"] == {"bundle": {"name": world.name(), "version": "1.0.0"}}
    deployment = await world.until(
        kinds.DEPLOYMENT, world.operator, lambda it: not readiness.pending(it)
    )
    pod = annotations_of(deployment["spec"]["template"])
    assert (pod["olm.targetNamespaces"], pod["olm.operatorNamespace"]) == ("", world.namespace)
    owner = {
        "olm.operatorframework.io/owner-kind": "ClusterExtension",
        "olm.operatorframework.io/owner-name": world.package,
    }
    [role] = await world.client.list(kinds.CLUSTER_ROLE, labels=owner)
    crd = await world.get(kinds.CRD, name_of(world.crd()))
    for obj in (deployment, role, crd, await world.get(kinds.CONFIG_MAP, "settings")):
        assert labels_of(obj) == owner | helm_marks(world)["labels"]
        assert annotations_of(obj).items() >= helm_marks(world)["annotations"].items()
        assert [(it["uid"], it["controller"]) for it in owners_of(obj)] == [
            (uid_of(extension), True)
        ]
    await world.eventually(lambda: world.allowed("list", "configmaps", "kube-system"))
    assert await world.allowed("list", "namespaces", "")
    assert not await world.allowed("list", "secrets", world.namespace)


async def test_an_existing_object_stops_the_install_until_it_is_marked_for_adoption(world):
    before = await world.put(kinds.CONFIG_MAP, "settings", data={"mode": "slow", "mine": "1"})
    await world.offer(world.bundle("1.0.0", settings()))

    await world.retries(
        f"{world.about()}{DRY_RUN}ConfigMap 'settings' already exists in namespace "
        f"'{world.namespace}' and cannot be managed by operator-controller"
    )
    assert not await world.get(kinds.DEPLOYMENT, world.operator)

    await world.patch(kinds.CONFIG_MAP, "settings", {"metadata": helm_marks(world)})
    await world.nudge(v1.CLUSTER_EXTENSION, world.package)
    extension = await world.reaches("1.0.0")
    adopted = await world.until(kinds.CONFIG_MAP, "settings", owners_of)
    assert (uid_of(adopted), adopted["data"]) == (uid_of(before), {"mode": "fast", "mine": "1"})
    assert owners_of(adopted)[0]["uid"] == uid_of(extension)


async def test_an_existing_object_stops_an_upgrade_that_adds_it(world):
    await world.install(world.bundle(), world.bundle("1.1.0", settings(), replaces="1.0.0"))
    await world.put(kinds.CONFIG_MAP, "settings")

    await world.ask()

    extension = await world.retries(
        f'{world.about("1.1.0")}{DRY_RUN}Unable to continue with update: ConfigMap "settings" in '
        f'namespace "{world.namespace}" exists and cannot be imported into the current release: '
        'invalid ownership metadata; label validation error: missing key "app.kubernetes.io/'
        'managed-by": must be set to "Helm"; ...'
    )
    assert v1.installed_version(extension) == "1.0.0"


async def test_a_second_extension_cannot_share_a_crd(world):
    await world.install(world.bundle("1.0.0", world.crd()))
    second = f"{world.package}-second"

    await world.ask(second, namespace=await world.new_namespace())

    await world.retries(
        f"{world.about()}{DRY_RUN}CustomResourceDefinition 'widgets.{world.api_group}' already "
        "exists in namespace '' and cannot be managed by operator-controller",
        name=second,
    )


async def test_deletions_and_edits_are_undone_but_additions_stay(world):
    await world.install(world.bundle("1.0.0", settings()))
    account = await world.get(kinds.SERVICE_ACCOUNT, world.operator)

    await world.delete(kinds.SERVICE_ACCOUNT, world.operator)
    await world.until(
        kinds.SERVICE_ACCOUNT, world.operator, lambda it: uid_of(it) != uid_of(account)
    )
    await world.patch(kinds.DEPLOYMENT, world.operator, {"spec": {"replicas": 0}})
    await world.until(kinds.DEPLOYMENT, world.operator, lambda it: it["spec"]["replicas"] == 1)
    await world.patch(kinds.CONFIG_MAP, "settings", {"data": {"mode": "slow", "mine": "1"}})
    await world.nudge(v1.CLUSTER_EXTENSION, world.package)
    await world.until(
        kinds.CONFIG_MAP, "settings", lambda it: it["data"] == {"mode": "fast", "mine": "1"}
    )


async def test_an_upgrade_prunes_even_a_crd_in_use_but_not_what_is_kept(world):
    old = (world.crd(), settings(), settings("kept", KEEP), settings("both", old="1"))
    await world.install(
        world.bundle("1.0.0", *old),
        world.bundle("1.1.0", settings("both", new="1"), replaces="1.0.0"),
    )
    await add_widget(world)

    await world.ask()

    await world.reaches("1.1.0")
    await world.gone(kinds.CONFIG_MAP, "settings")
    await world.gone(kinds.CRD, name_of(world.crd()))
    assert await world.get(kinds.CONFIG_MAP, "kept")
    assert (await world.get(kinds.CONFIG_MAP, "both"))["data"] == {"new": "1"}


async def test_a_deletion_takes_the_crds_and_spares_the_kept_and_the_namespace(world):
    await world.install(world.bundle("1.0.0", world.crd(), settings(), settings("kept", KEEP)))
    await add_widget(world)

    await world.delete(v1.CLUSTER_EXTENSION, world.package)

    await world.gone(v1.CLUSTER_EXTENSION, world.package)
    await world.gone(kinds.DEPLOYMENT, world.operator)
    await world.gone(kinds.CONFIG_MAP, "settings")
    await world.gone(kinds.CRD, name_of(world.crd()))
    assert not owners_of(await world.until(kinds.CONFIG_MAP, "kept"))
    assert (await world.get(kinds.NAMESPACE, world.namespace))["status"]["phase"] == "Active"


async def test_a_deletion_with_orphaning_spares_everything_for_the_next_extension(world):
    await world.install(world.bundle("1.0.0", world.crd()))
    before = await world.get(kinds.CRD, name_of(world.crd()))
    # The garbage collector orphans only the objects that it has seen.
    await world.until(kinds.DEPLOYMENT, world.operator, lambda it: not readiness.pending(it))
    # Upstream puts the owner back if it is applying the objects at that moment.
    await world.ask(version="9.0.0")
    await world.retries("...no bundles found...")

    path = world.client.path(v1.CLUSTER_EXTENSION, world.package)
    await world.client.request("DELETE", path, body={"propagationPolicy": "Orphan"})
    await world.gone(v1.CLUSTER_EXTENSION, world.package)
    assert not owners_of(await world.until(kinds.DEPLOYMENT, world.operator))

    await world.ask()
    extension = await world.reaches("1.0.0")
    crd = await world.until(kinds.CRD, name_of(before), owners_of)
    assert (uid_of(crd), owners_of(crd)[0]["uid"]) == (uid_of(before), uid_of(extension))


async def test_a_moved_bundle_tag_is_applied_without_a_new_version(world):
    await world.install(world.bundle("1.0.0", settings()))

    await world.push_bundle(world.bundle("1.0.0", settings(mode="slow")))
    await world.nudge(v1.CLUSTER_EXTENSION, world.package)

    await world.until(kinds.CONFIG_MAP, "settings", lambda it: it["data"] == {"mode": "slow"})


async def test_webhooks_get_a_service_and_a_certificate_that_the_api_server_trusts(world):
    crd = world.crd(versions=("v1alpha1", "v1"))
    definitions = [
        world.webhook(),
        world.webhook("MutatingAdmissionWebhook"),
        world.webhook("ConversionWebhook", conversionCRDs=[name_of(crd)], rules=[]),
    ]
    await world.install(
        world.bundle("1.0.0", crd, modes=["AllNamespaces"], webhookdefinitions=definitions)
    )

    name = f"{world.operator}-service"
    secret = await world.until(kinds.SECRET, f"{name}-cert")
    certificate = x509.load_pem_x509_certificate(base64.b64decode(secret["data"]["tls.crt"]))
    hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert f"{name}.{world.namespace}.svc" in hosts.get_values_for_type(x509.DNSName)
    [port] = (await world.get(kinds.SERVICE, name))["spec"]["ports"]
    assert (port["port"], port["targetPort"]) == (443, 9443)
    service = {"name": name, "namespace": world.namespace, "path": "/check", "port": 443}
    wanted = {"caBundle": secret["data"]["ca.crt"], "service": service}
    admission = (kinds.VALIDATING_WEBHOOKS, kinds.MUTATING_WEBHOOKS)
    for kind, definition in zip(admission, definitions, strict=False):
        configuration = await world.until(
            kind, definition["generateName"], lambda it: it["webhooks"][0]["clientConfig"] == wanted
        )
        assert configuration["webhooks"][0]["namespaceSelector"] == {}
    path = ("spec", "conversion", "webhook", "clientConfig")
    await world.until(kinds.CRD, name_of(crd), lambda it: dig(it, *path) == wanted)
    await world.until(kinds.DEPLOYMENT, world.operator, lambda it: not readiness.pending(it))


async def test_an_account_that_is_rendered_twice_gets_the_fields_of_both(world):
    twin = kinds.SERVICE_ACCOUNT.new(world.operator, imagePullSecrets=[{"name": "login"}])

    await world.install(world.bundle("1.0.0", twin))

    await world.until(
        kinds.SERVICE_ACCOUNT,
        world.operator,
        lambda it: it.get("imagePullSecrets") == [{"name": "login"}],
    )


async def test_a_service_that_is_rendered_twice_fails_on_a_further_port_without_a_name(world):
    name = f"{world.operator}-service"
    twin = kinds.SERVICE.new(name, spec={"ports": [{"port": 8443}]})

    await world.offer(world.bundle("1.0.0", twin, webhookdefinitions=[world.webhook()]))

    await world.retries(
        f'{world.about()}...Service "{name}" is invalid: spec.ports[...].name: Required value...'
    )
