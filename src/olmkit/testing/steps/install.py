"""`install`: a fresh install, until the CSV has succeeded."""

from collections.abc import Collection, Sequence

from olmkit import events, sandbox
from olmkit.api import csv as csvs
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import wait
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, by_severity, has_errors, ignoring
from olmkit.findings.remedy import command
from olmkit.kube import readiness
from olmkit.kube.kinds import CRD
from olmkit.kube.watch import watching
from olmkit.objects import Object, dig, name_of, ref
from olmkit.operators import preflight
from olmkit.operators.locate import blaming
from olmkit.operators.v0 import install as operators
from olmkit.operators.v0 import state
from olmkit.operators.v0.groups import InstallMode
from olmkit.operators.v0.install import InstallSpec
from olmkit.testing.advice import for_the_author
from olmkit.testing.context import Trial
from olmkit.testing.modes import best_mode, parse_mode
from olmkit.testing.targets.baseline import Baseline
from olmkit.testing.targets.earlier_runs import clear_earlier_tests
from olmkit.testing.targets.namespace import Workspace


async def install(trial: Trial) -> str:
    mode = await prepare(trial, [trial.offer])
    trial.findings += await deploy(trial, trial.offer)
    return f"{trial.offer.bundle.name}, {mode.type}"


async def prepare(trial: Trial, offers: Sequence[InstallSpec]) -> InstallMode:
    """A workspace with no operator in it, in which the offers can be installed in turn."""
    if workspace := trial.workspace:
        await trial.remove_operators()
        await _refuse_foreign_crds(trial, workspace, offers)
    else:
        workspace = await _open_workspace(trial, offers)
    await workspace.provide(trial.inputs.prerequisites, trial.deadline)
    bundles = [bundle for offer in offers for bundle in (offer.bundle, *offer.sources)]
    supported = [csvs.supported_modes(bundle.csv) for bundle in bundles]
    mode = parse_mode(trial.install_mode or best_mode(supported), workspace.namespace)
    trial.targets = mode.targets(workspace.namespace)
    await workspace.watch(trial.targets, trial.deadline)
    return mode


async def deploy(trial: Trial, offer: InstallSpec) -> Sequence[Finding]:
    """Publish the offer's catalog, and follow OLM to its bundle: from nothing, or by an edge.

    It raises unless the operator and its dependencies run, or could run on a real cluster.
    """
    ignore, bundles = trial.options.ignore, [offer.bundle, *offer.sources]
    is_simulated, where = trial.cluster.pods == "simulated", (trial.client, trial.namespace)
    if is_simulated:
        _require_pods(offer, await sandbox.missing_accounts(*where, bundles), ignore)
    trial.has_operators = True
    try:
        outcome = await operators.install(
            trial.client, offer, trial.namespace, deadline=trial.deadline, ignore=ignore
        )
        with blaming(bundles):
            await _wait_for_dependencies(trial, offer)
    except OlmkitError as error:
        obstacles = trial.obstacles[offer.bundle.name]
        doomed = None if trial.options.keep else trial.namespace
        error.findings = tuple(for_the_author(it, doomed, obstacles) for it in error.findings)
        raise
    # In a namespace of the trial's own, the others are the package's dependencies.
    findings = [it for it in outcome.findings if it.id != "plan-holds-other-operators"]
    if is_simulated:
        findings += _require_pods(offer, await sandbox.missing_inputs(*where, bundles), ignore)
    return findings


def _require_pods(
    offer: InstallSpec, missing: Sequence[Finding], ignore: Collection[str]
) -> list[Finding]:
    findings = by_severity(ignoring(missing, ignore))
    if has_errors(findings):
        raise OlmkitError(f"{offer.bundle.name} needs a pod that cannot start", findings=findings)
    return findings


async def _wait_for_dependencies(trial: Trial, offer: InstallSpec) -> None:
    """An operator's CSV succeeds as soon as their CRDs exist, whether or not they run."""
    namespace = trial.namespace
    packages = [it for it in offer.catalog.packages.values() if it.name != offer.bundle.package]
    if not packages:
        return
    with events.task("Wait for the dependencies") as task:
        async with watching(trial.client, *state.selections(namespace)) as view:

            def pending() -> str | None:
                for package in packages:
                    operator = state.Operator.seen_in(view, package.name, namespace)
                    plans = (plan for name in package.bundles for plan in operator.plans_with(name))
                    if not operator.csvs and any(dig(it, "spec", "approved") for it in plans):
                        return f"{package.name} has no CSV yet"
                    for csv in operator.csvs:
                        if awaited := readiness.pending(csv):
                            return f"CSV {name_of(csv)} {awaited}"
                return None

            scope, deadline = Scope(namespace), trial.deadline
            await wait(trial.client, view, pending, scope=scope, deadline=deadline, task=task)


async def _open_workspace(trial: Trial, offers: Sequence[InstallSpec]) -> Workspace:
    """On a named cluster, every check comes before the test's first object."""
    client, options = trial.client, trial.options
    if not trial.cluster.box:
        await clear_earlier_tests(trial)
    workspace = await Workspace.choose(client, trial.subject.package.name, options)
    await _refuse_foreign_crds(trial, workspace, offers)
    for offer in () if trial.cluster.box else offers:
        with blaming(bundles := [offer.bundle, *offer.sources]):  # the install repeats warnings
            await preflight.check(client, bundles, workspace.namespace, ignore=options.ignore)
    trial.workspace = workspace
    await workspace.save()
    if trial.cluster.box:
        is_new = not workspace.borrowed
        trial.baseline = await Baseline.take(client, workspace.namespace, is_new=is_new)
    return workspace


async def _refuse_foreign_crds(
    trial: Trial, workspace: Workspace, offers: Sequence[InstallSpec]
) -> None:
    if trial.cluster.box:
        return
    packages = (package for offer in offers for package in offer.catalog.packages.values())
    objects = (
        obj for package in packages for it in package.bundles.values() for obj in it.objects()
    )
    names = {name_of(obj) for obj in objects if obj["kind"] == CRD.name}
    if foreign := await workspace.foreign_crds(sorted(names)):
        trial.findings += preflight.enforce([_not_ours(foreign)], trial.options.ignore)


def _not_ours(crds: Sequence[Object]) -> Finding:
    delete = command("kubectl", "delete", "crd", *map(name_of, crds))
    return Finding(
        "crd-already-exists",
        "error",
        f"the cluster already has {', '.join(map(name_of, crds))}, which this test would overwrite",
        object=ref(crds[0]),
        fix=["Use another cluster, or a sandbox. If its resources can all be lost:", delete],
    )
