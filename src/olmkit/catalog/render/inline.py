"""How large a bundle's inline manifests may be.

Upstream OLM copies the manifests of a bundle that has no image into the InstallPlan, and etcd
stores no object over 1.5 MiB. The built-in OLM has no such limit.
"""

from collections.abc import Iterator

from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog
from olmkit.findings import Finding
from olmkit.objects import Object, dig

PLAN_LIMIT = 1300 << 10
"""The most bytes of manifests that an InstallPlan holds, since escaping makes them longer."""
PLAN_BUDGET = 900 << 10
"""The most bytes that leave room for other operators in the same InstallPlan."""


def size_findings(catalog: Catalog) -> Iterator[Finding]:
    for document in catalog.documents:
        if finding := size_finding(document.value, document.file, document.line):
            yield finding


def size_finding(blob: Object, file: str, line: int = 0) -> Finding | None:
    """An error for a bundle that no InstallPlan can hold, and a warning for one that is close."""
    if blob["schema"] != schemas.BUNDLE or blob.get("image"):
        return None
    objects = (item for item in blob.get("properties", ()) if item.get("type") == schemas.OBJECT)
    size = sum(len(str(dig(item, "value", "data"))) for item in objects) * 3 // 4  # from base64
    if size <= PLAN_BUDGET:
        return None
    fits = size <= PLAN_LIMIT
    effect = "may fail to install it beside another operator" if fits else "cannot install it"
    return Finding(
        "bundle-too-large",
        "warning" if fits else "error",
        f"{blob.get('name')} has {size >> 10} KiB of inline manifests and an InstallPlan holds "
        f"about {PLAN_LIMIT >> 10} KiB, so upstream OLM {effect}",
        fix="Push the bundle as an image, and name that with --image-template. If the catalog "
        "is only for the built-in OLM, pass --ignore bundle-too-large.",
        file=file or None,
        line=line or None,
    )
