"""A test's own namespace: what belongs to the test, and the guards on everything else.

`olmkit test` and the pytest plugin each subclass it, because they remember differently what they
have created: the first in labels that outlive a killed run, the second in memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from olmkit import events, sandbox, tasks
from olmkit.api.v1 import Olm
from olmkit.bundle.model import Bundle
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import Scope
from olmkit.findings import Finding, abridged, by_severity
from olmkit.findings.remedy import command
from olmkit.kube import prune
from olmkit.kube.kinds import CRD, NAMESPACE
from olmkit.kube.wait import Deadline, Waiter
from olmkit.objects import Object, is_dependent, name_of, namespace_of, ref, uid_of
from olmkit.operators import generations
from olmkit.operators.outcome import Outcome
from olmkit.operators.preflight import enforce
from olmkit.testing.options import Options
from olmkit.testing.running.operator import Terms
from olmkit.testing.targets.target import Connection

if TYPE_CHECKING:
    from olmkit.testing.pods.operator import OperatorPods


class ScratchNamespace(ABC):
    """Each `ignore` holds the ids of the findings that the user accepts."""

    IN_USE_REMEDY: ClassVar[str]
    """How to finish a teardown that `test-crd-in-use` has stopped."""

    def __init__(
        self,
        connection: Connection,
        name: str,
        olm: Olm,
        options: Options,
        *,
        borrowed: bool = False,
    ) -> None:
        self.connection = connection
        self.client = connection.client
        self.olm = olm
        self.installer = generations.installer(
            olm, self.client, name, options.push_to, options.registry
        )
        self.name = name
        self.borrowed = borrowed
        """Whether the namespace existed before the test, and so must stay."""
        self.made: list[Object] = []
        """What the test created and must delete, besides the namespace and its operators."""
        self.pods: OperatorPods | None = None
        """Those of the version that was installed last, if pods are real."""

    @abstractmethod
    def created(self, obj: Object) -> bool:
        """Whether the test created this object."""

    @property
    def created_namespaces(self) -> set[str]:
        others = {name_of(obj) for obj in self.made if NAMESPACE.matches(obj)}
        return others if self.borrowed else {self.name, *others}

    def owns(self, obj: Object) -> bool:
        namespace = name_of(obj) if NAMESPACE.matches(obj) else namespace_of(obj)
        return namespace in self.created_namespaces or self.created(obj)

    def waiter(self, deadline: Deadline) -> Waiter:
        return stalls.waiter(self.client, Scope(self.name), deadline, self.olm)

    def refuse(self, finding: Finding, ignore: Collection[str]) -> list[Finding]:
        """Raise the finding if other people use the cluster. An ignored one is returned."""
        return enforce([finding], ignore) if self.connection.shared else []

    async def existing_crds(self, names: Iterable[str]) -> list[Object]:
        """Those of the named CRDs that exist, and that the test did not create."""
        live = await tasks.gather(*(self.client.get(CRD, name) for name in names))
        return [crd for crd in live if crd and not self.created(crd)]

    def guard_overwrite(self, crds: Sequence[Object], ignore: Collection[str]) -> list[Finding]:
        """Refuse an install that would overwrite these `existing_crds`."""
        return self.refuse(_crds_exist(crds), ignore) if crds else []

    async def guard_deletion(self, objects: Iterable[Object], ignore: Collection[str]) -> None:
        """Refuse to delete CRDs that have resources which the test does not own."""
        if not self.connection.shared:
            return
        _, foreign = await self.resources(filter(CRD.matches, objects))
        if foreign:
            self.refuse(self._crds_in_use(foreign), ignore)
            events.note(f"Deleting {len(foreign)} resources that the test did not create")

    async def resources(self, crds: Iterable[Object]) -> tuple[list[Object], list[Object]]:
        """The custom resources of the CRDs: the test's, with their dependents, and all others."""
        lists = await tasks.gather(*(prune.list_resources(self.client, crd) for crd in crds))
        resources = [obj for listed in lists for obj in listed]
        own = {uid_of(obj) for obj in resources if self.owns(obj) or not self.connection.shared}
        while dependents := {uid_of(obj) for obj in resources if is_dependent(obj, own)} - own:
            own |= dependents
        foreign = [obj for obj in resources if uid_of(obj) not in own]
        return [obj for obj in resources if uid_of(obj) in own], foreign

    async def delete(
        self, objects: Sequence[Object], deadline: Deadline, ignore: Collection[str]
    ) -> None:
        """Delete objects of the test's, and wait until they are gone."""
        await self.guard_deletion(objects, ignore)
        with events.task(f"Clear namespace {self.name}") as task:
            await prune.delete_and_wait(self.waiter(deadline), objects, task)

    async def checking_pods(
        self,
        install: Callable[[], Awaitable[Outcome]],
        bundles: Sequence[Bundle],
        deadline: Deadline,
        terms: Terms,
    ) -> Outcome:
        """Install the bundles, and raise unless their pods start or could start on a real node.

        A simulated pod starts without the Secrets and ConfigMaps that a real one needs.
        """
        where, before, after = (self.client, self.name, bundles), [], []
        if self.connection.simulated or not self.connection.shared:
            before = enforce(await sandbox.missing_accounts(*where), terms.ignore)
        if self.connection.simulated:
            outcome = await install()
            if self.connection.service_ca:
                await self.connection.service_ca.catch_up()
            after = enforce(await sandbox.missing_inputs(*where), terms.ignore)
        else:
            from olmkit.testing.pods.operator import OperatorPods

            self.pods = OperatorPods(self.connection, self.name, bundles, terms)
            outcome = await self.pods.install(install, deadline)
        return replace(outcome, findings=by_severity([*before, *outcome.findings, *after]))

    def _crds_in_use(self, resources: Sequence[Object]) -> Finding:
        references = sorted(map(ref, resources))
        return Finding(
            "test-crd-in-use",
            "error",
            f"the CRDs of the test in namespace {self.name} stay on the cluster, "
            "because deleting them would delete resources that it did not create",
            object=references[0],
            evidence=abridged(references, 20),
            fix=self.IN_USE_REMEDY,
        )


def _crds_exist(crds: Sequence[Object]) -> Finding:
    delete = command("kubectl", "delete", "crd", *map(name_of, crds))
    return Finding(
        "crd-already-exists",
        "error",
        f"the cluster already has {', '.join(map(name_of, crds))}, which this test would overwrite",
        object=ref(crds[0]),
        fix=["Use another cluster, or a sandbox. If its resources can all be lost:", delete],
    )
