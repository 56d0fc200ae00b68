"""The part of a catalog that some packages need, as a valid catalog of its own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogPackage, Channel
from olmkit.catalog.validate.report import require_valid
from olmkit.errors import InputError
from olmkit.findings import Finding, abridged
from olmkit.mirror.channels import trim
from olmkit.mirror.dependencies import Dependencies
from olmkit.mirror.selection import Selection
from olmkit.objects import Object, dig
from olmkit.results import Result
from olmkit.yamlio import Document


@dataclass(frozen=True, slots=True)
class Addition(Result):
    """A bundle that is kept although it was not asked for."""

    package: str
    channel: str
    bundle: str
    reason: str

    def __str__(self) -> str:
        return f"added {self.bundle} to channel {self.channel}, because {self.reason}"


@dataclass(frozen=True, slots=True)
class Filtered(Result):
    JSON_KEYS = "packages added changes findings"

    catalog: Catalog
    added: Sequence[Addition]
    changes: Sequence[str]
    """How default channels and edges differ from the source's, in sentences."""
    findings: Sequence[Finding]
    """Warnings about what the source itself cannot give."""

    @property
    def packages(self) -> list[Object]:
        return [
            {
                "name": package.name,
                "defaultChannel": package.default_channel,
                "channels": {
                    channel.name: [entry.name for entry in channel.entries]
                    for channel in package.channels.values()
                },
            }
            for package in self.catalog.packages.values()
        ]


def filter_catalog(catalog: Catalog, selections: Sequence[Selection]) -> Filtered:
    """Keep the selected versions, a route from each to its channel's head, and their dependencies.

    A fault in a package that is not kept does no harm.
    """
    kept = _Kept(catalog)
    for selection in selections:
        package = kept.package(selection.package)
        if selection.default_channel:
            package.default = package.source.channel(selection.default_channel).name
        for channel, name in selection.matches(package.source):
            package.want(channel, name, "")
    dependencies = Dependencies(catalog)
    while needs := dependencies.missing_from(result := kept.catalog()):
        for need in needs:
            kept.package(need.package).want(need.channel, need.bundle, need.reason)
    packages = [package for _, package in sorted(kept.packages.items())]
    return Filtered(
        require_valid(result),
        [addition for package in packages for addition in package.additions()],
        [change for package in packages for change in package.changes()],
        [*(it for package in packages for it in package.left_out()), *dependencies.findings()],
    )


