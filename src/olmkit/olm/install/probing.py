"""Having the kubelet probe OLM's new pods sooner.

A pod that misses its first readiness probe waits ten seconds for the next, though it is ready in
one. The kubelet also probes whenever a pod changes, so an annotation saves the wait, and the
release's manifests stay as they are.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Object, condition_holds, dig, is_terminating, name_of
from olmkit.olm.release import inventory

_ANNOTATION = "olmkit.probe"
_INTERVAL = 0.4
_TIMES = 20  # by then the kubelet's own probe is due


@asynccontextmanager
async def hastening_probes(client: Client, namespace: str) -> AsyncIterator[None]:
    task = asyncio.create_task(_prompt(client, namespace))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _prompt(client: Client, namespace: str) -> None:
    apps = ",".join(item.name for item in inventory.workloads(namespace))
    prompted: Counter[str] = Counter()

    def is_due(pod: Object) -> bool:
        running = dig(pod, "status", "phase") == "Running" and not is_terminating(pod)
        return running and not condition_holds(pod, "Ready") and prompted[name_of(pod)] < _TIMES

    with suppress(ClusterError):  # then it only takes longer
        async with watching(client, Selection(kinds.POD, namespace, f"app in ({apps})")) as view:
            while True:
                await view.until(lambda: any(map(is_due, view.all())))
                await asyncio.sleep(_INTERVAL)
                for name in map(name_of, filter(is_due, view.all())):
                    prompted[name] += 1
                    patch = {"metadata": {"annotations": {_ANNOTATION: str(prompted[name])}}}
                    await client.patch(kinds.POD, name, namespace, patch=patch)
