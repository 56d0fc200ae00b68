"""opm's catalog templates: a list of bundle images, and a short way to say how they link."""

from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise

from olmkit.api.graph import Entry
from olmkit.bundle.model import Bundle
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, suggest
from olmkit.catalog.render.blobs import RenderOptions, channel_blob, package_blob
from olmkit.objects import Object, dig
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import Shape, conform

BASIC = "olm.template.basic"
SEMVER = "olm.semver"

_TIERS = ("candidate", "fast", "stable")
_TIER: Shape = {"bundles": [{"image": str}]}
_SHAPES: dict[str, Shape] = {
    BASIC: {"schema": str, "entries": [dict]},
    SEMVER: {
        "schema": str,
        "generateMajorChannels": bool,
        "generateMinorChannels": bool,
        "defaultChannelTypePreference": str,
        **{tier: _TIER for tier in _TIERS},  # noqa: C420
    },
}


def as_template(document: Document) -> Document | None:
    """The document, checked and with its keys in the usual case, if it is a template."""
    if not isinstance(document.value, dict):
        return None
    schema = next((item for key, item in document.value.items() if key.lower() == "schema"), None)
    if schema not in (BASIC, SEMVER):
        if str(schema).startswith("olm.template."):
            raise document.error(f"the templates are {BASIC} and {SEMVER}, not {schema}")
        return None
    problems = Problems("catalog-invalid")
    schemas.fold_keys(document.value, _SHAPES[schema])
    for mistake in conform(document, _SHAPES[schema]):
        problems.refuse(mistake)
    for key in document.value.keys() - _SHAPES[SEMVER].keys() if schema == SEMVER else ():
        problems.refuse(document.error(f"unknown key {key}{suggest(key, _SHAPES[SEMVER])}", key))
    for entry in _entries(document):
        schemas.check_blob(entry, problems)
    problems.check()
    return document


def images_in(template: Document) -> list[str]:
    """The bundles that `expand` needs."""
    images = []
    for entry in _entries(template):
        if entry.value["schema"] == schemas.BUNDLE:
            if not entry.value.get("image") or entry.value.keys() & {"package", "properties"}:
                raise entry.error("a template's bundle gives its image, and nothing else")
            images.append(entry.value["image"])
    images += (image for tier in _TIERS for image in _tier_images(template, tier))
    return list(dict.fromkeys(images))


def expand(
    template: Document, bundles: Mapping[str, Bundle], options: RenderOptions
) -> Iterator[Document]:
    """The template's catalog. Blobs that it spells out keep their lines."""
    made = [options.render(bundle) for bundle in bundles.values()]
    if template.value["schema"] == SEMVER:
        made += _semver_blobs(template, bundles)
    yield from (item for item in _entries(template) if item.value["schema"] != schemas.BUNDLE)
    yield from Catalog.of(made, source=template.file).documents


def _entries(template: Document) -> Iterator[Document]:
    count = len(template.value.get("entries", ())) if template.value["schema"] == BASIC else 0
    return (template.child("entries", index) for index in range(count))


def _tier_images(template: Document, tier: str) -> Iterator[str]:
    listed = dig(template.value, tier, "bundles") if template.value["schema"] == SEMVER else None
    for index, item in enumerate(listed or ()):
        if not item.get("image"):
            raise template.error("the bundle has no image", tier, "bundles", index)
        yield item["image"]


def _semver_blobs(template: Document, bundles: Mapping[str, Bundle]) -> Iterator[Object]:
    packages = sorted({bundle.package for bundle in bundles.values()})
    if len(packages) != 1:
        found = ", ".join(packages) or "none"
        raise template.error(f"the template must list the bundles of one package, and has {found}")
    streams = _streams(template)
    channels: dict[str, list[Entry]] = {}
    default, newest_csv = "", {}
    for tier in _TIERS:
        listed = (bundles[image] for image in _tier_images(template, tier))
        members = sorted(listed, key=lambda bundle: bundle.version)
        for low, high in pairwise(members):
            if low.version == high.version:
                cause = f"{tier} cannot order {low.name} and {high.name}, whose versions are equal"
                raise template.error(cause, tier)
        for bundle, entry in zip(members, _link(members), strict=True):
            # The default is the most stable channel that starts highest, so the last one begun.
            for stream in streams:
                minor = f".{bundle.version.minor}" if stream == "minor" else ""
                name = f"{tier}-v{bundle.version.major}{minor}"
                default = default if name in channels else name
                channels.setdefault(name, []).append(entry)
            newest_csv = bundle.csv
    description = dig(newest_csv, "spec", "description")
    yield package_blob(packages[0], default, newest_csv) | {"description": description}
    for name, entries in channels.items():
        yield channel_blob(packages[0], name, entries)


def _streams(template: Document) -> list[str]:
    """The types of channel to make, the preferred one last."""
    major = template.value.get("generateMajorChannels", False)
    minor = template.value.get("generateMinorChannels", False) or not major
    streams = [name for name, wanted in (("major", major), ("minor", minor)) if wanted]
    preferred = template.value.get("defaultChannelTypePreference") or streams[-1]
    if preferred not in streams:
        made = f"the template makes only {' and '.join(streams)} channels"
        cause = f"the default channel cannot be of type {preferred}: {made}"
        raise template.error(cause, "defaultChannelTypePreference")
    return sorted(streams, key=lambda name: name == preferred)


def _link(members: list[Bundle]) -> Iterator[Entry]:
    """Each minor's highest version replaces the last minor's, and skips the rest of its major."""
    for _, major in groupby(members, key=lambda bundle: bundle.version.major):
        lower: list[str] = []
        for _, minor in groupby(major, key=lambda bundle: bundle.version.minor):
            *patches, highest = (bundle.name for bundle in minor)
            yield from map(Entry, patches)
            yield Entry(highest, lower[-1] if lower else "", tuple(sorted(lower[:-1] + patches)))
            lower += [*patches, highest]
