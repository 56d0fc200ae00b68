"""Runs a sandbox with egress in a network of its own making, and prints what a pod could reach.

Start it in new user, network and mount namespaces, with a folder as its argument.
"""

import asyncio
import socket
import sys
from pathlib import Path

from pyroute2 import IPRoute

from olmkit import sandbox
from olmkit.kube.client import Client
from olmkit.sandbox.network import addresses
from olmkit.sandbox.node import linux
from tests.sandbox.helpers import output_of, pod, real_pods

OUTSIDE, RESOLVER = "198.51.100.1", "127.0.0.53"


def make_network(folder):
    with IPRoute() as ip:
        assert not ip.get_addr(), "this must be a new network namespace"
        ip.link("set", index=1, state="up")
        ip.link("add", ifname="lan", kind="bridge", state="up")
        [lan] = ip.link_lookup(ifname="lan")
        ip.addr("add", index=lan, address="192.0.2.2", prefixlen=24)
        ip.addr("add", index=1, address=OUTSIDE, prefixlen=32)
        ip.route("add", gateway="192.0.2.1")
    (folder / "resolv.conf").write_text(f"nameserver {RESOLVER}\n")
    linux.mount(folder / "resolv.conf", "/etc/resolv.conf", flags=linux.BIND)


class Resolver(asyncio.DatagramProtocol):
    """Every name is the outside server's."""

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, query, caller):
        question = query[12 : query.index(0, 12) + 5]
        header = query[:2] + bytes.fromhex("8180 0001 0001 0000 0000")
        record = bytes.fromhex("c00c 0001 0001 00000005 0004") + socket.inet_aton(OUTSIDE)
        self.transport.sendto(header + question + record, caller)


async def main(folder):
    def greeting(text):
        def greet(_, writer):
            writer.write(f"{text}\n".encode())
            writer.close()

        return greet

    await asyncio.start_server(greeting("outside"), OUTSIDE, 7000)
    await asyncio.start_server(greeting("loopback"), "127.0.0.1", 7000)
    await asyncio.get_running_loop().create_datagram_endpoint(Resolver, (RESOLVER, 53))
    ways_in = addresses.ROUTER, addresses.UPLINK_GATEWAY, addresses.UPLINK_DNS, "127.0.0.1"
    script = f"""
        until nslookup -type=a far.example >/tmp/answer; do sleep 0.2; done
        nc $(sed -n '$!s/^Address: //p' /tmp/answer) 7000
        for host in {" ".join(ways_in)}; do nc -w 1 $host 7000 2>/dev/null & done; wait
    """
    options = real_pods(folder)
    async with (
        sandbox.start(bare=True, egress=True, **options) as box,
        Client(box.config) as client,
    ):
        callers = pod("pod", "default", script), pod("node", "default", script, hostNetwork=True)
        print(*await asyncio.gather(*(output_of(client, it) for it in callers)), sep="", end="")


if __name__ == "__main__":
    make_network(Path(sys.argv[1]))
    asyncio.run(main(Path(sys.argv[1])))
