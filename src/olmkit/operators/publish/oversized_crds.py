"""Writing a bundle's CRDs where they are too large for upstream OLM's InstallPlan."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from olmkit import events, tasks
from olmkit.api import keys
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogBundle
from olmkit.catalog.render.blobs import manifest_json, object_properties
from olmkit.catalog.validate.report import PLAN_BUDGET, PLAN_LIMIT
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, NotServedError
from olmkit.kube.kinds import CRD
from olmkit.kube.wait import Waiter
from olmkit.objects import Object, dig, labels_of, name_of, ref


@dataclass(frozen=True, slots=True)
class OversizedCRDs:
    """CRDs that upstream OLM cannot fit into a plan, so that olmkit must write them itself."""

    blobs: list[Object]
    """The catalog without them."""
    crds: dict[str, list[Object]]
    """By the name of their CSV."""

    @classmethod
    def of(cls, catalog: Catalog, namespace: str) -> Self:
        packages = [list(package.bundles.values()) for package in catalog.packages.values()]
        inline = [[bundle for bundle in bundles if not bundle.image] for bundles in packages]
        share = PLAN_BUDGET // max(sum(map(bool, inline)), 1)  # a plan holds one of each
        crds, slimmed = {}, {}
        for bundle in (bundle for bundles in inline for bundle in bundles):
            if sum(map(len, bundle.manifests())) > share:
                crds[bundle.name], slimmed[id(bundle.document.value)] = _split(bundle, namespace)
        return cls([slimmed.get(id(blob), blob) for blob in catalog.blobs], crds)

    async def write(self, waiter: Waiter, csvs: Iterable[str]) -> None:
        """Write the CRDs of these CSVs, once. The preflight has checked them as OLM would."""
        if due := [crd for name in csvs for crd in self.crds.pop(name, ())]:
            with events.task("Write the CRDs, which are too large for an InstallPlan") as task:
                await tasks.gather(*(put(waiter.client, it, dry_run=False) for it in due), limit=4)
                await waiter.until_ready(due, task)


async def put(client: Client, crd: Object, *, dry_run: bool) -> None:
    """Replace the CRD whole, as OLM does, but keep the labels by which others find it."""
    live = await client.get(CRD, name_of(crd), metadata_only=True)
    metadata = {"name": name_of(crd), "labels": labels_of(live or {}) | labels_of(crd)}
    metadata |= {"annotations": dig(crd, "metadata", "annotations")}
    try:
        await client.put(crd | {"metadata": metadata}, dry_run=dry_run)
    except ApiError as error:
        if error.status not in (400, 413, 422) and not isinstance(error, NotServedError):
            raise
        finding = Finding(
            "crd-rejected",
            "error",
            f"the API server refuses CRD {name_of(crd)}",
            object=ref(crd),
            evidence=[str(error)],
            fix="Correct the CRD in the bundle.",
        )
        raise OlmkitError.of(finding) from None


def _split(bundle: CatalogBundle, namespace: str) -> tuple[list[Object], Object]:
    """A bundle's CRDs, labelled as OLM would, and its blob without them."""
    labels = {keys.MANAGED: "true", keys.component_label(bundle.package, namespace): ""}
    objects = bundle.objects()
    crds = [
        obj | {"metadata": obj["metadata"] | {"labels": labels_of(obj) | labels}}
        for obj in objects
        if obj["kind"] == CRD.name
    ]
    rest = [manifest_json(obj) for obj in objects if obj["kind"] != CRD.name]
    if (size := sum(map(len, rest))) > PLAN_LIMIT:
        message = f"{bundle.name} has {size >> 10} KiB of manifests besides its CRDs"
        remedy = f"An InstallPlan holds about {PLAN_LIMIT >> 10} KiB: shrink the largest ones."
        raise OlmkitError.of(Finding("bundle-too-large", "error", message, fix=remedy))
    properties = [item for item in bundle.properties if item.get("type") != schemas.OBJECT]
    return crds, bundle.document.value | {"properties": properties + object_properties(rest)}
