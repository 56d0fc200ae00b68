"""What OLM's resolver needs from a whole catalog to install each bundle of a part of it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from olmkit.api.kinds import SUBSCRIPTION
from olmkit.catalog.model import Catalog
from olmkit.findings import Finding, abridged
from olmkit.resolver.v0.requirements import Requirement, requirements_of
from olmkit.resolver.v0.resolve import Resolution, resolve
from olmkit.resolver.v0.sources import Entry, Source

_NAMESPACE = "default"


class Need(NamedTuple):
    package: str
    channel: str
    bundle: str
    reason: str


class Dependencies:
    """Ask `missing_from` again after adding what it names, until it names nothing."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._named: set[Entry] = set()
        """No entry is named twice, so the asking ends."""
        self._failures: list[tuple[Entry, Resolution]] = []

    @cached_property
    def _whole(self) -> Source:
        return Source.of(self._catalog, "source", _NAMESPACE)

    def missing_from(self, part: Catalog) -> list[Need]:
        """Some of what is missing. A requirement that an earlier need may meet waits its turn.

        The newest versions choose first, since what they get often suits the older ones too.
        """
        kept = Source.of(part, "filtered", _NAMESPACE, priority=1)
        bundles = {(it.package, it.name): it for it in kept.entries if requirements_of(it)}
        needs: dict[Entry, Need] = {}
        self._failures.clear()
        for entry in sorted(bundles.values(), key=lambda it: it.version or (), reverse=True):
            if (resolution := _install(entry, kept)).satisfiable:
                continue
            self._failures.append((entry, resolution))
            for dependent, requirement, found in self._providers(entry, kept):
                if found not in self._named and not any(map(requirement.matches, needs)):
                    reason = f"{dependent.name} requires {requirement.plainly()}"
                    needs[found] = Need(found.package, found.channel, found.name, reason)
        self._named.update(needs)
        return list(needs.values())

    def _providers(self, entry: Entry, kept: Source) -> Iterator[tuple[Entry, Requirement, Entry]]:
        """A kept bundle, one of its requirements, and the bundle of the whole that meets it.

        The resolver prefers the entry's own catalog, so it takes little from the whole one.
        """
        resolution = _install(entry, kept, self._whole)
        ours = [it.entry for it in resolution.choices if it.source is kept] or [entry]
        theirs = [it.entry for it in resolution.choices if it.source is not kept]
        for dependent in ours:
            for requirement in requirements_of(dependent):
                offers = theirs if resolution.satisfiable else self._offers(requirement, kept)
                if found := next(filter(requirement.matches, offers), None):
                    yield dependent, requirement, found

    def _offers(self, requirement: Requirement, kept: Source) -> list[Entry]:
        """For a bundle that also needs another catalog, and still gets what this one has."""
        return [] if _ranked(requirement, kept) else _ranked(requirement, self._whole)

    def findings(self) -> Iterator[Finding]:
        """A warning for each package with bundles that the last part could not install."""
        by_package = defaultdict(list)
        for entry, resolution in self._failures:
            by_package[entry.package].append((entry.name, resolution))
        for package, failures in sorted(by_package.items()):
            names = ", ".join(abridged((name for name, _ in failures), 3))
            yield Finding(
                "dependency-unsatisfiable",
                "warning",
                f"the catalog does not have all that {package} requires, for {names}",
                evidence=failures[0][1].explanation,
                fix="Give the cluster another catalog that provides the rest.",
            )


def _ranked(requirement: Requirement, source: Source) -> list[Entry]:
    return source.ranked(filter(requirement.matches, requirement.shortlist(source)))


def _install(entry: Entry, home: Source, *others: Source) -> Resolution:
    spec = {"name": entry.package, "channel": entry.channel, "startingCSV": entry.name}
    spec |= {"source": home.name, "sourceNamespace": _NAMESPACE}
    return resolve(_NAMESPACE, [home, *others], [SUBSCRIPTION.new(entry.package, spec=spec)])
