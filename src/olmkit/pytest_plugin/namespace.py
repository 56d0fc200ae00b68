"""The helpers that tests call. Each blocks until it is done, or raises an OlmkitError."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from olmkit import yamlio
from olmkit.bundle.model import Bundle
from olmkit.diagnosis.examine import examine
from olmkit.diagnosis.scope import Scope
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.findings.text import render_findings
from olmkit.objects import Object
from olmkit.operators.outcome import Outcome
from olmkit.operators.publish.inputs import load_folder
from olmkit.pytest_plugin.cluster import Cluster
from olmkit.pytest_plugin.lookup import ObjectOrName
from olmkit.pytest_plugin.scratch import FixtureNamespace

__tracebackhide__ = True

PathLike = str | os.PathLike[str]


class Namespace:
    """One test's namespace. A target is an object or `Kind/name`; paths start at `root`.

    `ignore` lists the ids of the findings to accept.
    """

    def __init__(self, cluster: Cluster, root: Path) -> None:
        self._run = cluster.run
        self._flags = cluster.flags
        self._root = root
        self._scratch = FixtureNamespace(cluster)
        self.name = self._scratch.name

    def __enter__(self) -> Self:
        self._run(self._scratch.open())
        return self

    def __exit__(self, *exception: object) -> None:
        self._run(self._scratch.close())

    def __repr__(self) -> str:
        return f"Namespace({self.name!r})"

    def apply(self, obj: Object, *, ignore: Collection[str] = ()) -> Object:
        """Create or update an object, here unless it names another namespace."""
        return self._run(self._scratch.apply(obj, ignore))

    def apply_file(self, path: PathLike, *, ignore: Collection[str] = ()) -> list[Object]:
        documents = yamlio.load_objects(yamlio.load(self._root / path))
        return [self.apply(document.value, ignore=ignore) for document in documents]

    def get(self, target: ObjectOrName) -> Object | None:
        return self._run(self._scratch.get(target))

    def wait(
        self,
        target: ObjectOrName,
        until: Callable[[Object], object] | None = None,
        *,
        timeout: float | None = None,
    ) -> Object:
        """The object, once it exists and passes `until`, or by default once it is ready.

        A KeyError or IndexError from `until` means "not yet". An object that cannot say whether it
        is ready needs `until`.
        """
        return self._run(self._scratch.wait(target, until, timeout))

    def delete(self, target: ObjectOrName, *, ignore: Collection[str] = ()) -> None:
        """Delete an object, and wait until it is gone."""
        self._run(self._scratch.delete_named(target, ignore))

    def install(
        self, path: PathLike, install_mode: str | None = None, *, ignore: Collection[str] = ()
    ) -> "Operator":
        """Install a bundle folder, by default in OwnNamespace mode where it supports that."""
        bundle = self._load(path)
        return self._operator(self._run(self._scratch.install(bundle, install_mode, ignore)))

    def upgrade(self, path: PathLike, *, ignore: Collection[str] = ()) -> "Operator":
        """Upgrade the installed operator of the same package to this bundle folder."""
        return self._operator(self._run(self._scratch.upgrade(self._load(path), ignore)))

    def describe(self) -> str:
        """What doctor finds here, as text. It never raises, which would hide a test's failure."""
        try:
            findings = self._run(examine(self._scratch.client, Scope(self.name))).findings
        except OlmkitError as error:
            return f"cannot examine namespace {self.name}: {error}"
        return (
            render_findings(findings, self._flags) or f"no problems found in namespace {self.name}"
        )

    def _operator(self, outcome: Outcome) -> "Operator":
        return Operator(self, outcome.package, outcome.version, outcome.csv, outcome.findings)

    def _load(self, path: PathLike) -> Bundle:
        if not (bundle := load_folder(str(self._root / path))):
            raise InputError("not a bundle folder", file=path)
        return bundle


@dataclass
class Operator:
    """An installed operator."""

    namespace: Namespace
    package: str
    version: str
    csv: str
    """The name of its ClusterServiceVersion."""
    findings: Sequence[Finding] = ()
    """The warnings and the ignored findings of its install or its last upgrade."""

    def upgrade(self, path: PathLike, *, ignore: Collection[str] = ()) -> None:
        """Upgrade it to this bundle folder."""
        upgraded = self.namespace.upgrade(path, ignore=ignore)
        self.version, self.csv, self.findings = upgraded.version, upgraded.csv, upgraded.findings
