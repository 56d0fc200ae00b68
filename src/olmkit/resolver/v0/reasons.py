"""Why each constraint exists, worded in two ways.

`str()` is OLM's wording, for a Subscription's condition. `plainly()` is a sentence for people.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from olmkit.api.csv import Api
from olmkit.objects import Object, dig
from olmkit.resolver.v0.requirements import PackageIn, Requirement
from olmkit.resolver.v0.sources import INSTALLED, Entry, Source


class Candidate(NamedTuple):
    """A bundle that the solver may select: an entry of a catalog, or an installed CSV."""

    source: Source
    entry: Entry

    def __str__(self) -> str:
        return f"{self.source.name}/{self.source.namespace}/{self.entry.channel}/{self.entry.name}"

    def plainly(self) -> str:
        return (
            f"the installed {self.entry.name}" if self.source.name == INSTALLED else self.entry.name
        )


@dataclass(frozen=True)
class Target:
    """What a Subscription asks for."""

    catalog: tuple[str, str]
    package: str
    channel: str
    starting_csv: str

    @classmethod
    def of(cls, subscription: Object, *, installed: bool) -> Self:
        def field(name: str) -> str:
            return str(dig(subscription, "spec", name, default=""))

        catalog = field("source"), field("sourceNamespace")
        return cls(
            catalog, field("name"), field("channel"), "" if installed else field("startingCSV")
        )


@dataclass(frozen=True)
class MissingTarget:
    subscription: str
    target: Target
    source: Source | None

    def __str__(self) -> str:
        who = f"subscription {self.subscription}"
        return f"{self._wordings()[0]} referenced by {who}, {who} exists"

    def plainly(self) -> str:
        return f"Subscription {self.subscription} asks for {self._wordings()[1]}."

    def _wordings(self) -> tuple[str, str]:
        (catalog, namespace), package = self.target.catalog, self.target.package
        channel, start = self.target.channel, self.target.starting_csv
        if self.source is None or not self.source.entries:
            return (
                f"no operators found from catalog {catalog} in namespace {namespace}",
                f"catalog {namespace}/{catalog}, which is absent, empty or not visible from here",
            )
        if package not in self.source.packages:
            return (
                f"no operators found in package {package} in the catalog",
                f"package {package}, which catalog {catalog} does not have",
            )
        channels = sorted({entry.channel for entry in self.source.packages[package]})
        within = f"in channel {channel} of package {package}"
        if channel and channel not in channels:
            return (
                f"no operators found {within} in the catalog",
                f"channel {channel}, but package {package} has only {_listed(channels, 'and')}",
            )
        return (
            f"no operators found with name {start} {within} in the catalog",
            f"{start}, which is not {within if channel else f'in package {package}'}",
        )


@dataclass(frozen=True)
class Subscribed:
    subscription: str
    candidates: Sequence[Candidate]

    def __str__(self) -> str:
        name, choice = self.subscription, "at least one of " if len(self.candidates) > 1 else ""
        wanted = _joined([str(candidate) for candidate in self.candidates], "or")
        return f"subscription {name} exists, subscription {name} requires {choice}{wanted}"

    def plainly(self) -> str:
        return f"Subscription {self.subscription} needs {_alternatives(self.candidates)}."


@dataclass(frozen=True)
class Orphan:
    csv: str

    def __str__(self) -> str:
        return f"clusterserviceversion {self.csv} exists and is not referenced by a subscription"

    def plainly(self) -> str:
        return f"{self.csv} is installed and has no Subscription, so it cannot be replaced."


@dataclass(frozen=True)
class Depends:
    bundles: tuple[str, ...]
    requirement: Requirement
    candidates: Sequence[Candidate]
    sources: Sequence[Source]

    def __str__(self) -> str:
        return ", ".join(
            f"bundle {name} requires an operator {self.requirement}" for name in self.bundles
        )

    def plainly(self) -> str:
        verb = "requires" if len(self.bundles) == 1 else "each require"
        need = f"{_listed(self.bundles, 'and')} {verb} {self.requirement.plainly()}"
        if self.candidates:
            return f"{need}, which means {_alternatives(self.candidates)}."
        if any(self.requirement.matches(e) for source in self.sources for e in source.entries):
            return f"{need}, but every bundle that fits is skipped in its channel."
        if isinstance(self.requirement, PackageIn):
            entries = (e for source in self.sources for e in self.requirement.shortlist(source))
            if versions := sorted({e.version for e in entries if e.version}, reverse=True):
                return f"{need}, but the catalogs have only {_listed(map(str, versions), 'and')}."
        return f"{need}, which no catalog offers."


@dataclass(frozen=True)
class Upgrade:
    successor: Candidate
    installed: Candidate

    def __str__(self) -> str:
        return f"{self.successor} conflicts with {self.installed}"

    def plainly(self) -> str:
        return f"{self.successor.plainly()} would replace {self.installed.plainly()}."


@dataclass(frozen=True)
class Exclusive:
    claim: str | Api
    """A package's name, or an API."""
    candidates: Sequence[Candidate]

    def __str__(self) -> str:
        rivals = _joined(sorted(map(str, self.candidates)), "and")
        if isinstance(self.claim, Api):
            return f"{rivals} provide {self.claim.kind} ({self.claim.group}/{self.claim.version})"
        return f"{rivals} originate from package {self.claim}"

    def plainly(self) -> str:
        if isinstance(self.claim, Api):
            group, version, kind = self.claim
            owners = _listed((entry.package or entry.name for _, entry in self.candidates), "and")
            return f"Only one operator may provide {kind} ({group}/{version}), and {owners} do."
        return f"Only one bundle of package {self.claim} can be installed."


@dataclass(frozen=True)
class Deprecated:
    candidate: Candidate

    def __str__(self) -> str:
        return f"bundle {self.candidate} is deprecated"

    def plainly(self) -> str:
        return f"OLM refuses {self.candidate.plainly()}, which is marked olm.deprecated."


Reason = MissingTarget | Subscribed | Orphan | Depends | Upgrade | Exclusive | Deprecated


def merged(conflict: Iterable[Reason]) -> list[Reason]:
    """The conflict with one reason for all the bundles that share a requirement."""
    groups: dict[object, Reason] = {}
    for index, reason in enumerate(conflict):
        key = reason.requirement if isinstance(reason, Depends) else index
        if isinstance(first := groups.setdefault(key, reason), Depends) and isinstance(
            reason, Depends
        ):
            bundles = tuple(dict.fromkeys(first.bundles + reason.bundles))
            groups[key] = Depends(bundles, first.requirement, first.candidates, first.sources)
    return list(groups.values())


def _alternatives(candidates: Sequence[Candidate]) -> str:
    return _listed((candidate.plainly() for candidate in candidates), "or")


def _listed(names: Iterable[str], word: str) -> str:
    """Distinct names, and past a handful only how many more there are."""
    distinct = list(dict.fromkeys(names))
    if len(distinct) > 5:
        distinct[4:] = [f"{len(distinct) - 4} more"]
    return _joined(distinct, word)


def _joined(names: Sequence[str], word: str) -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else "".join(names)
