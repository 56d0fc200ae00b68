"""The steps `catalog`, `cluster`, `olm`, `install` and `uninstall`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import installmode, pods
from olmkit.api.installmode import InstallMode
from olmkit.bundle.model import Bundle
from olmkit.catalog.model import Catalog
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, FindingId, Severity
from olmkit.findings.remedy import Advice, Command, Step
from olmkit.kube.kinds import CRD
from olmkit.kube.wait import Deadline
from olmkit.objects import dig, name_of, ref
from olmkit.oci.reference import is_reference
from olmkit.operators import generations
from olmkit.operators.installer import InstallSpec
from olmkit.operators.outcome import collecting
from olmkit.operators.publish.catalog_pod import PodOptions
from olmkit.testing.context import (
    BundleCatalog,
    Placement,
    StepContext,
    StepOutput,
    find_artifact,
)
from olmkit.testing.inputs.dependencies import Dependencies
from olmkit.testing.openshift import apis
from olmkit.testing.openshift.users import with_arbitrary_user

_CURABLE = ("operator-crashed", "operator-restarted", "operator-unhealthy")
_PREFERRED_MODES = ("OwnNamespace", "AllNamespaces", "SingleNamespace", "MultiNamespace")


async def cluster(context: StepContext) -> StepOutput:
    """With real pods, the images are pulled while the sandbox boots."""
    target, images = context.target, []
    if context.options.pods == "real":
        images = await asyncio.to_thread(_operator_images, context)
    await tasks.gather(target.connect(context.subject.package.name), target.fetch_images(images))
    return StepOutput(target.description, artifact=target.connection)


def _operator_images(context: StepContext) -> list[str]:
    """Those of each version and dependency. Operands' are left until a pod asks for one."""
    catalog, subject = find_artifact(context.artifacts, BundleCatalog), context.subject
    bundles = catalog.spec.bundles if catalog else []
    for release in (it for route in subject.upgrade.routes for it in route.releases[:-1]):
        with suppress(OlmkitError):  # `upgrade` reports it
            bundles.append(subject.load(release))
    deployments = (it for bundle in bundles for it in csvs.deployments(bundle.csv))
    specs = (dig(deployment, "spec", "template", "spec") for deployment in deployments)
    images = (container.get("image") for spec in specs for _, container in pods.containers(spec))
    return [image for image in images if isinstance(image, str) and is_reference(image)]


async def olm(context: StepContext) -> StepOutput:
    return StepOutput(*await context.target.ensure_olm(context.subject.olm))


async def install(context: StepContext) -> StepOutput:
    """Install the bundle afresh, until the operator runs."""
    catalog = context.artifact(BundleCatalog)
    placement, ignored = await prepare(context, [catalog])
    with collecting(*ignored) as findings:
        findings += await deploy(context, catalog)
        is_run_next = context.options.has_run_step and "run" not in context.options.skip
        if context.namespace.pods and not is_run_next:
            findings += await context.namespace.pods.report()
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
        # The operator's code, the check or an operator among the prerequisites may have made them.
        others = (generations.is_operator(it.value) for it in context.inputs.prerequisites)
        has_run = context.options.runs_code or context.options.checks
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
    supported = [installmode.supported(csv) for spec in specs for csv in spec.csvs()]
    default = installmode.default(_PREFERRED_MODES, *supported)
    package, olm = context.subject.package.name, context.subject.olm
    mode = InstallMode.parse("AllNamespaces" if olm == "v1" else context.install_mode or default)
    namespace, ignored = await context.target.prepare(package, olm, specs, deadline)
    targets = mode.targets(namespace.name)
    with collecting(*ignored):
        if release := context.target.openshift:
            brought = [it.value for it in context.inputs.prerequisites]
            brought += (obj for spec in specs for obj in spec.objects())
            taken = {name_of(obj) for obj in brought if obj["kind"] == CRD.name}
            await namespace.provide_apis(apis.stand_ins(release), taken, deadline)
        await namespace.create_prerequisites(context.inputs.prerequisites, deadline)
        await namespace.set_targets(targets, deadline)
    created = (name for name in targets if name in namespace.created_namespaces)
    return Placement(namespace.name, mode, next(created, namespace.name)), ignored


