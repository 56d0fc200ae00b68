"""The checks that come before an install or an upgrade. They change nothing on the cluster."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from olmkit import events
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.objects import Object, name_of, namespace_of, ref
from olmkit.operators.locate import locate
from olmkit.operators.preflight import crds, obstacles, overwrites
from olmkit.operators.preflight.owners import Owners
from olmkit.operators.refusal import RefusedError, enforce
from olmkit.operators.v0.approval import unpacked

__all__ = ["RefusedError", "check", "check_plan", "enforce"]


async def check(
    client: Client,
    bundles: Sequence[Bundle],
    namespace: str,
    *,
    ignore: Collection[str] = (),
    doomed: Collection[str] = (),
    is_resolved: bool = False,
) -> list[Finding]:
    """Raise RefusedError unless the bundles can be installed with no loss; return the warnings.

    `doomed` names the CSVs that are deleted first. `is_resolved` says that the bundles include
    their dependencies, so that an API which is missing now will not come.
    """
    with events.task(f"Check {', '.join(bundle.name for bundle in bundles)} against the cluster"):
        owners = await Owners.read(client, bundles, namespace)
        findings: list[Finding] = []
        # An install that fails harms nobody, unless it has replaced something by then.
        replaces = owners.replaces_an_operator()
        for bundle in bundles:
            found, changes_a_crd = await crds.check(client, bundle, owners)
            findings += [*found, *await overwrites.check(client, bundle, owners)]
            replaces |= changes_a_crd
        if replaces:
            unsafe = {it.object for it in findings if it.id == "crd-upgrade-unsafe"}
            found = await obstacles.check(client, bundles, owners, doomed, is_resolved=is_resolved)
            findings += (it for it in found if it.object not in unsafe)  # no CRD is named twice
        local = [bundle for bundle in bundles if bundle.csv_document.file]
        findings = [it if it.file else replace(it, file=None, line=None) for it in findings]
        return enforce((locate(finding, local) for finding in findings), ignore)


async def check_plan(
    client: Client,
    plan: Object,
    names: Sequence[str],
    *,
    ignore: Collection[str] = (),
    withheld: Mapping[str, Sequence[Object]] | None = None,
) -> list[Finding]:
    """`check` for these CSVs of a waiting plan. `withheld` has their CRDs that are not in it."""
    bundles = await unpacked.bundles(client, plan, names, withheld or {})
    unread = sorted(set(names) - {bundle.name for bundle in bundles})
    findings = enforce([_unread(plan, unread)] if unread else [], ignore)
    if bundles:
        findings += await check(
            client, bundles, namespace_of(plan), ignore=ignore, is_resolved=True
        )
    return findings


def _unread(plan: Object, names: Sequence[str]) -> Finding:
    return Finding(
        "object-not-checked",
        "error",
        f"the manifests of {', '.join(names)} cannot be read from InstallPlan {name_of(plan)}, "
        "so what they would overwrite is unknown",
        object=ref(plan),
        fix="Use an account that may read the ConfigMaps in the catalog's namespace.",
    )
