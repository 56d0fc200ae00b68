"""One version of an operator, as its folder or image holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api.graph import Entry
from olmkit.findings import Finding
from olmkit.objects import Object, annotations_of, name_of
from olmkit.semver import Version
from olmkit.yamlio import Document

CSV_KIND = "ClusterServiceVersion"
CRD_KIND = "CustomResourceDefinition"

PREFIX = "operators.operatorframework.io.bundle."
MEDIATYPE = "operators.operatorframework.io.bundle.mediatype.v1"
MANIFESTS = "operators.operatorframework.io.bundle.manifests.v1"
METADATA = "operators.operatorframework.io.bundle.metadata.v1"
PACKAGE = "operators.operatorframework.io.bundle.package.v1"
CHANNELS = "operators.operatorframework.io.bundle.channels.v1"
DEFAULT_CHANNEL = "operators.operatorframework.io.bundle.channel.default.v1"
REGISTRY_V1 = {MEDIATYPE: "registry+v1", MANIFESTS: "manifests/", METADATA: "metadata/"}
"""The annotations that are the same in every bundle."""


@dataclass(frozen=True, slots=True)
class Metadata:
    """What a bundle says about itself, outside its manifests."""

    package: str = ""
    channels: tuple[str, ...] = ()
    default_channel: str = ""
    annotations: Document | None = None
    """A mapping of strings. The package-manifest format has none."""
    dependencies: tuple[Document, ...] = ()
    """Each a mapping with a `type` and a `value`, as are the properties."""
    properties: tuple[Document, ...] = ()


@dataclass(frozen=True, slots=True)
class Bundle:
    """The fields listed in `fields.py` are either absent or of the right type, and never null."""

    path: Path
    csv_document: Document = field(repr=False)
    manifests: tuple[Document, ...] = field(repr=False)
    """What OLM installs, the CSV included, in the order of the files' names."""
    metadata: Metadata = field(repr=False)
    version: Version
    problems: tuple[Finding, ...] = field(default=(), repr=False)
    """What is wrong with the files, though the bundle could be loaded."""
    image: str = ""
    labels: Mapping[str, str] | None = field(default=None, repr=False)
    """The image's labels, if the bundle was pulled."""
    v1_refusals: tuple[Finding, ...] | None = field(default=None, repr=False)
    """The problems for which OLM v1 refuses it. None unless it was read by v1's rules."""

    @property
    def csv(self) -> Object:
        csv: Object = self.csv_document.value
        return csv

    @property
    def name(self) -> str:
        return name_of(self.csv)

    @property
    def package(self) -> str:
        return self.metadata.package

    @property
    def channels(self) -> tuple[str, ...]:
        return self.metadata.channels

    @property
    def entry(self) -> Entry:
        """The edges that the CSV itself declares."""
        return Entry.of_csv(self.csv)

    @property
    def objects(self) -> list[Object]:
        return [manifest.value for manifest in self.manifests]

    @property
    def crds(self) -> list[Document]:
        return [manifest for manifest in self.manifests if manifest.value["kind"] == CRD_KIND]

    @property
    def has_dependencies(self) -> bool:
        """Whether OLM might install other operators for this bundle."""
        types = [str(document.value.get("type")) for document in self.metadata.properties]
        properties = " ".join([*types, annotations_of(self.csv).get(keys.DECLARED_PROPERTIES, "")])
        constrains = ".required" in properties or "olm.constraint" in properties
        return bool(self.metadata.dependencies or csvs.apis(self.csv, "required") or constrains)

    def find(self, kind: str, name: str) -> Document | None:
        """A manifest, which knows its file and lines."""
        for manifest in self.manifests:
            if manifest.value["kind"] == kind and name_of(manifest.value) == name:
                return manifest
        return None
