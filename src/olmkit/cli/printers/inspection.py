"""What an operator brings and may do, or what a new version changes in that."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from olmkit.cli.printers.output import Styled, echo, join, print_findings, style, table_width
from olmkit.findings import abridged
from olmkit.findings.text import escape, wrap

if TYPE_CHECKING:
    from olmkit.inspection.rights import Permission
    from olmkit.inspection.view import Inspection, Traits

_LEAST_WIDTH = 100


class _Line(NamedTuple):
    text: str
    depth: int = 0
    is_heading: bool = False


def print_inspection(inspection: "Inspection") -> None:
    """With an installed version, `+` marks what is new and `-` what goes."""
    traits, removed = inspection.traits, inspection.removed
    _print_heading(inspection)
    print_findings(inspection.findings)
    if removed and not any(
        any(lines(it)) for lines in _SECTIONS.values() for it in (traits, removed)
    ):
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


def _print_heading(inspection: "Inspection") -> None:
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
    width = max(table_width(), _LEAST_WIDTH)
    for sign, lines in sides:
        for line in lines:
            start = "  " * (line.depth + 1) + ("" if line.is_heading else sign)
            parts = wrap(escape(line.text), width - len(start) - 4) or [""]
            for index, part in enumerate(parts):
                echo(Styled((" " * (len(start) + 4) if index else start) + part))


def _apis(traits: "Traits") -> Iterator[_Line]:
    for api in traits.apis:
        remarks = [*api.versions, *(["cluster-scoped"] if api.scope == "Cluster" else [])]
        remarks += ["served by the operator itself"] if api.type == "APIService" else []
        yield _Line(f"{api.kind}.{api.group} ({', '.join(remarks)})")


def _rights(traits: "Traits") -> Iterator[_Line]:
    from olmkit.inspection.rights import BY_OLM, grouped

    for (subject, place), held in grouped(traits.rights, lambda it: (it.subject, it.place)).items():
        yield _Line(f"{subject}, {place}", is_heading=True)
        effective = [it for it in held if it.effective]
        for is_by_olm in (False, True):
            some = [it for it in effective if (it.source == BY_OLM) == is_by_olm]
            remark = " (added by OLM)" if is_by_olm else ""
            yield from (_Line(f"is bound to {it.role}{remark}", 1) for it in some if it.role)
            by_verbs = grouped((it for it in some if it.verbs), lambda it: tuple(it.verbs))
            for verbs in sorted(by_verbs, key=lambda it: ("*" not in it, -len(it), it)):
                action = "every verb (*)" if "*" in verbs else " ".join(verbs)
                yield _Line(f"{action}: {_targets(by_verbs[verbs])}{remark}", 1)
        if idle := [it for it in held if not it.effective]:
            yield _Line(f"without effect, as they need a cluster-wide rule: {_targets(idle)}", 1)


def _targets(permissions: Sequence["Permission"]) -> str:
    """Such as `pods, secrets; deployments, statefulsets (apps)`."""
    things: dict[str, dict[str, list[str]]] = {}
    for it in permissions:
        for group in it.api_groups:
            for resource in it.resources:
                things.setdefault(group, {}).setdefault(resource, []).extend(it.resource_names)
    parts = []
    for group, resources in sorted(things.items()):
        listed = ", ".join(
            (resource or '""') + (f" named {' or '.join(dict.fromkeys(names))}" if names else "")
            for resource, names in sorted(resources.items())
        )
        where = {"": " (core)" if "*" in resources else "", "*": " (every group)"}
        parts.append(listed + where.get(group, f" ({group})"))
    parts += (f"the URL {url}" for it in permissions for url in it.urls)
    return "; ".join(parts)


def _webhooks(traits: "Traits") -> Iterator[_Line]:
    for it in traits.webhooks:
        failure = "fails closed" if it.fails_closed else "fails open"
        yield _Line(f"{it.name} ({it.type}, {failure}): {it.describe(it.intercepts) or 'nothing'}")


def _objects(titles: Sequence[str]) -> Iterator[_Line]:
    from olmkit.inspection.rights import grouped

    for kind, some in grouped(titles, lambda it: it.partition(" ")[0]).items():
        yield _Line(f"{kind}: {', '.join(abridged(it.partition(' ')[2] for it in some))}")


_SECTIONS: dict[str, Callable[["Traits"], Iterator[_Line]]] = {
    "APIs": _apis,
    "Dependencies": lambda traits: map(_Line, traits.dependencies),
    "Images": lambda traits: map(_Line, traits.images),
    "Rights": _rights,
    "Host access": lambda traits: (
        _Line(f"Deployment {it.deployment} {it.access}") for it in traits.host_access
    ),
    "Webhooks": _webhooks,
}
