"""A file-based catalog: its blobs as they were read, and an index of them by package."""

import base64
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from olmkit import yamlio
from olmkit.api.graph import Entry
from olmkit.bundle.model import CSV_KIND
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.errors import InputError
from olmkit.objects import Object, dig
from olmkit.semver import Version
from olmkit.yamlio import Document


@dataclass(eq=False)
class CatalogBundle:
    """An `olm.bundle`."""

    name: str
    package: str
    image: str
    properties: list[Object] = field(repr=False)
    """Each has a `type` and a `value`."""
    document: Document = field(repr=False)

    def values(self, type_: str) -> list[Any]:
        """The values of the properties of one type."""
        return [item.get("value") for item in self.properties if item.get("type") == type_]

    @property
    def served_properties(self) -> list[Object]:
        """Those that OLM's resolver sees: a registry keeps the manifests from it."""
        content = (schemas.OBJECT, schemas.CSV_METADATA)
        return [item for item in self.properties if item.get("type") not in content]

    @cached_property
    def version(self) -> Version | None:
        """None if the catalog gives no valid version."""
        try:
            return Version.parse(str(dig(self.values("olm.package")[0], "version")))
        except (IndexError, ValueError):
            return None

    def manifests(self) -> list[bytes]:
        """The inline objects as they were encoded, which is nearly always as JSON."""
        try:
            return [base64.b64decode(value["data"]) for value in self.values(schemas.OBJECT)]
        except (KeyError, TypeError, ValueError):
            raise self.document.error(f"{self.name} has an object that is not base64") from None

    def objects(self) -> list[Object]:
        """The inline objects, decoded afresh. A bundle that has an image may have none."""
        return self._decoded(self.manifests())

    def csv(self) -> Object | None:
        """The inline ClusterServiceVersion. The other objects, often far larger, are not parsed."""
        likely = (data for data in self.manifests() if CSV_KIND.encode() in data)
        return next((obj for obj in self._decoded(likely) if obj["kind"] == CSV_KIND), None)

    def _decoded(self, manifests: Iterable[bytes]) -> list[Object]:
        label = f"an object of {self.name}"
        parsed = [item for data in manifests for item in yamlio.parse(data, file=label)]
        return [document.value for document in yamlio.load_objects(parsed)]


@dataclass(eq=False, slots=True)
class Channel:
    """An `olm.channel`."""

    name: str
    package: str
    entries: list[Entry] = field(repr=False)
    document: Document = field(repr=False)


@dataclass(eq=False, slots=True)
class CatalogPackage:
    name: str
    default_channel: str = ""
    channels: dict[str, Channel] = field(default_factory=dict, repr=False)
    bundles: dict[str, CatalogBundle] = field(default_factory=dict, repr=False)
    deprecations: dict[tuple[str, str], str] = field(default_factory=dict, repr=False)
    """Messages by schema and name. The package's own is under `("olm.package", "")`."""
    document: Document | None = field(default=None, repr=False)
    """The `olm.package`, which an invalid catalog may lack."""

    @property
    def listed(self) -> set[str]:
        """The names of the entries in all its channels."""
        return {entry.name for channel in self.channels.values() for entry in channel.entries}

    @property
    def versions(self) -> dict[str, Version]:
        """The version of each bundle that has a valid one."""
        return {name: bundle.version for name, bundle in self.bundles.items() if bundle.version}

    def channel(self, name: str) -> Channel:
        if name not in self.channels:
            hint = suggest(name, self.channels) or f"; it has {', '.join(sorted(self.channels))}"
            raise InputError(f"{self.name} has no channel {name}{hint}")
        return self.channels[name]

    def names(self, schema: str) -> Collection[str]:
        """The names of its channels or of its bundles."""
        return self.channels if schema == schemas.CHANNEL else self.bundles


class Catalog:
    """Fields have the right types, but the content may be invalid: see `validate`.

    Where blobs repeat a name, the index holds the first.
    """

    def __init__(self, documents: Iterable[Document] = ()) -> None:
        """The documents have passed `schemas.check_blob`."""
        self.documents = list(documents)
        self.packages: dict[str, CatalogPackage] = {}
        for document in self.documents:
            if document.value["schema"] in schemas.KNOWN:
                self._index(document)

    @classmethod
    def of(cls, blobs: Iterable[Object], *, source: str = "") -> "Catalog":
        """A catalog of blobs that come from no file. `source` names them in errors."""
        problems = Problems("catalog-invalid")
        documents = (Document(blob, source, 0) for blob in blobs)
        catalog = cls(document for document in documents if schemas.check_blob(document, problems))
        problems.check()
        return catalog

    @property
    def blobs(self) -> list[Object]:
        return [document.value for document in self.documents]

    def package(self, name: str) -> CatalogPackage:
        if name not in self.packages:
            raise InputError(f"the catalog has no package {name}{suggest(name, self.packages)}")
        return self.packages[name]

    def _index(self, document: Document) -> None:
        blob = document.value
        name, owner = blob.get("name", ""), schemas.package_of(blob)
        package = self.packages.get(owner) or self.packages.setdefault(owner, CatalogPackage(owner))
        match blob["schema"]:
            case schemas.PACKAGE if package.document is None:
                package.document = document
                package.default_channel = blob.get("defaultChannel", "")
            case schemas.CHANNEL if name not in package.channels:
                entries = [Entry.from_json(item) for item in blob.get("entries", ())]
                package.channels[name] = Channel(name, owner, entries, document)
            case schemas.BUNDLE if name not in package.bundles:
                image, properties = blob.get("image", ""), blob.get("properties", [])
                package.bundles[name] = CatalogBundle(name, owner, image, properties, document)
            case schemas.DEPRECATIONS:
                for item in blob.get("entries", ()):
                    target = item.get("reference", {})
                    key = target.get("schema", ""), target.get("name", "")
                    package.deprecations.setdefault(key, item.get("message", ""))


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the known name that it resembles, if any."""
    from difflib import get_close_matches

    close = get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""
