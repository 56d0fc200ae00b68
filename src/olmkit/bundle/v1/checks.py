"""The reasons for which OLM v1 refuses a bundle that it could read, in upstream's order."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from olmkit.api import csv as csvs
from olmkit.api import installmode, keys, v1
from olmkit.bundle.model import PACKAGE
from olmkit.bundle.v1.contents import Contents
from olmkit.bundle.v1.refusal import Refusal
from olmkit.errors import InputError
from olmkit.findings import FindingId
from olmkit.objects import Object, annotations_of, dig, name_of
from olmkit.yamlio import Document
from olmkit.yamlio.gojson import quote

_SUBDOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_NOT_A_SUBDOMAIN = (
    "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or "
    "'.', and must start and end with an alphanumeric character (e.g. 'example.com', regex used "
    f"for validation is '{_SUBDOMAIN}')"
)
_USE_A_SUBDOMAIN = "Use at most 253 lower-case letters, digits, and inner '-' or '.'."
_ADMISSION_GROUP = "admissionregistration.k8s.io"
_GUARDED_RESOURCES = r"\*|(mutating|validating)webhookconfigurations?"
_REQUIREMENTS = {"olm.gvk": "olm.gvk.required", "olm.package": "olm.package.required"}

Refusals = Iterator[Refusal]


class Decoded(NamedTuple):
    """A bundle whose CSV and CRDs have passed through Go's types."""

    contents: Contents
    csv: Document
    crds: list[Document]
    others: list[Document]

    def each(self, *path: str) -> list[Document]:
        """The items of a list in the CSV's spec."""
        items = dig(self.csv.value, "spec", *path, default=())
        return [self.csv.child("spec", *path, index) for index in range(len(items))]

    @property
    def webhooks(self) -> list[Document]:
        return self.each("webhookdefinitions")

    @property
    def conversions(self) -> list[Document]:
        return [it for it in self.webhooks if it.value.get("type") == "ConversionWebhook"]


def refusals(bundle: Decoded) -> Refusals:
    for check in (
        *(_dependencies, _api_services, _install_modes, _deployments, _crds, _package),
        *(_conversion_modes, _webhook_deployments, _webhook_names, _converted_crds),
        *(_webhook_rules, _kinds, _unpruned_crds),
    ):
        yield from check(bundle)


def declared_properties(csv: Object) -> list[Object]:
    """Those of the CSV's annotation. It raises ValueError unless that is a list of properties."""
    try:
        items = json.loads(annotations_of(csv).get(keys.DECLARED_PROPERTIES, "[]"))
    except RecursionError:
        raise ValueError("exceeded max depth") from None
    if not isinstance(items, list | None) or not all(
        isinstance(item, dict | None) and isinstance(dig(item, "type", default=""), str)
        for item in items or ()
    ):
        raise ValueError("json: cannot unmarshal it into Go value of type []property.Property")
    return [item or {} for item in items or ()]


def _dependencies(bundle: Decoded) -> Refusals:
    """opm turns each of these into a property, and sorts those by type."""
    csv, metadata = bundle.csv, bundle.contents.metadata
    found = [
        ("olm.gvk.required", item, f"the API {_text(item, 'kind')} ({_text(item, 'name')})")
        for key in ("customresourcedefinitions", "apiservicedefinitions")
        for item in bundle.each(key, "required")
    ]
    for item in metadata.dependencies:
        type_ = item.value.get("type", "")
        found.append((_REQUIREMENTS.get(type_, type_), item, _needed(item.value)))
    found += ((it.value.get("type", ""), it, _needed(it.value)) for it in metadata.properties)
    path = ("metadata", "annotations", keys.DECLARED_PROPERTIES)
    try:
        listed = declared_properties(csv.value)
        found += ((it.get("type") or "", csv.child(*path), _needed(it)) for it in listed)
    except ValueError as error:
        yield Refusal.of(
            "loading",
            "csv-invalid",
            f"failed to unmarshal csv.metadata.annotations['olm.properties']: {error}",
            csv.error("the annotation olm.properties is not a JSON list of properties", *path),
            "Correct it, or list the properties in metadata/properties.yaml instead.",
        )
    for type_, place, need in sorted(found, key=lambda it: it[0]):
        if type_ in v1.DEPENDENCY_PROPERTIES:
            yield Refusal.of(
                "dependency",
                "dependency-unsupported",
                v1.dependency_message(name_of(csv.value), type_),
                place.error(f"the bundle requires {need}, and OLM v1 refuses every dependency"),
                "Remove the requirement. Tell users to install it first, and let the operator "
                "report when it is absent.",
            )


def _needed(item: Object) -> str:
    if package := dig(item, "value", "packageName"):
        return f"the package {package}"
    return f"the API {kind}" if (kind := dig(item, "value", "kind")) else "what a constraint names"


