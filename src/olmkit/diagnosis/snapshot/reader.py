"""Reading objects into a snapshot. What the user may not read becomes a gap, not a failure."""

from collections.abc import Awaitable, Iterable
from datetime import UTC, datetime
from typing import TypeVar

from olmkit import tasks
from olmkit.api import kinds as olm
from olmkit.api.keys import NOT_A_COPY
from olmkit.diagnosis.snapshot.fields import trimmed
from olmkit.diagnosis.snapshot.model import EVERYWHERE, Gap, Snapshot
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, UnreachableError
from olmkit.objects import Kind, Object

T = TypeVar("T")

_RETRY_SECONDS = 3


class Reader:
    def __init__(self, client: Client) -> None:
        self.client = client.using(retry_timeout=min(client.retry_timeout, _RETRY_SECONDS))
        self.snapshot = Snapshot(datetime.now(UTC))

    async def list_in(self, namespaces: Iterable[str], *wanted: Kind) -> None:
        spaces = sorted(set(namespaces) - {EVERYWHERE})
        await tasks.gather(*(self.read_all(kind, space) for kind in wanted for space in spaces))

    async def read_all(
        self,
        kind: Kind,
        namespace: str = EVERYWHERE,
        *,
        labels: str | None = None,
        metadata_only: bool = False,
    ) -> list[Object]:
        """List a kind, unless the snapshot has it already, and return the untrimmed objects."""
        if self.snapshot.covers(kind, namespace):
            return []
        listing = self.client.list(
            kind,
            namespace or None,
            labels=NOT_A_COPY if kind is olm.CSV else labels,
            fields="type=Warning" if kind is kinds.EVENT else None,
            metadata_only=metadata_only,
        )
        found = await self.attempt(kind.resource, namespace, listing)
        if found is not None:
            self.snapshot.listed.add((kind.resource, namespace))
            self.snapshot.add(map(trimmed, found))
        return found or []

    async def read_named(
        self, kind: Kind, names: Iterable[str], namespace: str = EVERYWHERE
    ) -> None:
        async def read(name: str) -> None:
            if found := await self.client.get(kind, name, namespace):
                self.snapshot.add([trimmed(found)])
            elif kind is kinds.NAMESPACE:
                self.snapshot.listed.add((kind.resource, name))

        async def attempt(name: str) -> None:
            await self.attempt(kind.resource, namespace, read(name))

        await tasks.gather(*map(attempt, sorted(set(names))), limit=4)

    async def attempt(self, what: str, namespace: str, request: Awaitable[T]) -> T | None:
        """None if the request is refused. Losing the cluster, or one's login, still raises."""
        try:
            return await request
        except TimeoutError:
            why = "no answer in time"
        except OlmkitError as error:
            is_logged_out = isinstance(error, ApiError) and error.status == 401
            if is_logged_out or isinstance(error, UnreachableError):
                raise
            why = str(error)
        self.snapshot.gaps.append(Gap(what, why, namespace))
        return None
