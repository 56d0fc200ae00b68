"""The changes that turn an installation into a release."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import msgspec

from olmkit.api import kinds as olm
from olmkit.api.keys import LAST_APPLIED
from olmkit.kube import kinds
from olmkit.objects import Kind, Object, annotations_of, dig, uid_of
from olmkit.olm.install import overrides
from olmkit.olm.installation import Installation
from olmkit.olm.inventory import DIGEST, Item

Action = Literal["create", "update", "delete"]

# These hold other people's objects, so they stay when a release drops them.
_NEVER_PRUNED = (kinds.NAMESPACE, kinds.CRD)
_INSTALLERS = frozenset(
    {
        "before-first-apply",
        "helm",
        "kubectl",
        "kubectl-client-side-apply",
        "kubectl-create",
        "kubectl-replace",
        "operator-sdk",
    }
)


@dataclass(frozen=True, slots=True)
class Change:
    action: Action
    item: Item
    wanted: Object | None = None
    live: Object | None = None
    kept: tuple[str, ...] = ()
    """The settings in which `wanted` has someone's value in place of the release's."""
    dropped: tuple[str, ...] = ()
    """The settings that someone has made, and that `wanted` lacks."""
    is_repair: bool = False

    @property
    def keeps_spec(self) -> bool:
        """Whether it is an update that leaves the object's spec as it is."""
        live, wanted = (dig(obj, "spec") for obj in (self.live, self.wanted))
        is_whole = set(live or ()) <= {*(wanted or ()), "policyTypes"}
        return self.action == "update" and overrides.contains(live, wanted) and is_whole


def digest(manifest: Object) -> str:
    return hashlib.sha256(msgspec.json.encode(manifest, order="sorted")).hexdigest()[:16]


def plan(
    installation: Installation,
    manifests: Mapping[Item, Object],
    *,
    adopt: bool,
    repair: bool,
    manager: str,
) -> list[Change]:
    """Unless `adopt` is set, objects that another tool made stay as it left them.

    Others' changes to resources and scheduling stay, except where `repair` finds that the workload
    has this very release and does not run. What they have added to a pod always stays.
    """
    changes = []
    unready = {part.item for part in installation.parts if part.pending}
    for item, manifest in manifests.items():
        live = installation.found.get(item)
        if live is None:
            changes.append(Change("create", item, _annotated(manifest, item, manifest)))
            continue
        is_broken = item in unready and annotations_of(live).get(DIGEST) == item.digest
        is_repair = repair and is_broken
        wanted, kept, dropped = overrides.carry_over(live, manifest, manager, repair=is_repair)
        if _needs_update(installation, item, wanted, adopt=adopt):
            wanted = _annotated(wanted, item, manifest)
            changes.append(Change("update", item, wanted, live, kept, dropped, is_repair))
    for item in _dropped(installation, manifests):
        if item.kind not in _NEVER_PRUNED:
            changes.append(Change("delete", item, live=installation.found[item]))
    return changes


def declared(
    installation: Installation, manifests: Mapping[Item, Object], manager: str
) -> tuple[Object, ...]:
    """The release for kubectl to apply, with the settings that others have made on this cluster.

    As in an install, an object that has one of OLM's names but is somebody else's stays as it is.
    """
    objects = []
    # CRDs come before namespaces, since that is how `judge_ownership` knows these to be OLM's.
    for item in sorted(manifests, key=lambda it: (_phase_of(it.kind), it.kind != kinds.CRD)):
        obj, live = manifests[item], installation.found.get(item)
        if live and installation.ownership.get(uid_of(live)) is False:
            objects += [item.kind.new(item.name)] if item.kind == kinds.NAMESPACE else []
            continue
        obj = overrides.carry_over(live, obj, manager, repair=False)[0] if live else obj
        metadata = {key: it for key, it in obj["metadata"].items() if it is not None}
        objects.append(
            {key: it for key, it in obj.items() if key != "status"} | {"metadata": metadata}
        )
    return tuple(objects)


