"""How the API server reaches Services, which here have no containers behind them.

The API server is told that this is its HTTPS proxy. So webhook configurations, CRDs and
APIServices stay exactly as they would be on a real cluster, and no call leaves the machine.

A Service's `LOCAL_PORT` annotation sends its traffic to that port of 127.0.0.1 or, if its value is
`targetPort`, to the target port. The stub server answers for every other Service.
"""

import asyncio
import socket
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from olmkit import tasks
from olmkit.api.keys import LOCAL_PORT
from olmkit.engine.pki import KeyPair
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Object, annotations_of, dig, name_of, namespace_of

if TYPE_CHECKING:
    from olmkit.sandbox.network.stub_server import StubServer


class Network:
    def __init__(self, client: Client, authority: KeyPair, folder: Path) -> None:
        self._client = client
        self._authority = authority
        self._folder = folder
        self._stub_server: StubServer | None = None
        self._calls: set[asyncio.Task[None]] = set()

    async def serve(self, listener: socket.socket) -> None:
        """Take the API server's calls until cancelled."""
        with closing(await asyncio.start_server(self._accept, sock=listener)):
            try:
                await asyncio.Future()
            finally:
                await tasks.cancel(self._calls)
                if self._stub_server:
                    await self._stub_server.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        call = asyncio.create_task(self._connect(reader, writer))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            _, target, _ = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ", 2)
            host, port = target.rsplit(":", 1)
            try:
                far_reader, far_writer = await asyncio.open_connection(
                    "127.0.0.1", await self._local_port(host, int(port))
                )
            except (OlmkitError, OSError) as error:
                # The API server passes the reason on to whoever made the request.
                writer.write(f"HTTP/1.1 502 {' '.join(str(error).split())}\r\n\r\n".encode())
                return
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    async def _local_port(self, host: str, port: int) -> int:
        service = await self._service_at(host)
        if route := annotations_of(service).get(LOCAL_PORT):
            return await self._routed_port(service, port, route)
        if not self._stub_server:
            # Imported late, since most sandboxes never need a web server.
            from olmkit.sandbox.network.stub_server import StubServer

            self._stub_server = StubServer(self._client, self._authority, self._folder)
        return await self._stub_server.port_for(service)

    async def _service_at(self, host: str) -> Object:
        """Webhooks are called by the Service's name, and aggregated APIs by its address."""
        match host.split("."):
            case [name, namespace, "svc", *_]:
                if service := await self._client.get(kinds.SERVICE, name, namespace):
                    return service
                raise OlmkitError(f'service "{name}" not found')  # Kubernetes' own words
        for service in await self._client.list(kinds.SERVICE):
            if dig(service, "spec", "clusterIP") == host:
                return service
        raise OlmkitError(f"the sandbox runs no containers, and calls no other machine ({host})")

    async def _routed_port(self, service: Object, port: int, route: str) -> int:
        if route == "targetPort":
            targets = {item["port"]: item["targetPort"] for item in service["spec"]["ports"]}
            route = str(targets.get(port, port))
            if not route.isdecimal():
                route = await self._named_port(service, route)
        if not route.isdecimal() or not 0 < int(route) < 1 << 16:
            raise OlmkitError(f"{LOCAL_PORT} of Service {name_of(service)} names no port: {route}")
        return int(route)

    async def _named_port(self, service: Object, name: str) -> str:
        selector = dig(service, "spec", "selector")
        for pod in await self._client.list(kinds.POD, namespace_of(service), labels=selector):
            for port in (it for each in pod["spec"]["containers"] for it in each.get("ports", ())):
                if port.get("name") == name:
                    return str(port["containerPort"])
        return name


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with closing(sink), suppress(OSError):
        while chunk := await source.read(1 << 16):
            sink.write(chunk)
            await sink.drain()
