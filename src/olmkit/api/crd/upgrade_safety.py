"""OLM v1's check of a CRD against the one that it replaces.

Unlike v0, v1 reads no custom resource. It compares the schemas, and refuses every difference that
it does not know to be safe. The checks and messages are those of crdify, which v1 runs.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import combinations
from typing import Any

from olmkit.api.crd import converts, schema_of, versions
from olmkit.api.crd.compatibility import dropped_versions
from olmkit.objects import Object, dig, name_of
from olmkit.yamlio.document import FieldPath
from olmkit.yamlio.gojson import marshal, quote

_BOUNDS = [
    (f"{side}{what}", side)
    for side in ("min", "max")
    for what in ("imum", "Length", "Items", "Properties")
]
# The keywords that have no check of their own, with each one's name and zero value in Go's struct.
_UNHANDLED = {
    "id": ("ID", '""'),
    "$schema": ("Schema", '""'),
    "$ref": ("Ref", "nil"),
    "format": ("Format", '""'),
    "title": ("Title", '""'),
    "exclusiveMaximum": ("ExclusiveMaximum", "false"),
    "exclusiveMinimum": ("ExclusiveMinimum", "false"),
    "uniqueItems": ("UniqueItems", "false"),
    "multipleOf": ("MultipleOf", "nil"),
    "allOf": ("AllOf", "nil"),
    "anyOf": ("AnyOf", "nil"),
    "not": ("Not", "nil"),
    "additionalProperties": ("AdditionalProperties", "nil"),
    "patternProperties": ("PatternProperties", "nil"),
    "dependencies": ("Dependencies", "nil"),
    "additionalItems": ("AdditionalItems", "nil"),
    "definitions": ("Definitions", "nil"),
    "externalDocs": ("ExternalDocs", "nil"),
    "example": ("Example", "nil"),
    "x-kubernetes-preserve-unknown-fields": ("XPreserveUnknownFields", "nil"),
    "x-kubernetes-embedded-resource": ("XEmbeddedResource", "false"),
    "x-kubernetes-int-or-string": ("XIntOrString", "false"),
    "x-kubernetes-list-map-keys": ("XListMapKeys", "nil"),
    "x-kubernetes-list-type": ("XListType", "nil"),
    "x-kubernetes-map-type": ("XMapType", "nil"),
    "x-kubernetes-validations": ("XValidations", "nil"),
}
_LONGEST_VALUE = 200
_SUBSCHEMAS = ("items", "allOf", "anyOf", "oneOf", "not", "additionalProperties")
_FIRST = "when there was none previously"
_DOCUMENTATION = ("description", "title", "example", "externalDocs")
_KUBE_VERSION = re.compile(r"v([0-9]{1,9})(?:(alpha|beta)([0-9]{1,9}))?")

_Fields = dict[str, tuple[FieldPath, Object]]


@dataclass(frozen=True, slots=True)
class Problem:
    """One reason why v1 refuses the new CRD. As a string it is a line of upstream's message."""

    check: str
    """Upstream's name for the check, such as `existingFieldRemoval` or `unhandled`."""
    detail: str
    version: str = ""
    """A version, or two that the new CRD serves, as in `v1beta1 -> v1`."""
    path: str = ""
    """The field as upstream writes it, such as `^.spec.ports.items`."""
    place: FieldPath = field(default=(), compare=False)
    """Where to look in the new CRD. The end of the path may have been removed."""
    differences: tuple[FieldPath, ...] = field(default=(), repr=False)
    """For `unhandled`, the place of each value that differs, which the detail leaves out."""

    def __str__(self) -> str:
        if not self.path or self.check == "existingFieldRemoval":
            return f"{self.check}: {self.detail}"
        return f"{self.version}: {self.path}: {self.check}: {self.detail}"


def problems(old: Object, new: Object) -> list[Problem]:
    """Why v1 would not replace `old` with `new`. It is empty if the change is safe.

    Both must be as Go's types leave them: from the API server, or from `olmkit.bundle.v1`.
    """
    found = list(_of_the_crd(old, new))
    for name in versions(old):
        # They are compared as JSON, because Python takes 1 and true for the same default.
        if name in versions(new) and _json(schema_of(old, name)) != _json(schema_of(new, name)):
            before, after = _fields(old, name), _fields(new, name)
            found += _removals(name, before, after, _schema_path(new, name))
            found += _compare(name, before, after, _schema_path(new, name))
    if not converts(new) and (between := list(_between_served_versions(new))):
        known = set(_between_served_versions(old))
        found += (problem for problem in between if problem not in known)
    # Upstream reports the checks of the whole CRD first.
    return sorted(found, key=lambda it: bool(it.path) and it.check != "existingFieldRemoval")


