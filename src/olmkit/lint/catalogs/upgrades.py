"""What a new catalog does to an operator that was installed from the old one, at any version."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from olmkit.api import graph
from olmkit.catalog.model import CatalogPackage, Channel
from olmkit.findings import Finding, FindingId, Severity, abridged
from olmkit.resolver.routes import Routes
from olmkit.resolver.v1.resolve import is_deprecated, precedence, refusal_of
from olmkit.results import Result
from olmkit.semver import Version

Versions = Mapping[str, Version]

_MOST_NAMES = 12
_MOST_LINES = 10
_MOST_CHANNELS = 3


@dataclass(frozen=True, slots=True)
class Stranded(Result):
    JSON_KEYS = "package channel bundle version already otherChannels"

    package: str
    channel: str
    bundle: str
    version: Version | None
    already: bool
    """Whether the old catalog had stranded it too, and had taken it no further."""
    other_channels: list[str] = field(default_factory=list)
    """The channels of the new catalog in which it reaches the head, with no downgrade."""


class Upgrades:
    """One package in both catalogs. One that a catalog lacks has no channels there."""

    def __init__(self, old: CatalogPackage, new: CatalogPackage, olm: str) -> None:
        self._old, self._new, self._olm = old, new, olm
        self._versions = new.versions | old.versions
        bundles = (*old.bundles.values(), *new.bundles.values())
        self._positions = {bundle: index for index, bundle in enumerate(bundles)}
        self._uninstallable = {n for n, it in old.bundles.items() if olm == "v1" and refusal_of(it)}
        self._offered = {name: self._installable(it) for name, it in sorted(old.channels.items())}
        self._before = {name: self._routes(old, name, it) for name, it in self._offered.items()}
        self._after = {
            name: self._routes(new, name, self._offered.get(name, ())) for name in new.channels
        }
        self.stranded = [
            Stranded(
                old.name, channel, name, self._versions.get(name), self._is_old_fault(channel, name)
            )
            for channel, names in self._offered.items()
            for name in names
            if channel not in self._after or not self._after[channel].reaches_head(name)
        ]
        self._find_other_channels()

    @property
    def heads(self) -> list[str]:
        """What a new install gets, for each usable channel of the new catalog."""
        return [routes.head for _, routes in sorted(self._after.items()) if routes.head]

    def steps(self) -> Iterator[tuple[str, str]]:
        """The upgrades that the new catalog makes from the old one's versions, and onwards."""
        for channel in sorted(self._offered.keys() & self._after.keys()):
            untaken = dict(self._after[channel].steps)
            for start in self._offered[channel]:
                name = start
                while target := untaken.pop(name, None):
                    yield name, target
                    name = target

    def findings(self) -> Iterator[Finding]:
        if self._old.channels and not self._new.channels:
            yield self._package_removed()
            return
        stranded = {name: list(it) for name, it in groupby(self.stranded, lambda it: it.channel)}
        for name in sorted(self._old.channels.keys() - self._new.channels.keys()):
            yield self._channel_removed(name, stranded.get(name, []))
        for name, channel in sorted(self._new.channels.items()):
            yield from self._head_downgraded(channel)
            yield from self._downgrades(channel)
            for already in (False, True):
                if some := [it for it in stranded.get(name, ()) if it.already == already]:
                    yield self._no_route(channel, some)
        if names := in_order(self._uninstallable, self._versions):
            message = f"OLM v1 cannot install {listing(names)}, so no upgrade from there is checked"
            yield Finding("dependency-unsupported", "info", message)

    def _is_old_fault(self, channel: str, name: str) -> bool:
        before, after = self._before[channel], self._after.get(channel)
        if before.reaches_head(name) or not after:
            return not before.reaches_head(name)
        if not before.head:
            # OLM could not use the old channel at all, which excuses nothing in a usable one.
            return not after.head
        return not self._is_downgrade(before.end(name) or "", after.end(name) or "")

    def _installable(self, channel: Channel) -> list[str]:
        names = {entry.name for entry in channel.entries if entry.name in self._old.bundles}
        return in_order(names - self._uninstallable, self._versions)

    def _routes(self, package: CatalogPackage, channel: str, installed: Iterable[str]) -> Routes:
        """Of one channel's bundles alone, so that many channels do not make the work quadratic."""
        names = dict.fromkeys(entry.name for entry in package.channels[channel].entries)
        bundles = (package.bundles[name] for name in names if name in package.bundles)
        # Between bundles of one version, v1 takes the first in the catalog.
        ordered = sorted(bundles, key=self._positions.__getitem__)
        channels = {channel: package.channels[channel]}
        part = replace(package, channels=channels, bundles={it.name: it for it in ordered})
        return Routes(part, [channel], self._olm, self._versions_of(installed))

    def _versions_of(self, names: Iterable[str]) -> dict[str, Version]:
        return {name: self._versions[name] for name in names if name in self._versions}

    def _is_downgrade(self, old: str, new: str) -> bool:
        before, after = self._versions.get(old), self._versions.get(new)
        return bool(before and after and graph.is_downgrade(before, after))

    def _find_other_channels(self) -> None:
        """The default channel comes first, and then the one with the highest head."""

        def rank(channel: str) -> tuple[bool, tuple[Version, ...]]:
            head = self._versions.get(self._after[channel].head or "")
            return channel == self._new.default_channel, precedence(head)

        others: dict[str, list[str]] = {it.bundle: [] for it in self.stranded}
        index = graph.VersionIndex(self._versions_of(others))
        for channel in sorted(sorted(self._after), key=rank, reverse=True) if others else ():
            names = others.keys() & _mentioned(self._new.channels[channel], index)
            routes = self._routes(self._new, channel, names)
            for name in filter(routes.reaches_head, names):
                if not self._is_downgrade(name, routes.end(name) or ""):
                    others[name].append(channel)
        for it in self.stranded:
            it.other_channels.extend(others[it.bundle])

    def _package_removed(self) -> Finding:
        names = listing(in_order(self._old.bundles, self._versions))
        return Finding(
            "package-removed",
            "error",
            f"the package {self._old.name} is removed, so no upgrade leads from {names}",
            fix="Keep it, and mark it with `olmkit catalog deprecate`. Once its users have left, "
            "pass --ignore package-removed.",
        )

    def _channel_removed(self, name: str, stranded: list[Stranded]) -> Finding:
        message = (
            f"channel {name} of {self._old.name} is removed, so its subscribers get no upgrade"
        )
        names = listing(self._offered[name])
        return Finding(
            "channel-removed",
            "error",
            f"{message} from {names}" if names else message,
            evidence=list(self._elsewhere(stranded)),
            fix="Keep it, and mark it with `olmkit catalog deprecate`. Once its users have changed "
            "channel, pass --ignore channel-removed.",
        )

    def _head_downgraded(self, channel: Channel) -> Iterator[Finding]:
        if channel.name not in self._old.channels:
            return
        before, after = map(self._highest_head, (self._old.channels[channel.name], channel))
        if self._is_downgrade(before, after):
            message = f"the head of {_label(channel)} goes down from {before} to {after}"
            fix = f"To withdraw {before}, publish a higher version that skips it."
            yield _finding("head-downgraded", "error", channel, message, [], fix)

    def _highest_head(self, channel: Channel) -> str:
        heads = in_order((head.name for head in graph.heads(channel.entries)), self._versions)
        return heads[-1] if heads else ""

    def _downgrades(self, channel: Channel) -> Iterator[Finding]:
        """The steps that OLM takes to a lower version. One that it took before is a warning."""
        steps = self._after[channel.name].steps
        known = self._before[channel.name].steps if channel.name in self._before else {}
        present = {entry.name for entry in channel.entries}
        origins: dict[tuple[str, bool], list[str]] = {}
        order = in_order(present.union(self._offered.get(channel.name, ())), self._versions)
        for name in order:
            if name in steps and self._is_downgrade(name, steps[name]):
                origins.setdefault((steps[name], known.get(name) == steps[name]), []).append(name)
        for (target, already), names in origins.items():
            message = f"in {_label(channel)}, OLM downgrades {listing(names)} to {target}"
            message += ", as it did before" if already else ""
            fix = f"Let {target} replace, skip and cover with its skipRange only lower versions."
            severity: Severity = "warning" if already else "error"
            yield _finding("edge-downgrades", severity, channel, message, [], fix)

    def _no_route(self, channel: Channel, stranded: list[Stranded]) -> Finding:
        routes, offered = self._after[channel.name], self._offered[channel.name]
        names, already = [it.bundle for it in stranded], stranded[0].already
        head = routes.head or self._highest_head(channel) or "the head"
        message = f"in {_label(channel)}, OLM {self._olm} does not upgrade "
        message += f"{listing(names, offered)} to {head}"
        message += ", and did not reach the head before either" if already else ""
        if routes.head:
            causes = self._causes(channel, names)
            lines = [_about(some, names, offered, cause) for cause, some in causes.items()]
            fix = f"Keep the entries that lead from there, or let {head} skip these versions"
            fix += " or cover them with a skipRange."
        else:
            lines = ["OLM cannot use the channel at all, so it upgrades no version"]
            fix = "Give the channel one head, with no cycle below it."
        evidence = [*abridged(lines, _MOST_LINES), *self._elsewhere(stranded)]
        severity: Severity = "warning" if already else "error"
        return _finding("no-upgrade-edge", severity, channel, message, evidence, fix)

    def _causes(self, channel: Channel, names: list[str]) -> dict[str, list[str]]:
        """The stranded versions, grouped by the reason why OLM stops."""
        routes = self._after[channel.name]
        ends = {name: routes.end(name) for name in names}
        index = graph.VersionIndex(self._versions_of(filter(None, ends.values())))
        untaken, skipped = index.successors(channel.entries), graph.skipped(channel.entries)
        causes: dict[str, list[str]] = {}
        for name, end in ends.items():
            if end is None:
                cause = "the edges lead round in a circle"
            elif entry := untaken.get(end):
                reason = self._why_untaken(entry.name, end, entry.name in skipped)
                cause = f"the next entry would be {entry.name}, but {reason}"
            else:
                cause = "no entry of the channel has an edge from there"
            cause = cause if end in (None, name) else f"OLM stops at {end}, since {cause}"
            causes.setdefault(cause, []).append(name)
        return causes

    def _why_untaken(self, target: str, start: str, is_skipped: bool) -> str:
        if not (bundle := self._new.bundles.get(target)):
            return "the catalog has no such bundle"
        if self._olm == "v0" and bundle.values("olm.deprecated"):
            return "v0 installs no bundle with the property olm.deprecated"
        if self._olm == "v0":
            where = "that is skipped" if is_skipped else "off the head's chain of replaces"
            return f"v0 takes no entry {where}"
        if refusal_of(bundle):
            return "v1 installs no bundle that has dependencies"
        if is_deprecated(self._new, target) and not is_deprecated(self._new, start):
            return "that is deprecated, so v1 prefers to stay"
        return "v1 prefers the higher version"

    def _elsewhere(self, stranded: list[Stranded]) -> Iterator[str]:
        by_channels: dict[tuple[str, ...], list[str]] = {}
        for it in (it for it in stranded if it.other_channels):
            by_channels.setdefault(tuple(it.other_channels[:_MOST_CHANNELS]), []).append(it.bundle)
        lines, everyone = [], [it.bundle for it in stranded]
        for channels, names in by_channels.items():
            heads = (f"channel {it}, whose head is {self._after[it].head}" for it in channels)
            text = f"there is a route in {', and in '.join(heads)}"
            lines.append(_about(names, everyone, self._offered[stranded[0].channel], text))
        yield from abridged(lines, _MOST_LINES)


