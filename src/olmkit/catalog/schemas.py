"""The kinds of blob in a file-based catalog, and their shapes."""

from typing import Final

from olmkit.bundle.problems import Problems
from olmkit.bundle.shapes import Shape, conform
from olmkit.objects import Object
from olmkit.yamlio import Document

PACKAGE: Final = "olm.package"
CHANNEL: Final = "olm.channel"
BUNDLE: Final = "olm.bundle"
DEPRECATIONS: Final = "olm.deprecations"

# The two types of property that carry manifests.
OBJECT: Final = "olm.bundle.object"
CSV_METADATA: Final = "olm.csv.metadata"

_ANY: Shape = {"name": str, "package": str}
_NAMED: Shape = {**_ANY, "properties": [{"type": str}]}
KNOWN: dict[str, Shape] = {
    PACKAGE: {
        **_NAMED,
        "defaultChannel": str,
        "description": str,
        "icon": {"base64data": str, "mediatype": str},
    },
    CHANNEL: {
        **_NAMED,
        "entries": [{"name": str, "replaces": str, "skips": [str], "skipRange": str}],
    },
    BUNDLE: {**_NAMED, "image": str, "relatedImages": [{"name": str, "image": str}]},
    DEPRECATIONS: {
        **_ANY,
        "entries": [{"reference": {"schema": str, "name": str}, "message": str}],
    },
}


def package_of(blob: Object) -> str:
    return str(blob.get("name" if blob["schema"] == PACKAGE else "package", ""))


def admit(document: Document, problems: Problems) -> bool:
    """Whether the document is a blob. Its wrongly typed fields are reported and removed."""
    schema = document.value.get("schema") if isinstance(document.value, dict) else None
    if not schema or not isinstance(schema, str):
        remedy = "If the file is no part of the catalog, list it in an .indexignore file."
        problems.refuse(document.error("not a catalog object: it has no schema"), remedy)
        return False
    for mistake in conform(document, KNOWN.get(schema, _ANY)):
        problems.refuse(mistake)
    return True