def _api_services(bundle: Decoded) -> Refusals:
    for item in bundle.each("apiservicedefinitions", "owned"):
        name = csvs.api_service_name(item.value)
        yield Refusal.of(
            "api-service",
            "api-service-unsupported",
            "unsupported bundle: apiServiceDefintions are not supported",  # upstream's spelling
            item.error(f"the CSV owns the APIService {name}, and OLM v1 installs none"),
            "Remove the definition and let the operator register the APIService, or use a CRD.",
        )


def _install_modes(bundle: Decoded) -> Refusals:
    if "AllNamespaces" not in installmode.supported(bundle.csv.value):
        listed = [it for it in bundle.each("installModes") if _text(it, "type") == "AllNamespaces"]
        cause = "the CSV does not support AllNamespaces, which is the only install mode of OLM v1"
        yield Refusal.of(
            "install-mode",
            "install-mode-unsupported",
            "unsupported bundle: bundle does not support AllNamespaces install mode",
            listed[0].error(cause) if listed else bundle.csv.error(cause, "spec", "installModes"),
            "Make the operator watch every namespace, and mark AllNamespaces as supported.",
        )


def _deployments(bundle: Decoded) -> Refusals:
    items = bundle.each("install", "spec", "deployments")
    for (name,), item in _repeated(items, "name"):
        message = f"cluster service version contains duplicate strategy deployment spec '{name}'"
        error = item.error(f"two Deployments are named {name}", "name")
        yield _invalid("csv-invalid", message, error, "Rename or remove one of them.")
    for (name,), item in sorted(_by(items, "name").items()):
        if faults := ", ".join(_subdomain_faults(name)):
            message = f"invalid cluster service version strategy deployment name '{name}': {faults}"
            error = item.error(f"{name!r} is not a valid name for a Deployment", "name")
            yield _invalid("deployment-rejected", message, error, _USE_A_SUBDOMAIN)


def _crds(bundle: Decoded) -> Refusals:
    for (name,), crd in _repeated(bundle.crds, "metadata.name"):
        message = f"bundle contains duplicate custom resource definition '{name}'"
        error = crd.error(f"the CRD {name} is in the bundle twice", "metadata", "name")
        yield _invalid("bundle-invalid", message, error, "Remove one of them.")
    bundled = {name_of(crd.value) for crd in bundle.crds}
    owned = _by(bundle.each("customresourcedefinitions", "owned"), "name")
    for (name,), item in sorted(owned.items()):
        if name not in bundled:
            message = (
                "cluster service definition references owned custom resource definition "
                f"'{name}' not found in bundle"
            )
            error = item.error(f"the owned CRD {name} is not in the bundle")
            yield _invalid(
                "bundle-invalid", message, error, "Add its manifest, or correct the name."
            )


def _package(bundle: Decoded) -> Refusals:
    file = str(bundle.contents.path / "metadata" / "annotations.yaml")
    is_read = all(refusal.finding.file != file for refusal in bundle.contents.refusals)
    if is_read and not bundle.contents.package:
        error = InputError(f"the annotation {PACKAGE} is missing", file=file, line=1)
        yield _invalid("bundle-invalid", "package name is empty", error, "Add the annotation.")


def _conversion_modes(bundle: Decoded) -> Refusals:
    modes = sorted(set(installmode.supported(bundle.csv.value)))
    for webhook in bundle.conversions if modes != ["AllNamespaces"] else ():
        name = _text(webhook, "generateName")
        message = (
            f"bundle contains conversion webhook {quote(name)} and supports install modes "
            f"[{' '.join(modes)}] - conversion webhooks are only supported for bundles that only "
            "support AllNamespaces install mode"
        )
        cause = f"with the conversion webhook {name}, AllNamespaces must be the only install mode"
        error = bundle.csv.error(cause, "spec", "installModes")
        yield _invalid("webhook-rejected", message, error, "Set `supported: false` on the others.")


def _webhook_deployments(bundle: Decoded) -> Refusals:
    known = [item.get("name", "") for item in csvs.deployments(bundle.csv.value)]
    fields = ("deploymentName", "type", "generateName")
    for webhook in sorted(bundle.webhooks, key=lambda it: _texts(it, fields)):
        deployment, type_, name = _texts(webhook, fields)
        if deployment not in known:
            message = (
                f"webhook of type '{type_}' with name '{name}' references non-existent "
                f"deployment '{deployment}'"
            )
            error = webhook.error(f"the CSV has no Deployment {deployment!r}", "deploymentName")
            fix = f"Name one of the CSV's Deployments: {', '.join(known)}."
            yield _invalid("webhook-rejected", message, error, fix)


def _webhook_names(bundle: Decoded) -> Refusals:
    for (type_, name), webhook in _repeated(bundle.webhooks, "type", "generateName"):
        message = f"duplicate webhook '{name}' of type '{type_}'"
        error = webhook.error(f"two webhooks of one type are named {name}", "generateName")
        yield _invalid("webhook-rejected", message, error, "Give each its own generateName.")
    for (type_, name), webhook in sorted(_by(bundle.webhooks, "type", "generateName").items()):
        if faults := ",".join(_subdomain_faults(name)):
            message = f"webhook of type '{type_}' has invalid name '{name}': {faults}"
            error = webhook.error(f"{name!r} is not a valid name for a webhook", "generateName")
            yield _invalid("webhook-rejected", message, error, _USE_A_SUBDOMAIN)


