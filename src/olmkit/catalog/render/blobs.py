"""Making catalog blobs, the same as opm renders them."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api.csv import Api
from olmkit.api.graph import Entry
from olmkit.bundle.model import CRD_KIND, Bundle
from olmkit.bundle.package import Release
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.errors import InputError
from olmkit.objects import Object, annotations_of, dig
from olmkit.yamlio import Document, gojson

_TEMPLATE_FIELD = re.compile(r"\{\{ *\.(Package|Name|Version) *\}\}")


# Go writes the fields marked `!` even when they are empty, and drops those that it does not know.
_DESCRIPTOR: Object = {
    "!path": "",
    "displayName": "",
    "description": "",
    "x-descriptors": [],
    "value": None,
}
_CRD = {
    "!name": "",
    "!version": "",
    "!kind": "",
    "displayName": "",
    "description": "",
    "resources": [{"!name": "", "!kind": "", "!version": ""}],
    "statusDescriptors": [_DESCRIPTOR],
    "specDescriptors": [_DESCRIPTOR],
    "actionDescriptors": [_DESCRIPTOR],
}
_API_SERVICE = {**_CRD, "!group": "", "deploymentName": "", "containerPort": 0}
_LINK = {"name": "", "url": ""}
_METADATA = {
    "annotations": {},
    "!apiServiceDefinitions": {"owned": [_API_SERVICE], "required": [_API_SERVICE]},
    "!crdDescriptions": {"owned": [_CRD], "required": [_CRD]},
    "description": "",
    "displayName": "",
    "installModes": [{"!type": "", "!supported": False}],
    "keywords": [],
    "labels": {},
    "links": [_LINK],
    "maintainers": [{"name": "", "email": ""}],
    "maturity": "",
    "minKubeVersion": "",
    "nativeAPIs": [{"!group": "", "!version": "", "!kind": ""}],
    "!provider": _LINK,
}


@dataclass(frozen=True, slots=True)
class RenderOptions:
    image_template: str = ""
    """The image of a bundle that comes from a folder, such as `quay.io/x/b:v{{.Version}}`."""
    csv_metadata: bool = False
    """Whether a bundle that has an image gets `olm.csv.metadata` in place of its manifests."""

    def __post_init__(self) -> None:
        if "{{" in _TEMPLATE_FIELD.sub("", self.image_template):
            raise InputError("an image template takes {{.Package}}, {{.Name}} and {{.Version}}")

    def image_of(self, bundle: Bundle | Release) -> str:
        """The bundle's own image, or else the template's. It is empty if there is neither."""
        values = {"Package": bundle.package, "Name": bundle.name, "Version": str(bundle.version)}
        return bundle.image or _TEMPLATE_FIELD.sub(lambda it: values[it[1]], self.image_template)

    def render(self, bundle: Bundle) -> Object:
        blob = render_bundle(bundle, image=self.image_of(bundle))
        return to_csv_metadata(blob, bundle.csv) if self.csv_metadata else blob


PLAIN = RenderOptions()


def render_bundle(bundle: Bundle, *, image: str | None = None) -> Object:
    """The blob, with every manifest inline. `image` overrides the bundle's own."""
    image = bundle.image if image is None else image
    _require_owned_crds(bundle)
    properties = in_order(properties_of(bundle))
    used = [*([image] if image else []), *container_images(bundle.csv)]
    return {
        "schema": schemas.BUNDLE,
        "name": bundle.name,
        "package": bundle.package,
        "image": image,
        "properties": properties + object_properties(map(manifest_json, bundle.objects)),
        "relatedImages": related_images(bundle.csv, used),
    }


def in_order(properties: Iterable[Object]) -> list[Object]:
    """By type, then by the value's text, and without repeats."""
    keyed = {(item["type"], manifest_json(item["value"])): item for item in properties}
    return [keyed[key] for key in sorted(keyed)]


def gvk_property(type_: str, api: Api) -> Object:
    return {"type": type_, "value": {"group": api.group, "kind": api.kind, "version": api.version}}


def requirement(dependency: Document) -> Object:
    """The property that an item of dependencies.yaml becomes."""
    match dependency.value.get("type"):
        case "olm.gvk":
            return gvk_property("olm.gvk.required", _api(dependency))
        case "olm.package":
            name, versions = _strings(dependency, "packageName", "version")
            value = {"packageName": name, "versionRange": versions}
            return {"type": "olm.package.required", "value": value}
    return _property(dependency)


def manifest_json(obj: Any) -> bytes:
    """The bytes that Go writes, so that switching from opm changes no catalog."""
    return gojson.marshal(obj)


def object_properties(manifests: Iterable[bytes]) -> list[Object]:
    encoded = sorted(base64.b64encode(manifest).decode() for manifest in manifests)
    return [{"type": schemas.OBJECT, "value": {"data": data}} for data in encoded]


def related_images(csv: Object, used: Iterable[str]) -> list[Object]:
    """The CSV's `relatedImages`, and an unnamed item for each image in `used` that it lacks."""
    declared = [
        {"name": item.get("name", ""), "image": item.get("image", "")}
        for item in dig(csv, "spec", "relatedImages", default=())
    ]
    unnamed = set(used) - {item["image"] for item in declared}
    everything = declared + [{"name": "", "image": name} for name in unnamed]
    return sorted(everything, key=lambda item: item["image"])


