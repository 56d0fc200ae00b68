"""Reading and writing a cluster's objects."""

import copy
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self, TypeVar
from urllib.parse import quote

import msgspec

from olmkit import http
from olmkit.errors import InputError
from olmkit.kube import kinds
from olmkit.kube.config import Config, load_config
from olmkit.kube.errors import ApiError, NotFoundError, NotServedError
from olmkit.kube.transport import APPLY, JSON, Query, Request, Transport
from olmkit.objects import Kind, Object, dig, name_of, namespace_of

T = TypeVar("T")
Labels = str | Mapping[str, str] | None
"""A selector in kubectl's syntax, or labels that must all match."""
Objects = list[Object]

_PAGE = 500
_METADATA = "application/json;as={};g=meta.k8s.io;v=v1,application/json"


class Client:
    """A connection to one cluster; use it with `async with`.

    Throttling, server faults and dropped connections are retried for `retry_timeout` seconds. A
    namespace of None means all of them in `list`, and the context's everywhere else.
    """

    def __init__(
        self, config: Config, *, manager: str = "olmkit", retry_timeout: float = 20
    ) -> None:
        self.config = config
        self.manager = manager
        self.retry_timeout = retry_timeout
        self.transport = Transport(config)
        self._kinds = {(k.api_version, k.name): k for k in kinds.BUILT_IN}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.transport.close()

    @property
    def namespace(self) -> str:
        return self.config.namespace

    def using(self, *, manager: str | None = None, retry_timeout: float | None = None) -> Self:
        """A view of this connection with another field manager or retry timeout."""
        view = copy.copy(self)
        view.manager = manager or self.manager
        view.retry_timeout = self.retry_timeout if retry_timeout is None else retry_timeout
        return view

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: Any = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> Object:
        request = Request(method, path, query, body, content_type, accept)
        content = await self.transport.send(request, self.retry_timeout)
        try:
            return msgspec.json.decode(content, type=Object)
        except msgspec.DecodeError:
            message = f"{self.transport.address} does not answer as a Kubernetes API server does"
            raise ApiError(200, message) from None

    async def text(self, path: str, *, query: Query | None = None) -> str:
        """A plain answer, such as a log or a health check."""
        request = Request("GET", path, query, accept="*/*")
        return (await self.transport.send(request, self.retry_timeout)).decode(errors="replace")

    async def version(self) -> str:
        """The server's version, such as `1.34.3` or `1.30.4-eks-a737599`."""
        return str((await self.request("GET", "/version")).get("gitVersion", "")).removeprefix("v")

    async def discover(self, api_version: str) -> list[Kind]:
        """The kinds that the cluster serves in this group and version right now."""
        try:
            listing = await self.request("GET", _root(api_version))
        except NotFoundError:
            return []
        served = [
            Kind(api_version, resource["kind"], resource["name"], resource["namespaced"])
            for resource in listing.get("resources") or ()
            if "/" not in resource["name"]
        ]
        self._kinds.update({(api_version, kind.name): kind for kind in served})
        return served

    async def kind_of(self, obj: Object) -> Kind:
        """How to address an object. Only hits are cached: a missing kind may be served soon."""
        key = (str(obj.get("apiVersion") or ""), str(obj.get("kind") or ""))
        if key not in self._kinds and key[0]:
            await self.discover(key[0])
        if key not in self._kinds:
            message = f"the cluster does not serve {key[1]} in {key[0] or 'no API version'}"
            raise NotServedError(404, message)
        return self._kinds[key]

    async def address_of(self, obj: Object) -> tuple[Kind, str, str]:
        return await self.kind_of(obj), name_of(obj), namespace_of(obj)

    def forget(self, group: str) -> None:
        """Drop what discovery said of a group, whose CRDs may come back in another shape."""
        for key, kind in list(self._kinds.items()):
            if kind.group == group and kind not in kinds.BUILT_IN:
                del self._kinds[key]

    async def once_served(self, request: Callable[[], Awaitable[T]]) -> T:
        """Make a request for a kind whose CRD is new. Discovery has no watch, so it retries."""
        backoff = http.Backoff(self.retry_timeout, longest=0.25)
        while True:
            try:
                return await request()
            except NotServedError as error:
                self.transport.last_error = error
                if not await backoff.pause():
                    raise

    async def get(
        self, kind: Kind, name: str, namespace: str | None = None, *, metadata_only: bool = False
    ) -> Object | None:
        """The object, or None if it or its kind does not exist."""
        path = self.path(kind, name, namespace)
        try:
            return typed(await self.request("GET", path, accept=accepting(metadata_only)), kind)
        except NotFoundError:
            return None

    async def list(
        self,
        kind: Kind,
        namespace: str | None = None,
        *,
        labels: Labels = None,
        fields: str | None = None,
        metadata_only: bool = False,
    ) -> Objects:
        """Every match. A kind that is not served has none."""
        try:
            query = selecting(labels, fields)
            return (await self.list_at(kind, namespace, query, metadata_only=metadata_only))[0]
        except NotServedError:
            return []

    async def list_at(
        self, kind: Kind, namespace: str | None, query: Query, *, metadata_only: bool = False
    ) -> tuple[Objects, str]:
        """Every match, and the resource version from which a watch goes on."""
        path, accept = collection(kind, namespace), accepting(metadata_only, "List")
        items: Objects = []
        token, limit = None, _PAGE
        while True:
            try:
                paging = {**query, "limit": limit, "continue": token}
                page = await self.request("GET", path, query=paging, accept=accept)
            except ApiError as error:
                if error.status != 410 or token is None:
                    raise
                items, token, limit = [], None, 0  # the pages expired: take it in one piece
                continue
            items += (typed(item, kind) for item in page.get("items") or ())
            if not (token := dig(page, "metadata", "continue")):
                return items, dig(page, "metadata", "resourceVersion", default="")

    async def create(self, obj: Object, *, dry_run: bool = False, strict: bool = False) -> Object:
        """With `strict`, unknown fields are refused instead of dropped.

        A conflict can be with this very call, if the answer to its first try was lost.
        """
        path = collection(await self.kind_of(obj), namespace_of(obj) or self.namespace)
        query = self._writing(dry_run) | {"fieldValidation": "Strict" if strict else None}
        return await self.request("POST", path, query=query, body=obj)

    async def update(self, obj: Object, *, subresource: str = "", dry_run: bool = False) -> Object:
        """Replace an object. It conflicts if its `resourceVersion` is no longer current."""
        path = self.path(*await self.address_of(obj), subresource)
        return await self.request("PUT", path, query=self._writing(dry_run), body=obj)

    async def apply(self, obj: Object, *, dry_run: bool = False, strict: bool = True) -> Object:
        """Server-side apply, taking over contested fields; where a cluster cannot, `put`.

        Without `strict`, fields that the cluster does not know are dropped instead of refused.
        """
        address = await self.address_of(obj)
        path = self.path(*address)
        query = self._writing(dry_run) | {"force": "true"}
        try:
            return await self.request("PATCH", path, query=query, body=obj, content_type=APPLY)
        except ApiError as error:
            # Before 1.20, apply fails on a port that leaves its protocol to the default.
            too_old = error.status == 415 or "omits key field" in str(error)
            if not too_old and (strict or "field not declared in schema" not in str(error)):
                raise
        live = await self.get(*address) or {}
        return await self.put(_merged(live, obj), dry_run=dry_run)

    async def put(self, obj: Object, *, dry_run: bool = False) -> Object:
        """Create an object or replace it whole. Unlike `apply`, it tolerates unknown fields."""
        address = await self.address_of(obj)
        backoff = http.Backoff(max(self.retry_timeout, 1))
        while True:
            live = await self.get(*address, metadata_only=True)
            try:
                if live is None:
                    return await self.create(obj, dry_run=dry_run)
                kept = ("resourceVersion", "finalizers")
                metadata = {key: dig(live, "metadata", key) for key in kept} | obj["metadata"]
                return await self.update(obj | {"metadata": metadata}, dry_run=dry_run)
            except ApiError as error:
                if error.status != 409 or not await backoff.pause():
                    raise

    async def patch(
        self,
        kind: Kind,
        name: str,
        namespace: str | None = None,
        *,
        patch: Object | Objects,
        subresource: str = "",
    ) -> Object:
        """A dict is a merge patch, and a list a JSON patch."""
        style = f"application/{'json' if isinstance(patch, list) else 'merge'}-patch+json"
        path, query = self.path(kind, name, namespace, subresource), self._writing(dry_run=False)
        return await self.request("PATCH", path, query=query, body=patch, content_type=style)

    async def delete(
        self,
        kind: Kind,
        name: str,
        namespace: str | None = None,
        *,
        grace_seconds: int | None = None,
        uid: str | None = None,
        orphan: bool = False,
    ) -> bool:
        """Start a deletion. False if the object, or with `uid` that very object, was gone.

        With `orphan`, the garbage collector keeps the objects that it owns.
        """
        options = {
            "propagationPolicy": "Orphan" if orphan else "Background",
            "gracePeriodSeconds": grace_seconds,
            "preconditions": {"uid": uid} if uid else None,
        }
        try:
            await self.request("DELETE", self.path(kind, name, namespace), body=options)
        except ApiError as error:
            # Old servers answer 409 for a namespace that is terminating already.
            if error.status not in (404, 409):
                raise
            return False
        return True

    def path(
        self, kind: Kind, name: str, namespace: str | None = None, subresource: str = ""
    ) -> str:
        path = f"{collection(kind, namespace or self.namespace)}/{_segment(name)}"
        return f"{path}/{subresource}" if subresource else path

    def _writing(self, dry_run: bool) -> dict[str, str | None]:
        return {"fieldManager": self.manager, "dryRun": "All" if dry_run else None}


