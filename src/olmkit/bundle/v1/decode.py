"""A CSV or a CRD as it comes out of Go's types, through which OLM v1 passes both.

They drop unknown fields and most empty ones, add some empty structs, and rewrite quantities.
Unlike v0's decoder, v1's takes a field's name only in its exact case.
"""

import re
from dataclasses import replace
from datetime import datetime
from decimal import ROUND_UP, Context, Decimal
from pathlib import PurePath
from typing import Any

from olmkit.api.pods import quantity
from olmkit.bundle import fields
from olmkit.bundle.model import CRD_KIND
from olmkit.bundle.v1.contents import JSON_NAMES, unreadable
from olmkit.bundle.v1.refusal import Refusal
from olmkit.findings import FindingId
from olmkit.objects import Object, dig
from olmkit.semver import Version
from olmkit.yamlio import Document
from olmkit.yamlio.gojson import quote
from olmkit.yamlio.shapes import FieldPath, Flaw, Record, Shape, complaint, dotted

_GO_NAMES = {str: "string", int: "int64", float: "float64", list: "slice", dict: "map"}
# Go leaves out these numbers and booleans when they are zero. It writes all others as given.
_OMITTED_IF_ZERO = frozenset(
    {"readOnly", "stdin", "stdinOnce", "tty", "hostNetwork", "hostPID", "hostIPC", "paused"}
    | {"initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold"}
    | {"failureThreshold", "hostPort", "minReadySeconds", "deprecated", "preserveUnknownFields"}
    | {"nullable", "uniqueItems", "exclusiveMinimum", "exclusiveMaximum", "generation"}
    | {"x-kubernetes-embedded-resource", "x-kubernetes-int-or-string"}
)
# Go leaves out all empty strings, lists and maps but these, which are pointers or are required.
_KEPT_IF_EMPTY = frozenset(
    {"webhookPath", "sideEffects", "failurePolicy", "matchPolicy", "reinvocationPolicy"}
    | {"verbs", "admissionReviewVersions", "runtimeClassName", "localhostProfile"}
)
_CONTAINER = {"name": "", "resources": {}}
# What Go writes even if it is absent, by the name of the field that holds the struct.
_ALWAYS: dict[str, Object] = {
    "containers": _CONTAINER,
    "initContainers": _CONTAINER,
    "template": {"metadata": {}},
    "resourceFieldRef": {"divisor": "0"},
    "httpHeaders": {"name": "", "value": ""},
    "versions": {"served": False, "storage": False},
    "grpc": {"service": None},
    "httpGet": {"port": 0},
    "ports": {"containerPort": 0},
}
# Go's JSON decoder reads these fields of every manifest first, into these structs.
_READ_FIRST: dict[str | int, str] = {
    "metadata": "ObjectMeta",
    "apiVersion": "metadataOnlyObject.TypeMeta",
}
_QUANTITY = (str, int, float)
_EXACT = Context(prec=200)


def decode(manifest: Document) -> tuple[Document, list[Refusal]]:
    """A well-typed copy of a CSV or a CRD, and a refusal for each value that had to be left out.

    v1 takes every CRD for `apiextensions.k8s.io/v1`, so one in v1beta1 loses its schema.
    """
    decoder = _Decoder(manifest)
    value = decoder.convert(manifest.value, fields.shape_of(manifest.value["kind"]), ())
    if value["kind"] == CRD_KIND:
        if "spec" in value:
            value["spec"].setdefault("scope", "")
            value["spec"].setdefault("versions", None)
        # Upstream passes on a file's own status, which the API server ignores.
        names = {"plural": "", "kind": ""}
        value["status"] = {"acceptedNames": names, "conditions": None, "storedVersions": None}
    elif (version := dig(value, "spec", "version")) and not Version.try_parse(version):
        cause = f"spec.version is {version!r}, but must be a version such as 1.2.3"
        decoder.refuse(("spec", "version"), f"invalid version {quote(version)}", cause)
    return replace(manifest, value=value), decoder.refusals


def check_metadata(manifest: Document) -> list[Refusal]:
    """Of any other manifest, v1 decodes only the type and metadata. It applies it as written."""
    decoder = _Decoder(manifest)
    decoder.convert(manifest.value, Record(**fields.shape_of("")), ())
    return decoder.refusals


