"""Tables that fit the terminal, or 80 columns in a pipe. No value is ever cut or split."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence

from olmkit.cli.printers.output import echo, style
from olmkit.findings.text import escape, wrap

_GAP = "  "
_LEAST_PROSE_WIDTH = 30


def table_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 80


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    heading, *lines = table_lines(header, rows, table_width())
    echo(style(heading, "bold"))
    for line in lines:
        echo(line)


def table_lines(header: Sequence[str], rows: Iterable[Sequence[object]], width: int) -> list[str]:
    """Put the most important columns first.

    A last column of prose is wrapped. Any other cell that does not fit goes on an indented line
    below its row, as `catalog: value`. An empty cell is shown as `-`.
    """
    cells = [[escape(cell or "-").replace("\t", " ") for cell in row] for row in rows]
    widths = _column_widths(header, cells, width)
    heading = _GAP.join(map(str.ljust, header, widths)).rstrip()
    return [heading, *(line for row in cells for line in _row_lines(header, row, widths, width))]


def _column_widths(header: Sequence[str], rows: list[list[str]], width: int) -> list[int]:
    """The widths of the leading columns that fit."""
    columns = [sorted(map(len, column)) for column in zip(header, *rows, strict=True)]
    widths = [lengths[-1] for lengths in columns]
    if sum(widths) + len(_GAP) * (len(widths) - 1) <= width:
        return widths
    # In a long table, a few long names push their own rows aside and do not widen the others.
    widths = [
        max(len(title), lengths[len(lengths) * 19 // 20])
        for title, lengths in zip(header, columns, strict=True)
    ]
    start = 0
    for index, lengths in enumerate(columns):
        needed = max(len(header[index]), lengths[len(lengths) // 2])
        if index == len(header) - 1 and any(" " in row[index] for row in rows):
            needed = min(needed, _LEAST_PROSE_WIDTH)
        if index and start + needed > width:
            return widths[:index]
        start += widths[index] + len(_GAP)
    return widths


def _row_lines(
    header: Sequence[str], row: list[str], widths: list[int], width: int
) -> Iterator[str]:
    lines, start = [""], 0
    below: list[str] = []
    for index, (title, cell) in enumerate(zip(header, row, strict=True)):
        lead = (lines[0] + _GAP).ljust(start) if index else ""
        is_prose = index == len(row) - 1 and width - len(lead) >= _LEAST_PROSE_WIDTH
        parts = wrap(cell, width - len(lead)) if is_prose else [cell]
        fits = index < len(widths) and all(len(lead + part) <= width for part in parts)
        if not index or (fits and not below):
            lines = [lead + "".join(parts[:1]), *(" " * len(lead) + part for part in parts[1:])]
            start += widths[index] + len(_GAP)
        elif cell != "-":
            below.append(f"{title.lower()}: {cell}")
    yield from lines
    while below:
        line = below.pop(0)
        while below and len(_GAP + line + _GAP + below[0]) <= width:
            line += _GAP + below.pop(0)
        yield from wrap(line, width, _GAP)
