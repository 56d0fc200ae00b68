"""Why each constraint exists, worded in two ways.

`str()` is OLM's wording, for a Subscription's condition. `plainly()` is a sentence for people.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from olmkit.api import subscription as subscriptions
from olmkit.api.csv import Api
from olmkit.objects import Object, name_of
from olmkit.resolver.v0.requirements import PackageIn, Requirement
from olmkit.resolver.v0.sources import INSTALLED, Entry, Source


class Candidate(NamedTuple):
    """A bundle that the solver may select: an entry of a catalog, or an installed CSV."""

    source: Source
    entry: Entry

    def __str__(self) -> str:
        return f"{self.source.name}/{self.source.namespace}/{self.entry.channel}/{self.entry.name}"

    def plainly(self) -> str:
        installed = "the installed " if self.source.name == INSTALLED else ""
        return installed + self.entry.name


@dataclass(frozen=True)
class Worded:
    """A reason whose two wordings cost little, and so are made at once."""

    upstream: str
    sentence: str

    def __str__(self) -> str:
        return self.upstream

    def plainly(self) -> str:
        return self.sentence


def missing_target(subscription: Object, start: str, source: Source | None) -> Worded:
    """What the Subscription asks for is not in `source`. `start` is the CSV that it must get."""
    namespace, catalog = subscriptions.catalog(subscription)
    package, channel = subscriptions.package(subscription), subscriptions.channel(subscription)
    channels = sorted({it.channel for it in source.packages.get(package, ())}) if source else []
    within = f"in channel {channel} of package {package}"
    if source is None or not source.entries:
        where = f"from catalog {catalog} in namespace {namespace}"
        wanted = f"catalog {namespace}/{catalog}, which is absent, empty or not visible from here"
    elif not channels:
        where = f"in package {package} in the catalog"
        wanted = f"package {package}, which catalog {catalog} does not have"
    elif channel and channel not in channels:
        where = f"{within} in the catalog"
        wanted = f"channel {channel}, but package {package} has only {_listed(channels, 'and')}"
    else:
        where = f"with name {start} {within} in the catalog"
        wanted = f"{start}, which is not {within if channel else f'in package {package}'}"
    name = name_of(subscription)
    return Worded(
        f"no operators found {where} referenced by subscription {name}, subscription {name} exists",
        f"Subscription {name} asks for {wanted}.",
    )


def subscribed(name: str, candidates: Sequence[Candidate]) -> Worded:
    choice = "at least one of " if len(candidates) > 1 else ""
    wanted = _joined(list(map(str, candidates)), "or")
    return Worded(
        f"subscription {name} exists, subscription {name} requires {choice}{wanted}",
        f"Subscription {name} needs {_alternatives(candidates)}.",
    )


def orphan(csv: str) -> Worded:
    return Worded(
        f"clusterserviceversion {csv} exists and is not referenced by a subscription",
        f"{csv} is installed and has no Subscription, so it cannot be replaced.",
    )


def upgrade(successor: Candidate, installed: Candidate) -> Worded:
    sentence = f"{successor.plainly()} would replace {installed.plainly()}."
    return Worded(f"{successor} conflicts with {installed}", sentence)


def exclusive(claim: str | Api, candidates: Sequence[Candidate]) -> Worded:
    """`claim` is a package's name, or an API."""
    rivals = _joined(sorted(map(str, candidates)), "and")
    if isinstance(claim, Api):
        api = f"{claim.kind} ({claim.group}/{claim.version})"
        owners = _listed((entry.package or entry.name for _, entry in candidates), "and")
        sentence = f"Only one operator may provide {api}, and {owners} do."
        return Worded(f"{rivals} provide {api}", sentence)
    sentence = f"Only one bundle of package {claim} can be installed."
    return Worded(f"{rivals} originate from package {claim}", sentence)


def deprecated(candidate: Candidate) -> Worded:
    sentence = f"OLM refuses {candidate.plainly()}, which is marked olm.deprecated."
    return Worded(f"bundle {candidate} is deprecated", sentence)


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


Reason = Worded | Depends


def merged(conflict: Iterable[Reason]) -> list[Reason]:
    """The conflict with one reason for all the bundles that share a requirement."""
    groups: dict[object, Reason] = {}
    for index, reason in enumerate(conflict):
        key = reason.requirement if isinstance(reason, Depends) else index
        first = groups.setdefault(key, reason)
        if isinstance(first, Depends) and isinstance(reason, Depends):
            bundles = tuple(dict.fromkeys(first.bundles + reason.bundles))
            groups[key] = replace(first, bundles=bundles)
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
