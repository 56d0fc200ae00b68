"""A bundle as an `olm.bundle` blob, the same as opm renders it."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from olmkit.api import csv as csvs
from olmkit.api.csv import Api
from olmkit.bundle.model import CRD_KIND, Bundle
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.objects import Object, annotations_of, dig
from olmkit.yamlio import Document

_GO_ESCAPES = [(char.encode(), b"\\u%04x" % ord(char)) for char in "<>&\u2028\u2029"]


def render_bundle(bundle: Bundle, *, image: str | None = None) -> Object:
    """The blob, with every manifest inline. `image` overrides the bundle's own."""
    image = bundle.image if image is None else image
    _require_owned_crds(bundle)
    properties = sorted(
        _properties(bundle), key=lambda item: (item["type"], compact(item["value"]))
    )
    return {
        "schema": schemas.BUNDLE,
        "name": bundle.name,
        "package": bundle.package,
        "image": image,
        "properties": properties + object_properties(map(manifest_json, bundle.objects)),
        "relatedImages": related_images(bundle.csv, image),
    }


def compact(value: Any) -> bytes:
    return msgspec.json.encode(value)


def manifest_json(obj: Object) -> bytes:
    """Byte for byte what Go writes, so that catalogs do not change when their tool does."""
    data = msgspec.json.encode(obj, order="sorted")
    for char, escape in _GO_ESCAPES:
        data = data.replace(char, escape)
    return data


def object_properties(manifests: Iterable[bytes]) -> list[Object]:
    encoded = sorted(base64.b64encode(manifest).decode() for manifest in manifests)
    return [{"type": schemas.OBJECT, "value": {"data": data}} for data in encoded]


def related_images(csv: Object, image: str) -> list[Object]:
    declared = [
        {"name": item.get("name", ""), "image": item.get("image", "")}
        for item in dig(csv, "spec", "relatedImages", default=())
    ]
    used = {image} if image else set()
    if dig(csv, "spec", "install", "strategy") == "deployment":
        pods = map(csvs.containers, csvs.deployments(csv))
        used |= {container.get("image", "") for pod in pods for container in pod}
    unnamed = used - {item["image"] for item in declared}
    everything = declared + [{"name": "", "image": name} for name in unnamed]
    return sorted(everything, key=lambda item: item["image"])


def crd_apis(objects: Iterable[Object]) -> Iterator[Api]:
    """Every version of every CRD, served or not."""
    for spec in (obj.get("spec", {}) for obj in objects if obj["kind"] == CRD_KIND):
        versions = [version.get("name", "") for version in spec.get("versions", ())]
        for version in filter(None, [*versions, spec.get("version")]):
            yield Api(spec.get("group", ""), version, dig(spec, "names", "kind", default=""))


def _require_owned_crds(bundle: Bundle) -> None:
    problems = Problems()
    present = set(crd_apis(bundle.objects))
    owned = zip(csvs.crds(bundle.csv, "owned"), csvs.apis(bundle.csv, "owned"), strict=False)
    for index, (crd, api) in enumerate(owned):
        if api not in present:
            cause = (
                f"{bundle.name} owns {api.kind} {api.version} of {crd.get('name', 'a CRD')}, "
                "but no CRD in the bundle defines it"
            )
            where = ("spec", "customresourcedefinitions", "owned", index)
            remedy = "Add the CRD's manifest, or correct the name, kind and version here."
            problems.refuse(bundle.csv_document.error(cause, *where), remedy)
    if problems.fatal:
        raise problems.error()


def _properties(bundle: Bundle) -> Iterator[Object]:
    csv = bundle.csv
    provided = {*crd_apis(bundle.objects), *csvs.apis(csv, "owned")}
    required = set(csvs.apis(csv, "required"))
    identity = {"packageName": bundle.package, "version": str(bundle.version)}
    if release := dig(csv, "spec", "release"):
        identity["release"] = release
    declared = {compact(item.value): item for item in _declared_properties(bundle)}
    for item in declared.values():
        if item.value.get("type") == "olm.gvk":
            provided.add(Api(*_strings(item, "group", "version", "kind")))
        elif item.value.get("type") != "olm.package":
            yield _property(item)
    for item in bundle.metadata.dependencies:
        if item.value.get("type") == "olm.gvk":
            required.add(Api(*_strings(item, "group", "version", "kind")))
        elif item.value.get("type") == "olm.package":
            name, versions = _strings(item, "packageName", "version")
            value = {"packageName": name, "versionRange": versions}
            yield {"type": "olm.package.required", "value": value}
        else:
            yield _property(item)
    yield {"type": "olm.package", "value": identity}
    for type_, apis in (("olm.gvk", provided), ("olm.gvk.required", required)):
        for group, version, kind in apis:
            yield {"type": type_, "value": {"group": group, "kind": kind, "version": version}}


def _declared_properties(bundle: Bundle) -> Iterator[Document]:
    yield from bundle.metadata.properties
    try:
        listed = json.loads(annotations_of(bundle.csv).get("olm.properties", "[]"))
    except (ValueError, RecursionError):
        return  # opm passes over it too, and `bundle validate` reports it
    for item in listed if isinstance(listed, list) else ():
        if isinstance(item, dict) and isinstance(item.get("type"), str):
            line = bundle.csv_document.line_of("metadata", "annotations", "olm.properties")
            yield Document(item, bundle.csv_document.file, line)


def _property(item: Document) -> Object:
    return {"type": item.value.get("type", ""), "value": item.value.get("value")}


def _strings(item: Document, *keys: str) -> list[str]:
    values = [dig(item.value, "value", key, default="") for key in keys]
    for key, value in zip(keys, values, strict=True):
        if not isinstance(value, str):
            raise item.error(f"{key} must be a string; write it in quotes", "value", key)
    return values
