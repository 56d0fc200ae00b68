"""Finding the probes and webhooks that can never answer, without failing a pod that is slow.

A kubelet tries a readiness probe for ever, and may take minutes to act on a liveness probe.
"""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from urllib.parse import parse_qsl

from olmkit.findings import FindingId
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ClusterError
from olmkit.objects import Object, dig, name_of, namespace_of, uid_of
from olmkit.testing.local.container import main_container
from olmkit.testing.local.probes import Probe, port_number
from olmkit.testing.pods.processes import Activity

GRACE_SECONDS = 10
"""How long a program that is up, and does nothing, has to open another port."""
_SAMPLE_SECONDS = 0.25
_BUSY = 0.1
"""The share of one core above which a pod counts as computing."""


class PodMonitor:
    """Samples the activity of one pod."""

    def __init__(self) -> None:
        self.activity: Activity | None = None
        self._sampled_at = self._changed_at = monotonic() - _SAMPLE_SECONDS

    @property
    def resting_seconds(self) -> float:
        """For how long it has been seen neither to compute nor to open a port."""
        return self._sampled_at - self._changed_at

    async def sample(self, uid: str) -> None:
        if monotonic() - self._sampled_at < _SAMPLE_SECONDS:
            return
        old, new = self.activity, await asyncio.to_thread(Activity.of, uid)
        now = monotonic()
        budget = _BUSY * (now - self._sampled_at)
        if (
            not (old and new)
            or old.ports != new.ports
            or new.cpu_seconds - old.cpu_seconds > budget
        ):
            self._changed_at = now
        self.activity, self._sampled_at = new, now


@dataclass(frozen=True, slots=True)
class ClosedPort:
    """A port at which a pod is expected to answer, and does not."""

    id: FindingId
    container: str
    complaint: str
    """It ends the sentence "the pod ..."."""
    grace: float
    """The seconds of rest after which the pod will not open it. `inf` if it may not be up yet."""


def closed_ports(
    pod: Object, activity: Activity, webhooks: Collection[int | str], *, is_active: bool
) -> Iterator[ClosedPort]:
    """`webhooks` are target ports. `is_active` says that this pod already watches its kinds."""
    containers = pod["spec"]["containers"]
    statuses = {it["name"]: it for it in dig(pod, "status", "containerStatuses", default=())}
    # A startup probe says how long the container may take, and the kubelet enforces that.
    if not all(dig(statuses, it["name"], "started") for it in containers):
        return
    listening = activity.ports | activity.loopback_ports
    sidecars = [it for it in pod["spec"].get("initContainers") or () if it.get("restartPolicy")]

    def closed(id_: FindingId, owner: Object, user: str, port: int, delay: float) -> ClosedPort:
        others = [_ports_of(it) for it in (*containers, *sidecars) if it is not owner]
        # Containers share their ports, so one that declares none may have opened any of them.
        has_own_port = all(others) and listening.difference(*others)
        is_up = has_own_port or (is_active and owner is main_container(pod))
        opened = ", ".join(map(str, sorted(listening)))
        why = f"listens only on {opened}" if opened else "listens on no port"
        if port in activity.loopback_ports:
            why = "listens there only on its loopback address"
        grace = max(GRACE_SECONDS, delay) if is_up else float("inf")
        return ClosedPort(id_, owner["name"], f"has {user} on port {port}, but {why}", grace)

    for container in containers:
        for probe in filter(None, (Probe.of(container, it) for it in ("readiness", "liveness"))):
            action = probe.spec.get("httpGet") or probe.spec.get("tcpSocket") or {}
            if probe.port not in activity.ports and not action.get("host"):
                is_readiness = probe.purpose == "readiness"
                id_: FindingId = "operator-pod-unready" if is_readiness else "operator-unhealthy"
                delay = probe.spec.get("initialDelaySeconds", 0)
                yield closed(id_, container, f"a {probe.purpose} probe", probe.port, delay)
    for target in webhooks:
        numbers = [port_number(target, container) for container in containers]
        if (port := next(filter(None, numbers), None)) and port not in activity.ports:
            owner = next((it for it in containers if port in _ports_of(it)), main_container(pod))
            yield closed("operator-pod-unready", owner, "a webhook", port, 0)


def _ports_of(container: Object) -> set[int]:
    probes = (Probe.of(container, purpose) for purpose in ("readiness", "liveness"))
    declared = {port["containerPort"] for port in container.get("ports") or ()}
    return declared | {probe.port for probe in probes if probe}


async def answer(client: Client, pod: Object, probe: Probe) -> int | None:
    """The status of an HTTP probe, sent now through the API server. None if it cannot be sent."""
    action = probe.spec.get("httpGet")
    if not action or action.get("host") or action.get("httpHeaders"):
        return None
    target = f"{action['scheme'].lower()}:{name_of(pod)}:{probe.port}"
    path, _, query = action["path"].removeprefix("/").partition("?")
    address = client.path(kinds.POD, target, namespace_of(pod), f"proxy/{path}")
    with suppress(ClusterError, TimeoutError):
        try:
            async with asyncio.timeout(probe.spec["timeoutSeconds"] + 1):
                await client.using(retry_timeout=0).text(address, query=dict(parse_qsl(query)))
        except ApiError as error:
            return error.status
        return 200
    return None


async def has_passed_liveness(client: Client, pod: Object, container: str) -> bool | None:
    """Whether the kubelet's own probe has ever succeeded. None if the kubelet does not tell."""
    path = client.path(kinds.NODE, pod["spec"]["nodeName"], None, "proxy/metrics/probes")
    labels = {"container": container, "pod_uid": uid_of(pod), "probe_type": "Liveness"}
    wanted = ['result="successful"', *(f'{key}="{value}"' for key, value in labels.items())]
    with suppress(ApiError):
        lines = (await client.using(retry_timeout=0).text(path)).splitlines()
        return any(all(label in line for label in wanted) for line in lines)
    return None
