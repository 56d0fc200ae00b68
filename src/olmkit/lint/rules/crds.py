"""The bundle's CRDs: each is owned by the CSV, and acceptable to the API server."""

from collections.abc import Iterator

from olmkit.api import crd as crds
from olmkit.api.csv import Api
from olmkit.findings import Finding
from olmkit.lint.apiserver import crd as server
from olmkit.lint.apiserver import names
from olmkit.lint.node import Node, as_findings, repeated
from olmkit.lint.subject import Rules, Subject

rule = Rules()

_API_VERSIONS = ("apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1")
_OWNED = "spec.customresourcedefinitions.owned"


def defined_apis(crd: Node) -> list[Api]:
    group, kind = crd.text("spec", "group"), crd.text("spec", "names", "kind")
    return [Api(group, version, kind) for version in crds.versions(crd.value)]


@rule
def owned_apis_are_defined_and_served(subject: Subject) -> Iterator[Finding]:
    by_name = {crd.text("metadata", "name"): crd for crd in subject.crds}
    for owned in subject.owned_crds:
        name = owned.text("name")
        api = Api(name.partition(".")[2], owned.text("version"), owned.text("kind"))
        if not (crd := by_name.get(name)):
            message = f"the owned CRD {name} is not in the bundle"
            yield owned.error("bundle-invalid", message, "Add its manifest, or correct the name.")
            continue
        if api not in defined_apis(crd):
            message = f"the CSV owns {api}, which the CRD {name} does not define"
            evidence = [f"it defines {defined}" for defined in defined_apis(crd)]
            yield owned.error("bundle-invalid", message, "Correct the version or kind.", evidence)
        if (version := crds.versions(crd.value).get(api.version)) and not version.get("served"):
            message = f"the CSV owns {api}, which its CRD does not serve"
            remedy = f"Serve that version, or remove it from {_OWNED}."
            yield owned.error("csv-requirements-not-met", message, remedy)


@rule
def bundled_crds_are_owned(subject: Subject) -> Iterator[Finding]:
    owned = {item.text("name") for item in subject.owned_crds}
    for name in (crd.at("metadata", "name") for crd in subject.crds):
        if name.text() not in owned:
            message = f"the CRD {name.text()} is in the bundle, but the CSV does not own it"
            yield name.error("crd-not-owned", message, f"Add it to {_OWNED}, or remove the file.")


@rule
def crds_appear_once(subject: Subject) -> Iterator[Finding]:
    for name in repeated(crd.at("metadata", "name") for crd in subject.crds):
        message = f"the CRD {name.value} is in the bundle twice"
        yield name.error("bundle-invalid", message, "Remove one of the files.")


@rule
def the_api_server_accepts_each_crd(subject: Subject) -> Iterator[Finding]:
    for crd in subject.crds:
        errors = list(names.one_of(crd.at("apiVersion"), _API_VERSIONS, optional=False))
        errors = errors or [*names.metadata(crd.at("metadata")), *server.validate(crd)]
        remedy = "Correct the CRD, or the source that it is generated from."
        yield from as_findings("crd-rejected", errors, remedy)
