"""What keeps OLM from an upgrade, found by asking the resolver for that upgrade alone.

OLM may always leave an operator where it is, so it reports no conflict. Without that choice, the
resolver names the requirements that cannot all hold.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api.kinds import CSV
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.install import Install
from olmkit.objects import Object, annotations_of, dig, name_of
from olmkit.resolver.v0 import reasons
from olmkit.resolver.v0.requirements import Compound, PassesRule
from olmkit.resolver.v0.resolve import resolve
from olmkit.resolver.v0.sources import Entry, Source
from olmkit.semver import Version


@dataclass(frozen=True, slots=True)
class Hold:
    sentences: list[str]
    """Facts that cannot all hold if the upgrade is made."""
    is_certain: bool
    """Whether every catalog was read in full, and no other upgrade could change the answer."""


class Holds:
    """Answers for any install of a cluster. It indexes each catalog once."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._source = cache(self._read_source)

    def of(self, install: Install, channel: str, successor: str) -> Hold | None:
        """None if the successor could be installed, as far as the snapshot shows."""
        cluster, namespace = self._cluster, install.namespace
        visible = cluster.visible_packages(install)
        sources = [self._source(key) for key in visible]
        subscriptions, installed = [], {}
        for csv in filter(cluster.is_live, cluster.snapshot.all(CSV, namespace)):
            installed[name_of(csv)] = self._with_properties(csv)
        for other in cluster.by_namespace[namespace]:
            if cluster.channel(other) and other.source in visible:
                subscriptions.append(other.subscription)
            elif other.csv:
                sources.append(only_installed(other, other.csv))
                spec = {"name": other.package, "source": sources[-1].name, "sourceNamespace": ""}
                subscriptions.append(other.subscription | {"spec": spec})
        present = resolve(namespace, sources, subscriptions, list(installed.values()))
        if not present.satisfiable:
            return None  # OLM reports no such conflict, so the snapshot lacks something
        spec = install.subscription["spec"] | {"channel": channel, "startingCSV": successor}
        forced: Object = install.subscription | {"spec": spec, "status": {}}
        others = [it for it in subscriptions if name_of(it) != name_of(forced)]
        installed.pop(install.installed_csv, None)
        answer = resolve(namespace, sources, [forced, *others], list(installed.values()))
        if not answer.conflict:
            return None
        source = self._source(install.source)
        wanted = (it for it in source.entries if (it.channel, it.name) == (channel, successor))
        asked = reasons.subscribed(
            name_of(forced), [reasons.Candidate(source, it) for it in wanted]
        )
        catalogs = cluster.visible_catalogs(install)
        is_read = len(catalogs) == len(visible) and all(map(_has_edges, visible.values()))
        # A rule of one catalog may test a value of another, which the snapshot does not keep.
        is_read &= len(visible) == 1 or not any(map(is_constraint, answer.conflict))
        is_still = all(it.is_settled for it in cluster.by_namespace[namespace])
        return Hold(
            [reason.plainly() for reason in answer.conflict if reason != asked],
            is_certain=is_read and is_still and not present.choices,
        )

    def _read_source(self, key: tuple[str, str]) -> Source:
        packages = self._cluster.packages.get(key, {})
        entries = (
            entry
            for name, package in packages.items()
            for channel in package.get("channels", ())
            for entry in _entries(name, channel, package.get("defaultChannel", ""))
        )
        return Source(key[1], key[0], entries)

    def _with_properties(self, csv: Object) -> Object:
        """The CSV with its catalog's properties, since a snapshot keeps only some of its own."""
        install = self._cluster.install_of(csv)
        listed = self._cluster.channel(install).get("entries", ()) if install else ()
        for entry in listed:
            if entry.get("name") == name_of(csv) and entry.get("properties"):
                annotations = annotations_of(csv) | {keys.PROPERTIES: entry["properties"]}
                return csv | {"metadata": csv["metadata"] | {"annotations": annotations}}
        return csv


def is_constraint(reason: reasons.Reason) -> bool:
    requirement = reason.requirement if isinstance(reason, reasons.Depends) else None
    return isinstance(requirement, PassesRule | Compound)


def _has_edges(packages: dict[str, Object]) -> bool:
    channels = (channel for package in packages.values() for channel in package.get("channels", ()))
    return all("properties" in (channel.get("entries") or [{}])[0] for channel in channels)


def _entries(package: str, channel: Object, default: str) -> Iterator[Entry]:
    """A channel's entries, with a guess for what packageserver leaves out.

    The guess is that each replaces the next older one, provides the head's APIs, and requires
    nothing. Only the head's required APIs are known.
    """
    head, described = channel.get("currentCSV", ""), {"spec": channel.get("currentCSVDesc")}
    listed = {head: {"name": head, "version": dig(described, "spec", "version")}} if head else {}
    listed |= {item.get("name", ""): item for item in channel.get("entries", ())}
    name = channel.get("name", "")
    for csv, older in pairwise([*listed, ""]):
        item = listed[csv]
        version = item.get("version", "")
        if "properties" in item:
            properties, edges = csvs.parse_properties(item["properties"]), item
        else:
            properties = _properties(package, version, described, requires=csv == head)
            edges = {"replaces": older}
        yield Entry(
            csv,
            properties,
            Version.try_parse(version),
            package,
            name,
            name == default,
            edges.get("replaces", ""),
            edges.get("skips", ()),
            edges.get("skipRange", ""),
        )


def _properties(package: str, version: str, csv: Object, *, requires: bool) -> list[Object]:
    found = [("olm.package", {"packageName": package, "version": version})]
    found += (("olm.gvk", api._asdict()) for api in csvs.apis(csv, "owned"))
    required = csvs.apis(csv, "required") if requires else []
    found += (("olm.gvk.required", api._asdict()) for api in required)
    return [{"type": type_, "value": value} for type_, value in found]


def only_installed(install: Install, csv: Object) -> Source:
    """Stands in for a catalog that the snapshot does not show, and offers no upgrade."""
    entry = Entry(name_of(csv), (), csvs.version(csv), install.package)
    return Source(f"of {name_of(install.subscription)}", "", [entry])