class _Decoder:
    def __init__(self, manifest: Document) -> None:
        self.manifest = manifest
        self.refusals: list[Refusal] = []

    def refuse(
        self, path: FieldPath, message: str, cause: str, id_: FindingId = "bundle-invalid"
    ) -> None:
        file = PurePath(self.manifest.file).name
        if path[0] in _READ_FIRST:
            message = f'unable to decode "manifests/{file}": {message}'
        message = f'error parsing objects in "manifests/{file}": {message}'
        error = self.manifest.error(cause, *path)
        self.refusals.append(unreadable(message, error, "Correct the value.", id_))

    def convert(self, value: Any, shape: Shape, path: FieldPath) -> Any:
        """The value in its Go type, or None if it is null or does not fit."""
        found = type(value)
        if found is float and value.is_integer() and abs(value) < 1e18:
            value, found = int(value), int
        if value is None or found is shape or shape is object or (found, shape) == (int, float):
            return value
        if type(shape) is tuple:
            if shape == _QUANTITY:
                return self._quantity(value, path)
            fitting = (option for option in shape if _type_of(option) is found)
            return self.convert(value, next(fitting, shape[0]), path)
        if found is not (expected := _type_of(shape)):
            cause = complaint(self.manifest, Flaw("type", path, expected, value))
            id_: FindingId = "crd-rejected" if "openAPIV3Schema" in path[:-1] else "bundle-invalid"
            self.refuse(path, _mismatch(found, shape, path), cause, id_)
            return None
        if isinstance(shape, Record):
            return self._struct(value, shape, path)
        if found is list:
            return [self._item(it, shape[0], (*path, index)) for index, it in enumerate(value)]
        return {key: self._item(it, shape[str], (*path, key)) for key, it in value.items()}

    def _item(self, value: Any, shape: Shape, path: FieldPath) -> Any:
        """A null in a list or a map becomes its type's zero value."""
        item = self.convert(value, shape, path)
        if item is not None:
            return item
        return "0" if shape == _QUANTITY else self.convert(_type_of(shape)(), shape, path)

    def _struct(self, value: Object, shape: Record, path: FieldPath) -> Object:
        struct = {}
        for key, given in value.items():
            inner = fields.SCHEMA if key == "openAPIV3Schema" and key in shape else shape.get(key)
            if inner is None or (item := self.convert(given, inner, (*path, key))) is None:
                continue
            if key == "creationTimestamp" and not _is_time(item):
                cause = f"{dotted((*path, key))} must be a time such as 2024-01-31T12:00:00Z"
                self.refuse((*path, key), f'parsing time "{item}"', cause)
            elif item or not _is_omitted(key, item, inner, shape):
                struct[key] = item
        if shape is not fields.SCHEMA and path:
            holder = path[-2] if isinstance(path[-1], int) else path[-1]
            for key, zero in _ALWAYS.get(str(holder), {}).items():
                struct.setdefault(key, {} if zero == {} else zero)
        return struct

    def _quantity(self, value: Any, path: FieldPath) -> str | None:
        if (text := _canonical(value)) is None:
            pattern = "^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$"
            is_near = re.fullmatch(pattern, str(value).strip())
            message = f"quantities must match the regular expression '{pattern}'"
            cause = f"{dotted(path)} is {value!r}, but must be a quantity such as 100m or 128Mi"
            message = "unable to parse quantity's suffix" if is_near else message
            self.refuse(path, message, cause, "deployment-rejected")
        return text


def _type_of(shape: Shape) -> type:
    return shape if type(shape) is type else list if type(shape) is list else dict


def _is_omitted(key: str, zero: Any, shape: Shape, parent: Record) -> bool:
    if isinstance(shape, Record) or shape in (object, dict) or type(shape) is tuple:
        return False
    if isinstance(zero, int | float):
        # A webhook's timeout is a pointer, and a printer column's priority is not.
        return "jsonPath" in parent or (key in _OMITTED_IF_ZERO and "webhookPath" not in parent)
    return key not in _KEPT_IF_EMPTY and key not in parent.needs


def _mismatch(found: type, shape: Shape, path: FieldPath) -> str:
    """What Go's converter says of a value of the wrong type."""
    expected, name = _type_of(shape), _GO_NAMES.get(found, "bool")
    if struct := _READ_FIRST.get(path[0]):
        wanted = "map[string]string" if expected is dict else _GO_NAMES.get(expected, "bool")
        field = f"Go struct field {struct}.{dotted(path[:2])}"
        return f"json: cannot unmarshal {JSON_NAMES[found]} into {field} of type {wanted}"
    if isinstance(shape, Record):
        return f"cannot restore struct from: {name}"
    if expected in (list, dict):
        return f"cannot restore {_GO_NAMES[expected]} from {name}"
    if found is int and expected is str:
        return "cannot convert int64 to string"
    if found is float and expected is int:
        return "cannot convert float64 to int32"
    return f"unrecognized type: {'int32' if expected is int else _GO_NAMES.get(expected, 'bool')}"


def _is_time(value: Any) -> bool:
    try:
        return datetime.fromisoformat(value).tzinfo is not None
    except (TypeError, ValueError):
        return False


def _canonical(value: Any) -> str | None:
    """A quantity as Kubernetes writes it: a whole number with the largest suffix of its sort."""
    text = str(value).strip()
    sign, text = ("-", text[1:]) if text.startswith("-") else ("", text)
    if not text or isinstance(value, bool | list | dict) or (number := quantity(text)) is None:
        return None
    number = number.quantize(Decimal("1e-9"), ROUND_UP, _EXACT)
    if not number:
        return "0"
    if text.endswith("i") and number >= 1024 and number == int(number):
        power = max(power for power in range(7) if int(number) % 1024**power == 0)
        return f"{sign}{int(number) >> 10 * power}{['', 'Ki', 'Mi', 'Gi', 'Ti', 'Pi', 'Ei'][power]}"
    nanos = int(number.scaleb(9, _EXACT))
    power = max(power for power in range(10) if nanos % 1000**power == 0)
    suffix = "num kMGTPE"[power].strip()
    if suffix and re.search("[eE][-+]?[0-9]", text):
        suffix = f"e{3 * power - 9}"
    return f"{sign}{nanos // 1000**power}{suffix}"
