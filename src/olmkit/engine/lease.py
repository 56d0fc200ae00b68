"""The Lease that keeps two engines from serving one cluster."""

import asyncio
import os
import secrets
import socket
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic

from olmkit import events
from olmkit.engine.setup import GLOBAL_NAMESPACE
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError, ConflictError
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Object, dig

NAME = "olmkit-engine"


class Lease:
    """Clocks are never compared: a Lease has lapsed when it was seen unchanged for its duration."""

    def __init__(self, client: Client, seconds: int = 15) -> None:
        self._client = client.using(patience=seconds / 3)
        self._seconds = seconds
        self._holder = f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(4)}"

    async def acquire(self) -> None:
        """Take over from a holder that has died. One that is alive is an error."""
        selection = Selection.named(kinds.LEASE, NAME, GLOBAL_NAMESPACE)
        async with watching(self._client, selection) as view:
            seen = view.get(kinds.LEASE, NAME, GLOBAL_NAMESPACE)
            if holder := dig(seen, "spec", "holderIdentity"):
                with (
                    events.task(f"Checking whether the engine of {holder} still runs"),
                    suppress(TimeoutError),
                ):
                    async with asyncio.timeout(
                        dig(seen, "spec", "leaseDurationSeconds", default=0)
                    ):
                        await view.until(lambda: view.all() != [seen])
                    seen = view.get(kinds.LEASE, NAME, GLOBAL_NAMESPACE)
                    if dig(seen, "spec", "holderIdentity"):
                        raise _taken(seen)
        try:
            await self._write(seen, self._holder)
        except ConflictError:
            lease, ours = await self._read()
            if not ours:
                raise _taken(lease) from None

    async def keep(self) -> None:
        """Renew it until cancelled. It raises before anyone else could take the Lease as lapsed."""
        renewed = monotonic()
        while True:
            await asyncio.sleep(self._seconds / 5)
            began = monotonic()
            try:
                async with asyncio.timeout(renewed + self._seconds * 0.8 - began):
                    lease, ours = await self._read()
                    if lease and not ours:
                        raise _taken(lease)
                    await self._write(lease, self._holder)
                renewed = began
            except TimeoutError:
                raise OlmkitError(
                    "lost the engine's Lease: the cluster did not answer in time"
                ) from None
            except ClusterError:
                continue

    async def release(self) -> None:
        with suppress(ClusterError):  # it lapses anyway
            lease, ours = await self._read()
            if ours:
                await self._write(lease, None)

    async def _read(self) -> tuple[Object | None, bool]:
        lease = await self._client.get(kinds.LEASE, NAME, GLOBAL_NAMESPACE)
        return lease, dig(lease, "spec", "holderIdentity") == self._holder

    async def _write(self, seen: Object | None, holder: str | None) -> None:
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": self._seconds,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        if seen:
            await self._client.update(seen | {"spec": spec})
        else:
            await self._client.create(kinds.LEASE.new(NAME, GLOBAL_NAMESPACE, spec=spec))


def _taken(lease: Object | None) -> OlmkitError:
    holder = dig(lease, "spec", "holderIdentity", default="someone else")
    return OlmkitError(
        f"another engine serves this cluster: {holder} holds Lease {GLOBAL_NAMESPACE}/{NAME}"
    )
