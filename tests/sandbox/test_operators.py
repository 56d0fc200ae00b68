"""Operators whose webhooks and aggregated APIs have no container behind them."""

import pytest

from olmkit.api.installmode import InstallMode
from olmkit.bundle.load import load_bundle
from olmkit.kube import kinds
from olmkit.kube.wait import Deadline
from olmkit.objects import Kind
from olmkit.operators.v0.run import run_bundle
from tests.builders import crd, csv, write_bundle
from tests.sandbox.helpers import gone

GROUP = "backendless.example.com"
DEPLOYMENT = "backendless-operator"


@pytest.mark.slow
async def test_it_installs_and_its_namespace_can_be_deleted(cluster, client, namespace, tmp_path):
    definition = crd("Widget", GROUP)
    rule = {"apiGroups": ["", GROUP], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]}
    webhook = {
        "type": "ValidatingAdmissionWebhook",
        "generateName": f"all.{GROUP}",
        "deploymentName": DEPLOYMENT,
        "admissionReviewVersions": ["v1"],
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "rules": [rule],
    }
    api = {"group": f"api.{GROUP}", "version": "v1", "kind": "Gauge", "name": "gauges"}
    operator = csv(
        "backendless",
        owns=[definition],
        webhookdefinitions=[webhook],
        apiservicedefinitions={"owned": [api | {"deploymentName": DEPLOYMENT}]},
    )
    write_bundle(tmp_path, operator, definition)
    mode = InstallMode("OwnNamespace")
    await run_bundle(client, load_bundle(tmp_path), namespace, deadline=Deadline(120), mode=mode)

    assert [kind.name for kind in await client.discover(f"api.{GROUP}/v1")] == ["Gauge"]
    await client.apply(Kind(f"{GROUP}/v1", "Widget", "widgets").new("admitted", namespace))
    await client.delete(kinds.NAMESPACE, namespace)
    await gone(client, kinds.NAMESPACE.new(namespace))
    await gone(client, kinds.API_SERVICE.new(f"v1.api.{GROUP}"))
