"""How the API server reaches Services, pods and the kubelet.

The API server is told that this is its proxy. So webhook configurations, CRDs and APIServices stay
exactly as they would be on a real cluster, and no call leaves the machine.

A Service's `LOCAL_PORT` annotation sends its traffic to that port of 127.0.0.1 or, if its value is
`targetPort`, to the target port. Any other Service is answered by its pods if they are real, and
otherwise by the stub server.
"""

import asyncio
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing, closing, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography import x509

from olmkit.api.keys import LOCAL_PORT
from olmkit.engine.pki import KeyPair, dns_names
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Object, annotations_of, dig, name_of, namespace_of
from olmkit.sandbox.network import addresses
from olmkit.sandbox.network.relay import Calls, Streams, join

if TYPE_CHECKING:
    from olmkit.sandbox.network.services import Services
    from olmkit.sandbox.network.stub_server import StubServer

_LOOPBACK = "127.0.0.1"


async def route_to_stubs(
    listener: socket.socket, client: Client, authority: KeyPair, folder: Path
) -> None:
    """Take the calls of an API server whose pods are simulated, until cancelled."""
    stub_server: StubServer | None = None

    async def connect(host: str, port: int) -> Streams:
        nonlocal stub_server
        if not (service := await _service_at(client, host)):
            raise OlmkitError(
                f"the sandbox runs no containers, and calls no other machine ({host})"
            )
        if not (local_port := await _local_port(client, service, port)):
            if not stub_server:
                # Imported late, since most sandboxes never need a web server.
                from olmkit.sandbox.network.stub_server import StubServer

                stub_server = StubServer(client, authority, folder)
            local_port = await stub_server.port_for(service)
        return await asyncio.open_connection(_LOOPBACK, local_port)

    try:
        await _proxy(listener, connect)
    finally:
        if stub_server:
            await stub_server.close()


async def route_to_pods(listener: socket.socket, client: Client, services: "Services") -> None:
    """Take the calls of an API server whose pods are real, until cancelled."""

    async def connect(host: str, port: int) -> Streams:
        if host == _LOOPBACK:  # as for the built-in OLM's package server
            listed = await client.list(kinds.SERVICE)
            aliases = [it for it in listed if dig(it, "spec", "externalName") == host]
            return await _open_if_certified(port, aliases)
        if _is_pod_address(host):
            return await services.connect(host, port)
        if not (service := await _service_at(client, host)):
            raise OlmkitError(f"the sandbox's API server calls no other machine ({host})")
        if local_port := await _local_port(client, service, port):
            return await _open_if_certified(local_port, [service])
        if dig(service, "spec", "clusterIP") in (None, "None"):
            raise OlmkitError(f'service "{name_of(service)}" has no cluster IP')
        return await services.connect(service["spec"]["clusterIP"], port)

    await _proxy(listener, connect)


async def _proxy(
    listener: socket.socket, connect: Callable[[str, int], Awaitable[Streams]]
) -> None:
    """Answer HTTP's CONNECT. The API server passes a refusal's reason on to its own caller."""

    async def serve(near: Streams) -> None:
        reader, writer = near
        with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            _, target, _ = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ", 2)
            host, port = target.rsplit(":", 1)
            try:
                far = await connect(host, int(port))
            except (OlmkitError, OSError) as error:
                reason = " ".join(str(error).split())
                if (
                    isinstance(error, OSError) and error.errno
                ):  # in Go's words, as on a real cluster
                    reason = f"dial tcp {target}: connect: {os.strerror(error.errno).lower()}"
                writer.write(f"HTTP/1.1 502 {reason}\r\n\r\n".encode())
                return
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await join(near, far)

    async with aclosing(Calls()) as calls:
        await calls.accept(listener, serve)


async def _open_if_certified(port: int, services: Iterable[Object]) -> Streams:
    """Connect to a local process, if it shows a certificate for one of these Services.

    Pods can write Services and webhooks. Without this check, they could have the API server call
    any of the user's ports. The refusal does not tell whether anything listens.
    """
    names = {f"{name_of(it)}.{namespace_of(it)}.svc" for it in services}
    if names.intersection(await _certified_names(port)) - {"kubernetes.default.svc"}:
        return await asyncio.open_connection(_LOOPBACK, port)
    raise OlmkitError(
        f"nothing on port {port} of {_LOOPBACK} has a certificate for a Service that leads there"
    )


async def _certified_names(port: int) -> list[str]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # the API server checks the issuer
    try:
        _, writer = await asyncio.open_connection(
            _LOOPBACK, port, ssl=tls, ssl_handshake_timeout=10
        )
        with closing(writer):
            shown = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        return dns_names(x509.load_der_x509_certificate(shown))
    except (OSError, ValueError):
        return []


def _is_pod_address(host: str) -> bool:
    try:
        return ip_address(host) in addresses.POD_RANGE
    except ValueError:
        return False


async def _service_at(client: Client, host: str) -> Object | None:
    """The API server calls a Service by its name or by its address."""
    match host.split("."):
        case [name, namespace, "svc", *_]:
            if service := await client.get(kinds.SERVICE, name, namespace):
                return service
            raise OlmkitError(f'service "{name}" not found')  # Kubernetes' own words
    services = await client.list(kinds.SERVICE)
    return next((it for it in services if dig(it, "spec", "clusterIP") == host), None)


async def _local_port(client: Client, service: Object, port: int) -> int | None:
    """Where `LOCAL_PORT` sends the calls to this port of the Service."""
    if not (route := annotations_of(service).get(LOCAL_PORT)):
        return None
    if route == "targetPort":
        targets = {item["port"]: item["targetPort"] for item in service["spec"]["ports"]}
        route = str(targets.get(port, port))
        if not route.isdecimal():
            route = await _named_port(client, service, route)
    if not route.isdecimal() or not 0 < int(route) < 1 << 16:
        raise OlmkitError(f"{LOCAL_PORT} of Service {name_of(service)} names no port: {route}")
    return int(route)


async def _named_port(client: Client, service: Object, name: str) -> str:
    selector = dig(service, "spec", "selector")
    for pod in await client.list(kinds.POD, namespace_of(service), labels=selector):
        for port in (it for each in pod["spec"]["containers"] for it in each.get("ports", ())):
            if port.get("name") == name:
                return str(port["containerPort"])
    return name
