"""What a sandbox held before a trial. Nobody else uses it, so all that is new came from the trial.

That shows what an uninstall left, and makes the sandbox as good as new for the next package.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from olmkit import events, tasks
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, Object, annotations_of, labels_of, name_of
from olmkit.operators import deletion
from olmkit.operators.v0.state import uid_of
from olmkit.testing.targets import namespace as workspace

_CLUSTER_WIDE = (
    kinds.CRD,
    kinds.API_SERVICE,
    kinds.MUTATING_WEBHOOKS,
    kinds.VALIDATING_WEBHOOKS,
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.PRIORITY_CLASS,
)
_NAMESPACED = (
    kinds.CONFIG_MAP,
    kinds.DEPLOYMENT,
    kinds.ROLE,
    kinds.ROLE_BINDING,
    kinds.SECRET,
    kinds.SERVICE,
    kinds.SERVICE_ACCOUNT,
    olm.CATALOG_SOURCE,
    olm.CSV,
    olm.SUBSCRIPTION,
)
# Kubernetes and OLM add these by themselves, some only seconds after their start.
_OTHERS = "!kube-aggregator.kubernetes.io/automanaged,!kubernetes.io/bootstrapping"
_BUILT_IN = {
    ("APIService", f"v1.{olm.PACKAGE_MANIFEST.group}"),
    ("ConfigMap", "kube-root-ca.crt"),
    ("PriorityClass", "system-cluster-critical"),
    ("PriorityClass", "system-node-critical"),
    ("Service", "kubernetes"),
    ("ServiceAccount", "default"),
}
_GARBAGE_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Baseline:
    client: Client
    namespace: str
    uids: frozenset[str]

    @classmethod
    async def take(cls, client: Client, namespace: str, *, is_new: bool) -> Self:
        wanted = _CLUSTER_WIDE if is_new else _CLUSTER_WIDE + _NAMESPACED
        return cls(
            client, namespace, frozenset(map(uid_of, await _list(client, wanted, namespace)))
        )

    async def leftovers(self) -> list[Object]:
        """What is new, apart from the workspace, once the garbage collector has had its turn."""
        present = await _list(self.client, _CLUSTER_WIDE + _NAMESPACED, self.namespace)
        suspects = {uid_of(obj): obj for obj in self._added(present) if not _is_scaffolding(obj)}
        selections = [
            Selection(kind, self.namespace, metadata_only=True)
            for kind in _CLUSTER_WIDE + _NAMESPACED
            if any(map(kind.matches, suspects.values()))
        ]
        async with watching(self.client, *selections) as view:

            def remaining() -> list[Object]:
                return [obj for obj in view.all() if uid_of(obj) in suspects]

            with suppress(TimeoutError):
                await asyncio.wait_for(view.until(lambda: not remaining()), _GARBAGE_SECONDS)
            return remaining()

    async def restore(self, deadline: Deadline) -> bool:
        """Delete what is new and reaches beyond the namespace.

        False if an original is gone, or an operator remains, whose claims would bind the next.
        """
        if await self.client.list(olm.CSV, labels=keys.NOT_A_COPY, metadata_only=True):
            return False
        present = await _list(self.client, _CLUSTER_WIDE, self.namespace)
        with events.task("Clear the sandbox") as task:
            await deletion.delete_and_wait(
                self.client, self._added(present), Scope(), deadline, task
            )
        return self.uids <= set(map(uid_of, present))

    def _added(self, present: Iterable[Object]) -> list[Object]:
        return [obj for obj in present if uid_of(obj) not in self.uids]


async def _list(client: Client, wanted: Iterable[Kind], namespace: str) -> list[Object]:
    lists = await tasks.gather(
        *(client.list(kind, namespace, labels=_OTHERS, metadata_only=True) for kind in wanted)
    )
    return [obj for some in lists for obj in some if not _is_built_in(obj)]


def _is_built_in(obj: Object) -> bool:
    is_token = annotations_of(obj).get("kubernetes.io/service-account.name") == "default"
    return is_token or (obj["kind"], name_of(obj)) in _BUILT_IN


def _is_scaffolding(obj: Object) -> bool:
    marks = labels_of(obj)
    return workspace.LABEL in marks or marks.get(keys.OWNER_KIND) == olm.OPERATOR_GROUP.name
