"""Keeping the config of a Subscription or an extension, which would be deleted with it."""

import base64
import copy

from olmkit import yamlio
from olmkit.api import keys, v1
from olmkit.api import subscription as subs
from olmkit.api.kinds import SUBSCRIPTION
from olmkit.diagnosis.snapshot.redact import MASK, mask
from olmkit.findings import Finding
from olmkit.findings.remedy import Comment, Snippet, Step, disabled, kubectl
from olmkit.kube.client import Client
from olmkit.kube.kinds import SECRET
from olmkit.objects import Object, annotations_of, name_of, namespace_of, ref, uid_of
from olmkit.operators.v1.held import intended_spec


def notice(holder: Object) -> Finding | None:
    """A warning whose remedy is the YAML that restores the holder's config, if it has one."""
    if not any(_config(holder).values()):
        return None
    manifest, kind = _manifest(holder), holder["kind"]
    shown = _masked(manifest)
    steps: list[Step] = [
        Comment(f"Apply this to restore the {kind}, or copy its config into a new one.")
    ]
    if shown != manifest:
        template = f'go-template={{{{index .data "{_key(holder)}" | base64decode}}}}'
        steps.append(Comment("Credentials are masked here. A Secret keeps the whole manifest:"))
        steps.append(disabled(kubectl("get", _secret(holder), "-o", template)))
    return Finding(
        "subscription-config-removed",
        "warning",
        f"the {kind} has a config, which is deleted with it",
        object=ref(holder),
        fix=[*steps, Snippet(yamlio.dump(shown))],
    )


async def save_credentials(client: Client, holder: Object) -> None:
    """Store the manifest in a Secret if `notice` cannot show all of it."""
    manifest = _manifest(holder)
    if _masked(manifest) != manifest:
        data = {_key(holder): base64.b64encode(yamlio.dump(manifest).encode()).decode()}
        await client.apply(_secret(holder) | {"data": data})


def _config(holder: Object) -> Object:
    return subs.config(holder) if SUBSCRIPTION.matches(holder) else v1.deployment_config(holder)


def _key(holder: Object) -> str:
    return str(holder["kind"]).lower()


def _secret(holder: Object) -> Object:
    """The uid keeps the Secret of one install from replacing that of another."""
    name = f"olmkit-{name_of(holder)[:200]}-config-{uid_of(holder)[:8]}"
    return SECRET.new(name, namespace_of(holder) or v1.install_namespace(holder))


def _manifest(holder: Object) -> Object:
    if not SUBSCRIPTION.matches(holder):
        return v1.CLUSTER_EXTENSION.new(name_of(holder), spec=intended_spec(holder))
    pin = {key: value for key, value in annotations_of(holder).items() if key == keys.PINNED}
    spec = holder["spec"]
    if subs.is_manual(holder) and (installed := subs.installed_csv(holder)):
        spec = spec | {"startingCSV": installed}
    metadata = {"annotations": pin} if pin else None
    return SUBSCRIPTION.new(name_of(holder), namespace_of(holder), metadata=metadata, spec=spec)


def _masked(manifest: Object) -> Object:
    shown = copy.deepcopy(manifest)
    for variable in _config(shown).get("env", ()):
        if is_credential(variable.get("name", ""), variable.get("value", "")):
            variable["value"] = MASK
    annotations = _config(shown).get("annotations", {})
    annotations |= {key: MASK for key, value in annotations.items() if is_credential(key, value)}
    return shown


def is_credential(name: str, value: str) -> bool:
    pair = f"{name}={value}"
    return bool(value) and (mask(pair) != pair or name.upper().endswith("_KEY"))
