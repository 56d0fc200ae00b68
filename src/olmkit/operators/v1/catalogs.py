"""Reading the cluster's ClusterCatalogs, so that olmkit can resolve as v1 will."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from olmkit import tasks
from olmkit.api import v1
from olmkit.bundle.image import pull_files
from olmkit.bundle.model import CSV_KIND, Bundle, Metadata
from olmkit.catalog import configmaps, schemas
from olmkit.catalog.load.sources import pull_catalog
from olmkit.catalog.model import Catalog
from olmkit.catalog.pulling import pull_as_node
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.lint.v1.load import load_for_v1
from olmkit.objects import Object, condition_holds, dig, is_terminating, name_of, ref
from olmkit.oci.registry import Registries
from olmkit.operators.v1.state import Api, selected_catalog
from olmkit.resolver.v1.resolve import Choice, Source
from olmkit.yamlio import Document

_ATTEMPTS = 30
"""Each request goes to any replica of catalogd, and all but the leader answer 404."""


def selected(catalogs: Sequence[Object], source: Object) -> list[Object]:
    """Those from which an extension with this `spec.source.catalog` resolves."""
    extension = {"spec": {"source": {"catalog": source}}}
    usable = (it for it in catalogs if v1.is_available(it) and not is_terminating(it))
    return [it for it in usable if v1.selects_catalog(extension, it)]


def user_of(catalog: Object, extensions: Iterable[Object]) -> Object | None:
    """An extension that needs the catalog: it names it, or may have got its bundle from it."""
    is_served = condition_holds(catalog, v1.SERVING)
    users = (it for it in extensions if is_served or selected_catalog(it))
    return next((it for it in users if v1.selects_catalog(it, catalog)), None)


async def read(
    client: Client,
    api: Api,
    registries: Registries,
    catalogs: Sequence[Object],
    packages: Collection[str] = (),
) -> list[Source]:
    """What the catalogs serve now. Given `packages`, it may leave the others out."""

    async def read_one(catalog: Object) -> Source:
        if not api.is_builtin:
            content = await _from_catalogd(client, catalog, packages)
        elif names := configmaps.part_names(catalog):
            reads = (client.get(kinds.CONFIG_MAP, name, v1.NAMESPACE) for name in names)
            parts = list(filter(None, await tasks.gather(*reads)))
            content = Catalog.of(configmaps.unpack(parts), source=ref(catalog))
        else:
            image = catalog["status"]["resolvedSource"]["image"]["ref"]
            content = await pull_as_node(pull_catalog, image, registries.options)
        return Source(name_of(catalog), content, v1.priority(catalog))

    return await tasks.gather(*map(read_one, catalogs), limit=4)


async def fetch_bundle(api: Api, registries: Registries, choice: Choice, catalog: Object) -> Bundle:
    """The chosen bundle as v1 will read it. Only a catalog in ConfigMaps may hold its manifests."""
    listed = choice.bundle
    if api.is_builtin and configmaps.part_names(catalog) and listed.csv() and listed.version:
        manifests = tuple(Document(obj, "") for obj in listed.objects())
        *_, csv = (it for it in manifests if it.value["kind"] == CSV_KIND)
        metadata = Metadata(listed.package)
        return Bundle(Path(), csv, manifests, metadata, listed.version, v1_refusals=())
    folder, labels = await pull_as_node(pull_files, listed.image, registries.options)
    return replace(await asyncio.to_thread(load_for_v1, folder), image=listed.image, labels=labels)


async def _from_catalogd(client: Client, catalog: Object, packages: Collection[str]) -> Catalog:
    """Through the API server's proxy, since catalogd may pull from where olmkit cannot."""
    base = urlsplit(dig(catalog, "status", "urls", "base", default=""))
    service, _, domain = str(base.hostname).partition(".")
    namespace = domain.partition(".")[0]
    proxy = client.path(kinds.SERVICE, f"https:{service}:{base.port or 443}", namespace, "proxy")
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            text = await client.text(f"{proxy}/catalogs/{name_of(catalog)}/api/v1/all")
            break
        except ApiError as error:
            if error.status != 404 or not attempts_left:
                raise OlmkitError(f"cannot read {ref(catalog)} from catalogd: {error}") from None

    def decode() -> Catalog:
        # Most lines of a large catalog are about other packages, and need not be decoded.
        names = [f'"{name}"' for name in packages] or ["{"]
        lines = (line for line in text.split("\n") if any(name in line for name in names))
        blobs = (msgspec.json.decode(line, type=Object) for line in lines)
        wanted = (it for it in blobs if not packages or schemas.package_of(it) in packages)
        return Catalog.of(wanted, source=ref(catalog))

    try:
        return await asyncio.to_thread(decode)
    except msgspec.DecodeError as error:
        raise OlmkitError(f"catalogd's answer for {ref(catalog)} is no catalog: {error}") from None
