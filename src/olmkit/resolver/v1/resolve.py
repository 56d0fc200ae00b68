"""Which bundle OLM v1 picks for a ClusterExtension, or why it picks none."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from olmkit.api import v1
from olmkit.api.graph import Entry, edge
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogBundle, CatalogPackage, suggest
from olmkit.findings import FindingId
from olmkit.objects import Object, dig
from olmkit.resolver.v1.ranges import VersionRange
from olmkit.results import Result
from olmkit.semver import Version
from olmkit.yamlio.gojson import quote

_LONGEST_RELEASE = 20


@dataclass(frozen=True, slots=True)
class Request:
    """What a ClusterExtension asks for. With no channels, every bundle of the package counts."""

    package: str
    channels: Sequence[str] = ()
    version: str = ""
    self_certified: bool = False
    """Whether it may move to any version, and not only along the catalog's upgrade edges."""

    @classmethod
    def of(cls, extension: Object) -> Self:
        asked = dig(extension, "spec", "source", "catalog", default={})
        return cls(
            v1.package(extension),
            asked.get("channels") or (),
            asked.get("version") or "",
            asked.get("upgradeConstraintPolicy") == "SelfCertified",
        )


class Installed(NamedTuple):
    name: str
    version: Version


class Source(NamedTuple):
    """A ClusterCatalog that is available, and that the extension selects."""

    name: str
    catalog: Catalog
    priority: int = 0


class Choice(NamedTuple):
    """A catalog's best bundle."""

    source: Source
    package: CatalogPackage
    bundle: CatalogBundle


@dataclass(frozen=True, slots=True)
class Resolution(Result):
    JSON_KEYS = "satisfiable install explanation bundle catalog"

    choice: Choice | None = field(default=None, repr=False)
    installed: Installed | None = None
    error: str = ""
    """Why there is no choice, in OLM's wording."""
    reasons: Sequence[str] = ()
    cause: FindingId = "no-matching-bundle"
    """The id of the finding for `error`."""

    @property
    def satisfiable(self) -> bool:
        return self.choice is not None

    @property
    def bundle(self) -> str | None:
        """The name of the chosen bundle, even if that is the installed one."""
        return self.choice.bundle.name if self.choice else None

    @property
    def catalog(self) -> str | None:
        return self.choice.source.name if self.choice else None

    @property
    def install(self) -> list[str]:
        """The next bundle's name. It is empty if there is none, or if v1 stays where it is."""
        stays = self.installed and self.installed.name == self.bundle
        return [self.bundle] if self.bundle and not stays else []

    @property
    def explanation(self) -> list[str]:
        """The answer in plain sentences, after OLM's message if it fails."""
        return [self.error, *self.reasons] if self.error else list(self.reasons)

    @property
    def message(self) -> str:
        return self.error


def resolve(
    request: Request, sources: Sequence[Source], installed: Installed | None = None
) -> Resolution:
    """One step: after an upgrade, v1 resolves again from the bundle that it has reached."""
    try:
        wanted = VersionRange.parse(request.version) if request.version else None
    except ValueError as error:
        message = f"desired version range {quote(request.version)} is invalid: {error}"
        return Resolution(error=message)
    offers, misses = [], []
    for source in sources:
        found = _offer(source, request, wanted, installed)
        if isinstance(found, str):
            misses.append(f"Catalog {source.name} {found}")
        else:
            offers.append(found)
    offers = [it for it in offers if not is_deprecated(it.package, it.bundle.name)] or offers
    if not offers:
        return Resolution(error=_failure(request, installed, []), reasons=misses)
    choice, *rivals = sorted(offers, key=lambda offer: -offer.source.priority)
    if tied := [it for it in rivals if it.source.priority == choice.source.priority]:
        reasons = [
            f"Catalog {source.name} offers {bundle.name} at priority {source.priority}."
            for source, _, bundle in (choice, *tied)
        ]
        reasons.append("Give one catalog a higher priority, or select one in the ClusterExtension.")
        return Resolution(
            error=_failure(request, installed, offers),
            reasons=reasons,
            cause="catalog-priority-tie",
        )
    if refusal := refusal_of(choice.bundle):
        reason = f"Catalog {choice.source.name} offers {choice.bundle.name}, and v1 tries no other."
        cause: FindingId = "dependency-unsupported" if choice.bundle.version else "bundle-invalid"
        return Resolution(error=refusal, reasons=[reason], cause=cause)
    return Resolution(choice, installed, reasons=_reasons(choice, rivals, installed))


def successors(
    package: CatalogPackage, installed: Installed, channels: Collection[str] = ()
) -> list[CatalogBundle]:
    """The bundles that v1 can move to in one step, by the edges of these channels or of all.

    The one that v1 prefers comes first. Unlike in v0, an entry counts although it is skipped, and
    although no chain of `replaces` leads from it to the channel's head.
    """
    names = {entry.name for entry in _entries(package, channels) if edge(entry, *installed)}
    return by_preference(package, [it for it in package.bundles.values() if it.name in names])


