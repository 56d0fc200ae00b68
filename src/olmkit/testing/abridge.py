"""CRDs without their prose, for a sandbox that nobody will look at.

Descriptions are most of a CRD's bytes, and the API server decodes a CRD many times in its short
life. They are dropped only where they cannot bear on whether it is accepted.
"""

from dataclasses import replace
from typing import Any

import msgspec

from olmkit.bundle.model import Bundle
from olmkit.kube.kinds import CRD
from olmkit.objects import Object, dig

_SURELY_FITS = 1 << 20
"""Above this many bytes, whether etcd takes the CRD is part of the test."""


def abridged(bundle: Bundle) -> Bundle:
    manifests = (replace(item, value=_manifest(item.value)) for item in bundle.manifests)
    return replace(bundle, manifests=tuple(manifests))


def _manifest(obj: Object) -> Object:
    # v1beta1 refuses versions whose schemas are equal, and prose may be all that differs.
    if (obj.get("apiVersion"), obj["kind"]) != (CRD.api_version, CRD.name):
        return obj
    if len(encoded := msgspec.json.encode(obj)) > _SURELY_FITS:
        return obj
    crd: Object = msgspec.json.decode(encoded)
    for version in dig(crd, "spec", "versions", default=()):
        _strip(dig(version, "schema", "openAPIV3Schema"))
    return crd


def _strip(schema: Any) -> None:
    """A description is an error on `metadata` and under `anyOf` and its like, so those stay."""
    if not isinstance(schema, dict):
        return
    if isinstance(schema.get("description"), str):
        del schema["description"]
    if isinstance(properties := schema.get("properties"), dict):
        for name, child in properties.items():
            if name != "metadata":
                _strip(child)
    _strip(schema.get("items"))
    _strip(schema.get("additionalProperties"))
