"""`install`: a fresh install, until the CSV has succeeded."""

import shlex
from collections.abc import Sequence

from olmkit import events, sandbox
from olmkit.api import csv as csvs
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.kinds import CRD
from olmkit.objects import Object, name_of, ref
from olmkit.operators import install as operators
from olmkit.operators.groups import InstallMode
from olmkit.operators.install import Offer
from olmkit.pipeline.advice import for_the_author
from olmkit.pipeline.baseline import Baseline
from olmkit.pipeline.modes import best_mode, parse_mode
from olmkit.pipeline.trial import Trial
from olmkit.pipeline.workspace import Workspace


async def install(trial: Trial) -> str:
    mode = await prepare(trial, [trial.offer])
    trial.findings += await deploy(trial, trial.offer)
    if trial.cluster.box:
        trial.findings += await sandbox.missing_inputs(trial.client, trial.namespace)
    return f"{trial.offer.bundle.name}, {mode.type}"


async def prepare(trial: Trial, offers: Sequence[Offer]) -> InstallMode:
    """A workspace with no operator in it, in which the offers can be installed in turn."""
    workspace = trial.workspace or await _open_workspace(trial)
    await trial.remove_operators()
    if not trial.cluster.box:
        names = {name for offer in offers for name in _crd_names(offer)}
        if foreign := await workspace.foreign_crds(sorted(names)):
            raise OlmkitError.of(_not_ours(foreign))
    await workspace.provide(trial.inputs.prerequisites, trial.deadline)
    bundles = [bundle for offer in offers for bundle in (offer.bundle, *offer.sources)]
    supported = [csvs.supported_modes(bundle.csv) for bundle in bundles]
    mode = parse_mode(trial.options.install_mode or best_mode(supported), workspace.namespace)
    trial.targets = mode.targets(workspace.namespace)
    await workspace.watch(trial.targets, trial.deadline)
    return mode


async def deploy(trial: Trial, offer: Offer) -> Sequence[Finding]:
    """Publish the offer's catalog, and follow OLM to its bundle: from nothing, or by an edge."""
    trial.has_operators = True
    try:
        outcome = await operators.install(
            trial.client, offer, trial.namespace, deadline=trial.deadline
        )
    except OlmkitError as error:
        obstacles = trial.obstacles[offer.bundle.name]
        doomed = None if trial.options.keep else trial.namespace
        error.findings = tuple(for_the_author(it, doomed, obstacles) for it in error.findings)
        raise
    # In a namespace of the trial's own, the others are the package's dependencies.
    return [finding for finding in outcome.findings if finding.id != "plan-holds-other-operators"]


async def _open_workspace(trial: Trial) -> Workspace:
    package = trial.subject.package.name
    for stale in [] if trial.cluster.box else await Workspace.abandoned(trial.client, package):
        events.note(f"Clearing namespace {stale.namespace}, left by an earlier test of {package}")
        await stale.remove_operators(trial.deadline)
        await stale.close(trial.deadline)
    workspace = trial.workspace = await Workspace.open(
        trial.client, package, trial.options.namespace
    )
    if trial.cluster.box:
        is_new = not workspace.borrowed
        trial.baseline = await Baseline.take(trial.client, workspace.namespace, is_new=is_new)
    return workspace


def _crd_names(offer: Offer) -> list[str]:
    bundles = [it for package in offer.catalog.packages.values() for it in package.bundles.values()]
    return [name_of(obj) for it in bundles for obj in it.objects() if obj["kind"] == CRD.name]


def _not_ours(crds: Sequence[Object]) -> Finding:
    command = shlex.join(["kubectl", "delete", "crd", *map(name_of, crds)])
    return Finding(
        "crd-already-exists",
        "error",
        f"the cluster already has {', '.join(map(name_of, crds))}, "
        "which this test would overwrite and then delete",
        object=ref(crds[0]),
        remedy=f"Use another cluster, or a sandbox. If its resources can all be lost: {command}",
    )
