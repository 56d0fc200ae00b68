"""What `olmkit test` and the pytest plugin need of an OLM, whichever version it is."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from olmkit.api.installmode import InstallMode
from olmkit.bundle.model import Bundle
from olmkit.catalog.model import Catalog, CatalogBundle
from olmkit.findings import Finding
from olmkit.kube.wait import Deadline
from olmkit.objects import Kind, Object
from olmkit.operators.outcome import Outcome, Removal
from olmkit.operators.publish.catalog_pod import PodOptions


@dataclass(frozen=True, slots=True)
class InstallSpec:
    """A catalog to serve, and the bundle to install from it. Other packages are dependencies."""

    catalog: Catalog
    bundle: Bundle
    """The version to reach. The catalog holds it with inline objects and no image."""
    channel: str
    sources: Sequence[Bundle] = ()
    """The catalog's other bundles, so that findings can name their files too."""
    pod: PodOptions = field(default_factory=PodOptions)

    @property
    def bundles(self) -> list[Bundle]:
        return [self.bundle, *self.sources]

    def csvs(self) -> list[Object]:
        """The bundle's, and then those of its dependencies, which may have no files."""
        read = {bundle.name: bundle.csv for bundle in self.bundles}
        inline = (it.csv() for it in self._listed() if it.name not in read)
        return [*read.values(), *filter(None, inline)]

    def objects(self) -> list[Object]:
        """The inline manifests of all the catalog's bundles."""
        return [obj for bundle in self._listed() for obj in bundle.objects()]

    def _listed(self) -> list[CatalogBundle]:
        return [it for package in self.catalog.packages.values() for it in package.bundles.values()]


class Footprint(Protocol):
    """What the removal of an operator with its CRDs would delete."""

    @property
    def crds(self) -> Sequence[Object]: ...

    @property
    def operands(self) -> Sequence[Object]:
        """The custom resources of those CRDs, in all namespaces."""

    def everything(self) -> Sequence[Object]:
        """Those and all other objects. It is empty after a complete removal."""


class Installer(Protocol):
    """Installs and removes operators in one namespace. It keeps no state of its own.

    `ignore` holds the ids of the findings that the user accepts. Any other error among the
    findings is raised as an `OlmkitError`, with the file and line that it is about.
    """

    @property
    def kinds(self) -> Sequence[Kind]:
        """OLM's own kinds that an install creates, and a removal must delete."""

    def is_for_operator(self, obj: Object) -> bool:
        """Whether OLM made this object, wherever it is, for the namespace's operators."""

    def is_setup(self, obj: Object) -> bool:
        """Whether OLM made this object because of `prepare`, so that it outlives an operator."""

    async def conflicts(self) -> Sequence[Object]:
        """The objects which show that somebody else already uses OLM in the namespace."""

    async def prepare(self, targets: Sequence[str], labels: Mapping[str, str]) -> None:
        """Have later installs watch these namespaces, and use no catalog but their own.

        The namespaces must exist, and `[""]` means all. What it creates gets the labels.
        """

    def setup_objects(self) -> Sequence[Object]:
        """The addresses of what `prepare` creates. The caller deletes them after the operators."""

    async def preflight(self, spec: InstallSpec, *, ignore: Collection[str]) -> Sequence[Finding]:
        """Check that the install would lose nothing, and return the warnings. It only reads."""

    async def install(
        self, spec: InstallSpec, *, deadline: Deadline, ignore: Collection[str]
    ) -> Outcome:
        """Install the bundle, or upgrade to it along the catalog's edges, after `prepare`.

        It runs the preflight, and returns once the operator and its dependencies run.
        """

    async def run_bundle(
        self,
        bundle: Bundle,
        mode: InstallMode | None,
        *,
        deadline: Deadline,
        ignore: Collection[str],
    ) -> Outcome:
        """Install one bundle as `olmkit run bundle` does. It needs no `prepare`."""

    async def upgrade_bundle(
        self, bundle: Bundle, *, deadline: Deadline, ignore: Collection[str]
    ) -> Outcome:
        """Upgrade to one bundle as `olmkit run bundle-upgrade` does, even with no edge to it."""

    async def packages(self) -> Sequence[str]:
        """The packages that are installed in the namespace, as far as the user may see."""

    async def removal_order(self, package: str) -> Sequence[str]:
        """The package and the dependencies that `install` brought, in the order to remove them.

        It is empty if none is installed. A package can appear twice.
        """

    async def footprint(self, package: str) -> Footprint:
        """What `remove` with `delete_crds` would delete now. It only reads."""

    async def remove(self, package: str, *, delete_crds: bool, deadline: Deadline) -> Removal:
        """Remove one package as `olmkit cleanup` does."""
