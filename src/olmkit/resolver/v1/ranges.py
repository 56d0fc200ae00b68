"""The version ranges of a ClusterExtension, in the dialect of the Go library Masterminds/semver.

A catalog's `skipRange` is in another dialect, which `olmkit.semver` reads. The quirks of this one
are kept on purpose: olmkit must match what OLM matches.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from olmkit.semver import Version
from olmkit.yamlio.gojson import quote

_SIGN = r"(!=|>=|=>|<=|=<|~>|[=<>~^]|)"
_WORDS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_PART = "([0-9xX*|]+)"
_VERSION = rf"v?{_PART}(?:\.{_PART})?(?:\.{_PART})?(-{_WORDS})?(?:\+{_WORDS})?"
# The blanks are possessive, or a long range that does not parse would take exponential time.
_TERM = re.compile(rf"{_SIGN}\s*+{_VERSION}", re.ASCII)
_GROUP = re.compile(rf"\s*+{_TERM.pattern}(?:(?:\s*+,\s*+|\s++){_TERM.pattern})*\s*", re.ASCII)
_SPAN = re.compile(rf"\s*(?P<low>{_VERSION})\s+-\s+(?P<high>{_VERSION})\s*", re.ASCII)
_WILDCARDS = ("", "x", "X", "*")
_MOST_BYTES, _MOST_GROUPS = 512, 32


def _api_term(*wildcards: str) -> str:
    major, minor, patch = (f"(0|[1-9][0-9]*|[{letters}])" for letters in wildcards)
    return rf"{_SIGN}\s*v?{major}(\.{minor})?(\.{patch})?(-{_WORDS})?(\+{_WORDS})?\s*"


API_PATTERN = (
    rf"^\s*{_api_term('xX*', 'xX', 'xX*')}((\s+|,\s*|\|\|\s*){_api_term('xX', 'xX*', 'xX')})*$"
)
"""The ranges that a ClusterExtension may hold. Upstream takes `*` only in some positions."""
API_LENGTH = 64


@dataclass(frozen=True, slots=True)
class _Term:
    sign: str
    bound: Version
    given: int
    """How many of the three numbers come before the first wildcard or omission."""

    @classmethod
    def of(cls, sign: str, major: str, minor: str, patch: str, prerelease: str) -> Self:
        parts = [major, minor, patch]
        given = next((index for index, part in enumerate(parts) if part in _WILDCARDS), 3)
        with suppress(ValueError):
            numbers = [*map(int, parts[:given]), 0, 0, 0][:3]
            return cls(sign, Version.parse(".".join(map(str, numbers)) + prerelease), given)
        raise ValueError("constraint parser error")

    def admits(self, version: Version) -> bool:
        bound, given = self.bound, self.given
        ours, theirs = _numbers(bound), _numbers(version)
        match self.sign:
            case "" | "=" if given == 3:
                return version == bound
            case "" | "=" | "~" | "~>":
                fixed = 0 if ours == (0, 0, 0) and given in (0, 3) else min(given, 2)
                return version >= bound and theirs[:fixed] == ours[:fixed]
            case "^":
                fixed = 1 if bound.major or given == 1 else 2 if bound.minor or given == 2 else 3
                return version >= bound and theirs[:fixed] == ours[:fixed]
            case "!=" if given in (1, 2):
                is_other_prerelease = given == 2 and version.prerelease != bound.prerelease
                return theirs[:given] != ours[:given] or is_other_prerelease
            case "!=":
                return version != bound
            case ">":
                return theirs[:given] > ours[:given] if given in (1, 2) else version > bound
            case "<=" | "=<":
                return (
                    version <= bound if given == 3 else theirs[: given or 2] <= ours[: given or 2]
                )
            case "<":
                return version < bound
        return version >= bound


@dataclass(frozen=True, slots=True)
class VersionRange:
    """Terms joined by a comma or a space (and), or by `||` (or). Test a version with `in`."""

    _groups: tuple[tuple[_Term, ...], ...]

    def __contains__(self, version: Version) -> bool:
        """A prerelease matches only a group of terms in which some prerelease is named."""
        return any(
            all(term.admits(version) for term in terms)
            for terms in self._groups
            if not version.prerelease or any(term.bound.prerelease for term in terms)
        )

    def covers(self, version: Version) -> bool:
        """Like `in`, but a prerelease counts as any other version does, as in a `skipRange`."""
        return any(all(term.admits(version) for term in terms) for terms in self._groups)

    @classmethod
    def parse(cls, text: str) -> Self:
        """It raises ValueError, in the library's words."""
        if len(text.encode(errors="replace")) > _MOST_BYTES:
            raise ValueError(f"constraint string is too long (max {_MOST_BYTES} bytes)")
        groups = _SPAN.sub(r">= \g<low>, <= \g<high> ", text).split("||")
        if len(groups) > _MOST_GROUPS:
            raise ValueError(f"too many constraint groups (max {_MOST_GROUPS})")
        return cls(tuple(map(_terms, groups)))


def _terms(group: str) -> tuple[_Term, ...]:
    if not _GROUP.fullmatch(group):
        raise ValueError(f"improper constraint: {quote(group)}")
    return tuple(_Term.of(*fields) for fields in _TERM.findall(group))


def _numbers(version: Version) -> tuple[int, int, int]:
    return version.major, version.minor, version.patch
