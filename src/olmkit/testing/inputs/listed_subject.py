"""The version under test and its upgrades, when a catalog decides them."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from olmkit import tasks
from olmkit.bundle.package import Package, Release
from olmkit.catalog.load.sources import is_image
from olmkit.catalog.model import CatalogBundle
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.oci.registry import Registries
from olmkit.testing.inputs.edges import Approach, Edge, Walk
from olmkit.testing.inputs.listed import ListedBundles
from olmkit.testing.inputs.listings import Listing, find_bundle
from olmkit.testing.inputs.selection import Job
from olmkit.testing.inputs.subject import Subject, load_as, load_source, without_refused
from olmkit.testing.inputs.upgrades import Route, Upgrade, stranded_finding
from olmkit.testing.options import EVERY_VERSION

if TYPE_CHECKING:
    from olmkit.testing.context import Inputs


async def load_listed(listing: Listing, job: Job, inputs: "Inputs", scratch: Path) -> Subject:
    """`scratch` receives the bundles that the test needs, and must outlive it."""
    listed = ListedBundles(listing, scratch, inputs.unreachable)
    try:
        return await _load(listed, job, inputs)
    except OlmkitError as error:
        error.findings = tuple(map(listed.locate, error.findings))
        raise


async def _load(listed: ListedBundles, job: Job, inputs: "Inputs") -> Subject:
    listing, options, olm = listed.listing, inputs.options, job.olm
    if not (target := listing.target):
        message = f"no channel of {listing.name} holds a bundle that could be installed"
        raise InputError(message, findings=listed.findings(olm))
    catalogs = (*reversed(inputs.catalogs), listing.catalog)
    packages = [it.packages[listing.name] for it in catalogs if listing.name in it.packages]
    known = {name: it.bundles[name] for it in packages for name in it.versions}
    releases, origin = await _origin(job, inputs, listing, known)
    others = {name: it.version for name, it in known.items() if it.version}
    others |= {name: release.version for name, release in releases.items()}
    approach = Approach(listing.package, target, listing.channels, olm, others)

    walks: list[Walk] = []
    findings = []
    if "upgrade" not in options.skip:
        if job.from_version == EVERY_VERSION:
            siblings = listing.tests(options, olm, EVERY_VERSION)
            tested: set[Edge] = set()
            for lower in siblings[: siblings.index(listing)]:
                theirs = Approach(listing.package, str(lower.target), lower.channels, olm, others)
                tested.update(edge for name in lower.channels for edge in theirs.edges(name))
            walks = approach.every_walk(tested)
        elif walk := approach.walk_from(origin) if origin else approach.last_walk():
            walks = [walk]
        findings = list(_stranded(listing, approach, None if walks else origin))

    names = {target, *(name for walk in walks for name in walk.names)} - releases.keys()
    async with Registries(options.registry) as registries:
        fetches = (listed.fetch(registries, known[name]) for name in sorted(names))
        releases |= {it.name: it for it in await tasks.gather(*fetches, limit=8)}
    if target in listed.unreadable:
        raise listed.unreadable[target]
    release = releases[target] = replace(releases[target], channels=listing.channels)
    bundle = await asyncio.to_thread(load_as, olm, release)
    routes = [Route(walk.channel, [releases[name] for name in walk.names]) for walk in walks]
    upgrade = Upgrade(None, routes, findings=findings, reason=_why_no_upgrade(listing, approach))
    if job.from_version == EVERY_VERSION:
        last = [it.releases[-2] for it in routes if it.releases[-1].name == target]
        upgrade = replace(
            upgrade, origin=max(last, key=lambda it: it.rank, default=None), every=True
        )
    elif routes:
        upgrade = replace(upgrade, origin=routes[0].releases[0])
    ranked = tuple(sorted(releases.values(), key=lambda it: it.rank))
    package = Package(listing.name, Path(listing.reference), ranked)
    subject = Subject(package, release, bundle, upgrade, olm, listed)
    return subject if origin else await asyncio.to_thread(without_refused, subject)


async def _origin(
    job: Job, inputs: "Inputs", listing: Listing, known: Mapping[str, CatalogBundle]
) -> tuple[dict[str, Release], str | None]:
    """The release that `--from` brings from outside any catalog, and the name that it means."""
    named = job.from_version
    if not named or named == EVERY_VERSION:
        return {}, None
    if "/" in named:
        release = (
            await load_source(named if is_image(named) else Path(named), inputs.options)
        ).newest()
        if release.package != listing.name:
            raise InputError(f"--from names a bundle of {release.package}, not of {listing.name}")
        outside, name = {release.name: release}, release.name
    elif bundle := find_bundle(replace(listing.package, bundles=dict(known)), named):
        outside, name = {}, bundle.name
    else:
        raise InputError(f"--from: {listing.name} has no version {named} in {listing.reference}")
    if name == listing.target:
        raise InputError(f"--from {named} is the version under test")
    return outside, name


def _stranded(listing: Listing, approach: Approach, origin: str | None) -> Iterator[Finding]:
    """The versions that have no way to the target. `origin` is one that `--from` has named."""
    target = approach.target
    for name in listing.channels:
        channel = listing.package.channels[name]
        indexes = {entry.name: index for index, entry in enumerate(channel.entries)}
        names = approach.stranded(name)
        if origin and origin not in names and name == listing.channels[0]:
            names.append(origin)
        if names:
            remedy = f"Let the entry of {target} skip them, or cover them with its skipRange."
            line = channel.document.line_of("entries", indexes.get(names[-1], indexes[target]))
            finding = stranded_finding(approach, name, names, remedy)
            yield replace(finding, file=channel.document.file or None, line=line or None)


def _why_no_upgrade(listing: Listing, approach: Approach) -> str:
    """A `replaces` that names an absent version is no fault: every pruned catalog has one."""
    target, versions = approach.target, approach.versions
    if min(versions.values()) < versions[target]:
        return "no older version leads here"
    entries = (it for name in listing.channels for it in listing.package.channels[name].entries)
    replaced = next((it.replaces for it in entries if it.name == target and it.replaces), None)
    hint = f"; --from or --catalog can supply {replaced}" if replaced else ""
    return f"the catalog offers no older version{hint}"
