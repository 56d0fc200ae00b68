"""Lines of a remedy. Each is a shell command or a comment, so the whole can be pasted.

Words in capitals, such as IMAGE, stand for what only the user knows.
"""

import json
import shlex
from typing import Any

from olmkit.api.kinds import SUBSCRIPTION
from olmkit.api.labels import NOT_A_COPY
from olmkit.objects import Object, dig, group_of, name_of, namespace_of

_SHORT_NAMES = {"ClusterServiceVersion": "csv", "CustomResourceDefinition": "crd"}
# Knative and others also have a kind named Subscription.
_QUALIFIED = ("Subscription", "Operator")


def comment(text: str) -> str:
    return "# " + " ".join(text.split())


def withheld(line: str) -> str:
    """A command that could harm something else. As a comment, it does not run when pasted."""
    return f"# {line}"


def command(*words: str) -> str:
    return shlex.join(words)


def kubectl(verb: str, obj: Object, *arguments: str) -> str:
    kind = obj["kind"]
    resource = _SHORT_NAMES.get(kind, kind.lower())
    if kind in _QUALIFIED:
        resource += f".{group_of(obj['apiVersion'])}"
    where = ("-n", namespace_of(obj)) if namespace_of(obj) else ()
    return command("kubectl", *where, *verb.split(), f"{resource}/{name_of(obj)}", *arguments)


def patch(obj: Object, **fields: Any) -> str:
    return kubectl("patch", obj, "--type=merge", "-p", _compact(fields))


def json_patch(obj: Object, path: str, value: Any) -> str:
    operations = [{"op": "add", "path": path, "value": value}]
    return kubectl("patch", obj, "--type=json", "-p", _compact(operations))


def create(obj: Object) -> str:
    return f"kubectl create -f - <<< {shlex.quote(_compact(obj))}"


def rewind(subscription: Object, installed: str | None) -> str:
    """Make OLM resolve again from the CSV that is really installed, or from none."""
    status = dict.fromkeys(("state", "installPlanRef", "installplan", "conditions"))
    return patch_status(subscription, currentCSV=installed, installedCSV=installed, **status)


def approve(subscription: Object, *flags: str) -> str:
    """Unlike a patch of the plan, this checks what it changes and leaves pinned operators out."""
    package = dig(subscription, "spec", "name", default="")
    return command("olmkit", "approve", package, "-n", namespace_of(subscription), *flags)


def install_afresh(subscription: Object, start: str | None) -> list[str]:
    """Make OLM install a Subscription that has no CSV, from `start` or the channel's head."""
    steps = [patch(subscription, spec={"startingCSV": start}), rewind(subscription, None)]
    if dig(subscription, "spec", "installPlanApproval") == "Manual":
        steps.append(kubectl("wait", subscription, "--for=condition=InstallPlanPending"))
        steps.append(approve(subscription, "--yes"))
    return steps


def nudge(namespace: str, mark: int) -> str:
    """Upstream OLM looks at a CSV or Subscription again only when that object changes."""
    resources, label = f"csv,{SUBSCRIPTION.resource}", f"olmkit.nudged={mark}"
    return command(
        "kubectl", "-n", namespace, "label", resources, "-l", NOT_A_COPY, "--overwrite", label
    )


def reinstall(csv: Object) -> str:
    """OLM applies no change to a Deployment that it is waiting for, until five minutes are up."""
    return patch_status(csv, phase="Pending", reason="NeedsReinstall")


def patch_status(obj: Object, **fields: Any) -> str:
    return kubectl(
        "patch", obj, "--subresource=status", "--type=merge", "-p", _compact({"status": fields})
    )


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
