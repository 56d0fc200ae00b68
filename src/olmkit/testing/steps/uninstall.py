"""`uninstall`: remove the operator as `olmkit cleanup --delete-crds` does, and look again."""

from collections.abc import Sequence

from olmkit.api.kinds import CSV, SUBSCRIPTION
from olmkit.findings import Finding, Severity
from olmkit.objects import ref
from olmkit.operators.v0.cleanup.remove import cleanup
from olmkit.testing.context import Skip, Trial


async def uninstall(trial: Trial) -> str:
    if trial.options.keep:
        raise Skip("--keep")
    if not trial.workspace:
        raise Skip("nothing was installed")
    removed = await trial.remove_operators()
    if left := await _leftovers(trial):
        severity: Severity = "warning" if _had_company(trial) else "error"
        message = f"objects outlived the removal of {trial.subject.package.name}"
        trial.findings.append(Finding("uninstall-leftovers", severity, message, evidence=left))
    if not trial.cluster.box:  # a sandbox is thrown away, and a namespace takes seconds to go
        workspace, trial.workspace = trial.workspace, None
        await workspace.close(trial.deadline)
    return f"{removed} objects removed"


async def _leftovers(trial: Trial) -> Sequence[str]:
    """On a sandbox, all that is new. Where others work too, only what is marked as ours."""
    if trial.baseline:
        return sorted(map(ref, await trial.baseline.leftovers()))
    where = trial.client, trial.subject.package.name, trial.namespace
    return (await cleanup(*where, deadline=trial.deadline, delete_crds=True, dry_run=True)).deleted


def _had_company(trial: Trial) -> bool:
    """Whether the operator's own code, or another operator, may have made them."""
    kinds = {document.value["kind"] for document in trial.inputs.prerequisites}
    return bool(trial.ran or kinds & {CSV.name, SUBSCRIPTION.name})
