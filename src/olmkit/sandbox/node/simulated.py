"""The simulated node. It stands in for the scheduler and the kubelet, and runs no containers."""

import asyncio
import itertools
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Network

from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ConflictError, ForbiddenError
from olmkit.kube.watch import Selection, View, watching
from olmkit.objects import Object, dig, is_terminating, name_of, namespace_of, timestamp, uid_of
from olmkit.sandbox.node.pod_inputs import Missing, missing_for

NODE = "sandbox"
OS_IMAGE = "simulated by olmkit"
"""What tells the node from a real one of the same name."""
_NODE_IP = "10.243.0.1"
_CAPACITY = {"cpu": "1000", "memory": "1Ti", "pods": "10000"}
_POD_RANGE = IPv4Network("10.244.0.0/16")
_RETRY_SECONDS = 1


async def is_simulated(client: Client) -> bool:
    """Whether the cluster is a sandbox, whose pods run no containers."""
    with suppress(ForbiddenError):  # a sandbox's kubeconfig may read everything
        node = await client.get(kinds.NODE, NODE)
        return bool(dig(node, "status", "nodeInfo", "osImage") == OS_IMAGE)
    return False


class Node:
    def __init__(self, client: Client, kubernetes: str) -> None:
        self._client = client
        self._kubernetes = kubernetes
        self._addresses = (str(host) for _ in itertools.count() for host in _POD_RANGE.hosts())
        self._busy: set[str] = set()

    async def run(self) -> None:
        """Start every new pod and remove every deleted one, until cancelled."""
        with suppress(ConflictError):
            await self._client.create(_node(self._kubernetes))
        async with (
            watching(self._client, Selection(kinds.POD)) as view,
            asyncio.TaskGroup() as group,
        ):
            async for _ in view.changes():
                for pod in filter(needs_node, view.all()):
                    if (uid := uid_of(pod)) not in self._busy:
                        self._busy.add(uid)
                        group.create_task(self._sync_pod(view, pod))

    async def _sync_pod(self, view: View, pod: Object) -> None:
        """Act until the pod needs nothing. One that admission refuses never stops the others."""
        uid = uid_of(pod)

        def latest() -> Object:
            found = view.get(kinds.POD, name_of(pod), namespace_of(pod))
            return found if found and uid_of(found) == uid else {}

        while needs_node(seen := latest()):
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
            target = {"kind": "Node", "name": NODE}
            binding = {"metadata": {"name": name, "uid": uid}, "target": target}
            path = self._client.path(kinds.POD, name, namespace, "binding")
            await self._client.request("POST", path, body=binding)
        else:
            status = pod["status"] | _running(pod, next(self._addresses))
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
        "source": {"component": "olmkit-sandbox", "host": NODE},
        "firstTimestamp": timestamp(),
        "lastTimestamp": timestamp(),
        "count": 1,
    }


def _node(kubernetes: str) -> Object:
    labels = {"hostname": NODE, "os": "linux", "arch": "amd64"}
    system = {"operatingSystem": "linux", "architecture": "amd64", "osImage": OS_IMAGE}
    role = {"node-role.kubernetes.io/control-plane": ""}  # OLM v1 installs only with such a node
    return kinds.NODE.new(
        NODE,
        metadata={
            "labels": {f"kubernetes.io/{key}": value for key, value in labels.items()} | role
        },
        status={
            "conditions": [_true_condition("Ready", timestamp())],
            "addresses": [{"type": "InternalIP", "address": _NODE_IP}],
            "capacity": _CAPACITY,
            "allocatable": _CAPACITY,
            "nodeInfo": {"kubeletVersion": f"v{kubernetes}", **system},
        },
    )


def needs_node(pod: Object) -> bool:
    """Whether a pod waits to be started or removed. A status that others wrote is left alone."""
    if is_terminating(pod):
        return bool(pod["metadata"].get("deletionGracePeriodSeconds"))
    return (
        dig(pod, "status", "phase") == "Pending"
        and not dig(pod, "status", "containerStatuses")
        and not dig(pod, "spec", "schedulingGates")
    )


def _running(pod: Object, address: str) -> Object:
    """The status of a pod whose containers have all started and passed their probes."""
    now = timestamp()
    # Ready for an hour already, so that nothing waits for a workload's minReadySeconds.
    ready_since = timestamp(datetime.now(UTC) - timedelta(hours=1))
    passed = (_true_condition(it, now) for it in ("PodScheduled", "Initialized", "ContainersReady"))
    address = _NODE_IP if pod["spec"].get("hostNetwork") else address
    return {
        "phase": "Running",
        "conditions": [*passed, _true_condition("Ready", ready_since)],
        "hostIP": _NODE_IP,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": now,
        "initContainerStatuses": [
            _container(spec, now, finished=spec.get("restartPolicy") != "Always")
            for spec in pod["spec"].get("initContainers") or ()
        ],
        "containerStatuses": [_container(spec, now) for spec in pod["spec"]["containers"]],
    }


def _true_condition(type_: str, since: str) -> Object:
    return {"type": type_, "status": "True", "lastTransitionTime": since}


def _container(spec: Object, now: str, *, finished: bool = False) -> Object:
    completed = {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}
    return {
        "name": spec["name"],
        "image": spec.get("image", ""),
        "imageID": "",
        "ready": True,
        "started": not finished,
        "restartCount": 0,
        "state": {"terminated": completed} if finished else {"running": {"startedAt": now}},
    }
