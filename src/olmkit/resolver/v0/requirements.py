"""What a bundle requires of some other single bundle, parsed from its properties.

`str()` of a requirement is OLM's wording, which scripts look for; `plainly()` is for people.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from olmkit.api.csv import Api
from olmkit.objects import dig
from olmkit.resolver.v0.sources import Entry, ResolutionError, Source
from olmkit.semver import Range

MAX_CONSTRAINT_BYTES = 128 << 10


class Requirement:
    def matches(self, entry: Entry) -> bool:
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
        from olmkit.resolver.v0.cel import compile_rule  # few catalogs need this large library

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
        raise ResolutionError(f"bundle {entry.name} has an invalid requirement: {error}") from None


def parse_requirement(type_: object, value: Any) -> Requirement | None:
    """None for a property that requires nothing. Raises ValueError for an invalid one."""
    match type_:
        case "olm.package.required":
            return _package(value)
        case "olm.gvk.required":
            return ProvidesApi(Api.from_json(value))
        case "olm.label.required":
            return HasLabel(_text(value, "label"))
        case "olm.constraint":
            if len(json.dumps(value, separators=(",", ":"))) > MAX_CONSTRAINT_BYTES:
                raise ValueError(f"olm.constraint is larger than {MAX_CONSTRAINT_BYTES >> 10} KiB")
            return _constraint(value)
    return None


_FIELDS = {
    "gvk": {"group", "version", "kind"},
    "package": {"packageName", "versionRange"},
    "all": {"constraints"},
    "any": {"constraints"},
    "not": {"constraints"},
    "cel": {"rule"},
}


def _constraint(value: Any) -> Requirement:
    _check_fields(value, {*_FIELDS, "failureMessage"})
    form = next((form for form in _FIELDS if value.get(form) is not None), None)
    if form is None:
        raise ValueError("constraint is empty")
    body = value[form]
    _check_fields(body, _FIELDS[form])
    match form:
        case "gvk":
            return ProvidesApi(Api.from_json(body))
        case "package":
            return _package(body)
        case "all" | "any" | "not":
            parts = body.get("constraints") or []
            if not isinstance(parts, list):
                raise ValueError("constraints must be a list")
            return Compound(form, tuple(map(_constraint, parts)))
    return PassesRule(_text(body, "rule"), _text(value, "failureMessage"))


def _check_fields(value: Any, known: set[str]) -> None:
    if not isinstance(value, dict):
        raise ValueError("olm.constraint must be made of mappings")
    if unknown := value.keys() - known:
        raise ValueError(f"olm.constraint has the unknown field {min(unknown)!r}")


def _package(value: Any) -> PackageIn:
    return PackageIn(_text(value, "packageName"), Range.parse(_text(value, "versionRange")))


def _text(value: Any, key: str) -> str:
    return str(dig(value, key, default=""))
