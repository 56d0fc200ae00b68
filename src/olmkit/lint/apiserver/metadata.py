"""The metadata of an object that OLM creates from a manifest as it stands."""

import re

from olmkit.api.kinds import CSV, TYPED
from olmkit.bundle.model import CRD_KIND
from olmkit.lint.apiserver import names
from olmkit.lint.node import FieldErrors, Node

_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d([.,]\d+)?(Z|[-+]\d\d:\d\d)"
_STANDARD_FINALIZERS = ("kubernetes", "orphan", "foregroundDeletion")
_CORE_KINDS = TYPED - {CSV.name, CRD_KIND} | {"NetworkPolicy", "PriorityClass"}


def validate(manifest: Node, *, bundle_name: str = "") -> FieldErrors:
    """All but the name. Give `bundle_name` if OLM fills in the uid of an owner that is a CSV."""
    node = manifest.at("metadata")
    yield from names.metadata(node)
    if re.fullmatch("0*[1-9][0-9]*", node.text("resourceVersion")):
        yield node.at("resourceVersion"), "must not be set on an object that is to be created"
    yield from names.between(node.at("generation"), 0, names.MAX_INT64)
    for key in ("creationTimestamp", "deletionTimestamp"):
        if node.get(key) is not None and not re.fullmatch(_TIME, node.text(key)):
            yield node.at(key), "must be a time such as 2025-01-31T12:00:00Z"
    yield from _finalizers(node, is_core=manifest.get("kind") in _CORE_KINDS)
    owners = node.each("ownerReferences")
    for owner in owners:
        yield from names.required(owner.at("apiVersion"), owner.at("kind"), owner.at("name"))
        if owner.get("kind") != CSV.name or not bundle_name:
            yield from names.required(owner.at("uid"))
        elif owner.get("name") != bundle_name:
            yield owner.at("name"), f"must be {bundle_name}, because OLM looks the CSV up"
    if sum(bool(owner.get("controller")) for owner in owners) > 1:
        yield node.at("ownerReferences"), "may name only one controller"


def _finalizers(node: Node, *, is_core: bool) -> FieldErrors:
    for item in node.each("finalizers"):
        yield from names.KEY.check(item)
        if is_core and "/" not in item.text() and item.value not in _STANDARD_FINALIZERS:
            yield item, "needs a domain, as in example.com/cleanup"
    if {"orphan", "foregroundDeletion"} <= set(node.texts("finalizers")):
        yield node.at("finalizers"), "cannot hold both orphan and foregroundDeletion"
