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


def owned_api(owned: Node) -> Api:
    return Api(owned.text("name").partition(".")[2], owned.text("version"), owned.text("kind"))


def defined_apis(crd: Node) -> list[Api]:
    group, kind = crd.text("spec", "group"), crd.text("spec", "names", "kind")
    return [Api(group, version, kind) for version in crds.versions(crd.value)]


@rule
def owned_crds_are_in_the_bundle(subject: Subject) -> Iterator[Finding]:
    by_name = {crd.text("metadata", "name"): crd for crd in subject.crds}
    for owned in subject.owned_crds:
        api, crd = owned_api(owned), by_name.get(owned.text("name"))
        if crd is None:
            message = f"the owned CRD {owned.text('name')} is not in the bundle"
            yield owned.error("bundle-invalid", message, "Add its manifest, or correct the name.")
        elif api not in defined_apis(crd):
            yield owned.error(
                "bundle-invalid",
                f"the CSV owns {api}, which the CRD {owned.text('name')} does not define",
                "Correct the version or kind.",
                [f"it defines {defined}" for defined in defined_apis(crd)],
            )


@rule
def owned_versions_are_served(subject: Subject) -> Iterator[Finding]:
    versions = {c.text("metadata", "name"): crds.versions(c.value) for c in subject.crds}
    for owned in subject.owned_crds:
        version = versions.get(owned.text("name"), {}).get(owned.text("version"))
        if version and not version.get("served"):
            yield owned.error(
                "csv-requirements-not-met",
                f"the CSV owns {owned_api(owned)}, which its CRD does not serve",
                f"Serve that version, or remove it from {_OWNED}.",
            )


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
