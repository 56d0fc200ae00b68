"""Installing and upgrading operators from the cluster's own catalogs."""

import re
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from olmkit import events
from olmkit.api import keys, v1
from olmkit.api.installmode import InstallMode
from olmkit.catalog.model import suggest
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, FindingId
from olmkit.findings.remedy import Comment, Step, command
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, annotations_of, dig, labels_of, name_of, ref
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import Registries
from olmkit.operators.outcome import Outcome
from olmkit.operators.v1 import catalogs, checks, state
from olmkit.operators.v1.held import HELD, intended_spec
from olmkit.operators.v1.run import require_all_namespaces
from olmkit.operators.v1.state import Operator
from olmkit.operators.v1.transaction import Transaction, pin
from olmkit.resolver.v1.ranges import API_LENGTH, API_PATTERN, VersionRange
from olmkit.resolver.v1.resolve import (
    Choice,
    Installed,
    Request,
    Resolution,
    Source,
    resolve,
)
from olmkit.semver import Version

_CHANNEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
"""The names of the channels that an extension can follow."""


@dataclass(frozen=True, slots=True)
class _Offer:
    """The catalogs that an extension selects, with what they serve."""

    objects: Sequence[Object]
    sources: Sequence[Source]
    registries: Registries


async def install_package(
    client: Client,
    package: str,
    namespace: str,
    *,
    deadline: Deadline,
    catalog: str | None = None,
    channel: str | None = None,
    version: str | None = None,
    mode: InstallMode | None = None,
    account: str | None = None,
    registry: RegistryOptions | None = None,
    ignore: Collection[str] = (),
) -> Outcome:
    """Install a package. With a version or a range, the operator stays within that."""
    require_all_namespaces(mode)
    before = await Operator.read(client, package, namespace)
    before.refuse_if_blocked()
    transaction = Transaction(client, before, deadline, ignore, account)
    source: Object = {"packageName": package}
    source |= {"selector": state.selector_for(catalog)} if catalog else {}
    source |= {"channels": [_channel(channel)]} if channel else {}
    source |= {"version": _range(version)} if version else {}
    async with transaction.reporting():
        if before.extension and before.bundle:
            wanted, source = source, intended_spec(before.extension)["source"]["catalog"]
            _require_match(before, source, wanted)
            earlier = source.get("version")
            source = source | ({"version": wanted["version"]} if version else {})
            is_new_range = source.get("version") != earlier and not state.is_pin(source["version"])
            served = state.selected_catalog(before.extension) or ""
            if is_new_range or HELD in annotations_of(before.extension):
                # The earlier `version` may be all that keeps v1 from an unchecked bundle.
                await _follow(transaction, source, _request(source), registry)
            else:
                await _stay(transaction, source)
        else:
            # Somebody else's extension keeps what the flags do not change.
            is_theirs = before.extension and keys.PACKAGE not in labels_of(before.extension)
            if before.extension and is_theirs:
                source = intended_spec(before.extension)["source"]["catalog"] | source
            async with _offer(transaction, source, registry) as offer:
                if not channel and not is_theirs:
                    source = _in_default_channel(source, offer.sources)
                choice = _require(resolve(_request(source), offer.sources), before)
                await _take(transaction, offer, choice, source)
                served = choice.source.name
        after = await transaction.release()
    return before.outcome(after, served, [*transaction.warnings, *_deprecations(after)])


async def upgrade_package(
    client: Client,
    package: str,
    namespace: str,
    *,
    deadline: Deadline,
    to: str | None = None,
    channel: str | None = None,
    registry: RegistryOptions | None = None,
    ignore: Collection[str] = (),
) -> Outcome:
    """Take one upgrade after another, as far as `to` or else as far as v1 would go.

    A pin moves along with the operator. Any other range limits the upgrade, unless `to` is given.
    """
    before = await Operator.read(client, package, namespace)
    source = intended_spec(before.require_extension())["source"]["catalog"]
    source = source | ({"channels": [_channel(channel)]} if channel else {})
    is_pinned = bool(to) or state.is_pin(source.get("version", ""))
    request = replace(_request(source), version="") if is_pinned else _request(source)
    transaction = Transaction(client, before, deadline, ignore)
    async with transaction.reporting():
        served = await _follow(transaction, source, request, registry, to, moves_pin=is_pinned)
        after = await transaction.release()
    return before.outcome(after, served, [*transaction.warnings, *_deprecations(after)])


async def _follow(
    transaction: Transaction,
    source: Object,
    request: Request,
    registry: RegistryOptions | None,
    to: str | None = None,
    *,
    moves_pin: bool = False,
) -> str:
    """Take each bundle on the `path`, and return the name of the last one's catalog."""

    def at(version: Version | None) -> Object:
        return source | ({"version": pin(version)} if moves_pin and version else {})

    async with _offer(transaction, source, registry) as offer:
        target, served = _target(to, request.package, offer.sources) if to else None, ""
        # v1 may go ahead by itself until the first pin, so each step starts from a fresh read.
        while steps := path(transaction.operator, request, offer.sources, target):
            await _take(transaction, offer, steps[0], at(_version(steps[0])))
            served = steps[0].source.name
        if not served:
            await _stay(transaction, at(transaction.operator.version))
        return (
            served
            or resolve(request, offer.sources, _installed(transaction.operator)).catalog
            or ""
        )


