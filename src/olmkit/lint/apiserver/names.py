"""Kubernetes' rules for names, labels and selectors."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from olmkit.lint.node import FieldErrors, Node, repeated

_WORD = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DOMAIN = rf"{_WORD}(?:\.{_WORD})*"
_MIXED = "[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_MAX_ANNOTATION_BYTES = 256 << 10


class Syntax(NamedTuple):
    pattern: str
    longest: int
    description: str

    def fits(self, text: str) -> bool:
        return len(text) <= self.longest and re.fullmatch(self.pattern, text) is not None

    def check(self, node: Node, *, optional: bool = False) -> FieldErrors:
        if node.text() and not self.fits(node.text()):
            yield node, self.complaint(node.text())
        elif not (node.text() or optional):
            yield node, "is required"

    def complaint(self, text: str) -> str:
        return f"is {text!r}, but must be at most {self.longest} characters: {self.description}"


SUBDOMAIN = Syntax(_DOMAIN, 253, "lower-case letters, digits, and inner '-' or '.'")
LABEL = Syntax(_WORD, 63, "lower-case letters, digits and inner '-'")
IDENTIFIER = Syntax(
    f"(?=[a-z]){_WORD}", 63, "lower-case letters, digits and inner '-', starting with a letter"
)
KIND = Syntax(f"(?i)(?=[a-z]){_WORD}", 63, "letters, digits and inner '-', starting with a letter")
PORT_NAME = Syntax(
    f"(?=.*[a-z])(?!.*--){_WORD}", 15, "lower-case letters, digits and single inner '-'"
)
LABEL_VALUE = Syntax(_MIXED, 63, "letters, digits, and inner '-', '_' or '.'")
_KEY = Syntax(f"(?:{_DOMAIN}/)?{_MIXED}", 317, "")
_BAD_KEY = "is not a valid key: an optional domain and '/', then at most 63 letters, digits, '-_.'"


def required(*nodes: Node) -> FieldErrors:
    return ((node, "is required") for node in nodes if not node.value)


def distinct(nodes: Iterable[Node]) -> FieldErrors:
    return ((node, "is repeated") for node in repeated(nodes))


def one_of(node: Node, allowed: Collection[str], *, optional: bool = True) -> FieldErrors:
    if node.value not in allowed and (node.value or not optional):
        found = f"is {node.value!r}, but " if node.value else ""
        yield node, f"{found}must be one of {', '.join(allowed)}"


def port(node: Node, *, optional: bool = False) -> FieldErrors:
    """A port's number or name."""
    if isinstance(node.value, str):
        yield from PORT_NAME.check(node, optional=optional)
    elif not 0 < (node.value or 0) < 65536 and (node.value or not optional):
        yield node, "must be a port from 1 to 65535"


def labels(node: Node) -> FieldErrors:
    for label in node.each():
        if not _KEY.fits(label.key):
            yield label, _BAD_KEY
        yield from LABEL_VALUE.check(label, optional=True)


def metadata(node: Node) -> FieldErrors:
    """Labels and annotations. The rule for the name depends on the kind."""
    yield from labels(node.at("labels"))
    annotations = node.each("annotations")
    yield from ((item, _BAD_KEY) for item in annotations if not _KEY.fits(item.key.lower()))
    size = sum(len((item.key + item.text()).encode(errors="replace")) for item in annotations)
    if size > _MAX_ANNOTATION_BYTES:
        yield node.at("annotations"), f"hold {size >> 10} KiB, over the limit of 256 KiB"


def selector(node: Node) -> FieldErrors:
    yield from labels(node.at("matchLabels"))
    for term in node.each("matchExpressions"):
        operators = ("In", "NotIn", "Exists", "DoesNotExist")
        yield from one_of(term.at("operator"), operators, optional=False)
        if bool(term.get("values")) != (term.get("operator") in ("In", "NotIn")):
            yield term.at("values"), "must be given with In and NotIn, and only with those"
