"""Resolving from files: a few cluster objects, and catalogs that stand in for their sources."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from olmkit import yamlio
from olmkit.api import keys
from olmkit.api.kinds import CATALOG_SOURCE, CSV, OPERATOR_GROUP, SUBSCRIPTION
from olmkit.api.subscription import catalog as catalog_of
from olmkit.bundle.fields import shape_of
from olmkit.catalog.model import Catalog
from olmkit.errors import InputError
from olmkit.objects import Object, dig, name_of, namespace_of
from olmkit.resolver.v0.resolve import Resolution, resolve
from olmkit.resolver.v0.sources import Source
from olmkit.yamlio.shapes import Shape, conform

GLOBAL_NAMESPACES = ("olm", "openshift-marketplace")

_METADATA: Shape = {"name": str, "namespace": str, "annotations": {str: str}}
_SHAPES: dict[str, Shape] = {
    CATALOG_SOURCE.name: {"metadata": _METADATA, "spec": {"priority": int}},
    CSV.name: shape_of(CSV.name) | {"metadata": _METADATA},
    OPERATOR_GROUP.name: {"metadata": _METADATA},
    SUBSCRIPTION.name: {
        "metadata": _METADATA,
        "spec": dict.fromkeys(("name", "channel", "source", "sourceNamespace", "startingCSV"), str),
        "status": {"installedCSV": str},
    },
}


def read_objects(path: Path) -> list[Object]:
    """The objects in a file that bear on resolution, their fields of the right types."""
    documents = yamlio.load_objects(yamlio.load_argument(path))
    relevant = [document for document in documents if document.value["kind"] in _SHAPES]
    for document in relevant:
        if faults := conform(document, _SHAPES[document.value["kind"]] | {"apiVersion": str}):
            raise faults[0]
        if "apiVersion" not in document.value:
            raise document.error("apiVersion is missing")
    return [document.value for document in relevant]


def resolve_objects(
    catalogs: Mapping[str, Catalog],
    objects: Sequence[Object],
    *,
    namespace: str | None = None,
    global_namespaces: Sequence[str] = GLOBAL_NAMESPACES,
) -> Resolution:
    """Resolve one namespace of `objects`. `catalogs` are keyed by their CatalogSource's name.

    A catalog with no CatalogSource among the objects is wherever a Subscription expects it.
    """
    namespace = namespace or _only_namespace(objects)
    local = [obj for obj in objects if namespace_of(obj) in ("", namespace)]
    subscriptions = [
        _with_source_namespace(obj, namespace) for obj in local if SUBSCRIPTION.matches(obj)
    ]
    groups = filter(OPERATOR_GROUP.matches, local)
    isolated = any(map(keys.excludes_global_catalogs, groups))
    visible = {namespace, *(() if isolated else global_namespaces)}

    priorities = {
        (name_of(it), namespace_of(it) or namespace): dig(it, "spec", "priority", default=0)
        for it in filter(CATALOG_SOURCE.matches, objects)
    }
    homes = {name: home for home, name in map(catalog_of, subscriptions)}
    for name in catalogs.keys() - {name for name, _ in priorities}:
        priorities[name, homes.get(name, namespace)] = 0
    sources = []
    for (name, home), priority in priorities.items():
        if home not in visible:
            continue
        if name not in catalogs:
            raise InputError(
                f"CatalogSource {home}/{name} has no content; pass --catalog {name}=DIR"
            )
        sources.append(Source.of(catalogs[name], name, home, priority=priority))
    return resolve(namespace, sources, subscriptions, [obj for obj in local if CSV.matches(obj)])


def subscription_to(
    package: str, catalogs: Mapping[str, Catalog], *, channel: str = "", starting_csv: str = ""
) -> Object:
    """A Subscription to the first of the catalogs that has the package."""
    having = (name for name, catalog in catalogs.items() if package in catalog.packages)
    source = next(having, next(iter(catalogs), ""))
    spec = {"name": package, "source": source, "channel": channel, "startingCSV": starting_csv}
    return SUBSCRIPTION.new(package, spec=spec)


def _with_source_namespace(subscription: Object, namespace: str) -> Object:
    spec = dig(subscription, "spec", default={})
    home = spec.get("sourceNamespace") or namespace
    return subscription | {"spec": spec | {"sourceNamespace": home}}


def _only_namespace(objects: Sequence[Object]) -> str:
    for kind in (SUBSCRIPTION, CSV):
        found = sorted({namespace_of(obj) for obj in objects if kind.matches(obj)} - {""})
        if len(found) > 1:
            raise InputError(
                f"OLM resolves one namespace at a time; choose with -n: {', '.join(found)}"
            )
        if found:
            return found[0]
    return "default"
