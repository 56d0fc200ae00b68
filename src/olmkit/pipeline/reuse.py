"""Making a sandbox as good as new, so that one package cannot change another's verdict."""

from dataclasses import dataclass
from typing import Self

from olmkit import events, tasks
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Kind, Object, name_of
from olmkit.operators import deletion
from olmkit.operators.state import uid_of

# What a bundle can leave that reaches beyond its namespace.
_SHARED = (
    kinds.CRD,
    kinds.API_SERVICE,
    kinds.MUTATING_WEBHOOKS,
    kinds.VALIDATING_WEBHOOKS,
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False),
)
_NOT_KUBERNETES_OWN = "!kube-aggregator.kubernetes.io/automanaged,!kubernetes.io/bootstrapping"


@dataclass(frozen=True, slots=True)
class Baseline:
    """A sandbox's cluster-wide objects before its first trial."""

    client: Client
    uids: frozenset[str]

    @classmethod
    async def take(cls, client: Client) -> Self:
        return cls(client, frozenset(map(uid_of, await _shared_objects(client))))

    async def restore(self, deadline: Deadline) -> bool:
        """Delete what has been added since. False if one of the original objects is gone."""
        present = await _shared_objects(self.client)
        if added := [obj for obj in present if uid_of(obj) not in self.uids]:
            with events.task("Clear the sandbox") as task:
                await deletion.delete_and_wait(self.client, added, Scope(), deadline, task)
        return self.uids <= set(map(uid_of, present))


async def _shared_objects(client: Client) -> list[Object]:
    lists = await tasks.gather(
        *(client.list(kind, labels=_NOT_KUBERNETES_OWN, metadata_only=True) for kind in _SHARED)
    )
    # The built-in PriorityClasses have no label, and may appear a moment after the start.
    return [obj for some in lists for obj in some if not name_of(obj).startswith("system-")]
