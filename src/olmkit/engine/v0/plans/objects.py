"""A plan's step for anything but a CRD."""

from contextlib import suppress

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.engine.runtime.failures import prefixed
from olmkit.engine.runtime.writer import Writer, satisfies
from olmkit.engine.v0 import marks
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.groups import rules
from olmkit.kube import kinds
from olmkit.kube.errors import ConflictError
from olmkit.objects import (
    Kind,
    Object,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owner_reference,
)

_RBAC = (
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.ROLE,
    kinds.ROLE_BINDING,
    kinds.SERVICE_ACCOUNT,
)
# Upstream decodes these into its own types, so the manifest's apiVersion plays no part.
_TYPED = {
    kind.name: kind
    for kind in (*_RBAC, kinds.CONFIG_MAP, kinds.SECRET, kinds.SERVICE, olm.CSV, olm.SUBSCRIPTION)
}
_DISCOVERED = {
    "ConsoleCLIDownload",
    "ConsoleLink",
    "ConsolePlugin",
    "ConsoleQuickStart",
    "ConsoleYAMLSample",
    "NetworkPolicy",
    "PodDisruptionBudget",
    "PriorityClass",
    "PrometheusRule",
    "ServiceMonitor",
    "VerticalPodAutoscaler",
}


def is_supported(manifest: Object) -> bool:
    return manifest["kind"] in _TYPED or manifest["kind"] in _DISCOVERED


def is_absent(engine: Engine, step: Object, namespace: str) -> bool:
    """Whether the cache proves that the step's object does not exist."""
    resource = step["resource"]
    kind = next((kind for kind in (*_RBAC, kinds.CRD) if kind.name == resource["kind"]), None)
    return kind is not None and engine.cache.get(kind, resource["name"], namespace) is None


async def apply(
    engine: Engine, writer: Writer, plan: Object, manifest: Object, csv: Object, *, generated: bool
) -> str:
    """Create or update the object, on behalf of `csv`. The answer is the step's status."""
    kind = _TYPED.get(manifest["kind"]) or await engine.client.kind_of(manifest)
    namespace, name = namespace_of(plan), name_of(manifest)
    live = engine.cache.get(kind, name, namespace)
    if live and is_terminating(live):
        return "NotPresent"
    if live and kind.group == olm.GROUP:
        return "Present"
    metadata: Object = {
        "labels": labels_of(manifest) | marks.MANAGED,
        "annotations": annotations_of(manifest),
    }
    if kind == olm.CSV:
        metadata["annotations"] = metadata["annotations"] | rules.member_annotations(
            engine.group(namespace) or {}
        )
        metadata["finalizers"] = [marks.FINALIZER]
    elif kind == olm.SUBSCRIPTION:
        metadata["annotations"] = {keys.GENERATED_BY: name_of(plan)}
    elif csv and (generated or kind not in _RBAC):
        metadata |= _ownership(kind, csv, live, metadata["labels"])
    obj = manifest | kind.new(name, namespace, metadata=metadata)
    with prefixed(f"error creating {_noun(kind)} {name}"):
        return await _write(writer, obj, live)


def _ownership(kind: Kind, csv: Object, live: Object | None, marked: dict[str, str]) -> Object:
    if not kind.namespaced:
        return {"labels": marked | marks.labelled_for(csv)}
    owners = [owner_reference(csv)]
    if kind == kinds.SERVICE_ACCOUNT:  # the predecessor runs on it until it is replaced
        earlier = dig(live, "metadata", "ownerReferences", default=())
        owners += (owner for owner in earlier if owner["uid"] != owners[0]["uid"])
    return {"labels": marked | keys.components_of(csv), "ownerReferences": owners}


async def _write(writer: Writer, obj: Object, live: Object | None) -> str:
    if live is None:
        with suppress(ConflictError):
            await writer.create(obj)
            return "Created"
    if not (live and satisfies(live, obj)):
        await writer.overwrite(obj)
    return "Present"


def _noun(kind: Kind) -> str:
    return {olm.CSV: "csv", kinds.SERVICE_ACCOUNT: "service account"}.get(kind, kind.name.lower())
