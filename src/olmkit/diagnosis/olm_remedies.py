"""Commands that make OLM act again, for the remedies of several rules."""

from olmkit.api.keys import NOT_A_COPY
from olmkit.api.kinds import SUBSCRIPTION
from olmkit.findings.remedy import Command, Step, command, kubectl, patch, patch_status
from olmkit.objects import Object, dig, namespace_of


def rewind(subscription: Object, installed: str | None) -> Command:
    """Make OLM resolve again from the CSV that is really installed, or from none."""
    status = dict.fromkeys(("state", "installPlanRef", "installplan", "conditions"))
    return patch_status(subscription, currentCSV=installed, installedCSV=installed, **status)


def approve(subscription: Object, *flags: str) -> Command:
    """Unlike a patch of the plan, this checks what it changes and leaves pinned operators out."""
    package = dig(subscription, "spec", "name", default="")
    return command("olmkit approve", package, "-n", namespace_of(subscription), *flags)


def install_afresh(subscription: Object, start: str | None) -> list[Step]:
    """Make OLM install a Subscription that has no CSV, from `start` or the channel's head."""
    steps: list[Step] = [
        patch(subscription, spec={"startingCSV": start}),
        rewind(subscription, None),
    ]
    if dig(subscription, "spec", "installPlanApproval") == "Manual":
        steps.append(kubectl("wait", subscription, "--for=condition=InstallPlanPending"))
        steps.append(approve(subscription, "--yes"))
    return steps


def nudge(namespace: str, mark: int) -> Command:
    """Upstream OLM looks at a CSV or Subscription again only when that object changes."""
    resources, label = f"csv,{SUBSCRIPTION.resource}", f"olmkit.nudged={mark}"
    return command(
        "kubectl", "-n", namespace, "label", resources, "-l", NOT_A_COPY, "--overwrite", label
    )


def reinstall(csv: Object) -> Command:
    """OLM applies no change to a Deployment that it is waiting for, until five minutes are up."""
    return patch_status(csv, phase="Pending", reason="NeedsReinstall")
