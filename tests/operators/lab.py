"""A namespace, a package of its own, and shorthands for what these tests do to them."""

import asyncio
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from olmkit.api import installplan
from olmkit.api import kinds as olm
from olmkit.api import subscription as subs
from olmkit.api.keys import NOT_A_COPY
from olmkit.bundle.load import load_bundle
from olmkit.catalog.render.blobs import channel_blob, package_blob, render_bundle
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import Scope
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.kube.watch import Selection, watching
from olmkit.objects import dig, name_of
from olmkit.operators.publish import serving
from olmkit.operators.publish.catalog_pod import PodOptions
from olmkit.operators.request import UpgradeRequest
from olmkit.operators.v0 import preview, run, state, upgrade
from olmkit.operators.v0.cleanup.remove import cleanup
from tests import builders
from tests.support import olmkit, olmkit_json

RETRY_SECONDS = 150


@dataclass
class Lab:
    client: Client
    kubeconfig: Path
    namespace: str
    folder: Path
    package: str = field(default_factory=lambda: f"w{secrets.token_hex(3)}")

    upgrade_package = staticmethod(upgrade.upgrade_package)
    preview_upgrade = staticmethod(preview.preview)

    def beside(self, *, package=None, namespace=None):
        """Another package in this namespace, or this package in another."""
        if namespace:
            return Lab(
                self.client, self.kubeconfig, namespace, self.folder, package or self.package
            )
        return Lab(self.client, self.kubeconfig, self.namespace, self.folder)

    def name(self, version):
        return f"{self.package}.v{version}"

    def crd(self, kind="Widget", **options):
        return builders.crd(kind, f"{self.package}.test", **options)

    def bundle(self, version, *extra, crds=None, metadata=None, **options):
        """Write a bundle's folder. `options` go to its CSV."""
        crds = [self.crd()] if crds is None else crds
        csv = builders.csv(self.package, version, owns=crds, **options)
        path = self.folder / f"{self.name(version)}-{secrets.token_hex(2)}"
        return builders.write_bundle(path, csv, *crds, *extra, **metadata or {})

    def cli(self, *arguments, **options):
        return olmkit_json(*arguments, *self._where(), **options)

    def cli_text(self, *arguments, **options):
        return olmkit(*arguments, *self._where(), **options)

    async def run(self, path, client=None, **options):
        return await self.call(run.run_bundle, load_bundle(path), client=client, **options)

    async def upgrade(self, path, client=None, **options):
        return await self.call(run.upgrade_bundle, load_bundle(path), client=client, **options)

    async def follow(self, client=None, *, seconds=RETRY_SECONDS, **flags):
        options = {"client": client, "seconds": seconds, "request": UpgradeRequest(**flags)}
        return await self.call(self.upgrade_package, self.package, **options)

    async def preview(self, client=None, **flags):
        request = UpgradeRequest(**flags)
        return await self.call(self.preview_upgrade, self.package, client=client, request=request)

    async def cleanup(self, client=None, **options):
        return await self.call(cleanup, self.package, client=client, **options)

    async def call(self, operation, subject, *, client=None, seconds=RETRY_SECONDS, **options):
        deadline = Deadline(seconds)
        return await operation(
            client or self.client, subject, self.namespace, deadline=deadline, **options
        )

    def push(self, images, path, tag):
        image = f"{images.registry.host}/{self.package}-bundle:{tag}"
        olmkit("bundle", "push", path, image, *images.flags)
        return image

    async def publish(self, *paths, catalog="store"):
        """Somebody else's catalog of these bundles, with their own edges and channels."""
        bundles = [load_bundle(path) for path in paths]
        blobs = [render_bundle(bundle) for bundle in bundles]
        for package in {bundle.package for bundle in bundles}:
            own = [it for it in bundles if it.package == package]
            blobs.append(package_blob(package, "stable"))
            for channel in {name for it in own for name in it.channels}:
                entries = [it.entry for it in own if channel in it.channels]
                blobs.append(channel_blob(package, channel, entries))
        namespace = await self.client.get(kinds.NAMESPACE, self.namespace)
        pod = PodOptions() if await serving.needs_pod(self.client) else None
        waiter = stalls.waiter(self.client, Scope(self.namespace), Deadline(RETRY_SECONDS))
        staged = await serving.stage(waiter, blobs, "staging", namespace, pod)
        annotations = staged.source["metadata"]["annotations"] if not pod else {}
        spec = {"sourceType": "grpc", "address": staged.first_address}
        source = olm.CATALOG_SOURCE.new(
            catalog, self.namespace, metadata={"annotations": annotations}, spec=spec
        )
        await self.client.apply(source)
        await self.until(
            olm.CATALOG_SOURCE,
            catalog,
            lambda live: (
                not readiness.pending(live)
                and dig(live, "status", "connectionState", "address") == staged.first_address
            ),
        )

    async def subscribe(self, version, *, approval="Automatic", catalog="store", group="theirs"):
        """Install as the console does: a hand-written OperatorGroup and Subscription."""
        targets = {"targetNamespaces": [self.namespace]}
        await self.client.apply(olm.OPERATOR_GROUP.new(group, self.namespace, spec=targets))
        spec = {
            "name": self.package,
            "channel": "stable",
            "source": catalog,
            "sourceNamespace": self.namespace,
            "startingCSV": self.name(version),
            "installPlanApproval": approval,
        }
        name = f"my-{self.package}"
        await self.client.apply(olm.SUBSCRIPTION.new(name, self.namespace, spec=spec))
        if approval == "Manual":
            plan = await self.waiting_plan(version)
            patch = {"spec": {"approved": True}}
            await self.client.patch(olm.INSTALL_PLAN, name_of(plan), self.namespace, patch=patch)
        await self.until(olm.CSV, self.name(version), lambda csv: not readiness.pending(csv))
        await self.until(olm.SUBSCRIPTION, name, subs.installed_csv)

    async def waiting_plan(self, version):
        def plan():
            waiting = state.Operator.among(view.all(), self.package, self.namespace).waiting_plan()
            return (
                waiting
                if waiting and self.name(version) in installplan.csv_names(waiting)
                else None
            )

        async with asyncio.timeout(RETRY_SECONDS):
            async with watching(self.client, *state.selections(self.namespace)) as view:
                await view.until(plan)
                return plan()

    async def until(self, kind, name, holds):
        selection = Selection.named(kind, name, self.namespace)
        async with asyncio.timeout(RETRY_SECONDS), watching(self.client, selection) as view:
            await view.until(lambda: any(map(holds, view.all())))

    async def operator(self):
        return await state.Operator.read(self.client, self.package, self.namespace)

    async def running(self):
        """The phase of each of the package's CSVs, by version."""
        csvs = (await self.operator()).csvs
        return {csv["spec"]["version"]: dig(csv, "status", "phase") for csv in csvs}

    async def get(self, kind, name):
        return await self.client.get(kind, name, self.namespace)

    async def names(self, kind):
        found = await self.client.list(kind, self.namespace, labels=NOT_A_COPY, metadata_only=True)
        return sorted(map(name_of, found))

    async def operand(self, name="one", finalizers=(), **fields):
        widget = {
            "apiVersion": f"{self.package}.test/v1",
            "kind": "Widget",
            "metadata": {"name": name, "namespace": self.namespace, "finalizers": [*finalizers]},
        }
        return await self.client.once_served(lambda: self.client.apply(widget | fields))

    async def traces(self):
        """What is left of the operator, found without the rules that cleanup has."""
        local = [olm.SUBSCRIPTION, olm.CSV, olm.CATALOG_SOURCE, olm.OPERATOR_GROUP]
        local += [kinds.DEPLOYMENT, kinds.SERVICE, kinds.SERVICE_ACCOUNT, kinds.CONFIG_MAP]
        local += [kinds.ROLE, kinds.ROLE_BINDING, kinds.NETWORK_POLICY, olm.INSTALL_PLAN]
        found = [f"{kind.name}/{name}" for kind in local for name in await self.names(kind)]
        for kind in (kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING, kinds.CRD):
            names = map(name_of, await self.client.list(kind, metadata_only=True))
            found += [f"{kind.name}/{name}" for name in names if self.package in name]
        return sorted(set(found) - {"ServiceAccount/default", "ConfigMap/kube-root-ca.crt"})

    def _where(self):
        return (
            "--kubeconfig",
            self.kubeconfig,
            "-n",
            self.namespace,
            "--timeout",
            f"{RETRY_SECONDS}s",
        )


def ids(result):
    """The ids of the findings in a JSON document, a result or an error."""
    if isinstance(result, dict):
        return [finding["id"] for finding in result["findings"]]
    return [finding.id for finding in result.findings]


def cluster_role(name):
    rules = [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]
    return kinds.CLUSTER_ROLE.new(name, rules=rules)


def bulky_schema(size):
    fields = {
        f"field{n}": {"type": "string", "description": "x" * 2000} for n in range(size // 2000)
    }
    return {"type": "object", "properties": fields, "x-kubernetes-preserve-unknown-fields": True}
