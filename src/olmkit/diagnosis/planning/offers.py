"""The catalogs that each operator sees, with the user's new content in place of the old."""

from collections.abc import Iterable, Mapping
from functools import cache, cached_property

from olmkit.api import kinds as olm
from olmkit.api import subscription as subscriptions
from olmkit.api import v1
from olmkit.catalog.model import Catalog, CatalogPackage
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.operators import Operator
from olmkit.diagnosis.snapshot.contents import reduced
from olmkit.errors import InputError
from olmkit.objects import Object, Ref, dig, name_of, namespace_of, ref
from olmkit.resolver.v0.sources import Source


class Offers:
    """A catalog is named by its CatalogSource or ClusterCatalog. It indexes each one once."""

    def __init__(self, cluster: Cluster, new: Mapping[str, Catalog]) -> None:
        self.cluster = cluster
        self.contents = cluster.snapshot.contents
        self._new = {it: content for name, content in new.items() for it in self._named(name)}
        self._reduced = cache(self._reduce)
        self._source = cache(self._index)

    @cached_property
    def today(self) -> "Offers":
        """The same with no new content."""
        return Offers(self.cluster, {}) if self._new else self

    def is_new(self, catalog: Object) -> bool:
        return ref(catalog) in self._new

    def content(self, catalog: Object) -> Catalog | None:
        """None if it has not been read."""
        name = ref(catalog)
        return self._reduced(name) if name in self._new or name in self.contents.catalogs else None

    def packages(self, name: str, catalogs: Iterable[Object]) -> list[CatalogPackage]:
        """The package in each of these catalogs that is known to have it."""
        found = (it.packages.get(name) for it in filter(None, map(self.content, catalogs)))
        return [package for package in found if package and package.bundles]

    def source(self, catalog: Object) -> Source | None:
        """The content of a CatalogSource, as v0's resolver takes it."""
        priority = dig(catalog, "spec", "priority", default=0)
        return self._source(ref(catalog), priority) if self.content(catalog) else None

    def why_unread(self, key: str) -> str:
        """For a catalog's reference or a bundle's key."""
        return self.contents.failures.get(key, "it is not in the dump")

    def own(self, operator: Operator) -> list[Object]:
        """The catalogs from which its upgrades come, the preferred one first."""
        snapshot, top = self.cluster.snapshot, operator.top
        if operator.olm == "v1":
            known = filter(v1.is_available, self.cluster.live(v1.CLUSTER_CATALOG))
            selected = (it for it in known if v1.selects_catalog(top, it))
            return sorted(selected, key=v1.priority, reverse=True)
        if not olm.SUBSCRIPTION.matches(top):
            return []
        namespace, name = subscriptions.catalog(top)
        is_gone = snapshot.lacks(olm.CATALOG_SOURCE, name, namespace)
        return [] if is_gone else [snapshot.named(olm.CATALOG_SOURCE, name, namespace)]

    def consulted(self, operator: Operator) -> list[Object]:
        """Those that can change its resolution. v0 resolves a whole namespace from all it sees."""
        if operator.olm == "v1" or not olm.SUBSCRIPTION.matches(operator.top):
            return self.own(operator)
        installs = self.cluster.by_namespace[operator.namespace]
        found = self.cluster.visible_catalogs(installs[0])
        found += (it for install in installs for it in self.own(Operator.of_install(install)))
        return list({ref(it): it for it in found}.values())

    def _reduce(self, name: Ref) -> Catalog:
        blobs = reduced(self._new[name]) if name in self._new else self.contents.catalogs[name]
        return Catalog.of(blobs, source=name)

    def _index(self, name: Ref, priority: int) -> Source:
        return Source.of(self._reduced(name), name.name, name.namespace, priority=priority)

    def _named(self, name: str) -> set[Ref]:
        snapshot = self.cluster.snapshot
        known = [*snapshot.all(olm.CATALOG_SOURCE), *snapshot.all(v1.CLUSTER_CATALOG)]
        # A dump of Subscriptions alone still tells the names of their catalogs.
        known += (
            it for each in self.cluster.installs for it in self.own(Operator.of_install(each))
        )
        names = {ref(it): f"{namespace_of(it)}/{name_of(it)}".lstrip("/") for it in known}
        if found := {it for it, full in names.items() if name in (it.name, full)}:
            return found
        others = ", ".join(sorted(set(names.values()))) or "none"
        raise InputError(f"no CatalogSource or ClusterCatalog is named {name}; there are: {others}")
