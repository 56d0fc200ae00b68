"""Whether a bundle may take the place of what is installed, and what has to go first."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from olmkit.api import csv as csvs
from olmkit.api import installplan
from olmkit.api import subscription as subs
from olmkit.api.graph import Entry, upgrades
from olmkit.api.kinds import CSV
from olmkit.bundle.model import Bundle
from olmkit.catalog.render.blobs import manifest_json
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, FindingId
from olmkit.findings.remedy import Step, command
from olmkit.objects import Object, Ref, annotations_of, dig, is_terminating, name_of, ref
from olmkit.operators.v0 import state, subscriptions
from olmkit.operators.v0.state import Operator
from olmkit.semver import Version

_DIGEST = "olmkit.bundle-digest"
"""A CSV's annotation: the content of the bundle that it came from."""
_SDK_CHANNEL = "operator-sdk-run-bundle"


@dataclass(frozen=True, slots=True)
class ReplacementPlan:
    operator: Operator
    bundle: Bundle
    """With a digest of its content on its CSV, by which a later run detects an edit."""
    base: Object | None
    """The CSV that stays until the bundle replaces it, or that already is the bundle."""
    to_delete: dict[str, str]
    """The CSVs that OLM cannot upgrade to the bundle, by name, each with the reason."""

    @classmethod
    def of(cls, operator: Operator, bundle: Bundle) -> Self:
        bundle = _with_digest(bundle)
        reasons = {name_of(csv): _reason_to_delete(csv, operator, bundle) for csv in operator.csvs}
        to_delete = {name: reason for name, reason in reasons.items() if reason}
        staying = [csv for csv in operator.csvs if name_of(csv) not in to_delete]
        base = csvs.newest([csv for csv in staying if csvs.phase(csv) != "Deleting"])
        return cls(operator, bundle, base, to_delete)

    def entry(self) -> Entry:
        """The bundle's entry in our catalog, which is the same before the upgrade and after it."""
        base = name_of(self.base or {})
        return Entry(
            self.bundle.name, csvs.replaces(self.base) if base == self.bundle.name else base
        )

    def refuse_other_install(self) -> None:
        """Raise unless what is installed is an earlier `run bundle` of the same version."""
        operator, bundle, base = self.operator, self.bundle, self.base
        subscription = operator.subscription
        foreign = next((csv for csv in operator.csvs if not _is_ours(csv)), None)
        id_: FindingId = "operator-already-installed"
        if foreign and not subscription:
            id_, obj, fact = "orphaned-csv", foreign, f"as {name_of(foreign)}, with no Subscription"
        elif subscription and not subscriptions.is_from_run_bundle(subscription):
            obj, fact = subscription, f"by Subscription {name_of(subscription)}"
        elif base and name_of(base) != bundle.name:
            obj, fact = base, f"as {name_of(base)}"
        else:
            return
        where = ["-n", operator.namespace]
        upgrade = command("olmkit run bundle-upgrade", bundle.image or str(bundle.path), *where)
        cleanup = command("olmkit cleanup", operator.package, *where)
        message = f"{operator.package} is already installed {fact}"
        remedy: list[Step] = [upgrade, "Or, to start afresh:", cleanup]
        raise OlmkitError.of(Finding(id_, "error", message, ref(obj), fix=remedy))

    def refuse_downgrade(self) -> None:
        # A version that never ran has stored nothing, so it counts only if there is no other.
        installed = self.base or csvs.newest(self.operator.csvs)
        if installed and _is_newer(installed, self.bundle.version):
            raise state.downgrade_refused(self.bundle.name, installed)

    def refuse_reinstall(self) -> None:
        """Raise if a CSV must be deleted that olmkit did not install."""
        for csv in self.operator.csvs:
            if (reason := self.to_delete.get(name_of(csv))) and not _is_ours(csv):
                finding = Finding(
                    "reinstall-needed",
                    "error",
                    f"{name_of(csv)} is in the way, and olmkit did not install it: {reason}",
                    object=ref(csv),
                    evidence=list(filter(None, [dig(csv, "status", "message")])),
                    fix="Pass --reinstall to delete this CSV first. The operator stops until the "
                    "bundle runs; its CRDs and their resources stay.",
                )
                raise OlmkitError.of(finding)

    def findings(self) -> Iterator[Finding]:
        """How this differs from an upgrade through a published catalog."""
        operator, bundle, base = self.operator, self.bundle, self.base
        for name, reason in self.to_delete.items():
            csv = Ref.to(CSV.name, name, operator.namespace)
            yield Finding("csv-reinstalled", "info", f"{name} is deleted first: {reason}", csv)
        if not base or name_of(base) == bundle.name or _is_newer(base, bundle.version):
            return
        if gap := _missing_edge(operator, bundle, base):
            yield Finding(
                "no-upgrade-edge",
                "warning",
                f"{gap[0]}. olmkit adds an edge for this upgrade alone: users of the published "
                "catalog will not get it",
                object=ref(operator.subscription or base),
                fix=gap[1],
            )


