"""Diagnosing a live cluster."""

from olmkit.api.v1 import Olm
from olmkit.diagnosis.diagnose import Report, diagnose
from olmkit.diagnosis.scope import CLUSTER, Scope
from olmkit.diagnosis.snapshot.collect import collect
from olmkit.kube.client import Client


async def examine(client: Client, scope: Scope = CLUSTER, olm: Olm | None = None) -> Report:
    """What is wrong in `scope` now, and why. It only reads.

    Without `olm` it examines both OLMs, unless the scope is OLM's own installation: that is v0's.
    """
    olm = olm or ("v0" if scope.olm else None)
    return diagnose(await collect(client, scope, olm=olm), scope, olm=olm)
