"""The bundle as rules see it, and the `@rule` decorator that collects them."""

import marshal
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, ParamSpec

from olmkit.bundle import fields
from olmkit.bundle.model import CHANNELS, CRD_KIND, CSV_KIND, Bundle
from olmkit.findings import Finding
from olmkit.lint.apiserver.deployment import containers, pod_of
from olmkit.lint.node import Node, grouped, items_of
from olmkit.oci.options import RegistryOptions
from olmkit.semver import Version
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import Flaw, decode

P = ParamSpec("P")
Rule = Callable[P, Iterable[Finding]]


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
    def decoded(self) -> list[tuple[Node, list[Flaw]]]:
        """Each manifest, and the fields that were dropped or corrected in decoding it."""
        return list(map(_decode, self.bundle.manifests))

    @cached_property
    def manifests(self) -> list[Node]:
        return [node for node, _ in self.decoded]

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
        return Node.of(document).at(CHANNELS) if document else self.csv

    @property
    def deployments(self) -> list[Node]:
        return self.csv.each("spec", "install", "spec", "deployments")

    @property
    def pods(self) -> list[Node]:
        return list(map(pod_of, self.deployments))

    @property
    def containers(self) -> list[Node]:
        """The init containers and containers of every Deployment."""
        return [container for pod in self.pods for container in containers(pod)]

    @property
    def images(self) -> list[Node]:
        """The `image` fields of the containers, and then those of `spec.relatedImages`."""
        users = self.containers + self.csv.each("spec", "relatedImages")
        return [item.at("image") for item in users]

    @property
    def permissions(self) -> list[Node]:
        """The items of `permissions` and of `clusterPermissions`."""
        strategy = self.csv.at("spec", "install", "spec")
        return strategy.each("permissions") + strategy.each("clusterPermissions")

    @property
    def policy_rules(self) -> list[Node]:
        """The RBAC rules of all the `permissions`."""
        return items_of(self.permissions, "rules")

    @property
    def webhooks(self) -> list[Node]:
        return self.csv.each("spec", "webhookdefinitions")

    @property
    def owned_crds(self) -> list[Node]:
        return self.csv.each("spec", "customresourcedefinitions", "owned")

    @property
    def owned_api_services(self) -> list[Node]:
        return self.csv.each("spec", "apiservicedefinitions", "owned")

    def served_by(self, deployment: Node) -> list[Node]:
        """The webhooks and APIServices that one of the `deployments` serves."""
        served = self.webhooks + self.owned_api_services
        return [item for item in served if item.get("deploymentName") == deployment.get("name")]


def _decode(document: Document) -> tuple[Node, list[Flaw]]:
    value = marshal.loads(marshal.dumps(document.value, 2))  # a deep copy, and a fast one
    flaws = decode(value, fields.shape_of(value["kind"], value.get("apiVersion")))
    node = Node(value, document)
    if value["kind"] == CRD_KIND:
        versions = (version.at("schema") for version in node.each("spec", "versions"))
        for holder in (node.at("spec", "validation"), *versions):
            if (schema := holder.at("openAPIV3Schema")).value:
                flaws += decode(schema.value, fields.SCHEMA, schema.path)
    return node, flaws


class RuleSet(Generic[P]):
    """The rules of one topic. As a decorator it adds a rule, and leaves the function callable."""

    def __init__(self) -> None:
        self._rules: list[Rule[P]] = []

    def __call__(self, rule: Rule[P]) -> Rule[P]:
        self._rules.append(rule)
        return rule

    def grouped(self, rule: Rule[P]) -> Rule[P]:
        """Add a rule whose findings of one id and severity are reported as one."""
        self._rules.append(lambda *subjects, **options: grouped(rule(*subjects, **options)))
        return rule

    def check(self, *subjects: P.args, **options: P.kwargs) -> Iterator[Finding]:
        for rule in self._rules:
            yield from rule(*subjects, **options)


Rules = RuleSet[[Subject]]
PairRules = RuleSet[[Subject, Subject]]
"""Rules about an old bundle and a new one."""
