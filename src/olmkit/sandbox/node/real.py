"""The real node, from olmkit's side: its files, its processes, and what serves it from outside."""

import asyncio
import json
import os
import resource
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path

from olmkit import files, tasks, yamlio
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Object, condition
from olmkit.oci.options import RegistryOptions
from olmkit.sandbox.background import alongside
from olmkit.sandbox.binaries import releases
from olmkit.sandbox.controlplane import flags
from olmkit.sandbox.controlplane.servers import ControlPlane, listen_at
from olmkit.sandbox.images import service as image_service
from olmkit.sandbox.images.platforms import ARCHITECTURE
from olmkit.sandbox.images.store import Store
from olmkit.sandbox.network import addresses, dns, routing, services
from olmkit.sandbox.network.relay import Address, Calls
from olmkit.sandbox.node import kubelet, root, volumes
from olmkit.sandbox.node.namespaces import Namespaces
from olmkit.sandbox.node.support import search_path

_OPEN_FILES = 65536


class RealNode:
    images: Store

    def __init__(self, plane: ControlPlane, namespaces: Namespaces, *, egress: bool) -> None:
        self._plane = plane
        self._namespaces = namespaces
        self._egress = egress
        self._folder = plane.folder / "node"
        self._api_listener: asyncio.Future[socket.socket] = asyncio.Future()
        self._services: asyncio.Future[services.Services] = asyncio.Future()

    @classmethod
    @asynccontextmanager
    async def booting(
        cls,
        plane: ControlPlane,
        *,
        stand_ins: Mapping[str, str],
        registry: RegistryOptions,
        egress: bool,
    ) -> AsyncIterator["RealNode"]:
        """Boot beside the API server. The kubelet's first calls wait until `serve` takes them."""
        _allow_many_connections()
        async with AsyncExitStack() as stack:
            # The images are released last, when no container can be using them.
            image_stack = await stack.enter_async_context(AsyncExitStack())
            node = cls(
                plane, await stack.enter_async_context(aclosing(Namespaces())), egress=egress
            )
            node._write_files()
            listener = image_stack.enter_context(
                listen_at(node._folder / "run" / kubelet.IMAGE_SOCKET)
            )
            await stack.enter_async_context(alongside(node._start()))
            node.images = await image_stack.enter_async_context(
                image_service.serving(
                    listener, stand_ins=stand_ins, registry=registry, folder=node._folder / "images"
                )
            )
            yield node

    async def serve(self, client: Client, proxy: socket.socket) -> None:
        """Register the node, then serve its network and its volumes until cancelled."""
        await tasks.gather(*map(client.create, _cluster_objects()))
        watched = *services.WATCHED, Selection.named(kinds.NAMESPACE, "kube-system")
        async with aclosing(Calls()) as calls, watching(client, *watched) as view:
            routes = services.Services(view, self._namespaces, calls)
            routes.expose(self._plane.port, await self._api_listener)
            self._services.set_result(routes)

            async def add_router_services() -> None:
                # The API server makes these soon after it starts to serve.
                await view.until(lambda: view.all(kinds.SERVICE) and view.all(kinds.NAMESPACE))
                await tasks.gather(*map(client.create, services.router_services()))

            await tasks.gather(
                routes.run(),
                add_router_services(),
                routing.route_to_pods(proxy, client, routes),
                volumes.provision(client, self._folder / "runtime" / "host"),
            )

    async def until_ready(self, client: Client) -> None:
        async with watching(client, Selection.named(kinds.NODE, addresses.NODE_NAME)) as view:
            await view.until(
                lambda: any(condition(it, "Ready").get("status") == "True" for it in view.all())
            )

    async def expose(self, local_port: int) -> Address:
        """Let pods reach one port of 127.0.0.1, at the returned address, until the sandbox ends.

        It can be called from any event loop.
        """

        async def expose() -> Address:
            routes = await self._services
            return routes.expose(local_port, self._namespaces.listen(addresses.ROUTER, 0))

        loop = self._services.get_loop()
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(expose(), loop))

    def _write_files(self) -> None:
        for name in "run", "images", "runtime", "crun":
            (self._folder / name).mkdir(parents=True)
        authority = self._plane.authority
        config = self._plane.config_for(
            f"https://{addresses.ROUTER}:{addresses.API_PORT}", self._plane.node_token
        )
        kubeconfig = f"{root.RUN}/{kubelet.KUBECONFIG}"
        contents: dict[str, str | bytes] = {
            kubelet.CONFIG: json.dumps(kubelet.configuration(self._plane.binaries.version)),
            kubelet.KUBECONFIG: yamlio.dump(config.to_kubeconfig()),
            kubelet.AUTHORITY: authority.certificate_pem,
            kubelet.SERVING_PAIR: authority.issue(addresses.NODE_NAME, ips=(addresses.NODE,)).pem,
            kubelet.RESOLVER: f"nameserver {addresses.UPLINK_DNS}\n",
            dns.COREFILE: dns.corefile(kubeconfig, config.context, egress=self._egress),
        }
        for name, content in contents.items():
            files.write(self._folder / "run" / name, content, private=True)

    async def _start(self) -> None:
        paths = self._plane.binaries.paths
        programs = {name: paths[name] for name in ("kubelet", "coredns", "crun")}
        if self._plane.binaries.cached:
            # Each new container needs these, even if the cache has been cleared by then.
            for name in (path.name for release in releases.CRUN for path in release.paths(Path())):
                shutil.copy(paths[name], self._folder / "crun")
        crun = self._folder / "crun" / "crun" if self._plane.binaries.cached else paths["crun"]
        python = [sys.executable, "-P", "-m", "olmkit.sandbox.node.init"]
        init = await self._plane.spawn(
            "node",
            [*python, json.dumps(programs | {"crun": crun}, default=str)],
            programs=list(programs.values()),
            cwd=self._folder,
            stdin=self._namespaces.far_end.fileno(),
            # Nothing else of the user's environment reaches the node.
            env={
                "PYTHONPATH": os.pathsep.join(str(Path(it).absolute()) for it in sys.path if it),
                "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
                "PATH": search_path(),
            },
        )
        await self._namespaces.until_made()
        if self._egress:
            pasta, arguments = paths["pasta"], [*_pasta_arguments(), str(init.process.pid)]
            await self._plane.spawn("pasta", [pasta, *arguments], programs=[pasta])
        self._api_listener.set_result(self._namespaces.listen(addresses.ROUTER, addresses.API_PORT))
        self._namespaces.start_programs()


