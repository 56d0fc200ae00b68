"""What an operator brings and may do, what a new version changes, and a plan that waits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from olmkit.cli.printers.output import Styled, echo, join, print_findings, style, table_width
from olmkit.findings import abridged
from olmkit.findings.text import escape, wrap
from olmkit.inspection.dangers import listed_subjects
from olmkit.inspection.rights import BY_OLM, Permission, grouped
from olmkit.inspection.view import Inspection, Traits
from olmkit.objects import name_of

if TYPE_CHECKING:
    from olmkit.operators.v0.approval.review import Review

_LEAST_WIDTH = 100


class _Line(NamedTuple):
    text: str
    heading: str = ""


def print_reviews(reviews: Sequence["Review"]) -> None:
    """A plan that several of the packages share is printed once."""
    shown: set[str] = set()
    for review in reviews:
        if not review.plan:
            echo(f"No plan of {review.operator.package} waits for approval.")
        elif not shown.issuperset(review.csvs):
            shown.update(review.csvs)
            _print_plan(review)
    findings = {(it.id, it.message): it for review in reviews for it in review.findings}
    # The view has already listed each right that this warning quotes.
    print_findings(
        replace(it, evidence=()) if it.id == "permissions-added" else it for it in findings.values()
    )


def _print_plan(review: "Review") -> None:
    for inspection in review.inspections:
        print_inspection(inspection)
        echo()
    for name in sorted(set(review.csvs) - {it.csv for it in review.inspections}):
        echo(style(name, "bold"), "cannot be read, so what it may do is unknown.")
    echo(style(f"InstallPlan {name_of(review.plan or {})}", "bold"))
    gains = {line for finding in review.findings for line in finding.evidence}
    for change in review.changes:
        echo(f"  {change.action} {change.kind} {change.name}")
        for detail in (it for it in change.details if it not in gains):
            echo(f"    {detail}")


def print_inspection(inspection: Inspection) -> None:
    """With an installed version, `+` marks what is new and `-` what goes."""
    traits, removed = inspection.traits, inspection.removed
    _print_heading(inspection)
    print_findings(inspection.findings)
    is_alike = removed and not any(
        any(lines(it)) for lines in _SECTIONS.values() for it in (traits, removed)
    )
    if is_alike and not traits.dangers:
        echo("Its APIs, dependencies, images, rights, host access and webhooks stay the same.")
        return
    echo()
    title = style("New dangers" if removed else "Dangers", "warning" if traits.dangers else "bold")
    echo(join(title, "" if traits.dangers else ": none", separator=""))
    width = max((len(danger.kind) for danger in traits.dangers), default=0)
    for danger in traits.dangers:  # on one line each, for grep
        echo(" ", style(danger.kind.ljust(width + 1), "warning"), danger.message)
    echo()
    for name, lines in _SECTIONS.items():
        if removed:
            _print_section(
                name, [("+ ", list(lines(traits))), ("- ", list(lines(removed)))], "no change"
            )
        else:
            _print_section(name, [("", list(lines(traits)))], "none")
    if not removed:
        _print_section("Other objects", [("", list(_objects(inspection.objects)))], "none")


def _print_heading(inspection: Inspection) -> None:
    replaces = f"in place of {inspection.replaces}" if inspection.replaces else ""
    echo(style(inspection.csv, "bold"), replaces, f"(package {inspection.package})")
    watched = ", ".join(inspection.target_namespaces) or "all namespaces"
    where = f"On OLM {inspection.olm} in namespace {inspection.namespace}"
    echo(f"{where}, install mode {inspection.install_mode}: it watches {watched}.")
    others = [mode for mode in inspection.supported_modes if mode != inspection.install_mode]
    if others and inspection.olm == "v0" and not inspection.replaces:
        echo(f"It also supports {', '.join(others)}.")


def _print_section(title: str, sides: Sequence[tuple[str, list[_Line]]], if_empty: str) -> None:
    is_empty = not any(lines for _, lines in sides)
    echo(join(style(title, "bold"), f": {if_empty}" if is_empty else "", separator=""))
    signed = ((sign, line) for sign, lines in sides for line in lines)
    for heading, some in grouped(signed, lambda it: it[1].heading).items():
        if heading:
            _print_wrapped("  ", heading)
        for sign, line in some:
            _print_wrapped(("    " if heading else "  ") + sign, line.text)


def _print_wrapped(start: str, text: str) -> None:
    indent = " " * (len(start) + 4)
    first, *rest = wrap(escape(text), max(table_width(), _LEAST_WIDTH) - len(indent)) or [""]
    for line in (start + first, *(indent + part for part in rest)):
        echo(Styled(line))


def _apis(traits: Traits) -> Iterator[_Line]:
    for api in traits.apis:
        remarks = [*api.versions, *(["cluster-scoped"] if api.scope == "Cluster" else [])]
        remarks += ["served by the operator itself"] if api.type == "APIService" else []
        yield _Line(f"{api.kind}.{api.group} ({', '.join(remarks)})")


def _rights(traits: Traits) -> Iterator[_Line]:
    """Subjects that hold the same in the same place share a heading."""
    by_holder = grouped(traits.rights, lambda it: (it.subject, it.place))
    texts = {holder: tuple(_rules(held)) for holder, held in by_holder.items()}
    for (place, lines), holders in grouped(texts, lambda it: (it[1], texts[it])).items():
        subjects = listed_subjects([str(subject) for subject, _ in holders])
        yield from (_Line(text, f"{subjects}, {place}") for text in lines)


def _rules(held: Sequence[Permission]) -> Iterator[str]:
    """One line for each set of verbs."""
    for is_by_olm, remark in ((False, ""), (True, " (added by OLM)")):
        some = [it for it in held if it.effective and (it.source == BY_OLM) == is_by_olm]
        yield from (f"is bound to {it.role}{remark}" for it in some if it.role)
        by_verbs = grouped((it for it in some if it.verbs), lambda it: tuple(it.verbs))
        for verbs in sorted(by_verbs, key=lambda it: ("*" not in it, -len(it), it)):
            action = "every verb (*)" if "*" in verbs else " ".join(verbs)
            yield f"{action}: {_targets(by_verbs[verbs])}{remark}"
    idle = grouped((it for it in held if not it.effective), lambda it: tuple(it.verbs))
    for verbs, some in idle.items():
        yield f"no effect in a namespace: {' '.join(verbs)} on {_targets(some)}"


def _targets(permissions: Sequence[Permission]) -> str:
    """Such as `pods, secrets; deployments, statefulsets (apps)`."""
    things: dict[str, dict[str, list[str]]] = {}
    for it in permissions:
        for group in it.api_groups:
            for resource in it.resources:
                things.setdefault(group, {}).setdefault(resource, []).extend(it.resource_names)
    listed = {
        group: ", ".join(
            (resource or '""') + (f" named {' or '.join(dict.fromkeys(names))}" if names else "")
            for resource, names in sorted(resources.items())
        )
        for group, resources in sorted(things.items())
    }
    parts = []
    for text, groups in grouped(listed, listed.__getitem__).items():
        where = ", ".join({"": "core", "*": "every group"}.get(it, it) for it in groups)
        parts.append(text if groups == [""] and "*" not in text else f"{text} ({where})")
    if urls := [url for it in permissions for url in it.urls]:
        parts.append(f"the URL{'s' if urls[1:] else ''} {', '.join(urls)}")
    return "; ".join(parts)


def _webhooks(traits: Traits) -> Iterator[_Line]:
    for it in traits.webhooks:
        failure = "fails closed" if it.fails_closed else "fails open"
        yield _Line(f"{it.name} ({it.type}, {failure}): {it.describe(it.intercepts) or 'nothing'}")


def _objects(titles: Sequence[str]) -> Iterator[_Line]:
    for kind, some in grouped(titles, lambda it: it.partition(" ")[0]).items():
        yield _Line(f"{kind}: {', '.join(abridged(it.partition(' ')[2] for it in some))}")


_SECTIONS: dict[str, Callable[[Traits], Iterator[_Line]]] = {
    "APIs": _apis,
    "Dependencies": lambda traits: map(_Line, traits.dependencies),
    "Images": lambda traits: map(_Line, traits.images),
    "Rights": _rights,
    "Host access": lambda traits: (
        _Line(f"Deployment {it.deployment} {it.access}") for it in traits.host_access
    ),
    "Webhooks": _webhooks,
}
