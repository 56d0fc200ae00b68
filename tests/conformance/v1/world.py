"""One scenario's corner of a cluster with OLM v1. It uses the Kubernetes API and a registry."""

import json
import re
from dataclasses import dataclass, field

from olmkit.api import v1
from olmkit.api.csv import deployments
from olmkit.kube import kinds
from olmkit.objects import condition, name_of
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Registries
from tests import images
from tests.conformance import world as v0

INSECURE = RegistryOptions(skip_tls_verify=True, own_logins=False)
CONFIGS_LABEL = "operators.operatorframework.io.index.configs.v1"
SCENARIO = "example.com/scenario"


@dataclass
class Bundle:
    """`files` adds files to the image, or with None removes them."""

    csv: dict
    manifests: tuple
    channels: tuple = ("stable",)
    properties: tuple = ()
    files: dict = field(default_factory=dict)


def state(obj, type_):
    found = condition(obj, type_)
    return found.get("status"), found.get("reason"), found.get("message")


def is_current(obj):
    return condition(obj, v1.PROGRESSING).get("observedGeneration") == obj["metadata"]["generation"]


class World(v0.World):
    """Its extension and its first catalog have the package's name.

    The extension selects only this scenario's catalogs, since any broken one would fail it.
    """

    def __init__(self, client, registry, suffix=None):
        super().__init__(client, suffix=suffix)
        self.registry = registry
        self._pushes = 0

    async def _clean_up(self):
        for kind in (v1.CLUSTER_EXTENSION, v1.CLUSTER_CATALOG):
            for obj in await self.client.list(kind, labels={SCENARIO: self.id}):
                await self.client.delete(kind, name_of(obj))
        await super()._clean_up()

    # Building

    def bundle(
        self, version="1.0.0", *manifests, channels=("stable",), properties=(), files=None, **spec
    ):
        """Its CSV owns the CRDs among the manifests, unless `owns` names others."""
        spec.setdefault("owns", list(filter(kinds.CRD.matches, manifests)))
        csv = self.csv(version, **spec)
        # A kubelet without cgroups can crash on a pod with requests that is deleted as it starts.
        del deployments(csv)[0]["spec"]["template"]["spec"]["containers"][0]["resources"]
        return Bundle(csv, manifests, channels, properties, files or {})

    def chain(self, *versions):
        """Bundles of which each replaces the one before it."""
        pairs = zip(versions, (None, *versions), strict=False)
        return [self.bundle(version, replaces=previous) for version, previous in pairs]

    def image(self, version="1.0.0"):
        return f"{self.registry}/{self.package}/bundle:{version.replace('+', '_')}"

    def webhook(self, type_="ValidatingAdmissionWebhook", **fields):
        rule = {"apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["widgets"]}
        return {
            "type": type_,
            "generateName": f"{type_.lower()}.{self.api_group}",
            "deploymentName": self.operator,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "containerPort": 443,
            "targetPort": 9443,
            "webhookPath": "/check",
            "rules": [rule | {"apiGroups": [self.api_group]}],
            **fields,
        }

    def about(self, version="1.0.0"):
        """How every error after resolution starts."""
        return f'error for resolved bundle "{self.name(version)}" with version "{version}": '

    # Writing

    async def push(self, name, files, labels=None):
        """Returns the image's name with its digest."""
        folders = sorted({path.partition("/")[0] for path in files} | {"manifests"})
        nested = sorted({path.rpartition("/")[0] for path in files} - set(folders))
        members = [
            *map(images.folder, folders + nested),
            *(images.file(*it) for it in files.items()),
        ]
        manifest, blobs = images.Image([images.tar(*members)], {"Labels": labels}).parts()
        reference = Reference.parse(name)
        async with Registries(INSECURE) as registries:
            for blob, content in blobs:
                await registries.put_blob(reference, blob, content)
            await registries.put_manifest(reference, manifest)
        return str(reference.pinned(manifest.digest))

    async def push_bundle(self, bundle):
        annotations = {"operators.operatorframework.io.bundle.package.v1": self.package}
        objects = enumerate((bundle.csv, *bundle.manifests))
        files = {f"manifests/{number}.json": json.dumps(obj) for number, obj in objects}
        files["metadata/annotations.yaml"] = json.dumps({"annotations": annotations})
        files = {name: text for name, text in (files | bundle.files).items() if text is not None}
        await self.push(self.image(bundle.csv["spec"]["version"]), files)

    async def push_catalog(self, *bundles, extra=(), labels=None):
        """Push the bundles and a catalog of them. Returns the catalog's name by tag and digest."""
        blobs, channels = [], {}
        for bundle in bundles:
            await self.push_bundle(bundle)
            blob, csv = v0.bundle(bundle.csv, properties=bundle.properties)
            listed = [it for it in blob["properties"] if it["type"] != "olm.bundle.object"]
            blobs.append(blob | {"image": self.image(csv["spec"]["version"]), "properties": listed})
            _, channel, _ = v0.blobs((blob, csv))
            for name in bundle.channels:
                channels.setdefault(name, []).extend(channel["entries"])
        blobs.append({"schema": "olm.package", "name": self.package, "defaultChannel": "stable"})
        blobs += (
            {"schema": "olm.channel", "package": self.package, "name": name, "entries": entries}
            for name, entries in channels.items()
        )
        self._pushes += 1
        tag = f"{self.registry}/{self.package}/catalog:{self._pushes}"
        files = {"configs/catalog.json": "\n".join(map(json.dumps, [*blobs, *extra]))}
        labels = {CONFIGS_LABEL: "/configs"} if labels is None else labels
        return tag, await self.push(tag, files, labels)

    async def catalog(self, image, name=None, **spec):
        spec["source"] = {"type": "Image", "image": {"ref": image}}
        await self._put_own(v1.CLUSTER_CATALOG, name, spec)

    async def publish(self, *bundles, extra=(), name=None, **spec):
        """Serve a catalog, in place of any earlier one of that name."""
        tag, _ = await self.push_catalog(*bundles, extra=extra)
        await self.catalog(tag, name, **spec)
        return await self.progress(v1.CLUSTER_CATALOG, name, v1.SUCCEEDED)

    async def ask(self, name=None, *, namespace=None, install=None, **wanted):
        """Apply the extension. `wanted` are fields of its `spec.source.catalog`."""
        catalog = {"packageName": self.package, "selector": {"matchLabels": {SCENARIO: self.id}}}
        source = {"sourceType": "Catalog", "catalog": catalog | wanted}
        spec = {"namespace": namespace or self.namespace, "source": source}
        await self._put_own(
            v1.CLUSTER_EXTENSION, name, spec | ({"install": install} if install else {})
        )

    async def offer(self, *bundles, **wanted):
        await self.publish(*bundles or [self.bundle()])
        await self.ask(**wanted)

    async def install(self, *bundles):
        """Install the first of the bundles, and stay at it."""
        version = bundles[0].csv["spec"]["version"]
        await self.offer(*bundles, version=version)
        return await self.reaches(version)

    async def _put_own(self, kind, name, spec):
        metadata = {"labels": {SCENARIO: self.id}}
        await self.client.apply(kind.new(name or self.package, metadata=metadata, spec=spec))

    # Reading

    async def progress(self, kind, name, reason, check=bool):
        """The object, once Progressing has this reason for its present spec."""

        def holds(obj):
            return is_current(obj) and state(obj, v1.PROGRESSING)[1] == reason and check(obj)

        return await self.until(kind, name or self.package, holds)

    async def reaches(self, version, name=None):
        def check(extension):
            return v1.installed_version(extension) == version

        return await self.progress(v1.CLUSTER_EXTENSION, name, v1.SUCCEEDED, check)

    async def retries(self, message, *, kind=v1.CLUSTER_EXTENSION, name=None):
        """The object, once it retries with this message. `...` in it stands for any text."""

        def check(obj):
            status, _, text = state(obj, v1.PROGRESSING)
            return status == "True" and _matches(message, text)

        return await self.progress(kind, name, v1.RETRYING, check)


def _matches(pattern, text):
    return re.fullmatch(".*".join(map(re.escape, pattern.split("..."))), text, re.DOTALL)
