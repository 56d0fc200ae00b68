"""The ClusterServiceVersion's own fields: its name, edges, install modes and images."""

from olmkit.api import graph, installmode, keys
from olmkit.api.kinds import CSV
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import update_graph
from olmkit.catalog.properties import release_error
from olmkit.errors import InputError
from olmkit.findings import Severity
from olmkit.lint.apiserver import metadata, names
from olmkit.lint.node import as_findings, repeated
from olmkit.lint.rules.inputs import ADDED_BY_OLM
from olmkit.lint.subject import Findings, Rules, Subject, v0_only

rule = Rules()

_CASE_SENSITIVE = {key.lower(): key for key in (keys.SKIP_RANGE, keys.PROVIDED_APIS, *ADDED_BY_OLM)}


@rule
@v0_only
def required_csv_fields_are_correct(subject: Subject) -> Findings:
    for path in (("apiVersion",), ("spec", "displayName"), ("spec", "install")):
        if not (node := subject.csv.at(*path)).value:
            yield node.error("field-missing", f"{node.where} is required", "Add the field.")
    install = subject.csv.at("spec", "install")
    if install.value and install.get("strategy") != "deployment":
        message = "spec.install.strategy must be deployment; OLM has no other strategy"
        yield install.at("strategy").error("csv-invalid", message, "Write `strategy: deployment`.")
    node = subject.csv.at("apiVersion")
    if node.value and node.value != CSV.api_version:
        message = f"apiVersion is {node.value}, which OLM tolerates but kubectl rejects"
        yield node.warning("csv-invalid", message, f"Change it to {CSV.api_version}.")


@rule
def names_are_valid(subject: Subject) -> Findings:
    """OLM v0 puts a CSV's name in the labels of everything that it makes."""
    for node in (subject.csv.at("metadata", "name"), subject.csv.at("spec", "replaces")):
        syntax = names.SUBDOMAIN._replace(longest=63)
        if node.value and not subject.is_v1 and not syntax.fits(node.value):
            message = f"{node.where} {syntax.complaint(node.value)}"
            yield node.error("csv-invalid", message, "Use a name such as widget.v1.2.3.")
    bundle, release = subject.bundle, subject.csv.text("spec", "release")
    if release and (error := release_error(bundle.name, bundle.package, bundle.version, release)):
        remedy = "Correct spec.release, or the CSV's name or version."
        yield subject.csv.at("spec", "release").error("csv-invalid", error, remedy)


@rule
def metadata_is_valid(subject: Subject) -> Findings:
    """v1 creates no CSV, but copies its annotations to the pods."""
    errors = metadata.validate(subject.csv)
    if subject.is_v1:
        errors = (error for error in errors if error[0].path[:2] == subject.annotations.path)
    yield from as_findings("csv-invalid", errors, "Correct the field, or remove it.")


@rule
def annotations_are_in_the_right_case(subject: Subject) -> Findings:
    for node in subject.annotations.each():
        right = _CASE_SENSITIVE.get(node.key.lower(), node.key)
        if node.key != right:
            message = f"the annotation {node.key} has the wrong capitalisation, so OLM ignores it"
            yield node.error("csv-invalid", message, f"Rename it to {right}.")
        elif node.key.lower() == "skiprange":
            message = f"OLM ignores the annotation {node.key}"
            yield node.warning("field-unknown", message, f"Rename it to {keys.SKIP_RANGE}.")


@rule
def edges_lead_from_other_versions(subject: Subject) -> Findings:
    for edge in (subject.csv.at("spec", "replaces"), *subject.csv.each("spec", "skips")):
        if edge.value == subject.bundle.name:
            message = f"{edge.where} names this CSV itself, so its channel has no head"
            yield edge.error("catalog-graph-invalid", message, "Name the previous version's CSV.")
        elif edge.value == "" and "skips" in edge.path:
            message = f"{edge.where} is empty, which opm refuses in a catalog"
            yield edge.error("catalog-graph-invalid", message, "Remove the item.")


@rule
def skip_range_is_a_range(subject: Subject) -> Findings:
    node = subject.annotations.at(keys.SKIP_RANGE)
    if error := graph.range_error(subject.bundle.entry):
        remedy = "Correct it. OLM ignores such a range, and opm refuses it in a file-based catalog."
        severity: Severity = "warning" if _has_other_edges(subject.bundle) else "error"
        yield node.finding("catalog-graph-invalid", severity, f"olm.skipRange: {error}", remedy)


def _has_other_edges(bundle: Bundle) -> bool:
    """Whether users still get to this version if a catalog drops the range, as ours do."""
    if bundle.entry.replaces or bundle.entry.skips:
        return True
    try:
        return update_graph(bundle.path.resolve().parent) != "replaces"
    except InputError:  # reported for the package
        return False


@rule
@v0_only
def required_apis_are_named_in_full(subject: Subject) -> Findings:
    for field in ("customresourcedefinitions", "apiservicedefinitions"):
        for api in subject.csv.each("spec", field, "required"):
            errors = list(names.required(api.at("version"), api.at("kind")))
            if field == "customresourcedefinitions" and "." not in api.text("name"):
                errors.append((api.at("name"), "must be <plural>.<group>"))
            yield from as_findings("csv-invalid", errors, "Correct the requirement, or remove it.")


@rule
@v0_only
def an_install_mode_is_supported(subject: Subject) -> Findings:
    modes = subject.csv.at("spec", "installModes")
    types, known = [mode.at("type") for mode in modes.each()], ", ".join(installmode.TYPES)
    remedy = f"List each of {known} once, and mark at least one as supported."
    if not installmode.supported(subject.csv.value):
        yield modes.error("install-mode-unsupported", "no install mode is supported", remedy)
    for type_ in repeated(types):
        yield type_.error("csv-invalid", f"the install mode {type_.value} is repeated", remedy)
    for type_ in types:
        if type_.value not in installmode.TYPES:
            yield type_.warning("csv-invalid", f"{type_.text()!r} is not an install mode", remedy)
