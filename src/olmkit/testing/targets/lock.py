"""One test at a time on a named cluster, since two may bring the same CRD or ClusterRole."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from olmkit.duration import format_duration
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.lease import Lease, LeaseHeldError
from olmkit.objects import Ref
from olmkit.sandbox.background import alongside

NAME, NAMESPACE = "olmkit-test", "default"
"""Every cluster has that namespace, and nobody can delete it."""


@asynccontextmanager
async def cluster_lock(client: Client, purpose: str, *, wait: float) -> AsyncIterator[Lease]:
    """Hold the tests' Lease for the block, after waiting up to `wait` seconds for another test.

    If the Lease is lost, the block is cancelled and an OlmkitError says why.
    """
    lease = Lease(client, NAME, NAMESPACE, conflict="another test is using this cluster")
    lease.purpose = purpose
    try:
        try:
            await lease.acquire(wait)
        except LeaseHeldError as error:
            finding = Finding(
                "cluster-in-use",
                "error",
                str(error),
                object=Ref.to("Lease", NAME, NAMESPACE),
                evidence=[f"it was still running after {format_duration(wait)}"],
                fix="Run this test when that one has ended, or raise the timeout.",
            )
            raise OlmkitError.of(finding) from None
        async with alongside(lease.keep()):
            yield lease
    finally:
        await lease.release(delete=True)
