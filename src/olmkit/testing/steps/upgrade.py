"""`upgrade`: install an older version, then publish the newer ones as their author would."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from olmkit.api import installmode
from olmkit.bundle.package import Release
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, has_errors, ignoring
from olmkit.kube.errors import ClusterError
from olmkit.kube.kinds import EVENT
from olmkit.kube.wait import Deadline
from olmkit.objects import Object
from olmkit.operators.outcome import collecting
from olmkit.testing.context import BundleCatalog, Edges, Placement, StepContext, StepOutput
from olmkit.testing.inputs.upgrades import Route, not_installable, on_edge
from olmkit.testing.results import EdgeResult, Status, findings_of
from olmkit.testing.steps.check import run_check
from olmkit.testing.steps.examples import Examples
from olmkit.testing.steps.install import build_catalog, deploy, prepare
from olmkit.testing.steps.run import Trial, abandon_examples, running_operator

_OLDER_SECONDS = 5
"""How long the older version gets for its examples, unless it is seen to finish sooner."""


async def upgrade(context: StepContext) -> StepOutput:
    planned = context.subject.upgrade
    if not planned.routes:
        return StepOutput(planned.reason, planned.findings, skipped=True)
    run = _Upgrades(context, list(planned.findings))
    # `uninstall` and --keep get what the last route leaves, which must be the version under test.
    target = context.subject.release.name
    pending = deque(sorted(planned.routes, key=lambda it: it.releases[-1].name == target))
    try:
        while pending:
            route = pending.popleft()
            rest = replace(route, releases=route.releases[await run.follow(route) :])
            if rest.edges and planned.every:
                pending.appendleft(rest)
    except OlmkitError as error:  # the cluster is in no state for another install
        run.error = error
    edges = [
        EdgeResult(str(old.version), str(new.version), route.channel, run.status(old, new))
        for route in planned.routes
        for old, new in route.edges
    ]
    statuses = [edge.status for edge in edges]
    is_untried = set(statuses) == {"skipped"}
    if planned.every:
        summary = f"{statuses.count('passed')} of {len(edges)} edges"
        summary += f" from {run.installs} install{'s' * (run.installs != 1)}"
    else:
        summary = planned.noting_place(
            " → ".join(str(it.version) for it in planned.routes[0].releases)
        )
    if is_untried and run.reason:
        summary = run.reason
    elif context.options.checks and not run.error:
        summary += ", then the check"
    return StepOutput(summary, run.findings, Edges(edges), is_untried, run.error)


@dataclass(slots=True)
class _Upgrades:
    """The upgrades of one step, and what came of them."""

    context: StepContext
    findings: list[Finding]
    error: OlmkitError | None = None
    """What stopped an upgrade. Its findings are among `findings` if several edges are tested."""
    reason: str = ""
    """Why the last version that was passed over could not be the start of an upgrade."""
    installs: int = 0
    _statuses: dict[tuple[str, str], Status] = field(default_factory=dict)
    _catalogs: dict[tuple[str, ...], BundleCatalog] = field(default_factory=dict)

    def status(self, old: Release, new: Release) -> Status:
        return self._statuses.get((old.name, new.name), "skipped")

    async def follow(self, route: Route) -> int:
        """Install the route's first version and upgrade it. Return how many edges are settled."""
        context, origin = self._with_new_deadline(), route.releases[0]
        catalogs, unreadable = await self._catalogs_along(route)
        if unreadable and not catalogs:
            return self._pass_over(origin, unreadable)
        if unreadable and not (catalogs[1:] and context.subject.upgrade.every):
            return self._fail(route, len(catalogs) - 1, unreadable)
        if mode := _unsupported_mode(context, catalogs[0]):
            self.reason = f"nobody runs {origin.version} in {mode}, which it does not support"
            return 1
        if self.installs:
            await context.target.reset(context.deadline)
            context = self._with_new_deadline()
        self.installs += 1
        placement, ignored = await prepare(context, catalogs)
        self.findings += ignored
        try:
            await deploy(context, catalogs[0], is_older=True)
        except OlmkitError as error:
            return self._pass_over(origin, error)
        for index, (old, new) in enumerate(route.edges[: len(catalogs) - 1]):
            context = self._with_new_deadline()
            context.task.waiting(f"{old.version} → {new.version}")
            try:
                found = await _take_edge(context, placement, catalogs[index : index + 2], index)
            except OlmkitError as error:
                if context.namespace.pods:
                    await abandon_examples(context)
                return self._fail(route, index, error)
            has_failed = has_errors(ignoring(found, context.options.ignore))
            self._statuses[old.name, new.name] = "failed" if has_failed else "passed"
            self.findings += (self._about(route, index, finding) for finding in found)
        if new.name != context.subject.release.name and context.namespace.pods:
            await abandon_examples(context)  # an older version need not be able to finalize them
        return self._fail(route, len(catalogs) - 1, unreadable) if unreadable else len(catalogs) - 1

    async def _catalogs_along(self, route: Route) -> tuple[list[BundleCatalog], OlmkitError | None]:
        """One for each version, as far as one install can go, and any error that ends them."""
        context, catalogs = self.context, list[BundleCatalog]()
        for release in route.releases:
            installed = catalogs[-1].dependencies if catalogs else None
            choices = installed.choices if installed else ()
            key = release.name, route.channel, *(choice.entry.name for choice in choices)
            try:
                if key not in self._catalogs:
                    bundle = await asyncio.to_thread(context.subject.load, release)
                    self._catalogs[key] = await build_catalog(
                        context, bundle, route.channel, installed
                    )
            except OlmkitError as error:
                return catalogs, error
            # Between two releases, users' dependencies move further than one edge. A new install
            # of the version before this one gets them as those users have them.
            is_behind = self._catalogs[key].dependencies.unsatisfied and catalogs[1:]
            if is_behind and context.subject.upgrade.every:
                break
            catalogs.append(self._catalogs[key])
        return catalogs, None

    def _with_new_deadline(self) -> StepContext:
        return replace(self.context, deadline=Deadline(self.context.options.timeout))

    def _pass_over(self, origin: Release, error: OlmkitError) -> int:
        """Report a failure as the older version's, so that nobody looks for it in the newer."""
        if isinstance(error, ClusterError):  # the trouble is not in that version
            raise error
        finding, planned = not_installable(str(origin.version), error), self.context.subject.upgrade
        if planned.place and origin == planned.origin:  # its files are temporary
            finding = replace(finding, file=None, line=None)
        self.findings.append(finding)
        self.reason = f"{origin.version} cannot be installed"
        return 1

    def _fail(self, route: Route, index: int, error: OlmkitError) -> int:
        old, new = route.edges[index]
        self._statuses[old.name, new.name] = "failed"
        if isinstance(error, ClusterError) or not self.context.subject.upgrade.every:
            raise error
        earlier = self.error.findings if self.error else ()
        found = [self._about(route, index, finding) for finding in findings_of(error)]
        self.findings += found
        self.error = OlmkitError(str(error), findings=[*earlier, *found])
        return index + 1

    def _about(self, route: Route, index: int, finding: Finding) -> Finding:
        if not self.context.subject.upgrade.every:
            return finding
        if index and finding.severity == "error":
            history = f"the operator was first installed at {route.releases[0].version}"
            finding = replace(finding, evidence=[*finding.evidence, history])
        return on_edge(finding, *route.edges[index])


