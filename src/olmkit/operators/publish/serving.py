"""Putting a catalog of ours on a cluster.

Each content gets ConfigMaps, a pod and an address of its own. The CatalogSource is written only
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
from olmkit.api.kinds import CATALOG_SOURCE, CSV, OLM_CONFIG
from olmkit.catalog import configmaps
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline, wait
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError, ForbiddenError
from olmkit.kube.watch import Selection, watching
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    labels_of,
    name_of,
    namespace_of,
    owner_reference,
    ref,
)
from olmkit.operators import deletion, marks
from olmkit.operators.publish import catalog_pod
from olmkit.operators.publish.catalog_pod import PodOptions
from olmkit.operators.v0.state import uid_of

_LONGEST_SLUG = 45  # with the prefix and a digest, a Service's 63 characters


@dataclass(frozen=True, slots=True)
class Staged:
    """A catalog that works, and that OLM does not know yet."""

    source: Object
    shortcut: str
    """The address to begin with. A new Service is routed a second late, and OLM then backs off."""
    parts: list[Object]
    scope: Scope

    @property
    def takes_shortcut(self) -> bool:
        return bool(self.shortcut != self.source["spec"]["address"])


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
        return marks.ENGINE not in annotations_of(config or {})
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
    client: Client,
    blobs: Iterable[Object],
    package: str,
    namespace: Object,
    pod: PodOptions | None,
    deadline: Deadline,
) -> Staged:
    """Store the catalog and, given options for one, wait until its pod serves it."""
    name, where = source_name(package), name_of(namespace)
    labels, scope = {configmaps.SOURCE: name, marks.PACKAGE: package}, Scope(where, package)
    packed = configmaps.pack(blobs, name, where)
    annotations = packed.annotations | ({marks.POD_OPTIONS: json.dumps(pod.given())} if pod else {})
    server = f"{name}-{_digest(json.dumps(annotations))}"
    address = shortcut = f"{server}.{where}.svc:{catalog_pod.PORT}"
    parts = await tasks.gather(*map(client.apply, packed.config_maps))
    spec: Object = {"sourceType": "grpc", "address": address}
    spec |= {"displayName": package, "publisher": "olmkit"}
    if pod:
        spec |= {"secrets": [pod.pull_secret]} if pod.pull_secret else {}
        objects = catalog_pod.server_objects(server, namespace, [*map(name_of, parts)], labels, pod)
        parts += await _start_server(client, objects, name)
        ip = await _await_pod(client, server, scope, deadline)
        if ip and dig(await client.get(CATALOG_SOURCE, name, where), "spec", "address") != address:
            shortcut = f"[{ip}]:{catalog_pod.PORT}" if ":" in ip else f"{ip}:{catalog_pod.PORT}"
    metadata = {"labels": labels, "annotations": annotations}
    source = CATALOG_SOURCE.new(name, where, metadata=metadata, spec=spec)
    return Staged(source, shortcut, parts, scope)


@asynccontextmanager
async def published(
    client: Client,
    staged: Staged,
    csv: str,
    deadline: Deadline,
    is_undone_by: Callable[[BaseException], bool],
) -> AsyncIterator[None]:
    """OLM reads the staged catalog from entry on. Exit retires those before it.

    After an error that `is_undone_by` accepts, OLM reads the earlier catalog again instead.
    """
    earlier = await client.get(CATALOG_SOURCE, name_of(staged.source), staged.scope.namespace)
    first = staged.source | {"spec": staged.source["spec"] | {"address": staged.shortcut}}
    source = await client.apply(first)
    with events.task("Connect OLM to the catalog") as task:
        await _await_connection(client, first, staged.scope, deadline, task)
    early = asyncio.create_task(_leave_shortcut(client, staged, csv))
    try:
        try:
            yield
        finally:
            early.cancel()
            await asyncio.wait([early])
    except BaseException as error:
        if is_undone_by(error):
            await _withdraw(client, staged, source, earlier, deadline)
            raise
        with suppress(ClusterError):  # the first failure says more, and a rerun settles too
            await _settle(client.using(retry_timeout=0), staged, source)
        raise
    await _settle(client, staged, source)
    if staged.takes_shortcut:
        await _await_connection(client, staged.source, staged.scope, deadline)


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
            await deletion.delete(client, other)
    written = await tasks.gather(client.apply(deployment), client.apply(service))
    with suppress(ForbiddenError):  # most namespaces need none
        written.append(await client.apply(policy))
    return written


async def _await_pod(client: Client, name: str, scope: Scope, deadline: Deadline) -> str:
    """The IP of the server's pod, once that is ready."""
    selection = Selection(kinds.POD, scope.namespace, {marks.SERVER: name})
    with events.task("Start the catalog's pod") as task:
        async with watching(client, selection) as view:

            def pending() -> str | None:
                awaited = [readiness.pending(pod) for pod in view.all()] or ["does not exist yet"]
                return f"the pod of Deployment {name} {awaited[-1]}" if all(awaited) else None

            await wait(client, view, pending, scope=scope, deadline=deadline, task=task)
            ready = next((pod for pod in view.all() if not readiness.pending(pod)), None)
            return str(dig(ready, "status", "podIP", default=""))


