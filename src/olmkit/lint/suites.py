"""The optional suites of rules, under operator-sdk's names, and choosing them by selector."""

import re
from importlib import import_module
from typing import NamedTuple

from olmkit.errors import InputError
from olmkit.lint.subject import Rules
from olmkit.objects import Object, selects

_WORD = r"[\w./-]"
_TERM = (
    rf"\s*(?P<absent>!?)\s*(?P<key>{_WORD}++)\s*"
    rf"(?:(?P<sign>==?|!=)\s*(?P<value>{_WORD}*)|(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?\s*"
)


class Suite(NamedTuple):
    name: str
    description: str
    parts: tuple[str, ...]
    """Each a `module.attribute` of `olmkit.lint.optional`, imported only if it is chosen."""
    in_framework: bool = False

    @property
    def labels(self) -> dict[str, str]:
        return {"name": self.name} | ({"suite": "operatorframework"} if self.in_framework else {})


_LISTING = ("operatorhub.listing", "deprecations.removed")
_CAPABILITIES, _CATEGORIES = "operatorhub.capabilities", "operatorhub.categories"

SUITES = (
    Suite("operatorhubv2", "What OperatorHub.io needs to list an operator.", _LISTING, True),
    Suite("capabilities", "The capability level is a standard one.", (_CAPABILITIES,), True),
    Suite("categories", "The categories are standard ones.", (_CATEGORIES,), True),
    Suite("operatorhub", "The three above together.", (*_LISTING, _CAPABILITIES, _CATEGORIES)),
    Suite("community", "Old APIs are kept off OpenShift 4.9.", ("deprecations.openshift",)),
    Suite("alpha-deprecated-apis", "Removed APIs in RBAC too.", ("deprecations.removed",), True),
    Suite("good-practices", "The Operator Framework's advice.", ("practices.rule",), True),
    Suite("multiarch", "Images run on the platforms that the CSV claims.", ("multiarch.rule",)),
    Suite("objects", "Extra manifests do not destabilise a cluster.", ("objects.rule",)),
)


def select(selector: str) -> list[Rules]:
    """The rules of the suites that a label selector matches. An empty one chooses none."""
    if not selector.strip():
        return []
    terms = re.split(r",(?![^()]*\))", selector)
    parsed = {"matchExpressions": list(map(_expression, terms))}
    parts = [part for suite in SUITES if selects(parsed, suite.labels) for part in suite.parts]
    if not parts:
        raise InputError(f"the selector {selector!r} matches no suite; --list-optional shows them")
    places = (part.split(".") for part in dict.fromkeys(parts))
    return [getattr(import_module(f"olmkit.lint.optional.{m}"), name) for m, name in places]


def _expression(term: str) -> Object:
    match = re.fullmatch(_TERM, term)
    if not match or (match["absent"] and (match["sign"] or match["set"])):
        raise InputError(f"{term!r} is not a label selector such as suite=operatorframework")
    if not (match["sign"] or match["set"]):
        return {"key": match["key"], "operator": "DoesNotExist" if match["absent"] else "Exists"}
    excludes = match["sign"] == "!=" or match["set"] == "notin"
    values = [value.strip() for value in (match["value"] or match["values"] or "").split(",")]
    return {"key": match["key"], "operator": "NotIn" if excludes else "In", "values": values}
