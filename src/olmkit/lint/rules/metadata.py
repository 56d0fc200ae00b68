"""The files in metadata/: annotations, dependencies and properties."""

import json
from collections.abc import Iterator

from olmkit.api import keys
from olmkit.api.subscription import dependency_name
from olmkit.bundle import layout, model
from olmkit.catalog import properties, schemas
from olmkit.catalog.render.blobs import requirement
from olmkit.lint.apiserver import names
from olmkit.lint.node import Node, repeated
from olmkit.lint.subject import Findings, Rules, Subject, v0_only
from olmkit.semver import Range
from olmkit.yamlio import Document

rule = Rules()

_ANNOTATIONS = model.REGISTRY_V1 | {model.CHANNELS: "stable"}
_CORRECT_IT = "Correct the property, or remove it."
_DEPENDENCY_FIELDS = {
    "olm.package": ("packageName", "version"),
    "olm.gvk": ("group", "version", "kind"),
    "olm.label": ("label",),
    "olm.constraint": (),
}


@rule
def annotations_are_correct(subject: Subject) -> Findings:
    if not (document := subject.bundle.metadata.annotations):
        return
    annotations = Node.of(document)
    for key, usual in _ANNOTATIONS.items():
        node = annotations.at(key)
        if node.value is None or (key == model.CHANNELS and not subject.bundle.channels):
            message = f"the annotation {key} is missing or empty"
            yield node.error("bundle-invalid", message, f"Add `{key}: {usual}`.")
        elif key == model.MEDIATYPE and node.value != usual:
            message = f"the media type is {node.value!r}, but OLM installs only {usual}"
            yield node.error("bundle-invalid", message, f"Set it to {usual}.")
    default = annotations.at(model.DEFAULT_CHANNEL)
    channels = ", ".join(subject.bundle.channels)
    known = (*subject.bundle.channels, *subject.options.channels.get(subject.bundle.package, ()))
    if default.value == "":
        remedy = "Name a channel, or remove the annotation."
        yield default.error("default-channel-invalid", "the default channel is empty", remedy)
    elif default.value and channels and default.value not in known:
        yield default.warning(
            "default-channel-invalid",
            f"the default channel is {default.value}, but this bundle is only in {channels}",
            f"Make sure that another version is in {default.value}, or opm rejects the catalog.",
        )


@rule
def a_catalog_can_hold_the_package(subject: Subject) -> Findings:
    bundle, document = subject.bundle, subject.bundle.metadata.annotations
    if bundle.package and (error := properties.name_error(bundle.package)):
        node = Node.of(document).at(model.PACKAGE) if document else subject.csv
        yield node.error("bundle-invalid", error, "Rename the package, as in widget-operator.")


@rule
@v0_only
def other_operators_can_depend_on_it(subject: Subject) -> Findings:
    """OLM prefers the default channel for a dependency, and names the Subscription after it."""
    channels = subject.bundle.channels
    channel = subject.bundle.metadata.default_channel or (channels[0] if len(channels) == 1 else "")
    if channel and not names.SUBDOMAIN.fits(dependency_name("a", channel, ("a", "a"))):
        yield subject.channels.warning(
            "channel-name-invalid",
            f"OLM cannot install this operator as a dependency from the channel {channel!r}, "
            "since it puts that into the name of a Subscription",
            "Use only lower-case letters, digits, '-' and '.' in the default channel's name.",
        )


@rule
def package_file_has_a_default_channel(subject: Subject) -> Findings:
    """The package-manifest format keeps the channels in a file beside the version folders."""
    path = subject.bundle.path
    document = layout.is_legacy_version(path) and layout.package_file(path.resolve().parent)
    if not document:
        return
    package = Node.of(document)
    channels = [channel.at("name") for channel in package.each("channels")]
    for name in repeated(channels):
        yield name.error("bundle-invalid", f"the channel {name.value} is repeated", "Remove one.")
    default, known = package.at("defaultChannel"), [name.value for name in channels]
    if default.value not in known and (default.value or len(known) > 1):
        remedy = f"Set it to one of {', '.join(map(str, known))}."
        yield default.error("default-channel-invalid", "defaultChannel names no channel", remedy)


