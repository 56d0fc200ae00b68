"""The content of every CatalogSource, as last read.

Upstream starts pods to fetch catalogs and bundles, and the engine does it itself.
"""

from dataclasses import dataclass, field
from functools import cached_property
from time import monotonic

from olmkit.api import kinds as olm
from olmkit.catalog import configmaps
from olmkit.catalog.model import Catalog, CatalogPackage
from olmkit.engine.runtime.cache import Cache, Key, key_of
from olmkit.engine.v0.plans.steps import Lookup
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.objects import Object, annotations_of, dig, namespace_of, uid_of
from olmkit.registry_api.catalog_sources import Reader
from olmkit.resolver.v0.sources import Source


class NotLoadedError(Exception):
    """A catalog is being read. Controllers that watch its CatalogSource run again afterwards."""


@dataclass
class Content:
    key: Key
    origin: object
    """The inputs of the read. When they change, the content is stale."""
    catalog: Catalog
    error: str = ""
    failures: int = 0
    """How many reads in a row have failed."""
    read_at: float = field(default_factory=monotonic)
    pulled: dict[str, list[Object]] = field(default_factory=dict)

    @cached_property
    def source(self) -> Source:
        return Source.of(self.catalog, self.key[1], self.key[0])


class CatalogStore:
    def __init__(self, cache: Cache, reader: Reader) -> None:
        self._cache = cache
        self._reader = reader
        self._contents: dict[Key, Content] = {}

    def current(self, source: Object) -> Content | None:
        """What was read for the CatalogSource, unless it has changed since."""
        content = self._contents.get(key_of(source))
        return content if content and content.origin == self._origin(source) else None

    async def read(self, source: Object) -> Content:
        key, origin, last = key_of(source), self._origin(source), self.current(source)
        try:
            content = Content(key, origin, await self._reader.catalog(source))
        except OlmkitError as error:
            if last and not last.error and source["spec"].get("image"):
                last.read_at = monotonic()  # as upstream keeps the old pod when a poll fails
                return last
            content = Content(key, origin, Catalog(), str(error), last.failures + 1 if last else 1)
        self._contents[key] = content
        self._cache.touch(source)
        return content

    def forget(self, key: Key) -> None:
        self._contents.pop(key, None)

    def source(self, key: Key) -> Source:
        """The catalog as the resolver takes it."""
        catalog_source, content = self._usable(key)
        content.source.priority = dig(catalog_source, "spec", "priority", default=0)
        return content.source

    def package(self, key: Key, name: str) -> CatalogPackage:
        return self._usable(key)[1].catalog.package(name)

    def must_pull(self, lookup: Lookup) -> bool:
        return bool(lookup.image) and lookup.image not in self._usable(lookup.catalog)[1].pulled

    async def objects(self, lookup: Lookup) -> list[Object]:
        """A bundle's manifests. As upstream, an image wins over inline objects."""
        source, content = self._usable(lookup.catalog)
        if self.must_pull(lookup):
            content.pulled[lookup.image] = (await self._reader.bundle(source, lookup.image)).objects
        if lookup.image:
            return content.pulled[lookup.image]
        if bundle := content.catalog.package(lookup.package).bundles.get(lookup.name):
            return bundle.objects()
        raise OlmkitError(f"catalogsource {'/'.join(lookup.catalog)} no longer has {lookup.name}")

    def _usable(self, key: Key) -> tuple[Object, Content]:
        source = self._cache.by_key(olm.CATALOG_SOURCE, key)
        if source is None:
            raise OlmkitError(f"catalogsource {'/'.join(key)} not found")
        if (content := self.current(source)) is None:
            raise NotLoadedError
        if content.error:
            raise OlmkitError(
                f"error using catalogsource {'/'.join(key)}: "
                f"error encountered while listing bundles: {content.error}"
            )
        return source, content

    def _origin(self, source: Object) -> object:
        spec = source["spec"]
        legacy = self._cache.get(kinds.CONFIG_MAP, spec.get("configMap", ""), namespace_of(source))
        return (
            uid_of(source),
            [spec.get(key) for key in ("sourceType", "image", "address", "configMap", "secrets")],
            [annotations_of(source).get(key) for key in (configmaps.FORMAT, configmaps.PARTS)],
            dig(legacy, "metadata", "resourceVersion"),
        )
