"""Fields that are misspelt, misplaced, repeated, missing or of the wrong type."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from olmkit.api import keys
from olmkit.bundle import fields
from olmkit.bundle.model import CSV_KIND
from olmkit.findings import FindingId
from olmkit.lint.node import Node, also, grouped
from olmkit.lint.subject import Findings, Rules, Subject
from olmkit.yamlio.shapes import Flaw, Record, Shape, complaint, dotted

rule = Rules()

_LISTING = ("capabilities", "categories", "containerImage", "createdAt", "repository", "support")
_ANNOTATIONS = {name.lower(): name for name in (keys.SKIP_RANGE, keys.EXAMPLES, *_LISTING)}
_ANNOTATIONS["skiprange"] = keys.SKIP_RANGE
_NEARBY_LEVELS = 2
# The CSV's CRD requires these, but v1 creates no CSV. `lint/v1/` checks sideEffects where needed.
_OPTIONAL_IN_V1 = ("rules", "deployments", "sideEffects")


@rule
def fields_fit_their_shapes(subject: Subject) -> Findings:
    """The loader has reported most wrong types already. What is left is inside CRDs' schemas."""
    for node, flaw, others in _flaws(subject, "type"):
        message = complaint(node.document, flaw)
        id_: FindingId = "crd-rejected" if "openAPIV3Schema" in node.path else "bundle-invalid"
        yield node.error(id_, message, "Correct the value.", others)
    for node, _, others in _flaws(subject, "missing"):
        if not (subject.is_v1 and node.key in _OPTIONAL_IN_V1):
            yield node.error("field-missing", f"{node.where} is required", "Add the field.", others)
    for node, flaw, others in _flaws(subject, "unknown"):
        message = f"{node.where} is not a known field, so OLM drops it"
        yield node.warning("field-unknown", message, _advice(node, flaw.expected), others)
    for node, flaw, others in _flaws(subject, "case"):
        effect = "so OLM v1 drops it" if subject.is_v1 else "which only some tools accept"
        message = f"{node.where} has the wrong capitalisation, {effect}"
        yield node.warning("field-unknown", message, f"Rename it to {flaw.expected}.", others)


@rule
def keys_appear_once(subject: Subject) -> Findings:
    metadata = subject.bundle.metadata
    parts = filter(None, (metadata.annotations, *metadata.dependencies, *metadata.properties))
    # Whole files are searched, because a second `dependencies` lies outside each dependency.
    files = {part.file: replace(part, prefix=()) for part in parts}
    for document in (*subject.bundle.manifests, *files.values()):
        manifest = Node.of(document)
        yield from grouped(
            manifest.at(*path).warning(
                "key-repeated",
                f"{dotted(path)} is given twice, so the value on line {earlier_line} is lost",
                "Merge the two, or remove one. OLM reads only the last.",
            )
            for path, _, earlier_line in document.repeated_keys()
        )


def _flaws(subject: Subject, kind: str) -> Iterator[tuple[Node, Flaw, Sequence[str]]]:
    """Each manifest's first flaw of each sort, and the other places that have the same flaw."""
    for manifest, flaws in subject.decoded:
        alike: dict[object, list[Flaw]] = {}
        for flaw in flaws:
            if flaw.kind == kind:
                alike.setdefault((flaw.path[-1], id(flaw.expected)), []).append(flaw)
        for first, *others in alike.values():
            nodes = (manifest.at(*flaw.path) for flaw in others)
            yield manifest.at(*first.path), first, also(nodes)


def _advice(unknown: Node, siblings: Record) -> str:
    import difflib

    manifest, kind = unknown.document.value, unknown.document.value["kind"]
    annotation = _ANNOTATIONS.get(unknown.key.lower())
    if annotation and kind == CSV_KIND and len(unknown.path) <= 2:
        return f"Move it to metadata.annotations, as {annotation}."
    if close := difflib.get_close_matches(unknown.key, siblings, n=1, cutoff=0.8):
        return f"Did you mean {close[0]}?"
    if "openAPIV3Schema" in unknown.path:
        return "If it is a field of the resource, move it under `properties`; else remove it."
    here = [step for step in unknown.path[:-1] if isinstance(step, str)]
    places = _paths_with(unknown.key, fields.shape_of(kind, manifest.get("apiVersion")), [])
    nearest = sorted((_levels_between(here, place), ".".join(place)) for place in places)
    if nearest and nearest[0][0] <= _NEARBY_LEVELS:
        return f"Move it to {nearest[0][1] or 'the top level'}, or remove it."
    return "Remove it."


def _paths_with(key: str, shape: Shape, place: list[str]) -> Iterator[list[str]]:
    """The places that have a field of this name."""
    if isinstance(shape, list):
        yield from _paths_with(key, shape[0], place)
    elif isinstance(shape, Record):
        if key in shape:
            yield place
        for name, field in shape.items():
            yield from _paths_with(key, field, [*place, name])


def _levels_between(one: list[str], other: list[str]) -> int:
    shared = max(n for n in range(min(len(one), len(other)) + 1) if one[:n] == other[:n])
    return len(one) + len(other) - 2 * shared
