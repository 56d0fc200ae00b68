"""Reading an InstallPlan. Absent and null fields read as empty, and so does no plan."""

from olmkit.objects import Object, dig

STEP_DONE = ("Created", "Present")
"""The statuses of a step whose object has been written."""


def phase(plan: Object | None) -> str:
    return str(dig(plan, "status", "phase", default=""))


def generation(plan: Object | None) -> int:
    """OLM numbers a namespace's plans in the order in which it makes them."""
    return int(dig(plan, "spec", "generation", default=0))


def csv_names(plan: Object | None) -> list[str]:
    """The CSVs that it installs. One plan can serve several operators."""
    return list(dig(plan, "spec", "clusterServiceVersionNames", default=()))


def steps(plan: Object | None) -> list[Object]:
    return list(dig(plan, "status", "plan", default=()))


def bundle_lookups(plan: Object | None) -> list[Object]:
    return list(dig(plan, "status", "bundleLookups", default=()))


def is_approved(plan: Object | None) -> bool:
    return bool(dig(plan, "spec", "approved"))


def awaits_approval(plan: Object | None) -> bool:
    """The phase alone does not tell, since it lags behind an approval."""
    return phase(plan) == "RequiresApproval" and not is_approved(plan)


def is_unpacking(plan: Object | None) -> bool:
    """Whether a bundle has no steps yet. Older releases of OLM ask for approval before that."""
    unpacked = {step.get("resolving") for step in steps(plan)}
    pending = (lookup for lookup in bundle_lookups(plan) if lookup.get("conditions"))
    return any(lookup.get("identifier") not in unpacked for lookup in pending)
