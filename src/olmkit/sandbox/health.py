"""Waiting for a new sandbox, and for a new namespace in one, to be fit for use."""

from olmkit import http
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.config import Config
from olmkit.kube.errors import ClusterError
from olmkit.kube.watch import Selection, watching

_START_SECONDS = 180


async def until_serving(config: Config) -> None:
    """A server that has not started has nothing to watch, so this one wait polls."""
    backoff = http.Backoff(_START_SECONDS, longest=0.05)
    async with Client(config, patience=0) as client:
        while True:
            try:
                await client.text("/readyz")
                return
            except ClusterError as error:
                if not await backoff.pause():
                    message = f"the sandbox was not ready after {_START_SECONDS} s: {error}"
                    raise OlmkitError(message) from error


async def until_usable(client: Client, namespace: str) -> None:
    """Admission refuses a namespace's pods until a controller has made its default account."""
    account = Selection.named(kinds.SERVICE_ACCOUNT, "default", namespace)
    async with watching(client, account) as view:
        await view.until(view.all)
