"""A release of OLM: the objects of its `crds.yaml` and `olm.yaml`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from olmkit import yamlio
from olmkit.api import kinds as olm
from olmkit.errors import InputError
from olmkit.kube import kinds
from olmkit.objects import Object, dig, labels_of, name_of, namespace_of, ref
from olmkit.olm.release.inventory import DEFAULT_CATALOG, OLM_OPERATOR, PACKAGE_SERVER
from olmkit.semver import Version
from olmkit.yamlio.shapes import conform

FILES = ("crds.yaml", "olm.yaml")

_IMAGE_FIELDS = ("image", "command", "args", "value")
# What olmkit itself reads. The API server judges the rest.
_POD = {"template": {"spec": {"containers": [dict], "initContainers": [dict]}}}
_OBJECT = {
    "apiVersion": str,
    "metadata": {"name": str, "namespace": str, "labels": {str: str}, "annotations": {str: str}},
}
_SPECS = {
    kinds.CRD.name: {"group": str, "names": {"kind": str, "plural": str}, "versions": [dict]},
    kinds.DEPLOYMENT.name: _POD,
    olm.CSV.name: {"install": {"spec": {"deployments": [{"spec": _POD}]}}},
}


@dataclass(frozen=True, slots=True)
class Release:
    version: Version
    namespace: str
    objects: tuple[Object, ...]

    @classmethod
    def parse(cls, documents: Iterable[yamlio.Document], *, origin: str) -> Self:
        found = {ref(item.value): item for item in map(_checked, yamlio.load_objects(documents))}
        objects = tuple(item.value for item in found.values())
        operator = next((obj for obj in objects if _is_olm_operator(obj)), None)
        if operator is None or not namespace_of(operator):
            cause = f"not a release of OLM: no Deployment {OLM_OPERATOR} with a namespace"
            raise InputError(cause, file=origin)
        if not any(kinds.CRD.matches(obj) and name_of(obj) == olm.CSV.resource for obj in objects):
            raise InputError(f"not a release of OLM: no CRD {olm.CSV.resource}", file=origin)
        version = version_of(objects)
        if version is None:
            cause = f"cannot tell the release's version: no CSV {PACKAGE_SERVER} states it"
            raise InputError(cause, file=origin)
        return cls(version, namespace_of(operator), objects)

    def mirrored(self, mirrors: Mapping[str, str]) -> Self:
        """With each image whose name starts with a key moved to that key's value."""
        if not mirrors:
            return self
        # The longest prefix wins, and it must end where a part of the name does.
        prefixes = "|".join(map(re.escape, sorted(mirrors, key=len, reverse=True)))
        pattern = re.compile(rf"(?<![^\s=,])(?:{prefixes})(?![^/:@\s,])")

        def rewrite(value: Any, field: str = "") -> Any:
            if isinstance(value, dict):
                return {key: rewrite(item, key) for key, item in value.items()}
            if isinstance(value, list):
                return [rewrite(item, field) for item in value]
            if isinstance(value, str) and field in _IMAGE_FIELDS:
                return pattern.sub(lambda match: mirrors[match[0]], value)
            return value

        objects = (obj if kinds.CRD.matches(obj) else rewrite(obj) for obj in self.objects)
        return replace(self, objects=tuple(objects))


def is_default_catalog(obj: Object) -> bool:
    return olm.CATALOG_SOURCE.matches(obj) and name_of(obj) == DEFAULT_CATALOG


def version_of(objects: Iterable[Object]) -> Version | None:
    """What the packageserver CSV says, or else the tag of olm-operator's image."""
    stated, tagged = [], []
    for obj in objects:
        name, _, suffix = name_of(obj).partition(".")
        if olm.CSV.matches(obj) and name == PACKAGE_SERVER:
            stated += [labels_of(obj).get("olm.version"), suffix, dig(obj, "spec", "version")]
        elif _is_olm_operator(obj):
            containers = dig(obj, "spec", "template", "spec", "containers", default=())
            images = (str(dig(container, "image")) for container in containers)
            tagged += [image.partition("@")[0].rpartition(":")[2] for image in images]
    for text in stated + tagged:
        try:
            return Version.parse(str(text).removeprefix("v"))
        except ValueError:
            continue
    return None


def _is_olm_operator(obj: Object) -> bool:
    return kinds.DEPLOYMENT.matches(obj) and name_of(obj) == OLM_OPERATOR


def _checked(document: yamlio.Document) -> yamlio.Document:
    shape = _OBJECT | {"spec": _SPECS.get(document.value["kind"], dict)}
    if errors := conform(document, shape):
        raise errors[0]
    if not document.value.get("apiVersion") or not name_of(document.value):
        raise document.error("an object needs an apiVersion and a metadata.name")
    return document
