"""Waiting for a new sandbox, and for a new namespace in one, to be ready."""

from olmkit import http
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.config import Config
from olmkit.kube.errors import ClusterError
from olmkit.kube.watch import Selection, watching

_START_SECONDS = 180
_LATE_HOOKS = ("rbac/bootstrap-roles", "scheduling/bootstrap-system-priority-classes")


async def until_ready(config: Config, *, early: bool = False) -> None:
    """With `early`, do not wait for the default roles and priority classes, which take a second."""
    excluded = [f"poststarthook/{hook}" for hook in _LATE_HOOKS if early]
    backoff = http.Backoff(_START_SECONDS, longest=0.04)
    async with Client(config, retry_timeout=0) as client:
        while True:  # health cannot be watched, so this one wait polls
            try:
                await client.text("/readyz", query={"exclude": excluded})
                return
            except ClusterError as error:
                if not await backoff.pause():
                    message = f"the sandbox was not ready after {_START_SECONDS} s: {error}"
                    raise OlmkitError(message) from error


async def until_usable(client: Client, namespace: str) -> None:
    """Admission refuses a namespace's pods until a controller has made its default account."""
    account = Selection.named(kinds.SERVICE_ACCOUNT, "default", namespace)
    async with watching(client, account) as view:
        if not await view.until(view.all, timeout=_START_SECONDS):
            raise OlmkitError(
                f"the sandbox was not ready after {_START_SECONDS} s: the controller manager "
                f"did not create ServiceAccount default in namespace {namespace}"
            )
