"""Dependencies of a new version that no installed operator and no catalog provides."""

from collections.abc import Iterator

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api.csv import Api
from olmkit.api.kinds import CSV, PACKAGE_MANIFEST
from olmkit.bundle.model import Bundle
from olmkit.catalog.model import Catalog
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.objects import Object, annotations_of, dig, name_of, ref
from olmkit.operators.v0.state import Operator


def are_declared(bundle: Bundle) -> bool:
    """Whether OLM might install other operators for this bundle."""
    types = [str(document.value.get("type")) for document in bundle.metadata.properties]
    properties = " ".join([*types, annotations_of(bundle.csv).get(keys.DECLARED_PROPERTIES, "")])
    constrains = ".required" in properties or "olm.constraint" in properties
    return bool(bundle.metadata.dependencies or csvs.apis(bundle.csv, "required") or constrains)


async def missing(
    client: Client, bundle: Bundle, catalog: Catalog, operator: Operator
) -> list[Finding]:
    """An error for each package or API that neither a neighbour nor any catalog has.

    The package server describes only the head of each channel, so versions are left to OLM.
    """
    provided = {f"package {name}" for name in catalog.packages}
    for package in catalog.packages.values():
        for other in package.bundles.values():
            provided.update(_api(Api.from_json(it)) for it in other.values("olm.gvk"))
    for csv in operator.other_csvs:
        provided.update(_owned(csv), [f"package {csvs.package(csv, operator.neighbours)}"])
    if needed := [need for need in _needs(bundle) if need not in provided]:
        try:
            where = operator.namespace
            manifests, _ = await client.list_at(PACKAGE_MANIFEST, where, {}, metadata_only=False)
        except ApiError:
            return []  # OLM will not begin what it cannot resolve
        for manifest in manifests:
            provided.add(f"package {name_of(manifest)}")
            for channel in dig(manifest, "status", "channels", default=()):
                provided.update(_owned({"spec": channel.get("currentCSVDesc")}))
    return [
        Finding(
            "dependency-unsatisfiable",
            "error",
            f"{bundle.name} requires {need}, which no operator in namespace "
            f"{operator.namespace} and no catalog provides",
            object=ref(CSV.new(bundle.name)),
            fix="Add a catalog that has it.",
        )
        for need in dict.fromkeys(needed)
        if need not in provided
    ]


def _needs(bundle: Bundle) -> Iterator[str]:
    yield from map(_api, csvs.apis(bundle.csv, "required"))
    for dependency in (document.value for document in bundle.metadata.dependencies):
        if dependency.get("type") == "olm.package":
            yield f"package {dig(dependency, 'value', 'packageName')}"
        elif dependency.get("type") == "olm.gvk":
            yield _api(Api.from_json(dependency.get("value")))


def _owned(csv: Object) -> Iterator[str]:
    return map(_api, csvs.apis(csv, "owned"))


def _api(api: Api) -> str:
    return f"the API {api.kind}.{api.group}"
