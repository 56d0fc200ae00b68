"""The steps `catalog`, `cluster`, `olm`, `install` and `uninstall`."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from olmkit.api import installmode
from olmkit.api.installmode import InstallMode
from olmkit.bundle.model import Bundle
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import render_bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, FindingId, Severity
from olmkit.findings.remedy import Advice, Command, Step
from olmkit.objects import ref
from olmkit.operators.installer import InstallSpec
from olmkit.operators.outcome import collecting
from olmkit.operators.publish.catalog_pod import PodOptions
from olmkit.testing.context import (
    BundleCatalog,
    LocalRun,
    Placement,
    StepContext,
    StepOutput,
    find_artifact,
)
from olmkit.testing.inputs.dependencies import single_bundle_package

_PREFERRED_MODES = ("OwnNamespace", "AllNamespaces", "SingleNamespace", "MultiNamespace")


async def cluster(context: StepContext) -> StepOutput:
    connection = await context.target.connect(context.subject.package.name)
    return StepOutput(context.target.description, artifact=connection)


async def olm(context: StepContext) -> StepOutput:
    return StepOutput(*await context.target.ensure_olm())


async def install(context: StepContext) -> StepOutput:
    """Install the bundle afresh, until its CSV has succeeded."""
    catalog = context.artifact(BundleCatalog)
    placement, ignored = await prepare(context, [catalog])
    with collecting(*ignored) as findings:
        findings += await deploy(context, catalog)
    return StepOutput(f"{catalog.spec.bundle.name}, {placement.mode.type}", findings, placement)


async def uninstall(context: StepContext) -> StepOutput:
    """Remove the operator as `olmkit cleanup --delete-crds` does, and look for leftovers."""
    target = context.target
    if context.options.keep:
        return StepOutput("--keep", skipped=True)
    if not (namespace := target.namespace):
        return StepOutput("nothing was installed", skipped=True)
    removed = await namespace.remove_operators(context.deadline)
    findings = []
    if left := sorted(map(ref, await target.leftovers(namespace))):
        # The operator's own code, or an operator among the prerequisites, may have created them.
        others = (namespace.installer.is_operator(it.value) for it in context.inputs.prerequisites)
        has_run = find_artifact(context.artifacts, LocalRun)
        severity: Severity = "warning" if has_run or any(others) else "error"
        message = f"objects outlived the removal of {namespace.package}"
        findings.append(Finding("uninstall-leftovers", severity, message, evidence=left))
    try:
        await target.release(context.deadline)
    except OlmkitError as error:
        return StepOutput(findings=findings, error=error)
    return StepOutput(f"{removed} objects removed", findings)


async def prepare(
    context: StepContext, catalogs: Sequence[BundleCatalog]
) -> tuple[Placement, Sequence[Finding]]:
    """Set up the test's namespace, with no operator in it, for installing the catalogs in turn.

    It also returns the refusals that the user has ignored.
    """
    specs, deadline = [catalog.spec for catalog in catalogs], context.deadline
    supported = [installmode.supported(bundle.csv) for spec in specs for bundle in spec.bundles]
    default = installmode.default(_PREFERRED_MODES, *supported)
    mode = InstallMode.parse(context.install_mode or default)
    namespace, ignored = await context.target.prepare(context.subject.package.name, specs, deadline)
    targets = mode.targets(namespace.name)
    with collecting(*ignored):
        await namespace.create_prerequisites(context.inputs.prerequisites, deadline)
        await namespace.set_targets(targets, deadline)
    created = (name for name in targets if name in namespace.created_namespaces)
    return Placement(namespace.name, mode, next(created, namespace.name)), ignored


async def deploy(context: StepContext, catalog: BundleCatalog) -> Sequence[Finding]:
    """Install the catalog's bundle, or upgrade to it, after `prepare`. Return the warnings."""
    namespace = context.target.namespace
    assert namespace
    try:
        return await namespace.install(catalog.spec, context.deadline)
    except OlmkitError as error:
        deleted = None if context.options.keep else namespace.name
        findings = (for_the_author(it, deleted, catalog.unsatisfied) for it in error.findings)
        error.findings = tuple(findings)
        raise


_INSTEAD: dict[FindingId, str] = {
    "dependency-unsatisfiable": "Name a catalog that has it with --catalog, or add its folder.",
    "install-mode-unsupported": "Name a supported mode with --install-mode.",
    "catalog-pod-not-serving": "Name an opm image that the cluster can pull with --index-image.",
}
_BESIDES: dict[FindingId, str] = {
    "bundle-api-missing": "If your users' clusters have that API, give its CRD to --apply.",
}


def for_the_author(finding: Finding, namespace: str | None, unsatisfied: Sequence[str]) -> Finding:
    """Adapt a remedy that was written for a cluster's administrator to the bundle's author.

    `namespace` is the test's, if it will be deleted, so that repairing it is pointless.
    `unsatisfied` is the offline resolver's explanation. It saw more catalogs than OLM was given.
    """
    if finding.id == "dependency-unsatisfiable" and unsatisfied:
        finding = replace(finding, evidence=unsatisfied)
    steps = _without_repairs(finding.fix, namespace) if namespace else finding.fix
    steps = [_INSTEAD[finding.id]] if finding.id in _INSTEAD else steps
    return replace(finding, fix=[*steps, _BESIDES.get(finding.id, "")])


def _without_repairs(steps: Sequence[Step], namespace: str) -> Sequence[Step]:
    """Of a script that repairs the namespace, only the advice still applies."""
    commands = [step for step in steps if isinstance(step, Command)]
    if commands and not any(namespace in command.arguments for command in commands):
        return steps
    return [step.text for step in steps if isinstance(step, Advice)] or steps


async def catalog(context: StepContext) -> StepOutput:
    """Put the bundle and its dependencies in the catalog that OLM will install from."""
    package, release = context.subject.package, context.subject.release
    channel = min(
        release.channels, key=lambda name: name != package.default_channel, default="test"
    )
    built = await build_catalog(context, context.subject.bundle, channel)
    dependencies = [
        name
        for other in built.spec.catalog.packages.values()
        for name in other.bundles
        if other.name != package.name
    ]
    summary = f"channel {channel}" + (f", with {', '.join(dependencies)}" if dependencies else "")
    return StepOutput(summary, artifact=built)


async def build_catalog(context: StepContext, bundle: Bundle, channel: str) -> BundleCatalog:
    """The catalog as it was when this version was the channel's head, with its real edges."""
    package = context.subject.package
    blob = await asyncio.to_thread(render_bundle, bundle, image="")
    own = single_bundle_package(blob, channel, package.entry(package.find(bundle.name), channel))
    dependencies = await context.inputs.dependencies.resolve(Catalog.of(own))
    whole = Catalog.of([*own, *dependencies.blobs])
    pod = PodOptions(image=context.options.index_image)
    spec = InstallSpec(whole, bundle, channel, dependencies.bundles, pod)
    return BundleCatalog(spec, dependencies.unsatisfied)