@rule
def dependencies_are_well_formed(subject: Subject) -> Findings:
    for document in subject.bundle.metadata.dependencies:
        dependency, remedy = Node.of(document), "Correct the dependency, or remove it."
        if faults := list(_dependency_faults(dependency)):
            yield from (node.error("dependency-invalid", text, remedy) for node, text in faults)
            continue
        for fault in properties.property_faults(Document(requirement(document), document.file)):
            node = dependency.at(*fault.path)
            yield node.finding("dependency-invalid", fault.severity, fault.message, remedy)


def _dependency_faults(dependency: Node) -> Iterator[tuple[Node, str]]:
    type_, value = dependency.text("type"), dependency.at("value")
    if type_ not in _DEPENDENCY_FIELDS:
        known = ", ".join(_DEPENDENCY_FIELDS)
        yield dependency.at("type"), f"the dependency's type is {type_!r}, not one of {known}"
    for key in _DEPENDENCY_FIELDS.get(type_, ()):
        if not value.text(key):
            yield value.at(key), f"an {type_} dependency needs value.{key}, as a string"
    if type_ == "olm.package" and value.text("version"):
        try:
            Range.parse(value.text("version"))
        except ValueError as error:
            yield value.at("version"), str(error)
    forms = properties.CONSTRAINT_FORMS
    if type_ == "olm.constraint" and sum(bool(value.get(key)) for key in forms) != 1:
        yield value, f"a constraint needs exactly one of {', '.join(forms)}"


@rule
@v0_only
def dependencies_can_be_met(subject: Subject) -> Findings:
    """A namespace holds one version of a package, so no other version can meet the need."""
    bundle = subject.bundle
    for document in bundle.metadata.dependencies:
        need = Node.of(document).at("value")
        try:
            versions = Range.parse(need.text("version"))
        except ValueError:
            continue  # reported as dependency-invalid
        if need.get("packageName") == bundle.package and bundle.version not in versions:
            yield need.error(
                "dependency-unsatisfiable",
                f"the bundle requires another version of its own package: {need.text('version')}",
                "Remove the dependency. Use spec.replaces to order versions.",
            )


@rule
def properties_are_well_formed(subject: Subject) -> Findings:
    declared = [Node.of(document) for document in subject.bundle.metadata.properties]
    for item in declared:
        for fault in properties.property_faults(item.document):
            node = item.at(*fault.path)
            yield node.finding("property-invalid", fault.severity, fault.message, _CORRECT_IT)
    for type_ in repeated(item.at("type") for item in declared):
        if type_.value == schemas.CSV_METADATA:
            message = f"{type_.value} is given twice, and opm cannot serve such a bundle"
            yield type_.error("property-invalid", message, "Remove it, since opm derives it.")


@rule
def properties_annotation_is_a_list(subject: Subject) -> Findings:
    node = subject.annotations.at(keys.DECLARED_PROPERTIES)
    if node.value is None:
        return
    remedy = "List the properties in metadata/properties.yaml instead."
    try:
        items = json.loads(node.value or "[]")
    except (ValueError, RecursionError):
        items = None
    if isinstance(items, list) and all(isinstance(item, dict) for item in items):
        message = "the CSV declares properties in the annotation olm.properties"
        yield node.warning("properties-annotation", message, remedy)
        for item in items:
            for fault in properties.property_faults(Document(item, node.document.file)):
                message = f"in the annotation olm.properties, {fault.message}"
                yield node.finding("property-invalid", fault.severity, message, _CORRECT_IT)
    else:
        message = "the annotation olm.properties is not a JSON list of properties"
        yield node.error("csv-invalid", message, remedy)
