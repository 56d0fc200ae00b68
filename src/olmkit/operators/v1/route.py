"""The bundles through which an extension goes in the cluster's catalogs, and taking each."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from olmkit import events
from olmkit.api import v1
from olmkit.bundle.model import Bundle
from olmkit.catalog.model import suggest
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, FindingId
from olmkit.findings.remedy import Comment, Step, command
from olmkit.objects import Object, dig, name_of, ref
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import Registries
from olmkit.operators.v1 import catalogs, checks, state
from olmkit.operators.v1.state import Operator
from olmkit.operators.v1.transaction import Transaction, pin
from olmkit.resolver.v1.ranges import VersionRange
from olmkit.resolver.v1.resolve import (
    Choice,
    Installed,
    Request,
    Resolution,
    Source,
    resolve,
)
from olmkit.semver import Version

CHANNEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
"""The names of the channels that an extension can follow."""


@dataclass(frozen=True, slots=True)
class Offer:
    """The catalogs that an extension selects, with what they serve."""

    objects: Sequence[Object]
    sources: Sequence[Source]
    registries: Registries


async def follow(
    transaction: Transaction,
    source: Object,
    request: Request,
    registry: RegistryOptions | None,
    to: str | None = None,
    *,
    moves_pin: bool = False,
    allow_downgrade: bool = False,
) -> str:
    """Take each bundle on the `path`, and return the name of the last one's catalog."""

    def at(version: Version | None) -> Object:
        return source | ({"version": pin(version)} if moves_pin and version else {})

    async with offered(transaction, source, registry) as offer:
        target, served = target_of(to, transaction.operator, request, offer.sources), ""
        # v1 may go ahead by itself until the first pin, so each step starts from a fresh read.
        while steps := path(
            transaction.operator, request, offer.sources, target, allow_downgrade=allow_downgrade
        ):
            await take(transaction, offer, steps[0], at(_version(steps[0])))
            served = steps[0].source.name
        if not served:
            await stay(transaction, at(transaction.operator.version))
        return (
            served
            or resolve(request, offer.sources, _installed(transaction.operator)).catalog
            or ""
        )


def path(
    operator: Operator,
    request: Request,
    sources: Sequence[Source],
    target: Version | None,
    *,
    allow_downgrade: bool = False,
) -> list[Choice]:
    """The bundles through which v1 takes the operator to `target`, or as far as it goes."""
    installed, steps = _installed(operator), list[Choice]()
    if target and operator.is_newer_than(target):
        if not allow_downgrade:
            raise operator.downgrade_refused(f"{operator.package} {target}")
        back = replace(request, version=pin(target), self_certified=True)
        return [require_choice(resolve(back, sources, installed), operator)]
    exact = replace(request, version=pin(target)) if target else request
    while True:
        answer = resolve(exact, sources, installed)
        if target and installed and not answer.choice:  # it is more than one step away
            lowest = "0.0.0-0" if target.prerelease else "0.0.0"
            nearer = resolve(
                replace(request, version=f">={lowest} <={pin(target)}"), sources, installed
            )
            answer = nearer if nearer.install else answer
        choice = require_choice(answer, operator)
        if not answer.install or choice.bundle.name in (it.bundle.name for it in steps):
            return steps
        if installed and not target and _version(choice) < installed.version:
            remedy = "Choose a channel that has this version or a later one, or name one with --to."
            raise operator.downgrade_refused(choice.bundle.name, remedy)
        steps.append(choice)
        installed = Installed(choice.bundle.name, _version(choice))


@asynccontextmanager
async def offered(
    transaction: Transaction, source: Object, registry: RegistryOptions | None
) -> AsyncIterator[Offer]:
    client, operator = transaction.client, transaction.operator
    async with Registries(registry or RegistryOptions()) as registries:
        with events.task(f"Find {operator.package}") as task:
            known = await client.list(v1.CLUSTER_CATALOG)
            if not (names := list(map(name_of, catalogs.selected(known, source)))):
                raise OlmkitError.of(_no_catalog(source, known))
            objects = await transaction.waits.until_serving(names, task)
            sources = await catalogs.read(
                client, operator.api, registries, objects, [operator.package]
            )
        yield Offer(objects, sources, registries)


async def take(transaction: Transaction, offer: Offer, choice: Choice, source: Object) -> None:
    checked = await check(transaction, offer, choice)
    await transaction.reach(choice.bundle.name, _version(choice), checked, source, hold=True)


