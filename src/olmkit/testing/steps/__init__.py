"""The steps, in order. To add one, write its function, and list it here and in `STEP_NAMES`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from olmkit.testing.context import StepContext, StepOutput
from olmkit.testing.options import Options
from olmkit.testing.steps import check, examples, install, lint, run, upgrade


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    perform: Callable[[StepContext], Awaitable[StepOutput]]
    needs: tuple[str, ...] = ()
    """Steps that must have passed. Their artifacts are in the context."""
    follows: tuple[str, ...] = ()
    """Steps that must not have ended in an error."""
    is_listed: Callable[[Options], object] = lambda _: True
    """Whether a test with these options has the step at all."""


STEPS = (
    Step("lint", lint.lint),
    Step("diff", lint.diff),
    Step("catalog", install.catalog),
    Step("cluster", install.cluster, follows=("catalog",)),
    Step("olm", install.olm, needs=("cluster",)),
    Step("install", install.install, needs=("catalog", "cluster"), follows=("olm",)),
    Step("examples", examples.examples, needs=("install",)),
    Step("run", run.run, needs=("install",), is_listed=lambda it: it.has_run_step),
    Step("check", check.check, needs=("install",), follows=("run",), is_listed=lambda it: it.check),
    Step("upgrade", upgrade.upgrade, needs=("catalog", "cluster"), follows=("olm", "install")),
    Step("uninstall", install.uninstall, needs=("cluster",), follows=("olm", "install")),
)
