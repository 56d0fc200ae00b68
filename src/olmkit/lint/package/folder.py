"""A package folder as its rules see it."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from olmkit.api import openshift
from olmkit.bundle import layout
from olmkit.bundle.load import load_csv
from olmkit.bundle.metadata import read_metadata
from olmkit.bundle.package import Package, Release, read_release, update_graph
from olmkit.bundle.problems import Problems
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.lint.node import Node
from olmkit.lint.subject import RuleSet
from olmkit.yamlio import Document, load


class PackageFolder:
    """What cannot be read is left out here. The rules about files and bundles report it."""

    def __init__(self, path: Path, target: openshift.Release | None = None) -> None:
        self.path, self.target = path, target
        self.name = path.resolve().name
        self.folders = [it for it in layout.bundles_of_package(path) if layout.is_bundle(it)]
        self.releases: list[Release] = []
        """From oldest to newest, duplicates included."""
        for folder in self.folders:
            with suppress(InputError):
                self.releases.append(read_release(folder))
        self.releases.sort(key=lambda release: release.rank)
        self.mode: str | None = None
        self.settings = Node.of(Document(None, str(path / "ci.yaml")))
        with suppress(InputError):
            self.mode = update_graph(path)
            if (file := layout.settings_file(path)) and (documents := load(file)):
                self.settings = Node.of(documents[0])
        self.has_templates = self.settings.get("fbc", "enabled") is True
        """Whether catalog templates give the channels and edges, and the bundles do not."""

    @property
    def newest(self) -> Release | None:
        """The version that a pull request is taken to add."""
        return self.releases[-1] if self.releases else None

    @cached_property
    def linked(self) -> Package | None:
        """The package, unless its graph is not the bundles' to decide or cannot be known."""
        is_whole = len({release.name for release in self.releases}) == len(self.folders)
        if not (self.newest and self.mode and is_whole) or self.has_templates:
            return None
        return Package(self.newest.package, self.path, tuple(self.releases), self.mode)


PackageRules = RuleSet[[PackageFolder]]


def csv_of(release: Release) -> Node:
    """It is read again, since a package may have more CSVs than are worth holding."""
    return Node.of(load_csv(release.path / "manifests")[0])


def annotations_of(release: Release) -> Node:
    document = read_metadata(release.path / "metadata", Problems()).annotations
    return Node.of(document or Document(None, str(release.path)))


def for_openshift(node: Node, message: str, remedy: str) -> Finding:
    """For what works, and OperatorHub.io publishes, but the pipeline for OpenShift refuses."""
    note = "Red Hat's pipeline for OpenShift's catalogs refuses this, though OLM does not"
    return node.warning("openshift-pipeline-refuses", message, remedy, [note])
