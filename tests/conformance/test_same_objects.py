"""Both OLMs create the same objects for real operators, apart from generated names and hashes."""

import asyncio
import json
import re

import pytest

from olmkit import yamlio
from olmkit.api import installmode, keys
from olmkit.api import kinds as olm
from olmkit.bundle.package import load_package
from olmkit.catalog.render.blobs import render_bundle
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Kind, labels_of, name_of, ref
from olmkit.sandbox.background import in_thread
from tests.conformance import upstream
from tests.conformance.world import World
from tests.support import SHARED

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not upstream.AVAILABLE, reason=upstream.NEEDS)]

PACKAGES = [
    "ceph-s3-operator",
    "customized-user-remediation",
    "ibm-application-gateway-operator",
    "metallb-operator",
    "nacos-operator",
    "storageos",
    "telegraf-operator",
    "ack-kms-controller",
    "security-profiles-operator",
    "kubernetes-nmstate-operator",
]
KINDS = [
    olm.CSV,
    olm.OPERATOR_CONDITION,
    kinds.API_SERVICE,
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.CONFIG_MAP,
    kinds.CRD,
    kinds.DEPLOYMENT,
    kinds.MUTATING_WEBHOOKS,
    kinds.ROLE,
    kinds.ROLE_BINDING,
    kinds.SECRET,
    kinds.SERVICE,
    kinds.SERVICE_ACCOUNT,
    kinds.VALIDATING_WEBHOOKS,
    Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
]
GENERATED = [
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UID"),
    (r"LS0tLS1CRUdJTi[\w+/=]+", "PEM"),
    (r"ZXlK[\w+/=]+", "TOKEN"),
    (r'"customresourcedefinition"', '"CustomResourceDefinition"'),
    (r"\b[0-9a-f]{64}\b", "SHA"),
    # A name's prefix is cut to fit its hash, whose length varies by a digit or two.
    (r'"([\w.-]{1,22})[\w.-]*-[0-9A-Za-z]{35,38}"', r'"\1-HASH"'),
    (r'"[0-9A-Za-z]{35,38}"', '"HASH"'),
    (r"10\.96\.\d+\.\d+|10\.\d+\.\d+\.\d+", "IP"),
]


@pytest.fixture(scope="module")
def upstream_cluster():
    with in_thread(upstream.upstream_sandbox()) as box:
        yield box


def comparable(obj):
    metadata = obj["metadata"]
    kept = {key: metadata.get(key) for key in ("name", "namespace", "labels", "finalizers")}
    kept["ownerReferences"] = sorted(metadata.get("ownerReferences", []), key=str)
    kept["annotations"] = dict(metadata.get("annotations", {}))
    kept["annotations"].pop("deployment.kubernetes.io/revision", None)
    if keys.OWNER_KIND not in labels_of(obj):
        # Upstream adds a lone owner label to a bundle's ClusterRole if it runs the step twice.
        labels_of(obj).pop(keys.OWNER, None)
    if olm.CSV.matches(obj):
        del obj["spec"]["install"]["spec"]["deployments"]  # compared as Deployments, with defaults
    if obj["kind"].endswith("WebhookConfiguration"):
        kept["name"] = kept["name"][:-5]
    body = {key: value for key, value in obj.items() if key != "status"} | {"metadata": kept}
    text = json.dumps(canonical(body))
    for pattern, replacement in GENERATED:
        text = re.sub(pattern, replacement, text)
    return json.loads(text)


def canonical(value, key=None):
    """Without what only Go's encoder adds: empty fields, and an order for unordered things."""
    if key == keys.PROPERTIES:
        return sorted(
            {json.dumps(item, sort_keys=True) for item in json.loads(value)["properties"]}
        )
    if isinstance(value, list):
        items = [canonical(item) for item in value]
        return sorted(set(map(str, items))) if key in ("serviceAccounts", "subjects") else items
    if isinstance(value, dict):
        fields = {name: canonical(item, name) for name, item in value.items()}
        return {name: item for name, item in fields.items() if item not in (None, {}, [])}
    return value


async def everything(client):
    return {ref(obj): obj for kind in KINDS for obj in await client.list(kind)}


class Side:
    def __init__(self, world):
        self.world = world

    async def install(self, bundle):
        world = self.world
        self.before = await everything(world.client)
        own = "OwnNamespace" in installmode.supported(bundle.csv)
        await world.group(**{} if own else {"upgradeStrategy": "Default"})
        await world.publish((render_bundle(bundle), bundle.csv))
        await world.subscribe(bundle.package, channel=bundle.csv["spec"].get("maturity", "stable"))
        await world.phase("Succeeded", name=bundle.name)

    async def created(self):
        found = await everything(self.world.client)
        new = (obj for key, obj in found.items() if key not in self.before)
        # The sandboxes have different namespaces to copy to, so those are left to the scenarios.
        mine = (obj for obj in new if not keys.is_copy(obj) and name_of(obj) != "kube-root-ca.crt")
        return sorted(yamlio.dump(comparable(obj), sort_keys=True) for obj in mine)


@pytest.mark.parametrize("package", PACKAGES)
async def test_both_olms_create_the_same_objects(package, cluster, upstream_cluster):
    bundle = load_package(SHARED / "corpus" / package).newest().load()
    async with (
        Client(cluster.config) as ours,
        Client(upstream_cluster.config) as theirs,
        World(ours) as first,
        World(theirs, suffix=first.id) as second,
    ):
        sides = Side(first), Side(second)
        await asyncio.gather(*(side.install(bundle) for side in sides))
        # Labels and roles follow Succeeded, in both.
        for _ in range(20):
            created, expected = [await side.created() for side in sides]
            if created == expected:
                break
            await asyncio.sleep(1)
        surplus, missing = set(created) - set(expected), set(expected) - set(created)
        assert "\n".join(sorted(surplus)) == "\n".join(sorted(missing))
        assert len(created) == len(expected)
        assert any("kind: Deployment\n" in text for text in created)
