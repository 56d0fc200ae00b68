"""The CRDs through which the engine serves OLM's API, and the mark that makes them its own."""

from collections.abc import Mapping, Sequence

from olmkit import tasks
from olmkit.api import keys
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, Object, labels_of, name_of

_COLUMN_TYPES = {"Age": "date", "LastUnpacked": "date", "Approved": "boolean"}


def mark(format_: int) -> dict[str, str]:
    return {keys.ENGINE: str(format_)}


def refuse_newer(marks: Mapping[str, str], format_: int) -> None:
    found = marks.get(keys.ENGINE, "")
    if found.isdecimal() and int(found) > format_:
        raise OlmkitError("a newer olmkit has run its engine on this cluster; upgrade olmkit")


def definition(kind: Kind, schema: Object, columns: Mapping[str, str], format_: int) -> Object:
    """A CRD with one version. `columns` maps the headings of `kubectl get` to JSON paths."""
    version = {
        "name": kind.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": name, "jsonPath": path, "type": _COLUMN_TYPES.get(name, "string")}
            for name, path in columns.items()
        ],
    }
    spec = {
        "group": kind.group,
        "names": {"kind": kind.name, "plural": kind.plural},
        "scope": "Namespaced" if kind.namespaced else "Cluster",
        "versions": [version],
    }
    return kinds.CRD.new(kind.resource, metadata={"labels": mark(format_)}, spec=spec)


async def install(client: Client, crds: Sequence[Object]) -> None:
    """Write the CRDs, and return once they are established.

    CRDs that upstream OLM left behind stay as they are: the engine works with either.
    """

    async def put(crd: Object) -> None:
        live = await client.get(kinds.CRD, name_of(crd), metadata_only=True)
        if live is None or keys.ENGINE in labels_of(live):
            await client.put(crd)

    await tasks.gather(*map(put, crds))
    async with watching(client, Selection(kinds.CRD, labels=keys.ENGINE)) as view:
        await view.until(lambda: not any(map(readiness.pending, view.all())))
