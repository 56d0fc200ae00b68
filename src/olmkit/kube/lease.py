"""A Lease that one process at a time holds."""

import asyncio
import os
import secrets
import socket
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic
from typing import NoReturn

from olmkit import events
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ClusterError
from olmkit.kube.watch import Selection, View, watching
from olmkit.objects import Object, annotations_of, dig

_PURPOSE = "olmkit.purpose"


class LeaseHeldError(OlmkitError):
    """Another process holds the Lease, and is alive."""


class Lease:
    """A Lease expires once it was seen unchanged for its duration, so clock skew is harmless."""

    def __init__(
        self, client: Client, name: str, namespace: str, *, conflict: str, seconds: int = 15
    ) -> None:
        """`conflict` starts the error message for when another process holds the Lease."""
        self.purpose = ""
        """What the holder is doing, for processes that wait. The next renewal publishes it."""
        self._client = client.using(retry_timeout=seconds / 3)
        self._address = kinds.LEASE, name, namespace
        self._conflict = conflict
        self._seconds = seconds
        self._announced = ""
        self._identity = f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(4)}"

    async def acquire(self, wait: float = 0) -> None:
        """Take over from a holder that has died, and wait `wait` seconds for one that is alive."""
        give_up = monotonic() + wait
        async with watching(self._client, Selection.named(*self._address)) as view:
            while not await self._take(view):
                seen = view.get(*self._address)
                if _holder(seen) and monotonic() >= give_up:
                    raise self._held(seen)

    async def keep(self) -> NoReturn:
        """Renew it until cancelled. It raises before anyone else could take it as expired."""
        renewed = monotonic()
        while True:
            await asyncio.sleep(self._seconds / 5)
            began = monotonic()
            try:
                async with asyncio.timeout(renewed + self._seconds * 0.8 - began):
                    lease, ours = await self._read()
                    if lease and not ours:
                        raise self._held(lease)
                    await self._write(lease, self._identity)
                renewed = began
            except TimeoutError:
                raise OlmkitError(f"lost {self}: the cluster did not answer in time") from None
            except ClusterError:
                continue

    async def release(self, *, delete: bool = False) -> None:
        with suppress(ClusterError):  # it expires anyway
            lease, ours = await self._read()
            if ours and delete:
                await self._client.delete(*self._address, uid=dig(lease, "metadata", "uid"))
            elif ours:
                await self._write(lease, None)

    def __str__(self) -> str:
        _, name, namespace = self._address
        return f"Lease {namespace}/{name}"

    async def _take(self, view: View) -> bool:
        """Take the Lease if it is free or expires. Otherwise return once it has changed."""
        seen = view.get(*self._address)

        def has_changed() -> bool:
            return view.get(*self._address) != seen

        if _holder(seen):
            if (text := f"Waiting for {self}, which {_describe(seen)} holds") != self._announced:
                self._announced = text
                events.note(text)
            duration = dig(seen, "spec", "leaseDurationSeconds", default=0)
            if await view.until(has_changed, timeout=duration):
                return False
        try:
            await self._write(seen, self._identity)
        except ApiError as error:
            if error.status != 409 and not (seen and error.status == 404):
                raise
            if not (await self._read())[1]:  # else only the answer to our write was lost
                # Another process may have taken and deleted it before the watch showed that.
                await view.until(has_changed, timeout=self._seconds / 5)
                return False
        return True

    async def _read(self) -> tuple[Object | None, bool]:
        lease = await self._client.get(*self._address)
        return lease, _holder(lease) == self._identity

    async def _write(self, seen: Object | None, holder: str | None) -> None:
        _, name, namespace = self._address
        lease = seen or kinds.LEASE.new(name, namespace)
        annotations = annotations_of(lease) | {_PURPOSE: self.purpose}
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": self._seconds,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        changed = {"metadata": lease["metadata"] | {"annotations": annotations}, "spec": spec}
        await (self._client.update if seen else self._client.create)(lease | changed)

    def _held(self, lease: Object | None) -> LeaseHeldError:
        return LeaseHeldError(f"{self._conflict}: {_describe(lease)} holds {self}")


def _holder(lease: Object | None) -> str:
    return str(dig(lease, "spec", "holderIdentity", default=""))


def _describe(lease: Object | None) -> str:
    holder, purpose = _holder(lease) or "someone else", annotations_of(lease or {}).get(_PURPOSE)
    return f"{purpose} ({holder})" if purpose else holder
