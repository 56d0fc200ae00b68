"""Each operator of the table ends in the sandbox as it does on upstream OLM with containerd.

Only the Kubernetes API is used here, so none of olmkit's verdicts bears on the comparison.
"""

import asyncio
import json
import os
import secrets
from time import monotonic

import pytest

from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ConflictError
from olmkit.objects import dig, name_of
from tests.images import needs_busybox
from tests.registry import Registry, needs_registry, running_registry
from tests.sandbox.helpers import real_pods
from tests.testing.real.operators import OPERATORS, manifests, push_images

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600), needs_busybox]
RBAC = "rbac.authorization.k8s.io"
STEADY_SECONDS = 20


async def install(client, namespace, csv, *objects):
    """Create what an InstallPlan would, and leave the CSV to OLM."""
    (permission,) = csv["spec"]["install"]["spec"]["permissions"]
    name = permission["serviceAccountName"]
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    }
    await client.create(kinds.NAMESPACE.new(namespace))
    for obj in (
        olm.OPERATOR_GROUP.new(name) | {"spec": {"targetNamespaces": [namespace]}},
        kinds.SERVICE_ACCOUNT.new(name),
        kinds.ROLE.new(name) | {"rules": permission["rules"]},
        kinds.ROLE_BINDING.new(name) | binding,
        *objects,
        csv,
    ):
        place = {} if kinds.CRD.matches(obj) else {"namespace": namespace}
        await client.apply(obj | {"metadata": obj["metadata"] | place})


def trouble(status):
    """A container in a loop passes through several states, which all give one answer."""
    ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated")
    if ended and ended["exitCode"]:
        return "StartError" if ended["reason"] == "StartError" else f"exit {ended['exitCode']}"
    if reason := dig(status, "state", "waiting", "reason"):
        return reason.replace("ImagePullBackOff", "ErrImagePull")
    return None if status["ready"] or ended else "unready"


async def example_end(client, namespace, example):
    example["metadata"]["namespace"] = namespace
    try:
        await client.create(example)
    except ConflictError:
        pass
    except ApiError as error:
        return "refused" if "denied the request" in str(error) else "unanswered"
    stored = await client.get(await client.kind_of(example), name_of(example), namespace)
    return "reconciled" if "status" in stored else "accepted"


async def observe(client, namespace):
    """Whether the CSV has ever succeeded, what is wrong with containers, and the example's fate."""
    (csv,) = await client.list(olm.CSV, namespace)
    phases = [it["phase"] for it in dig(csv, "status", "conditions", default=())]
    seen = ["installed" if "Succeeded" in phases else "not installed"]
    for pod in await client.list(kinds.POD, namespace):
        for key in ("initContainerStatuses", "containerStatuses"):
            statuses = pod["status"].get(key, ())
            seen += [f"{it['name']}: {trouble(it)}" for it in statuses if trouble(it)]
    if "Succeeded" in phases or not csv["spec"].get("webhookdefinitions"):
        for example in json.loads(csv["metadata"]["annotations"]["alm-examples"]):
            seen.append(f"example {await example_end(client, namespace, example)}")
    return ", ".join(seen)


async def assert_ends(config, registry):
    """All run at once, until the table has held for a while or the time is up."""
    namespaces = {name: f"{name}-{secrets.token_hex(3)}" for name in OPERATORS}
    expected = {name: operator.end for name, operator in OPERATORS.items()}
    async with Client(config) as client:
        for name, namespace in namespaces.items():
            await install(client, namespace, *manifests(name, registry))
        quick, began = client.using(retry_timeout=0), monotonic()
        differed, ends = began, {}
        while monotonic() < min(differed + STEADY_SECONDS, began + 240):
            await asyncio.sleep(5)
            ends = {name: await observe(quick, it) for name, it in namespaces.items()}
            differed = differed if ends == expected else monotonic()
        for namespace in namespaces.values():
            await client.delete(kinds.NAMESPACE, namespace)
    assert ends == expected


@needs_registry
async def test_in_the_sandbox(tmp_path, fresh_cluster):
    box = fresh_cluster(**real_pods(tmp_path))
    with running_registry(tmp_path) as registry:
        push_images(registry)
        await assert_ends(box.config, registry.host)


@pytest.mark.real_cluster
async def test_on_upstream(real_cluster):
    """It needs OLM, and a default StorageClass that can bind one claim."""
    async with Client(real_cluster.config) as client:
        if not await client.get(kinds.CRD, olm.CSV.resource):
            pytest.skip("needs a cluster with OLM")
    host = os.environ.get("OLMKIT_TEST_REGISTRY", "registry.test:5000")
    push_images(Registry(host, None))
    await assert_ends(real_cluster.config, host)
