"""`uninstall`: remove the operator as `olmkit cleanup --delete-crds` does, and look again."""

from olmkit.findings import Finding
from olmkit.operators.cleanup import cleanup
from olmkit.pipeline.trial import Skip, Trial


async def uninstall(trial: Trial) -> str:
    if trial.options.keep:
        raise Skip("--keep")
    if not trial.workspace:
        raise Skip("nothing was installed")
    package = trial.subject.package.name
    removed = await trial.remove_operators()
    left = await cleanup(
        trial.client,
        package,
        trial.namespace,
        deadline=trial.deadline,
        delete_crds=True,
        dry_run=True,
    )
    if left.deleted:
        message = f"objects of {package} outlived its removal"
        trial.findings.append(
            Finding("uninstall-leftovers", "error", message, evidence=left.deleted)
        )
    if not trial.cluster.box:  # a sandbox is thrown away, and a namespace takes seconds to go
        workspace, trial.workspace = trial.workspace, None
        await workspace.close(trial.deadline)
    return f"{removed} objects removed"
