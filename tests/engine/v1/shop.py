"""One package, catalog and extension, all named after a test's namespace."""

import base64
import json

from olmkit.api import v1
from olmkit.catalog import configmaps
from olmkit.kube import kinds, prune
from olmkit.kube.watch import Selection, watching
from olmkit.objects import condition
from tests import builders

PATIENCE = 120


class Shop:
    def __init__(self, client, name):
        self.client, self.name = client, name
        self.operator = f"{name}-operator"

    def crd(self, kind="Widget", **options):
        return builders.crd(kind, f"{self.name}.example.com", **options)

    def bundle(self, version, *manifests, **spec):
        owns = [obj for obj in manifests if kinds.CRD.matches(obj)]
        return [builders.csv(self.name, version, owns=owns, **spec), *manifests]

    def webhook(self, type_="ValidatingAdmissionWebhook", **fields):
        rule = {"apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE"]}
        return {
            "type": type_,
            "generateName": f"{self.name}.example.com",
            "deploymentName": self.operator,
            "containerPort": 443,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "rules": [rule | {"apiGroups": [f"{self.name}.example.com"]}],
            **fields,
        }

    async def publish(self, *bundles, extra=()):
        """A catalog in ConfigMaps, in which each bundle replaces the one before it."""
        blobs = builders.catalog_blobs(self.name, *(it[0]["spec"]["version"] for it in bundles))
        for blob, objects in zip(blobs[2:], bundles, strict=True):
            encoded = (base64.b64encode(json.dumps(obj).encode()).decode() for obj in objects)
            blob["properties"] += [
                {"type": "olm.bundle.object", "value": {"data": it}} for it in encoded
            ]
        packed = configmaps.pack([*blobs, *extra], self.name, v1.NAMESPACE)
        for part in packed.config_maps:
            await self.client.apply(part)
        await self.catalog(f"olmkit.invalid/{self.name}:1", {"annotations": packed.annotations})

    async def catalog(self, image, metadata=None, polling=None, **spec):
        spec["source"] = {"type": "Image", "image": {"ref": image, **(polling or {})}}
        await self.client.apply(v1.CLUSTER_CATALOG.new(self.name, metadata=metadata, spec=spec))

    def extension(self, install=None, **wanted):
        selector = {"matchLabels": {v1.METADATA_NAME: self.name}}
        catalog = {"packageName": self.name, "selector": selector, **wanted}
        spec = {"namespace": self.name, "source": {"sourceType": "Catalog", "catalog": catalog}}
        return v1.CLUSTER_EXTENSION.new(
            self.name, spec=spec | ({"install": install} if install else {})
        )

    async def ask(self, **wanted):
        await self.client.apply(self.extension(**wanted))

    async def until(self, kind, name, holds=bool):
        """The object once `holds` is true of it. One that does not exist is an empty dict."""
        async with watching(self.client, Selection.named(kind, name, self.name)) as view:

            def found():
                return view.get(kind, name, self.name) or {}

            assert await view.until(lambda: holds(found()), timeout=PATIENCE), found()
            return found()

    async def gone(self, kind, name):
        await self.until(kind, name, lambda obj: not obj)

    async def says(self, text, kind=v1.CLUSTER_EXTENSION, type_=v1.PROGRESSING):
        return await self.until(
            kind, self.name, lambda it: text in condition(it, type_).get("message", "")
        )

    async def reaches(self, version):
        def is_reached(extension):
            progress = condition(extension, v1.PROGRESSING).get("reason")
            return (v1.installed_version(extension), progress) == (version, v1.SUCCEEDED)

        return await self.until(v1.CLUSTER_EXTENSION, self.name, is_reached)

    async def get(self, kind, name):
        return await self.client.get(kind, name, self.name)

    async def remove(self):
        """No engine runs any more, so nothing else would remove the finalizers."""
        found = [it for kind in v1.KINDS if (it := await self.get(kind, self.name))]
        await prune.remove_finalizers(self.client, found)
        await prune.delete(self.client, found)
