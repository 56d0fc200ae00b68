"""Putting a catalog of one bundle on a cluster, as a ClusterCatalog.

The built-in OLM reads it from ConfigMaps. Upstream reads only images, so the bundle and the catalog
are pushed. Each content gets a ClusterCatalog of its own, so an extension's `generation` changes
with it, and the earlier one serves until the new one does.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from olmkit import events, tasks
from olmkit.api import v1
from olmkit.bundle.model import Bundle
from olmkit.catalog import configmaps, schemas
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import to_csv_metadata
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.kube import kinds, prune
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError
from olmkit.objects import Object, labels_of
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.operators.catalog_image import LOW_PRIORITY
from olmkit.operators.publish.serving import source_name
from olmkit.operators.v1 import state
from olmkit.operators.v1.state import Operator
from olmkit.operators.v1.waiting import Waits


@dataclass(frozen=True, slots=True)
class Push:
    """Where the images for upstream's OLM v1 go."""

    repository: str | None = None
    registry: RegistryOptions = field(default_factory=RegistryOptions)

    def __post_init__(self) -> None:
        if self.repository is not None:
            if {":", "@"} & set(self.repository.rpartition("/")[2]):
                raise InputError(f"--push-to takes a repository with no tag, not {self.repository}")
            Reference.parse(self.repository)

    def require(self, operator: Operator) -> None:
        if not self.repository and not operator.api.is_builtin:
            finding = Finding(
                "push-needed",
                "error",
                "OLM v1 installs only from a catalog image, so this needs --push-to REPOSITORY",
                fix="Name a repository that you can push to and that OLM's pods can pull from, "
                "such as --push-to quay.io/acme/scratch.",
            )
            raise OlmkitError.of(finding)


async def publish(waits: Waits, catalog: Catalog, bundle: Bundle, push: Push) -> str:
    """Return the name of a ClusterCatalog that serves the catalog, which holds only the bundle."""
    client, operator = waits.client, waits.operator
    is_stored = operator.api.is_builtin
    content = [operator.namespace, not is_stored and push.repository, catalog.blobs]
    name = f"{source_name(operator.package)}-{state.digest(content)}"
    labels, annotations = operator.labels | {configmaps.SOURCE: name}, {}
    if is_stored:
        if push.repository:
            events.note("Nothing is pushed, since the built-in OLM needs no registry")
        packed = configmaps.pack(catalog.blobs, name, v1.NAMESPACE)
        for part in packed.config_maps:
            part["metadata"]["labels"] = labels
        await tasks.gather(*map(client.apply, packed.config_maps))
        image, annotations = f"olmkit.invalid/{name}:stored", packed.annotations
    else:
        image = await _push(catalog, bundle, f"{push.repository}:{name}", push.registry)
    spec = {"source": {"type": "Image", "image": {"ref": image}}, "priority": LOW_PRIORITY}
    metadata = {"labels": labels, "annotations": annotations}
    written = await client.apply(v1.CLUSTER_CATALOG.new(name, metadata=metadata, spec=spec))
    try:
        with events.task("Serve the catalog") as task:
            await waits.until_serving([name], task)
    except BaseException:
        # A catalog that is not served stops every extension that selects no catalog by name.
        if name != state.selected_catalog(operator.extension or {}):
            with suppress(ClusterError):
                await prune.delete(client.using(retry_timeout=0), [written])
        raise
    return name


async def published(client: Client, operator: Operator) -> list[Object]:
    """All the catalogs and ConfigMaps that were made for the operator, even by a killed run."""
    wanted = [v1.CLUSTER_CATALOG, *[kinds.CONFIG_MAP] * operator.api.is_builtin]
    lists = await tasks.gather(
        *(
            client.list(it, v1.NAMESPACE, labels=operator.labels, metadata_only=True)
            for it in wanted
        )
    )
    return [obj for some in lists for obj in some]


async def withdraw_others(client: Client, operator: Operator, extensions: Iterable[Object]) -> None:
    """Delete the operator's catalogs that none of the extensions selects by name."""
    used = set(map(state.selected_catalog, extensions))
    found = await published(client, operator)
    await prune.delete(client, (it for it in found if labels_of(it)[configmaps.SOURCE] not in used))


async def _push(catalog: Catalog, bundle: Bundle, tag: str, registry: RegistryOptions) -> str:
    """The tags are named after the content, so no other image can have them."""
    from olmkit.bundle.image import push_bundle
    from olmkit.catalog.image import push_catalog

    with events.task(f"Push {tag}"):
        image = await push_bundle(bundle, f"{tag}-bundle", registry, overwrite=True)
        blobs = [
            to_csv_metadata(blob | {"image": str(image)}, bundle.csv)
            if blob["schema"] == schemas.BUNDLE
            else blob
            for blob in catalog.blobs
        ]
        pushed = await push_catalog(
            Catalog.of(blobs), registry, tag, base="scratch", labels={}, overwrite=True
        )
    return str(pushed)
