"""What earlier tests of a package left on a named cluster."""

from collections.abc import Iterator, Sequence

from olmkit import events
from olmkit.api.kinds import OPERATOR_GROUP
from olmkit.findings import Finding
from olmkit.findings.remedy import Command, Comment, command, kubectl
from olmkit.kube.kinds import NAMESPACE
from olmkit.objects import group_of, name_of, namespace_of, ref
from olmkit.operators import preflight
from olmkit.testing.context import Trial
from olmkit.testing.targets.namespace import GROUP, LABEL, RECORD, Workspace


async def clear_earlier_tests(trial: Trial) -> None:
    """Remove the tests that died, and refuse to go on beside one that was kept.

    The caller holds the Lease that every live test holds, so one that was not kept has died.
    """
    package, options = trial.subject.package.name, trial.options
    doomed, refusals = [], []
    for workspace in await Workspace.recorded(trial.client, package, options.ignore):
        if workspace.kept is not False:
            packages = await workspace.installed_packages()
            if not packages and workspace.namespace != options.namespace:
                continue  # its operator has been removed, and the rest is not in the way
            refusals.append(_kept(workspace, packages))
        doomed.append(workspace)
    trial.findings += preflight.enforce(refusals, options.ignore)
    for workspace in doomed:
        fate = "left" if workspace.kept is False else "kept"
        events.note(f"Clearing namespace {workspace.namespace}, {fate} by a test of {package}")
        await workspace.remove_operators(trial.deadline)
        await workspace.close(trial.deadline)


def _kept(workspace: Workspace, packages: Sequence[str]) -> Finding:
    state = "was kept" if workspace.kept else "may have been kept, or may still be running"
    warning = "To remove it, with its CRDs and their resources in every namespace:"
    return Finding(
        "earlier-test-kept",
        "error",
        f"an earlier test of {workspace.package} in namespace {workspace.namespace} {state}",
        object=ref(NAMESPACE.new(workspace.namespace)),
        fix=[
            Comment(warning),
            *_removal(workspace, packages),
            Comment("Or let this test remove it, with --ignore earlier-test-kept."),
        ],
    )


def _removal(workspace: Workspace, packages: Sequence[str]) -> Iterator[Command]:
    name = workspace.namespace
    for package in packages:
        yield command("olmkit cleanup", package, "-n", name, "--delete-crds")
    group = [OPERATOR_GROUP.new(GROUP, name)] if workspace.borrowed else []
    for obj in (*group, *reversed(workspace.made)):
        resource = f"{obj['kind'].lower()}.{group_of(obj['apiVersion'])}".rstrip(".")
        where = ["-n", namespace_of(obj)] if namespace_of(obj) else []
        yield command(
            "kubectl", "delete", "--ignore-not-found", f"{resource}/{name_of(obj)}", *where
        )
    if workspace.borrowed:
        yield kubectl("label", NAMESPACE.new(name), f"{LABEL}-")
        yield kubectl("annotate", NAMESPACE.new(name), f"{RECORD}-")
    else:
        yield kubectl("delete --ignore-not-found", NAMESPACE.new(name))
