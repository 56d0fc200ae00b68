"""Lines of a remedy. Each is a shell command or a comment, so the whole can be pasted.

Words in capitals, such as IMAGE, stand for what only the user knows.
"""

import json
import shlex
from typing import Any

from olmkit.objects import Object, group_of, name_of, namespace_of

_SHORT_NAMES = {"ClusterServiceVersion": "csv", "CustomResourceDefinition": "crd"}
# Knative and others also have a kind named Subscription.
_QUALIFIED = ("Subscription", "Operator")


def comment(text: str) -> str:
    return "# " + " ".join(text.split())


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
    fields = _compact({"status": {"currentCSV": installed, "installedCSV": installed, **status}})
    return kubectl("patch", subscription, "--subresource=status", "--type=merge", "-p", fields)


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
