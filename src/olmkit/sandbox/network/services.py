"""Services for real pods. This stands in for kube-proxy, which needs iptables or nft on the node.

Every cluster IP is an address of the router. A Service's port is open there while it has a ready
endpoint, and each connection is passed on to one. So a pod sees the router as its caller.
"""

import asyncio
import errno
import os
import random
import socket
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from olmkit.kube import kinds
from olmkit.kube.watch import Selection, View
from olmkit.objects import Kind, Object, dig, labels_of, name_of, namespace_of
from olmkit.sandbox.network import addresses
from olmkit.sandbox.network.relay import Address, Calls, Streams
from olmkit.sandbox.node.namespaces import Namespaces

ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
WATCHED = Selection(kinds.SERVICE), Selection(ENDPOINT_SLICE)
_SERVICE_NAME = "kubernetes.io/service-name"
_SOCKET_TYPES = {"TCP": socket.SOCK_STREAM, "UDP": socket.SOCK_DGRAM}
_CATCH_UP_SECONDS = 1


class Port(NamedTuple):
    host: str
    number: int
    protocol: str = "TCP"


@dataclass(frozen=True, slots=True)
class Route:
    """Where the traffic to a Service's port goes."""

    ready: list[Address] = field(default_factory=list)
    has_unready: bool = False
    is_sticky: bool = False

    def choose(self, caller: str) -> Address:
        if not self.ready:
            raise ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
        if self.is_sticky:
            return max(self.ready, key=lambda it: zlib.crc32(f"{caller}{it}".encode()))
        return random.choice(self.ready)


class Services:
    """`view` must watch `WATCHED`."""

    def __init__(self, view: View, namespaces: Namespaces, calls: Calls) -> None:
        self._view = view
        self._namespaces = namespaces
        self._calls = calls
        self._routes: dict[Port, Route] = {}
        self._local_ports: dict[Address, int] = {}

    async def run(self) -> None:
        """Keep open the ports that have a ready endpoint, until cancelled."""
        listening: dict[Port, asyncio.Task[None]] = {}
        async for _ in self._view.changes():
            self._routes = self._current_routes()
            served = {port for port, route in self._routes.items() if route.ready}
            for port in listening.keys() - served:
                listening.pop(port).cancel()
            for port in served - listening.keys():
                listening[port] = self._calls.start(self._serve(port))

    def expose(self, local_port: int, listener: socket.socket) -> Address:
        """Let pods reach a port of 127.0.0.1, through this listener on the router."""
        address: Address = listener.getsockname()
        self._local_ports[address] = local_port
        self._calls.start(self._calls.forward(listener, lambda _: self._open(address)))
        return address

    async def connect(self, host: str, number: int) -> Streams:
        """Connect from the router to a Service, a pod or the node."""
        port = Port(host, number)

        def is_starting() -> bool:
            route = self._current_routes().get(port, Route())
            return route.has_unready and not route.ready

        # Whoever has just seen a pod become ready may call before its endpoint is written.
        await self._view.until(lambda: not is_starting(), timeout=_CATCH_UP_SECONDS)
        route = self._current_routes().get(port)
        return await self._open(route.choose("") if route else (host, number))

    def _current_routes(self) -> dict[Port, Route]:
        return routes(self._view.all(kinds.SERVICE), self._view.all(ENDPOINT_SLICE))

    async def _serve(self, port: Port) -> None:
        def choose(caller: str) -> Address:
            return self._routes.get(port, Route()).choose(caller)

        async def connect(caller: str) -> Streams:
            return await self._open(choose(caller))

        def connect_datagrams(caller: str) -> socket.socket:
            endpoint, far = choose(caller), self._namespaces.socket(socket.SOCK_DGRAM)
            far.connect(endpoint)
            return far

        kind = _SOCKET_TYPES[port.protocol]
        # A pod with hostNetwork may have taken a node port.
        with suppress(OSError), self._namespaces.listen(port.host, port.number, kind) as listener:
            if kind == socket.SOCK_STREAM:
                await self._calls.forward(listener, connect)
            else:
                await self._calls.forward_datagrams(listener, connect_datagrams)

    async def _open(self, address: Address) -> Streams:
        if local_port := self._local_ports.get(address):
            return await asyncio.open_connection("127.0.0.1", local_port)
        far = self._namespaces.socket()
        try:
            await asyncio.get_running_loop().sock_connect(far, address)
        except BaseException:
            far.close()
            raise
        return await asyncio.open_connection(sock=far)


def routes(services: Iterable[Object], slices: Iterable[Object]) -> dict[Port, Route]:
    """The route of every port of every Service that has a cluster IP, node ports included."""
    slices_of = defaultdict(list)
    for each in slices:
        if each["addressType"] == "IPv4":
            slices_of[namespace_of(each), labels_of(each).get(_SERVICE_NAME)].append(each)
    found = {}
    for service in services:
        spec, own = service["spec"], slices_of[namespace_of(service), name_of(service)]
        if spec.get("clusterIP") in (None, "", "None"):
            continue
        for port in (it for it in spec.get("ports") or () if it["protocol"] in _SOCKET_TYPES):
            endpoints = dict(_endpoints(own, port.get("name") or ""))
            ready = [address for address, is_ready in endpoints.items() if is_ready]
            route = Route(ready, len(ready) < len(endpoints), spec["sessionAffinity"] == "ClientIP")
            found[Port(spec["clusterIP"], port["port"], port["protocol"])] = route
            if node_port := port.get("nodePort"):
                found[Port(addresses.NODE, node_port, port["protocol"])] = route
    return found


def _endpoints(slices: Iterable[Object], port_name: str) -> Iterator[tuple[Address, bool]]:
    """Each address behind the port of that name, and whether it is ready. Unknown means ready."""
    for each in slices:
        for port in each.get("ports") or ():
            if (port.get("name") or "") == port_name and port.get("port"):
                for endpoint in each.get("endpoints") or ():
                    is_ready = dig(endpoint, "conditions", "ready") is not False
                    yield (endpoint["addresses"][0], port["port"]), is_ready


def router_services() -> list[Object]:
    """The endpoints of the Service `kubernetes`, and the Service by which programs find DNS."""
    port = {"name": "https", "port": addresses.API_PORT}
    skip_mirror = {"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}}
    subset = {"addresses": [{"ip": addresses.ROUTER}], "ports": [port]}
    dns_ports = [
        {"name": name, "port": 53, "protocol": protocol}
        for name, protocol in (("dns", "UDP"), ("dns-tcp", "TCP"))
    ]
    return [
        kinds.ENDPOINTS.new("kubernetes", "default", metadata=skip_mirror, subsets=[subset]),
        ENDPOINT_SLICE.new(
            "kubernetes",
            "default",
            metadata={"labels": {_SERVICE_NAME: "kubernetes"}},
            addressType="IPv4",
            endpoints=[{"addresses": [addresses.ROUTER], "conditions": {"ready": True}}],
            ports=[port],
        ),
        # It has no endpoints, since CoreDNS itself listens on its address.
        kinds.SERVICE.new(
            "kube-dns", "kube-system", spec={"clusterIP": addresses.DNS_SERVICE, "ports": dns_ports}
        ),
    ]
