"""The types of property that OLM knows, and what makes one malformed, in a bundle or a catalog."""

import base64
import marshal
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from olmkit import yamlio
from olmkit.api import openshift
from olmkit.catalog.spelling import meant_key, meant_olm_name
from olmkit.errors import InputError
from olmkit.findings import Severity
from olmkit.objects import Object, dig
from olmkit.semver import Range, Version
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import FieldPath, Record, Shape, complaint, decode, dotted

MAX_CONSTRAINT_BYTES = 128 << 10
CONSTRAINT_FORMS = ("gvk", "package", "all", "any", "not", "cel")
"""OLM takes the first of these that a constraint has."""

_GVK = Record("group kind version")
_PACKAGE_RANGE = Record("packageName versionRange")
_CONSTRAINT = Record("failureMessage", gvk=_GVK, package=_PACKAGE_RANGE, cel=Record("rule"))
_CONSTRAINT.update(dict.fromkeys(("all", "any", "not"), Record(constraints=[_CONSTRAINT])))
_DESCRIPTORS = [Record("path displayName description", value=object)]
_DESCRIPTORS[0]["x-descriptors"] = [str]
_API = "name version kind displayName description"
_API_PARTS: Shape = {
    "resources": [Record("name kind version")],
    **dict.fromkeys(("specDescriptors", "statusDescriptors", "actionDescriptors"), _DESCRIPTORS),
}
_CRDS = [Record(_API, **_API_PARTS)]
_API_SERVICES = [Record(f"{_API} group deploymentName", containerPort=int, **_API_PARTS)]
_READ_BY_OPM: dict[str, Shape] = {
    "olm.package": Record("packageName version release"),
    "olm.package.required": _PACKAGE_RANGE,
    "olm.gvk": _GVK,
    "olm.gvk.required": _GVK,
    "olm.channel": Record("channelName", priority=int),
    "olm.bundle.object": Record("data"),
    "olm.csv.metadata": Record(
        "description displayName maturity minKubeVersion",
        annotations={str: str},
        labels={str: str},
        keywords=[str],
        installModes=[Record("type", supported=bool)],
        links=[Record("name url")],
        maintainers=[Record("name email")],
        provider=Record("name url"),
        nativeAPIs=[_GVK],
        apiServiceDefinitions=Record(owned=_API_SERVICES, required=_API_SERVICES),
        crdDescriptions=Record(owned=_CRDS, required=_CRDS),
    ),
}
SHAPES: dict[str, Shape] = {
    **_READ_BY_OPM,
    "olm.constraint": _CONSTRAINT,
    "olm.label": Record("label"),
    "olm.label.required": Record("label"),
    "olm.manifests.optional": Record(manifests=[Record("group kind name namespace")]),
    openshift.MAXIMUM: object,
    "olm.deprecated": object,
}
"""The value of each known type."""