def inventory_after(
    installation: Installation, manifests: Mapping[Item, Object], changes: list[Change]
) -> tuple[Item, ...]:
    """The objects after the changes. Only those that olmkit applies get a digest."""
    applied = {change.item for change in changes}
    applied |= {item for item, live in installation.found.items() if DIGEST in annotations_of(live)}
    retired = (item for item in _dropped(installation, manifests) if item.kind in _NEVER_PRUNED)
    return (
        *(item if item in applied else replace(item, digest="") for item in manifests),
        *(replace(item, digest="") for item in retired),
    )


def phases(changes: list[Change]) -> list[list[Change]]:
    """Changes that may be made together. Each phase needs those before it."""
    return [[change for change in changes if _phase(change) == phase] for phase in range(5)]


def _phase(change: Change) -> int:
    return 4 if change.action == "delete" else _phase_of(change.item.kind)


def _phase_of(kind: Kind) -> int:
    if kind in (kinds.CRD, kinds.NAMESPACE, kinds.CLUSTER_ROLE):
        return 0
    if kind == olm.CSV:
        return 3  # last, because it carries the version, and fails without its OperatorGroup
    if kind == kinds.MUTATING_WEBHOOKS:
        return 3  # it refuses writes until its pod runs
    return 1 if kind in kinds.BUILT_IN and kind != kinds.DEPLOYMENT else 2


def _needs_update(installation: Installation, item: Item, manifest: Object, *, adopt: bool) -> bool:
    live = installation.found[item]
    if installation.ownership.get(uid_of(live)) is False:
        return False
    if (applied := annotations_of(live).get(DIGEST)) != item.digest:
        return adopt or applied is not None
    # Edits are undone only to repair: on a healthy OLM they are someone's deliberate change.
    wanted = {key: value for key, value in manifest.items() if key != "status"}
    return installation.state != "healthy" and not overrides.contains(live, wanted)


def _dropped(installation: Installation, manifests: Mapping[Item, Object]) -> Iterator[Item]:
    generated = installation.generation.generated(installation.namespace)
    needed = {item.ref for item in (*manifests, *generated)}
    return (item for item in installation.owned if item.ref not in needed)


def _annotated(wanted: Object, item: Item, manifest: Object) -> Object:
    """`wanted`, with the digest and the default settings of the release's manifest."""
    annotations = annotations_of(wanted) | {DIGEST: item.digest} | overrides.annotation(manifest)
    return wanted | {"metadata": wanted["metadata"] | {"annotations": annotations}}


def preparation(live: Object, wanted: Object, manager: str) -> Object:
    """The merge patch that must precede an apply of `wanted`; empty if none is needed.

    An apply removes only the fields that its own manager set before. So another installer's fields
    are first transferred to ours, or what a new release dropped would stay for good.
    """
    patch: Object = {}
    if entries := _transferred(live, manager):
        patch["metadata"] = {"managedFields": entries}
        if LAST_APPLIED in annotations_of(live):
            patch["metadata"]["annotations"] = {LAST_APPLIED: None}
    # Nobody owns the defaults of a rolling update, and beside Recreate they are invalid.
    recreates = dig(wanted, "spec", "strategy", "type") == "Recreate"
    if recreates and dig(live, "spec", "strategy", "rollingUpdate"):
        patch["spec"] = {"strategy": {"type": "Recreate", "rollingUpdate": None}}
    return patch


def _transferred(live: Object, manager: str) -> list[Object]:
    """The object's managedFields with the installers' entries made ours; empty if it has none."""
    ours, theirs, others = [], [], []
    for entry in dig(live, "metadata", "managedFields", default=()):
        fields = entry.get("fieldsV1") or {}
        if entry.get("subresource") or entry.get("manager") not in {manager, *_INSTALLERS}:
            others.append(entry)
        elif entry.get("manager") == manager:
            ours.append(fields)
        else:
            # Labels and annotations stay: someone may have added them with the same tool.
            theirs.append({key: value for key, value in fields.items() if key != "f:metadata"})
    if not any(theirs):
        return []
    merged = {
        "manager": manager,
        "operation": "Apply",
        "apiVersion": live["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": reduce(_union, ours + theirs),
    }
    return [merged, *others]


def _union(one: Object, other: Object) -> Object:
    return {key: _union(one.get(key, {}), other.get(key, {})) for key in one | other}
