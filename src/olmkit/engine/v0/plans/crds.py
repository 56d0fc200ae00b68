"""A plan's step for a CRD."""

from contextlib import suppress

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api.crd import compatibility
from olmkit.engine.runtime.failures import prefixed
from olmkit.engine.v0 import marks
from olmkit.engine.v0.controller import Engine
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.errors import ConflictError
from olmkit.objects import Object, annotations_of, is_terminating, labels_of, name_of


async def apply(engine: Engine, manifest: Object, csv: Object) -> str:
    """Create the CRD, or replace it if that is safe. The answer is the step's status."""
    name = name_of(manifest)
    await engine.client.kind_of(manifest)
    if engine.cache.get(kinds.CRD, name) is None:
        with suppress(ConflictError):
            await engine.writer.create(_marked(engine, manifest, csv, {}))
            return "WaitingForApi"
    live = await engine.client.get(kinds.CRD, name)
    if live is None or is_terminating(live):
        return "NotPresent"
    await _check_upgrade(engine, live, manifest)
    replacement = _marked(engine, manifest, csv, live)
    replacement["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
    with prefixed(f'error updating CRD "{name}"'):
        await engine.writer.update(replacement)
    return "Present"


def _marked(engine: Engine, manifest: Object, csv: Object, live: Object) -> Object:
    """The manifest, with the marks of this CSV and of the others that still share the CRD."""
    sharers = {
        key: value
        for key, value in annotations_of(live).items()
        if key.startswith(marks.ALONGSIDE) and engine.csv(value.partition("/")[::2])
    }
    owned = any(crd["name"] == name_of(manifest) for crd in csvs.crds(csv, "owned"))
    components = keys.components_of(live) | (keys.components_of(csv) if owned else {})
    metadata = {
        "name": name_of(manifest),
        "labels": labels_of(manifest) | components | marks.MANAGED,
        "annotations": annotations_of(manifest) | sharers | marks.alongside(csv),
    }
    return manifest | {"metadata": metadata}


async def _check_upgrade(engine: Engine, live: Object, new: Object) -> None:
    client = engine.client.using(retry_timeout=5)
    with prefixed(f'error validating existing CRs against new CRD\'s schema for "{name_of(new)}"'):
        listed = {kind: await client.list(kind) for kind in compatibility.kinds_to_check(live, new)}
    for objection in compatibility.objections(live, new, listed):
        if objection.blocking:
            raise OlmkitError(objection.message)
