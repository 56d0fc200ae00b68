"""Fields that are misspelt, misplaced, missing or of the wrong type."""

from collections.abc import Iterator

from olmkit.checks import shape, shapes
from olmkit.checks.node import Node, also
from olmkit.checks.subject import Rules, Subject
from olmkit.findings import Finding

rule = Rules()

_ANNOTATIONS = {"skiprange": "olm.skipRange", "olm.skiprange": "olm.skipRange"} | {
    name.lower(): name
    for name in ("alm-examples", "capabilities", "categories", "containerImage", "createdAt")
}


@rule
def fields_have_their_types(subject: Subject) -> Iterator[Finding]:
    for node, flaw, others in _flaws(subject, "type"):
        remedy = "Write it in quotes." if flaw.detail == "a string" else "Correct the value."
        yield node.error("bundle-invalid", f"{node.where} must be {flaw.detail}", remedy, others)


@rule
def required_fields_are_present(subject: Subject) -> Iterator[Finding]:
    for node, _, others in _flaws(subject, "missing"):
        yield node.error("field-missing", f"{node.where} is required", "Add the field.", others)


@rule
def fields_are_known(subject: Subject) -> Iterator[Finding]:
    for node, flaw, others in _flaws(subject, "unknown"):
        message = f"{node.where} is not a field there, so OLM drops it"
        yield node.warning("field-unknown", message, _advice(node, flaw), others)
    for node, flaw, others in _flaws(subject, "case"):
        message = f"{node.where} is in the wrong case, which only some tools forgive"
        yield node.warning("field-unknown", message, f"Write {flaw.detail}.", others)


def _flaws(subject: Subject, kind: str) -> Iterator[tuple[Node, shape.Flaw, list[str]]]:
    """The first of each mistake in each manifest, and where else it is made."""
    for manifest in subject.decoded:
        alike: dict[object, list[shape.Flaw]] = {}
        for flaw in manifest.flaws:
            if flaw.kind == kind:
                alike.setdefault((flaw.path[-1], flaw.detail, flaw.record), []).append(flaw)
        for first, *others in alike.values():
            nodes = (manifest.node.at(*flaw.path) for flaw in others)
            yield manifest.node.at(*first.path), first, also(nodes)


def _advice(node: Node, flaw: shape.Flaw) -> str:
    import difflib

    kind = node.document.value["kind"]
    if kind == "ClusterServiceVersion" and (name := _ANNOTATIONS.get(node.key.lower())):
        return f"Move it to metadata.annotations, as {name}."
    siblings = flaw.record.fields if flaw.record else ()
    if close := difflib.get_close_matches(node.key, siblings, n=1, cutoff=0.8):
        return f"Did you mean {close[0]}?"
    if "openAPIV3Schema" in node.path:
        return "If it is a field of the resource, move it under `properties`; else remove it."
    home = shape.nearest_home(
        shapes.shape_of(node.document.value.get("apiVersion"), kind), flaw.path
    )
    return f"Move it to {home}, or remove it." if home else "Remove it."
