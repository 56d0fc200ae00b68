"""Upgrading an operator from the cluster's own catalogs, rolling it back, and unpinning it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from olmkit.api import pins
from olmkit.bundle.model import Bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, by_severity
from olmkit.findings.remedy import Step
from olmkit.inspection.view import inspect
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, dig, ref
from olmkit.operators import preflight
from olmkit.operators.outcome import Outcome, Preview
from olmkit.operators.request import UpgradeRequest
from olmkit.operators.v1 import route
from olmkit.operators.v1.held import intended_spec
from olmkit.operators.v1.route import Offer
from olmkit.operators.v1.state import Operator
from olmkit.operators.v1.transaction import Transaction, pin
from olmkit.operators.v1.waiting import Waits
from olmkit.resolver.v1.resolve import Choice, Request, resolve


async def upgrade_package(
    client: Client,
    package: str,
    namespace: str,
    *,
    request: UpgradeRequest,
    deadline: Deadline,
) -> Outcome:
    """Take one upgrade after another, as far as `to` or else as far as v1 would go.

    A pin moves along with the operator. Any other range limits the upgrade, unless `to` is given.
    """
    before = await Operator.read(client, package, namespace)
    if pins.unfinished(before.extension or {}):  # v1 may still be applying what that command wrote
        await Waits(client, before, deadline).until_observed()
        before = await before.again(client)
    source, query, is_pinned = _intended(before, request)
    transaction = Transaction(client, before, deadline, request.ignore)
    async with transaction.reporting():
        try:
            served = await route.follow(
                transaction,
                source,
                query,
                request.registry,
                request.to,
                moves_pin=is_pinned,
                allow_downgrade=request.allow_downgrade,
            )
        except OlmkitError as error:
            if (now := transaction.operator.version) and before.is_newer_than(now):
                error.findings += (_way_back(before, transaction.operator),)
            raise
        after = await transaction.release()
    return before.outcome(after, served, [*transaction.warnings, *route.deprecations(after)])


async def preview(
    client: Client,
    package: str,
    namespace: str,
    *,
    request: UpgradeRequest,
    deadline: Deadline,
    within: Object | None = None,
) -> Preview:
    """What `upgrade_package` would do. Every step is checked against the cluster as it is now.

    `within` is the `spec.source.catalog` that `install` would give the extension.
    """
    operator = await Operator.read(client, package, namespace)
    source, query, is_pinned = _intended(operator, request)
    if within:
        source, query, is_pinned = within, route.request_of(within), False
    transaction, findings = Transaction(client, operator, deadline, request.ignore), list[Finding]()
    async with route.offered(transaction, source, request.registry) as offer:
        target = route.target_of(request.to, operator, query, offer.sources)
        steps = route.path(
            operator, query, offer.sources, target, allow_downgrade=request.allow_downgrade
        )
        for step in steps:
            try:
                findings += (await route.check(transaction, offer, step)).warnings
            except preflight.RefusedError as error:
                findings += error.findings
        inspection = None
        if last := await _read(operator, offer, steps[-1:]):
            at = Request(package, version=pin(operator.version)) if operator.version else None
            choice = resolve(at, offer.sources).choice if at else None
            installed = await _read(operator, offer, [choice] if choice else [])
            via = list(filter(None, [await _read(operator, offer, [it]) for it in steps[:-1]]))
            inspection = inspect(last, namespace, olm="v1", installed=installed, via=via)
    names = [step.bundle.name for step in steps]
    findings = by_severity(dict.fromkeys(findings))
    return Preview(
        package, namespace, operator.bundle or None, names, is_pinned, inspection, findings, "v1"
    )


def _intended(operator: Operator, request: UpgradeRequest) -> tuple[Object, Request, bool]:
    """The `spec.source.catalog` to end with, what to resolve, and whether a pin moves along."""
    extension = operator.require_extension()
    source = dict(intended_spec(extension)["source"]["catalog"])
    source |= {"channels": [route.checked_channel(request.channel)]} if request.channel else {}
    if request.unpin and pins.is_exact(source.get("version", "")):
        del source["version"]
        source |= dig(pins.spec_patch(extension, pins.BEFORE_PIN), "source", "catalog", default={})
    is_pinned = bool(request.to) or pins.is_exact(source.get("version", ""))
    query = route.request_of(source)
    return source, replace(query, version="") if is_pinned else query, is_pinned


async def _read(operator: Operator, offer: Offer, choices: Sequence[Choice]) -> Bundle | None:
    """The first of the choices, if there is one that can be read."""
    for choice in choices:
        with suppress(OlmkitError):
            return await route.fetch(operator, offer, choice)
    return None


def _way_back(before: Operator, now: Operator) -> Finding:
    fix: list[Step] = [
        f"To return to {before.bundle}:",
        before.command("olmkit upgrade", before.package, "--to", before.bundle),
    ]
    message = f"{now.bundle} has replaced {before.bundle}, but does not run yet"
    return Finding("rollback-unfinished", "error", message, ref(now.require_extension()), fix=fix)