_REQUIREMENTS = ("olm.package.required", "olm.gvk.required", "olm.label.required", "olm.constraint")
_DNS_LABEL = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_API_FIELDS = {
    "group": (rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*", "example.com"),
    "version": (_DNS_LABEL, "v1"),
    "kind": ("[A-Za-z][A-Za-z0-9-]*", "Widget"),
}
_MAX_RELEASE_LENGTH = 20


class Fault(NamedTuple):
    message: str
    path: FieldPath
    """From the property, so it usually starts with `value`."""
    stops: Literal["opm", "olm", "openshift", None] = None
    """opm refuses the catalog, OLM can never install the bundle, or OpenShift cannot upgrade."""

    @property
    def severity(self) -> Severity:
        return "error" if self.stops else "warning"


def property_faults(item: Document) -> list[Fault]:
    """What is wrong with one mapping of `type` and `value`, which is left unchanged."""
    type_ = str(item.value.get("type") or "")
    if "value" not in item.value:
        return [Fault(f"the property {type_ or 'with no type'} has no value", (), "opm")]
    if not type_:
        return [Fault("a property has no type, so OLM ignores it", ())]
    if type_ not in SHAPES:
        meant = meant_olm_name(type_, tuple(SHAPES))
        message = f"OLM ignores a property of type {type_!r}; did you mean {meant}?"
        return [Fault(message, ("type",))] if meant else []
    value, faults = _decoded(type_, item)
    if not any(fault.stops for fault in faults):
        faults += _value_faults(type_, value, item)
    return [fault._replace(message=f"{type_}: {fault.message}") for fault in faults]


def read_requirement(type_: str, value: Any) -> Object:
    """The value of a requirement as OLM decodes it. Raises ValueError where OLM cannot."""
    decoded, faults = _decoded(type_, Document({"value": value}, ""))
    for fault in faults:
        if fault.stops:
            raise ValueError(f"{type_}: {fault.message}")
    return dict(decoded)


def cel_rules(constraint: Any) -> Iterator[str]:
    """The rules in the value of an `olm.constraint`, at any depth."""
    if isinstance(rule := dig(constraint, "cel", "rule"), str):
        yield rule
    for form in ("all", "any", "not"):
        parts = dig(constraint, form, "constraints")
        for part in parts if isinstance(parts, list) else ():
            yield from cel_rules(part)


def name_error(name: str) -> str | None:
    if re.fullmatch(_DNS_LABEL, name):
        return None
    return f"the package name {name!r} is not up to 63 lower-case letters, digits and inner dashes"


def release_error(name: str, package: str, version: Version, release: str) -> str | None:
    """Why opm refuses a bundle that has a release, if it does."""
    try:
        well_formed = not Version.parse(f"0.0.0-{release}").build
    except ValueError:
        well_formed = False
    if not well_formed or len(release) > _MAX_RELEASE_LENGTH:
        return f"the release {release!r} is not a semver prerelease of up to 20 characters"
    if version.build:
        return "a version with a release cannot have build metadata"
    expected = f"{package}-v{version}-{release}"
    return None if name == expected else f"with a release, its name must be {expected}"


def from_base64(text: str) -> bytes | None:
    """As Go decodes it, or None."""
    text = text.replace("\n", "").replace("\r", "")
    try:
        return None if len(text) % 4 else base64.b64decode(text, validate=True)
    except ValueError:
        return None


def _decoded(type_: str, item: Document) -> tuple[Any, list[Fault]]:
    value = item.value["value"]
    is_constraint = type_ == "olm.constraint"
    if is_constraint and len(msgspec.json.encode(value)) > MAX_CONSTRAINT_BYTES:
        message = f"it is larger than {MAX_CONSTRAINT_BYTES >> 10} KiB, which is OLM's limit"
        return {}, [Fault(message, ("value",), "olm")]
    stops: Any = "opm" if type_ in _READ_BY_OPM else "olm" if type_ in _REQUIREMENTS else None
    copy, faults = {"value": marshal.loads(marshal.dumps(value, 2))}, []
    for flaw in decode(copy, {"value": SHAPES[type_]}):
        if flaw.kind == "type":
            faults.append(Fault(complaint(item, flaw), flaw.path, stops))
        elif flaw.kind == "unknown":
            meant = meant_key(str(flaw.path[-1]), flaw.expected)
            message = f"{dotted(flaw.path)} is an unknown field"
            message += f"; did you mean {meant}?" if meant else ""
            # Only a constraint is decoded strictly.
            if is_constraint or meant:
                faults.append(Fault(message, flaw.path, "olm" if is_constraint else None))
    return copy.get("value", {}), faults


def _value_faults(type_: str, value: Any, item: Document) -> Iterator[Fault]:
    path = ("value",)
    match type_:
        case "olm.gvk" | "olm.gvk.required":
            yield from _api_faults(value, path, required=type_ != "olm.gvk")
        case "olm.package.required":
            yield from _package_faults(value, path, required=True)
        case "olm.constraint":
            yield from _constraint_faults(value, path, required=True)
        case "olm.label" | "olm.label.required":
            yield from _missing(value, path, "label", required=type_ != "olm.label")
        case "olm.channel":
            yield from _missing(value, path, "channelName")
        case "olm.bundle.object":
            yield from _manifest_faults(value.get("data", ""))
        case "olm.manifests.optional":
            for index, manifest in enumerate(value.get("manifests", ())):
                yield from _missing(manifest, (*path, "manifests", index), "kind", "name")
        case openshift.MAXIMUM:
            yield from _maximum_faults(item)


def _maximum_faults(item: Document) -> Iterator[Fault]:
    path, value = ("value",), item.value["value"]
    try:
        openshift.parse_maximum(value)
    except ValueError as error:
        yield Fault(str(error), path, "openshift")
    if isinstance(value, float) and (text := item.text_of(*path) or "").endswith("0"):
        # opm keeps the digits of a JSON number, until it writes the catalog as YAML.
        message = f'YAML reads {text} as {value}; write it in quotes: "{text}"'
        yield Fault(message, path, None if item.is_json else "openshift")


def _missing(value: Object, path: FieldPath, *keys: str, required: bool = False) -> Iterator[Fault]:
    for key in (key for key in keys if not value.get(key)):
        message = f"{dotted((*path, key))} is missing or empty"
        message += ", so no bundle can meet the requirement" if required else ""
        yield Fault(message, (*path, key), "olm" if required else None)


def _api_faults(value: Object, path: FieldPath, *, required: bool) -> Iterator[Fault]:
    yield from _missing(value, path, "kind", "version", required=required)
    yield from _missing(value, path, "group")  # the core group has no name, but is no operator's
    for key, (pattern, example) in _API_FIELDS.items():
        if value.get(key) and not re.fullmatch(pattern, value[key]):
            yield Fault(f"{value[key]!r} is not an API's {key}, such as {example}", (*path, key))


def _package_faults(value: Object, path: FieldPath, *, required: bool) -> Iterator[Fault]:
    yield from _missing(value, path, "packageName", required=required)
    if value.get("packageName") and (error := name_error(value["packageName"])):
        yield Fault(error, (*path, "packageName"))
    try:
        Range.parse(value.get("versionRange", ""))
    except ValueError as cause:
        yield Fault(f"versionRange: {cause}", (*path, "versionRange"), "olm")


def _constraint_faults(value: Object, path: FieldPath, *, required: bool) -> Iterator[Fault]:
    """Under `any` or `not`, a part that nothing can meet does not stop the bundle."""
    forms = [form for form in CONSTRAINT_FORMS if form in value]
    if not forms:
        yield Fault(f"{dotted(path)} needs one of {', '.join(CONSTRAINT_FORMS)}", path, "olm")
        return
    form, *ignored = forms
    if ignored:
        message = f"OLM ignores {' and '.join(ignored)} beside {form}; join them with `all`"
        yield Fault(message, (*path, ignored[0]))
    body, path = value[form], (*path, form)
    if form == "gvk":
        yield from _api_faults(body, path, required=required)
    elif form == "package":
        yield from _package_faults(body, path, required=required)
    elif form == "cel":
        from olmkit.catalog.cel import compile_rule  # few catalogs need this large library

        try:
            compile_rule(body.get("rule", ""))
        except ValueError as error:
            yield Fault(f"{dotted(path)}.rule: {error}", (*path, "rule"), "olm")
    else:
        yield from _missing(body, path, "constraints", required=required and form == "any")
        for index, part in enumerate(body.get("constraints", ())):
            where = (*path, "constraints", index)
            yield from _constraint_faults(part, where, required=required and form == "all")


class _Manifest(msgspec.Struct):
    kind: str


def _manifest_faults(text: str) -> Iterator[Fault]:
    path = ("value", "data")
    if (data := from_base64(text)) is None:
        yield Fault("an inline manifest is not base64", path, "opm")
        return
    is_json = data.lstrip().startswith(b"{")  # which opm passes on unread
    try:
        if is_json:
            msgspec.json.decode(data, type=_Manifest)
        else:
            documents = yamlio.parse(data, file="")
            msgspec.convert(documents[0].value if documents else None, _Manifest)
    except msgspec.ValidationError:
        yield Fault("an inline manifest is not a Kubernetes object with a kind", path)
    except (InputError, ValueError, msgspec.DecodeError, RecursionError):
        yield Fault("an inline manifest is not JSON or YAML", path, "olm" if is_json else "opm")
