"""`olmkit explain`."""

import shutil
import textwrap
from dataclasses import asdict
from difflib import get_close_matches

import click

from olmkit.cli import output
from olmkit.cli.options import examples, output_option
from olmkit.errors import InputError
from olmkit.ids import Explanation, explanations

_PAGE_HEADING = """\
# Finding ids

Every finding has one of these ids, and an id keeps its meaning from release to release.
`olmkit explain ID` prints its entry.

<!-- Made from src/olmkit/ids by `olmkit explain -o markdown > docs/findings.md`. -->
"""


@click.command(epilog=examples("olmkit explain no-upgrade-edge", "olmkit explain"))
@click.argument(
    "id_",
    metavar="[ID]",
    required=False,
    shell_complete=lambda _, __, start: [id_ for id_ in explanations() if id_.startswith(start)],
)
@output_option("markdown")
def explain(id_: str | None, output_format: str) -> None:
    """Describe a finding id, or list them all."""
    known = explanations()
    if id_ is not None and id_ not in known:
        close = get_close_matches(id_, known, n=3) or [name for name in known if id_ in name][:3]
        hint = f"did you mean {' or '.join(close)}?" if close else "`olmkit explain` lists them"
        raise InputError(f"there is no finding id {id_!r}; {hint}")
    chosen = [known[id_]] if id_ else list(known.values())
    if output_format == "json":
        output.print_json(asdict(chosen[0]) if id_ else {"ids": list(map(asdict, chosen))})
    elif output_format == "markdown":
        output.echo(_section(chosen[0]) if id_ else _page(chosen))
    elif id_:
        _print_entry(chosen[0])
    else:
        output.print_table(("ID", "MEANING"), ((entry.id, entry.summary) for entry in chosen))


def _print_entry(entry: Explanation) -> None:
    width = min(shutil.get_terminal_size().columns, 100)
    output.echo(f"{output.style(entry.id, 'bold')}: {entry.summary}")
    for paragraph in (entry.detail, f"Remedy: {entry.remedy}"):
        output.echo()
        output.echo(textwrap.fill(paragraph, width, break_long_words=False, break_on_hyphens=False))


def _page(entries: list[Explanation]) -> str:
    rows = (f"| [`{e.id}`](#{e.id}) | {e.summary.replace('|', '&#124;')} |" for e in entries)
    table = "\n".join(("| Id | Meaning |", "|---|---|", *rows))
    return "\n\n".join((_PAGE_HEADING.rstrip(), table, *map(_section, entries)))


def _section(entry: Explanation) -> str:
    detail, remedy = entry.detail.strip(), entry.remedy.strip()
    return f"## {entry.id}\n\n{entry.summary} {detail}\n\n**Remedy.** {remedy}"
