"""What opm accepts, although it cannot be what the catalog's author meant."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from olmkit.api import graph
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogBundle
from olmkit.catalog.properties import cel_rules
from olmkit.catalog.spelling import meant_key, meant_olm_name
from olmkit.catalog.validate.rules import Violation
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import FieldPath, Shape, dotted

_unknown = partial(Violation, id="field-unknown", severity="warning")
_ON_ENTRY = "an entry of an olm.channel"
_HOMES = {
    **dict.fromkeys(("replaces", "skips", "skipRange", "olm.skipRange"), _ON_ENTRY),
    "defaultChannel": "the olm.package",
    "relatedImages": "an olm.bundle",
}


def spelling_mistakes(document: Document) -> Iterator[Violation]:
    """Schemas and keys that have no effect."""
    schema = document.value["schema"]
    if schema in schemas.KNOWN:
        yield from _unknown_keys(document.value, {"schema": str} | schemas.KNOWN[schema], ())
    elif meant := meant_olm_name(schema, tuple(schemas.KNOWN)):
        message = f"OLM ignores an object of the schema {schema!r}; did you mean {meant}?"
        yield _unknown(message, ("schema",), f"Write {meant}.")
    for path, _, earlier_line in document.repeated_keys():
        message = f"{dotted(path)} is set again, so its value on line {earlier_line} is lost"
        yield _unknown(message, path, "Remove one, or put `---` between two objects.")


def _unknown_keys(value: Any, shape: Shape, path: FieldPath) -> Iterator[Violation]:
    if type(value) is list and type(shape) is list:
        for index, item in enumerate(value):
            yield from _unknown_keys(item, shape[0], (*path, index))
    elif type(value) is dict and type(shape) is dict:
        for key, inner in value.items():
            where = (*path, key)
            if key in shape:
                yield from _unknown_keys(inner, shape[key], where)
            elif meant := meant_key(key, shape):
                yield _unknown(f"OLM ignores {dotted(where)}; did you mean {meant}?", where)
            elif key in _HOMES:
                yield _unknown(f"OLM ignores {dotted(where)}; it belongs on {_HOMES[key]}", where)


def downgrades(
    channel: str, entries: Sequence[graph.Entry], versions: graph.VersionIndex
) -> Iterator[Violation]:
    indexes = {entry.name: index for index, entry in enumerate(entries)}
    for entry, kind, higher in versions.downgrades(entries):
        how = "has a skipRange that covers" if kind == "skipRange" else kind
        yield Violation(
            f"{entry.name} in channel {channel} {how} {higher}, which is a higher version, "
            "so OLM can downgrade a cluster that runs that",
            ("entries", indexes[entry.name], kind),
            f"End the range below {versions.of[entry.name]}."
            if kind == "skipRange"
            else "Reverse the edge, unless it is meant to withdraw that version.",
            "edge-downgrades",
            "warning",
        )


def shared_images(images: Mapping[str, str]) -> Iterator[tuple[str, Violation]]:
    """For the bundles of one package, by name."""
    owners: dict[str, str] = {}
    for name, image in images.items():
        if image and (first := owners.setdefault(image, name)) != name:
            message = f"{name} and {first} have the same image, which can hold only one of them"
            remedy = "Give each bundle its own image. An image template needs {{.Version}}."
            yield name, Violation(message, ("image",), remedy, severity="warning")


def costly_rules(catalog: Catalog) -> Iterator[tuple[CatalogBundle, Violation]]:
    """CEL rules that are valid, but pass their limit on one of the catalog's largest bundles."""
    bundles = [item for package in catalog.packages.values() for item in package.bundles.values()]
    rules = [
        (bundle, index, rule)
        for bundle in bundles
        for index, item in enumerate(bundle.properties)
        if item.get("type") == "olm.constraint"
        for rule in cel_rules(item.get("value"))
    ]
    if not rules:
        return
    from olmkit.catalog.cel import compile_rule

    largest = {
        max(bundles, key=lambda it: len(it.served_properties)): None,
        max(bundles, key=lambda it: len(str(it.served_properties))): None,
    }
    for bundle, index, rule in rules:
        try:
            test = compile_rule(rule)
        except ValueError:
            continue  # reported with the bundle's other properties
        for other in largest:
            try:
                test(other.served_properties)
            except ValueError as error:
                message = f"{bundle.name}: olm.constraint: when it tests {other.name}, {error}"
                where = ("properties", index)
                yield bundle, Violation(message, where, "Simplify the rule.", "property-invalid")
                break
