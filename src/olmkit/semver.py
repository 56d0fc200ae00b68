"""Versions and version ranges, in the dialect of the Go library that OLM uses (blang/semver).

Parsing raises ValueError. The dialect's quirks are kept on purpose: olmkit must match what OLM
matches.
"""

import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any

_NUMBER = "0|[1-9][0-9]{0,19}"
_WORDS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_WORDS}))?(?:\+({_WORDS}))?")


@dataclass(frozen=True, slots=True, order=True)
class Version:
    """A semantic version. Build metadata plays no part in order or equality."""

    major: int = field(compare=False)
    minor: int = field(compare=False)
    patch: int = field(compare=False)
    prerelease: str = field(default="", compare=False)
    build: str = field(default="", compare=False)
    _precedence: tuple[Any, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        words = self.prerelease.split(".") if self.prerelease else []
        ranked = tuple((0, int(word)) if word.isdigit() else (1, word) for word in words)
        precedence = (self.major, self.minor, self.patch, not words, ranked)
        object.__setattr__(self, "_precedence", precedence)

    def __str__(self) -> str:
        text = f"{self.major}.{self.minor}.{self.patch}"
        text += f"-{self.prerelease}" if self.prerelease else ""
        return f"{text}+{self.build}" if self.build else text

    @staticmethod
    @lru_cache(maxsize=1 << 14)
    def parse(text: str) -> "Version":
        match = _VERSION.fullmatch(text)
        if match:
            major, minor, patch, prerelease, build = match.groups("")
            numbers = [major, minor, patch, *filter(str.isdigit, prerelease.split("."))]
            if all(re.fullmatch(_NUMBER, number) and int(number) < 2**64 for number in numbers):
                return Version(int(major), int(minor), int(patch), prerelease, build)
        raise ValueError(f"{text!r} is not a semantic version such as 1.2.3")

    @staticmethod
    def parse_tolerant(text: str) -> "Version":
        """Also takes blanks around it, a `v`, leading zeros, and no minor or patch."""
        parts = text.strip().removeprefix("v").split(".", 2)
        parts = [re.sub("^0+(?=[0-9])", "", part) for part in parts]
        try:
            return Version.parse(".".join(parts + ["0"] * (3 - len(parts))))
        except ValueError:
            raise ValueError(f"{text!r} is not a version such as 1.2.3") from None

    @staticmethod
    def try_parse(value: object) -> "Version | None":
        """Like `parse_tolerant`, but None for what is not a version."""
        try:
            return Version.parse_tolerant(str(value))
        except ValueError:
            return None


_Bound = tuple[Callable[[Version, Version], bool], Version]
_COMPARISONS = {
    "": operator.eq,
    "=": operator.eq,
    "==": operator.eq,
    "!": operator.ne,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# Blanks after <, > or = do not end a term.
_TERM = re.compile(r"(?:[<>=] *|[^ ])+")


@dataclass(frozen=True, slots=True)
class Range:
    """Terms joined by a space (and) or `||` (or). Test a version with `in`."""

    text: str
    _alternatives: tuple[tuple[_Bound, ...], ...] = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    def __contains__(self, version: Version) -> bool:
        return any(
            all(holds(version, bound) for holds, bound in bounds) for bounds in self._alternatives
        )

    def spans(self, versions: Sequence[Version]) -> list[range]:
        """The positions of its members among sorted versions, found without testing each one."""
        limits = [bound for bounds in self._alternatives for _, bound in bounds]
        cuts = {side(versions, limit) for limit in limits for side in (bisect_left, bisect_right)}
        pairs = pairwise(sorted({0, *cuts, len(versions)}))
        return [range(start, stop) for start, stop in pairs if versions[start] in self]

    @staticmethod
    @lru_cache(maxsize=1 << 12)
    def parse(text: str) -> "Range":
        alternatives: list[list[_Bound]] = [[]]
        try:
            for term in _TERM.findall(text):
                if term == "||":
                    alternatives.append([])
                elif len(term) > 1:  # a term of one character vanishes
                    alternatives[-1] += _bounds(term.replace(" ", ""))
            if not all(alternatives):
                raise ValueError("a version is missing")
        except ValueError as error:
            raise ValueError(f"{text!r} is not a range such as '>=1.2.0 <2.0.0': {error}") from None
        return Range(text, tuple(map(tuple, alternatives)))


def _bounds(term: str) -> Iterator[_Bound]:
    match = re.fullmatch("([^0-9]*)([0-9].*)", term)
    if not match:
        raise ValueError(f"{term!r} has no version")
    sign, version = match[1].strip(), match[2]
    for symbol, bound in _expand(sign, version) if "x" in term else [(sign, version)]:
        if symbol not in _COMPARISONS:
            raise ValueError(f"{symbol!r} is not a comparison")
        yield _COMPARISONS[symbol], Version.parse(bound)


def _expand(sign: str, pattern: str) -> list[tuple[str, str]]:
    """A wildcard as plain comparisons. Any `x` leads here, even one in a prerelease."""
    low = pattern.replace(".x.x", ".x", 1).replace(".x", ".0", 1)
    low += ".0" if low.count(".") == 1 else ""
    # The dots decide what steps up, so 1.x.x covers only 1.0.
    parts, position = low.split("."), pattern.count(".") - 1
    high = pattern
    if pattern.endswith(".x") and position < 2 and parts[position].isdecimal():
        parts[position] = str(int(parts[position]) + 1)
        high = ".".join(parts)
    elif sign in ("", "=", "==", "!", "!=", ">", "<="):
        raise ValueError(f"the x in {pattern!r} is read as a wildcard")
    match sign:
        case "" | "=" | "==":
            return [(">=", low), ("<", high)]
        case "!" | "!=":
            return [("<", low), (">=", high)]
        case ">":
            return [(">=", high)]
        case "<=":
            return [("<", high)]
        case ">=" | "<":
            return [(sign, low)]
    return [("=", low)]
