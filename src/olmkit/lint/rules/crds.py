"""The bundle's CRDs, and the examples of them in the CSV's `alm-examples` annotation."""

import json

from olmkit.api import crd as crds
from olmkit.api import keys
from olmkit.api.csv import Api, apis, checked_crds
from olmkit.catalog.properties import from_base64
from olmkit.findings import Severity, abridged
from olmkit.lint.apiserver import crd as server
from olmkit.lint.apiserver import metadata, names
from olmkit.lint.apiserver.schema import admit
from olmkit.lint.node import Node, as_findings, repeated
from olmkit.lint.subject import Findings, Rules, Subject, v0_only
from olmkit.objects import Object, dig, name_of
from olmkit.yamlio.builder import TOO_DEEP, too_deep

rule = Rules()

_API_VERSIONS = ("apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1")
_OWNED = "spec.customresourcedefinitions.owned"


def defined_apis(crd: Node) -> list[Api]:
    group, kind = crd.text("spec", "group"), crd.text("spec", "names", "kind")
    return [Api(group, version, kind) for version in crds.versions(crd.value)]


@rule
def owned_apis_are_defined_and_served(subject: Subject) -> Findings:
    checked = [] if subject.is_v1 else checked_crds(subject.csv.value)
    for owned in subject.owned_crds:
        name = owned.text("name")
        api = Api(name.partition(".")[2], owned.text("version"), owned.text("kind"))
        if not (crd := subject.crds_by_name.get(name)):
            message = f"the owned CRD {name} is not in the bundle"
            yield owned.error("bundle-invalid", message, "Add its manifest, or correct the name.")
            continue
        if api not in defined_apis(crd):
            message = f"the CSV owns {api}, which the CRD {name} does not define"
            evidence = [f"it defines {defined}" for defined in defined_apis(crd)]
            yield owned.error("bundle-invalid", message, "Correct the version or kind.", evidence)
        version = crds.versions(crd.value).get(api.version)
        if version and not version.get("served") and owned.value in checked:
            message = f"the CSV owns {api}, which its CRD does not serve"
            remedy = f"Serve that version, remove it from {_OWNED}, or list a served one after it."
            yield owned.error("csv-requirements-not-met", message, remedy)


@rule
@v0_only
def bundled_crds_are_owned_and_distinct(subject: Subject) -> Findings:
    owned = {item.text("name") for item in subject.owned_crds}
    bundled = [crd.at("metadata", "name") for crd in subject.crds]
    for name in bundled:
        if name.text() not in owned:
            message = f"the CRD {name.text()} is in the bundle, but the CSV does not own it"
            yield name.error("crd-not-owned", message, f"Add it to {_OWNED}, or remove the file.")
    for name in repeated(bundled):
        message = f"the CRD {name.value} is in the bundle twice"
        yield name.error("bundle-invalid", message, "Remove one of the files.")


@rule
def the_api_server_accepts_each_crd(subject: Subject) -> Findings:
    for crd in subject.crds:
        errors = list(names.one_of(crd.at("apiVersion"), _API_VERSIONS, optional=False))
        errors = errors or [*metadata.validate(crd), *server.validate(crd)]
        remedy = "Correct the CRD, or the source that it is generated from."
        yield from as_findings("crd-rejected", errors, remedy)


@rule.grouped
def conversion_has_no_placeholder_certificate(subject: Subject) -> Findings:
    """OLM sets the real one only after the CRD is established, so it never gets to that."""
    target = subject.options.kubernetes or subject.min_kubernetes
    is_refused = target is not None and (target.major, target.minor) >= (1, 31)
    for crd in (it for it in subject.crds if crds.converts(it.value)):
        node = crd.at("spec", "conversion", "webhook", "clientConfig", "caBundle")
        content = from_base64(node.text())
        if content is None or (content and b"-----BEGIN CERTIFICATE-----" not in content):
            yield node.finding(
                "crd-rejected",
                "error" if is_refused or content is None else "warning",
                f"the caBundle of {name_of(crd.value)} is not a certificate in base64, and "
                "Kubernetes 1.31 and newer do not serve such a CRD",
                "Remove caBundle. OLM fills it in.",
            )


def sample_resources(subject: Subject) -> list[Object]:
    """The sample resources, or an empty list if the annotation is malformed."""
    try:
        return _parse(subject.examples.text())
    except ValueError:
        return []


def _parse(text: str) -> list[Object]:
    try:
        items = json.loads(text or "[]")
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    if too_deep(items):
        raise ValueError(TOO_DEEP)
    if not isinstance(items, list | None):
        raise ValueError("it must be in square brackets")
    for number, item in enumerate(items or (), 1):
        if not isinstance(dig(item, "kind"), str) or not item["kind"]:
            raise ValueError(f"item {number} has no kind")
    return items or []


@rule
def examples_match_the_owned_apis(subject: Subject) -> Findings:
    node, owned = subject.examples, apis(subject.csv.value, "owned")
    # Upstream's validator fails a bundle for these, and it is made for v0.
    severity: Severity = "warning" if subject.is_v1 else "error"
    try:
        shown = dict.fromkeys(map(Api.of, _parse(node.text())))
    except ValueError as error:
        message = f"{node.key} is not a JSON list of resources: {error}"
        yield node.finding("examples-invalid", severity, message, "Correct the JSON.")
        return
    for api in shown:
        if api not in owned:
            message = f"{node.key} has an example of {api}, which the CSV does not own"
            remedy = "Correct the example's apiVersion and kind, or remove it."
            yield node.finding("example-not-owned", severity, message, remedy)
    # One example of a kind is enough, in whichever version.
    kinds = {(api.group, api.kind) for api in shown}
    if lacking := dict.fromkeys(api.kind for api in owned if (api.group, api.kind) not in kinds):
        message = f"{node.key} has no example of {', '.join(lacking)}"
        remedy = "Add an example of each kind. Consoles offer it to users as a template."
        yield node.warning("example-missing", message, remedy)


@rule
def one_annotation_holds_the_examples(subject: Subject) -> Findings:
    old = subject.annotations.at(keys.LEGACY_EXAMPLES)
    if old.value is not None and subject.examples.key != old.key:
        message = "olm.examples is ignored, because alm-examples is present"
        yield old.warning("examples-invalid", message, "Remove olm.examples.")


@rule
def examples_fit_their_schemas(subject: Subject) -> Findings:
    by_api = {api: crd for crd in subject.crds for api in defined_apis(crd)}
    for example in sample_resources(subject):
        api = Api.of(example)
        if not (crd := by_api.get(api)):
            continue
        schema = crds.schema_of(crd.value, api.version)
        # The API server ignores the status of a new resource, and most CRDs ask it to.
        created = {key: value for key, value in example.items() if key != "status"}
        _, faults, pruned = admit(created, schema, is_resource=True)
        faults += [f"{field}: not in the schema" for field in pruned if server.prunes(crd)]
        if faults and schema:
            yield subject.examples.warning(
                "example-mismatch",
                f"the example {api.kind} {name_of(example)!r} does not fit its CRD's schema",
                "Correct the example or the schema.",
                abridged(faults),
            )
