"""The live view of running tasks. Only a terminal pays for importing it."""

from rich.console import Console
from rich.filesize import decimal
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from olmkit import events
from olmkit.findings.text import escape, escape_ci_commands


class LiveView:
    """Running tasks stay at the bottom; finished ones and notes scroll away above them."""

    def __init__(self) -> None:
        self._tasks: list[events.Task] = []
        self._spinner = Spinner("dots", style="cyan")
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(
            console=self._console,
            get_renderable=self._render,
            refresh_per_second=8,
            transient=True,
            redirect_stdout=False,
        )

    def close(self) -> None:
        self._live.stop()

    def show(self, event: events.Event) -> None:
        match event:
            case events.Started(task):
                self._tasks.append(task)
                self._live.start()
            case events.Finished(task, ok, seconds):
                self._tasks.remove(task)
                if not self._tasks:
                    self._live.stop()  # so that results can be printed between tasks
                mark = ("✓ ", "green") if ok else ("✗ ", "red")
                self._print(mark, _line(task.title), (f" {seconds:.1f}s", "dim"))
            case events.Noted(text):
                self._print(_line(text))
            case events.Suspected(finding):
                self._print((f"! {finding.id}: ", "yellow"), _line(finding.message))

    def _print(self, *parts: str | tuple[str, str]) -> None:
        self._console.print(Text.assemble(*parts), soft_wrap=True)

    def _render(self) -> Table:
        rows = Table.grid()
        for task in list(self._tasks):
            row = Table.grid(padding=(0, 1))
            title = Text(_line(task.title), no_wrap=True)
            if task.total:
                size = decimal if task.unit == "bytes" else str
                amount = Text(f"{size(task.done)}/{size(task.total)}", "dim", no_wrap=True)
                row.add_row(self._spinner, title, ProgressBar(task.total, task.done, 20), amount)
            else:
                row.add_row(self._spinner, title)
            rows.add_row(row)
            if task.detail:
                detail = f"  {_line(task.detail)}"
                rows.add_row(Text(detail, "dim", no_wrap=True, overflow="ellipsis"))
        return rows


def _line(text: str) -> str:
    return escape_ci_commands(escape(text))
