"""A trial's namespace and prerequisites.

The namespace records what was made outside it, so that the next run can clear up after one that
was killed.
"""

import secrets
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Self

import msgspec

from olmkit import events, tasks
from olmkit.api.crd.upgrade import served_kinds
from olmkit.api.kinds import OPERATOR_GROUP, SUBSCRIPTION
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline, wait
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.kube import readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, NotServedError
from olmkit.kube.kinds import CRD, NAMESPACE
from olmkit.kube.watch import Selection, watching
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    ref,
)
from olmkit.operators import deletion, preflight
from olmkit.operators.publish.serving import source_name
from olmkit.operators.v0 import state
from olmkit.operators.v0.cleanup.discover import survey
from olmkit.operators.v0.cleanup.ownership import is_dependent
from olmkit.operators.v0.cleanup.remove import cleanup
from olmkit.resolver.v0.offline import EXCLUDE_GLOBAL
from olmkit.testing.options import Options
from olmkit.testing.progress import without_notes
from olmkit.yamlio import Document

LABEL = "olmkit.test"
"""On all that a trial makes for itself. The value stands for the package."""
RECORD = "olmkit.test-record"
GROUP = "olmkit-test"
_FORMAT = 2
"""Format 1 has no `kept`, and its tests held no Lease."""
_SHOWN = 20


