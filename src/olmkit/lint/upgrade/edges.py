"""Whether OLM offers the new version to those who run the old one."""

from collections.abc import Iterator

from olmkit.api.graph import upgrades
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import load_package
from olmkit.errors import InputError
from olmkit.findings import Finding, Severity
from olmkit.lint.subject import PairRules, Subject

rule = PairRules()
route_rule = PairRules()
"""The rules that ask whether any subscriber can get from the old version to the new."""


@route_rule
def an_edge_leads_to_the_new_version(old: Subject, new: Subject) -> Iterator[Finding]:
    before, after = old.bundle, new.bundle
    name, replaces = new.csv.at("metadata", "name"), new.csv.at("spec", "replaces")
    if before.package != after.package:
        message = f"the package changes from {before.package} to {after.package}"
        yield name.error("no-upgrade-edge", message, "Keep the package's name.")
    elif before.name == after.name:
        message = f"both CSVs are named {after.name}, so OLM does not see an upgrade"
        yield name.error("no-upgrade-edge", message, "Give the new CSV its own version and name.")
    elif not upgrades(after.entry, before.name, before.version):
        route = _route_in_package(before, after)
        if route is None:
            edges = after.entry.to_json().items()
            yield replaces.error(
                "no-upgrade-edge",
                f"{after.name} neither replaces nor skips {before.name}",
                f"Set `spec.replaces: {before.name}`, or put {before.version} in olm.skipRange.",
                [f"{key}: {value}" for key, value in edges if key != "name"],
            )
        elif route:
            message = f"the upgrade goes by way of {', '.join(route)}"
            yield replaces.finding("upgrade-indirect", "info", message, "Compare each step too.")


@route_rule
def some_channel_continues(old: Subject, new: Subject) -> Iterator[Finding]:
    if set(old.bundle.channels).isdisjoint(new.bundle.channels):
        yield from _ended_channels(old, new, "error")


@rule
def every_channel_continues(old: Subject, new: Subject) -> Iterator[Finding]:
    if not set(old.bundle.channels).isdisjoint(new.bundle.channels):
        yield from _ended_channels(old, new, "warning")


def _ended_channels(old: Subject, new: Subject, severity: Severity) -> Iterator[Finding]:
    if ended := [channel for channel in old.bundle.channels if channel not in new.bundle.channels]:
        yield new.channels.finding(
            "no-upgrade-edge",
            severity,
            f"{new.bundle.name} is not in channel {', '.join(ended)}, whose subscribers miss it",
            "Add the bundle to that channel, or tell users to change their Subscription's channel.",
        )


@rule
def the_version_rises(old: Subject, new: Subject) -> Iterator[Finding]:
    if new.bundle.version < old.bundle.version:
        message = f"the new version {new.bundle.version} is below the old {old.bundle.version}"
        remedy = "Name the older bundle first, or raise spec.version."
        yield new.csv.at("spec", "version").warning("version-not-higher", message, remedy)


def _route_in_package(old: Bundle, new: Bundle) -> list[str] | None:
    """The versions on the shortest route between two bundles of one package folder, if any."""
    folder = new.path.resolve().parent
    if old.path.resolve().parent != folder:
        return None
    try:
        package = load_package(folder)
    except InputError:
        return None
    versions = {release.name: release.version for release in package.releases}
    for channel in (channel for channel in old.channels if channel in new.channels):
        routes: dict[str, list[str]] = {old.name: []}
        for entry in package.entries(channel):
            if sources := [name for name in routes if upgrades(entry, name, versions.get(name))]:
                routes[entry.name] = [*min(map(routes.__getitem__, sources), key=len), entry.name]
        if new.name in routes:
            return routes[new.name][:-1]
    return None
