"""The `Installer` for OLM v1: a ClusterExtension that selects only the catalog made for it."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from olmkit.api import v1
from olmkit.api.installmode import InstallMode
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.lint.v1.load import for_v1
from olmkit.objects import Object, annotations_of
from olmkit.operators.installer import Footprint, InstallSpec
from olmkit.operators.outcome import Outcome, Removal
from olmkit.operators.v1 import checks, cleanup, run
from olmkit.operators.v1.publishing import Push
from olmkit.operators.v1.state import Operator
from olmkit.operators.v1.transaction import Transaction


@dataclass(frozen=True, slots=True)
class V1Installer:
    client: Client
    namespace: str
    push: Push

    kinds = v1.KINDS

    def is_for_operator(self, obj: Object) -> bool:
        marks = v1.helm_marks(v1.owner(obj), self.namespace)[1]
        return marks.items() <= annotations_of(obj).items()

    def is_setup(self, obj: Object) -> bool:
        return False

    async def conflicts(self) -> list[Object]:
        extensions = await self.client.list(v1.CLUSTER_EXTENSION)
        return [it for it in extensions if v1.install_namespace(it) == self.namespace]

    async def prepare(self, targets: Sequence[str], labels: Mapping[str, str]) -> None:
        """Every operator watches all namespaces, and each extension selects its own catalog."""

    def setup_objects(self) -> list[Object]:
        return []

    async def preflight(self, spec: InstallSpec, *, ignore: Collection[str]) -> Sequence[Finding]:
        operator = await self._read(spec.bundle.package)
        operator.refuse_if_blocked()
        self.push.require(operator)
        bundle = await asyncio.to_thread(for_v1, spec.bundle)
        return (await checks.check(self.client, bundle, operator, ignore)).warnings

    async def install(
        self, spec: InstallSpec, *, deadline: Deadline, ignore: Collection[str]
    ) -> Outcome:
        operator = await self._read(spec.bundle.package)
        operator.refuse_if_blocked()
        transaction = Transaction(self.client, operator, deadline, ignore)
        return await run.deploy(transaction, spec.bundle, self.push, spec.catalog)

    async def run_bundle(
        self,
        bundle: Bundle,
        mode: InstallMode | None,
        *,
        deadline: Deadline,
        ignore: Collection[str],
    ) -> Outcome:
        where = self.client, bundle, self.namespace
        return await run.run_bundle(
            *where, deadline=deadline, mode=mode, push=self.push, ignore=ignore
        )

    async def upgrade_bundle(
        self, bundle: Bundle, *, deadline: Deadline, ignore: Collection[str]
    ) -> Outcome:
        where = self.client, bundle, self.namespace
        return await run.upgrade_bundle(*where, deadline=deadline, push=self.push, ignore=ignore)

    async def packages(self) -> list[str]:
        return list(map(v1.package, await self.conflicts()))

    async def removal_order(self, package: str) -> list[str]:
        return [package] if package in await self.packages() else []

    async def footprint(self, package: str) -> Footprint:
        operator = await self._read(package)
        return await cleanup.discover(self.client, operator, delete_crds=True, delete_kept=True)

    async def remove(self, package: str, *, delete_crds: bool, deadline: Deadline) -> Removal:
        where = self.client, package, self.namespace
        return await cleanup.cleanup(
            *where, deadline=deadline, delete_crds=delete_crds, delete_kept=True
        )

    async def _read(self, package: str) -> Operator:
        return await Operator.read(self.client, package, self.namespace)