async def _await_connection(
    client: Client,
    source: Object,
    scope: Scope,
    deadline: Deadline,
    task: events.Task | None = None,
) -> None:
    name, where = name_of(source), namespace_of(source)
    async with watching(client, Selection.named(CATALOG_SOURCE, name, where)) as view:

        def pending() -> str | None:
            live = view.get(CATALOG_SOURCE, name, where) or {}
            if dig(live, "status", "connectionState", "address") != source["spec"]["address"]:
                return f"OLM has not seen CatalogSource {name} yet"
            awaited = readiness.pending(live)
            return awaited and f"CatalogSource {name} {awaited}"

        await wait(client, view, pending, scope=scope, deadline=deadline, task=task)


async def _leave_shortcut(client: Client, staged: Staged, csv: str) -> None:
    """Once the CSV exists OLM has read the catalog, and can reconnect while the operator starts."""
    if staged.takes_shortcut:
        selection = Selection.named(CSV, csv, staged.scope.namespace, metadata_only=True)
        with suppress(ClusterError):  # `_settle` does it again
            async with watching(client, selection) as view:
                await view.until(view.all)
            await client.apply(staged.source)


async def _settle(client: Client, staged: Staged, source: Object) -> None:
    """Give the CatalogSource its lasting address and its parts, and delete all older parts."""
    if staged.takes_shortcut:
        await client.apply(staged.source)
    used = set(map(uid_of, staged.parts))
    parts = await list_parts(client, name_of(source), namespace_of(source))
    await tasks.gather(
        *(_adopt(client, part, source) for part in parts if uid_of(part) in used),
        *(deletion.delete(client, part) for part in parts if uid_of(part) not in used),
    )


async def _withdraw(
    client: Client, staged: Staged, source: Object, earlier: Object | None, deadline: Deadline
) -> None:
    """Put the earlier CatalogSource back, or none, and delete the parts that it does not use."""
    if earlier:
        metadata = {"labels": labels_of(earlier), "annotations": annotations_of(earlier)}
        restored = staged.source | {"spec": earlier["spec"]}
        await client.apply(restored | {"metadata": staged.source["metadata"] | metadata})
        await _await_connection(client, restored, staged.scope, deadline)
    else:
        await deletion.delete(client, source)
    kept = configmaps.part_names(earlier or {})
    server = dig(earlier, "spec", "address", default="").partition(".")[0]
    unused = (part for part in staged.parts if name_of(part) not in (*kept, server))
    await tasks.gather(*(deletion.delete(client, part) for part in unused))


async def _adopt(client: Client, part: Object, source: Object) -> None:
    """Whoever deletes the CatalogSource, with any tool, deletes its parts too."""
    owners = dig(part, "metadata", "ownerReferences", default=())
    if [owner["uid"] for owner in owners] != [uid_of(source)]:
        address = await client.kind_of(part), name_of(part), namespace_of(part)
        await client.patch(
            *address, patch={"metadata": {"ownerReferences": [owner_reference(source)]}}
        )
