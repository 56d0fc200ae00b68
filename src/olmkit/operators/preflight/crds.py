"""What a bundle's CRDs would do to stored resources."""

import copy
from collections.abc import Callable, Iterable, Iterator

from olmkit import tasks
from olmkit.api import crd as crds
from olmkit.api import csv as csvs
from olmkit.api.crd import compatibility
from olmkit.bundle import fields
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding, abridged
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ForbiddenError
from olmkit.kube.kinds import CRD
from olmkit.objects import (
    Kind,
    Object,
    is_terminating,
    name_of,
    ref,
)
from olmkit.yamlio.shapes import decode

SHOWN = 10

OtherUsers = Callable[[Object, Object, list[str]], Iterable[Finding]]
"""Takes the live CRD, the new one, and what that takes away. It says who else would be harmed."""


async def check(
    client: Client, bundle: Bundle, users: OtherUsers, unseen: str = ""
) -> tuple[list[Finding], bool]:
    """The findings, and whether the bundle changes any CRD that the cluster has.

    `unseen` says why `users` may not know of everyone, if so.
    """
    checks = (_check(client, bundle, crd.value, users, unseen) for crd in bundle.crds)
    results = await tasks.gather(*checks, limit=4)
    return [it for some, _ in results for it in some], any(changes for _, changes in results)


async def _check(
    client: Client, bundle: Bundle, manifest: Object, users: OtherUsers, unseen: str
) -> tuple[list[Finding], bool]:
    try:
        old = await client.get(CRD, name_of(manifest)) if name_of(manifest) else None
    except ForbiddenError as error:
        return [_not_checked(manifest, str(error), may_lose=True)], False
    if old is None or is_terminating(old):
        return [], False
    changes = not compatibility.is_same_api(old, manifest)
    new = _well_typed(manifest) if changes else manifest
    narrowings = list(compatibility.narrowings(old, new)) if changes else []
    findings = list(users(old, new, narrowings))
    resources: dict[Kind, list[Object]] = {}
    try:
        for kind in compatibility.kinds_to_read(old, new):
            resources[kind] = await client.list(kind)
    except ForbiddenError as error:
        findings.append(_not_checked(new, str(error), may_lose=bool(narrowings)))
    except ApiError as error:
        if "conversion webhook" not in str(error):
            raise
        message = f"the resources of {name_of(new)} cannot be read, so OLM cannot upgrade it"
        fix = "Bring the conversion webhook back, or set the CRD's conversion strategy to None."
        evidence = [str(error)]
        findings += [Finding("dead-conversion-webhook", "error", message, ref(new), evidence, fix)]
    else:
        if unseen and narrowings:
            findings.append(_not_checked(new, unseen, may_lose=True))
    findings += _stored_resources(bundle, old, new, resources)
    return findings, changes


def _well_typed(crd: Object) -> Object:
    """The CRD without what Go's decoder would drop or refuse, so that it can be compared."""
    crd = copy.deepcopy(crd)
    for version in crds.versions(crd):
        decode(crds.schema_of(crd, version), fields.SCHEMA)
    return crd


def _stored_resources(
    bundle: Bundle, old: Object, new: Object, resources: dict[Kind, list[Object]]
) -> Iterator[Finding]:
    objections = list(compatibility.objections(old, new, resources))
    # OLM trusts a conversion webhook, but none is called for a version that stays the stored one.
    stays = {crds.storage_version(old)} & {crds.storage_version(new)}
    blocking = [it.message for it in objections if it.blocking or it.version in stays]
    blocking += [change.text for change in compatibility.immutable_changes(old, new)]
    if blocking or objections:
        yield Finding(
            "crd-upgrade-unsafe",
            "error" if blocking else "warning",
            f"the new {name_of(new)} does not fit what the cluster has stored",
            object=ref(new),
            evidence=abridged(blocking or [it.message for it in objections], SHOWN),
            fix="Keep every stored version and a schema that the existing resources fit, "
            "or migrate the resources first.",
        )
    converts = crds.converts(new) or name_of(new) in csvs.converted_crds(bundle.csv)
    if lost := list(compatibility.pruned_fields(old, new, resources, has_webhook=converts)):
        yield Finding(
            "crd-field-pruned",
            "error",
            f"the new {name_of(new)} lacks fields that stored resources have, "
            "so their values would be lost",
            object=ref(new),
            evidence=abridged(
                [f"{ref(obj)} would lose {', '.join(it)}" for obj, it in lost], SHOWN
            ),
            fix="Keep the fields in the schema, or take them out of these resources first.",
        )


def _not_checked(crd: Object, refusal: str, *, may_lose: bool) -> Finding:
    return Finding(
        "crd-not-checked",
        "error" if may_lose else "warning",
        f"{name_of(crd)} could not be checked against the cluster's resources",
        object=ref(crd),
        evidence=[refusal],
        fix="Use an account that may read CRDs, and list CSVs and these resources in all "
        "namespaces.",
    )
