"""What is known of one operator's versions, the installed one and those that OLM can reach."""

from collections.abc import Iterator
from dataclasses import replace

from olmkit.api import installplan, keys, openshift, removals, v1
from olmkit.api import kinds as olm
from olmkit.api.csv import Api
from olmkit.catalog import schemas
from olmkit.catalog.model import CatalogBundle, CatalogPackage
from olmkit.diagnosis.operators import Operator
from olmkit.diagnosis.planning import futures, obstacles
from olmkit.diagnosis.planning.obstacles import Obstacle, block
from olmkit.diagnosis.planning.offers import Offers
from olmkit.diagnosis.planning.question import Target
from olmkit.diagnosis.snapshot import contents
from olmkit.diagnosis.snapshot.fields import maxima
from olmkit.diagnosis.snapshot.model import Needs
from olmkit.kube import kinds
from olmkit.objects import Object, annotations_of, dig, name_of
from olmkit.resolver.v1 import resolve as extensions
from olmkit.semver import Version

Route = list[CatalogBundle]


class Versions:
    """It judges them against a target. Its answers follow the snapshot as more is read into it."""

    def __init__(self, offers: Offers, operator: Operator, target: Target) -> None:
        self.offers, self.operator, self.target = offers, operator, target
        self._snapshot = offers.cluster.snapshot
        current = Version.try_parse(self._snapshot.kubernetes.partition("-")[0])
        self.current = current.minor if current else None
        """The minor version of the cluster's Kubernetes, if that is known."""

    def needs_catalogs(self) -> bool:
        return self._shipped() is None or block(self.installed_obstacles())

    def bundles_to_read(self) -> Iterator[tuple[CatalogBundle, bool]]:
        """Each bundle that bears on some target, and whether it does on this one.

        The caller reads one before it asks for the next.
        """
        if (own := self.listed()) and (self._shipped() is None or self._snapshot.revision < 3):
            yield own, True
        is_blocked = block(self.installed_obstacles())
        for *_, bundle in self.routes():
            yield bundle, is_blocked
            is_blocked = is_blocked and block(self.obstacles_of(bundle))
        is_blocked = block(self.installed_obstacles())
        for bundle in self._later():
            yield bundle, is_blocked and not block(self.obstacles_of(bundle))
            is_blocked = is_blocked and block(self.obstacles_of(bundle))

    # The installed version.

    def installed_obstacles(self) -> list[Obstacle]:
        by_maximum = obstacles.of_properties(self.maxima() or (), self.target)
        return [*by_maximum, *self.in_installed_manifests()]

    def in_installed_manifests(self) -> list[Obstacle]:
        csv, own, shipped = self.operator.csv, self.listed(), self._shipped()
        needs = self.needs(own) if own else Needs()
        if csv and (self._snapshot.revision > 2 or not self.is_read(own)):
            live = contents.needs_of(csv, shipped or ())
            needs = replace(live, ships=needs.ships) if shipped is None else live
        return self._in_manifests(needs, is_installed=True)

    def maxima(self) -> list[Object] | None:
        """Its `olm.maxOpenShiftVersion` properties, or None if they are not known."""
        operator, revision = self.operator, self._snapshot.revision
        if operator.csv:
            # OLM notes the catalog's properties. The publisher's word counts without that too.
            noted = annotations_of(operator.csv)
            found = maxima(noted.get(keys.PROPERTIES, ""))
            found = found or maxima(noted.get(keys.DECLARED_PROPERTIES, ""))
            # Revision 2 kept the types of these properties, but not their values.
            if revision > 2 or (revision == 2 and not found):
                return found
        for deployment in self._snapshot.all(kinds.DEPLOYMENT, operator.namespace):
            if revision > 2 and v1.owner(deployment) == name_of(operator.top):
                template = dig(deployment, "spec", "template", default={})
                return maxima(annotations_of(template).get(keys.DECLARED_PROPERTIES, ""))
        own = self.listed()
        return own.properties if own else None

    def unseen(self) -> list[str]:
        """What could make it block, and is not in the snapshot."""
        revision, minor = self._snapshot.revision, self.target.minor
        unseen = [openshift.MAXIMUM] if self.target.openshift and self.maxima() is None else []
        since = self.current if self.current and self.current <= minor else 0
        loses_apis = any(since < removal <= minor for removal in removals.RELEASES)
        if loses_apis and not self.is_read(self.listed()):
            unseen += ["manifests"] if self._shipped() is None else []
            has_webhooks = dig(self.operator.csv, "spec", "webhookdefinitions")
            unseen += ["webhooks"] if revision == 1 or (revision == 2 and has_webhooks) else []
        return unseen

    def listed(self) -> CatalogBundle | None:
        """Its entry in a catalog. New content may have dropped it, so today's counts too."""
        operator, today = self.operator, self.offers.today
        packages = [*today.packages(operator.package, today.own(operator)), *self.packages()]
        return next(filter(None, (it.bundles.get(operator.bundle) for it in packages)), None)

    def _shipped(self) -> list[Api] | None:
        """The kinds in its InstallPlan. OLM deletes old plans, and v1 makes none."""
        operator = self.operator
        if operator.top is operator.csv and keys.PROPERTIES not in annotations_of(operator.top):
            return []  # a CSV that was applied by hand came with no bundle
        plan = self.offers.cluster.plan_for(operator.bundle, operator.namespace)
        steps = (it for it in installplan.steps(plan) if it.get("resolving") == operator.bundle)
        found = [Api.from_json(step.get("resource")) for step in steps]
        return found if found and operator.csv else None

    # The versions in its catalogs.

    def packages(self) -> list[CatalogPackage]:
        return self.offers.packages(self.operator.package, self.offers.own(self.operator))

    def is_read(self, bundle: CatalogBundle | None) -> bool:
        return bundle is not None and contents.key_of(bundle) in self.offers.contents.bundles

    def needs(self, bundle: CatalogBundle) -> Needs:
        """From its manifests or, failing those, from what the catalog repeats of its CSV."""
        described = [olm.CSV.new("", spec=it) for it in bundle.values(schemas.CSV_METADATA)]
        found = self.offers.contents.bundles.get(contents.key_of(bundle))
        return found or contents.needs_of_manifests(described)

    def obstacles_of(self, bundle: CatalogBundle) -> list[Obstacle]:
        by_maximum = obstacles.of_properties(bundle.properties, self.target)
        return [*by_maximum, *self._in_manifests(self.needs(bundle), is_installed=False)]

    def first_in_channel(self) -> CatalogBundle | None:
        """The lowest later version that does not block, whether or not OLM can reach it."""
        first = next((it for it in self._later() if not block(self.obstacles_of(it))), None)
        is_known = self.is_read(first) or not block(self.in_installed_manifests())
        return first if is_known else None

    def _later(self) -> list[CatalogBundle]:
        operator = self.operator
        found: dict[Version, CatalogBundle] = {}
        for package in self.packages():
            unnamed = package.channels if operator.olm == "v1" else [package.default_channel]
            channels = filter(None, map(package.channels.get, operator.channels or unnamed))
            for entry in (entry for channel in channels for entry in channel.entries):
                version = package.versions.get(entry.name)
                if version and operator.version and version > operator.version:
                    found.setdefault(version, package.bundles[entry.name])
        return [found[version] for version in sorted(found)]

    def routes(self) -> list[Route]:
        """The route to each bundle that OLM can reach, the nearest first."""
        operator, packages = self.operator, self.packages()
        if not packages or not operator.version:
            return []
        if operator.olm == "v1":
            return _v1_routes(operator, operator.version, packages)
        future = futures.of_namespace(self.offers, operator)
        names = future.routes.get(name_of(operator.top), [])
        if future.unread:  # the resolver would miss the dependencies that those catalogs offer
            names = futures.by_edges(operator, packages[0]).path(operator.bundle)
        bundles = [packages[0].bundles[name] for name in names]
        return [bundles[: index + 1] for index in range(len(bundles))]

    def _in_manifests(self, needs: Needs, *, is_installed: bool) -> list[Obstacle]:
        where = self.operator.olm, self.target, self.current
        return list(obstacles.of_needs(needs, *where, is_installed=is_installed))


def _v1_routes(operator: Operator, version: Version, packages: list[CatalogPackage]) -> list[Route]:
    """An extension can be pinned to each version in turn, so it can follow any edge."""
    reached = [extensions.Installed(operator.bundle, version)]
    routes: dict[str, Route] = {operator.bundle: []}
    for start in reached:
        offered = (extensions.successors(it, start, operator.channels) for it in packages)
        for bundle in (bundle for bundles in offered for bundle in bundles):
            is_usable = bundle.name not in routes and not extensions.refusal_of(bundle)
            if is_usable and bundle.version and bundle.version >= start.version:
                routes[bundle.name] = [*routes[start.name], bundle]
                reached.append(extensions.Installed(bundle.name, bundle.version))
    return sorted(
        filter(None, routes.values()), key=lambda it: extensions.precedence(it[-1].version)
    )
