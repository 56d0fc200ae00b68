"""What OLM would install in a namespace."""

from collections.abc import Sequence
from dataclasses import dataclass

from olmkit.api.keys import is_copy
from olmkit.objects import Object
from olmkit.resolver.v0 import reasons
from olmkit.resolver.v0.problem import Problem
from olmkit.resolver.v0.solver import solve
from olmkit.resolver.v0.sources import Entry, ResolutionError, Source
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
        why = (
            f"for Subscription {', '.join(self.subscriptions)}"
            if self.subscriptions
            else "as a dependency"
        )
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
        return (
            [self.error]
            if self.error
            else [item.plainly() for item in self.conflict or self.choices]
        )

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
        problem = Problem(namespace, sources, subscriptions, [c for c in csvs if not is_copy(c)])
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
            wanting = tuple(
                name for name, options in problem.subscribed.items() if variable in options
            )
            choices.append(Choice(source, entry, problem.replaces.get(variable, ""), wanting))
    return Resolution(choices)
