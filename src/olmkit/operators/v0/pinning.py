"""The patches that pin a Subscription, and that give it back what it had before."""

from olmkit.api import keys, pins
from olmkit.api import subscription as subs
from olmkit.objects import Object, annotations_of, dig
from olmkit.operators.v0.subscriptions import HOLD, PIN, is_automatic, merged

_MANUAL = {"installPlanApproval": "Manual"}


def pin(subscription: Object, starting_csv: str = "") -> Object:
    """A Subscription that is pinned already keeps its record of what came before that pin."""
    before = _before_pin(subscription)
    if starting_csv:
        before = {"startingCSV": dig(subscription, "spec", "startingCSV")} | before
    change = {
        "metadata": {
            "annotations": {pins.BEFORE_PIN: pins.write_record(spec=before) if before else None}
        },
        "spec": {"startingCSV": starting_csv} if starting_csv else {},
    }
    return merged(PIN, change)


def unpin(subscription: Object, *, automatic: bool = False) -> Object:
    """Empty if there is no pin.

    A Subscription that is to be Automatic is held until its plan has passed the preflight. With
    `automatic`, so is one that its user made Manual.
    """
    before = _before_pin(subscription)
    stays_manual = before.get("installPlanApproval") == "Manual" and not automatic
    spec = {key: value for key, value in before.items() if key == "startingCSV"}
    marks = annotations_of(subscription).keys() & {keys.PINNED, pins.BEFORE_PIN}
    change = (
        {"metadata": {"annotations": dict.fromkeys(marks)}, "spec": spec} if marks or spec else {}
    )
    return change if stays_manual or is_automatic(subscription) else merged(change, HOLD)


def _before_pin(subscription: Object) -> Object:
    if subs.is_pinned(subscription):
        return pins.spec_patch(subscription, pins.BEFORE_PIN)
    return {} if is_automatic(subscription) else dict(_MANUAL)
