"""An `olm.bundle` as the registry's Bundle message, and back."""

import base64
import json
from collections.abc import Iterator
from typing import Any

import msgspec

from olmkit.api.csv import Api
from olmkit.api.graph import Entry
from olmkit.api.kinds import CSV
from olmkit.catalog import schemas
from olmkit.catalog.model import CatalogBundle, CatalogPackage
from olmkit.objects import Object, dig

# The CSV's spec fields that `olm.csv.metadata` has under another name.
_RENAMED = {
    "crdDescriptions": "customresourcedefinitions",
    "apiServiceDefinitions": "apiservicedefinitions",
}


def to_message(package: CatalogPackage, channel: str, entry: Entry, *, listing: bool) -> Object:
    """A Bundle's fields. A listing has edges, and manifests only where there is no image."""
    bundle = package.bundles[entry.name]
    properties = bundle.served_properties
    message: Object = {
        "csvName": bundle.name,
        "packageName": package.name,
        "channelName": channel,
        "bundlePath": bundle.image,
        "version": str(bundle.version or ""),
        "skipRange": entry.skip_range,
        "providedApis": [Api.from_json(value)._asdict() for value in bundle.values("olm.gvk")],
        "requiredApis": [
            Api.from_json(value)._asdict() for value in bundle.values("olm.gvk.required")
        ],
        "properties": [_typed(item.get("type", ""), item.get("value")) for item in properties],
        "dependencies": list(_dependencies(properties)),
        "deprecation": deprecation(package, schemas.BUNDLE, bundle.name),
    }
    if listing:
        message |= {"replaces": entry.replaces, "skips": entry.skips}
    if not listing or not bundle.image:
        objects = bundle.objects() or _csv_from_metadata(package, bundle)
        message["object"] = texts = [msgspec.json.encode(obj).decode() for obj in objects]
        pairs = zip(objects, texts, strict=True)
        message["csvJson"] = next((text for obj, text in pairs if obj["kind"] == CSV.name), "")
    return message


def from_message(message: Any) -> Object:
    """The blob. Fields that old servers omit are derived as OLM derives them."""
    properties = [
        {"type": item.type, "value": json.loads(item.value)} for item in message.properties
    ]
    properties = properties or [_api("olm.gvk", api) for api in message.providedApis]
    if all(item["type"] != "olm.package" for item in properties):
        value = {"packageName": message.packageName, "version": message.version}
        properties.append({"type": "olm.package", "value": value})
    needs = [_requirement(item.type, json.loads(item.value)) for item in message.dependencies]
    needs = needs or [_api("olm.gvk.required", api) for api in message.requiredApis]
    properties += [need for need in needs if need not in properties]
    if not message.bundlePath:
        for text in message.object or filter(None, [message.csvJson]):
            data = base64.b64encode(text.encode()).decode()
            properties.append({"type": schemas.OBJECT, "value": {"data": data}})
    return {
        "schema": schemas.BUNDLE,
        "name": message.csvName,
        "package": message.packageName,
        "image": message.bundlePath,
        "properties": properties,
    }


def deprecation(package: CatalogPackage, schema: str, name: str = "") -> Object | None:
    message = package.deprecations.get((schema, name))
    return {"message": message} if message else None


def _api(type_: str, api: Any) -> Object:
    return {"type": type_, "value": {key: getattr(api, key) for key in Api._fields}}


def _typed(type_: str, value: Any) -> dict[str, str]:
    return {"type": type_, "value": msgspec.json.encode(value).decode()}


def _dependencies(properties: list[Object]) -> Iterator[dict[str, str]]:
    for item in properties:
        value = item.get("value")
        if item.get("type") == "olm.gvk.required":
            yield _typed("olm.gvk", value)
        elif item.get("type") == "olm.package.required":
            name, versions = dig(value, "packageName"), dig(value, "versionRange")
            yield _typed("olm.package", {"packageName": name, "version": versions})


def _requirement(type_: str, value: Any) -> Object:
    if type_ == "olm.package":
        value = {"packageName": dig(value, "packageName"), "versionRange": dig(value, "version")}
    return {"type": type_ if type_ == "olm.constraint" else f"{type_}.required", "value": value}


def _csv_from_metadata(package: CatalogPackage, bundle: CatalogBundle) -> list[Object]:
    """Enough of a CSV for the package server to describe the bundle."""
    described = next(iter(bundle.values(schemas.CSV_METADATA)), None)
    if not isinstance(described, dict):
        return []
    about = package.document.value if package.document else {}
    spec = {_RENAMED.get(key, key): value for key, value in described.items()}
    metadata: Object = {key: spec.pop(key) for key in ("annotations", "labels") if key in spec}
    spec |= {
        "description": spec.get("description") or about.get("description", ""),
        "icon": [about["icon"]] if about.get("icon") else [],
        "install": {"strategy": "deployment"},
        "relatedImages": bundle.document.value.get("relatedImages", []),
        "version": str(bundle.version or ""),
    }
    return [CSV.new(bundle.name, metadata=metadata, spec=spec)]
