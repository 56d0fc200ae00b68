"""The packages that a cluster's catalogs offer, from OLM's PackageManifests."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Self

from olmkit import events
from olmkit.api import installmode
from olmkit.api.kinds import PACKAGE_MANIFEST
from olmkit.api.subscription import Deprecation
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, suggest
from olmkit.diagnosis.snapshot.packages import package_manifests
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import command
from olmkit.kube import readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, Ref, dig, name_of, namespace_of, ref
from olmkit.operators import catalog_image
from olmkit.operators.v0.forecast import visible_sources
from olmkit.semver import Version

_STARTING = timedelta(minutes=1)
_LOADING = timedelta(seconds=10)


@dataclass(frozen=True, slots=True)
class Channel:
    """One channel of a package in one catalog."""

    package: str
    catalog: tuple[str, str]
    """Its namespace and name."""
    name: str
    is_default: bool
    head: str
    versions: dict[str, str]
    """By CSV, newest first. OLM before 0.24 tells only the head's."""
    modes: list[str]
    """The install modes that the head supports."""
    deprecations: Sequence[Deprecation] = ()
    """Those of the package, of this channel, and of its bundles."""

    @classmethod
    def of(cls, manifest: Object, channel: Object) -> Self:
        status, described = manifest["status"], channel.get("currentCSVDesc") or {}
        head = channel.get("currentCSV", "")
        entries = {item["name"]: item.get("version", "") for item in channel.get("entries") or ()}
        package = status.get("packageName") or name_of(manifest)
        subjects = [("package", package, status), ("channel", channel["name"], channel)]
        subjects += (("bundle", item["name"], item) for item in channel.get("entries") or ())
        return cls(
            package,
            (status.get("catalogSourceNamespace", ""), status.get("catalogSource", "")),
            channel["name"],
            is_default=channel["name"] == status.get("defaultChannel"),
            head=head,
            versions={head: described.get("version", "")} | entries,
            modes=[it["type"] for it in described.get("installModes") or () if it.get("supported")],
            deprecations=[
                Deprecation(what, name, message)
                for what, name, subject in subjects
                if (message := dig(subject, "deprecation", "message"))
            ],
        )

    def deprecations_of(self, csv: str) -> list[Deprecation]:
        """The notices that apply to an operator at this CSV."""
        return [it for it in self.deprecations if it.what != "bundle" or it.name == csv]

    def csv_of(self, version: str) -> str | None:
        """The CSV that has this version, or this name."""
        wanted = version, version.removeprefix("v")
        return next(
            (it for it, known in self.versions.items() if it == version or known in wanted), None
        )

    def version_of(self, csv: str) -> Version | None:
        with suppress(ValueError):
            return Version.parse(self.versions.get(csv, ""))
        return None


@dataclass(frozen=True, slots=True)
class PackageQuery:
    package: str
    catalog: str | None = None
    """`name` or `namespace/name`."""
    channel: str | None = None
    version: str | None = None

    def accepts(self, catalog: tuple[str, str]) -> bool:
        return self.catalog in (None, catalog[1], "/".join(catalog))


async def list_channels(client: Client, namespace: str | None) -> list[Channel]:
    """All that a namespace can see; with None, all that any can."""
    try:
        manifests = (await client.list_at(PACKAGE_MANIFEST, namespace, {}, metadata_only=False))[0]
    except ApiError as error:
        if error.status not in (404, 503):
            raise
        message = "OLM's package server does not answer, so the catalogs cannot be read"
        raise OlmkitError.of(
            Finding(
                "packageserver-unavailable",
                "error",
                message,
                object=Ref.to("APIService", f"v1.{PACKAGE_MANIFEST.group}"),
                evidence=[str(error)],
                fix=[command("olmkit doctor")],
            )
        ) from None
    return _channels_of(manifests)


def _channels_of(manifests: Iterable[Object]) -> list[Channel]:
    return [
        Channel.of(manifest, channel)
        for manifest in manifests
        for channel in dig(manifest, "status", "channels", default=())
    ]


