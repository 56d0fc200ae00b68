"""One package on one cluster: what the steps are given, and what they leave for later ones."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from olmkit import events, yamlio
from olmkit.catalog.load.sources import fetch_catalog
from olmkit.catalog.model import Catalog
from olmkit.diagnosis.wait import Deadline
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.objects import name_of
from olmkit.oci.registry import Registries
from olmkit.operators.v0.install import InstallSpec
from olmkit.testing.inputs.dependencies import Suppliers
from olmkit.testing.inputs.selection import Source
from olmkit.testing.inputs.subject import Subject
from olmkit.testing.local.inherited import passed
from olmkit.testing.modes import parse_mode
from olmkit.testing.options import EVERY_MODE, Options
from olmkit.testing.targets.baseline import Baseline
from olmkit.testing.targets.namespace import Workspace
from olmkit.testing.targets.target import Cluster, Site
from olmkit.yamlio import Document


class Skip(Exception):  # noqa: N818 - it is no error
    """Raised by a step that has nothing to test. The message says why."""


@dataclass(frozen=True, slots=True)
class Inputs:
    """What all trials share, read once."""

    options: Options
    prerequisites: Sequence[Document]
    catalogs: Sequence[Catalog]
    suppliers: Suppliers

    @classmethod
    async def read(cls, options: Options, sources: Sequence[Source]) -> Self:
        for mode in set(options.install_modes) - {EVERY_MODE}:
            parse_mode(mode)  # to refuse a wrong one before any test
        passed(options.env, os.environ)  # likewise
        documents = [document for path in options.apply for document in yamlio.load(path)]
        prerequisites = list(yamlio.load_objects(documents))
        for document in prerequisites:
            if not name_of(document.value):
                raise document.error("a prerequisite needs a metadata.name")
        async with Registries(options.registry) as registries:
            catalogs = [await fetch_catalog(registries, name) for name in options.catalogs]
        folders = [source for source in sources if not isinstance(source, str)]
        return cls(options, prerequisites, catalogs, Suppliers(folders, catalogs, options.registry))


@dataclass(slots=True)
class Trial:
    inputs: Inputs
    site: Site
    subject: Subject
    install_mode: str | None = None
    """The mode asked for, as written. None leaves the choice to `install`."""

    deadline: Deadline = field(init=False)
    """Of the current step."""
    task: events.Task = field(init=False)
    """Of the current step."""
    findings: list[Finding] = field(init=False)
    """Of the current step, which fails if one is an error."""

    offer: InstallSpec = field(init=False)
    """From the `catalog` step."""
    cluster: Cluster = field(init=False)
    """From the `cluster` step."""
    workspace: Workspace | None = None
    """From the first install until it is closed."""
    baseline: Baseline | None = None
    """From the first install, on a sandbox."""
    targets: Sequence[str] = ()
    """The namespaces that the installed operator watches; `[""]` is all."""
    obstacles: dict[str, Sequence[str]] = field(default_factory=dict)
    """By CSV name, why its dependencies could not be found."""
    has_operators: bool = False
    ran: str | None = None
    secrets: set[str] = field(default_factory=set)
    """Values given to the command of `--run`, which no dump may hold."""

    @property
    def options(self) -> Options:
        return self.inputs.options

    @property
    def client(self) -> Client:
        return self.cluster.client

    @property
    def namespace(self) -> str:
        assert self.workspace, "nothing has been installed"
        return self.workspace.namespace

    async def remove_operators(self) -> int:
        removed = 0
        if self.workspace and self.has_operators:
            removed = await self.workspace.remove_operators(self.deadline)
            self.has_operators = False
        return removed