class _Package:
    """What is kept of one package."""

    def __init__(self, source: CatalogPackage, documents: Sequence[Document]) -> None:
        self.source, self.default = source, ""
        self._documents = documents
        self._reasons: dict[str, dict[str, str]] = defaultdict(dict)
        """By channel and bundle, why it is wanted. One that was selected has no reason."""
        self._trimmed: dict[str, list[Entry]] = {}

    def want(self, channel: str, name: str, reason: str) -> None:
        self._reasons[channel].setdefault(name, reason)
        self._trimmed.pop(channel, None)

    def channels(self) -> dict[str, list[Entry]]:
        for name in self._reasons.keys() - self._trimmed.keys():
            entries = self.source.channels[name].entries
            self._trimmed[name] = trim(entries, self.source.versions, self._reasons[name])
        return dict(sorted(self._trimmed.items()))

    def default_channel(self) -> str:
        """The one asked for, the source's if it is kept, or the one with the highest version."""
        channels, versions = self.channels(), self.source.versions
        if self.default and self.default not in channels:
            raise InputError(
                f"{self.default} cannot be the default channel of {self.source.name}, "
                "because none of its versions is selected"
            )
        if (name := self.default or self.source.default_channel) in channels:
            return name
        # In a tie the last name wins, which puts stable before fast, candidate, beta and alpha.
        return max((max(versions[it.name] for it in channels[name]), name) for name in channels)[1]

    def documents(self) -> Iterator[Document]:
        channels = self.channels()
        names = {
            schemas.CHANNEL: set(channels),
            schemas.BUNDLE: {entry.name for entries in channels.values() for entry in entries},
        }

        def is_kept(blob: Object) -> bool:
            return blob.get("schema") not in names or blob.get("name") in names[blob["schema"]]

        for document in (it for it in self._documents if is_kept(it.value)):
            blob = document.value
            if blob["schema"] == schemas.PACKAGE:
                blob = blob | {"defaultChannel": self.default_channel()}
            elif blob["schema"] == schemas.CHANNEL:
                items = {item["name"]: item for item in blob["entries"]}
                entries = (_with_edges(items[it.name], it) for it in channels[blob["name"]])
                blob = blob | {"entries": list(entries)}
            elif blob["schema"] == schemas.DEPRECATIONS:
                notices = [
                    it for it in dig(blob, "entries", default=()) if is_kept(it["reference"])
                ]
                if not notices:
                    continue
                blob = blob | {"entries": notices}
            yield document if blob is document.value else Document(blob, document.file, 0)

    def additions(self) -> Iterator[Addition]:
        for channel, entries in self.channels().items():
            reasons, head = self._reasons[channel], graph.heads(entries)[0].name
            for entry in (it for it in entries if reasons.get(it.name) != ""):
                on_route = f"it is on the route of the older versions to {head}"
                as_head = "no selected version is an upgrade of all the others"
                reason = reasons.get(entry.name) or (as_head if entry.name == head else on_route)
                yield Addition(self.source.name, channel, entry.name, reason)

    def changes(self) -> Iterator[str]:
        old, new = self.source.default_channel, self.default_channel()
        if old != new:
            why = "as asked" if self.default else f"since nothing of {old} is kept"
            yield f"made {new} the default channel of {self.source.name}, {why}"
        for channel, entries in self.channels().items():
            before = {entry.name: entry for entry in self.source.channels[channel].entries}
            for entry in (it for it in entries if it != before[it.name]):
                yield f"in channel {channel}, {entry.name} {_difference(before[entry.name], entry)}"

    def left_out(self) -> Iterator[Finding]:
        for name, entries in self.channels().items():
            kept = {entry.name for entry in entries}
            if missing := [it for it in self._reasons[name] if it not in kept]:
                yield _no_route(self.source.channels[name], missing)


class _Kept:
    def __init__(self, source: Catalog) -> None:
        self._source = source
        self._documents: dict[str, list[Document]] = defaultdict(list)
        for document in source.documents:
            self._documents[schemas.package_of(document.value)].append(document)
        self.packages: dict[str, _Package] = {}

    def package(self, name: str) -> _Package:
        if name not in self.packages:
            package, documents = self._source.package(name), self._documents[name]
            require_valid(Catalog(documents))
            self.packages[name] = _Package(package, documents)
        return self.packages[name]

    def catalog(self) -> Catalog:
        """Objects that belong to no package are kept too, since their purpose is unknown."""
        own = (it for _, package in sorted(self.packages.items()) for it in package.documents())
        return Catalog([*own, *self._documents[""]])


def _with_edges(item: Object, entry: Entry) -> Object:
    """A channel's item with other edges, and with the fields that olmkit does not know."""
    return {key: it for key, it in item.items() if key != "skips"} | entry.to_json()


def _difference(old: Entry, new: Entry) -> str:
    parts = [f"replaces {new.replaces}"] if new.replaces != old.replaces else []
    if added := [name for name in new.skips if name not in (*old.skips, old.replaces)]:
        parts.append(f"skips {', '.join(abridged(added))}")
    said = [f"now {' and '.join(parts)}, from which it already upgraded"] if parts else []
    if removed := [it for it in old.skips if it not in new.skips]:
        said.append(f"no longer skips {', '.join(removed)}, which older versions must pass through")
    return ", and ".join(said)


def _no_route(channel: Channel, names: Sequence[str]) -> Finding:
    return Finding(
        "no-upgrade-edge",
        "warning",
        f"channel {channel.name} of {channel.package} gives {', '.join(abridged(names))} no route "
        "to the other selected versions, so that is left out",
        fix="Select it alone, or ask the catalog's publisher for an upgrade from it.",
        file=channel.document.file or None,
    )
