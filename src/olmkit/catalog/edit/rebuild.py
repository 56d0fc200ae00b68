"""What building into an existing catalog would destroy or repeat.

A catalog does not record who wrote what. So whatever the old file has and the new one lacks
counts as the user's own, unless `build` would have made it from the bundles that the old file has.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from textwrap import shorten

from olmkit import files, yamlio
from olmkit.bundle.package import Package
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.catalog.load import folder
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.channels import plan_channels
from olmkit.catalog.render.packages import header_blobs
from olmkit.errors import InputError
from olmkit.findings import Finding, abridged
from olmkit.findings.ids import FindingId
from olmkit.objects import Object
from olmkit.yamlio.splice import comments

CONTENT_DROPPED: FindingId = "catalog-content-dropped"
_FROM_MANIFESTS = ("olm.package", "olm.gvk", schemas.OBJECT, schemas.CSV_METADATA)


def dropped(package: Package, target: Path, content: bytes) -> Finding | None:
    """An error if `target` holds something that its new content lacks."""
    data = files.read(target, limit=folder.MAX_FILE_BYTES)
    try:
        lost = _lost(package, _blobs(data, target), _blobs(content, target))
    except InputError as error:
        lost = [f"all of it, since it cannot be read: {error}"]
    else:
        lost += (f"the comment {text}" for text in comments(yamlio.decode(data, file=str(target))))
    if not lost:
        return None
    return Finding(
        CONTENT_DROPPED,
        "error",
        f"building {package.name} again would drop content that does not come from its bundles",
        evidence=[shorten(text, 160) for text in abridged(lost, 10)],
        fix="Add new bundles with `olmkit catalog add`, which keeps the rest. Or move "
        "deprecations and objects of your own to another file, or pass --overwrite to drop them.",
        file=str(target),
    )


def defined_elsewhere(
    directory: Path, targets: Mapping[str, Path]
) -> Iterator[tuple[schemas.Key, Path]]:
    """The objects of these packages that are in any file but the package's own target."""
    for path in folder.catalog_files(directory):
        others = {name for name, target in targets.items() if target != path}
        with suppress(InputError):  # the folder may hold more than a catalog
            data = files.read(path, limit=folder.MAX_FILE_BYTES) if others else b""
            text = yamlio.decode(data, file=str(path))
            if "olm." in text and any(name in text for name in others):  # parsing is far slower
                documents = yamlio.parse(text, file=str(path))
                blobs = (it.value for it in documents if schemas.check_blob(it, Problems()))
                yield from ((key, path) for key in map(schemas.key_of, blobs) if key[0] in others)


def _blobs(data: bytes, path: Path) -> list[Object]:
    return Catalog.of(item.value for item in yamlio.parse(data, file=str(path))).blobs


def _lost(package: Package, old: list[Object], new: list[Object]) -> list[str]:
    names = {blob.get("name") for blob in old if blob["schema"] == schemas.BUNDLE}
    earlier = replace(package, releases=tuple(r for r in package.releases if r.name in names))
    generated = list(header_blobs(earlier, plan_channels(earlier)[0])) if earlier.releases else []
    known: dict[schemas.Key, set[str]] = {}
    for blob in (*new, *generated):
        known.setdefault(schemas.key_of(blob), set()).update(_parts(blob))
    lost: list[str] = []
    for blob in old:
        _, schema, name = key = schemas.key_of(blob)
        title = f"{schema} {name}".strip()
        if key in known:
            lost += (f"{title}: {part}" for part in _parts(blob) if part not in known[key])
        else:
            lost.append(title)
    return lost


def _parts(blob: Object) -> Iterator[str]:
    """A phrase for each fact in a blob, except those that are derived from a bundle's manifests."""
    for field, value in blob.items():
        if field == "entries" and blob["schema"] == schemas.CHANNEL:
            yield from (part for entry in value for part in _entry_parts(entry))
        elif field == "properties" and blob["schema"] in schemas.KNOWN:
            for item in (item for item in value if item.get("type") not in _FROM_MANIFESTS):
                yield f"property {item.get('type')} {json.dumps(item.get('value'), sort_keys=True)}"
        elif field == "relatedImages" and blob["schema"] == schemas.BUNDLE:
            yield from (f"the related image {item['name']}" for item in value if item.get("name"))
        elif field == "icon" and value:
            yield "its icon"
        elif value:
            yield f"{field} {json.dumps(value, sort_keys=True)}"


def _entry_parts(entry: Object) -> Iterator[str]:
    name = entry.get("name")
    yield f"the entry {name}"
    for field, value in entry.items():
        values = value if isinstance(value, list) else [value]
        yield from (f"{name} {field} {item}" for item in values if item and field != "name")
