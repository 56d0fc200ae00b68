"""Upgrading an operator from the cluster's own catalogs."""

from collections.abc import Collection
from dataclasses import replace

from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.oci.options import RegistryOptions
from olmkit.operators.outcome import Outcome
from olmkit.operators.v1 import state
from olmkit.operators.v1.held import intended_spec
from olmkit.operators.v1.route import (
    checked_channel,
    deprecations,
    follow,
    request_of,
)
from olmkit.operators.v1.state import Operator
from olmkit.operators.v1.transaction import Transaction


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
    source = source | ({"channels": [checked_channel(channel)]} if channel else {})
    is_pinned = bool(to) or state.is_pin(source.get("version", ""))
    request = replace(request_of(source), version="") if is_pinned else request_of(source)
    transaction = Transaction(client, before, deadline, ignore)
    async with transaction.reporting():
        served = await follow(transaction, source, request, registry, to, moves_pin=is_pinned)
        after = await transaction.release()
    return before.outcome(after, served, [*transaction.warnings, *deprecations(after)])
