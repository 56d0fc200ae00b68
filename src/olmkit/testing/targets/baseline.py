"""What a sandbox held before a test. Nobody else uses it, so all that is new came from the test.

That shows what an uninstall left, and what to delete before the next package's test.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from olmkit import tasks
from olmkit.api import keys
from olmkit.api.kinds import PACKAGE_MANIFEST
from olmkit.kube import kinds, prune
from olmkit.kube.wait import Deadline
from olmkit.objects import Kind, Object, annotations_of, labels_of, name_of, owners_of, uid_of
from olmkit.operators import generations
from olmkit.sandbox.node.pod_inputs import SERVICE_CA_MAP
from olmkit.testing.targets.namespace import LABEL, STAND_IN, PackageNamespace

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
)
_WORKLOADS = (
    kinds.JOB,
    kinds.POD,
    kinds.DAEMON_SET,
    kinds.STATEFUL_SET,
    Kind("batch/v1", "CronJob", "cronjobs"),
    Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
)
# Kubernetes and OLM add these by themselves, some only seconds after their start.
_OTHERS = "!kube-aggregator.kubernetes.io/automanaged,!kubernetes.io/bootstrapping"
_BUILT_IN = {
    ("APIService", f"v1.{PACKAGE_MANIFEST.group}"),
    ("ConfigMap", "kube-root-ca.crt"),
    ("ConfigMap", SERVICE_CA_MAP),
    ("PriorityClass", "system-cluster-critical"),
    ("PriorityClass", "system-node-critical"),
    ("Service", "kubernetes"),
    ("ServiceAccount", "default"),
}
_GARBAGE_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Baseline:
    namespace: PackageNamespace
    uids: frozenset[str]

    @classmethod
    async def take(cls, namespace: PackageNamespace) -> Self:
        wanted = _all_kinds(namespace) if namespace.borrowed else _CLUSTER_WIDE
        return cls(namespace, frozenset(map(uid_of, await _list(namespace, wanted))))

    async def collect_garbage(self) -> None:
        """Delete what the resources of deleted CRDs owned.

        Kubernetes' garbage collector looks for new kinds only every 30 seconds, so it never learns
        of most CRDs of a test.
        """
        client = self.namespace.client
        wanted = *_CLUSTER_WIDE, *_NAMESPACED, *_WORKLOADS
        lists = await tasks.gather(*(client.list(kind, metadata_only=True) for kind in wanted))
        owned = [obj for some in lists for obj in some if owners_of(obj)]
        versions = {owner["apiVersion"] for obj in owned for owner in owners_of(obj)}
        listings = await tasks.gather(*map(client.discover, versions))
        served = {(kind.api_version, kind.name) for listing in listings for kind in listing}
        orphans = (
            obj
            for obj in owned
            if not any((owner["apiVersion"], owner["kind"]) in served for owner in owners_of(obj))
        )
        await prune.delete(client, orphans)

    async def leftovers(self) -> list[Object]:
        """What is new and not the test's own setup, once the garbage collector has had its turn."""
        namespace = self.namespace
        added = [
            obj
            for obj in self._added(await _list(namespace, _all_kinds(namespace)))
            if LABEL not in labels_of(obj) and not namespace.installer.is_setup(obj)
        ]
        return await prune.survivors(namespace.client, added, _GARBAGE_SECONDS)

    async def restore(self, deadline: Deadline) -> bool:
        """Clear the test's namespace, and delete the cluster-scoped objects that are new.

        False if an original object is gone, or an operator remains that could affect the next test.
        """
        namespace = self.namespace
        await namespace.clear(deadline)
        if await generations.has_operators(namespace.client):
            return False
        present = await _list(namespace, _CLUSTER_WIDE)
        await namespace.delete(self._added(present), deadline, ignore=())
        return self.uids <= set(map(uid_of, present))

    async def delete_added(self, deadline: Deadline) -> None:
        """Delete the prerequisites, and whatever the removal of the operators has left."""
        namespace = self.namespace
        await namespace.clear(deadline)
        added = self._added(await _list(namespace, _all_kinds(namespace)))
        left = [obj for obj in added if STAND_IN not in labels_of(obj)]
        await namespace.delete(left, deadline, ignore=())

    def _added(self, present: Iterable[Object]) -> list[Object]:
        return [obj for obj in present if uid_of(obj) not in self.uids]


def _all_kinds(namespace: PackageNamespace) -> Sequence[Kind]:
    return *_CLUSTER_WIDE, *_NAMESPACED, *namespace.installer.kinds


async def _list(namespace: PackageNamespace, wanted: Iterable[Kind]) -> list[Object]:
    client, name = namespace.client, namespace.name
    lists = await tasks.gather(
        *(client.list(kind, name, labels=_OTHERS, metadata_only=True) for kind in wanted)
    )
    return [obj for some in lists for obj in some if not _is_built_in(obj)]


def _is_built_in(obj: Object) -> bool:
    is_token = annotations_of(obj).get(keys.SERVICE_ACCOUNT_NAME) == "default"
    return is_token or (obj["kind"], name_of(obj)) in _BUILT_IN