def _allow_many_connections() -> None:
    """Each connection to a Service takes two open files, and 1,024 is a usual limit."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(most, _OPEN_FILES)), most))


def _pasta_arguments() -> list[str]:
    """pasta gives the router a way out. No port is forwarded, and no address leads to loopback."""
    return [
        *("--foreground", "--ipv4-only", "--config-net", "--ns-ifname=uplink", "--no-dhcp"),
        f"--runas={os.geteuid()}:{os.getegid()}",
        f"--address={addresses.UPLINK}",
        f"--gateway={addresses.UPLINK_GATEWAY}",
        "--netmask=24",
        f"--dns-forward={addresses.UPLINK_DNS}",
        *(f"--{ports}=none" for ports in ("tcp-ports", "udp-ports", "tcp-ns", "udp-ns")),
        "--no-map-gw",
    ]


def _cluster_objects() -> list[Object]:
    """What must exist before the kubelet and CoreDNS first call."""
    # Pods can be scheduled before the kubelet has reported. It keeps the figure for storage, which
    # it does not measure.
    capacity = {
        "cpu": str(root.CPUS),
        "memory": f"{root.MEMORY_GIB}Gi",
        "pods": str(kubelet.MAX_PODS),
        "ephemeral-storage": "1Ti",
    }
    facts = {"hostname": addresses.NODE_NAME, "os": "linux", "arch": ARCHITECTURE}
    labels = {f"kubernetes.io/{name}": value for name, value in facts.items()}
    # The one node plays every role that a pod's affinity may ask for.
    labels |= {f"node-role.kubernetes.io/{it}": "" for it in ("control-plane", "master", "worker")}
    return [
        kinds.NODE.new(
            addresses.NODE_NAME, metadata={"labels": labels}, status={"capacity": capacity}
        ),
        volumes.STORAGE_CLASS,
        kinds.CLUSTER_ROLE.new("system:coredns", rules=dns.RULES),
        _binding("system:coredns", flags.NODE_USER),
        _binding("system:kubelet-api-admin", flags.KUBELET_CLIENT_USER),
    ]


def _binding(role: str, user: str) -> Object:
    group = {"apiGroup": kinds.CLUSTER_ROLE.group}
    return kinds.CLUSTER_ROLE_BINDING.new(
        role,
        roleRef={**group, "kind": "ClusterRole", "name": role},
        subjects=[{**group, "kind": "User", "name": user}],
    )