async def check(transaction: Transaction, offer: Offer, choice: Choice) -> checks.Checked:
    """The preflight for a bundle of the offer."""
    operator, name, ignore = transaction.operator, choice.bundle.name, transaction.ignore
    try:
        with events.task(f"Read {name}"):
            bundle = await fetch(operator, offer, choice)
    except OlmkitError as error:
        checked = checks.unread(name, error, operator, ignore)
        if operator.is_newer_than(_version(choice)):  # it may lack any of them
            return replace(checked, to_keep=await checks.holding_data(transaction.client, operator))
        return checked
    before = operator.rolled_back_from
    undoes = before is not None and not before < _version(choice)
    return await checks.check(transaction.client, bundle, operator, ignore, undoes_rollback=undoes)


async def fetch(operator: Operator, offer: Offer, choice: Choice) -> Bundle:
    catalog = next(it for it in offer.objects if name_of(it) == choice.source.name)
    return await catalogs.fetch_bundle(operator.api, offer.registries, choice, catalog)


async def stay(transaction: Transaction, source: Object) -> None:
    """Record the source, and wait until the installed bundle runs."""
    operator = transaction.operator
    assert operator.version
    await transaction.reach(
        operator.bundle, operator.version, checks.Checked(()), source, hold=False
    )


def request_of(source: Object) -> Request:
    return Request.of({"spec": {"source": {"catalog": source}}})


def _installed(operator: Operator) -> Installed | None:
    return Installed(operator.bundle, operator.version) if operator.version else None


def _version(choice: Choice) -> Version:
    assert choice.bundle.version, "the resolver chooses no bundle without a version"
    return choice.bundle.version


def checked_channel(name: str) -> str:
    if not re.fullmatch(CHANNEL, name):
        raise InputError(f"OLM v1 follows only channels with a DNS name, so not {name!r}")
    return name


def target_of(
    wanted: str | None, operator: Operator, request: Request, sources: Sequence[Source]
) -> Version | None:
    """The version that `--to` gives, by itself or by its bundle's name.

    An operator that a pin has kept below its range may be several steps away from that. Then the
    target is the best version within the range.
    """
    package, installed = request.package, operator.version
    if not wanted:
        if (
            not installed
            or not request.version
            or state.is_pin(request.version)
            or installed in VersionRange.parse(request.version)
        ):
            return None
        best = _version(require_choice(resolve(request, sources), operator))
        if best < installed:
            remedy = f"The range {request.version} ends below it. Change the extension's `version`."
            raise operator.downgrade_refused(f"{package} {best}", remedy)
        return best
    for source in (it for it in sources if package in it.catalog.packages):
        if version := source.catalog.packages[package].versions.get(wanted):
            return version
    if not state.is_pin(wanted) or not (version := Version.try_parse(wanted)):
        raise InputError(f"--to takes a version or the name of a bundle, not {wanted!r}")
    return version


def require_choice(answer: Resolution, operator: Operator) -> Choice:
    if answer.choice:
        return answer.choice
    fixes: dict[FindingId, str] = {
        "catalog-priority-tie": "Name one catalog with --catalog, or give one a higher priority.",
        "dependency-unsupported": "Choose a version that has no dependency, or use OLM v0.",
        "bundle-invalid": "Correct the catalog.",
        "no-upgrade-edge": "Name a version or a channel that an edge leads to from this one.",
        "no-matching-bundle": "Choose among what `olmkit list --available --olm v1` shows.",
    }
    id_ = answer.cause
    if id_ == "no-matching-bundle" and operator.bundle:
        id_ = "no-upgrade-edge"
    subject = ref(operator.extension) if operator.extension else None
    raise OlmkitError.of(Finding(id_, "error", answer.error, subject, answer.reasons, fixes[id_]))


def _no_catalog(source: Object, known: Sequence[Object]) -> Finding:
    name = dig(source, "selector", "matchLabels", v1.METADATA_NAME)
    message = f"no ClusterCatalog that is available offers {source['packageName']}"
    if name:
        message = f"there is no available ClusterCatalog {name}{suggest(name, map(name_of, known))}"
    fix: list[Step] = [
        Comment("To see the catalogs:"),
        command("kubectl", "get", "clustercatalogs"),
    ]
    return Finding("no-matching-bundle", "error", message, fix=fix)


def deprecations(extension: Object) -> list[Finding]:
    fix = "Follow the catalog's notice."
    return [
        Finding("operator-deprecated", "warning", notice, ref(extension), fix=fix)
        for notice in state.deprecations(extension)
    ]