def message(crd: Object, found: Iterable[Problem]) -> str:
    """Upstream's message for the problems of one CRD. It joins those of several with newlines."""
    return f"validating upgrade for CRD {quote(name_of(crd))}: " + "\n".join(map(str, found))


def _of_the_crd(old: Object, new: Object) -> Iterator[Problem]:
    was, now = (quote(dig(crd, "spec", "scope", default="")) for crd in (old, new))
    if was != now:
        yield Problem("scope", f"scope changed : {was} -> {now}", place=("spec", "scope"))
    if dropped := " ".join(dropped_versions(old, new)):
        detail = f"stored versions removed : [{dropped}]"
        yield Problem("storedVersionRemoval", detail, dropped, place=("spec", "versions"))


def _removals(version: str, old: _Fields, new: _Fields, root: FieldPath) -> Iterator[Problem]:
    for path, (place, _) in old.items():
        if path not in new:
            detail = f"removed field : {version}.{path}"
            yield Problem("existingFieldRemoval", detail, version, path, root + place)


def _between_served_versions(crd: Object) -> Iterator[Problem]:
    served = sorted((name for name, it in versions(crd).items() if it.get("served")), key=_rank)
    fields = {name: _fields(crd, name) for name in served if len(served) > 1}
    for lower, higher in combinations(served, 2):
        pair = f"{lower} -> {higher}"
        yield from _compare(pair, fields[lower], fields[higher], _schema_path(crd, higher))


def _rank(version: str) -> tuple[int, ...]:
    """Kubernetes' order: other names in reverse, then alpha, beta and stable versions."""
    if match := _KUBE_VERSION.fullmatch(version):
        return ("alpha", "beta", None).index(match[2]) + 1, int(match[1]), int(match[3] or 0)
    return 0, *(-byte for byte in version.encode()), 0


def _schema_path(crd: Object, version: str) -> FieldPath:
    return "spec", "versions", list(versions(crd)).index(version), "schema", "openAPIV3Schema"


def _fields(crd: Object, version: str) -> _Fields:
    """Each schema within a version's, by upstream's path."""
    found: _Fields = {}

    def visit(schema: Any, path: str, place: FieldPath) -> None:
        if isinstance(schema, list):
            for index, item in enumerate(schema):
                visit(item, f"{path}[{index}]", (*place, index))
        elif isinstance(schema, dict):
            found[path] = place, schema
            for key in _SUBSCHEMAS:
                if key in schema:
                    visit(schema[key], f"{path}.{key}", (*place, key))
            for name, child in schema.get("properties", {}).items():
                visit(child, f"{path}.{name}", (*place, "properties", name))

    visit(schema_of(crd, version), "^", ())
    return found


def _compare(version: str, old: _Fields, new: _Fields, root: FieldPath) -> Iterator[Problem]:
    for path, (old_place, before) in old.items():
        # A field that is gone is compared with an empty schema, so it fails `type` too.
        place, after = new.get(path, (old_place, {}))
        if before == after and before.keys().isdisjoint(("default", "enum")):
            continue
        for check, detail in _handled(before, after):
            yield Problem(check, detail, version, path, (*root, *place, check))
        was, now = ({key: it.get(key) for key in _UNHANDLED} for it in (before, after))
        if changes := dict(_differences(was, now)):
            detail = f"unhandled changes found ({'; '.join(dict.fromkeys(changes.values()))})"
            at = (*root, *place, *next(iter(changes)))
            yield Problem("unhandled", detail, version, path, at, tuple(changes))


