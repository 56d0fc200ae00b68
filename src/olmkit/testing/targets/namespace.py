"""The namespace in which `olmkit test` installs one package, with the test's prerequisites.

An annotation on the namespace records what the test created, so that the next run can clean up
after one that was killed.
"""

import secrets
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Self

import msgspec

from olmkit import tasks
from olmkit.api.v1 import Olm
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.kube.errors import ApiError, NotServedError
from olmkit.kube.kinds import CRD, NAMESPACE
from olmkit.kube.wait import Deadline
from olmkit.objects import (
    Object,
    annotations_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    ref,
)
from olmkit.operators.installer import InstallSpec
from olmkit.operators.publish.serving import source_name
from olmkit.testing.namespace import ScratchNamespace
from olmkit.testing.options import Options
from olmkit.testing.progress import without_notes
from olmkit.testing.running.operator import Terms
from olmkit.testing.targets.target import Connection
from olmkit.yamlio import Document

LABEL = "olmkit.test"
"""On every object that a test creates itself. Its value is the package's `slug`."""
STAND_IN = "olmkit.test-stand-in"
RECORD = "olmkit.test-record"
_FIELD_MANAGER = "olmkit-test"
_CREATED_FIRST = (NAMESPACE.name, CRD.name)
_FORMAT = 2
"""Format 1 has no `kept` and no `olm`, and its tests held no Lease."""


class _Record(msgspec.Struct):
    format: int
    borrowed: bool = True
    made: list[Object] = []
    """The type, name and namespace of each prerequisite that the test created."""
    kept: bool | None = None
    olm: Olm = "v0"


