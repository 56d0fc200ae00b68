"""What a rule looks at, and how rules are collected."""

import marshal
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, ParamSpec

from olmkit.bundle import fields
from olmkit.bundle.model import CHANNELS, CRD_KIND, CSV_KIND, Bundle
from olmkit.findings import Finding
from olmkit.lint.apiserver.deployment import containers
from olmkit.lint.node import Node
from olmkit.oci.options import RegistryOptions
from olmkit.semver import Version
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import Flaw, decode

P = ParamSpec("P")


@dataclass(frozen=True, slots=True)
class Manifest:
    node: Node
    flaws: list[Flaw]


@dataclass(frozen=True)
class Subject:
    """A bundle as Go would decode it: every field that a rule reads is absent or rightly typed."""

    bundle: Bundle
    kubernetes: Version | None = None
    """The version that the bundle is meant for, if the user named one."""
    values: Mapping[str, str] = field(default_factory=dict)
    """The `--optional-values`."""
    registry: RegistryOptions | None = None
    package_channels: Collection[str] = ()
    """The channels of the package's other versions, where those are known."""

    @cached_property
    def decoded(self) -> list[Manifest]:
        return list(map(_decode, self.bundle.manifests))

    @cached_property
    def manifests(self) -> list[Node]:
        return [manifest.node for manifest in self.decoded]

    def of_kind(self, *kinds: str) -> list[Node]:
        return [manifest for manifest in self.manifests if manifest.get("kind") in kinds]

    def named(self, kind: str, name: str) -> Node | None:
        return next((it for it in self.of_kind(kind) if it.get("metadata", "name") == name), None)

    @cached_property
    def csv(self) -> Node:
        return self.of_kind(CSV_KIND)[0]

    @property
    def crds(self) -> list[Node]:
        return self.of_kind(CRD_KIND)

    @property
    def extras(self) -> list[Node]:
        """The manifests other than the CSV and the CRDs."""
        return [node for node in self.manifests if node.get("kind") not in (CSV_KIND, CRD_KIND)]

    @property
    def annotations(self) -> Node:
        return self.csv.at("metadata", "annotations")

    @property
    def channels(self) -> Node:
        """Where the channels are listed. The package-manifest format has no such place."""
        document = self.bundle.metadata.annotations
        return Node(document.value, document).at(CHANNELS) if document else self.csv

    @property
    def deployments(self) -> list[Node]:
        return self.csv.each("spec", "install", "spec", "deployments")

    @property
    def pods(self) -> list[Node]:
        return [deployment.at("spec", "template", "spec") for deployment in self.deployments]

    @property
    def containers(self) -> list[Node]:
        """The init containers and containers of every Deployment."""
        return [container for pod in self.pods for container in containers(pod)]

    @property
    def images(self) -> list[Node]:
        """Those of the containers, then the related ones."""
        users = self.containers + self.csv.each("spec", "relatedImages")
        return [item.at("image") for item in users]

    @property
    def permissions(self) -> list[Node]:
        """The items of `permissions` and of `clusterPermissions`."""
        strategy = self.csv.at("spec", "install", "spec")
        return strategy.each("permissions") + strategy.each("clusterPermissions")

    @property
    def webhooks(self) -> list[Node]:
        return self.csv.each("spec", "webhookdefinitions")

    @property
    def owned_crds(self) -> list[Node]:
        return self.csv.each("spec", "customresourcedefinitions", "owned")

    @property
    def owned_api_services(self) -> list[Node]:
        return self.csv.each("spec", "apiservicedefinitions", "owned")


def _decode(document: Document) -> Manifest:
    value = marshal.loads(marshal.dumps(document.value, 2))  # a deep copy, and a fast one
    flaws = decode(value, fields.shape_of(value["kind"], value.get("apiVersion")))
    node = Node(value, document)
    if value["kind"] == CRD_KIND:
        versions = (version.at("schema") for version in node.each("spec", "versions"))
        for holder in (node.at("spec", "validation"), *versions):
            if (schema := holder.at("openAPIV3Schema")).value:
                flaws += decode(schema.value, fields.SCHEMA, schema.path)
    return Manifest(node, flaws)


class _Collection(Generic[P]):
    """The rules of one topic. Decorate a function with it to add a rule."""

    def __init__(self) -> None:
        self._rules: list[Callable[P, Iterable[Finding]]] = []

    def __call__(self, rule: Callable[P, Iterable[Finding]]) -> None:
        self._rules.append(rule)

    def check(self, *subjects: P.args, **options: P.kwargs) -> Iterator[Finding]:
        for rule in self._rules:
            yield from rule(*subjects, **options)


class Rules(_Collection[[Subject]]):
    """Rules about one bundle."""


class PairRules(_Collection[[Subject, Subject]]):
    """Rules about an old bundle and a new one."""
