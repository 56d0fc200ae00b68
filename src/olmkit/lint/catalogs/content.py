"""Whether a published bundle is still the same one, however the two catalogs spell it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

from olmkit.bundle.model import CSV_KIND
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogBundle
from olmkit.catalog.render.blobs import metadata_of
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, FindingId, Severity, abridged
from olmkit.objects import Object, name_of
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.yamlio import gojson
from olmkit.yamlio.shapes import FieldPath, dotted

_MOST_LINES = 10


@dataclass(frozen=True, slots=True)
class _Images:
    """The images in one place of a bundle, which the other catalog names differently."""

    place: str
    old: list[str]
    new: list[str]

    def __str__(self) -> str:
        old, new = (", ".join(abridged(names)) or "none" for names in (self.old, self.new))
        return f"{self.place}: from {old} to {new}"

    @property
    def tags(self) -> list[str]:
        """Those whose digests would tell whether the two sides are the same after all."""
        return [it for it in (*self.old, *self.new) if "@" not in it and self.old and self.new]

    def differ(self, digests: Mapping[str, str]) -> bool:
        old, new = (
            {_identity(digests.get(it, it)) for it in side} for side in (self.old, self.new)
        )
        return old != new


def changed_bundles(old: Catalog, new: Catalog, registry: RegistryOptions | None) -> list[Finding]:
    findings, undecided = [], []
    for before, after in _pairs(old, new):
        if before.document.value == after.document.value:
            continue
        changes = [*_property_changes(before, after), *_manifest_changes(before, after)]
        images = list(_image_changes(before, after))
        if changes or any(not it.tags for it in images):
            findings.append(_changed(after, [*map(str, images), *changes]))
        elif images:
            undecided.append((after, images))
        elif bool(before.image) != bool(after.image):
            message = f"{after.name} {'gains' if after.image else 'loses'} the image "
            message += f"{after.image or before.image}, whose manifests were not compared"
            findings.append(_finding("image-not-checked", "warning", after, message))
    return [*findings, *_by_digest(undecided, registry)] if undecided else findings


def named_by_same_tag(old: Catalog, new: Catalog) -> list[str]:
    """The published bundles whose image may have changed unseen, as no digest was recorded."""
    same = (after for before, after in _pairs(old, new) if before.image == after.image)
    return [bundle.name for bundle in same if bundle.image and "@" not in bundle.image]


def _pairs(old: Catalog, new: Catalog) -> Iterator[tuple[CatalogBundle, CatalogBundle]]:
    for package in (it for it in old.packages.values() if it.name in new.packages):
        for name, before in package.bundles.items():
            if after := new.packages[package.name].bundles.get(name):
                yield before, after


def _by_digest(
    undecided: list[tuple[CatalogBundle, list[_Images]]], registry: RegistryOptions | None
) -> Iterator[Finding]:
    from olmkit.oci.lookup import resolve_tags

    tags = {tag for _, images in undecided for it in images for tag in it.tags}
    digests, failures = resolve_tags(tags, registry)
    for bundle, images in undecided:
        known = (it for it in images if not failures.keys() & it.tags)
        if different := [str(it) for it in known if it.differ(digests)]:
            yield _changed(bundle, different)
        elif errors := [failures[tag] for it in images for tag in it.tags if tag in failures]:
            yield _not_checked(bundle, images, errors[0])


def _image_changes(old: CatalogBundle, new: CatalogBundle) -> Iterator[_Images]:
    def related(bundle: CatalogBundle) -> set[str]:
        listed = bundle.document.value.get("relatedImages", ())
        return {item.get("image", "") for item in listed} - {"", old.image, new.image}

    sides = {"its image": ({old.image}, {new.image})} if old.image and new.image else {}
    sides["its related images"] = related(old), related(new)
    for place, (before, after) in sides.items():
        images = _Images(place, _unmatched(before, after), _unmatched(after, before))
        if images.old or images.new:
            yield images


def _unmatched(images: Iterable[str], others: Iterable[str]) -> list[str]:
    """An image that has moved keeps its digest, and `name:tag@digest` says what the tag is."""
    others = list(others)
    identities = set(map(_identity, others))
    tags = {_identity(it.partition("@")[0]) for it in others if _has_tag(it)}

    def is_matched(image: str) -> bool:
        tag = _identity(image.partition("@")[0]) if _has_tag(image) else None
        return _identity(image) in identities or tag in (identities if "@" in image else tags)

    return sorted(image for image in images if not is_matched(image))


def _has_tag(image: str) -> bool:
    return ":" in image.partition("@")[0].rpartition("/")[2]


def _identity(image: str) -> str:
    """Its digest if it has one, and else its tag in full."""
    with suppress(InputError):
        reference = Reference.parse(image)
        return reference.digest or f"{reference.name}:{reference.version}"
    return image


def _property_changes(old: CatalogBundle, new: CatalogBundle) -> Iterator[str]:
    def texts(bundle: CatalogBundle) -> set[str]:
        return {
            f"{item.get('type')} {gojson.marshal(_without_empty(item.get('value'))).decode()}"
            for item in bundle.served_properties
            if item.get("type") != "olm.deprecated"  # how a SQLite index withdraws a bundle
        }

    before, after = texts(old), texts(new)
    yield from (f"it loses the property {text}" for text in sorted(before - after))
    yield from (f"it gains the property {text}" for text in sorted(after - before))


def _manifest_changes(old: CatalogBundle, new: CatalogBundle) -> Iterator[str]:
    """Manifests are compared if both have them, and otherwise the summary of the CSV."""
    try:
        before, after = _manifests(old), _manifests(new)
    except InputError:
        if old.values(schemas.OBJECT) != new.values(schemas.OBJECT):
            yield "its inline objects differ, and cannot be read"
        return
    summaries = _summary(old, before), _summary(new, after)
    if before and after:
        # Beside an image, a catalog may keep only the CSV.
        is_short = (old.image and len(before) == 1) or (new.image and len(after) == 1)
        for key in sorted(before.keys() & after.keys() if is_short else {*before, *after}):
            if key not in before or key not in after:
                yield f"it {'gains' if key in after else 'loses'} {key}"
            else:
                yield from (f"{key}: {it}" for it in _differences(before[key], after[key]))
    has_summary = old.values(schemas.CSV_METADATA) or new.values(schemas.CSV_METADATA)
    if has_summary and None not in summaries:
        yield from (f"its CSV: {it}" for it in _differences(*summaries))


def _manifests(bundle: CatalogBundle) -> dict[str, Object]:
    return {f"{obj['kind']} {name_of(obj)}": obj for obj in bundle.objects()}


def _summary(bundle: CatalogBundle, manifests: Mapping[str, Object]) -> Any:
    csvs = (metadata_of(obj)["value"] for obj in manifests.values() if obj["kind"] == CSV_KIND)
    found = next(iter(bundle.values(schemas.CSV_METADATA) or csvs), None)
    return None if found is None else _without_empty(found)


def _without_empty(value: Any) -> Any:
    """Go writes some empty fields and omits others, and its programs differ in which."""
    if isinstance(value, list):
        return list(map(_without_empty, value))
    if not isinstance(value, dict):
        return value
    items = ((key, _without_empty(item)) for key, item in value.items())
    return {key: item for key, item in items if item}


def _differences(old: Any, new: Any, path: FieldPath = ()) -> Iterator[str]:
    """A null is the same as an absent field."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differences(old.get(key), new.get(key), (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, (*path, index))
    else:
        # The values are left out, since a manifest may be a Secret.
        verb = "is added" if old is None else "is removed" if new is None else "differs"
        yield f"{dotted(path) or 'all of it'} {verb}"


def _changed(bundle: CatalogBundle, changes: Iterable[str]) -> Finding:
    return _finding(
        "bundle-changed",
        "error",
        bundle,
        f"{bundle.name} is published, and its content has changed",
        [shorten(line, 600) for line in abridged(changes, _MOST_LINES)],
        "Restore it, and publish the change as a new version.",
    )


def _not_checked(bundle: CatalogBundle, images: list[_Images], error: OlmkitError) -> Finding:
    return _finding(
        "image-not-checked",
        "error",
        bundle,
        f"{bundle.name} is published and its images have changed their names; olmkit cannot tell "
        "whether their content is the same",
        [*map(str, images), str(error)],
        "Restore the names, or let olmkit reach the registry. If you know that the images are the "
        "same, pass --ignore image-not-checked.",
    )


def _finding(
    id_: FindingId,
    severity: Severity,
    bundle: CatalogBundle,
    message: str,
    evidence: Iterable[str] = (),
    fix: str = "",
) -> Finding:
    file, line = bundle.document.file or None, bundle.document.line or None
    return Finding(id_, severity, message, evidence=list(evidence), fix=fix, file=file, line=line)
