"""One scenario's corner of a cluster. It speaks to OLM through the Kubernetes API alone."""

import asyncio
import base64
import json
import secrets
from contextlib import AsyncExitStack

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.catalog.model import Catalog
from olmkit.kube import kinds
from olmkit.kube.watch import Selection, watching
from olmkit.objects import condition, dig, name_of, namespace_of
from olmkit.registry_api.server import serving
from tests import builders

RETRY_SECONDS = 150


def bundle(csv, *objects, properties=()):
    """An `olm.bundle` with inline manifests, and the CSV from which its edges come."""
    package = name_of(csv).partition(".v")[0]
    described = csv["spec"].get("customresourcedefinitions", {})
    apis = [
        {
            "type": type_,
            "value": {
                "group": api["name"].partition(".")[2],
                "kind": api["kind"],
                "version": api["version"],
            },
        }
        for relation, type_ in (("owned", "olm.gvk"), ("required", "olm.gvk.required"))
        for api in described.get(relation, ())
    ]
    identity = {"packageName": package, "version": csv["spec"]["version"]}
    manifests = [
        {
            "type": "olm.bundle.object",
            "value": {"data": base64.b64encode(json.dumps(obj).encode()).decode()},
        }
        for obj in (csv, *objects)
    ]
    blob = {"schema": "olm.bundle", "name": name_of(csv), "package": package, "image": ""}
    listed = [{"type": "olm.package", "value": identity}, *apis, *properties, *manifests]
    return blob | {"properties": listed}, csv


def blobs(*bundles):
    """A catalog in which each package has one channel: its CSVs' `maturity`, or `stable`."""
    channels = {}
    names = {blob["package"]: csv["spec"].get("maturity", "stable") for blob, csv in bundles}
    for blob, csv in bundles:
        edges = {
            "replaces": csv["spec"].get("replaces"),
            "skips": csv["spec"].get("skips"),
            "skipRange": dig(csv, "metadata", "annotations", keys.SKIP_RANGE),
        }
        entry = {"name": blob["name"]} | {key: value for key, value in edges.items() if value}
        channels.setdefault(blob["package"], []).append(entry)
    return [
        *({"schema": "olm.package", "name": it, "defaultChannel": names[it]} for it in channels),
        *(
            {"schema": "olm.channel", "package": name, "name": names[name], "entries": entries}
            for name, entries in channels.items()
        ),
        *(blob for blob, _ in bundles),
    ]


