"""Where trials take place: a sandbox that starts in the background, or the user's cluster.

Importing this loads no HTTP client, so a sandbox can boot while the rest of olmkit loads.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from olmkit import sandbox
from olmkit.kube.config import load_config
from olmkit.sandbox.background import alongside
from olmkit.sandbox.detached import watch
from olmkit.testing.options import Options

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.kube.lease import Lease
    from olmkit.testing.results import Pods


@dataclass(frozen=True, slots=True)
class Cluster:
    client: "Client"
    kubernetes: str
    box: sandbox.Sandbox | None
    """None for the user's cluster."""
    pods: "Pods"
    """The user's cluster may be a sandbox too."""
    lease: "Lease | None"
    """What keeps other tests off the user's cluster."""


class Site:
    """One cluster, for one trial at a time. It starts at once, and `close` ends it.

    It lives in a task of its own, so that its death fails one step and not the whole command.
    """

    def __init__(self, options: Options, k8s_version: str | None) -> None:
        self.k8s_version = k8s_version
        self.keep = False
        """Whether a sandbox started under `--keep` has something worth keeping."""
        self._options = options
        # The client outlives a lost cluster, so that a step learns of the loss from `failure`.
        self._connections = AsyncExitStack()
        self._ready: asyncio.Future[Cluster] = asyncio.get_running_loop().create_future()
        self._life = asyncio.create_task(self._live())

    async def cluster(self) -> Cluster:
        either: list[asyncio.Future[Any]] = [self._ready, self._life]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._life.done():
            self._life.result()
        return self._ready.result()

    async def failure(self) -> None:
        """Raise when the site is lost."""
        await asyncio.shield(self._life)

    @property
    def is_lost(self) -> bool:
        return self._life.done()

    async def close(self) -> None:
        self._life.cancel()
        await asyncio.gather(self._life, return_exceptions=True)
        await self._connections.aclose()

    async def _live(self) -> None:
        options = self._options
        if "cluster" in options.skip:
            await asyncio.Future()
        async with AsyncExitStack() as stack:
            box = None if options.names_a_cluster else await stack.enter_async_context(self._box())
            config = box.config if box else load_config(options.kubeconfig, options.context)

            from olmkit.kube.client import Client
            from olmkit.sandbox.node.simulated import is_simulated
            from olmkit.testing.targets.lock import cluster_lock

            client = await self._connections.enter_async_context(Client(config))
            kubernetes = box.kubernetes if box else await client.version()
            pods: Pods = "simulated" if box or await is_simulated(client) else "real"
            lock = cluster_lock(client, "olmkit test", wait=options.timeout)
            lease = None if box else await stack.enter_async_context(lock)
            self._ready.set_result(Cluster(client, kubernetes, box, pods, lease))
            await asyncio.Future()

    @asynccontextmanager
    async def _box(self) -> AsyncIterator[sandbox.Sandbox]:
        options = self._options
        binaries, audit = options.binaries, bool(options.run)
        if not options.keep:
            # Only the operator's code, or an account given with --apply, can use aggregated roles.
            aggregate = bool(options.run or options.apply)
            async with sandbox.start(
                self.k8s_version,
                binaries=binaries,
                audit=audit,
                eager=True,
                aggregate_roles=aggregate,
            ) as box:
                yield box
            return
        name = f"test-{secrets.token_hex(2)}"
        try:
            box = await sandbox.up(name, self.k8s_version, binaries=binaries, audit=audit)
            async with alongside(watch(box)):
                yield box
        finally:
            if not self.keep:
                await sandbox.down(name)
