"""The engine as a process of its own, serving a cluster that has no OLM."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from olmkit import events, tasks
from olmkit.api import keys, v1
from olmkit.api import kinds as olm
from olmkit.engine.run import load
from olmkit.engine.v0.setup import GLOBAL_NAMESPACE
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import command
from olmkit.kube import kinds, lease
from olmkit.kube.client import Client
from olmkit.kube.errors import ConflictError
from olmkit.kube.watch import Selection, View, watching
from olmkit.objects import Object, dig, ref
from olmkit.oci.options import RegistryOptions

_NAMESPACES = {"v0": GLOBAL_NAMESPACE, "v1": v1.NAMESPACE}
_OTHER_OLM = {
    "v0": (
        Selection(kinds.DEPLOYMENT, labels="app in (olm-operator,catalog-operator)"),
        Selection.named(kinds.API_SERVICE, f"v1.{olm.PACKAGE_MANIFEST.group}"),
    ),
    "v1": (
        Selection(
            kinds.DEPLOYMENT, labels="app.kubernetes.io/name in (operator-controller,catalogd)"
        ),
    ),
}


class Lease(lease.Lease):
    """Keeps two engines from serving one cluster."""

    def __init__(self, client: Client, seconds: int = 15, generation: v1.Olm = "v0") -> None:
        conflict = "another engine serves this cluster"
        super().__init__(
            client, keys.ENGINE_LEASE, _NAMESPACES[generation], conflict=conflict, seconds=seconds
        )


async def serve(
    client: Client, registry: RegistryOptions, generations: Iterable[v1.Olm], *, timeout: float
) -> None:
    """Run until cancelled, or until another OLM of the same generation appears.

    `timeout` bounds the start.
    """
    await tasks.gather(*(_serve(client, registry, it, timeout) for it in sorted(set(generations))))


async def _serve(
    client: Client, registry: RegistryOptions, generation: v1.Olm, timeout: float
) -> None:
    lock = Lease(client, generation=generation)
    async with watching(client, *_OTHER_OLM[generation]) as view:
        _refuse_other_olm(view, generation)
        try:
            async with asyncio.timeout(timeout):
                with suppress(ConflictError):
                    await client.create(kinds.NAMESPACE.new(_NAMESPACES[generation]))
                await lock.acquire()
        except TimeoutError:
            raise OlmkitError("timed out while waiting for the engine's Lease") from None
        try:
            await tasks.gather(
                lock.keep(),
                _watch_for_other_olm(view, generation),
                _run(client, registry, generation, timeout),
            )
        finally:
            await lock.release()


async def _run(
    client: Client, registry: RegistryOptions, generation: v1.Olm, timeout: float
) -> None:
    engine = load(generation)
    try:
        with events.task("Installing OLM's API"):
            await asyncio.wait_for(engine.install_api(client), timeout)
    except TimeoutError:
        raise OlmkitError("timed out while waiting for OLM's CRDs to be established") from None
    async with engine.running(client, registry=registry):
        events.note(
            f"Serving {client.transport.address} as OLM {generation}. Press Ctrl-C to stop."
        )
        await asyncio.Future()


async def _watch_for_other_olm(view: View, generation: v1.Olm) -> None:
    async for _ in view.changes():
        _refuse_other_olm(view, generation)


def _refuse_other_olm(view: View, generation: v1.Olm) -> None:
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
                command("olmkit olm uninstall" + (" --olm v1" if generation == "v1" else "")),
            ],
        )
        raise OlmkitError.of(finding)


def _is_active(obj: Object) -> bool:
    return kinds.API_SERVICE.matches(obj) or dig(obj, "spec", "replicas") != 0
