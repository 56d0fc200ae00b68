"""What OLM would install in a namespace, found by putting it as constraints to the solver."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from olmkit.api import graph
from olmkit.api.csv import Api
from olmkit.api.keys import is_copy
from olmkit.api.subscription import catalog, channel, installed_csv, package
from olmkit.objects import Object, dig, name_of
from olmkit.resolver.v0 import reasons
from olmkit.resolver.v0.requirements import Requirement, invalid_requirement, requirements_of
from olmkit.resolver.v0.solver import AtMostOne, Constraint, Requires, solve
from olmkit.resolver.v0.sources import INSTALLED, Entry, ResolutionError, Source, installed_entry
from olmkit.results import Result


@dataclass(frozen=True, slots=True)
class Choice:
    """A bundle to install."""

    source: Source
    entry: Entry
    replaces: str
    """The installed CSV that it upgrades, if any."""
    subscriptions: tuple[str, ...]
    """The Subscriptions that it satisfies. A dependency has none."""

    def plainly(self) -> str:
        where = f"channel {self.entry.channel} of catalog {self.source.name}"
        if self.replaces:
            return f"{self.entry.name} upgrades {self.replaces}, from {where}."
        names = ", ".join(self.subscriptions)
        why = f"for Subscription {names}" if self.subscriptions else "as a dependency"
        return f"{self.entry.name} is installed {why}, from {where}."


@dataclass(frozen=True, slots=True)
class Resolution(Result):
    JSON_KEYS = "satisfiable install explanation"

    choices: Sequence[Choice] = ()
    conflict: Sequence[reasons.Reason] = ()
    """Constraints that cannot all hold, though any fewer can."""
    error: str = ""
    """Why there is no answer at all, if the input is invalid."""

    @property
    def satisfiable(self) -> bool:
        return not self.conflict and not self.error

    @property
    def install(self) -> list[str]:
        """The names of the CSVs that would be newly installed, sorted."""
        return sorted(choice.entry.name for choice in self.choices)

    @property
    def explanation(self) -> list[str]:
        """The answer in plain sentences."""
        if self.error:
            return [self.error]
        return [item.plainly() for item in self.conflict or self.choices]

    @property
    def message(self) -> str:
        """A failure in OLM's wording."""
        return self.error or f"constraints not satisfiable: {', '.join(map(str, self.conflict))}"


def resolve(
    namespace: str,
    sources: Sequence[Source],
    subscriptions: Sequence[Object],
    csvs: Sequence[Object] = (),
) -> Resolution:
    """Resolve a namespace's Subscriptions and CSVs against the catalogs that it can see.

    Where OLM leaves the order of competing Subscriptions to chance, they go by name.
    """
    try:
        problem = _Problem(namespace, sources, subscriptions, [c for c in csvs if not is_copy(c)])
    except ResolutionError as error:
        return Resolution(error=str(error))
    outcome = solve(len(problem.candidates), list(problem.constraints))
    if outcome.conflict:
        return Resolution(conflict=reasons.merged(problem.constraints[c] for c in outcome.conflict))
    choices, installed = [], {entry.name for entry in problem.installed.entries}
    for variable in outcome.selected:
        source, entry = problem.candidates[variable - 1]
        # An entry whose skipRange covers its own version is chosen as an upgrade of itself.
        if entry.name not in installed:
            wanting = tuple(name for name, fit in problem.subscribed.items() if variable in fit)
            choices.append(Choice(source, entry, problem.replaces.get(variable, ""), wanting))
    return Resolution(choices)


_Matches = tuple[list[int], list[reasons.Candidate]]