@dataclass(slots=True)
class Workspace:
    client: Client
    package: str
    namespace: str
    borrowed: bool = False
    """Whether the namespace was there before, and so must stay."""
    made: list[Object] = field(default_factory=list)
    """The type, name and namespace of each prerequisite that this trial created."""
    kept: bool | None = False
    """Whether the user asked for it to outlive its test. None if the record does not say."""
    shared: bool = True
    """Whether other people may use the cluster."""
    ignore: Collection[str] = ()

    @classmethod
    async def choose(cls, client: Client, package: str, options: Options) -> Self:
        """A workspace that is not on the cluster until it is saved."""
        random = f"test-{slug(package)[:40].rstrip('-')}-{secrets.token_hex(3)}"
        name = options.namespace or random
        live = await client.get(NAMESPACE, name) if options.namespace else None
        for kind in (OPERATOR_GROUP, SUBSCRIPTION) if live else ():
            for obj in await client.list(kind, name):
                raise InputError(f"a test needs a namespace to itself, and {name} has {ref(obj)}")
        if live and (other := labels_of(live).get(LABEL)):
            raise InputError(f"a test needs a namespace to itself, and {name} has one of {other}")
        kept = options.keep or "uninstall" in options.skip
        shared = options.names_a_cluster
        return cls(client, package, name, bool(live), [], kept, shared, options.ignore)

    @classmethod
    async def recorded(cls, client: Client, package: str, ignore: Collection[str]) -> list[Self]:
        """The workspaces that earlier tests of the package left."""
        found = []
        for namespace in await client.list(NAMESPACE, labels={LABEL: slug(package)}):
            if (text := annotations_of(namespace).get(RECORD)) and not is_terminating(namespace):
                record = _parse(text, namespace)
                fields = record.borrowed, record.made, record.kept
                found.append(cls(client, package, name_of(namespace), *fields, ignore=ignore))
        return found

    async def save(self) -> None:
        """Create the namespace if need be, and write the record on it."""
        record = msgspec.json.encode(_Record(_FORMAT, self.borrowed, self.made, self.kept))
        metadata = {"labels": self._labels, "annotations": {RECORD: record.decode()}}
        await self.client.using(manager=GROUP).apply(
            NAMESPACE.new(self.namespace, metadata=metadata)
        )

    async def provide(self, prerequisites: Iterable[Document], deadline: Deadline) -> None:
        """Create what is absent. An object that exists is used as it is."""
        for document in sorted(prerequisites, key=_dependents_last):
            try:
                await self._create(document.value, deadline)
            except ApiError as error:
                message = f"the API server refuses {ref(document.value)}"
                finding = Finding(
                    "prerequisite-rejected",
                    "error",
                    message,
                    evidence=[str(error)],
                    file=document.file or None,
                    line=document.line_of() or None,
                )
                raise OlmkitError.of(finding) from None

    async def watch(self, targets: Sequence[str], deadline: Deadline) -> None:
        """Write the OperatorGroup.

        It hides the cluster's global catalogs: a dead one would block the test, and a dependency
        from one could overwrite CRDs that nobody has checked.
        """
        others = [NAMESPACE.new(name) for name in targets if name not in ("", self.namespace)]
        await self.provide((Document(obj, "", 0) for obj in others), deadline)
        metadata = {"labels": self._labels, "annotations": {EXCLUDE_GLOBAL: "true"}}
        spec = {"targetNamespaces": list(targets)} if any(targets) else {}
        await self.client.apply(
            OPERATOR_GROUP.new(GROUP, self.namespace, metadata=metadata, spec=spec)
        )

    async def foreign_crds(self, names: Iterable[str]) -> list[Object]:
        """Those of the CRDs that exist, and are not this trial's prerequisites."""
        live = await tasks.gather(
            *(self.client.get(CRD, name, metadata_only=True) for name in names)
        )
        return [crd for crd in live if crd and CRD.new(name_of(crd)) not in self.made]

    async def installed_packages(self) -> list[str]:
        """The package and its dependencies, if any is installed, in the order of their removal."""
        subscriptions = await self.client.list(SUBSCRIPTION, self.namespace)
        served = self.namespace, source_name(self.package)
        subscribed = {
            state.subscribed(it) for it in subscriptions if state.catalog_of(it) == served
        }
        # These go first, while the plan that records what they brought still exists.
        stranded = sorted(await self._served_packages() - subscribed - {self.package})
        dependencies = sorted(subscribed - {self.package})
        if stranded or dependencies:  # they may require the package's CRDs in turn
            return [*stranded, self.package, *sorted([*dependencies, *stranded]), self.package]
        return [self.package] if self.package in map(state.subscribed, subscriptions) else []

    async def remove_operators(self, deadline: Deadline) -> int:
        """Remove the package, then its dependencies, with their CRDs. It counts the objects."""
        removed = 0
        for package in await self.installed_packages() or [self.package]:
            where = self.client, package, self.namespace
            if self.shared:
                doomed = await survey(*where, delete_crds=True, delete_groups=True)
                self._protect(doomed.operands)
            # What is deleted matters to the user only on their own cluster.
            with nullcontext() if self.shared else without_notes():
                removal = await cleanup(*where, deadline=deadline, delete_crds=True)
            removed += len(removal.deleted)
        return removed

    async def _served_packages(self) -> set[str]:
        """Those with a CSV from our catalog. A plan that failed gave theirs no Subscription."""
        operator = await state.Operator.read(self.client, self.package, self.namespace)
        served = {
            step.get("resolving")
            for plan in operator.plans
            for step in state.steps(plan)
            if dig(step, "resource", "sourceName") == source_name(self.package)
        }
        return {state.package_of(csv, ()) for csv in operator.other_csvs if name_of(csv) in served}

    async def withdraw(self, deadline: Deadline) -> None:
        """Delete the OperatorGroup and the prerequisites, once the operators are gone."""
        await self._delete([OPERATOR_GROUP.new(GROUP, self.namespace), *self.made], deadline)

    async def close(self, deadline: Deadline) -> None:
        """Withdraw, and give up the namespace. The record goes last."""
        await self.withdraw(deadline)
        if self.borrowed:
            marks = {"labels": {LABEL: None}, "annotations": {RECORD: None}}
            await self.client.patch(NAMESPACE, self.namespace, patch={"metadata": marks})
        else:
            await self._delete([NAMESPACE.new(self.namespace)], deadline)

    async def _delete(self, addresses: Iterable[Object], deadline: Deadline) -> None:
        live = await tasks.gather(*map(self._read, addresses))
        ours = [obj for obj in live if obj and self._is_ours(obj)]
        for crd in filter(CRD.matches, ours) if self.shared else ():
            for kind in served_kinds(await self.client.get(CRD, name_of(crd)) or {})[:1]:
                self._protect(await self.client.list(kind, metadata_only=True))
        with events.task(f"Clear namespace {self.namespace}") as task:
            await deletion.delete_and_wait(self.client, ours, Scope(self.namespace), deadline, task)

    def _protect(self, resources: Sequence[Object]) -> None:
        """Raise unless these resources, which would go with their CRDs, are all the test's."""
        homes = {name_of(obj) for obj in self.made if NAMESPACE.matches(obj)}
        homes |= set() if self.borrowed else {self.namespace}
        uids = set(map(state.uid_of, resources))
        foreign = [
            obj
            for obj in resources
            if namespace_of(obj) not in homes and not self._is_ours(obj)
            if not is_dependent(obj, uids)  # its owner answers for it
        ]
        if foreign:
            preflight.enforce([_in_use(self, foreign)], self.ignore)
            events.note(f"Deleting {len(foreign)} resources that the test did not create")

    async def _create(self, obj: Object, deadline: Deadline) -> None:
        kind = await self.client.using(retry_timeout=2).once_served(
            lambda: self.client.kind_of(obj)
        )
        address = kind.new(name_of(obj), namespace_of(obj) or self.namespace)
        if await self._read(address):
            return
        if address not in self.made:
            self.made.append(address)
            await self.save()
        marks = {"labels": labels_of(obj) | self._labels}
        created = await self.client.put(
            obj | {"metadata": obj["metadata"] | address["metadata"] | marks}
        )
        if kind == CRD:
            async with watching(self.client, Selection.named(CRD, name_of(obj))) as view:

                def pending() -> str | None:
                    awaited = readiness.pending(view.get(CRD, name_of(obj)) or created)
                    return awaited and f"{ref(obj)} {awaited}"

                await wait(
                    self.client, view, pending, scope=Scope(self.namespace), deadline=deadline
                )

    async def _read(self, address: Object) -> Object | None:
        with suppress(NotServedError):
            kind = await self.client.kind_of(address)
            return await self.client.get(
                kind, name_of(address), namespace_of(address), metadata_only=True
            )
        return None

    @property
    def _labels(self) -> dict[str, str]:
        return {LABEL: slug(self.package)}

    def _is_ours(self, obj: Object) -> bool:
        return self._labels.items() <= labels_of(obj).items()


