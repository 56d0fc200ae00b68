"""Whether a bundle may take the place of what is installed, and what has to go first."""

from collections.abc import Iterator
from dataclasses import dataclass

from olmkit.api import csv as csvs
from olmkit.bundle.edges import upgrades
from olmkit.bundle.model import Bundle, Entry
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.ids import FindingId
from olmkit.findings.remedy import Step, command
from olmkit.objects import Object, annotations_of, dig, is_terminating, name_of, ref
from olmkit.operators import marks
from olmkit.operators.v0 import state, subscriptions
from olmkit.operators.v0.state import Operator
from olmkit.semver import Version

_SDK_CHANNEL = "operator-sdk-run-bundle"


@dataclass(frozen=True, slots=True)
class ReplacementPlan:
    base: Object | None
    """The CSV that stays until the bundle replaces it, or that already is the bundle."""
    doomed: dict[str, str]
    """The CSVs that OLM could never get past, by name, each with the reason."""

    @classmethod
    def of(cls, operator: Operator, bundle: Bundle) -> "ReplacementPlan":
        reasons = {name_of(csv): _obstacle(csv, operator, bundle) for csv in operator.csvs}
        doomed = {name: reason for name, reason in reasons.items() if reason}
        staying = [csv for csv in operator.csvs if name_of(csv) not in doomed]
        return cls(state.newest([csv for csv in staying if csvs.phase(csv) != "Deleting"]), doomed)

    def entry(self, bundle: Bundle) -> Entry:
        """The bundle's edge in our catalog: the same before the upgrade and after it."""
        if self.base and name_of(self.base) == bundle.name:
            return Entry(bundle.name, dig(self.base, "spec", "replaces", default=""))
        return Entry(bundle.name, name_of(self.base or {}))


def refuse_to_install(operator: Operator, bundle: Bundle, succession: ReplacementPlan) -> None:
    """`run bundle` may repeat or repair its own work, and nothing else."""
    subscription, base = operator.subscription, succession.base
    foreign = next((csv for csv in operator.csvs if not _is_ours(csv)), None)
    id_: FindingId
    if foreign and not subscription:
        id_, obj, fact = "orphaned-csv", foreign, f"as {name_of(foreign)}, with no Subscription"
    elif subscription and not subscriptions.runs_a_bundle(subscription):
        id_, obj = "operator-already-installed", subscription
        fact = f"by Subscription {name_of(subscription)}"
    elif base and name_of(base) != bundle.name:
        id_, obj, fact = "operator-already-installed", base, f"as {name_of(base)}"
    else:
        return
    where = ["-n", operator.namespace]
    upgrade = command("olmkit run bundle-upgrade", bundle.image or str(bundle.path), *where)
    cleanup = command("olmkit cleanup", operator.package, *where)
    message = f"{operator.package} is already installed {fact}"
    remedy: list[Step] = [upgrade, "Or, to start afresh:", cleanup]
    raise OlmkitError.of(Finding(id_, "error", message, ref(obj), fix=remedy))


def refuse_downgrade(operator: Operator, bundle: Bundle, succession: ReplacementPlan) -> None:
    # A version that never ran has stored nothing, unless it is all that is left to judge by.
    installed = succession.base or state.newest(operator.csvs)
    if installed and _is_newer(installed, bundle.version):
        message = f"{bundle.name} is older than the installed {name_of(installed)}"
        remedy = "Pass --allow-downgrade if the older operator can read what the newer one stored."
        raise OlmkitError.of(
            Finding("downgrade-refused", "error", message, ref(installed), fix=remedy)
        )


def refuse_to_reinstall(operator: Operator, succession: ReplacementPlan) -> None:
    """Only the CSVs that olmkit installed are deleted unasked."""
    for csv in operator.csvs:
        if (reason := succession.doomed.get(name_of(csv))) and not _is_ours(csv):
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


def remarks(operator: Operator, bundle: Bundle, succession: ReplacementPlan) -> Iterator[Finding]:
    for csv in operator.csvs:
        if reason := succession.doomed.get(name_of(csv)):
            message = f"{name_of(csv)} is deleted first: {reason}"
            yield Finding("csv-reinstalled", "info", message, ref(csv))
    base = succession.base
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
    if not upgrades(bundle.entry, name, state.version_of(base)):
        remedy = f"Set spec.replaces to {name}, or cover it with spec.skips or olm.skipRange."
        return f"{bundle.name} neither replaces nor skips the installed {name}", remedy
    channel = dig(operator.subscription, "spec", "channel")
    if bundle.channels and channel not in (*bundle.channels, None, "", _SDK_CHANNEL):
        remedy = f"Add {channel} to the channels in metadata/annotations.yaml."
        return f"{bundle.name} is not in channel {channel}, which {name} follows", remedy
    return None


def _obstacle(csv: Object, operator: Operator, bundle: Bundle) -> str | None:
    phase = csvs.phase(csv) or "new"
    if is_terminating(csv):
        return "it is being deleted"
    if name_of(csv) != bundle.name:
        rival = operator.csv(dig(csv, "spec", "replaces", default=""))
        is_cycle = dig(rival, "spec", "replaces") == name_of(csv)
        if rival and is_cycle and name_of(rival) != bundle.name and name_of(csv) < name_of(rival):
            return f"it and {name_of(rival)} replace each other"
        has_run = phase in ("Succeeded", "Replacing", "Deleting")
        return None if has_run else f"it is {phase}, and OLM upgrades only what has succeeded"
    if annotations_of(csv).get(marks.DIGEST) != annotations_of(bundle.csv)[marks.DIGEST]:
        return "the bundle has the same name, and OLM never changes a CSV that exists"
    if operator.plan_failed(csv):
        return "its InstallPlan failed"
    plans = operator.plans_with(bundle.name)
    is_under_way = any(dig(plan, "status", "phase") == "Installing" for plan in plans)
    lacks_parts = dig(csv, "status", "reason") == "RequirementsNotMet" and not is_under_way
    return f"it is {phase}" if lacks_parts or phase in ("Failed", "Replacing") else None


def _is_newer(csv: Object, version: Version) -> bool:
    return version < (state.version_of(csv) or version)


def _is_ours(csv: Object) -> bool:
    return marks.DIGEST in annotations_of(csv) or is_terminating(csv)
