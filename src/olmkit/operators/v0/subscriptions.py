"""Creating Subscriptions, and the smallest patches that olmkit needs of those that exist."""

from collections.abc import Iterator

from olmkit.api import keys, pins
from olmkit.api import subscription as subs
from olmkit.api.kinds import SUBSCRIPTION
from olmkit.findings import Finding, remedy
from olmkit.kube.client import Client
from olmkit.objects import Object, Ref, annotations_of, dig, labels_of, name_of, namespace_of, ref
from olmkit.operators.publish import serving
from olmkit.operators.v0 import state
from olmkit.operators.v0.state import Operator

ORIGIN = "olmkit.origin"
"""A Subscription's annotation: the `namespace/name` of the catalog that it used before ours."""
HELD = pins.HELD
HOLD: Object = {
    "metadata": {"annotations": {HELD: "true"}},
    "spec": {"installPlanApproval": "Manual"},
}
PIN: Object = {
    "metadata": {"annotations": {keys.PINNED: "true", HELD: None}},
    "spec": {"installPlanApproval": "Manual"},
}
MANUAL: Object = {
    "metadata": {"annotations": {HELD: None}},
    "spec": {"installPlanApproval": "Manual"},
}
_RELEASE: Object = {
    "metadata": {"annotations": {HELD: None}},
    "spec": {"installPlanApproval": "Automatic"},
}
_CHANGED_FIELDS = ("source", "sourceNamespace", "channel", "startingCSV", "installPlanApproval")


def new(
    operator: Operator, catalog: tuple[str, str], channel: str, csv: str | None, *, manual: bool
) -> Object:
    spec = {
        "name": operator.package,
        "sourceNamespace": catalog[0],
        "source": catalog[1],
        "channel": channel,
        "installPlanApproval": "Manual" if manual else "Automatic",
    }
    name = serving.source_name(operator.package)
    if name.removeprefix("olmkit-") not in map(name_of, operator.neighbours):
        name = name.removeprefix("olmkit-")
    return SUBSCRIPTION.new(
        name,
        operator.namespace,
        metadata={"labels": {keys.PACKAGE: operator.package}},
        spec=spec | ({"startingCSV": csv} if csv else {}),
    )


def repointing(subscription: Object, wanted: Object, *, afresh: bool) -> Object:
    """The patch that gives a Subscription the catalog and channel of `wanted`; empty if it has."""
    fields = ["source", "sourceNamespace"]
    fields += ["channel"] if subs.channel(subscription) else []
    # OLM reads startingCSV only while nothing is installed.
    fields += ["startingCSV"] if afresh and dig(subscription, "spec", "startingCSV") else []
    spec = {
        field: wanted["spec"][field]
        for field in fields
        if wanted["spec"][field] != dig(subscription, "spec", field)
    }
    if subs.catalog(subscription) == subs.catalog(wanted):
        return {"spec": spec} if spec else {}
    origin = "/".join(subs.catalog(subscription))
    return {"metadata": {"annotations": {ORIGIN: origin}}, "spec": spec}


async def patch(client: Client, subscription: Object, change: Object) -> Object:
    if not change:
        return subscription
    address = SUBSCRIPTION, name_of(subscription), namespace_of(subscription)
    return await client.patch(*address, patch=change)


async def set_config(client: Client, subscription: Object, config: Object) -> None:
    """Replace the whole config, which a merge patch cannot."""
    if config != subs.config(subscription):
        step = {"op": "add", "value": config} if config else {"op": "remove"}
        address = SUBSCRIPTION, name_of(subscription), namespace_of(subscription)
        await client.patch(*address, patch=[step | {"path": "/spec/config"}])


def merged(first: Object, second: Object) -> Object:
    """A Subscription, or a patch of one, with the annotations and fields of a second patch."""
    if not second:
        return first
    annotations = annotations_of(first) | annotations_of(second)
    return first | {
        "metadata": first.get("metadata", {}) | {"annotations": annotations},
        "spec": first.get("spec", {}) | second.get("spec", {}),
    }


def is_held(subscription: Object) -> bool:
    return HELD in annotations_of(subscription) and subs.is_manual(subscription)


def is_automatic(subscription: Object) -> bool:
    """Whether its user wants automatic upgrades, even if olmkit holds it at the moment."""
    return is_held(subscription) or not subs.is_manual(subscription)


async def release(client: Client, operator: Operator) -> None:
    """Make the operator's Subscription Automatic again, if it is held."""
    subscription = state.require_subscription(operator)
    if HELD in annotations_of(subscription):
        await patch(client, subscription, _RELEASE)


def restoring(subscription: Object, earlier: Object) -> Object:
    """The patch that reverts olmkit's changes since `earlier`; empty if there are none."""

    def ours(obj: Object) -> Object:
        marks = ORIGIN, keys.PINNED, HELD, pins.BEFORE_PIN
        marked = {key: annotations_of(obj).get(key) for key in marks}
        spec = {field: dig(obj, "spec", field) for field in _CHANGED_FIELDS}
        return {"metadata": {"annotations": marked}, "spec": spec}

    return {} if ours(subscription) == ours(earlier) else ours(earlier)


def is_from_run_bundle(subscription: Object) -> bool:
    """Whether olmkit made this Subscription, for a catalog of its own."""
    ours = namespace_of(subscription), serving.source_name(subs.package(subscription))
    return (
        subs.catalog(subscription) == ours
        and keys.PACKAGE in labels_of(subscription)
        and ORIGIN not in annotations_of(subscription)
    )


def repointed_notice(subscription: Object) -> Iterator[Finding]:
    """A notice of how to return to the original catalog, if olmkit's has replaced it."""
    origin = annotations_of(subscription).get(ORIGIN)
    if not origin or origin == "/".join(subs.catalog(subscription)):
        return
    namespace, _, source = origin.partition("/")
    change = {
        "metadata": {"annotations": {ORIGIN: None}},
        "spec": {"source": source, "sourceNamespace": namespace},
    }
    yield Finding(
        "subscription-repointed",
        "info",
        f"the Subscription now reads olmkit's catalog, and gets no upgrades from {origin} "
        "until it is pointed back",
        object=ref(subscription),
        fix=[remedy.patch(subscription, **change)],
    )


def approve_command(subscription: Object) -> remedy.Command:
    package, namespace = subs.package(subscription), namespace_of(subscription)
    return remedy.command("olmkit approve", package, "-n", namespace)


def held_warnings(operator: Operator) -> Iterator[Finding]:
    return filter(None, map(pins.unfinished, filter(is_held, operator.subscriptions)))


def pin_warning(operator: Operator, cause: str = "pinning") -> Iterator[Finding]:
    """A warning if making the operator Manual stops the automatic upgrades of its neighbours."""
    if automatic := [sub for sub in operator.neighbours if not subs.is_manual(sub)]:
        packages = ", ".join(sorted(map(subs.package, automatic)))
        yield Finding(
            "namespace-made-manual",
            "warning",
            f"{cause} {operator.package} makes all of namespace {operator.namespace} Manual: "
            f"upgrades of {packages} will wait for approval too",
            object=Ref.to("Namespace", operator.namespace),
            fix="Give an operator that is pinned or Manual a namespace of its own.",
        )