def package_blob(name: str, default_channel: str, csv: Object | None = None) -> Object:
    """An `olm.package`, with the icon of the CSV at the head of its default channel."""
    blob: Object = {"schema": schemas.PACKAGE, "name": name, "defaultChannel": default_channel}
    for icon in dig(csv, "spec", "icon", default=[])[:1]:
        with suppress(ValueError):
            if data := base64.b64decode("".join(icon.get("base64data", "").split()), validate=True):
                encoded = base64.b64encode(data).decode()
                blob["icon"] = {"base64data": encoded, "mediatype": icon.get("mediatype", "")}
    return blob


def channel_blob(package: str, name: str, entries: Iterable[Entry]) -> Object:
    listed = [entry.to_json() for entry in entries]
    return {"schema": schemas.CHANNEL, "name": name, "package": package, "entries": listed}


def crd_apis(objects: Iterable[Object]) -> Iterator[Api]:
    """Every version of every CRD, served or not."""
    for spec in (obj.get("spec", {}) for obj in objects if obj["kind"] == CRD_KIND):
        versions = [version.get("name", "") for version in spec.get("versions", ())]
        for version in filter(None, [*versions, spec.get("version")]):
            yield Api(spec.get("group", ""), version, dig(spec, "names", "kind", default=""))


def container_images(csv: Object) -> Iterator[str]:
    if dig(csv, "spec", "install", "strategy") == "deployment":
        for deployment in csvs.deployments(csv):
            yield from (container.get("image", "") for container in csvs.containers(deployment))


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
    problems.check()


def properties_of(bundle: Bundle) -> Iterator[Object]:
    """What a catalog says of the bundle, its manifests aside. An item may repeat."""
    identity = {"packageName": bundle.package, "version": str(bundle.version)}
    if release := dig(bundle.csv, "spec", "release"):
        identity["release"] = release
    yield {"type": "olm.package", "value": identity}
    for api in (*crd_apis(bundle.objects), *csvs.apis(bundle.csv, "owned")):
        yield gvk_property("olm.gvk", api)
    for api in csvs.apis(bundle.csv, "required"):
        yield gvk_property("olm.gvk.required", api)
    yield from map(requirement, bundle.metadata.dependencies)
    for item in _declared_properties(bundle):
        if item.value.get("type") == "olm.gvk":
            yield gvk_property("olm.gvk", _api(item))
        elif item.value.get("type") != "olm.package":
            yield _property(item)


def _declared_properties(bundle: Bundle) -> Iterator[Document]:
    yield from bundle.metadata.properties
    for item in annotated_properties(bundle.csv) or ():
        if isinstance(item, dict) and isinstance(item.get("type"), str):
            line = bundle.csv_document.line_of("metadata", "annotations", keys.DECLARED_PROPERTIES)
            yield Document(item, bundle.csv_document.file, line)


def annotated_properties(csv: Object) -> list[Any] | None:
    """The items of the annotation `olm.properties`, or None for one that opm ignores."""
    try:
        listed = json.loads(annotations_of(csv).get(keys.DECLARED_PROPERTIES) or "[]")
    except (ValueError, RecursionError):
        return None
    return listed if isinstance(listed, list) else None


def _property(item: Document) -> Object:
    return {"type": item.value.get("type", ""), "value": item.value.get("value")}


def _api(item: Document) -> Api:
    return Api(*_strings(item, "group", "version", "kind"))


def _strings(item: Document, *fields: str) -> list[str]:
    values = [dig(item.value, "value", key, default="") for key in fields]
    for key, value in zip(fields, values, strict=True):
        if not isinstance(value, str):
            raise item.error(f"{key} must be a string; write it in quotes", "value", key)
    return values


def to_csv_metadata(blob: Object, csv: Object | None) -> Object:
    """opm's `bundle-object-to-csv-metadata`. A bundle with no image needs its manifests."""
    properties = blob.get("properties", [])
    if not blob.get("image") or csv is None:
        return blob
    if any(item.get("type") == schemas.CSV_METADATA for item in properties):
        return blob
    kept = [item for item in properties if item.get("type") != schemas.OBJECT]
    return blob | {"properties": [*kept, metadata_of(csv)]}


def metadata_of(csv: Object) -> Object:
    """The `olm.csv.metadata` property that describes a CSV."""
    spec = csv.get("spec")
    source = {
        **(spec if isinstance(spec, dict) else {}),
        "annotations": dig(csv, "metadata", "annotations"),
        "labels": dig(csv, "metadata", "labels"),
        "apiServiceDefinitions": dig(csv, "spec", "apiservicedefinitions"),
        "crdDescriptions": dig(csv, "spec", "customresourcedefinitions"),
    }
    return {"type": schemas.CSV_METADATA, "value": _project(source, _METADATA)}


def _project(value: Any, layout: Any) -> Any:
    if not layout:
        return layout if value is None else value
    if isinstance(layout, list):
        return [_project(item, layout[0]) for item in value] if isinstance(value, list) else []
    known = {key.lower(): item for key, item in value.items()} if isinstance(value, dict) else {}
    projected = {}
    for marked, inner in layout.items():
        key = marked.removeprefix("!")
        item = _project(known.get(key.lower()), inner)
        if item or key != marked or (inner is None and item is not None):
            projected[key] = item
    return projected