def channels_in(source: Object, catalog: Catalog) -> list[Channel]:
    """What OLM's package server would list for a CatalogSource with this content."""

    def with_modes(channel: Channel) -> Channel:
        head = catalog.packages[channel.package].bundles.get(channel.head)
        described = head and next(iter(head.values(schemas.CSV_METADATA)), None)
        csv = {"spec": described} if described else head and head.csv()
        return replace(channel, modes=installmode.supported(csv or {}))

    return [with_modes(it) for it in _channels_of(package_manifests(source, catalog))]


def find_in(channels: Sequence[Channel], query: PackageQuery) -> Channel:
    """The channel that matches the query, among those of one catalog."""
    matches, miss = narrow(channels, query)
    if not matches:
        raise OlmkitError.of(_missing(miss, ()))
    return matches[0]


async def find(client: Client, query: PackageQuery, namespace: str, deadline: Deadline) -> Channel:
    """The channel that matches the query. A catalog that has only just been added is awaited."""
    with events.task(f"Find {query.package}") as task:
        while True:
            channels = await list_channels(client, namespace)
            matches, miss = narrow(channels, query)
            if len({match.catalog for match in matches}) == 1:
                return matches[0]
            sources = await visible_sources(client, namespace)
            if matches:
                return _preferred(matches, sources, namespace)
            listed = {channel.catalog for channel in channels}
            empty = [it for it in sources if _key(it) not in listed and query.accepts(_key(it))]
            starting = next(filter(_may_be_starting, empty), None)
            if not starting or not deadline.remaining:
                raise OlmkitError.of(_missing(miss, empty))
            task.waiting(f"CatalogSource {name_of(starting)} lists no packages yet")
            await asyncio.sleep(0.25)  # PackageManifests cannot be watched


def narrow(channels: Sequence[Channel], query: PackageQuery) -> tuple[list[Channel], str]:
    """The channels that fit, default ones first; or none, and the reason."""
    package, where = query.package, f"catalog {query.catalog}" if query.catalog else "any catalog"
    offered = [channel for channel in channels if query.accepts(channel.catalog)]
    found = [channel for channel in offered if channel.package == package]
    if not found:
        hint = suggest(package, {channel.package for channel in offered})
        return [], f"there is no package {package} in {where}{hint}"
    names = ", ".join(sorted({channel.name for channel in found}))
    found = [channel for channel in found if query.channel in (None, channel.name)]
    if not found:
        return [], f"{package} has no channel {query.channel}; it has {names}"
    versions = ", ".join(dict.fromkeys(it for channel in found for it in channel.versions.values()))
    found = [channel for channel in found if not query.version or channel.csv_of(query.version)]
    if not found:
        inside = f" in channel {query.channel}" if query.channel else ""
        return [], f"{package} has no version {query.version}{inside}; it has {versions}"
    return sorted(found, key=lambda channel: (not channel.is_default, channel.name)), ""


def _preferred(matches: Sequence[Channel], sources: Sequence[Object], namespace: str) -> Channel:
    """By priority and then nearness, as OLM ranks catalogs. A tie is the user's to settle."""
    priorities = {_key(source): dig(source, "spec", "priority", default=0) for source in sources}
    ranks = {
        it.catalog: (priorities.get(it.catalog, 0), it.catalog[0] == namespace) for it in matches
    }
    best = [catalog for catalog, rank in ranks.items() if rank == max(ranks.values())]
    if best[1:]:
        names = " and ".join(map("/".join, best))
        raise InputError(f"{names} offer {matches[0].package}; choose one with --catalog")
    return next(match for match in matches if match.catalog == best[0])


def _may_be_starting(source: Object) -> bool:
    if readiness.pending(source):
        since, grace = dig(source, "metadata", "creationTimestamp"), _STARTING
    else:
        # The package server has a connection of its own, which backs off while a new pod starts.
        grace = _STARTING if catalog_image.is_ours(source) else _LOADING
        since = dig(source, "status", "connectionState", "lastConnect")
    return bool(since) and datetime.now(UTC) - datetime.fromisoformat(since) < grace


def _key(source: Object) -> tuple[str, str]:
    return namespace_of(source), name_of(source)


def _missing(reason: str, empty: Sequence[Object]) -> Finding:
    return Finding(
        "subscription-target-missing",
        "error",
        reason,
        evidence=[f"{ref(it)} {readiness.pending(it) or 'lists no packages'}" for it in empty],
        fix=["To see what the catalogs offer:", command("olmkit list", "--available")],
    )
