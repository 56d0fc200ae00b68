"""Keeping a Subscription's `config`, which people write by hand and which goes with it."""

import base64
import copy

from olmkit import yamlio
from olmkit.api import keys
from olmkit.api import subscription as subs
from olmkit.api.kinds import SUBSCRIPTION
from olmkit.diagnosis.snapshot.redact import MASK, mask
from olmkit.findings import Finding
from olmkit.findings.remedy import Comment, Snippet, Step, disabled, kubectl
from olmkit.kube.client import Client
from olmkit.kube.kinds import SECRET
from olmkit.objects import Object, annotations_of, dig, name_of, namespace_of, ref, uid_of

_KEY = "subscription"


def notice(subscription: Object) -> Finding | None:
    """A warning whose remedy is the YAML that restores the config, if there is one."""
    if not any(dig(subscription, "spec", "config", default={}).values()):
        return None
    manifest = _manifest(subscription)
    shown = _masked(manifest)
    steps: list[Step] = [
        Comment("Apply this to restore the Subscription, or copy its config into a new one.")
    ]
    if shown != manifest:
        secret = SECRET.new(_secret_name(subscription), namespace_of(subscription))
        template = f'go-template={{{{index .data "{_KEY}" | base64decode}}}}'
        steps.append(Comment("Credentials are masked here. A Secret keeps the whole manifest:"))
        steps.append(disabled(kubectl("get", secret, "-o", template)))
    return Finding(
        "subscription-config-removed",
        "warning",
        "the Subscription has a config, which is deleted with it",
        object=ref(subscription),
        fix=[*steps, Snippet(yamlio.dump(shown))],
    )


async def save_credentials(client: Client, subscription: Object) -> None:
    """Store the manifest in a Secret if `notice` cannot show all of it."""
    manifest = _manifest(subscription)
    if _masked(manifest) != manifest:
        data = {_KEY: base64.b64encode(yamlio.dump(manifest).encode()).decode()}
        name, namespace = _secret_name(subscription), namespace_of(subscription)
        await client.apply(SECRET.new(name, namespace, data=data))


def _secret_name(subscription: Object) -> str:
    """The uid keeps the Secret of one install from replacing that of another."""
    return f"olmkit-{name_of(subscription)[:200]}-config-{uid_of(subscription)[:8]}"


def _manifest(subscription: Object) -> Object:
    pin = {key: value for key, value in annotations_of(subscription).items() if key == keys.PINNED}
    spec = subscription["spec"]
    if subs.is_manual(subscription) and (installed := subs.installed_csv(subscription)):
        spec = spec | {"startingCSV": installed}
    return SUBSCRIPTION.new(
        name_of(subscription),
        namespace_of(subscription),
        metadata={"annotations": pin} if pin else None,
        spec=spec,
    )


def _masked(manifest: Object) -> Object:
    shown = copy.deepcopy(manifest)
    for variable in dig(shown, "spec", "config", "env", default=()):
        if _is_credential(variable.get("name", ""), variable.get("value", "")):
            variable["value"] = MASK
    annotations = dig(shown, "spec", "config", "annotations", default={})
    annotations |= {key: MASK for key, value in annotations.items() if _is_credential(key, value)}
    return shown


def _is_credential(name: str, value: str) -> bool:
    pair = f"{name}={value}"
    return bool(value) and (mask(pair) != pair or name.upper().endswith("_KEY"))
