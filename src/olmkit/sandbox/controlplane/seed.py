"""Kubernetes' default roles, carried from one sandbox's etcd to the next.

A new API server writes some 150 roles and bindings one at a time, and no controller runs until it
has. Finding them there, it only checks them. It still adds whatever is missing, so a seed that is
absent or cannot be used costs time and nothing else.
"""

from contextlib import suppress
from pathlib import Path

import aiohttp
import msgspec

from olmkit import cache, files
from olmkit.objects import Object
from olmkit.sandbox.controlplane import flags
from olmkit.sandbox.state import Sandbox

_DEFAULTS_LABEL = b"rbac-defaults"
_PREFIXES = (b"/registry/clusterrole", b"/registry/role")
_FAULTS = (OSError, aiohttp.ClientError, msgspec.DecodeError)


class _Entry(msgspec.Struct):
    key: bytes
    value: bytes


async def plant(box: Sandbox) -> None:
    """Put the cached entries in etcd, while the API server boots."""
    with suppress(*_FAULTS):
        if entries := _cached(box):
            await _call(box, "txn", {"success": [{"requestPut": entry} for entry in entries]})


async def harvest(box: Sandbox) -> None:
    """Cache the entries if need be. Call it before the controllers aggregate any rules."""
    if _cached(box):
        return
    with suppress(*_FAULTS):
        entries = []
        for prefix in _PREFIXES:
            found = await _call(box, "range", {"key": prefix, "range_end": prefix + b"\xff"})
            entries += msgspec.convert(found.get("kvs", []), list[_Entry])
        defaults = [entry for entry in entries if _DEFAULTS_LABEL in entry.value]
        files.write(_file(box), msgspec.json.encode(defaults))


def _file(box: Sandbox) -> Path:
    return cache.folder("seeds") / f"kubernetes-{box.kubernetes}.v1.json"


def _cached(box: Sandbox) -> list[_Entry]:
    with suppress(*_FAULTS):
        return msgspec.json.decode(_file(box).read_bytes(), type=list[_Entry])
    return []


async def _call(box: Sandbox, method: str, request: Object) -> Object:
    connector = aiohttp.UnixConnector(str(box.folder / flags.ETCD_SOCKET))
    async with (
        aiohttp.ClientSession(connector=connector) as session,
        session.post(f"http://etcd/v3/kv/{method}", data=msgspec.json.encode(request)) as reply,
    ):
        reply.raise_for_status()
        return msgspec.json.decode(await reply.read(), type=Object)
