"""The state of OLM on a cluster, worked out from objects that have already been read."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from olmkit.api import csv, keys, v1
from olmkit.api import kinds as olm
from olmkit.diagnosis.snapshot.model import has_lapsed
from olmkit.kube import kinds, readiness
from olmkit.objects import (
    Kind,
    Object,
    annotations_of,
    condition,
    condition_holds,
    dig,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from olmkit.olm import inventory
from olmkit.olm.inventory import DIGEST, Generation, Item
from olmkit.olm.record import Record
from olmkit.olm.release import version_of
from olmkit.semver import Version

# How long before or after OLM's other objects an installer creates its namespaces.
_SECONDS_BEFORE = 10
_SECONDS_AFTER = 60

State = Literal["absent", "partial", "unhealthy", "healthy"]
Provider = Literal["upstream", "platform", "built-in"]


@dataclass(frozen=True, slots=True)
class Part:
    """One of OLM's objects. `pending` says why it is not ready."""

    item: Item
    live: Object | None
    pending: str | None

    @property
    def is_required(self) -> bool:
        """OLM is healthy without its default catalog, though nothing resolves."""
        return self.item.kind not in (olm.CATALOG_SOURCE, v1.CLUSTER_CATALOG)


@dataclass(frozen=True)
class Installation:
    generation: Generation
    namespace: str
    record: Record | None
    found: Mapping[Item, Object]
    """Every object that has one of OLM's names, whoever it belongs to."""

    @cached_property
    def ownership(self) -> dict[str, bool]:
        return judge_ownership(self.found.values(), self.record.ownership if self.record else {})

    @cached_property
    def owned(self) -> dict[Item, Object]:
        """The objects that are OLM's. The rest are never changed or deleted."""
        known = self.generation.known(self.namespace)
        return {
            item: obj
            for item, obj in self.found.items()
            if self.ownership.get(uid_of(obj), item in known or DIGEST in annotations_of(obj))
        }

    def owned_of(self, *wanted: Kind) -> list[Object]:
        return [obj for item, obj in self.owned.items() if item.kind in wanted]

    @property
    def namespaces(self) -> list[str]:
        """The namespaces that were created with OLM, and are deleted with it."""
        return [item.name for item in self.owned if item.kind == kinds.NAMESPACE]

    @property
    def shared_namespaces(self) -> list[str]:
        """The namespaces that OLM uses but did not bring. An uninstall keeps them."""
        names = (item.name for item in self.found if item.kind == kinds.NAMESPACE)
        return [name for name in names if name not in self.namespaces]

    @cached_property
    def intent(self) -> Record | None:
        """The record, unless another tool has since removed all that olmkit applied."""
        applied = any(DIGEST in annotations_of(obj) for obj in self.found.values())
        return self.record if applied and self.record and self.record.inventory else None

    @cached_property
    def provider(self) -> Provider:
        if self.namespace == self.generation.platform_namespace:
            return "platform"
        marked = (labels_of(obj) | annotations_of(obj) for obj in self.found.values())
        has_pods = Item(kinds.DEPLOYMENT, self.generation.operator, self.namespace) in self.found
        if not has_pods and any(keys.ENGINE in marks for marks in marked):
            return "built-in"
        return "upstream"

    @cached_property
    def version(self) -> Version | None:
        """The version on the cluster, or else the one that is being installed."""
        shown = version_of(self.owned.values())
        return shown or (Version.parse(self.intent.version) if self.intent else None)

    @cached_property
    def versions(self) -> list[Version]:
        """Oldest first. An interrupted upgrade has two."""
        versions = {self.version} if self.version else set()
        if self.intent and any(map(self._is_outdated, self.intent.inventory)):
            versions.add(Version.parse(self.intent.version))
        return sorted(versions)

    @cached_property
    def parts(self) -> list[Part]:
        if not self.owned:
            return []
        expected = self._expected()
        items = [*expected, *(item for item in self.owned if item not in expected)]
        parts = [Part(item, self.found.get(item), self._pending(item)) for item in items]
        return [part for part in parts if part.live or part.is_required]

    @cached_property
    def state(self) -> State:
        required = [part for part in self.parts if part.is_required]
        if not required:
            return "absent"
        if any(part.live is None for part in required):
            return "partial"
        return "unhealthy" if any(part.pending for part in required) else "healthy"

    def _expected(self) -> Sequence[Item]:
        if self.provider == "built-in":
            return self.generation.built_in(self.namespace)
        if self.intent:
            return self.intent.inventory
        return self.generation.required(self.namespace, self.version)

    def _is_outdated(self, item: Item) -> bool:
        live = self.owned.get(item)
        return bool(live and item.digest and annotations_of(live).get(DIGEST) != item.digest)

    def _pending(self, item: Item) -> str | None:
        live = self.found.get(item)
        if live is None:
            return "is missing"
        if self.intent and self._is_outdated(item):
            return f"is not yet that of v{self.intent.version}"
        if self.intent and item in self.intent.dropped:
            return f"is not part of v{self.intent.version}"
        is_engine_lease = item == self.generation.engine_lease and self.provider == "built-in"
        if is_engine_lease and has_lapsed(live, datetime.now(UTC)):
            return "is held by no engine"
        if item.kind == kinds.DEPLOYMENT:
            if dig(live, "spec", "replicas") == 0:
                return "is scaled to zero"
            # A CSV stays Succeeded for a moment after its spec has changed.
            server = self.found.get(Item(olm.CSV, inventory.PACKAGE_SERVER, self.namespace), {})
            for wanted in csv.deployments(server):
                if wanted.get("name") == name_of(live) and _images(wanted) != _images(live):
                    return "does not have its CSV's image yet"
        return readiness.pending(live) or _awaited_by_v1(live)

    def refreshed(self, items: Iterable[Item], objects: Mapping[Item, Object]) -> "Installation":
        """The same installation, after reading `items` again has found `objects`."""
        reread = set(items)
        others = {item: obj for item, obj in self.found.items() if item not in reread}
        return replace(self, found={**others, **objects})


