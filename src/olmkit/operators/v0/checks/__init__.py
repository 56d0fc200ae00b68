"""The preflight on OLM v0.

`overwrites` protects other people's objects, `requirements` the running operator, and `dependents`
what a downgrade would break.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from olmkit import events
from olmkit.api.kinds import CSV
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.objects import Ref
from olmkit.operators.locate import locate
from olmkit.operators.preflight import RefusedError, crds, enforce
from olmkit.operators.v0.checks import dependents, overwrites, requirements
from olmkit.operators.v0.checks.owners import Owners


async def check(
    client: Client,
    bundles: Sequence[Bundle],
    namespace: str,
    *,
    ignore: Collection[str] = (),
    deleted: Collection[str] = (),
    is_resolved: bool = False,
) -> list[Finding]:
    """Raise RefusedError unless the bundles can be installed with no loss; return the warnings.

    `deleted` names the CSVs that are deleted first. `is_resolved` says that the bundles include
    their dependencies, so that an API which is missing now will not come.
    """
    with events.task(f"Check {', '.join(bundle.name for bundle in bundles)} against the cluster"):
        owners = await Owners.read(client, bundles, namespace)
        found: dict[str, list[Finding]] = {}
        # An install that fails harms nobody, unless it has replaced something by then.
        replaces = owners.replaces_an_operator()
        for bundle in bundles:
            users = partial(overwrites.of_crd, bundle, owners)
            about_crds, changes_a_crd = await crds.check(client, bundle, users, owners.forbidden)
            found[bundle.name] = [*about_crds, *await overwrites.check(client, bundle, owners)]
            found[bundle.name] += await overwrites.of_csv(client, bundle, owners)
            found[bundle.name] += await dependents.check(client, bundle, owners)
            replaces |= changes_a_crd
        for bundle in bundles if replaces else ():
            unsafe = {it.object for it in found[bundle.name] if it.id == "crd-upgrade-unsafe"}
            more = await requirements.check(
                client, bundle, owners, deleted, is_resolved=is_resolved
            )
            found[bundle.name] += (it for it in more if it.object not in unsafe)  # said already
        return enforce((_about(it, one) for it in bundles for one in found[it.name]), ignore)


async def findings(
    client: Client,
    bundles: Sequence[Bundle],
    namespace: str,
    ignore: Collection[str],
    deleted: Collection[str] = (),
) -> Sequence[Finding]:
    """`check` for the bundles of one plan. It returns the errors too."""
    try:
        return await check(
            client, bundles, namespace, ignore=ignore, deleted=deleted, is_resolved=True
        )
    except RefusedError as error:
        return error.findings


def _about(bundle: Bundle, finding: Finding) -> Finding:
    """Relate the finding to its bundle. One that was read from an InstallPlan has no files."""
    finding = replace(finding, related=[*finding.related, Ref.to(CSV.name, bundle.name)])
    if bundle.csv_document.file:
        return locate(finding, [bundle])
    return replace(finding, file=None, line=None)
