"""The simulated node. It stands in for the scheduler and the kubelet, and runs no containers."""

import asyncio
import itertools
from contextlib import suppress
from ipaddress import IPv4Network

from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ConflictError, ForbiddenError
from olmkit.kube.watch import Selection, View, watching
from olmkit.objects import Object, dig, is_terminating, name_of, namespace_of, timestamp, uid_of
from olmkit.sandbox.node import statuses
from olmkit.sandbox.node.pod_inputs import Missing, missing_for

_POD_RANGE = IPv4Network("10.244.0.0/16")
_RETRY_SECONDS = 1


async def is_simulated(client: Client) -> bool:
    """Whether the cluster is a sandbox, whose pods run no containers."""
    with suppress(ForbiddenError):  # a sandbox's kubeconfig may read everything
        node = await client.get(kinds.NODE, statuses.NODE)
        return bool(dig(node, "status", "nodeInfo", "osImage") == statuses.OS_IMAGE)
    return False


class Node:
    def __init__(self, client: Client, kubernetes: str) -> None:
        self._client = client
        self._kubernetes = kubernetes
        self._addresses = (
            str(address) for _ in itertools.count() for address in _POD_RANGE.hosts()
        )
        self._busy: set[str] = set()

    async def run(self) -> None:
        """Start every new pod and remove every deleted one, until cancelled."""
        with suppress(ConflictError):
            await self._client.create(statuses.node_object(self._kubernetes))
        async with (
            watching(self._client, Selection(kinds.POD)) as view,
            asyncio.TaskGroup() as group,
        ):
            async for _ in view.changes():
                for pod in filter(statuses.needs_node, view.all()):
                    if (uid := uid_of(pod)) not in self._busy:
                        self._busy.add(uid)
                        group.create_task(self._sync_pod(view, pod))

    async def _sync_pod(self, view: View, pod: Object) -> None:
        """Act until the pod needs nothing. One that admission refuses never stops the others."""
        uid = uid_of(pod)

        def latest() -> Object:
            found = view.get(kinds.POD, name_of(pod), namespace_of(pod))
            return found if found and uid_of(found) == uid else {}

        while statuses.needs_node(seen := latest()):
            with suppress(ApiError):
                await self._next_step(seen)
            # The next step follows from the change that this one makes; a refusal makes none.
            await view.until(lambda: latest() is not seen, timeout=_RETRY_SECONDS)
        self._busy.discard(uid)

    async def _next_step(self, pod: Object) -> None:
        name, namespace, uid = name_of(pod), namespace_of(pod), uid_of(pod)
        if is_terminating(pod):
            await self._client.delete(kinds.POD, name, namespace, grace_seconds=0, uid=uid)
        elif not dig(pod, "spec", "nodeName"):
            binding = {
                "metadata": {"name": name, "uid": uid},
                "target": {"kind": "Node", "name": statuses.NODE},
            }
            path = self._client.path(kinds.POD, name, namespace, "binding")
            await self._client.request("POST", path, body=binding)
        else:
            status = pod["status"] | statuses.running_status(pod, next(self._addresses))
            await self._client.update(pod | {"status": status}, subresource="status")
            for missing in await missing_for(self._client, pod["spec"], namespace):
                await self._client.create(_warning(pod, missing))


def _warning(pod: Object, missing: Missing) -> Object:
    """An event, which `kubectl describe pod` shows."""
    subject = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{name_of(pod)}-", "namespace": namespace_of(pod)},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", **subject},
        "type": "Warning",
        "reason": "MissingInput",
        "message": f"nothing provides {missing}; on a real cluster the pod would not start",
        "source": {"component": "olmkit-sandbox", "host": statuses.NODE},
        "firstTimestamp": timestamp(),
        "lastTimestamp": timestamp(),
        "count": 1,
    }
