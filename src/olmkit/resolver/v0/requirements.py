"""What a bundle requires of some other single bundle, parsed from its properties.

`str()` of a requirement is OLM's wording, which scripts look for; `plainly()` is for people.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from olmkit.api.csv import Api
from olmkit.catalog.properties import CONSTRAINT_FORMS, read_requirement
from olmkit.objects import Object, dig
from olmkit.resolver.v0.sources import Entry, ResolutionError, Source
from olmkit.semver import Range


class Requirement:
    def matches(self, entry: Entry) -> bool:
        """Raises ValueError if the test would cost too much."""
        raise NotImplementedError

    def plainly(self) -> str:
        raise NotImplementedError

    def shortlist(self, source: Source) -> Iterable[Entry]:
        """The entries worth testing."""
        return source.entries


@dataclass(frozen=True)
class PackageIn(Requirement):
    package: str
    versions: Range

    def __str__(self) -> str:
        return f"with package: {self.package} and with version in range: {self.versions}"

    def plainly(self) -> str:
        return f"package {self.package} at {self.versions}"

    def matches(self, entry: Entry) -> bool:
        version = entry.version
        return entry.package == self.package and version is not None and version in self.versions

    def shortlist(self, source: Source) -> Iterable[Entry]:
        return source.packages.get(self.package, ())


@dataclass(frozen=True)
class ProvidesApi(Requirement):
    api: Api

    def __str__(self) -> str:
        group, version, kind = self.api
        return f"providing an API with group: {group}, version: {version}, kind: {kind}"

    def plainly(self) -> str:
        return f"the API {self.api.kind} ({self.api.group}/{self.api.version})"

    def matches(self, entry: Entry) -> bool:
        return self.api in entry.apis

    def shortlist(self, source: Source) -> Iterable[Entry]:
        return source.providers.get(self.api, ())


@dataclass(frozen=True)
class HasLabel(Requirement):
    label: str

    def __str__(self) -> str:
        return f"with label: {self.label}"

    def plainly(self) -> str:
        return f"the label {self.label}"

    def matches(self, entry: Entry) -> bool:
        return any(dig(value, "label") == self.label for value in entry.values("olm.label"))


@dataclass(frozen=True)
class PassesRule(Requirement):
    rule: str
    message: str

    def __post_init__(self) -> None:
        self._test(())

    def __str__(self) -> str:
        return f"with constraint: {json.dumps(self.rule)} and message: {json.dumps(self.message)}"

    def plainly(self) -> str:
        message = f" ({self.message})" if self.message else ""
        return f"a match for the rule `{self.rule}`{message}"

    def matches(self, entry: Entry) -> bool:
        return self._test(entry.properties)

    def _test(self, properties: Any) -> bool:
        from olmkit.catalog.cel import compile_rule  # few catalogs need this large library

        return compile_rule(self.rule)(properties)


@dataclass(frozen=True)
class Compound(Requirement):
    mode: Literal["all", "any", "not"]
    parts: tuple[Requirement, ...]

    def __str__(self) -> str:
        joint = {"all": " and ", "any": " or ", "not": " and not "}[self.mode]
        return joint.join(map(str, self.parts))

    def plainly(self) -> str:
        quantity = "none" if self.mode == "not" else self.mode
        return f"one bundle with {quantity} of [{'; '.join(part.plainly() for part in self.parts)}]"

    def matches(self, entry: Entry) -> bool:
        results = (part.matches(entry) for part in self.parts)
        return all(results) if self.mode == "all" else any(results) == (self.mode == "any")


def requirements_of(entry: Entry) -> list[Requirement]:
    """In the order of the properties, which is the order in which OLM settles them."""
    try:
        parsed = (parse_requirement(it.get("type"), it.get("value")) for it in entry.properties)
        return list(dict.fromkeys(filter(None, parsed)))
    except ValueError as error:
        raise invalid_requirement(entry, error) from None


def invalid_requirement(entry: Entry, cause: ValueError) -> ResolutionError:
    return ResolutionError(f"bundle {entry.name} has an invalid requirement: {cause}")


def parse_requirement(type_: object, value: Any) -> Requirement | None:
    """None for a property that requires nothing. Raises ValueError for an invalid one."""
    match type_:
        case "olm.package.required":
            return _package(value)
        case "olm.gvk.required":
            return ProvidesApi(Api.from_json(value))
        case "olm.label.required":
            return HasLabel(_text(read_requirement("olm.label.required", value), "label"))
        case "olm.constraint":
            return _constraint(read_requirement("olm.constraint", value))
    return None


def _constraint(value: Object) -> Requirement:
    form = next((form for form in CONSTRAINT_FORMS if form in value), None)
    if form is None:
        raise ValueError("constraint is empty")
    body = value[form]
    match form:
        case "gvk":
            return ProvidesApi(Api.from_json(body))
        case "package":
            return _package(body)
        case "all" | "any" | "not":
            return Compound(form, tuple(map(_constraint, body.get("constraints", ()))))
    return PassesRule(_text(body, "rule"), _text(value, "failureMessage"))


def _package(value: Any) -> PackageIn:
    return PackageIn(_text(value, "packageName"), Range.parse(_text(value, "versionRange")))


def _text(value: Any, key: str) -> str:
    return str(dig(value, key, default=""))
