"""Provoking faults on a cluster, with either OLM, and running what doctor prescribes."""

import asyncio
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from olmkit.api import kinds as olm
from olmkit.bundle.load import load_bundle
from olmkit.catalog.render.blobs import render_bundle
from olmkit.diagnosis import stalls
from olmkit.diagnosis.examine import examine
from olmkit.diagnosis.scope import Scope
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.kube.watch import Selection, watching
from olmkit.objects import dig
from olmkit.operators.publish import serving
from olmkit.operators.publish.catalog_pod import PodOptions
from tests import builders

RETRY_SECONDS = 180


def pod_of(csv):
    return csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"]


@dataclass
class Lab:
    """A namespace with an OperatorGroup, in which a test installs operators by hand."""

    client: Client
    namespace: str
    kubeconfig: Path
    folder: Path

    def crd(self, **options):
        return builders.crd(group=f"{self.namespace}.example.com", **options)

    async def group(self, name="group", targets=None):
        spec = {"targetNamespaces": targets or [self.namespace]}
        await self.client.apply(olm.OPERATOR_GROUP.new(name, self.namespace, spec=spec))

    async def publish(self, **channels):
        """Serve one package. A channel is a list of bundles, and a bundle a list of manifests."""
        blobs = {}
        for channel, bundles in channels.items():
            entries = []
            for csv, *others in bundles:
                name = csv["metadata"]["name"]
                folder = builders.write_bundle(self.folder / name, csv, *others)
                blobs[name] = render_bundle(load_bundle(folder))
                package = blobs[name]["package"]
                entries.append({"name": name, "replaces": csv["spec"].get("replaces", "")})
            blobs[channel] = {
                "schema": "olm.channel",
                "package": package,
                "name": channel,
                "entries": entries,
            }
        blobs[package] = {"schema": "olm.package", "name": package, "defaultChannel": channel}
        pod = PodOptions() if await serving.needs_pod(self.client) else None
        namespace = await self.client.get(kinds.NAMESPACE, self.namespace)
        waiter = stalls.waiter(self.client, Scope(self.namespace, package), Deadline(RETRY_SECONDS))
        staged = await serving.stage(waiter, blobs.values(), package, namespace, pod)
        async with serving.published(waiter, staged, name, lambda _: False):
            pass

    async def subscribe(self, package="widget", **spec):
        source = {"source": serving.source_name(package), "sourceNamespace": self.namespace}
        spec = {"name": package, "channel": "stable", **source, **spec}
        await self.client.apply(olm.SUBSCRIPTION.new(package, self.namespace, spec=spec))

    async def install(self, csv, *others, **spec):
        await self.publish(stable=[[csv, *others]])
        await self.subscribe(csv["metadata"]["name"].partition(".")[0], **spec)

    async def wait_for(self, name, timeout=RETRY_SECONDS):
        """The wait that commands use."""
        chain = (
            Selection(kind, self.namespace)
            for kind in (olm.SUBSCRIPTION, olm.INSTALL_PLAN, olm.CSV)
        )
        async with watching(self.client, *chain) as view:

            def pending(view):
                phase = dig(view.get(olm.CSV, name, self.namespace), "status", "phase")
                return None if phase == "Succeeded" else f"{name} is {phase or 'absent'}"

            scope = Scope(self.namespace, name.partition(".")[0])
            await stalls.waiter(self.client, scope, Deadline(timeout)).until(view, pending)

    async def diagnosis(self, done):
        """The first report for which `done` holds, given the report and its errors and warnings."""
        deadline = Deadline(RETRY_SECONDS)
        while True:
            report = await examine(self.client, Scope(self.namespace))
            causes = [item for item in report.findings if item.severity != "info"]
            if done(report, causes):
                return causes
            assert deadline.remaining, report.findings
            await asyncio.sleep(0.5)

    async def only_cause(self, id_, saying=""):
        def done(_, causes):
            return [item.id for item in causes] == [id_] and saying in causes[0].message

        return (await self.diagnosis(done))[0]

    async def running(self, *names):
        """Wait until doctor finds nothing, and exactly these CSVs run."""

        def done(report, causes):
            chains = (node.object for tree in report.trees for node in tree.children)
            found = {name.rpartition("/")[2] for name in chains if name.startswith(olm.CSV.name)}
            return (
                not causes and found == set(names) and all(tree.is_healthy for tree in report.trees)
            )

        await self.diagnosis(done)

    async def paste(self, remedy):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"KUBECONFIG": str(self.kubeconfig), "PATH": path}
        command = ["bash", "-e", "-c", remedy]
        done = await asyncio.to_thread(
            subprocess.run, command, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{remedy}\n{done.stderr}"
