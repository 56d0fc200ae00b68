"""What the simulated node reports of itself and of its pods."""

from datetime import UTC, datetime, timedelta

from olmkit.kube import kinds
from olmkit.objects import Object, dig, is_terminating, timestamp

NODE = "sandbox"
OS_IMAGE = "simulated by olmkit"
"""What tells the node from a real one of the same name."""
_NODE_IP = "10.243.0.1"
_CAPACITY = {"cpu": "1000", "memory": "1Ti", "pods": "10000"}


def node_object(kubernetes: str) -> Object:
    labels = {"hostname": NODE, "os": "linux", "arch": "amd64"}
    system = {"operatingSystem": "linux", "architecture": "amd64", "osImage": OS_IMAGE}
    return kinds.NODE.new(
        NODE,
        metadata={"labels": {f"kubernetes.io/{key}": value for key, value in labels.items()}},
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


def running_status(pod: Object, address: str) -> Object:
    """The status of a pod whose containers have all started and passed their probes."""
    now = timestamp()
    # Ready for an hour already, so that nothing waits for a workload's minReadySeconds.
    ready_since = timestamp(datetime.now(UTC) - timedelta(hours=1))
    address = _NODE_IP if pod["spec"].get("hostNetwork") else address
    return {
        "phase": "Running",
        "conditions": [
            *(
                _true_condition(type_, now)
                for type_ in ("PodScheduled", "Initialized", "ContainersReady")
            ),
            _true_condition("Ready", ready_since),
        ],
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