def _handled(old: Object, new: Object) -> Iterator[tuple[str, str]]:
    """The checks that one schema fails, each with upstream's words."""
    if (was := old.get("type", "")) != (now := new.get("type", "")):
        yield "type", f"type changed : {quote(was)} -> {quote(now)}"
    if (was := old.get("pattern", "")) != (now := new.get("pattern", "")):
        verb = "changed" if was and now else "added" if now else "removed"
        yield "pattern", f"pattern {verb} : {quote(was)} -> {quote(now)}"
    if bool(old.get("nullable")) != (now := bool(new.get("nullable"))):
        verb = "added" if now else "removed"
        yield "nullable", f"nullable {verb} : {_json(not now)} -> {_json(now)}"
    if added := sorted({*new.get("required", ())} - {*old.get("required", ())}):
        yield "required", f"new required fields: {_listed(added)}"
    was, now = (quote(_json(it["default"])) if "default" in it else "" for it in (old, new))
    if was != now:
        verb = "value changed" if was and now else "value removed" if was else f"added {_FIRST}"
        yield "default", f"default {verb} : {' -> '.join(filter(None, (was, now)))}"
    was, now = ({*map(_json, it.get("enum", ()))} for it in (old, new))
    if now and not was:
        yield "enum", f"enum constraint added {_FIRST} : {_listed(now)}"
    elif was - now:
        yield "enum", f"allowed enum values removed : {_listed(was - now)}"
    was, now = ({*map(_alternative, it.get("oneOf", ()))} for it in (old, new))
    if now and not was:
        yield "oneOf", f"oneOf constraint added {_FIRST}: {_listed(now)}"
    elif was != now:
        verb = "removed" if was - now else "added"
        yield "oneOf", f"allowed oneOf schemas {verb}: {_listed(was - now or now - was)}"
    yield from _tighter_bounds(old, new)


def _tighter_bounds(old: Object, new: Object) -> Iterator[tuple[str, str]]:
    for key, side in (bound for bound in _BOUNDS if bound[0] in new):
        show = _float if key.endswith("imum") else str
        if key not in old:
            yield key, f"{side}imum constraint added {_FIRST} : {show(new[key])}"
        elif new[key] > old[key] if side == "min" else new[key] < old[key]:
            verb = "increased" if side == "min" else "decreased"
            yield key, f"{side}imum {verb} : {show(old[key])} -> {show(new[key])}"


def _alternative(schema: Object) -> str:
    """Upstream prints every field of Go's struct here. JSON says the same in far less space."""
    return _json({key: value for key, value in schema.items() if key not in _DOCUMENTATION})


def _differences(old: Any, new: Any, *path: str | int) -> Iterator[tuple[FieldPath, str]]:
    """Each innermost value that differs. CEL rules and fields are in JSON, not in Go's syntax."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), *path, key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(pair[0], pair[1], *path, index)
    elif old != new:
        key = next(step for step in reversed(path) if isinstance(step, str))
        name, zero = _UNHANDLED.get(key) or (key[:1].upper() + key[1:], "nil")
        if key not in _UNHANDLED and key != "default" and str in (type(old), type(new)):
            zero = '""'
        if path[-2:-1] == ("properties",):
            name, zero = quote(key), "<empty>"
        yield path, f"{name} {_in_go(old, key, zero)} -> {_in_go(new, key, zero)}"


def _in_go(value: Any, key: str, zero: str) -> str:
    if value is None:
        return zero
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return f"[]string{{{', '.join(map(quote, value))}}}"
    if key in _SUBSCHEMAS or isinstance(value, dict | list):
        text = json.dumps(value, ensure_ascii=False)
        return "<complex value>" if key in _SUBSCHEMAS or len(text) > _LONGEST_VALUE else text
    text = quote(value) if isinstance(value, str) else _json(value)
    return f"&{text}" if zero == "nil" else text


def _json(value: Any) -> str:
    """Go writes 1.0 as 1."""
    text = marshal(value).decode()
    if ".0" in text:
        value = json.loads(text, parse_float=lambda number: json.loads(number.removesuffix(".0")))
        text = marshal(value).decode()
    return text


def _listed(items: Iterable[str]) -> str:
    return f"[{' '.join(sorted(items))}]"


def _float(number: float) -> str:
    """As Go prints a float64, so a million is `1e+06`."""
    exact = Decimal(repr(float(number))).normalize()
    if -4 <= exact.adjusted() < 6:
        return f"{exact:f}"
    return f"{exact.scaleb(-exact.adjusted()):f}e{exact.adjusted():+03d}"