def _missing_edge(operator: Operator, bundle: Bundle, base: Object) -> tuple[str, str] | None:
    name = name_of(base)
    if not upgrades(bundle.entry, name, csvs.version(base)):
        remedy = f"Set spec.replaces to {name}, or cover it with spec.skips or olm.skipRange."
        return f"{bundle.name} neither replaces nor skips the installed {name}", remedy
    channel = subs.channel(operator.subscription)
    if bundle.channels and channel not in (*bundle.channels, "", _SDK_CHANNEL):
        remedy = f"Add {channel} to the channels in metadata/annotations.yaml."
        return f"{bundle.name} is not in channel {channel}, which {name} follows", remedy
    return None


def _reason_to_delete(csv: Object, operator: Operator, bundle: Bundle) -> str | None:
    phase = csvs.phase(csv) or "new"
    if is_terminating(csv):
        return "it is being deleted"
    if name_of(csv) != bundle.name:
        other = operator.csv(csvs.replaces(csv))
        is_cycle = csvs.replaces(other) == name_of(csv)
        if other and is_cycle and name_of(other) != bundle.name and name_of(csv) < name_of(other):
            return f"it and {name_of(other)} replace each other"
        has_run = phase in ("Succeeded", "Replacing", "Deleting")
        return None if has_run else f"it is {phase}, and OLM upgrades only what has succeeded"
    if annotations_of(csv).get(_DIGEST) != annotations_of(bundle.csv)[_DIGEST]:
        return "the bundle has the same name, and OLM never changes a CSV that exists"
    if operator.plan_failed(csv):
        return "its InstallPlan failed"
    plans = operator.plans_with(bundle.name)
    is_under_way = any(installplan.phase(plan) == "Installing" for plan in plans)
    lacks_requirements = dig(csv, "status", "reason") == "RequirementsNotMet" and not is_under_way
    return f"it is {phase}" if lacks_requirements or phase in ("Failed", "Replacing") else None


def _is_newer(csv: Object, version: Version) -> bool:
    return version < (csvs.version(csv) or version)


def _is_ours(csv: Object) -> bool:
    return _DIGEST in annotations_of(csv) or is_terminating(csv)


def _with_digest(bundle: Bundle) -> Bundle:
    declared = [item.value for item in (*bundle.metadata.dependencies, *bundle.metadata.properties)]
    content = manifest_json({"manifests": bundle.objects, "metadata": declared})
    digest = hashlib.sha256(content).hexdigest()[:32]
    annotations = annotations_of(bundle.csv) | {_DIGEST: digest}
    csv = bundle.csv | {"metadata": bundle.csv["metadata"] | {"annotations": annotations}}
    document = replace(bundle.csv_document, value=csv)
    manifests = tuple(document if it is bundle.csv_document else it for it in bundle.manifests)
    return replace(bundle, csv_document=document, manifests=manifests)
