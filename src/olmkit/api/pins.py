"""What olmkit records on a Subscription or a ClusterExtension to keep it at one version.

A pin is what the user asked for. A hold and a rollback's record last only until the command that
wrote them has finished, so finding one means that the command still runs or was interrupted.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Self

from olmkit.api import subscription as subs
from olmkit.api import v1
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Comment, Step, command
from olmkit.objects import Object, annotations_of, dig, namespace_of, ref

BEFORE_PIN = "olmkit.before-pin"
"""The merge patch of the spec that `upgrade --unpin` applies. Without it, the operator follows its
channel automatically."""
ROLLBACK = "olmkit.rollback"
"""On a Subscription: a `Rollback`."""
HELD = "olmkit.held"
"""On a Subscription: it is Automatic, and Manual only until its plan is checked."""
HELD_SPEC = "olmkit.held-spec"
"""On an extension: the merge patch that makes its spec what the user asked for."""
ROLLED_BACK_FROM = "olmkit.rolled-back-from"
"""On an extension: the version that ran before a rollback, until the operator is back there."""
KEPT = "olmkit.kept-by-rollback"
"""On an extension's object: a rollback, and not its user, has told OLM v1 to keep it."""
FINALIZER = "olmkit.io/rollback"
"""On a CSV that a rollback deletes: it stays until nothing can be deleted along with it."""
_FORMAT = 1


@dataclass(frozen=True, slots=True)
class Rollback:
    """What a rollback under OLM v0 must still know once the newer CSV is gone."""

    previous: str
    """The CSV that was installed when it began."""
    target: str
    channel: str
    """The one that the Subscription followed, or an empty string."""
    was_pinned: bool
    csvs: Sequence[str] = ()
    """The uids of the CSVs to delete. One of them may have the target's name."""
    superseded: Sequence[Object] = ()
    """References to what OLM made for those CSVs. It is deleted unless the target takes it over."""
    webhooks: Sequence[Object] = ()
    """The `webhookdefinitions` of `previous`, if the rollback changes them."""

    @classmethod
    def of(cls, subscription: Object | None) -> Self | None:
        names = [field.name for field in fields(cls)]
        record = read_record(subscription or {}, ROLLBACK, *names)
        return cls(*(record[name] for name in names)) if record else None

    def annotation(self) -> dict[str, str]:
        return {ROLLBACK: write_record(**asdict(self))}


def write_record(**content: object) -> str:
    return json.dumps({"format": _FORMAT, **content})


def read_record(obj: Object, annotation: str, *keys: str) -> Object | None:
    """The record in one of the annotations above, which must have these keys."""
    if not (text := annotations_of(obj).get(annotation)):
        return None
    try:
        record: Object = json.loads(text)
    except ValueError:
        record = {}
    if dig(record, "format") != _FORMAT or not record.keys() >= set(keys):
        raise OlmkitError(f"cannot read {annotation} of {ref(obj)}; a newer olmkit may have set it")
    return record


def spec_patch(obj: Object, annotation: str) -> Object:
    """The patch in `BEFORE_PIN` or `HELD_SPEC`; empty if the object has no such annotation."""
    patch = (read_record(obj, annotation, "spec") or {}).get("spec", {})
    if not isinstance(patch, dict):
        raise OlmkitError(f"cannot read {annotation} of {ref(obj)}; a newer olmkit may have set it")
    return patch


def is_exact(version: str) -> bool:
    """Whether an extension's `version` allows exactly one."""
    return bool(re.fullmatch(r"\s*=?\s*v?\d+\.\d+\.\d+([-+][\w.+-]+)?\s*", version))


def is_pinned(obj: Object) -> bool:
    """Whether the user has chosen to keep a Subscription or an extension at one version.

    A `startingCSV` is no sign of that. OpenShift's console and operator-sdk always write one.
    """
    if v1.CLUSTER_EXTENSION.matches(obj):
        is_held = HELD_SPEC in annotations_of(obj)
        return not is_held and is_exact(dig(obj, "spec", "source", "catalog", "version") or "")
    return subs.is_pinned(obj)


def unfinished(obj: Object) -> Finding | None:
    """Why a Subscription or an extension is in a state that only lasts while a command runs."""
    annotations = annotations_of(obj)
    if ROLLBACK in annotations:
        return _unfinished_rollback(obj)
    if HELD in annotations and subs.is_manual(obj):
        package, where = subs.package(obj), ("-n", namespace_of(obj))
        message = f"the Subscription to {package} stays Manual until a plan for it has passed "
        fix: list[Step] = [
            Comment("Run the command that stopped again or, once a plan waits:"),
            command("olmkit approve", package, *where),
        ]
        return Finding("subscription-held", "warning", f"{message}the preflight", ref(obj), fix=fix)
    if HELD_SPEC in annotations:
        message = f"the ClusterExtension of {v1.package(obj)} keeps a command's temporary settings"
        evidence = [f"still to be restored: {annotations[HELD_SPEC]}"]
        advice = "Run the command that stopped again. Until then it gets no upgrades."
        return Finding("extension-held", "warning", message, ref(obj), evidence, advice)
    return None


def _unfinished_rollback(subscription: Object) -> Finding:
    package = subs.package(subscription)
    upgrade = "olmkit upgrade", package, "-n", namespace_of(subscription)
    try:
        rollback = Rollback.of(subscription)
    except OlmkitError as error:
        fix = "Finish it with the olmkit that began it."
        return Finding("rollback-unfinished", "error", str(error), ref(subscription), fix=fix)
    assert rollback
    return Finding(
        "rollback-unfinished",
        "error",
        f"the rollback of {package} from {rollback.previous} to {rollback.target} has not finished",
        object=ref(subscription),
        fix=[
            "To finish it:",
            command(*upgrade, "--to", rollback.target, "--allow-downgrade"),
            f"Or, to return to {rollback.previous}:",
            command(*upgrade, "--to", rollback.previous),
        ],
    )
