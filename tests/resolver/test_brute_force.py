"""The resolver against exhaustive search, on small random problems."""

import itertools
import random

from olmkit.api.kinds import SUBSCRIPTION
from olmkit.resolver.v0.resolve import resolve
from olmkit.resolver.v0.solver import AtMostOne, Requires, solve
from olmkit.resolver.v0.sources import Entry, Source
from olmkit.semver import Version

PACKAGES, MAJORS, KINDS = "abcd", (3, 2, 1), "XY"


def holds(constraint, chosen):
    match constraint:
        case Requires(subject, candidates):
            return (subject is not None and subject not in chosen) or bool(chosen & {*candidates})
        case AtMostOne(variables):
            return len(chosen & {*variables}) <= 1


def has_solution(constraints, variables):
    subsets = (
        set(s)
        for size in range(len(variables) + 1)
        for s in itertools.combinations(variables, size)
    )
    return any(all(holds(c, chosen) for c in constraints) for chosen in subsets)


def test_a_selection_is_valid_and_a_conflict_is_minimal():
    dice, variables, conflicts = random.Random(1), range(1, 7), 0
    for _ in range(300):
        constraints = [
            *(Requires(None, dice.sample(variables, 2)) for _ in range(2)),
            *(
                Requires(dice.choice(variables), dice.sample(variables, dice.randint(0, 2)))
                for _ in range(5)
            ),
            *(AtMostOne(dice.sample(variables, 3)) for _ in range(2)),
            Requires(dice.choice(variables), []),
        ]
        outcome = solve(len(variables), constraints)
        if outcome.conflict:
            conflicts += 1
            assert not has_solution(outcome.conflict, variables)
            for fewer in itertools.combinations(outcome.conflict, len(outcome.conflict) - 1):
                assert has_solution(fewer, variables)
        else:
            assert all(holds(c, set(outcome.selected)) for c in constraints)
    assert 30 < conflicts < 270


def random_world(dice):
    """For each (package, major): the kinds that it provides, and what would meet each need."""
    bundles = list(itertools.product(PACKAGES, MAJORS))
    provides = {bundle: [kind for kind in KINDS if dice.random() < 0.2] for bundle in bundles}
    needs, entries = {}, []
    for package, major in bundles:
        properties = [
            {"type": "olm.gvk", "value": {"kind": kind}} for kind in provides[package, major]
        ]
        needs[package, major] = []
        for _ in range(dice.randint(0, 2)):
            other, limit, kind = dice.choice(PACKAGES), dice.choice(MAJORS), dice.choice(KINDS)
            if dice.random() < 0.7:
                value = {"packageName": other, "versionRange": f"<{limit}.0.0"}
                properties.append({"type": "olm.package.required", "value": value})
                fitting = [(other, older) for older in MAJORS if older < limit]
            else:
                properties.append({"type": "olm.gvk.required", "value": {"kind": kind}})
                fitting = [bundle for bundle in bundles if kind in provides[bundle]]
            needs[package, major].append(fitting)
        name, replaces = f"{package}{major}", f"{package}{major - 1}"
        entries.append(
            Entry(name, properties, Version(major, 0, 0), package, "stable", True, replaces)
        )
    return provides, needs, Source("catalog", "team", entries)


def best_by_brute_force(provides, needs, wanted):
    """List every valid set, then narrow the list by each preference in breadth-first order."""
    valid = []
    for majors in itertools.product((None, *MAJORS), repeat=len(PACKAGES)):
        chosen = {
            (package, major) for package, major in zip(PACKAGES, majors, strict=True) if major
        }
        kinds = [kind for bundle in chosen for kind in provides[bundle]]
        met = all(chosen.intersection(need) for bundle in chosen for need in needs[bundle])
        if (
            met
            and len(kinds) == len(set(kinds))
            and {package for package, _ in chosen} >= set(wanted)
        ):
            valid.append(chosen)
    if not valid:
        return None
    picked, queue = [], [[(package, major) for major in MAJORS] for package in sorted(wanted)]
    for options in queue:
        if not set(options) & set(picked):
            picked.append(next(o for o in options if any(o in chosen for chosen in valid)))
            valid = [chosen for chosen in valid if picked[-1] in chosen]
            queue += needs[picked[-1]]
    return sorted(f"{package}{major}" for package, major in picked)


def test_the_answer_is_the_most_preferred_valid_set():
    dice, unsatisfiable = random.Random(2), 0
    for _ in range(300):
        provides, needs, source = random_world(dice)
        wanted = dice.sample(PACKAGES, dice.randint(1, 3))
        subscriptions = [
            SUBSCRIPTION.new(
                name, spec={"name": name, "source": "catalog", "sourceNamespace": "team"}
            )
            for name in wanted
        ]
        answer = resolve("team", [source], subscriptions)
        assert (answer.install if answer.satisfiable else None) == best_by_brute_force(
            provides, needs, wanted
        )
        unsatisfiable += not answer.satisfiable
    assert 20 < unsatisfiable < 280
