"""The checks that a user opts in to: operator-sdk's optional suites, and external programs."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from olmkit import yamlio
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, Severity
from olmkit.lint.subject import Rules
from olmkit.objects import parse_selector, selects

_SEVERITIES: dict[str, Severity] = {"errors": "error", "warnings": "warning"}


class Suite(NamedTuple):
    name: str
    description: str
    parts: tuple[str, ...]
    """Each a `module.attribute` of `olmkit.lint.optional`, imported only if it is chosen."""
    in_framework: bool = False

    @property
    def labels(self) -> dict[str, str]:
        return {"name": self.name} | ({"suite": "operatorframework"} if self.in_framework else {})


_LISTING = ("operatorhub.listing", "operatorhub.removed")
_CAPABILITIES, _CATEGORIES = "operatorhub.capabilities", "operatorhub.categories"

SUITES = (
    Suite("operatorhubv2", "What OperatorHub.io needs to list an operator.", _LISTING, True),
    Suite("capabilities", "The capability level is a standard one.", (_CAPABILITIES,), True),
    Suite("categories", "The categories are standard ones.", (_CATEGORIES,), True),
    Suite("operatorhub", "The three above together.", (*_LISTING, _CAPABILITIES, _CATEGORIES)),
    Suite("community", "Old APIs are kept off OpenShift 4.9.", ("operatorhub.openshift",)),
    Suite("alpha-deprecated-apis", "Removed APIs in RBAC too.", ("operatorhub.removed",), True),
    Suite("good-practices", "The Operator Framework's advice.", ("practices.rule",), True),
    Suite("multiarch", "Images run on the platforms that the CSV claims.", ("multiarch.rule",)),
    Suite("objects", "Extra manifests do not destabilise a cluster.", ("practices.objects",)),
)


def select(selector: str) -> list[Rules]:
    """The rules of the suites that a label selector matches. An empty one chooses none."""
    if not selector.strip():
        return []
    try:
        parsed = parse_selector(selector)
    except ValueError as error:
        raise InputError(f"{error}; write one such as suite=operatorframework") from None
    parts = [part for suite in SUITES if selects(parsed, suite.labels) for part in suite.parts]
    if not parts:
        raise InputError(f"the selector {selector!r} matches no suite; --list-optional shows them")
    places = (part.split(".") for part in dict.fromkeys(parts))
    return [getattr(import_module(f"olmkit.lint.optional.{m}"), name) for m, name in places]


def run_validator(program: str, folder: Path) -> Iterator[Finding]:
    """By operator-sdk's protocol, the program is given a folder and prints a JSON result."""
    import subprocess

    try:
        done = subprocess.run([program, folder], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    except OSError as error:
        raise InputError(f"cannot run the validator: {error.strerror}", file=program) from None
    if done.returncode:
        raise OlmkitError(f"the validator {program} exited with status {done.returncode}")
    documents = yamlio.parse(done.stdout, file=f"the output of {program}")
    result = _fields(documents[0].value if documents else None, program)
    for key, severity in _SEVERITIES.items():
        items = result.get(key) or []
        for item in (_fields(item, program) for item in (items if type(items) is list else [None])):
            parts = (item.get(name) for name in ("field", "badvalue", "detail"))
            message = ": ".join(str(part) for part in parts if part) or str(item.get("type"))
            yield Finding(
                "external-validator", severity, message, evidence=[program], file=str(folder)
            )


def _fields(value: Any, program: str) -> dict[str, Any]:
    """An object with its keys in lower case, since Go's JSON decoder ignores their case."""
    if not isinstance(value, dict):
        raise OlmkitError(f'the validator {program} must print {{"errors": [{{"detail": ...}}]}}')
    return {key.lower(): item for key, item in value.items()}
