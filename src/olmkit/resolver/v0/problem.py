"""One namespace's Subscriptions, CSVs and catalogs, as constraints for the solver."""

from collections import defaultdict
from collections.abc import Sequence

from olmkit.api import graph
from olmkit.api.csv import Api
from olmkit.api.subscription import installed_csv
from olmkit.objects import Object, name_of
from olmkit.resolver.v0 import reasons
from olmkit.resolver.v0.requirements import Requirement, requirements_of
from olmkit.resolver.v0.solver import AtMostOne, Constraint, Forbids, Requires
from olmkit.resolver.v0.sources import INSTALLED, Entry, Source, installed_entry

_Matches = tuple[list[int], list[reasons.Candidate]]


class Problem:
    """Only bundles that something could need get a variable: n is `candidates[n - 1]`."""

    def __init__(
        self,
        namespace: str,
        sources: Sequence[Source],
        subscriptions: Sequence[Object],
        csvs: Sequence[Object],
    ) -> None:
        existing = (installed_entry(csv, subscriptions) for csv in sorted(csvs, key=name_of))
        self.installed = Source(INSTALLED, namespace, existing)
        self.candidates: list[reasons.Candidate] = []
        self.constraints: dict[Constraint, reasons.Reason] = {}
        self.subscribed: dict[str, Sequence[int]] = {}
        """Each Subscription's variables."""
        self.replaces: dict[int, str] = {}
        self._sources = sorted(
            sources, key=lambda s: (-s.priority, s.namespace != namespace, s.name)
        )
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
            self.constraints[keep] = reasons.Orphan(entry.name)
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
        name = name_of(subscription)
        target = reasons.Target.of(subscription, installed=current is not None)
        source = next((s for s in self._sources if (s.name, s.namespace) == target.catalog), None)
        entries = source.packages.get(target.package, []) if source else []
        entries = [entry for entry in entries if target.channel in ("", entry.channel)]
        entries = [entry for entry in entries if target.starting_csv in ("", entry.name)]
        if source is None or not entries:
            self.constraints[Requires(None, [])] = reasons.MissingTarget(name, target, source)
            return
        if target.starting_csv:  # it may name a skipped entry, and the graph may be broken
            entries.sort(key=lambda entry: (not entry.in_default_channel, entry.channel))
        else:
            entries = source.ranked(entries)
        entries = [
            entry
            for entry in entries
            if current is None or graph.edge(entry, current.name, current.version)
        ]
        variables = [self._variable(source, entry) for entry in entries]
        if current:
            staying = self._variable(self.installed, current)
            for upgrade in variables:
                self.replaces[upgrade] = current.name
                reason = reasons.Upgrade(self.candidates[upgrade - 1], self.candidates[staying - 1])
                self.constraints[AtMostOne([upgrade, staying])] = reason
            variables.append(staying)
        self.subscribed[name] = variables
        self.constraints[Requires(None, variables)] = reasons.Subscribed(
            name, self._candidates(variables)
        )

    def _expand(self, variable: int, candidate: reasons.Candidate) -> None:
        if candidate.entry.values("olm.deprecated"):
            self.constraints[Forbids(variable)] = reasons.Deprecated(candidate)
        for requirement in requirements_of(candidate.entry):
            matches, candidates = self._matching(requirement, candidate.source)
            reason = reasons.Depends(
                (candidate.entry.name,), requirement, candidates, self._sources
            )
            self.constraints[Requires(variable, matches)] = reason

    def _matching(self, requirement: Requirement, home: Source) -> _Matches:
        """What is installed comes first, then the dependent's own catalog, then the others."""
        key = requirement, home
        if key not in self._matches:
            variables = [
                self._variable(source, entry)
                for source in dict.fromkeys([self.installed, home, *self._sources])
                for entry in source.ranked(
                    filter(requirement.matches, requirement.shortlist(source))
                )
            ]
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
                self.constraints[AtMostOne(variables)] = reasons.Exclusive(
                    claim, self._candidates(variables)
                )

    def _candidates(self, variables: Sequence[int]) -> list[reasons.Candidate]:
        return [self.candidates[variable - 1] for variable in variables]
