"""A container's ports and probes, checked on the local process as a kubelet would check them."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import count
from math import inf
from time import monotonic
from typing import Literal, Self

import aiohttp
from grpclib.client import Channel
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError
from grpclib.health.v1.health_grpc import HealthStub
from grpclib.health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from yarl import URL

from olmkit import events, http
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.testing.local.environment import LOOPBACK

Purpose = Literal["startup", "liveness", "readiness"]

_MOST_REDIRECTS = 10


@dataclass(frozen=True, slots=True)
class Probe:
    purpose: Purpose
    spec: Object
    """As the API server stores it, with the defaults filled in."""
    port: int

    @classmethod
    def of(cls, container: Object, purpose: Purpose) -> Self | None:
        """None if the container has no such probe, or one that runs a command in its image."""
        spec = container.get(f"{purpose}Probe") or {}
        action = spec.get("httpGet") or spec.get("tcpSocket") or spec.get("grpc")
        port = port_number(action["port"], container) if action else None
        return cls(purpose, spec, port) if port else None

    async def complaint(self) -> str | None:
        """Probe once, and say what is wrong, if anything."""
        target, seconds = f"port {self.port}", self.spec["timeoutSeconds"]
        if action := self.spec.get("httpGet"):
            path = action["path"].removeprefix("/")
            target = f"{action['scheme'].lower()}://{LOOPBACK}:{self.port}/{path}"
        if not await listens(self.port):
            return f"nothing listens at {target}"
        with suppress(OSError, aiohttp.ClientError, ProtocolError, StreamTerminatedError):
            async with asyncio.timeout(seconds):
                answer = await (self._get(URL(target)) if action else self._check_health())
                return answer and f"{target} answers {answer}"
        return f"{target} gives no valid answer within {seconds}s"

    async def _get(self, url: URL) -> str | None:
        """Like a kubelet, this trusts any certificate, and follows redirects on the same host."""
        headers = [(it["name"], it["value"]) for it in self.spec["httpGet"].get("httpHeaders", ())]
        async with aiohttp.ClientSession(headers=headers) as session:
            for _ in range(_MOST_REDIRECTS):
                async with session.get(url, ssl=False, allow_redirects=False) as reply:
                    location = reply.headers.get("Location") if 300 <= reply.status < 400 else None
                    if not location or (url := url.join(URL(location))).host != LOOPBACK:
                        return None if reply.status < 400 else str(reply.status)
        return "with too many redirects"

    async def _check_health(self) -> str | None:
        if "grpc" not in self.spec:
            return None  # a TCP probe asks only for a connection
        request = HealthCheckRequest(service=self.spec["grpc"].get("service") or "")
        try:
            async with Channel(LOOPBACK, self.port) as channel:
                status = (await HealthStub(channel).Check(request)).status
        except GRPCError as error:
            return error.status.name
        name: str = HealthCheckResponse.ServingStatus.Name(status)
        return None if name == "SERVING" else name


async def until_restart(container: Object) -> str:
    """Probe a container that has just started. Return when a kubelet would kill it, with why."""
    started = monotonic()
    for probe in filter(None, (Probe.of(container, "startup"), Probe.of(container, "liveness"))):
        delay, period = probe.spec.get("initialDelaySeconds", 0), probe.spec["periodSeconds"]
        first, failures = max(started + delay, monotonic()), 0
        for turn in count():
            await asyncio.sleep(first + turn * period - monotonic())
            complaint = await probe.complaint()
            if not complaint and probe.purpose == "startup":
                break
            failures = failures + 1 if complaint else 0
            if failures >= probe.spec["failureThreshold"]:
                return f"the {probe.purpose} probe fails: {complaint}"
    return await asyncio.Future[str]()


async def unhealthy(container: Object) -> str | None:
    """What the startup or the liveness probe would complain of now."""
    for probe in filter(None, (Probe.of(container, "startup"), Probe.of(container, "liveness"))):
        if complaint := await probe.complaint():
            return f"the {probe.purpose} probe fails: {complaint}"
    return None


def port_number(port: int | str, container: Object) -> int | None:
    """A port, which may be given by its name in the container."""
    named = {item.get("name"): item["containerPort"] for item in container.get("ports") or ()}
    return port if isinstance(port, int) else named.get(port)


@asynccontextmanager
async def reserve_ports(ports: Iterable[int], task: events.Task) -> AsyncIterator[None]:
    """Reserve these TCP ports for the block, once no other run on this machine uses them.

    The UDP port of the same number is the lock: it has exactly the port's scope, across users and
    processes, and the kernel frees it however its holder ends. Sorting prevents deadlock.
    """
    with ExitStack() as stack:
        for port in sorted(set(ports)):
            lock = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            backoff = http.Backoff(inf, longest=0.25)
            while not _take(lock, port):
                task.waiting(f"another run is using port {port}")
                await backoff.pause()
        yield


def _take(lock: socket.socket, port: int) -> bool:
    try:
        lock.bind((LOOPBACK, port))
    except OSError as error:
        return error.errno != errno.EADDRINUSE  # a privileged port is closed to the operator too
    return True


async def require_free_ports(ports: Iterable[int]) -> None:
    """Another program on one of these ports would answer in the operator's place."""
    for port in ports:
        if await listens(port):
            message = f"the operator needs port {port}, on which another program is listening"
            remedy = "Stop that program, or change the port in the CSV."
            raise OlmkitError.of(Finding("port-in-use", "error", message, fix=remedy))


async def listens(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
    except OSError:
        return False
    writer.close()
    return True
