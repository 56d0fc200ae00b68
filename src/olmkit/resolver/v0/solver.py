"""The most preferred selection that meets some constraints, or a minimal conflict among them.

It knows nothing of OLM. Variables are positive integers.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from pysat.solvers import Solver


@dataclass(frozen=True, slots=True, eq=False)
class Requires:
    """If `subject` is selected, or is None, so is one of `candidates`: the earliest possible."""

    subject: int | None
    candidates: Sequence[int]


@dataclass(frozen=True, slots=True, eq=False)
class AtMostOne:
    variables: Sequence[int]


Constraint = Requires | AtMostOne


@dataclass(frozen=True, slots=True)
class Outcome:
    selected: list[int]
    conflict: list[Constraint]
    """Empty if there is a selection. Without any one of these, the rest can be met."""


def solve(variables: int, constraints: Sequence[Constraint]) -> Outcome:
    """The same input always gives the same outcome."""
    fresh = count(variables + 1)
    # Each constraint holds only while its switch is on, which lets a conflict be traced to it.
    switches = {next(fresh): constraint for constraint in constraints}
    with Solver(name="minisat22") as sat:
        for switch, constraint in switches.items():
            for clause in _clauses(constraint, fresh):
                sat.add_clause([-switch, *clause])
        if not sat.solve(assumptions=list(switches)):
            return Outcome([], [switches[switch] for switch in _minimal_core(sat)])
        for switch in switches:
            sat.add_clause([switch])
        return Outcome(_preferred(sat, constraints), [])


def _clauses(constraint: Constraint, fresh: Iterator[int]) -> Iterator[list[int]]:
    match constraint:
        case Requires(subject, candidates):
            yield [*candidates] if subject is None else [-subject, *candidates]
        case AtMostOne(variables):
            # A ladder, where pairs would grow with the square: `rung` means "one so far".
            rung = None
            for variable in variables:
                previous, rung = rung, next(fresh)
                yield [-variable, rung]
                if previous:
                    yield [-previous, rung]
                    yield [-previous, -variable]


def _preferred(sat: Solver, constraints: Sequence[Constraint]) -> list[int]:
    """Settle the choices breadth-first, each on its first candidate that leaves a solution.

    Only what some choice needs is selected, so nothing in the result is spare.
    """
    choices: dict[int | None, list[Sequence[int]]] = defaultdict(list)
    for constraint in constraints:
        if isinstance(constraint, Requires):
            choices[constraint.subject].append(constraint.candidates)
    selected: dict[int, None] = {}
    queue = deque(choices[None])
    while queue:
        candidates = queue.popleft()
        if selected.keys().isdisjoint(candidates):
            chosen = next(option for option in candidates if sat.solve(assumptions=[option]))
            sat.add_clause([chosen])
            selected[chosen] = None
            queue += choices[chosen]
    return list(selected)


def _minimal_core(sat: Solver) -> list[int]:
    """Shrink the solver's last conflict, trying without the latest constraints first."""
    needed: list[int] = []
    suspects = sorted(sat.get_core())
    while suspects:
        suspect = suspects.pop()
        if sat.solve(assumptions=needed + suspects):
            needed.append(suspect)
        else:
            core = set(sat.get_core())
            suspects = [switch for switch in suspects if switch in core]
    return sorted(needed)