class PackageNamespace(ScratchNamespace):
    IN_USE_REMEDY = (
        "Save and delete those resources; the next test of the package then removes the rest."
    )

    def __init__(
        self,
        connection: Connection,
        name: str,
        package: str,
        record: _Record,
        options: Options,
    ) -> None:
        super().__init__(connection, name, record.olm, options, borrowed=record.borrowed)
        self.made = record.made
        self.kept = record.kept
        """Whether the user asked for it to outlive its test. None if the record does not say."""
        self.package = package
        self.ignore = options.ignore
        self.terms = Terms(options.ignore, options.timeout, options.run_for)
        self._labels = {LABEL: slug(package)}
        self._may_have_operators = True

    @classmethod
    async def choose(cls, connection: Connection, package: str, olm: Olm, options: Options) -> Self:
        """The namespace for a new test. Nothing is written to the cluster until `save`."""
        random = f"test-{slug(package)[:40].rstrip('-')}-{secrets.token_hex(3)}"
        name = options.namespace or random
        live = await connection.client.get(NAMESPACE, name) if options.namespace else None
        record = _Record(
            _FORMAT, bool(live), kept=options.keep or "uninstall" in options.skip, olm=olm
        )
        namespace = cls(connection, name, package, record, options)
        for obj in await namespace.installer.conflicts() if live else ():
            raise InputError(f"a test needs a namespace to itself, and {name} has {ref(obj)}")
        if live and (other := labels_of(live).get(LABEL)):
            raise InputError(f"a test needs a namespace to itself, and {name} has one of {other}")
        namespace._may_have_operators = False
        return namespace

    @classmethod
    async def recorded(cls, connection: Connection, package: str, options: Options) -> list[Self]:
        """The namespaces that earlier tests of the package left."""
        return [
            cls(connection, name_of(live), package, _read_record(live), options)
            for live in await connection.client.list(NAMESPACE, labels={LABEL: slug(package)})
            if annotations_of(live).get(RECORD) and not is_terminating(live)
        ]

    def created(self, obj: Object) -> bool:
        # A CRD with the label may belong to another test of the package, which was kept.
        return CRD.new(name_of(obj)) in self.made if CRD.matches(obj) else self._has_label(obj)

    async def save(self) -> None:
        """Create the namespace if need be, and write the record on it."""
        record = msgspec.json.encode(
            _Record(_FORMAT, self.borrowed, self.made, self.kept, self.olm)
        )
        metadata = {"labels": self._labels, "annotations": {RECORD: record.decode()}}
        namespace = NAMESPACE.new(self.name, metadata=metadata)
        await self.client.using(manager=_FIELD_MANAGER).apply(namespace)

    async def create_prerequisites(self, documents: Iterable[Document], deadline: Deadline) -> None:
        """Create those that are absent. An object that exists is used as it is."""
        for document in sorted(documents, key=lambda it: it.value["kind"] not in _CREATED_FIRST):
            try:
                await self._create(document.value, deadline)
            except ApiError as error:
                finding = Finding(
                    "prerequisite-rejected",
                    "error",
                    f"the API server refuses {ref(document.value)}",
                    evidence=[str(error)],
                    file=document.file or None,
                    line=document.line_of() or None,
                )
                raise OlmkitError.of(finding) from None

    async def provide_apis(
        self, stand_ins: Iterable[Object], taken: Collection[str], deadline: Deadline
    ) -> None:
        """Create the stand-in CRDs in a sandbox, less those that the test brings itself."""
        crds = {name_of(crd): crd for crd in stand_ins}
        for name in crds.keys() & taken:
            del crds[name]
        present = await self.client.list(CRD, labels={STAND_IN: "true"}, metadata_only=True)
        if in_the_way := [it for it in present if name_of(it) not in crds]:
            await self.delete(in_the_way, deadline, ())
        labels = self._labels | {STAND_IN: "true"}
        absent = [
            crds[name] | {"metadata": {"name": name, "labels": labels}}
            for name in crds.keys() - set(map(name_of, present))
        ]
        await tasks.gather(*map(self.client.apply, absent))
        await self.waiter(deadline).until_ready(absent)

    async def set_targets(self, targets: Sequence[str], deadline: Deadline) -> None:
        """Have later installs watch these namespaces, and create those that are absent."""
        others = [NAMESPACE.new(name) for name in targets if name not in ("", self.name)]
        await self.create_prerequisites((Document(obj, "", 0) for obj in others), deadline)
        await self.installer.prepare(targets, self._labels)

    async def install(
        self, spec: InstallSpec, deadline: Deadline, terms: Terms
    ) -> Sequence[Finding]:
        """Install the spec's bundle, or upgrade to it, and return the warnings."""
        self._may_have_operators = True
        install = partial(self.installer.install, spec, deadline=deadline, ignore=self.ignore)
        return (await self.checking_pods(install, spec.bundles, deadline, terms)).findings

    async def remove_operators(self, deadline: Deadline) -> int:
        """Remove the package and its dependencies with their CRDs, and count the objects."""
        if not self._may_have_operators:
            return 0
        removed, shared = 0, self.connection.shared
        for package in await self.installer.removal_order(self.package) or [self.package]:
            if shared:
                footprint = await self.installer.footprint(package)
                await self.guard_deletion(footprint.crds, self.ignore)
            # What is deleted matters to the user only on their own cluster.
            with nullcontext() if shared else without_notes():
                removal = await self.installer.remove(package, delete_crds=True, deadline=deadline)
            removed += len(removal.deleted)
        self._may_have_operators = False
        return removed

    async def clear(self, deadline: Deadline) -> None:
        """Remove the operators and the prerequisites."""
        await self.remove_operators(deadline)
        await self._delete_labelled([*self.installer.setup_objects(), *self.made], deadline)

    async def close(self, deadline: Deadline) -> None:
        """Clear the namespace, then delete it or give it back. The record goes last."""
        await self.clear(deadline)
        if self.borrowed:
            marks = {"labels": {LABEL: None}, "annotations": {RECORD: None}}
            await self.client.patch(NAMESPACE, self.name, patch={"metadata": marks})
        else:
            await self._delete_labelled([NAMESPACE.new(self.name)], deadline)

    async def _delete_labelled(self, addresses: Iterable[Object], deadline: Deadline) -> None:
        live = await tasks.gather(*map(self._read, addresses))
        await self.delete([it for it in live if it and self._has_label(it)], deadline, self.ignore)

    async def _create(self, obj: Object, deadline: Deadline) -> None:
        kind = await self.client.using(retry_timeout=2).once_served(
            lambda: self.client.kind_of(obj)
        )
        address = kind.new(name_of(obj), namespace_of(obj) or self.name)
        if await self._read(address):
            return
        if address not in self.made:
            self.made.append(address)
            await self.save()
        marks = {"labels": labels_of(obj) | self._labels}
        await self.client.put(obj | {"metadata": obj["metadata"] | address["metadata"] | marks})
        if kind == CRD:
            await self.waiter(deadline).until_ready([address])

    async def _read(self, address: Object) -> Object | None:
        with suppress(NotServedError):
            kind = await self.client.kind_of(address)
            return await self.client.get(
                kind, name_of(address), namespace_of(address), metadata_only=True
            )
        return None

    def _has_label(self, obj: Object) -> bool:
        return self._labels.items() <= labels_of(obj).items()


def slug(package: str) -> str:
    """A package's name, made fit for a label, a namespace or a folder."""
    return source_name(package).removeprefix("olmkit-")


def _read_record(namespace: Object) -> _Record:
    try:
        record = msgspec.json.decode(annotations_of(namespace)[RECORD], type=_Record)
    except msgspec.DecodeError as error:
        raise OlmkitError(f"cannot read {RECORD} of {ref(namespace)}: {error}") from None
    if record.format > _FORMAT:
        raise OlmkitError(f"{ref(namespace)} was made by a newer olmkit; use that one")
    return record
