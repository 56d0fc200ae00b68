"""What only a downgrade has to check, under either OLM."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from olmkit import tasks
from olmkit.api import crd as crds
from olmkit.api import csv as csvs
from olmkit.bundle.model import Bundle
from olmkit.diagnosis.gitops import manager_of
from olmkit.findings import Finding, abridged
from olmkit.kube import prune
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.kube.kinds import CRD
from olmkit.objects import Object, name_of, ref


async def check(client: Client, bundle: Bundle, installed: Sequence[str]) -> list[Finding]:
    """`installed` names the operator's CRDs. Those that the bundle lacks are kept."""

    async def check_one(name: str) -> Finding | None:
        # `crds.check` reports a CRD or resources that cannot be read.
        with suppress(ApiError):
            if live := await client.get(CRD, name):
                return await _check(client, bundle, live)
        return None

    return list(filter(None, await tasks.gather(*map(check_one, installed), limit=4)))


def undone_by_sync(obj: Object) -> Iterator[Finding]:
    """A warning if the Subscription or the extension comes from Git, which knows of no pin."""
    if manager := manager_of(obj):
        message = f"{manager} manages this object, and its next sync can undo the rollback"
        fix = "Pause the sync, and commit the pin as `olmkit list -o yaml` prints it."
        yield Finding("pin-not-in-git", "warning", message, ref(obj), fix=fix)


async def _check(client: Client, bundle: Bundle, live: Object) -> Finding | None:
    older = bundle.find(CRD.name, name_of(live))
    loses_webhook = crds.converts(live) and _needs_webhook(
        bundle, live, older.value if older else None
    )
    if older and not loses_webhook:
        return None
    resources = [str(ref(it)) for it in await prune.list_resources(client, live)]
    if loses_webhook and resources:
        return Finding(
            "conversion-webhook-removed",
            "error",
            f"the resources of {name_of(live)} need a webhook that {bundle.name} lacks",
            object=ref(live),
            evidence=[f"stored as {', '.join(crds.stored_versions(live))}", *abridged(resources)],
            fix="Choose a version with the conversion webhook, or migrate these resources first.",
        )
    if older:
        return None
    return Finding(
        "crd-removed",
        "warning" if resources else "info",
        f"{bundle.name} lacks the CRD {name_of(live)}, which stays on the cluster with no operator",
        object=ref(live),
        evidence=abridged(resources),
        fix="Nothing reconciles these resources, or runs their finalizers, until you upgrade again."
        if resources
        else "",
    )


def _needs_webhook(bundle: Bundle, live: Object, older: Object | None) -> bool:
    """Whether resources would be served in a version other than their stored one, unconverted."""
    if older is None:
        served = {kind.version for kind in crds.served_kinds(live)}
        return len(served | set(crds.stored_versions(live))) > 1
    has_webhook = crds.converts(older) or name_of(live) in csvs.converted_crds(bundle.csv)
    return not has_webhook and crds.stored_versions(live) != [crds.storage_version(older)]
