"""The releases of OpenShift that the bundle says it is for."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from olmkit.api import keys
from olmkit.api.openshift import MAXIMUM, VERSIONS, Release, Releases, parse_maximum
from olmkit.bundle import dockerfile
from olmkit.findings import Finding
from olmkit.lint.node import Node
from olmkit.lint.subject import Findings, Rules, Subject
from olmkit.objects import dig
from olmkit.yamlio import Document

rule = Rules()

_AS_PROPERTY = f'Put `{{type: {MAXIMUM}, value: "4.N"}}` in metadata/properties.yaml.'


class _Claim(NamedTuple):
    node: Node
    value: object


@rule
def the_versions_are_well_formed(subject: Subject) -> Findings:
    for text, node in _versions(subject).items():
        try:
            releases = Releases.parse(text)
        except ValueError as error:
            remedy = "Correct it, or remove it to offer the bundle on every release."
            yield node.error("openshift-versions-invalid", f"{VERSIONS}: {error}", remedy)
            continue
        if "," in text and set(map(Release.parse, text.split(","))) != {
            Release(4, 5),
            Release(4, 6),
        }:
            yield node.warning(
                "openshift-versions-invalid",
                f"{VERSIONS} is {text}, which is not a list: it means {releases}",
                f"Write v{releases.first} for that, or a range such as v4.14-v4.16.",
            )


@rule
def the_maximum_is_one_property(subject: Subject) -> Findings:
    """The rules about properties say whether its value is a version."""
    claims = _maximum_properties(subject)
    values = list(dict.fromkeys(repr(claim.value) for claim in claims))  # opm drops exact repeats
    if len(values) > 1:
        yield claims[-1].node.error(
            "property-invalid",
            f"{MAXIMUM} is both {' and '.join(values)}, so OLM blocks every upgrade of OpenShift",
            "Keep only one.",
        )
    annotation = subject.annotations.at(keys.DECLARED_PROPERTIES)
    for number in _annotated(annotation, Decimal):
        if isinstance(number, Decimal) and str(number).endswith("0"):
            message = f"{MAXIMUM} is the number {number}, which loses its 0 in a YAML catalog"
            yield annotation.error("property-invalid", message, f'Write it as "{number}".')


@rule
def the_maximum_is_not_an_annotation(subject: Subject) -> Findings:
    for node, value in _maximum_annotations(subject):
        try:
            parse_maximum(value)
        except ValueError as error:
            yield node.error("openshift-versions-invalid", f"{MAXIMUM}: {error}", _AS_PROPERTY)
        else:
            if not _maximum_properties(subject):
                message = f"OLM ignores {MAXIMUM} as an annotation, and reads it only as a property"
                yield node.warning("openshift-versions-invalid", message, _AS_PROPERTY)


@rule
def the_target_is_among_the_versions(subject: Subject) -> Findings:
    if not (target := subject.options.openshift):
        return
    for text, node in _versions(subject).items():
        with suppress(ValueError):  # reported above
            if target not in (releases := Releases.parse(text)):
                yield node.error(
                    "openshift-unsupported",
                    f"{VERSIONS} is {text}, which means {releases}, so the catalog of OpenShift "
                    f"{target} leaves the bundle out",
                    f"Extend it to v{target} once the operator works there.",
                )


@rule
def the_target_is_not_past_the_maximum(subject: Subject) -> Findings:
    if not (target := subject.options.openshift):
        return
    for node, value in _maximum_properties(subject) or _maximum_annotations(subject):
        with suppress(ValueError):  # reported above
            if (maximum := parse_maximum(value)) < target:
                yield node.error(
                    "openshift-unsupported",
                    f"{MAXIMUM} is {maximum}, so a cluster that runs the bundle cannot upgrade to "
                    f"OpenShift {target}, or onwards from it",
                    f"Raise it or remove it once the operator works on {target}.",
                )
            elif maximum == target:
                message = f"{MAXIMUM} is {maximum}, so the bundle keeps its cluster on that release"
                remedy = "Publish a version without this limit before users upgrade OpenShift."
                yield node.finding("openshift-unsupported", "info", message, remedy)


def for_older_version(findings: list[Finding]) -> Iterator[Finding]:
    """What only the target release causes must not fail a package for what it has outgrown."""
    is_excluded = any(
        it.id == "openshift-unsupported" and it.severity == "error" for it in findings
    )
    for finding in findings:
        if finding.id not in ("openshift-unsupported", "scc-rejected", "scc-missing"):
            yield finding
        elif not is_excluded and finding.id == "scc-rejected":
            yield replace(finding, severity="warning")


def _versions(subject: Subject) -> dict[str, Node]:
    """Each distinct value in the annotations and labels, and the first place that has it."""
    bundle, annotation = subject.bundle, subject.bundle_annotations.at(VERSIONS)
    places = [annotation]
    if bundle.labels is not None:
        places.append(replace(annotation, value=bundle.labels.get(VERSIONS)))
    elif bundle.metadata.annotations:
        for file in dockerfile.of_bundle(bundle.path):
            if label := file.labels.get(VERSIONS):
                places.append(Node.of(Document(label.value, str(file.path), label.line)))
    found: dict[str, Node] = {}
    for node in places:
        if node.value is not None:
            found.setdefault(node.value, node)
    return found


def _maximum_properties(subject: Subject) -> list[_Claim]:
    """Numbers are given as they were written, so that 4.10 is not taken for 4.1."""
    claims = [
        _Claim(Node.of(item).at("value"), item.text_of("value") or item.value.get("value"))
        for item in subject.bundle.metadata.properties
        if item.value.get("type") == MAXIMUM
    ]
    annotation = subject.annotations.at(keys.DECLARED_PROPERTIES)
    return claims + [_Claim(annotation, value) for value in _annotated(annotation, str)]


def _annotated(annotation: Node, parse_float: Callable[[str], object]) -> list[object]:
    """The maximums in the annotation olm.properties. Another rule reports one that is no list."""
    with suppress(ValueError, TypeError, RecursionError):
        items = json.loads(annotation.text(), parse_float=parse_float)
        return [dig(item, "value") for item in items if dig(item, "type") == MAXIMUM]
    return []


def _maximum_annotations(subject: Subject) -> list[_Claim]:
    nodes = (holder.at(MAXIMUM) for holder in (subject.annotations, subject.bundle_annotations))
    return [_Claim(node, node.value) for node in nodes if node.value is not None]