@asynccontextmanager
async def connect(
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    namespace: str | None = None,
) -> AsyncIterator[Client]:
    """A client for the cluster that kubectl would use with these flags."""
    async with Client(load_config(kubeconfig, context, namespace)) as client:
        yield client


def collection(kind: Kind, namespace: str | None) -> str:
    scope = f"/namespaces/{_segment(namespace)}" if namespace and kind.namespaced else ""
    return f"{_root(kind.api_version)}{scope}/{_segment(kind.plural)}"


def selecting(labels: Labels, fields: str | None) -> Query:
    if isinstance(labels, Mapping):
        for text in (*labels, *labels.values()):
            if not all(char.isalnum() or char in "-_./" for char in text):
                raise InputError(f"{text!r} cannot be part of a label")
        labels = ",".join(f"{key}={value}" for key, value in labels.items())
    return {"labelSelector": labels or None, "fieldSelector": fields}


def accepting(metadata_only: bool, suffix: str = "") -> str:
    return _METADATA.format(f"PartialObjectMetadata{suffix}") if metadata_only else JSON


def typed(obj: Object, kind: Kind) -> Object:
    """Items of a list, and bare metadata, arrive without their own type."""
    obj["apiVersion"], obj["kind"] = kind.api_version, kind.name
    return obj


def _merged(live: Object, obj: Object) -> Object:
    """`obj`, with the labels, annotations and top-level fields that others gave to `live`."""
    merged = {
        key: dig(live, "metadata", key, default={}) | dig(obj, "metadata", key, default={})
        for key in ("labels", "annotations")
    }
    return live | obj | {"metadata": obj["metadata"] | merged}


def _root(api_version: str) -> str:
    group, _, version = api_version.rpartition("/")
    return f"/apis/{_segment(group)}/{_segment(version)}" if group else f"/api/{_segment(version)}"


def _segment(name: str) -> str:
    """A name as one segment of a path, so that it can never address something else."""
    if name in ("", ".", "..") or "/" in name:
        raise ApiError(400, f"{name!r} is not a valid name in Kubernetes")
    return quote(name, safe=":")
