"""The bundle as rules see it, and the `@rule` decorator that collects them."""

import marshal
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Generic, ParamSpec

from olmkit.api import keys
from olmkit.api.csv import converted_crds
from olmkit.api.openshift import Release
from olmkit.api.v1 import Olm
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
Findings = Iterator[Finding]
Rule = Callable[P, Findings]


@dataclass(frozen=True)
class Options:
    """What one run knows besides the bundle. It can be sent to a worker process."""

    kubernetes: Version | None = None
    """The version that the bundle is meant for, if the user named one."""
    channels: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For each package, the channels of its other versions, where those are known."""
    values: Mapping[str, str] = field(default_factory=dict)
    """The `--optional-values`."""
    registry: RegistryOptions | None = None
    olm: Olm = "v0"
    openshift: Release | None = None
    """The release of OpenShift that the bundle is meant for, if the user named one."""


class Subject:
    """A bundle as Go would decode it: every field that a rule reads is absent or rightly typed."""

    def __init__(self, bundle: Bundle, options: Options | None = None) -> None:
        self.bundle, self.options = bundle, options or Options()
        self.is_v1 = self.options.olm == "v1"
        self.decoded = [_decode(it, any_case=not self.is_v1) for it in bundle.manifests]
        """Each manifest, and the fields that were dropped or corrected in decoding it."""
        self.manifests = [node for node, _ in self.decoded]
        self.csv = self.of_kind(CSV_KIND)[0]
        self.crds = self.of_kind(CRD_KIND)
        self.crds_by_name = {crd.text("metadata", "name"): crd for crd in self.crds}
        for name in converted_crds(self.csv.value) if self.is_v1 else ():
            if (crd := self.crds_by_name.get(name)) and crd.get("spec"):
                # v1 replaces what the manifest says here, so the rules get a valid webhook.
                client = {"url": "https://webhook"}
                webhook = {"clientConfig": client, "conversionReviewVersions": ["v1"]}
                crd.value["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        self.extras = [it for it in self.manifests if it.get("kind") not in (CSV_KIND, CRD_KIND)]
        self.bindings = self.of_kind("RoleBinding", "ClusterRoleBinding")
        self.annotations = self.csv.at("metadata", "annotations")
        current, old = map(self.annotations.at, (keys.EXAMPLES, keys.LEGACY_EXAMPLES))
        self.examples = old if current.value is None and old.value is not None else current
        document = bundle.metadata.annotations
        self.bundle_annotations = Node.of(document or Document({}, str(bundle.path)))
        self.channels = self.bundle_annotations.at(CHANNELS) if document else self.csv
        """Where the channels are listed. The package-manifest format has no such place."""

        spec, strategy = self.csv.at("spec"), self.csv.at("spec", "install", "spec")
        self.min_kubernetes = Version.try_parse(spec.text("minKubeVersion"))
        self.deployments = strategy.each("deployments")
        self.pods = list(map(pod_of, self.deployments))
        self.containers = [container for pod in self.pods for container in containers(pod)]
        """The init containers and containers of every Deployment."""
        self.images = [item.at("image") for item in self.containers + spec.each("relatedImages")]
        self.permissions = strategy.each("permissions") + strategy.each("clusterPermissions")
        self.policy_rules = items_of(self.permissions, "rules")
        self.webhooks = spec.each("webhookdefinitions")
        self.admission_webhooks = [w for w in self.webhooks if w.get("type") != "ConversionWebhook"]
        self.owned_crds = spec.each("customresourcedefinitions", "owned")
        self.owned_api_services = spec.each("apiservicedefinitions", "owned")
        self.served = self.webhooks + self.owned_api_services
        self.servers = [(it, served) for it in self.deployments if (served := self.served_by(it))]
        """Each Deployment that serves webhooks or APIServices, and their definitions."""

    def of_kind(self, *kinds: str) -> list[Node]:
        return [manifest for manifest in self.manifests if manifest.get("kind") in kinds]

    def named(self, kind: str, name: str) -> Node | None:
        return next((it for it in self.of_kind(kind) if it.get("metadata", "name") == name), None)

    def served_by(self, deployment: Node) -> list[Node]:
        """The webhooks and APIServices that one of the `deployments` serves."""
        return [it for it in self.served if it.get("deploymentName") == deployment.get("name")]


def _decode(document: Document, *, any_case: bool) -> tuple[Node, list[Flaw]]:
    value = marshal.loads(marshal.dumps(document.value, 2))  # a deep copy, and a fast one
    flaws = decode(value, fields.shape_of(value["kind"], value.get("apiVersion")))
    node = Node(value, document)
    if value["kind"] == CRD_KIND:
        versions = (version.at("schema") for version in node.each("spec", "versions"))
        for holder in (node.at("spec", "validation"), *versions):
            if (schema := holder.at("openAPIV3Schema")).value:
                flaws += decode(schema.value, fields.SCHEMA, schema.path)
    for flaw in (flaw for flaw in flaws if flaw.kind == "case" and not any_case):
        if Node.of(document).get(*flaw.path[:-1], flaw.expected) is None:
            (node.get(*flaw.path[:-1]) or {}).pop(flaw.expected, None)
    return node, flaws


def v0_only(rule: Rule[P]) -> Rule[P]:
    """Mark a rule that does not hold under OLM v1, or whose place a rule in `lint/v1/` takes."""

    @wraps(rule)
    def unless_v1(*subjects: P.args, **options: P.kwargs) -> Findings:
        if not any(isinstance(it, Subject) and it.is_v1 for it in subjects):
            yield from rule(*subjects, **options)

    return unless_v1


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

    def check(self, *subjects: P.args, **options: P.kwargs) -> Findings:
        for rule in self._rules:
            yield from rule(*subjects, **options)


Rules = RuleSet[[Subject]]
PairRules = RuleSet[[Subject, Subject]]
"""Rules about an old bundle and a new one."""
