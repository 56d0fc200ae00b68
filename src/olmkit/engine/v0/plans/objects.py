"""Writing the object of one step of an InstallPlan."""

from contextlib import suppress

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api.crd import compatibility
from olmkit.engine.runtime.failures import prefixed
from olmkit.engine.runtime.writer import Writer, satisfies
from olmkit.engine.v0 import meta
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.groups import rules
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.errors import ConflictError
from olmkit.objects import (
    Kind,
    Object,
    annotations_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owner_reference,
    owners_of,
)

_RBAC = (
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.ROLE,
    kinds.ROLE_BINDING,
    kinds.SERVICE_ACCOUNT,
)
_TYPED = {kind.name: kind for kind in (*kinds.BUILT_IN, olm.CSV) if kind.name in olm.TYPED}
_TYPED[olm.SUBSCRIPTION.name] = olm.SUBSCRIPTION  # OLM itself adds these steps, for dependencies


def is_supported(manifest: Object) -> bool:
    return manifest["kind"] in _TYPED or manifest["kind"] in olm.SUPPORTED


def is_absent(engine: Engine, step: Object, namespace: str) -> bool:
    """Whether the cache proves that the step's object does not exist."""
    resource = step["resource"]
    kind = next((kind for kind in (*_RBAC, kinds.CRD) if kind.name == resource["kind"]), None)
    return kind is not None and engine.cache.get(kind, resource["name"], namespace) is None


async def apply(
    engine: Engine, writer: Writer, plan: Object, manifest: Object, csv: Object, *, generated: bool
) -> str:
    """Create or update the object, on behalf of `csv`. Returns the step's status."""
    kind = _TYPED.get(manifest["kind"]) or await engine.client.kind_of(manifest)
    namespace, name = namespace_of(plan), name_of(manifest)
    live = engine.cache.get(kind, name, namespace)
    if live and is_terminating(live):
        return "NotPresent"
    if live and kind.group == olm.GROUP:
        return "Present"
    metadata: Object = {
        "labels": labels_of(manifest) | meta.MANAGED,
        "annotations": annotations_of(manifest),
    }
    if kind == olm.CSV:
        metadata["annotations"] = metadata["annotations"] | rules.member_annotations(
            engine.group(namespace) or {}
        )
        metadata["finalizers"] = [keys.CSV_FINALIZER]
    elif kind == olm.SUBSCRIPTION:
        metadata["annotations"] = {keys.GENERATED_BY: name_of(plan)}
    elif csv and (generated or kind not in _RBAC):
        metadata |= _ownership(kind, csv, live, metadata["labels"])
    obj = manifest | kind.new(name, namespace, metadata=metadata)
    with prefixed(f"error creating {_noun(kind)} {name}"):
        return await _write(writer, obj, live)


def _ownership(kind: Kind, csv: Object, live: Object | None, labels: dict[str, str]) -> Object:
    if not kind.namespaced:
        return {"labels": labels | meta.labelled_for(csv)}
    owners = [owner_reference(csv)]
    if kind == kinds.SERVICE_ACCOUNT:  # the predecessor runs on it until it is replaced
        earlier = owners_of(live)
        owners += (owner for owner in earlier if owner["uid"] != owners[0]["uid"])
    return {"labels": labels | keys.components_of(csv), "ownerReferences": owners}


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


async def apply_crd(engine: Engine, manifest: Object, csv: Object) -> str:
    """Create the CRD, or replace it if that is safe. Returns the step's status."""
    name = name_of(manifest)
    await engine.client.kind_of(manifest)
    if engine.cache.get(kinds.CRD, name) is None:
        with suppress(ConflictError):
            await engine.writer.create(_labelled_crd(engine, manifest, csv, {}))
            return "WaitingForApi"
    live = await engine.client.get(kinds.CRD, name)
    if live is None or is_terminating(live):
        return "NotPresent"
    await _check_upgrade(engine, live, manifest)
    replacement = _labelled_crd(engine, manifest, csv, live)
    replacement["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
    with prefixed(f'error updating CRD "{name}"'):
        await engine.writer.update(replacement)
    return "Present"


def _labelled_crd(engine: Engine, manifest: Object, csv: Object, live: Object) -> Object:
    """The manifest, with the labels and annotations of each CSV that shares the CRD."""
    others = {
        key: value
        for key, value in annotations_of(live).items()
        if key.startswith(keys.INSTALLED_ALONGSIDE_PREFIX) and engine.csv(value.partition("/")[::2])
    }
    owned = any(crd["name"] == name_of(manifest) for crd in csvs.crds(csv, "owned"))
    components = keys.components_of(live) | (keys.components_of(csv) if owned else {})
    metadata = {
        "name": name_of(manifest),
        "labels": labels_of(manifest) | components | meta.MANAGED,
        "annotations": annotations_of(manifest) | others | meta.alongside(csv),
    }
    return manifest | {"metadata": metadata}


async def _check_upgrade(engine: Engine, live: Object, new: Object) -> None:
    client = engine.client.using(retry_timeout=5)
    with prefixed(f'error validating existing CRs against new CRD\'s schema for "{name_of(new)}"'):
        listed = {kind: await client.list(kind) for kind in compatibility.kinds_to_check(live, new)}
    for objection in compatibility.objections(live, new, listed):
        if objection.blocking:
            raise OlmkitError(objection.message)