def _awaited_by_v1(live: Object) -> str | None:
    if v1.CLUSTER_CATALOG.matches(live) and not condition_holds(live, v1.SERVING):
        reason = condition(live, v1.SERVING).get("reason")
        return "is switched off" if reason == v1.USER_SPECIFIED_UNAVAILABLE else "is not served"
    if any(key.startswith(v1.INJECT_CA_FROM) for key in annotations_of(live)):
        authorities = (dig(it, "clientConfig", "caBundle") for it in live.get("webhooks") or ())
        return None if all(authorities) else "has no authority from cert-manager yet"
    return None


def _images(deployment: Object) -> list[str | None]:
    return [container.get("image") for container in csv.containers(deployment)]


def _has_common_name(obj: Object) -> bool:
    """Anyone may use a name such as `operators`, `default-allow-all` or `self-sign-issuer`."""
    return any(kind.matches(obj) for kind in (kinds.NAMESPACE, kinds.NETWORK_POLICY, v1.ISSUER))


def judge_ownership(found: Collection[Object], recorded: Mapping[str, bool]) -> dict[str, bool]:
    """By UID, whether each object with a common name is OLM's. In doubt, it is not."""
    certain = [obj for obj in found if not _has_common_name(obj)]
    verdicts: dict[str, bool] = {}
    namespaces: set[str] = set()
    for obj in sorted(filter(_has_common_name, found), key=namespace_of):
        uid, name = uid_of(obj), name_of(obj)
        if kinds.NAMESPACE.matches(obj) and (name == "default" or name.startswith("kube-")):
            verdicts[uid] = False
        elif uid in recorded:
            verdicts[uid] = recorded[uid]
        else:
            applied = DIGEST in annotations_of(obj)
            verdicts[uid] = applied or namespace_of(obj) in namespaces or _came_with(obj, certain)
        if verdicts[uid] and kinds.NAMESPACE.matches(obj):
            namespaces.add(name)
    return verdicts


def _came_with(obj: Object, certain: Sequence[Object]) -> bool:
    """Installers create all objects at about the same time, and for v0 the CRDs first."""
    crds = [it for it in certain if kinds.CRD.matches(it) and not name_of(it).endswith(v1.GROUP)]
    crds_came_first = crds and min(map(_created, crds)) == min(map(_created, certain))
    if crds_came_first and _order(obj) < min(map(_order, crds)):
        return False
    gaps = (_created(obj) - _created(other) for other in certain)
    return any(-_SECONDS_BEFORE <= gap <= _SECONDS_AFTER for gap in gaps)


def _created(obj: Object) -> float:
    return datetime.fromisoformat(obj["metadata"]["creationTimestamp"]).timestamp()


def _order(obj: Object) -> tuple[float, int]:
    """Timestamps have whole seconds, so within one the storage's revision decides."""
    revision = dig(obj, "metadata", "resourceVersion", default="")
    return _created(obj), int(revision) if revision.isdecimal() else 0