class World(AsyncExitStack):
    """Names carry a random suffix, so scenarios can share a cluster with anything."""

    def __init__(self, client, host="127.0.0.1", suffix=None, node=None):
        super().__init__()
        self.client = client
        self.host = host
        self.node = node
        self.id = suffix or secrets.token_hex(3)
        self.package = f"w{self.id}"
        self.api_group = f"c{self.id}.example.com"
        self.namespace = None
        self._namespaces = []

    async def __aenter__(self):
        self.push_async_callback(self._clean_up)
        self.namespace = await self.new_namespace()
        return self

    async def _clean_up(self):
        for name in self._namespaces:
            await self.client.delete(kinds.NAMESPACE, name)
        for kind in (kinds.CRD, olm.OPERATOR, kinds.CLUSTER_ROLE, kinds.API_SERVICE):
            for obj in await self.client.list(kind, metadata_only=True):
                if self.id in name_of(obj):
                    await self.client.delete(kind, name_of(obj))
        for obj in await self.client.list(kinds.ROLE_BINDING, "kube-system", metadata_only=True):
            if self.id in name_of(obj):
                await self.client.delete(kinds.ROLE_BINDING, name_of(obj), "kube-system")

    # Building

    def crd(self, kind="Widget", **options):
        return builders.crd(kind, self.api_group, **options)

    def csv(self, version="1.0.0", **options):
        return builders.csv(self.package, version, **options)

    def name(self, version="1.0.0"):
        return f"{self.package}.v{version}"

    @property
    def operator(self):
        """The name of the Deployment, and of its account."""
        return f"{self.package}-operator"

    # Writing

    async def new_namespace(self, **marks):
        name = f"c{self.id}-{len(self._namespaces)}"
        self._namespaces.append(name)
        await self.client.apply(kinds.NAMESPACE.new(name, metadata={"labels": marks}))
        return name

    async def put(self, kind, name, namespace=None, **fields):
        return await self.client.apply(kind.new(name, namespace or self.namespace, **fields))

    async def patch(self, kind, name, patch, namespace=None):
        return await self.client.patch(kind, name, namespace or self.namespace, patch=patch)

    async def nudge(self, kind, name):
        """Have an object reconciled where upstream would wait minutes for its next resync."""
        await self.patch(kind, name, {"metadata": {"annotations": {"nudge": secrets.token_hex(4)}}})

    async def delete(self, kind, name, namespace=None):
        assert await self.client.delete(kind, name, namespace or self.namespace)

    async def group(self, namespace=None, name="group", metadata=None, **spec):
        """An OperatorGroup, by default for its own namespace."""
        namespace = namespace or self.namespace
        spec = spec or {"targetNamespaces": [namespace]}
        await self.put(olm.OPERATOR_GROUP, name, namespace, metadata=metadata, spec=spec)
        return await self.until(
            olm.OPERATOR_GROUP, name, lambda group: group.get("status"), namespace
        )

    async def publish(self, *bundles, namespace=None, extra=(), name="catalog", **spec):
        """Serve a catalog from this process, in place of any earlier one of that name."""
        catalog = Catalog.of([*blobs(*bundles), *extra])
        port = await self.enter_async_context(serving(catalog, host=self.host, port=0))
        host, port = await self.node.expose(port) if self.node else (self.host, port)
        address = f"{host}:{port}"
        spec |= {"sourceType": "grpc", "address": address}
        await self.put(olm.CATALOG_SOURCE, name, namespace, spec=spec)
        ready = {"address": address, "lastObservedState": "READY"}.items()
        await self.until(
            olm.CATALOG_SOURCE,
            name,
            lambda source: ready <= dig(source, "status", "connectionState", default={}).items(),
            namespace,
        )

    async def subscribe(self, package=None, namespace=None, **spec):
        package, namespace = package or self.package, namespace or self.namespace
        target = {"name": package, "source": "catalog", "sourceNamespace": namespace}
        await self.put(
            olm.SUBSCRIPTION, package, namespace, spec=target | {"channel": "stable"} | spec
        )

    async def offer(self, csv=None, *objects, group=None, **subscription):
        """Subscribe to a catalog of one bundle."""
        await self.group(**group or {})
        await self.publish(bundle(csv or self.csv(), *objects))
        await self.subscribe(**subscription)

    async def install(self, csv=None, *objects, **options):
        await self.offer(csv, *objects, **options)
        return await self.phase("Succeeded", name=name_of(csv or self.csv()))

    async def approve(self, plan):
        await self.patch(
            olm.INSTALL_PLAN, name_of(plan), {"spec": {"approved": True}}, namespace_of(plan)
        )

    # Reading

    async def get(self, kind, name, namespace=None):
        return await self.client.get(kind, name, namespace or self.namespace)

    async def owned(self, kind, version="1.0.0"):
        """The objects that have a CSV's owner labels."""
        return await self.client.list(
            kind, labels=keys.owned_by(self.name(version), self.namespace)
        )

    async def find(self, kind, check, namespace=None, **selection):
        """Wait until `check` accepts the list of objects, and return what it returns."""
        chosen = Selection(kind, namespace or self.namespace, **selection)
        async with watching(self.client, chosen) as view:
            try:
                async with asyncio.timeout(RETRY_SECONDS):
                    async for _ in view.changes():
                        if found := check(view.all()):
                            return found
            except TimeoutError:
                seen = {name_of(obj): obj.get("status") for obj in view.all()}
                raise AssertionError(
                    f"gave up on {kind.name}: {json.dumps(seen, indent=1)[:6000]}"
                ) from None

    async def until(self, kind, name, check=bool, namespace=None):
        def match(objects):
            return next(filter(check, objects), None)

        return await self.find(kind, match, namespace, fields=f"metadata.name={name}")

    async def gone(self, kind, name, namespace=None):
        await self.find(
            kind, lambda objects: not objects, namespace, fields=f"metadata.name={name}"
        )

    async def phase(self, phase, reason=None, *, name=None, namespace=None):
        def check(csv):
            status = csv.get("status", {})
            return status.get("phase") == phase and reason in (None, status.get("reason"))

        return await self.until(olm.CSV, name or self.name(), check, namespace)

    async def plan(self, version="1.0.0", *, phase=None, message=None, namespace=None):
        def check(plan):
            status = plan.get("status", {})
            return (
                self.name(version) in plan["spec"]["clusterServiceVersionNames"]
                and phase in (None, status.get("phase"))
                and (message or "") in status.get("message", "")
            )

        return await self.find(
            olm.INSTALL_PLAN, lambda plans: next(filter(check, plans), None), namespace
        )

    async def subscription_condition(self, type_, reason=None, package=None):
        def check(subscription):
            found = condition(subscription, type_)
            return found.get("status") == "True" and reason in (None, found.get("reason"))

        return condition(await self.until(olm.SUBSCRIPTION, package or self.package, check), type_)

    async def allowed(self, verb, resource, namespace, group=""):
        """Whether the operator's account may do this."""
        request = {"verb": verb, "resource": resource, "namespace": namespace, "group": group}
        user = f"system:serviceaccount:{self.namespace}:{self.operator}"
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {"user": user, "resourceAttributes": request},
        }
        return (await self.client.create(review))["status"]["allowed"]

    async def eventually(self, probe):
        """For what no watch reports."""
        async with asyncio.timeout(RETRY_SECONDS):
            while not await probe():
                await asyncio.sleep(0.05)
