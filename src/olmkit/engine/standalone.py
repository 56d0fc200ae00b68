"""The engine as a process of its own, serving a cluster that has no OLM."""

import asyncio

from olmkit import events, tasks
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.engine.run import running
from olmkit.engine.v0.setup import GLOBAL_NAMESPACE, install_api
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import command
from olmkit.kube import kinds, lease
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, View, watching
from olmkit.objects import Object, dig, ref
from olmkit.oci.options import RegistryOptions

_OTHER_OLM = (
    Selection(kinds.DEPLOYMENT, labels="app in (olm-operator,catalog-operator)"),
    Selection.named(kinds.API_SERVICE, f"v1.{olm.PACKAGE_MANIFEST.group}"),
)


class Lease(lease.Lease):
    """Keeps two engines from serving one cluster."""

    def __init__(self, client: Client, seconds: int = 15) -> None:
        conflict = "another engine serves this cluster"
        super().__init__(
            client, keys.ENGINE_LEASE, GLOBAL_NAMESPACE, conflict=conflict, seconds=seconds
        )


async def serve(client: Client, registry: RegistryOptions, *, timeout: float) -> None:
    """Run until cancelled, or until another OLM appears. `timeout` bounds the start."""
    lock = Lease(client)
    async with watching(client, *_OTHER_OLM) as view:
        _refuse_other_olm(view)
        try:
            async with asyncio.timeout(timeout):
                await client.apply(kinds.NAMESPACE.new(GLOBAL_NAMESPACE))
                await lock.acquire()
        except TimeoutError:
            raise OlmkitError("timed out while waiting for the engine's Lease") from None
        try:
            await tasks.gather(
                lock.keep(), _watch_for_other_olm(view), _run(client, registry, timeout)
            )
        finally:
            await lock.release()


async def _run(client: Client, registry: RegistryOptions, timeout: float) -> None:
    try:
        with events.task("Installing OLM's API"):
            await asyncio.wait_for(install_api(client), timeout)
    except TimeoutError:
        raise OlmkitError("timed out while waiting for OLM's CRDs to be established") from None
    async with running(client, registry=registry):
        events.note(f"Serving {client.transport.address}. Press Ctrl-C to stop.")
        await asyncio.Future()


async def _watch_for_other_olm(view: View) -> None:
    async for _ in view.changes():
        _refuse_other_olm(view)


def _refuse_other_olm(view: View) -> None:
    """Two sets of controllers would undo each other's work."""
    if found := [obj for obj in view.all() if _is_active(obj)]:
        finding = Finding(
            "another-olm-running",
            "error",
            "this cluster has an OLM already, and the engine does not run beside one",
            object=ref(found[0]),
            evidence=[f"{ref(obj)} exists" for obj in found],
            fix=[
                "Use that OLM. A sandbox has the engine built in, unless it is --bare.",
                "To remove that OLM:",
                command("olmkit olm uninstall"),
            ],
        )
        raise OlmkitError.of(finding)


def _is_active(obj: Object) -> bool:
    return kinds.API_SERVICE.matches(obj) or dig(obj, "spec", "replicas") != 0
