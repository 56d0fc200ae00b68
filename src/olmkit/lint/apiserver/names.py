"""Kubernetes' rules for names, labels and selectors."""

import ipaddress
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from olmkit.api.pods import quantity
from olmkit.lint.node import FieldErrors, Node, repeated

_WORD = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DOMAIN = rf"{_WORD}(?:\.{_WORD})*"
_MIXED = "[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
MAX_INT32, MAX_INT64 = (1 << 31) - 1, (1 << 63) - 1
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
KEY = Syntax(
    f"(?:{_DOMAIN}/)?{_MIXED}", 317, "an optional domain and '/', then a name of at most 63"
)
DATA_KEY = Syntax(r"(?!\.$|\.\.)[-._A-Za-z0-9]+", 253, "letters, digits, '-', '_' and '.'")
PATH_SEGMENT = Syntax(r"(?!\.\.?$)[^/%]+", 1 << 10, "anything but '/' and '%'")
PROTOCOLS = ("TCP", "UDP", "SCTP")
_BAD_KEY = "is not a valid key: an optional domain and '/', then at most 63 letters, digits, '-_.'"


def required(*nodes: Node) -> FieldErrors:
    return ((node, "is required") for node in nodes if not node.value)


def distinct(nodes: Iterable[Node]) -> FieldErrors:
    return ((node, "is repeated") for node in repeated(nodes))


def one_of(node: Node, allowed: Collection[str], *, optional: bool = True) -> FieldErrors:
    if node.value not in allowed and (node.value or not optional):
        found = f"is {node.value!r}, but " if node.value else ""
        yield node, f"{found}must be one of {', '.join(allowed)}"


def one_of_or_absent(node: Node, allowed: Collection[str]) -> FieldErrors:
    """For a field that is a pointer in Go, where an empty string does not stand for the default."""
    return one_of(node, allowed, optional=node.value is None)


def amount(node: Node) -> FieldErrors:
    if node.value is not None and (node.value == "" or quantity(node.value) is None):
        yield node, f"is {node.value!r}, but must be a quantity such as 100m or 128Mi"


def port(node: Node, *, optional: bool = False) -> FieldErrors:
    """A port's number or name."""
    if isinstance(node.value, str):
        yield from PORT_NAME.check(node, optional=optional)
    elif not 0 < (node.value or 0) < 65536 and (node.value or not optional):
        yield node, "must be a port from 1 to 65535"


def with_protocol(port: Node, key: str) -> Node:
    """A port as `80/TCP`, which is what must be unique in a list of ports."""
    return replace(port, value=f"{port.get(key)}/{port.get('protocol') or 'TCP'}")


def between(node: Node, low: int, high: int = MAX_INT32, *, optional: bool = True) -> FieldErrors:
    if node.value is None and not optional:
        yield node, "is required"
    elif isinstance(node.value, int) and node.value < low:
        yield node, f"must be at least {low}"
    elif isinstance(node.value, int) and node.value > high:
        yield node, f"must be at most {high}"


def count_or_percentage(node: Node, *, at_most_all: bool) -> FieldErrors:
    yield from between(node, 0)
    if isinstance(node.value, str) and not re.fullmatch("[0-9]{1,18}%", node.value):
        yield node, "must be an integer or a percentage"
    elif isinstance(node.value, str) and at_most_all and int(node.value[:-1]) > 100:
        yield node, "must not be more than 100%"


def address(node: Node) -> FieldErrors:
    try:
        ipaddress.ip_address(node.text())
    except ValueError:
        yield node, f"is {node.text()!r}, but must be an IP address"


def labels(node: Node) -> FieldErrors:
    for label in node.each():
        if not KEY.fits(label.key):
            yield label, _BAD_KEY
        yield from LABEL_VALUE.check(label, optional=True)


def metadata(node: Node) -> FieldErrors:
    """Labels and annotations. The rule for the name depends on the kind."""
    yield from labels(node.at("labels"))
    annotations = node.each("annotations")
    yield from ((item, _BAD_KEY) for item in annotations if not KEY.fits(item.key.lower()))
    size = sum(len((item.key + item.text()).encode(errors="replace")) for item in annotations)
    if size > _MAX_ANNOTATION_BYTES:
        yield node.at("annotations"), f"hold {size >> 10} KiB, over the limit of 256 KiB"


def selector(node: Node) -> FieldErrors:
    yield from labels(node.at("matchLabels"))
    for term in node.each("matchExpressions"):
        yield from requirement(term)
        for value in term.each("values"):
            yield from LABEL_VALUE.check(value, optional=True)


def requirement(term: Node) -> FieldErrors:
    """An item of `matchExpressions`."""
    yield from KEY.check(term.at("key"))
    operators = ("In", "NotIn", "Exists", "DoesNotExist")
    yield from one_of(term.at("operator"), operators, optional=False)
    if bool(term.get("values")) != (term.get("operator") in ("In", "NotIn")):
        yield term.at("values"), "must be given with In and NotIn, and only with those"
