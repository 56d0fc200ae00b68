"""The pod network: a bridge in the router's network namespace, and a veth pair for each pod.

The node has a network namespace of its own, and joins the bridge as a pod does. So a pod with
`hostNetwork` can take any port, whatever Services the router answers for.
"""

import asyncio
import os
from itertools import cycle
from pathlib import Path

from pyroute2 import IPRoute

from olmkit.sandbox.network import addresses
from olmkit.sandbox.node import linux

_BRIDGE = "pods"
_PREFIX = addresses.POD_RANGE.prefixlen
_LOOPBACK = 1


class PodNetwork:
    """What the container runtime calls. `router` is the router's namespace, as an open file."""

    def __init__(self, router: int) -> None:
        self._router = router
        self._taken = {"router": addresses.ROUTER, "node": addresses.NODE}
        # An address comes round again as late as possible, so nobody still takes it for another's.
        self._addresses = map(str, cycle(addresses.POD_RANGE.hosts()))

    async def attach(self, pod_id: str, netns: Path) -> str:
        """Connect a pod's network namespace, and return the pod's address."""
        address = next(it for it in self._addresses if it not in self._taken.values())
        self._taken[pod_id] = address
        namespace = os.open(netns, os.O_RDONLY)
        try:
            await asyncio.to_thread(connect, namespace, address, self._router)
        finally:
            os.close(namespace)
        return address

    async def detach(self, pod_id: str, netns: Path) -> None:
        """Free the pod's address. Its veth pair goes with its namespace."""
        self._taken.pop(pod_id, None)


def set_up_router(router: int) -> None:
    """Make a new network namespace the router. It has no route out."""
    with linux.in_network(router), IPRoute() as ip:
        _set(ip_forward=1, ip_unprivileged_port_start=0, icmp_ratelimit=0)
        ip.link("set", index=_LOOPBACK, state="up")
        # Without a hardware address of its own, a bridge changes it as pods come and go.
        ip.link("add", ifname=_BRIDGE, kind="bridge", address="02:00:00:00:00:01", state="up")
        [bridge] = ip.link_lookup(ifname=_BRIDGE)
        ip.addr("add", index=bridge, address=addresses.ROUTER, prefixlen=_PREFIX)
        # On the loopback device, a range makes each of its addresses the router's own.
        first, size = str(addresses.SERVICE_RANGE[1]), addresses.SERVICE_RANGE.prefixlen
        ip.addr("add", index=_LOOPBACK, address=first, prefixlen=size)


def connect(namespace: int, address: str, router: int) -> None:
    """Give a network namespace the device `eth0` on the bridge, with this address."""
    with linux.in_network(router), IPRoute() as ip:
        [bridge] = ip.link_lookup(ifname=_BRIDGE)
        peer = {"ifname": "eth0", "net_ns_fd": namespace}
        ip.link("add", ifname=address, kind="veth", peer=peer, master=bridge, state="up")
    with linux.in_network(namespace), IPRoute() as ip:
        _set(ip_unprivileged_port_start=0)  # as containerd does
        [device] = ip.link_lookup(ifname="eth0")
        for index in _LOOPBACK, device:
            ip.link("set", index=index, state="up")
        ip.addr("add", index=device, address=address, prefixlen=_PREFIX)
        ip.route("add", gateway=addresses.ROUTER)


def _set(**settings: int) -> None:
    """These sysctls belong to the thread's network namespace."""
    for name, value in settings.items():
        Path("/proc/sys/net/ipv4", name).write_text(str(value))
