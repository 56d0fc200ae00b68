"""What depends on the installed version staying, which matters only before a downgrade."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from olmkit.api import csv as csvs
from olmkit.api import kinds
from olmkit.api.conditions import not_upgradeable
from olmkit.api.crd import served_kinds
from olmkit.api.csv import Api
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding, FindingId
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import Object, name_of, ref
from olmkit.operators.preflight import downgrades
from olmkit.operators.v0.checks.owners import Owners
from olmkit.operators.v0.ownership import crd_names


async def check(client: Client, bundle: Bundle, owners: Owners) -> list[Finding]:
    """The findings that only a downgrade has; none if the bundle is no downgrade."""
    installed = [it.csv for it in owners.replaced if it.package == bundle.package]
    if not any(bundle.version < (csvs.version(it) or bundle.version) for it in installed):
        return []
    findings = await downgrades.check(client, bundle, sorted(crd_names(installed, "owned")))
    findings += _required_apis(bundle, installed, owners)
    for csv in (it for it in installed if csvs.phase(it) == "Succeeded"):
        with suppress(ForbiddenError):
            condition = await client.get(kinds.OPERATOR_CONDITION, name_of(csv), owners.namespace)
            if condition and (reason := not_upgradeable(condition)):
                message = f"{name_of(csv)} reports that it must not be replaced now"
                fix = "Wait until the operator reports that it can be upgraded."
                id_: FindingId = "upgrade-blocked-by-condition"
                findings.append(Finding(id_, "error", message, ref(condition), [reason], fix))
    return findings


def _required_apis(
    bundle: Bundle, installed: Sequence[Object], owners: Owners
) -> Iterator[Finding]:
    """OLM's resolver protects only the operators of the same namespace."""
    lost = {api for csv in installed for api in csvs.apis(csv, "owned")}
    for staying in (*(it.csv for it in owners.bundles), *(it.csv for it in owners.others)):
        lost -= set(csvs.apis(staying, "owned"))
    for kind in (it for crd in bundle.crds for it in served_kinds(crd.value)):
        lost.discard(Api(kind.group, kind.version, kind.name))
    for other in owners.others:
        properties = (
            it for it in csvs.properties(other.csv) if it.get("type") == "olm.gvk.required"
        )
        required = {
            *csvs.apis(other.csv, "required"),
            *(Api.from_json(it.get("value")) for it in properties),
        }
        if missing := ", ".join(sorted(map(str, required & lost))):
            yield Finding(
                "dependent-operator-broken",
                "error",
                f"{other} requires {missing}, which {bundle.name} does not provide",
                object=ref(other.csv),
                fix=f"Roll back or remove {other.package} first.",
            )