class _Problem:
    """Only bundles that something could need get a variable: n is `candidates[n - 1]`."""

    def __init__(
        self,
        namespace: str,
        sources: Sequence[Source],
        subscriptions: Sequence[Object],
        csvs: Sequence[Object],
    ) -> None:
        holders: dict[str, list[Object]] = defaultdict(list)
        for subscription in subscriptions:
            holders[installed_csv(subscription)].append(subscription)
        existing = (installed_entry(it, holders[name_of(it)]) for it in sorted(csvs, key=name_of))
        self.installed = Source(INSTALLED, namespace, existing)
        self.candidates: list[reasons.Candidate] = []
        self.constraints: dict[Constraint, reasons.Reason] = {}
        self.subscribed: dict[str, Sequence[int]] = {}
        """Each Subscription's variables."""
        self.replaces: dict[int, str] = {}
        self._sources = sorted(
            sources, key=lambda s: (-s.priority, s.namespace != namespace, s.name)
        )
        self._named_sources = {(s.namespace, s.name): s for s in reversed(self._sources)}
        self._variables: dict[Entry, int] = {}
        self._matches: dict[tuple[Requirement, Source], _Matches] = {}

        named = {entry.name: entry for entry in self.installed.entries}
        unclaimed = dict(named)
        for subscription in sorted(subscriptions, key=name_of):
            current = installed_csv(subscription)
            unclaimed.pop(current, None)
            self._subscribe(subscription, named.get(current))
        for entry in unclaimed.values():
            keep = Requires(None, [self._variable(self.installed, entry)])
            self.constraints[keep] = reasons.orphan(entry.name)
        # Expanding a candidate appends its dependencies, so this walks all that is reachable.
        for variable, candidate in enumerate(self.candidates, 1):
            self._expand(variable, candidate)
        self._add_uniqueness_constraints()

    def _variable(self, source: Source, entry: Entry) -> int:
        if entry not in self._variables:
            self.candidates.append(reasons.Candidate(source, entry))
            self._variables[entry] = len(self.candidates)
        return self._variables[entry]

    def _subscribe(self, subscription: Object, current: Entry | None) -> None:
        start = "" if current else str(dig(subscription, "spec", "startingCSV", default=""))
        source = self._named_sources.get(catalog(subscription))
        entries = source.packages.get(package(subscription), []) if source else []
        entries = [entry for entry in entries if channel(subscription) in ("", entry.channel)]
        entries = [entry for entry in entries if start in ("", entry.name)]
        if source is None or not entries:
            reason = reasons.missing_target(subscription, start, source)
            self.constraints[Requires(None, [])] = reason
            return
        if start:  # it may name a skipped entry, and the graph may be broken
            entries.sort(key=lambda entry: (not entry.in_default_channel, entry.channel))
        else:
            entries = source.ranked(entries)
        if current:
            entries = [it for it in entries if graph.edge(it, current.name, current.version)]
        variables = [self._variable(source, entry) for entry in entries]
        if current:
            staying = self._variable(self.installed, current)
            for upgrade in variables:
                self.replaces[upgrade] = current.name
                reason = reasons.upgrade(*self._candidates([upgrade, staying]))
                self.constraints[AtMostOne([upgrade, staying])] = reason
            variables.append(staying)
        self.subscribed[name_of(subscription)] = variables
        reason = reasons.subscribed(name_of(subscription), self._candidates(variables))
        self.constraints[Requires(None, variables)] = reason

    def _expand(self, variable: int, candidate: reasons.Candidate) -> None:
        if candidate.entry.values("olm.deprecated"):
            self.constraints[Requires(variable, [])] = reasons.deprecated(candidate)
        for requirement in requirements_of(candidate.entry):
            try:
                matches, candidates = self._matching(requirement, candidate.source)
            except ValueError as error:
                raise invalid_requirement(candidate.entry, error) from None
            reason = reasons.Depends(
                (candidate.entry.name,), requirement, candidates, self._sources
            )
            self.constraints[Requires(variable, matches)] = reason

    def _matching(self, requirement: Requirement, home: Source) -> _Matches:
        """What is installed comes first, then the dependent's own catalog, then the others."""
        key = requirement, home
        if key not in self._matches:
            variables = []
            for source in dict.fromkeys([self.installed, home, *self._sources]):
                fitting = filter(requirement.matches, requirement.shortlist(source))
                variables += [self._variable(source, entry) for entry in source.ranked(fitting)]
            self._matches[key] = variables, self._candidates(variables)
        return self._matches[key]

    def _add_uniqueness_constraints(self) -> None:
        providers: dict[str | Api, list[int]] = defaultdict(list)
        for variable, candidate in enumerate(self.candidates, 1):
            claims: list[str | Api] = [candidate.entry.package, *candidate.entry.apis]
            for claim in filter(None, claims):
                providers[claim].append(variable)
        for claim, variables in providers.items():
            packages = {self.candidates[variable - 1].entry.package for variable in variables}
            # An API that only one package provides is covered by that package's constraint.
            covered = isinstance(claim, Api) and len(packages) == 1 and "" not in packages
            if len(variables) > 1 and not covered:
                reason = reasons.exclusive(claim, self._candidates(variables))
                self.constraints[AtMostOne(variables)] = reason

    def _candidates(self, variables: Sequence[int]) -> list[reasons.Candidate]:
        return [self.candidates[variable - 1] for variable in variables]
