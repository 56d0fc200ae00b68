"""A trial's namespace and prerequisites.

The namespace records what was made outside it, so that the next run can clear up after one that
was killed.
"""

import json
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from olmkit import events, tasks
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
from olmkit.operators import deletion, state
from olmkit.operators.cleanup import cleanup
from olmkit.operators.serving import source_name
from olmkit.resolver.offline import EXCLUDE_GLOBAL
from olmkit.yamlio import Document

LABEL = "olmkit.test"
"""On all that a trial makes for itself. The value stands for the package."""
_RECORD = "olmkit.test-record"
_FORMAT = 1
_GROUP = "olmkit-test"


@dataclass(slots=True)
class Workspace:
    client: Client
    package: str
    namespace: str
    borrowed: bool = False
    """Whether the namespace was there before, and so must stay."""
    made: list[Object] = field(default_factory=list)
    """The type, name and namespace of each prerequisite that this trial created."""

    @classmethod
    async def open(cls, client: Client, package: str, namespace: str | None) -> Self:
        name = namespace or f"test-{slug(package)[:40].rstrip('-')}-{secrets.token_hex(3)}"
        borrowed = bool(namespace and await client.get(NAMESPACE, name))
        for kind in (OPERATOR_GROUP, SUBSCRIPTION) if borrowed else ():
            for obj in await client.list(kind, name):
                raise InputError(f"a test needs a namespace to itself, and {name} has {ref(obj)}")
        workspace = cls(client, package, name, borrowed)
        await workspace._save()
        return workspace

    @classmethod
    async def abandoned(cls, client: Client, package: str) -> list[Self]:
        """What earlier tests of the package left, having been killed or told to `--keep`."""
        found = []
        for namespace in await client.list(NAMESPACE, labels={LABEL: slug(package)}):
            if (text := annotations_of(namespace).get(_RECORD)) and not is_terminating(namespace):
                record = json.loads(text)
                if record["format"] > _FORMAT:
                    raise OlmkitError(f"{ref(namespace)} was made by a newer olmkit; use that one")
                found.append(
                    cls(client, package, name_of(namespace), record["borrowed"], record["made"])
                )
        return found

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
            OPERATOR_GROUP.new(_GROUP, self.namespace, metadata=metadata, spec=spec)
        )

    async def foreign_crds(self, names: Iterable[str]) -> list[Object]:
        """Those of the CRDs that exist, and that no test of this package made."""
        live = await tasks.gather(
            *(self.client.get(CRD, name, metadata_only=True) for name in names)
        )
        return [crd for crd in live if crd and not self._is_ours(crd)]

    async def remove_operators(self, deadline: Deadline) -> int:
        """Remove the package, then its dependencies, with their CRDs. It counts the objects."""
        subscriptions = await self.client.list(SUBSCRIPTION, self.namespace)
        served = self.namespace, source_name(self.package)
        dependencies = {
            state.subscribed(it) for it in subscriptions if state.catalog_of(it) == served
        }
        # These go first too, while the plan that records what they brought still exists.
        stranded = sorted(await self._served_packages() - dependencies - {self.package})
        dependencies.update(stranded)
        removed = 0
        for package in (*stranded, self.package, *sorted(dependencies - {self.package})):
            removal = await cleanup(
                self.client, package, self.namespace, deadline=deadline, delete_crds=True
            )
            removed += len(removal.deleted)
        if dependencies - {self.package}:  # they may have required its CRDs in turn
            await cleanup(
                self.client, self.package, self.namespace, deadline=deadline, delete_crds=True
            )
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
        await self._delete([OPERATOR_GROUP.new(_GROUP, self.namespace), *self.made], deadline)

    async def close(self, deadline: Deadline) -> None:
        """Withdraw, and give up the namespace. The record goes last."""
        await self.withdraw(deadline)
        if self.borrowed:
            marks = {"labels": {LABEL: None}, "annotations": {_RECORD: None}}
            await self.client.patch(NAMESPACE, self.namespace, patch={"metadata": marks})
        else:
            await self._delete([NAMESPACE.new(self.namespace)], deadline)

    async def _delete(self, addresses: Iterable[Object], deadline: Deadline) -> None:
        live = await tasks.gather(*map(self._read, addresses))
        ours = [obj for obj in live if obj and self._is_ours(obj)]
        with events.task(f"Clear namespace {self.namespace}") as task:
            await deletion.delete_and_wait(self.client, ours, Scope(self.namespace), deadline, task)

    async def _create(self, obj: Object, deadline: Deadline) -> None:
        kind = await self.client.using(patience=2).once_served(lambda: self.client.kind_of(obj))
        address = kind.new(name_of(obj), namespace_of(obj) or self.namespace)
        if await self._read(address):
            return
        if address not in self.made:
            self.made.append(address)
            await self._save()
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

    async def _save(self) -> None:
        record = json.dumps({"format": _FORMAT, "borrowed": self.borrowed, "made": self.made})
        metadata = {"labels": self._labels, "annotations": {_RECORD: record}}
        await self.client.using(manager=_GROUP).apply(
            NAMESPACE.new(self.namespace, metadata=metadata)
        )

    @property
    def _labels(self) -> dict[str, str]:
        return {LABEL: slug(self.package)}

    def _is_ours(self, obj: Object) -> bool:
        return self._labels.items() <= labels_of(obj).items()


def slug(package: str) -> str:
    """A package's name, made fit for a label, a namespace or a folder."""
    return source_name(package).removeprefix("olmkit-")


def _dependents_last(document: Document) -> bool:
    return document.value["kind"] not in (NAMESPACE.name, CRD.name)
