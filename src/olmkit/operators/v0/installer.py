"""The `Installer` for OLM v0: an OperatorGroup for the namespace, and Manual Subscriptions."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from olmkit.api import csv as csvs
from olmkit.api import installmode, installplan, keys
from olmkit.api import subscription as subs
from olmkit.api.installmode import InstallMode
from olmkit.api.kinds import CATALOG_SOURCE, CSV, OPERATOR_GROUP, SUBSCRIPTION
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.wait import Deadline
from olmkit.objects import (
    Object,
    dig,
    labels_of,
    name_of,
)
from olmkit.operators.installer import Footprint, InstallSpec
from olmkit.operators.outcome import Outcome, Removal
from olmkit.operators.publish.serving import source_name
from olmkit.operators.v0 import checks, run, state
from olmkit.operators.v0.cleanup.discover import discover
from olmkit.operators.v0.cleanup.remove import cleanup
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.transaction import Transaction

_GROUP = "olmkit-test"


@dataclass(frozen=True, slots=True)
class V0Installer:
    client: Client
    namespace: str

    kinds = (CATALOG_SOURCE, CSV, SUBSCRIPTION)

    def is_for_operator(self, obj: Object) -> bool:
        return labels_of(obj).get(keys.OWNER_NAMESPACE) == self.namespace

    def is_setup(self, obj: Object) -> bool:
        return labels_of(obj).get(keys.OWNER_KIND) == OPERATOR_GROUP.name

    async def conflicts(self) -> list[Object]:
        groups = await self.client.list(OPERATOR_GROUP, self.namespace)
        return groups or await self.client.list(SUBSCRIPTION, self.namespace)

    async def prepare(self, targets: Sequence[str], labels: Mapping[str, str]) -> None:
        # A global catalog that is down would block resolution, and a dependency from one could
        # overwrite CRDs that nobody has checked.
        metadata = {"labels": dict(labels), "annotations": {keys.EXCLUDE_GLOBAL_CATALOGS: "true"}}
        spec = installmode.group_spec(targets)
        group = OPERATOR_GROUP.new(_GROUP, self.namespace, metadata=metadata, spec=spec)
        await self.client.apply(group)

    def setup_objects(self) -> list[Object]:
        return [OPERATOR_GROUP.new(_GROUP, self.namespace)]

    async def preflight(self, spec: InstallSpec, *, ignore: Collection[str]) -> list[Finding]:
        return await checks.check(self.client, spec.bundles, self.namespace, ignore=ignore)

    async def install(
        self, spec: InstallSpec, *, deadline: Deadline, ignore: Collection[str]
    ) -> Outcome:
        before = await state.read_operator(self.client, spec.bundle.package, self.namespace)
        transaction = Transaction(self.client, before, deadline, ignore)
        outcome = await run.deploy(transaction, spec, manual=True)
        # After `prepare`, the only other operators in a plan are the package's dependencies.
        findings = [it for it in outcome.findings if it.id != "plan-holds-other-operators"]
        return replace(outcome, findings=findings)

    async def run_bundle(
        self,
        bundle: Bundle,
        mode: InstallMode | None,
        *,
        deadline: Deadline,
        ignore: Collection[str],
    ) -> Outcome:
        return await run.run_bundle(
            self.client, bundle, self.namespace, deadline=deadline, mode=mode, ignore=ignore
        )

    async def upgrade_bundle(
        self, bundle: Bundle, *, deadline: Deadline, ignore: Collection[str]
    ) -> Outcome:
        return await run.upgrade_bundle(
            self.client, bundle, self.namespace, deadline=deadline, ignore=ignore
        )

    async def packages(self) -> list[str]:
        with suppress(ForbiddenError):
            return list(map(subs.package, await self.client.list(SUBSCRIPTION, self.namespace)))
        return []

    async def removal_order(self, package: str) -> list[str]:
        operator = await Operator.read(self.client, package, self.namespace)
        source = source_name(package)
        dependencies = {
            subs.package(subscription)
            for subscription in operator.neighbours
            if subs.catalog(subscription) == (self.namespace, source)
        }
        served = {
            step.get("resolving")
            for plan in operator.plans
            for step in installplan.steps(plan)
            if dig(step, "resource", "sourceName") == source
        }
        # A plan that failed can leave a dependency's CSV without a Subscription. Those go first,
        # while the plan that records their objects still exists.
        with_csv = {csvs.package(it) for it in operator.other_csvs if name_of(it) in served}
        orphans = with_csv - dependencies - {package}
        if orphans or dependencies:  # they may require the package's CRDs, so it goes again
            return [*sorted(orphans), package, *sorted(dependencies | orphans), package]
        return [package] if operator.subscriptions else []

    async def footprint(self, package: str) -> Footprint:
        return await discover(self.client, package, self.namespace, delete_crds=True)

    async def remove(self, package: str, *, delete_crds: bool, deadline: Deadline) -> Removal:
        where = self.client, package, self.namespace
        return await cleanup(*where, deadline=deadline, delete_crds=delete_crds)
