"""The examples that a CSV offers to its users."""

import json
from collections.abc import Iterator

from olmkit.api import keys
from olmkit.bundle.model import Bundle
from olmkit.objects import Object, annotations_of

_ANNOTATIONS = (keys.EXAMPLES, keys.LEGACY_EXAMPLES)
# Pasted from a live object, these would hold up its deletion or have it collected at once.
_SET_BY_THE_CLUSTER = (
    "namespace",
    "resourceVersion",
    "uid",
    "managedFields",
    "creationTimestamp",
    "finalizers",
    "ownerReferences",
)


def examples_of(bundle: Bundle) -> Iterator[Object]:
    """Each with a name and no namespace. What is not a list of objects is lint's to report."""
    try:
        items = json.loads(annotations_of(bundle.csv).get(examples_annotation(bundle), "[]"))
    except (ValueError, RecursionError):
        return
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and item:
            written = item["metadata"] if isinstance(item.get("metadata"), dict) else {}
            metadata = {
                key: value for key, value in written.items() if key not in _SET_BY_THE_CLUSTER
            }
            name = metadata.get("name") or f"{metadata.get('generateName') or ''}example"
            yield item | {"metadata": metadata | {"name": name}}


def examples_annotation(bundle: Bundle) -> str:
    return next((key for key in _ANNOTATIONS if key in annotations_of(bundle.csv)), _ANNOTATIONS[0])
