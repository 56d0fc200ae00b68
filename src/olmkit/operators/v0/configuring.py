"""Seeing a Subscription's `config` through to the operator's pods."""

from collections.abc import Collection
from contextlib import suppress

from olmkit import events
from olmkit.api import csv as csvs
from olmkit.api import kinds, pod_config
from olmkit.api.crd import schema_of
from olmkit.errors import InputError
from olmkit.kube import readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError, NotFoundError
from olmkit.kube.kinds import CRD, DEPLOYMENT
from olmkit.kube.watch import Selection, View, watching
from olmkit.objects import Object, dig, name_of, namespace_of
from olmkit.operators.v0.transaction import Transaction

_REINSTALL_SECONDS = 30


async def require_fields(client: Client, fields: Collection[str]) -> None:
    """An older OLM lacks some of a config's fields, and its API would drop them without a word."""
    with suppress(ForbiddenError):
        crd = await client.get(CRD, kinds.SUBSCRIPTION.resource) if fields else None
        schema = schema_of(crd, kinds.SUBSCRIPTION.version) if crd else None
        known = dig(schema, "properties", "spec", "properties", "config", "properties")
        if known and (unknown := sorted(set(fields) - known.keys())):
            raise InputError(f"this cluster's OLM is too old for a config's {', '.join(unknown)}")


async def reinstall_if_stuck(transaction: Transaction, earlier: Object, config: Object) -> None:
    """Have OLM apply the config to an operator whose pods do not start, which it may cure.

    Upstream OLM looks at a config only once the Deployment is ready, or else after five minutes.
    """
    client, operator = transaction.client, transaction.before
    csv = csvs.newest(operator.csvs)
    if not csv or csvs.phase(csv) not in ("Installing", "Failed") or operator.plan_failed(csv):
        return
    address = kinds.CSV, name_of(csv), operator.namespace
    status = {"phase": "Pending", "reason": "NeedsReinstall"}
    with suppress(ForbiddenError, NotFoundError):
        await client.patch(*address, patch={"status": status}, subresource="status")
        # Until then a diagnosis would report the very fault that the config is meant to cure.
        async with watching(client, Selection(DEPLOYMENT, operator.namespace)) as view:
            seconds = min(_REINSTALL_SECONDS, transaction.deadline.remaining)
            await view.until(lambda: not _unconfigured(view, csv, earlier, config), timeout=seconds)


async def await_rollout(
    transaction: Transaction, csv_name: str, earlier: Object, config: Object
) -> None:
    """A CSV stays Succeeded until OLM notices the config, so its phase alone says too little."""
    namespace = transaction.before.namespace

    def pending(view: View) -> str | None:
        csv = view.get(kinds.CSV, csv_name, namespace)
        if not csv or csvs.phase(csv) in ("Replacing", "Deleting"):
            return None  # an automatic upgrade has begun, and OLM configures the new version
        if name := _unconfigured(view, csv, earlier, config):
            return f"OLM has not given Deployment {name} the config yet"
        live = (view.get(DEPLOYMENT, it["name"], namespace) or {} for it in csvs.deployments(csv))
        return next(filter(None, map(readiness.describe, (*live, csv))), None)

    with events.task("Roll out the config") as task:
        watched = Selection.named(kinds.CSV, csv_name, namespace), Selection(DEPLOYMENT, namespace)
        await transaction.waiter.watch(watched, pending, task)


def _unconfigured(view: View, csv: Object, earlier: Object, config: Object) -> str | None:
    """The name of one of the CSV's Deployments that does not have the config yet."""
    for name, item in {str(it["name"]): it for it in csvs.deployments(csv)}.items():
        live = view.get(DEPLOYMENT, name, namespace_of(csv))
        found, own = (dig(it, "spec", "template", default={}) for it in (live, item))
        if not live or not pod_config.has_moved(found, csv, own, earlier, config):
            return name
    return None
