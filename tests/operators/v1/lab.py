"""The lab of the tests for v0, with OLM v1's commands and catalogs."""

from olmkit.api import v1
from olmkit.bundle.image import push_bundle
from olmkit.bundle.load import load_bundle
from olmkit.catalog import configmaps
from olmkit.catalog.image import push_catalog
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import channel_blob, package_blob, render_bundle
from olmkit.kube import kinds, prune
from olmkit.objects import annotations_of, name_of
from olmkit.oci.options import RegistryOptions
from olmkit.operators.v1 import packages, run, upgrade
from olmkit.operators.v1.cleanup import cleanup
from olmkit.operators.v1.held import HELD
from olmkit.operators.v1.publishing import Push
from tests.operators import lab

_KINDS = (
    *(*v1.KINDS, kinds.CRD, kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING),
    *(kinds.VALIDATING_WEBHOOKS, kinds.DEPLOYMENT, kinds.SERVICE, kinds.SERVICE_ACCOUNT),
    *(kinds.SECRET, kinds.CONFIG_MAP, kinds.ROLE, kinds.ROLE_BINDING, v1.CERTIFICATE, v1.ISSUER),
)


class Lab(lab.Lab):
    repository = None
    """Where upstream pulls from. The built-in OLM needs none."""
    upgrade_package = staticmethod(upgrade.upgrade_package)
    preview_upgrade = staticmethod(upgrade.preview)

    @property
    def store(self):
        return f"store-{self.namespace}"

    @property
    def push_flags(self):
        return ["--push-to", self.repository] if self.repository else []

    def webhook(self, type_="ValidatingAdmissionWebhook", **fields):
        rule = {"apiGroups": [f"{self.package}.test"], "apiVersions": ["*"], "resources": ["gears"]}
        return {
            "type": type_,
            "generateName": f"{self.package}.webhook.test",
            "deploymentName": f"{self.package}-operator",
            "containerPort": 443,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "rules": [rule | {"operations": ["CREATE"]}],
            **fields,
        }

    async def run(self, path, client=None, operation=run.run_bundle, **options):
        push = Push(self.repository)
        return await self.call(operation, load_bundle(path), client=client, push=push, **options)

    async def upgrade(self, path, client=None, **options):
        return await self.run(path, client, run.upgrade_bundle, **options)

    async def install(self, client=None, **options):
        operation = packages.install_package
        return await self.call(
            operation, self.package, client=client, catalog=self.store, **options
        )

    async def cleanup(self, client=None, **options):
        return await self.call(cleanup, self.package, client=client, **options)

    async def publish(self, *paths):
        """Somebody else's catalog of these bundles, whose default channel is `stable`."""
        bundles = [load_bundle(path) for path in paths]
        blobs = [package_blob(self.package, "stable")]
        for channel in {name for bundle in bundles for name in bundle.channels}:
            entries = [it.entry for it in bundles if channel in it.channels]
            blobs.append(channel_blob(self.package, channel, entries))
        for bundle in bundles:
            tag = f"{self.repository}:{bundle.name}"
            image = await push_bundle(bundle, tag) if self.repository else ""
            blobs.append(render_bundle(bundle, image=str(image)))
        if self.repository:
            where = Catalog.of(blobs), RegistryOptions(), f"{self.repository}:{self.store}"
            image, marks = await push_catalog(*where, base="scratch", labels={}, overwrite=True), {}
        else:
            packed = configmaps.pack(blobs, self.store, v1.NAMESPACE)
            image, marks = "olmkit.invalid/store:1", {"annotations": packed.annotations}
            for part in packed.config_maps:
                await self.client.apply(part)
        spec = {"source": {"type": "Image", "image": {"ref": str(image)}}}
        await self.client.apply(v1.CLUSTER_CATALOG.new(self.store, metadata=marks, spec=spec))

    async def extension(self):
        return await self.get(v1.CLUSTER_EXTENSION, self.package)

    async def state(self):
        """The installed version, the version that is asked for, and whether it is held."""
        if not (extension := await self.extension()):
            return None
        asked = extension["spec"]["source"]["catalog"].get("version")
        return v1.installed_version(extension), asked, HELD in annotations_of(extension)

    async def widget(self, name="one"):
        address = {"apiVersion": f"{self.package}.test/v1", "kind": "Widget"}
        return await self.get(await self.client.kind_of(address), name)

    async def traces(self):
        """What is left of the operator in any namespace, found by name alone."""
        found = [it for kind in _KINDS for it in await self.client.list(kind, metadata_only=True)]
        return sorted(f"{it['kind']}/{name_of(it)}" for it in found if self.package in name_of(it))

    async def remove(self):
        await self.cleanup(delete_crds=True, delete_kept=True)
        await self.client.delete(v1.CLUSTER_CATALOG, self.store)
        crds = await self.client.list(kinds.CRD, metadata_only=True)
        await prune.delete(self.client, (it for it in crds if self.package in name_of(it)))


def schema(**fields):
    spec = {"type": "object", "properties": {name: {"type": it} for name, it in fields.items()}}
    return {"type": "object", "properties": {"spec": spec}}
