"""What a step is given and what it returns. Steps pass data to later ones only as artifacts."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

from olmkit import events, yamlio
from olmkit.api.installmode import InstallMode
from olmkit.catalog.load.sources import fetch_catalog
from olmkit.catalog.model import Catalog
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import name_of
from olmkit.oci.failures import RegistryError
from olmkit.oci.registry import Registries
from olmkit.operators.installer import InstallSpec
from olmkit.testing.inputs.dependencies import Dependencies, DependencyResolver
from olmkit.testing.inputs.listings import Listing
from olmkit.testing.inputs.selection import Source
from olmkit.testing.inputs.subject import Subject
from olmkit.testing.local.environment import passed
from olmkit.testing.options import EVERY_MODE, Options
from olmkit.testing.results import EdgeResult
from olmkit.testing.targets.namespace import PackageNamespace
from olmkit.testing.targets.target import Connection, Target
from olmkit.yamlio import Document


@dataclass(frozen=True, slots=True)
class Inputs:
    """What the tests of all packages share. It is read once."""

    options: Options
    prerequisites: Sequence[Document]
    catalogs: Sequence[Catalog]
    dependencies: Mapping[Catalog | None, DependencyResolver]
    """For the packages of each catalog under test, and under None for all others."""
    has_one_package: bool
    unreachable: dict[str, RegistryError] = field(default_factory=dict)
    """The registries that gave no answer to a test, by host."""

    @classmethod
    async def read(cls, options: Options, sources: Sequence[Source], has_one_package: bool) -> Self:
        """It also rejects a wrong `--install-mode` or `--env`, before any test starts."""
        for mode in set(options.install_modes) - {EVERY_MODE}:
            InstallMode.parse(mode)
        passed(options.env, os.environ)
        documents = [document for path in options.apply for document in yamlio.load(path)]
        prerequisites = list(yamlio.load_objects(documents))
        for document in prerequisites:
            if not name_of(document.value):
                raise document.error("a prerequisite needs a metadata.name")
        async with Registries(options.registry) as registries:
            catalogs = [await fetch_catalog(registries, name) for name in options.catalogs]
        folders = [source for source in sources if isinstance(source, Path)]
        dependencies: dict[Catalog | None, DependencyResolver] = {}
        dependencies[None] = DependencyResolver(folders, catalogs, options.registry)
        for source in sources:
            if isinstance(source, Listing) and source.catalog not in dependencies:
                tested = {source.reference: source.catalog}
                dependencies[source.catalog] = DependencyResolver(
                    (), catalogs, options.registry, tested
                )
        return cls(options, prerequisites, catalogs, dependencies, has_one_package)


@dataclass(frozen=True, slots=True)
class BundleCatalog:
    """The artifact of `catalog`: one bundle and its dependencies, ready to install."""

    spec: InstallSpec
    dependencies: Dependencies


@dataclass(frozen=True, slots=True)
class Placement:
    """The artifact of `install`: where the operator runs, and what it watches."""

    namespace: str
    mode: InstallMode
    examples_namespace: str
    """A namespace that the operator watches and the test created, or else the operator's own."""


@dataclass(frozen=True, slots=True)
class CodeRun:
    """The artifact of `run`: the operator's own code has run."""

    deployment: str | None
    """The one whose code ran as a local process."""
    secrets: Collection[str]
    """The values that the code was given, which no dump may contain."""


@dataclass(frozen=True, slots=True)
class Edges:
    """The artifact of `upgrade`: how each edge fared."""

    results: Sequence[EdgeResult]


Artifact = Connection | BundleCatalog | Placement | CodeRun | Edges
A = TypeVar("A", bound=Artifact)


@dataclass(frozen=True, slots=True)
class StepOutput:
    summary: str = ""
    """What the step did, or why it was skipped."""
    findings: Sequence[Finding] = ()
    """The step fails if one of them is an error."""
    artifact: Artifact | None = None
    skipped: bool = False
    """Whether there was nothing to test."""
    error: Exception | None = None
    """What stopped the step. One that has no findings or artifact to keep can just raise it."""


@dataclass(frozen=True, slots=True)
class StepContext:
    inputs: Inputs
    target: Target
    subject: Subject
    install_mode: str | None
    """The mode that the user asked for, as written. None leaves the choice to `install`."""
    deadline: Deadline
    task: events.Task
    artifacts: Sequence[Artifact]
    """Those of the earlier steps."""

    def artifact(self, type_: type[A]) -> A:
        """The artifact of a step that this one lists in its `needs`."""
        artifact = find_artifact(self.artifacts, type_)
        assert artifact, f"no earlier step has returned a {type_.__name__}"
        return artifact

    @property
    def options(self) -> Options:
        return self.inputs.options

    @property
    def client(self) -> Client:
        return self.artifact(Connection).client

    @property
    def namespace(self) -> PackageNamespace:
        """The test's, for a step that has prepared it or needs `install`."""
        assert self.target.namespace
        return self.target.namespace


def find_artifact(artifacts: Sequence[Artifact], type_: type[A]) -> A | None:
    return next((artifact for artifact in artifacts if isinstance(artifact, type_)), None)