def _converted_crds(bundle: Decoded) -> Refusals:
    uses = [
        (_text(webhook, "generateName"), crd, webhook.child("conversionCRDs", index))
        for webhook in bundle.conversions
        for index, crd in enumerate(webhook.value.get("conversionCRDs", ()))
    ]
    uses.sort(key=lambda use: use[:2])
    for crd in sorted({crd for _, crd, _ in uses}):
        if len(own := [use for use in uses if use[1] == crd]) > 1:
            names = ",".join(name for name, _, _ in own)
            message = (
                f"conversion webhooks [{names}] reference same custom resource definition '{crd}'"
            )
            error = own[-1][2].error(f"the CRD {crd} is listed for conversion more than once")
            yield _invalid("webhook-rejected", message, error, "List it once, in one webhook.")
    owned = {item.get("name") for item in csvs.crds(bundle.csv.value, "owned")}
    for name, crd, place in uses:
        if crd not in owned:
            message = (
                f"conversion webhook '{name}' references custom resource definition '{crd}' "
                "not owned bundle"
            )
            error = place.error(f"the webhook converts {crd}, which the CSV does not own")
            yield _invalid("webhook-rejected", message, error, "List only the CRDs that it owns.")


def _webhook_rules(bundle: Decoded) -> Refusals:
    for webhook in (it for it in bundle.webhooks if it not in bundle.conversions):
        name = _text(webhook, "generateName")
        for index, rule in enumerate(webhook.value.get("rules", ())):
            for what in _forbidden(rule):
                message = (
                    f"webhook {quote(name)} contains forbidden rule: admission webhook rules "
                    f"cannot reference {what}"
                )
                error = webhook.error(f"a webhook may not cover the {what}", "rules", index)
                fix = "List only the API groups and resources that the webhook needs."
                yield _invalid("webhook-rejected", message, error, fix)


def _forbidden(rule: Object) -> Iterator[str]:
    for group in rule.get("apiGroups", ()):
        if group in ("*", v1.GROUP):
            yield f"API group {quote(group)}"
        for resource in rule.get("resources", ()) if group == _ADMISSION_GROUP else ():
            if re.fullmatch(_GUARDED_RESOURCES, resource.lower()):
                yield f"resource {quote(resource)} for API group {quote(group)}"


def _kinds(bundle: Decoded) -> Refusals:
    for manifest in bundle.others:
        if (kind := manifest.value["kind"]) not in v1.BUNDLE_KINDS:
            message = (
                f"unsupported resource {quote(name_of(manifest.value))} with kind {quote(kind)}"
            )
            error = manifest.error(f"OLM v1 does not install a {kind} from a bundle", "kind")
            fix = "Remove it. Describe it in the CSV if you can, or let the operator create it."
            yield _invalid("kind-unsupported", message, error, fix)


def _unpruned_crds(bundle: Decoded) -> Refusals:
    converted = csvs.converted_crds(bundle.csv.value)
    for crd in bundle.crds:
        name, path = name_of(crd.value), ("spec", "preserveUnknownFields")
        if name in converted and dig(crd.value, *path):
            yield Refusal.of(
                "rendering",
                "webhook-rejected",
                f"custom resource definition '{name}' must have .spec.preserveUnknownFields set "
                "to false to let API Server call webhook to do the conversion",
                crd.error(f"a webhook converts {name}, which keeps unknown fields", *path),
                "Set preserveUnknownFields: false.",
            )


def _invalid(id_: FindingId, message: str, error: InputError, fix: str) -> Refusal:
    return Refusal.of("validation", id_, message, error, fix)


def _subdomain_faults(name: str) -> Iterator[str]:
    if not re.fullmatch(_SUBDOMAIN, name):
        yield _NOT_A_SUBDOMAIN
    if len(name.encode()) > 253:
        yield "must be no more than 253 characters"


def _text(item: Document, field: str) -> str:
    return str(dig(item.value, *field.split("."), default=""))


def _texts(item: Document, fields: Sequence[str]) -> tuple[str, ...]:
    return tuple(_text(item, field) for field in fields)


def _by(items: Sequence[Document], *fields: str) -> dict[tuple[str, ...], Document]:
    """The first item with each combination of values."""
    return {_texts(item, fields): item for item in reversed(items)}


def _repeated(items: Sequence[Document], *fields: str) -> list[tuple[tuple[str, ...], Document]]:
    """Each combination of values that several items have, in order, with the second such item."""
    first = _by(items, *fields)
    later = [item for item in items if first[_texts(item, fields)] is not item]
    return sorted(_by(later, *fields).items())