async def _take_edge(
    context: StepContext, placement: Placement, pair: Sequence[BundleCatalog], index: int
) -> list[Finding]:
    """Upgrade from the first of the pair, which has been upgraded `index` times, to the second."""
    old, new = pair
    if context.options.creates_examples and (not index or context.subject.upgrade.every):
        # Resources that exist must survive the upgrade. No user has one that is refused here.
        examples = Examples(context, placement, old.spec.bundle)
        # Running code may not cope with two copies of an example, and a CRD may insist on a name.
        is_beside = index and context.namespace.connection.simulated
        if not is_beside or (await replace(examples, suffix=f"-{index}").submit(create=True))[1]:
            await examples.submit(create=True)
        await _let_reconcile(context, placement)
    if new.spec.bundle.name != context.subject.release.name:
        return list(await deploy(context, new, is_older=True))
    inherited = await _examples_and_events(context, placement)
    with collecting() as findings:
        findings += await deploy(context, new)
        findings += await _try_upgraded(context, placement, inherited)
    return findings


async def _let_reconcile(context: StepContext, placement: Placement) -> None:
    """Give the older version its turn, since users upgrade with what it has made."""
    if (pods := context.namespace.pods) and "run" not in context.options.skip:
        # It is not under test, so its failures are not waited for.
        pods.terms = replace(pods.terms, timeout=0, run_for=_OLDER_SECONDS)
        with suppress(OlmkitError):
            async with pods.watched(context.task):
                await Trial(context, placement, pods).reconcile(briefly=True)


async def _examples_and_events(context: StepContext, placement: Placement) -> list[Object]:
    operator = running_operator(context)
    listed = (EVENT, *operator.kinds) if operator else ()
    scope = placement.examples_namespace
    return [obj for kind in listed for obj in await context.client.list(kind, scope)]


async def _try_upgraded(
    context: StepContext, placement: Placement, inherited: Sequence[Object]
) -> list[Finding]:
    """Judge the new version on the older one's examples, and run the check."""
    options, pods = context.options, context.namespace.pods
    checks = [partial(run_check, context, placement, "upgrade")] if options.checks else []
    # The command of --run is started again only for the check's sake.
    if not (operator := running_operator(context) if checks else pods):
        findings = [finding for check in checks for finding in await check()]
        if checks:
            await abandon_examples(context)
        return findings
    trial = Trial(context, placement, operator, inherited)
    reconciles = options.has_run_step and "run" not in options.skip
    return await trial.perform(*[trial.reconcile] * reconciles, *checks, is_last=True)


def _unsupported_mode(context: StepContext, catalog: BundleCatalog) -> str | None:
    """The test's mode, if the bundle lacks it and is only one of several modes or versions."""
    is_one_of_several = context.options.tests_several_modes or context.subject.upgrade.every
    if not (context.install_mode and is_one_of_several):
        return None
    mode = installmode.InstallMode.parse(context.install_mode).type
    return None if mode in installmode.supported(catalog.spec.bundle.csv) else mode
