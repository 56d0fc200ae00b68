"""What doctor makes of a pin, and of the marks that an interrupted command has left.

Waits use none of this. The command that waits may be the one that moves the pin or set the marks.
"""

from collections.abc import Iterable
from dataclasses import replace

from olmkit.api import csv as csvs
from olmkit.api import installplan, keys, pins
from olmkit.api import kinds as olm
from olmkit.diagnosis import remedies
from olmkit.diagnosis.cause import Cause, listing
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.operators import Operator
from olmkit.findings.remedy import Comment, Step, disabled, kubectl
from olmkit.objects import name_of, namespace_of

_UPGRADE_NOT_OFFERED = ("no-upgrade-edge", "dependency-unsatisfiable")


def accepted(cluster: Cluster, cause: Cause) -> Cause:
    """The cause as an info, if it holds up only operators that run where they are pinned."""
    if cause.id == "approval-pending":
        plan = cause.subject
        planned = cluster.installs_of(installplan.csv_names(plan), namespace_of(plan))
        waiting = [it for it in planned if not it.is_settled]
        if waiting and all(map(runs_pinned, waiting)):
            names = listing(f"{it.package} at {it.installed_csv}" for it in waiting)
            note = Comment("Nothing needs to be done. This shows what the upgrade would change:")
            return replace(
                cause,
                id="operator-pinned",
                severity="info",
                message=f"A pin keeps {names}. {cause.message}",
                remedy=[note, remedies.approve(waiting[0].subscription, "--dry-run")],
            )
        return replace(cause, remedy=[*cause.remedy, *_how_to_pin(waiting)])
    # Of the causes with these ids, only the fallbacks leave the namespace's resolution intact.
    if cause.id in _UPGRADE_NOT_OFFERED and cause.is_fallback:
        installs = [it for scope in cause.blocks for it in cluster.installs_in(scope)]
        if olm.SUBSCRIPTION.matches(cause.subject) and all(map(runs_pinned, installs)):
            message = f"{cause.message} That matters only once its pin is lifted."
            return replace(cause, severity="info", message=message)
    return cause


def with_unfinished(operators: Iterable[Operator], causes: list[Cause]) -> list[Cause]:
    """An unfinished rollback explains whatever else is wrong with that operator alone."""
    for operator in operators:
        if not (found := pins.unfinished(operator.top)):
            continue
        blocks = [operator.scope]
        if found.severity == "error":
            causes = [it for it in causes if set(it.blocks) != set(blocks)]
        message = f"{found.message[:1].upper()}{found.message[1:]}."
        steps = [Comment(it) if isinstance(it, str) else it for it in found.fix]
        own = Cause(found.id, operator.top, message, found.evidence, steps, blocks, found.severity)
        causes = [*causes, own]
    return causes


def _how_to_pin(waiting: list[Install]) -> list[Step]:
    """For a plan that waits on purpose, although nothing says so."""
    if not waiting or not all(it.is_manual and _runs(it) for it in waiting):
        return []
    unmarked = (it.subscription for it in waiting if not runs_pinned(it))
    marks = (disabled(kubectl("annotate", it, f"{keys.PINNED}=true")) for it in unmarked)
    return [Comment("Or, to stay at the installed version with no warning, pin it:"), *marks]


def runs_pinned(install: Install) -> bool:
    return pins.is_pinned(install.subscription) and _runs(install)


def _runs(install: Install) -> bool:
    csv = install.csv or {}
    return name_of(csv) == install.installed_csv and csvs.phase(csv) == "Succeeded"