def path(
    operator: Operator, request: Request, sources: Sequence[Source], target: Version | None
) -> list[Choice]:
    """The bundles through which v1 takes the operator to `target`, or as far as it goes."""
    installed, steps = _installed(operator), list[Choice]()
    if target and installed and target < installed.version and not request.self_certified:
        remedy = "OLM only upgrades. `olmkit run bundle-upgrade` has --allow-downgrade."
        raise operator.downgrade_refused(f"{operator.package} {target}", remedy)
    exact = replace(request, version=pin(target)) if target else request
    while True:
        answer = resolve(exact, sources, installed)
        if target and installed and not answer.choice:  # it is more than one step away
            lowest = "0.0.0-0" if target.prerelease else "0.0.0"
            nearer = resolve(
                replace(request, version=f">={lowest} <={pin(target)}"), sources, installed
            )
            answer = nearer if nearer.install else answer
        choice = _require(answer, operator)
        if not answer.install or choice.bundle.name in (it.bundle.name for it in steps):
            return steps
        if installed and not target and _version(choice) < installed.version:
            remedy = "Choose a channel that has this version or a later one, or name one with --to."
            raise operator.downgrade_refused(choice.bundle.name, remedy)
        steps.append(choice)
        installed = Installed(choice.bundle.name, _version(choice))


@asynccontextmanager
async def _offer(
    transaction: Transaction, source: Object, registry: RegistryOptions | None
) -> AsyncIterator[_Offer]:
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
        yield _Offer(objects, sources, registries)


async def _take(transaction: Transaction, offer: _Offer, choice: Choice, source: Object) -> None:
    operator, name, ignore = transaction.operator, choice.bundle.name, transaction.ignore
    catalog = next(it for it in offer.objects if name_of(it) == choice.source.name)
    try:
        with events.task(f"Read {name}"):
            bundle = await catalogs.fetch_bundle(operator.api, offer.registries, choice, catalog)
    except OlmkitError as error:
        checked = checks.unread(name, error, operator, ignore)
    else:
        checked = await checks.check(transaction.client, bundle, operator, ignore)
    await transaction.reach(name, _version(choice), checked, source, hold=True)


async def _stay(transaction: Transaction, source: Object) -> None:
    """Record the source, and wait until the installed bundle runs."""
    operator = transaction.operator
    assert operator.version
    await transaction.reach(
        operator.bundle, operator.version, checks.Checked(()), source, hold=False
    )


def _request(source: Object) -> Request:
    return Request.of({"spec": {"source": {"catalog": source}}})


def _installed(operator: Operator) -> Installed | None:
    return Installed(operator.bundle, operator.version) if operator.version else None


def _version(choice: Choice) -> Version:
    assert choice.bundle.version, "the resolver chooses no bundle without a version"
    return choice.bundle.version


def _channel(name: str) -> str:
    if not re.fullmatch(_CHANNEL, name):
        raise InputError(f"OLM v1 follows only channels with a DNS name, so not {name!r}")
    return name


def _range(text: str) -> str:
    if version := Version.try_parse(text) if state.is_pin(text) else None:
        return pin(version)
    if len(text) > API_LENGTH or not re.search(API_PATTERN, text):
        raise InputError(f"{text!r} is neither a version nor a range that OLM v1 takes")
    return text


def _in_default_channel(source: Object, sources: Sequence[Source]) -> Object:
    """v1 would take the highest version of any channel, which may be a preview.

    A version that the default channel lacks is still found in the others.
    """
    answer = resolve(_request(source), sources)
    packages = (it.catalog.packages.get(source["packageName"]) for it in sources)
    package = answer.choice.package if answer.choice else next(filter(None, packages), None)
    if not package or not re.fullmatch(_CHANNEL, package.default_channel):
        return source
    narrowed = source | {"channels": [package.default_channel]}
    is_there = resolve(_request(narrowed), sources).choice
    return narrowed if is_there or not answer.choice else source


def _target(wanted: str, package: str, sources: Sequence[Source]) -> Version:
    """The version that `--to` gives, by itself or by its bundle's name."""
    for source in (it for it in sources if package in it.catalog.packages):
        if version := source.catalog.packages[package].versions.get(wanted):
            return version
    if not state.is_pin(wanted) or not (version := Version.try_parse(wanted)):
        raise InputError(f"--to takes a version or the name of a bundle, not {wanted!r}")
    return version


def _require(answer: Resolution, operator: Operator) -> Choice:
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


def _require_match(operator: Operator, has: Object, wanted: Object) -> None:
    """Raise unless the installed operator is what a new install would ask for."""
    channels, version = has.get("channels") or (), wanted.get("version")
    is_within = not version or (
        operator.version and operator.version in VersionRange.parse(version)
    )
    differences = {
        "from other catalogs": "selector" in wanted and wanted["selector"] != has.get("selector"),
        f"from {', '.join(channels) or 'any channel'}": not {*wanted.get("channels", ())}
        <= {*channels},
        f"at {operator.version}": not is_within,
    }
    if facts := [fact for fact, differs in differences.items() if differs]:
        flags = ["--to", version] if version and state.is_pin(version) else []
        flags += ["--channel", *wanted["channels"]] if "channels" in wanted else []
        fix: list[Step] = [
            operator.command("olmkit upgrade", operator.package, *flags),
            Comment("Or, to start afresh:"),
            operator.command("olmkit cleanup", operator.package),
        ]
        raise operator.already_installed(", ".join(facts), fix)


def _deprecations(extension: Object) -> list[Finding]:
    fix = "Follow the catalog's notice."
    return [
        Finding("operator-deprecated", "warning", notice, ref(extension), fix=fix)
        for notice in state.deprecations(extension)
    ]
