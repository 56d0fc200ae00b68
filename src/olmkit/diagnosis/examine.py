"""Diagnosing a live cluster."""

from olmkit.diagnosis.diagnose import Report, diagnose
from olmkit.diagnosis.scope import CLUSTER, Scope
from olmkit.diagnosis.snapshot.collect import collect
from olmkit.kube.client import Client


async def examine(client: Client, scope: Scope = CLUSTER) -> Report:
    """What is wrong in `scope` now, and why. It only reads."""
    return diagnose(await collect(client, scope), scope)