def in_order(names: Iterable[str], versions: Versions) -> list[str]:
    """Bundles' names, lowest version first."""
    return sorted(names, key=lambda name: (precedence(versions.get(name)), name))


def listing(names: Sequence[str], among: Collection[str] | None = None) -> str:
    """A few names in full. Of many, those that follow each other `among` all become a span."""
    if len(names) <= _MOST_NAMES:
        return ", ".join(names)
    chosen = set(names)
    runs = [list(run) for is_in, run in groupby(among or names, chosen.__contains__) if is_in]
    spans = (f"{run[0]} to {run[-1]}" if run[2:] else ", ".join(run) for run in runs)
    return f"{len(names)} versions ({', '.join(abridged(spans, _MOST_LINES))})"


def _mentioned(channel: Channel, index: graph.VersionIndex) -> set[str]:
    """The names that the channel lists or has an edge from."""
    listed = (entry.name for entry in channel.entries)
    return {*listed, *index.successors(channel.entries)}


def _about(names: list[str], everyone: list[str], among: list[str], text: str) -> str:
    """A line of evidence, which names its versions unless it holds for all in the finding."""
    return text if names == everyone else f"from {listing(names, among)}: {text}"


def _label(channel: Channel) -> str:
    return f"channel {channel.name} of {channel.package}"


def _finding(
    id_: FindingId, severity: Severity, channel: Channel, message: str, lines: list[str], fix: str
) -> Finding:
    file, line = channel.document.file or None, channel.document.line or None
    return Finding(id_, severity, message, evidence=lines, fix=fix, file=file, line=line)
