"""The steps, in order. To add one, write its function, and list it here and in `STEP_NAMES`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from olmkit.testing.context import Trial
from olmkit.testing.steps import (
    catalog,
    cluster,
    diff,
    examples,
    install,
    lint,
    run,
    uninstall,
    upgrade,
)


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    perform: Callable[[Trial], Awaitable[str]]
    """Says what it did. It may add to `trial.findings`, and raise `OlmkitError` or `Skip`."""
    needs: tuple[str, ...] = ()
    """Steps that must have passed."""
    follows: tuple[str, ...] = ()
    """Steps that must not have ended in an error."""


STEPS = (
    Step("lint", lint.lint),
    Step("diff", diff.diff),
    Step("catalog", catalog.catalog),
    Step("cluster", cluster.cluster, follows=("catalog",)),
    Step("olm", cluster.olm, needs=("cluster",)),
    Step("install", install.install, needs=("catalog", "cluster"), follows=("olm",)),
    Step("examples", examples.examples, needs=("install",)),
    Step("run", run.run, needs=("install",)),
    Step("upgrade", upgrade.upgrade, needs=("catalog", "cluster"), follows=("olm", "install")),
    Step("uninstall", uninstall.uninstall, needs=("cluster",), follows=("olm", "install")),
)
