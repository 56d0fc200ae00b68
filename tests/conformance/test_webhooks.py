"""Webhooks, APIServices and their certificates."""

import base64

from cryptography import x509

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import annotations_of, dig, name_of
from tests.conformance.test_csvs import is_new
from tests.conformance.test_groups import EVERYWHERE
from tests.conformance.world import bundle


def webhook(world, type_="ValidatingAdmissionWebhook", groups=None, **fields):
    rule = {
        "apiGroups": groups or [world.api_group],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["widgets"],
    }
    return {
        "type": type_,
        "generateName": f"{type_.lower()}.{world.api_group}",
        "deploymentName": world.operator,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "targetPort": 9443,
        "webhookPath": "/check",
        "rules": [rule],
        **fields,
    }


async def test_admission_webhooks_get_a_service_and_a_certificate(world):
    definitions = [webhook(world), webhook(world, "MutatingAdmissionWebhook")]
    await world.install(world.csv(webhookdefinitions=definitions))

    service = f"{world.operator}-service"
    secret = await world.get(kinds.SECRET, f"{service}-cert")
    certificate = x509.load_pem_x509_certificate(base64.b64decode(secret["data"]["tls.crt"]))
    hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert f"{service}.{world.namespace}.svc" in hosts.get_values_for_type(x509.DNSName)
    [port] = (await world.get(kinds.SERVICE, service))["spec"]["ports"]
    assert (port["port"], port["targetPort"]) == (443, 9443)
    for kind in (kinds.VALIDATING_WEBHOOKS, kinds.MUTATING_WEBHOOKS):
        [configuration] = await world.owned(kind)
        [hook] = configuration["webhooks"]
        assert hook["clientConfig"] == {
            "caBundle": secret["data"]["olmCAKey"],
            "service": {
                "name": service,
                "namespace": world.namespace,
                "path": "/check",
                "port": 443,
            },
        }
        [scope] = hook["namespaceSelector"]["matchLabels"]
        assert scope.startswith("olm.operatorgroup.uid/")

    await world.delete(olm.CSV, world.name())
    await world.gone(olm.CSV, world.name())
    assert await world.owned(kinds.VALIDATING_WEBHOOKS) == []


async def test_a_deleted_webhook_comes_back(world):
    await world.install(world.csv(webhookdefinitions=[webhook(world)]))
    [old] = await world.owned(kinds.VALIDATING_WEBHOOKS)

    await world.delete(kinds.VALIDATING_WEBHOOKS, name_of(old))

    owned = keys.owned_by(world.name(), world.namespace)
    await world.find(
        kinds.VALIDATING_WEBHOOKS, lambda found: any(map(is_new(old), found)), labels=owned
    )


async def test_an_unusable_certificate_is_replaced_and_rolled_out(world):
    await world.install(world.csv(webhookdefinitions=[webhook(world)]))

    def ca_hash(deployment):
        return annotations_of(deployment["spec"]["template"])["olmcahash"]

    old = ca_hash(await world.get(kinds.DEPLOYMENT, world.operator))
    name = f"{world.operator}-service-cert"
    await world.patch(kinds.SECRET, name, {"data": {"tls.crt": "bm90IGEgY2VydGlmaWNhdGU="}})

    await world.until(kinds.DEPLOYMENT, world.operator, lambda d: ca_hash(d) != old)
    await world.phase("Succeeded")
    [configuration] = await world.owned(kinds.VALIDATING_WEBHOOKS)
    authority = (await world.get(kinds.SECRET, name))["data"]["olmCAKey"]
    assert configuration["webhooks"][0]["clientConfig"]["caBundle"] == authority


async def test_an_upgrade_leaves_only_the_new_versions_webhook(world):
    old = world.csv(webhookdefinitions=[webhook(world)])
    await world.install(old)

    new = world.csv("1.1.0", replaces="1.0.0", webhookdefinitions=[webhook(world)])
    await world.publish(bundle(old), bundle(new))

    await world.gone(olm.CSV, world.name())
    await world.phase("Succeeded", name=name_of(new))
    assert await world.owned(kinds.VALIDATING_WEBHOOKS) == []
    assert len(await world.owned(kinds.VALIDATING_WEBHOOKS, "1.1.0")) == 1


async def test_a_webhook_may_not_cover_every_group(world):
    await world.offer(world.csv(webhookdefinitions=[webhook(world, groups=["*"])]))

    csv = await world.phase("Failed", "InvalidWebhookDescription")
    assert csv["status"]["message"] == "webhook rules cannot include all groups"


def converting(world, crd, modes):
    definition = webhook(world, "ConversionWebhook", conversionCRDs=[name_of(crd)])
    return world.csv(owns=[crd], modes=modes, webhookdefinitions=[definition])


async def test_conversion_is_set_on_the_crd_while_the_csv_exists(world):
    crd = world.crd()
    await world.install(converting(world, crd, ["AllNamespaces"]), crd, group=EVERYWHERE)

    conversion = (await world.get(kinds.CRD, name_of(crd)))["spec"]["conversion"]
    assert conversion["webhook"]["clientConfig"]["service"]["name"] == f"{world.operator}-service"

    await world.delete(olm.CSV, world.name())
    await world.until(
        kinds.CRD, name_of(crd), lambda c: dig(c, "spec", "conversion", "strategy") == "None"
    )


async def test_conversion_needs_all_namespaces_as_the_only_mode(world):
    crd = world.crd()
    await world.offer(converting(world, crd, ["OwnNamespace", "AllNamespaces"]), crd)

    csv = await world.phase("Failed", "InstallComponentFailed")
    assert "must support only AllNamespaces" in csv["status"]["message"]


async def test_an_owned_api_service_is_registered_and_removed(world):
    api = {"group": world.api_group, "version": "v1", "kind": "Report", "name": "reports"}
    owned = [api | {"deploymentName": world.operator, "containerPort": 8443}]
    await world.offer(world.csv(apiservicedefinitions={"owned": owned}))

    service = await world.until(kinds.API_SERVICE, f"v1.{world.api_group}")
    assert service["spec"]["service"] == {
        "name": f"{world.operator}-service",
        "namespace": world.namespace,
        "port": 8443,
    }
    assert (service["spec"]["groupPriorityMinimum"], service["spec"]["versionPriority"]) == (
        2000,
        15,
    )

    await world.delete(olm.CSV, world.name())
    await world.gone(kinds.API_SERVICE, name_of(service))