async def deploy(
    context: StepContext, catalog: BundleCatalog, *, is_older: bool = False
) -> Sequence[Finding]:
    """Install the catalog's bundle, or upgrade to it, after `prepare`. Return the warnings.

    The pods of an older version only have to start: the upgrade may be what cures them.
    """
    namespace = context.namespace
    terms, excused = namespace.terms, _CURABLE if is_older else ()
    if is_older:
        terms = replace(terms, ignore={*terms.ignore, *excused}, run_for=0)
    # Real pods take their time, so each version has the whole timeout.
    deadline = context.deadline if namespace.connection.simulated else Deadline(terms.timeout)
    try:
        warnings = await namespace.install(catalog.spec, deadline, terms)
        return [finding for finding in warnings if finding.id not in excused]
    except OlmkitError as error:
        deleted = None if context.options.keep else namespace.name
        refusals = catalog.spec.bundle.v1_refusals or ()  # these are written for the author
        findings = (
            it if it in refusals else for_the_author(it, deleted, catalog.dependencies.unsatisfied)
            for it in error.findings
        )
        error.findings = tuple(_with_openshift_advice(it, context, catalog) for it in findings)
        raise


def _with_openshift_advice(
    finding: Finding, context: StepContext, catalog: BundleCatalog
) -> Finding:
    if finding.id == "dependency-unsatisfiable" and context.target.openshift:
        kinds = apis.required_by(catalog.spec.bundle)
        advice = (
            f"OpenShift serves {' and '.join(kinds)}, but OLM wants an operator to provide each "
            "required API. List the platform's APIs under spec.nativeAPIs instead."
        )
        return replace(finding, fix=[advice, *finding.fix]) if kinds else finding
    is_about_an_api = finding.id in ("bundle-api-missing", "csv-requirements-not-met")
    if not is_about_an_api or context.target.openshift or context.options.names_a_cluster:
        return finding
    if not (kinds := apis.used_by(catalog.spec.bundles)):
        return finding
    advice = f"To test for OpenShift, which has {' and '.join(kinds)}, pass --openshift 4.N."
    return replace(finding, fix=[*finding.fix, advice])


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
    preferred = context.options.channels or [package.default_channel]
    channel = min(release.channels, key=lambda name: name not in preferred, default="test")
    built = await build_catalog(context, context.subject.bundle, channel)
    dependencies = [
        name
        for other in built.spec.catalog.packages.values()
        for name in other.bundles
        if other.name != package.name
    ]
    summary = f"channel {channel}" + (f", with {', '.join(dependencies)}" if dependencies else "")
    return StepOutput(summary, artifact=built)


async def build_catalog(
    context: StepContext, bundle: Bundle, channel: str, installed: Dependencies | None = None
) -> BundleCatalog:
    """The catalog as it was when this version was the channel's head, with its real edges.

    `installed` are the dependencies of the version that upgrades to it.
    """
    subject, release = context.subject, context.target.openshift
    if release and context.options.pods == "real":
        bundle = await asyncio.to_thread(with_arbitrary_user, bundle, release)
    own = await asyncio.to_thread(subject.as_head, bundle, channel)
    dependencies = Dependencies()  # OLM v1 installs none
    if subject.olm == "v0":
        resolver = context.inputs.dependencies[
            subject.listed.listing.catalog if subject.listed else None
        ]
        dependencies = await resolver.resolve(Catalog.of(own), installed)
    whole = Catalog.of([*own, *dependencies.blobs])
    pod = PodOptions(image=context.options.index_image)
    spec = InstallSpec(whole, bundle, channel, dependencies.bundles, pod)
    return BundleCatalog(spec, dependencies)
