"""The results of the commands that install, list, approve and remove operators."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from olmkit.cli.printers.output import count, echo, print_findings, print_table, style
from olmkit.objects import Object

if TYPE_CHECKING:
    from olmkit.operators.declaration import Declaration
    from olmkit.operators.listing import Available, Installed
    from olmkit.operators.outcome import Outcome, Removal
    from olmkit.resolver.v0.resolve import Resolution
    from olmkit.resolver.v1.resolve import Resolution as V1Resolution


def print_outcome(outcome: "Outcome") -> None:
    print_findings(outcome.findings)
    print_verdict(outcome)


def print_verdict(outcome: "Outcome") -> None:
    if outcome.previous:
        verdict = f"replaced {outcome.previous}"
    else:
        verdict = "is installed" if outcome.changed else "was already installed"
    echo(style(outcome.csv, "good"), f"{verdict} in namespace {outcome.namespace}")


def print_available(packages: Sequence["Available"]) -> None:
    if not packages:
        echo("No packages.", err=True)
        return
    rows = ((it.package, it.version, it.catalog, ", ".join(it.channels)) for it in packages)
    print_table(("PACKAGE", "VERSION", "CATALOG", "CHANNELS"), rows)
    for it in packages:
        for notice in it.deprecations:
            echo(f"{it.catalog}/{it.package}: {notice}")


def print_installed(operators: Sequence["Installed"]) -> None:
    if not operators:
        echo("No operators.", err=True)
        return
    rows = [
        {
            "NAMESPACE": it.namespace,
            "PACKAGE": it.package,
            "VERSION": it.version,
            "HEALTH": "healthy" if it.healthy else "unhealthy",
            "UPGRADE": it.upgrade,
            "APPROVAL": "pinned" if it.pinned else it.approval,
            "CHANNEL": it.channel,
            "CATALOG": it.catalog,
        }
        | ({"OLM": it.olm} if any(one.olm == "v1" for one in operators) else {})
        for it in operators
    ]
    print_table(list(rows[0]), (list(row.values()) for row in rows))
    for it in operators:
        for remark in filter(None, (it.problem, *it.deprecations)):
            echo(f"{it.namespace}/{it.package}: {remark}")


def print_declaration(declaration: "Declaration") -> None:
    """Only YAML goes to stdout. It repeats each finding's message, for whoever applies it later."""
    print_findings(declaration.findings, err=True)
    if not declaration.objects and not declaration.findings:
        echo("No operators.", err=True)
    print_yaml(declaration.objects, [f"Note: {it.message}." for it in declaration.findings])


def print_yaml(objects: Iterable[Object], comments: Iterable[str]) -> None:
    from olmkit import yamlio

    for comment in comments:
        echo("#", comment)
    click.echo(yamlio.dump_all(objects).encode(), nl=False)


def print_removal(removal: "Removal") -> None:
    verb, copies = "would delete" if removal.dry_run else "deleted", set(removal.copies)
    for name in (it for it in removal.deleted if it not in copies):
        echo(verb, name)
    if copies:
        echo(verb, f"{count(len(copies), 'copied CSV')} in other namespaces")
    for kept in removal.kept:
        echo(style("kept", "info"), f"{kept.object}: {kept.reason}")


def print_v1_resolution(answer: "V1Resolution") -> None:
    if not answer.satisfiable:
        echo(style("OLM v1 would give up:", "error"))
    elif answer.install:
        echo(style(f"OLM v1 would install {answer.bundle}:", "good"))
    else:
        echo(style("OLM v1 would change nothing.", "good"))
    for sentence in answer.explanation:
        echo(f"  {sentence}")


def print_resolution(answer: "Resolution") -> None:
    if not answer.satisfiable:
        echo(style("OLM would give up:" if answer.error else "These cannot all hold:", "error"))
    elif answer.install:
        echo(style(f"OLM would install {count(len(answer.install), 'CSV')}:", "good"))
    else:
        echo(style("OLM would change nothing.", "good"))
    for sentence in answer.explanation:
        echo(f"  {sentence}")
