"""What a Subscription's status says, given its plan, its CSV and the catalogs it can see."""

from collections.abc import Iterable, Iterator

from olmkit.api import installplan
from olmkit.api import subscription as subscriptions
from olmkit.catalog import schemas
from olmkit.catalog.model import CatalogPackage
from olmkit.engine.runtime.cache import key_of
from olmkit.engine.v0 import meta
from olmkit.objects import Object, condition, dig, name_of, uid_of

_LINK = ("currentCSV", "installPlanRef", "installplan", "state")
RESOLUTION_CONDITIONS = ("ResolutionFailed", "BundleUnpacking", "BundleUnpackFailed")


def linked(status: Object, plan: Object, csv_name: str) -> Object:
    """The status of a Subscription that now waits for a plan to install this CSV."""
    legacy = {"apiVersion": plan["apiVersion"], "kind": plan["kind"], "name": name_of(plan)}
    return status | {
        "currentCSV": csv_name,
        "state": "UpgradePending",
        "installPlanRef": meta.reference(plan),
        "installplan": legacy | {"uuid": uid_of(plan)},
        "installPlanGeneration": plan["spec"].get("generation"),
    }


def progressed(
    status: Object, csv: Object | None, plan: Object | None, fails_forward: bool
) -> Object:
    """`csv` is the one that `currentCSV` names. It counts as installed in any phase."""
    if not status.get("currentCSV"):
        return status
    if csv is not None:
        return status | {"state": "AtLatestKnown", "installedCSV": name_of(csv)}
    reported = {item["type"] for item in status.get("conditions", ())}
    if plan is None and reported & {"InstallPlanPending", "InstallPlanFailed"}:
        # Deleted before it completed, so the Subscription gets another.
        return meta.without(status, _LINK)
    failed = fails_forward and installplan.phase(plan) == "Failed"
    return status | {"state": "UpgradeFailed" if failed else "UpgradePending"}


def awaits_plan(status: Object) -> bool:
    return bool(status.get("installPlanRef")) and status.get("state") == "UpgradePending"


def plan_conditions(status: Object, plan: Object | None) -> Iterator[Object]:
    if not status.get("installPlanRef"):
        return
    if plan is None:
        yield meta.condition("InstallPlanMissing", True, "ReferencedInstallPlanNotFound")
        return
    installed = condition(plan, "Installed")
    if installplan.phase(plan) == "Failed":
        reason = installed.get("reason", "InstallPlanFailed")
        yield meta.condition("InstallPlanFailed", True, reason, installed.get("message", ""))
    elif installplan.phase(plan) != "Complete":
        reason = installplan.phase(plan) or "InstallPlanNotYetReconciled"
        message = dig(plan, "status", "message", default="")
        yield meta.condition("InstallPlanPending", True, reason, message)


def _is_healthy(source: Object) -> bool:
    state: str | None = dig(source, "status", "connectionState", "lastObservedState")
    return state != "TRANSIENT_FAILURE"


def catalog_health(sources: Iterable[Object], status: Object, now: str) -> list[Object]:
    since = {
        (dig(old, "catalogSourceRef", "uid"), old.get("healthy")): old.get("lastUpdated")
        for old in status.get("catalogHealth", ())
    }
    return [
        {
            "catalogSourceRef": meta.reference(source),
            "healthy": _is_healthy(source),
            "lastUpdated": since.get((uid_of(source), _is_healthy(source)), now),
        }
        for source in sources
    ]


def catalog_condition(subscription: Object, sources: list[Object]) -> Object:
    target = subscriptions.catalog(subscription)
    source = next((each for each in sources if key_of(each) == target), None)
    reason = "UnhealthyCatalogSourceFound"
    if not sources:
        reason = "NoCatalogSourcesFound"
        message = "dependency resolution requires at least one catalogsource"
    elif source is None or not _is_healthy(source):
        state = "unhealthy" if source else "missing"
        message = f"targeted catalogsource {'/'.join(target)} {state}"
    elif not all(map(_is_healthy, sources)):
        message = "one or more visible catalogsources are unhealthy"
    else:
        reason, message = "AllCatalogSourcesHealthy", "all available catalogsources are healthy"
    unhealthy = reason != "AllCatalogSourcesHealthy"
    return meta.condition("CatalogSourcesUnhealthy", unhealthy, reason, message)


def deprecations(subscription: Object, status: Object, package: CatalogPackage) -> Iterator[Object]:
    channel = subscriptions.channel(subscription) or package.default_channel
    subjects = {
        "PackageDeprecated": (schemas.PACKAGE, "", package.name),
        "ChannelDeprecated": (schemas.CHANNEL, channel, channel),
        "BundleDeprecated": (schemas.BUNDLE, *[status.get("installedCSV", "")] * 2),
    }
    messages = []
    for type_, (schema, key, name) in subjects.items():
        if text := package.deprecations.get((schema, key)):
            messages.append(f"{schema}/{name}: {text}")
            yield meta.condition(type_, True, "", messages[-1])
    if messages:
        yield meta.condition("Deprecated", True, "", "; ".join(messages))
