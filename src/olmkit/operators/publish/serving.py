"""Serving a catalog on a cluster, from ConfigMaps.

Each version of it gets its own ConfigMaps, pod and address. The CatalogSource is written only
once they work, because an unreachable catalog stops OLM in the whole namespace.
"""

import asyncio
import hashlib
import json
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from olmkit import events, tasks
from olmkit.api import keys
from olmkit.api.kinds import CATALOG_SOURCE, CSV, OLM_CONFIG
from olmkit.catalog import configmaps
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, prune, readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError, ForbiddenError
from olmkit.kube.wait import Waiter
from olmkit.kube.watch import Selection, View, watching
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    is_dependent,
    labels_of,
    name_of,
    namespace_of,
    owner_reference,
    ref,
    uid_of,
)
from olmkit.operators.publish import catalog_pod
from olmkit.operators.publish.catalog_pod import POD_OPTIONS, PORT, PodOptions

_LONGEST_SLUG = 45  # with the prefix and a digest, a Service's 63 characters


@dataclass(frozen=True, slots=True)
class Staged:
    """A catalog that works, and that OLM does not know yet."""

    source: Object
    first_address: str
    """The pod's IP if the Service is new, since OLM backs off while that is not routed yet."""
    parts: list[Object]

    @property
    def starts_with_pod_ip(self) -> bool:
        return bool(self.first_address != self.source["spec"]["address"])


def source_name(package: str) -> str:
    slug = re.sub("[^a-z0-9]+", "-", package.lower()).strip("-")
    if slug != package or len(slug) > _LONGEST_SLUG:
        slug = f"{slug[: _LONGEST_SLUG - 11]}-{_digest(package)}"
    return f"olmkit-{slug}"


def is_ours(source: Object) -> bool:
    return labels_of(source).get(configmaps.SOURCE) == name_of(source)


async def needs_pod(client: Client) -> bool:
    """False on the built-in OLM, which reads the ConfigMaps itself."""
    with suppress(ForbiddenError):
        config = await client.get(OLM_CONFIG, "cluster", metadata_only=True)
        return not keys.is_builtin_engine(config)
    return True


async def read_source(client: Client, package: str, namespace: str) -> Object | None:
    """Our CatalogSource for the package. It raises if that is not one that we may rewrite."""
    source = await client.get(CATALOG_SOURCE, source_name(package), namespace)
    if source and not (is_ours(source) and configmaps.part_names(source)):
        raise OlmkitError(f"{ref(source)} has the name that olmkit needs, but is not olmkit's")
    return source


async def read_blobs(client: Client, source: Object) -> list[Object]:
    names, namespace = configmaps.part_names(source), namespace_of(source)
    parts = await tasks.gather(*(client.get(kinds.CONFIG_MAP, name, namespace) for name in names))
    return configmaps.unpack([part for part in parts if part])


async def stage(
    waiter: Waiter, blobs: Iterable[Object], package: str, namespace: Object, pod: PodOptions | None
) -> Staged:
    """Store the catalog and, given options for one, wait until its pod serves it."""
    client, name, where = waiter.client, source_name(package), name_of(namespace)
    labels = {configmaps.SOURCE: name, keys.PACKAGE: package}
    packed = configmaps.pack(blobs, name, where)
    annotations = packed.annotations | ({POD_OPTIONS: json.dumps(pod.given())} if pod else {})
    server = f"{name}-{_digest(json.dumps(annotations))}"
    address = first_address = f"{server}.{where}.svc:{PORT}"
    parts = await tasks.gather(*map(client.apply, packed.config_maps))
    spec: Object = {"sourceType": "grpc", "address": address}
    spec |= {"displayName": package, "publisher": "olmkit"}
    if pod:
        spec |= {"secrets": [pod.pull_secret]} if pod.pull_secret else {}
        objects = catalog_pod.server_objects(server, namespace, [*map(name_of, parts)], labels, pod)
        parts += await _start_server(client, objects, name)
        ip = await _await_pod(waiter, server, where)
        if ip and dig(await client.get(CATALOG_SOURCE, name, where), "spec", "address") != address:
            first_address = f"[{ip}]:{PORT}" if ":" in ip else f"{ip}:{PORT}"
    metadata = {"labels": labels, "annotations": annotations}
    source = CATALOG_SOURCE.new(name, where, metadata=metadata, spec=spec)
    return Staged(source, first_address, parts)