class _Record(msgspec.Struct):
    format: int
    borrowed: bool = True
    made: list[Object] = []
    kept: bool | None = None


def _parse(text: str, namespace: Object) -> _Record:
    try:
        record = msgspec.json.decode(text, type=_Record)
    except msgspec.DecodeError as error:
        raise OlmkitError(f"cannot read {RECORD} of {ref(namespace)}: {error}") from None
    if record.format > _FORMAT:
        raise OlmkitError(f"{ref(namespace)} was made by a newer olmkit; use that one")
    return record


def _in_use(workspace: Workspace, resources: Sequence[Object]) -> Finding:
    names = sorted(map(ref, resources))
    more = [f"and {len(names) - _SHOWN} more"] if names[_SHOWN:] else []
    return Finding(
        "test-crd-in-use",
        "error",
        f"the test of {workspace.package} in namespace {workspace.namespace} stays on the cluster, "
        "because deleting its CRDs would delete resources that it did not create",
        object=names[0],
        evidence=[*names[:_SHOWN], *more],
        fix="Save and delete those resources; the next test of the package then removes the "
        "rest. To let the test delete them, pass --ignore test-crd-in-use.",
    )


def slug(package: str) -> str:
    """A package's name, made fit for a label, a namespace or a folder."""
    return source_name(package).removeprefix("olmkit-")


def _dependents_last(document: Document) -> bool:
    return document.value["kind"] not in (NAMESPACE.name, CRD.name)
