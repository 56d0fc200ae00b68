"""The CRI's RuntimeService: a method for each call that the kubelet makes."""

import asyncio
import secrets
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from grpclib import GRPCError, Status

from olmkit import tasks
from olmkit.errors import OlmkitError
from olmkit.objects import Object
from olmkit.sandbox.cri import processes
from olmkit.sandbox.cri.api import Message
from olmkit.sandbox.cri.bundle import Bundles
from olmkit.sandbox.cri.container import RUNNING, Container
from olmkit.sandbox.cri.crun import Output
from olmkit.sandbox.cri.folder import Folder
from olmkit.sandbox.cri.pod import CONTAINER, READY, TARGET, Network, Pod
from olmkit.sandbox.cri.streaming.server import StreamingServer

T = TypeVar("T")
Item = TypeVar("Item", Pod, Container)

_CGROUPFS = 1
_MOST_EXEC_OUTPUT = 4 << 20  # for each stream, well within the kubelet's limit on a reply


class RuntimeService:
    """Keeps its pods in memory only, since they end with this process."""

    def __init__(
        self,
        *,
        folder: Path,
        crun: Path,
        bundles: Bundles,
        network: Network,
        streaming: StreamingServer,
    ) -> None:
        self._folder, self._crun, self._bundles = folder, crun, bundles
        self._network, self._streaming = network, streaming
        self._pods: dict[str, Pod] = {}
        self._containers: dict[str, Container] = {}

    # The runtime

    async def version(self, _: Message) -> Object:
        return {
            "version": "0.1.0",
            "runtime_name": "olmkit",
            "runtime_version": "1.0.0",
            "runtime_api_version": "v1",
        }

    async def status(self, _: Message) -> Object:
        conditions = [{"type": it, "status": True} for it in ("RuntimeReady", "NetworkReady")]
        features = {"supplemental_groups_policy": True}
        return {"status": {"conditions": conditions}, "features": features}

    async def runtime_config(self, _: Message) -> Object:
        return {"linux": {"cgroup_driver": _CGROUPFS}}

    async def update_runtime_config(self, _: Message) -> None:
        """The kubelet offers a range of addresses, but the node's network has its own."""

    # Pods

    async def run_pod_sandbox(self, request: Message) -> Object:
        pod = Pod(request.config, self._folder / "pods")
        try:
            await pod.start(self._network)
        except BaseException:
            await pod.stop()
            await pod.folder.remove()
            raise
        self._pods[pod.id] = pod
        return {"pod_sandbox_id": pod.id}

    async def stop_pod_sandbox(self, request: Message) -> None:
        if pod := self._pods.get(request.pod_sandbox_id):
            await tasks.gather(*(it.stop() for it in self._containers_of(pod)))
            await pod.stop()

    async def remove_pod_sandbox(self, request: Message) -> None:
        await self.stop_pod_sandbox(request)
        if pod := self._pods.pop(request.pod_sandbox_id, None):
            await tasks.gather(*(self._remove(it.id) for it in self._containers_of(pod)))
            await pod.folder.remove()

    async def pod_sandbox_status(self, request: Message) -> Object:
        pod = _find(self._pods, request.pod_sandbox_id)
        return {
            "status": pod.status(),
            "containers_statuses": [it.status() for it in self._containers_of(pod)],
            "timestamp": time.time_ns(),
        }

    async def list_pod_sandbox(self, request: Message) -> Object:
        return {"items": [pod.summary() for pod in _select(self._pods.values(), request.filter)]}

    def _containers_of(self, pod: Pod) -> list[Container]:
        return [it for it in self._containers.values() if it.pod is pod]

    # Containers

    async def create_container(self, request: Message) -> Object:
        pod, config = _find(self._pods, request.pod_sandbox_id), request.config
        container_id = secrets.token_hex(32)
        folder = Folder(self._folder / "containers" / container_id[:16])
        try:
            spec = await self._bundles.prepare(
                folder, pod, config, self._pid_namespace(pod, config)
            )
            self._containers[container_id] = Container(
                container_id,
                pod,
                config,
                self._bundles.image(config.image.image),
                folder=folder,
                spec=spec,
                crun=self._crun,
                kubelet_root=self._bundles.volumes.root,
            )
        except BaseException:
            await folder.remove()
            raise
        return {"container_id": container_id}

    def _pid_namespace(self, pod: Pod, config: Message) -> Path | None:
        modes = config.linux.security_context.namespace_options
        if modes.pid == TARGET:  # kubectl debug --target
            return Path(f"/proc/{_find(self._containers, modes.target_id).process.pid}/ns/pid")
        return None if modes.pid == CONTAINER else pod.namespaces.get("pid")

    async def start_container(self, request: Message) -> None:
        container = _find(self._containers, request.container_id)
        if container.pod.state != READY:
            raise OlmkitError("the container's pod has stopped")
        await asyncio.shield(container.start())  # a process that has started must be recorded

    async def stop_container(self, request: Message) -> None:
        if container := self._containers.get(request.container_id):
            await container.stop(request.timeout)

    async def remove_container(self, request: Message) -> None:
        await self._remove(request.container_id)

    async def _remove(self, container_id: str) -> None:
        if container := self._containers.pop(container_id, None):
            await asyncio.shield(container.remove())

    async def container_status(self, request: Message) -> Object:
        return {"status": _find(self._containers, request.container_id).status()}

    async def list_containers(self, request: Message) -> Object:
        return {"containers": [it.summary() for it in self._select_containers(request.filter)]}

    def _select_containers(self, wanted: Message) -> list[Container]:
        found = _select(self._containers.values(), wanted)
        return [it for it in found if wanted.pod_sandbox_id in ("", it.pod.id)]

    async def reopen_container_log(self, request: Message) -> None:
        _find(self._containers, request.container_id).reopen_log()

    async def container_stats(self, request: Message) -> Object:
        return {"stats": _stats(_find(self._containers, request.container_id), processes.by_root())}

    async def list_container_stats(self, request: Message) -> Object:
        containers, pids = self._select_containers(request.filter), processes.by_root()
        return {"stats": [_stats(it, pids) for it in containers if it.state == RUNNING]}

    # Commands and streams

    async def exec_sync(self, request: Message) -> Object:
        container = _find(self._containers, request.container_id)
        process = await asyncio.shield(container.exec(request.cmd, stdin=False, tty=False))
        try:
            async with asyncio.timeout(request.timeout or None):
                stdout, stderr = await tasks.gather(*map(_collect, process.outputs.values()))
                return {"stdout": stdout, "stderr": stderr, "exit_code": await process.wait()}
        except TimeoutError:  # by this status the kubelet tells that a probe timed out
            raise GRPCError(
                Status.DEADLINE_EXCEEDED, f"timeout {request.timeout}s exceeded"
            ) from None
        finally:
            process.kill()

    async def exec(self, request: Message) -> Object:
        return {"url": self._streaming.exec(self._running(request.container_id), request)}

    async def attach(self, request: Message) -> Object:
        return {"url": self._streaming.attach(self._running(request.container_id), request)}

    async def port_forward(self, request: Message) -> Object:
        pod = _find(self._pods, request.pod_sandbox_id)
        return {"url": self._streaming.port_forward(pod, list(request.port))}

    def _running(self, container_id: str) -> Container:
        container = _find(self._containers, container_id)
        container.require_running()
        return container


def _find(items: Mapping[str, T], item_id: str) -> T:
    if item_id not in items:
        raise GRPCError(Status.NOT_FOUND, f"no pod or container has the id {item_id!r}")
    return items[item_id]


def _select(items: Iterable[Item], wanted: Message) -> list[Item]:
    state = wanted.state.state if "state" in (it.name for it, _ in wanted.ListFields()) else None
    return [
        it
        for it in items
        if wanted.id in ("", it.id)
        and state in (None, it.state)
        and all(it.config.labels.get(key) == value for key, value in wanted.label_selector.items())
    ]


def _stats(container: Container, pids: Mapping[int, list[int]]) -> Object:
    (cpu, memory), now = processes.usage(pids[container.root_device]), time.time_ns()
    return {
        "attributes": container.attributes(),
        "cpu": {"timestamp": now, "usage_core_nano_seconds": {"value": cpu}},
        "memory": {"timestamp": now, "working_set_bytes": {"value": memory}},
    }


async def _collect(output: Output) -> bytes:
    collected = bytearray()
    while data := await output.read():
        collected += data[: _MOST_EXEC_OUTPUT - len(collected)]
    return bytes(collected)