def is_deprecated(package: CatalogPackage, bundle: str) -> bool:
    return (schemas.BUNDLE, bundle) in package.deprecations


def precedence(version: Version | None) -> tuple[Version, ...]:
    """A version's place in v1's order, where build metadata is a release: 1.0.0+2 beats 1.0.0+1."""
    if version is None:
        return ()
    if len(version.build) <= _LONGEST_RELEASE:
        with suppress(
            ValueError
        ):  # a release is ordered like a prerelease, and must be valid as one
            return version, Version.parse(f"0.0.0-{version.build}")
    return (version,)


def _offer(
    source: Source, request: Request, wanted: VersionRange | None, installed: Installed | None
) -> Choice | str:
    """The catalog's best bundle, or the end of a sentence that says why it has none."""
    name, packages = request.package, source.catalog.packages
    if name not in packages or not packages[name].bundles:
        return f"has no package {name}{suggest(name, packages.keys() - {name}) or '.'}"
    package = packages[name]
    bundles = list(package.bundles.values())
    if request.channels:
        listed = {entry.name for entry in _entries(package, request.channels)}
        if not (bundles := [bundle for bundle in bundles if bundle.name in listed]):
            known = ", ".join(sorted(package.channels)) or "none"
            return f"has no bundle in {' or '.join(request.channels)}; its channels are {known}."
    matching = [it for it in bundles if not wanted or (it.version and it.version in wanted)]
    if not matching:
        return f"has no such version; it has {_versions(bundles)}."
    if installed and not request.self_certified:
        reachable = successors(package, installed, request.channels)
        current = precedence(installed.version)
        matching = [it for it in matching if it in reachable or precedence(it.version) == current]
        if not matching:
            return f"has no matching bundle that upgrades {installed.name}; " + (
                f"one step leads only to {_versions(reachable)}."
                if reachable
                else "nothing there replaces or skips it."
            )
    return Choice(source, package, by_preference(package, matching)[0])


def _entries(package: CatalogPackage, channels: Collection[str]) -> list[Entry]:
    chosen = (it for it in package.channels.values() if not channels or it.name in channels)
    return [entry for channel in chosen for entry in channel.entries]


def by_preference(package: CatalogPackage, bundles: list[CatalogBundle]) -> list[CatalogBundle]:
    """Highest version first, with the deprecated bundles after all the others."""

    def rank(bundle: CatalogBundle) -> tuple[bool, tuple[Version, ...]]:
        return not is_deprecated(package, bundle.name), precedence(bundle.version)

    return sorted(bundles, key=rank, reverse=True)


def _versions(bundles: list[CatalogBundle]) -> str:
    names = [
        str(it.version or it.name) for it in sorted(bundles, key=lambda it: precedence(it.version))
    ]
    return ", ".join(names) if len(names) <= 8 else f"{len(names)} from {names[0]} to {names[-1]}"


def refusal_of(bundle: CatalogBundle) -> str:
    """Why v1 does not install this bundle after it has chosen it. It is empty if v1 does."""
    name = quote(bundle.name)
    if bundle.version is None:
        return f"error getting resolved bundle version for bundle {name}: it has no valid version"
    for item in bundle.properties:
        if item.get("type") in v1.DEPENDENCY_PROPERTIES:
            return f"validating bundle {name}: {v1.dependency_message(bundle.name, item['type'])}"
    return ""


def _failure(request: Request, installed: Installed | None, offers: Sequence[Choice]) -> str:
    """As upstream, a tie also lists the catalogs of lower priority."""
    catalogs = " ".join(sorted(offer.source.name for offer in offers))
    parts = [
        f'error upgrading from currently installed version "{installed.version}":'
        if installed
        else "",
        f"{'found bundles' if offers else 'no bundles found'} for package {quote(request.package)}",
        f"matching version {quote(request.version)}" if request.version else "",
        f"in channels [{' '.join(request.channels)}]" if request.channels else "",
        f"in multiple catalogs with the same priority [{catalogs}]" if offers else "",
    ]
    return " ".join(filter(None, parts))


def _reasons(choice: Choice, rivals: Sequence[Choice], installed: Installed | None) -> list[str]:
    source, package, bundle = choice
    if installed and installed.name == bundle.name:
        reasons = [f"{bundle.name} is installed, and catalog {source.name} offers nothing better."]
    else:
        instead = f" in place of {installed.name}" if installed else ""
        reasons = [f"{bundle.name} is the best match in catalog {source.name}{instead}."]
    reasons += (
        f"Catalog {it.source.name} offers {it.bundle.name}, but has a lower priority."
        for it in rivals
    )
    if is_deprecated(package, bundle.name):
        reasons.append(f"{bundle.name} is deprecated, as is every other match.")
    return reasons
