"""The helpers that tests call. Each blocks until it is done, or raises an OlmkitError."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from olmkit import yamlio
from olmkit.bundle.model import Bundle
from olmkit.diagnosis.examine import examine
from olmkit.diagnosis.scope import Scope
from olmkit.errors import InputError, OlmkitError
from olmkit.objects import Object
from olmkit.operators.inputs import load_folder
from olmkit.operators.outcome import Outcome
from olmkit.pytest_plugin.cluster import Cluster, render
from olmkit.pytest_plugin.tenancy import Target, Tenancy

__tracebackhide__ = True

PathLike = str | os.PathLike[str]


class Namespace:
    """One test's namespace. A target is an object or `Kind/name`; paths start at `root`."""

    def __init__(self, cluster: Cluster, root: Path) -> None:
        self._run = cluster.run
        self._client = cluster.client
        self._root = root
        self._tenancy = Tenancy(cluster.client, cluster.timeout, simulated=cluster.simulated)
        self.name = self._tenancy.namespace

    def __enter__(self) -> Self:
        self._run(self._tenancy.begin())
        return self

    def __exit__(self, *exception: object) -> None:
        self._run(self._tenancy.end())

    def __repr__(self) -> str:
        return f"Namespace({self.name!r})"

    def apply(self, obj: Object) -> Object:
        """Create or update an object, here unless it names another namespace."""
        return self._run(self._tenancy.apply(obj))

    def apply_file(self, path: PathLike) -> list[Object]:
        documents = yamlio.load_objects(yamlio.load(self._root / path))
        return [self.apply(document.value) for document in documents]

    def get(self, target: Target) -> Object | None:
        return self._run(self._tenancy.get(target))

    def wait(
        self,
        target: Target,
        until: Callable[[Object], object] | None = None,
        *,
        timeout: float | None = None,
    ) -> Object:
        """The object, once it exists and passes `until`, or by default once it is ready.

        A KeyError or IndexError from `until` means "not yet".
        """
        return self._run(self._tenancy.wait(target, until, timeout))

    def delete(self, target: Target) -> None:
        """Delete an object, and wait until it is gone."""
        self._run(self._tenancy.delete(target))

    def install(self, path: PathLike, install_mode: str | None = None) -> "Operator":
        """Install a bundle folder, by default in OwnNamespace mode where it supports that."""
        return self._operator(self._run(self._tenancy.install(self._load(path), install_mode)))

    def upgrade(self, path: PathLike) -> "Operator":
        """Upgrade the installed operator of the same package to this bundle folder."""
        return self._operator(self._run(self._tenancy.upgrade(self._load(path))))

    def describe(self) -> str:
        """What doctor finds here, as text. It never raises, which would hide a test's failure."""
        try:
            findings = self._run(examine(self._client, Scope(self.name))).findings
        except OlmkitError as error:
            return f"cannot examine namespace {self.name}: {error}"
        return render(findings) or f"no problems found in namespace {self.name}"

    def _operator(self, outcome: Outcome) -> "Operator":
        return Operator(self, outcome.package, outcome.version, outcome.csv)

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

    def upgrade(self, path: PathLike) -> None:
        """Upgrade it to this bundle folder."""
        upgraded = self.namespace.upgrade(path)
        self.version, self.csv = upgraded.version, upgraded.csv
