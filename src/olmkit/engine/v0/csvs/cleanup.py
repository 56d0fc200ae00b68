"""What the garbage collector cannot do for a CSV, which owns nothing outside its namespace."""

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.engine.v0 import marks
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.csvs import lineage, serving
from olmkit.kube import kinds
from olmkit.objects import Object, dig, is_terminating, namespace_of

CLUSTER_KINDS = (
    kinds.API_SERVICE,
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    *serving.ADMISSION_KINDS.values(),
)


async def finalize(engine: Engine, csv: Object) -> None:
    finalizers = dig(csv, "metadata", "finalizers", default=[])
    if marks.FINALIZER not in finalizers:
        return
    owned = marks.owner_labels(csv)
    leftovers = [obj for kind in CLUSTER_KINDS for obj in engine.cache.labelled(kind, owned)]
    await tasks.gather(*map(engine.writer.delete, leftovers))
    await _stop_converting(engine, csv)
    kept = [name for name in finalizers if name != marks.FINALIZER]
    await engine.writer.patch(csv, {"metadata": {"finalizers": kept}}, if_unchanged=True)


async def _stop_converting(engine: Engine, csv: Object) -> None:
    """A CRD whose conversion webhook is gone cannot be listed, nor even deleted."""
    names = csvs.converted_crds(csv)
    for heir in lineage.successors(csv, engine.csvs(namespace_of(csv))):
        if not is_terminating(heir):
            names -= csvs.converted_crds(heir)
    for name in names:
        crd = engine.cache.get(kinds.CRD, name)
        route = dig(crd, "spec", "conversion", "webhook", "clientConfig", "service", "namespace")
        if crd and route == namespace_of(csv):
            none = {"strategy": "None", "webhook": None}
            await engine.writer.patch(crd, {"spec": {"conversion": none}})