@asynccontextmanager
async def published(
    waiter: Waiter, staged: Staged, csv: str, rolls_back: Callable[[BaseException], bool]
) -> AsyncIterator[None]:
    """Point OLM at the staged catalog, and delete the earlier catalog's objects on exit.

    After an error that `rolls_back` accepts, OLM reads the earlier catalog again instead.
    """
    client = waiter.client
    earlier = await client.get(CATALOG_SOURCE, name_of(staged.source), namespace_of(staged.source))
    first = staged.source | {"spec": staged.source["spec"] | {"address": staged.first_address}}
    source = await client.apply(first)
    with events.task("Connect OLM to the catalog") as task:
        await _await_connection(waiter, first, task)
    early = asyncio.create_task(_switch_to_service(client, staged, csv))
    try:
        try:
            yield
        finally:
            early.cancel()
            await asyncio.wait([early])
    except BaseException as error:
        if rolls_back(error):
            await _roll_back(waiter, staged, source, earlier)
            raise
        with suppress(ClusterError):  # the first failure says more, and a rerun finishes too
            await _finish(client.using(retry_timeout=0), staged, source)
        raise
    await _finish(client, staged, source)
    if staged.starts_with_pod_ip:
        await _await_connection(waiter, staged.source)


async def list_parts(client: Client, source: str, namespace: str) -> list[Object]:
    """All that was ever staged for a CatalogSource, even by a run that was killed."""
    parts: list[Object] = []
    for kind in (kinds.DEPLOYMENT, kinds.SERVICE, kinds.NETWORK_POLICY, kinds.CONFIG_MAP):
        with suppress(ForbiddenError):
            labels = {configmaps.SOURCE: source}
            parts += await client.list(kind, namespace, labels=labels, metadata_only=True)
    return parts


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]


async def _start_server(client: Client, objects: list[Object], source: str) -> list[Object]:
    deployment, service, policy = objects
    # An earlier attempt whose pod never started would be taken for the cause of any stall.
    labels = {configmaps.SOURCE: source}
    for other in await client.list(kinds.DEPLOYMENT, namespace_of(deployment), labels=labels):
        if name_of(other) != name_of(deployment) and readiness.pending(other):
            await prune.delete(client, [other])
    written = await tasks.gather(client.apply(deployment), client.apply(service))
    with suppress(ForbiddenError):  # most namespaces need none
        written.append(await client.apply(policy))
    return written


async def _await_pod(waiter: Waiter, name: str, namespace: str) -> str:
    """The IP of the server's pod, once that is ready."""

    def pending(view: View) -> str | None:
        awaited = [readiness.pending(pod) for pod in view.all()] or ["does not exist yet"]
        return f"the pod of Deployment {name} {awaited[-1]}" if all(awaited) else None

    with events.task("Start the catalog's pod") as task:
        selection = Selection(kinds.POD, namespace, {catalog_pod.SERVER: name})
        view = await waiter.watch([selection], pending, task)
    ready = next((pod for pod in view.all() if not readiness.pending(pod)), None)
    return str(dig(ready, "status", "podIP", default=""))


async def _await_connection(
    waiter: Waiter, source: Object, task: events.Task | None = None
) -> None:
    name, where = name_of(source), namespace_of(source)

    def pending(view: View) -> str | None:
        live = view.get(CATALOG_SOURCE, name, where) or {}
        if dig(live, "status", "connectionState", "address") != source["spec"]["address"]:
            return f"OLM has not seen CatalogSource {name} yet"
        return readiness.describe(live)

    await waiter.watch([Selection.named(CATALOG_SOURCE, name, where)], pending, task)


async def _switch_to_service(client: Client, staged: Staged, csv: str) -> None:
    """Once the CSV exists OLM has read the catalog, and can reconnect while the operator starts."""
    if staged.starts_with_pod_ip:
        selection = Selection.named(CSV, csv, namespace_of(staged.source), metadata_only=True)
        with suppress(ClusterError):  # `_finish` does it again
            async with watching(client, selection) as view:
                await view.until(view.all)
            await client.apply(staged.source)


async def _finish(client: Client, staged: Staged, source: Object) -> None:
    """Give the CatalogSource its Service's address and its parts, and delete all older parts."""
    if staged.starts_with_pod_ip:
        await client.apply(staged.source)
    used = set(map(uid_of, staged.parts))
    parts = await list_parts(client, name_of(source), namespace_of(source))
    # With this owner, whoever deletes the CatalogSource, with any tool, deletes its parts too.
    adopt = {"ownerReferences": [owner_reference(source)]}
    orphans = (it for it in parts if uid_of(it) in used and not is_dependent(it, [uid_of(source)]))
    await tasks.gather(
        prune.patch_metadata(client, ((part, adopt) for part in orphans)),
        prune.delete(client, (part for part in parts if uid_of(part) not in used)),
    )


async def _roll_back(
    waiter: Waiter, staged: Staged, source: Object, earlier: Object | None
) -> None:
    """Put the earlier CatalogSource back, or none, and delete the parts that it does not use."""
    if earlier:
        metadata = {"labels": labels_of(earlier), "annotations": annotations_of(earlier)}
        restored = staged.source | {"spec": earlier["spec"]}
        await waiter.client.apply(restored | {"metadata": staged.source["metadata"] | metadata})
        await _await_connection(waiter, restored)
    else:
        await prune.delete(waiter.client, [source])
    kept = configmaps.part_names(earlier or {})
    server = dig(earlier, "spec", "address", default="").partition(".")[0]
    unused = (part for part in staged.parts if name_of(part) not in (*kept, server))
    await prune.delete(waiter.client, unused)
