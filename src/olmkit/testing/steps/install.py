"""The steps `cluster`, `olm`, `install` and `uninstall`."""

from collections.abc import Sequence

from olmkit.api import installmode
from olmkit.api.installmode import InstallMode
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, Severity
from olmkit.objects import ref
from olmkit.operators.outcome import collecting
from olmkit.testing.advice import for_the_author
from olmkit.testing.context import (
    BundleCatalog,
    LocalRun,
    Placement,
    StepContext,
    StepOutput,
    find_artifact,
)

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
