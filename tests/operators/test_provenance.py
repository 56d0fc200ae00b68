"""Whether an object was created for the operator, as a table of what a cluster remembers."""

import pytest

from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.operators.v0.ownership import History
from olmkit.operators.v0.state import Operator

CSV = "widget.v1.0.0"
SUBSCRIBED, PLANNED, STARTED, ENDED = 10, 20, 30, 40


def at(second):
    return f"2030-01-01T00:00:{second:02}Z"


def thing(kind, second, *managers, name="thing", labels=None):
    """Each manager is `name`, or `name/Apply`, and owns the field that marks a creator."""
    fields = {"f:spec": {"f:group": {}, "f:selector": {}}, "f:data": {".": {}}}
    entries = [
        {"manager": manager, "operation": operation or "Update", "fieldsV1": fields}
        for manager, _, operation in (it.partition("/") for it in managers)
    ]
    metadata = {"creationTimestamp": at(second), "managedFields": entries, "labels": labels}
    return kind.new(name, "shop", metadata=metadata)


def role(second, **options):
    return thing(kinds.CLUSTER_ROLE, second, **options)


def history(obj, status, *, csv_status="Created", generation=1, phase="Complete"):
    """An install whose plan has a step with this status for the object, or none."""
    csv = {"group": olm.GROUP, "kind": olm.CSV.name, "name": CSV}
    resource = {"kind": obj["kind"], "name": obj["metadata"]["name"]}
    steps = [
        {"resolving": CSV, "status": csv_status, "resource": csv},
        {"resolving": CSV, "status": status, "resource": resource},
    ]
    done = {"type": "Installed", "status": "True", "lastTransitionTime": at(ENDED)}
    plan = olm.INSTALL_PLAN.new(
        "plan",
        "shop",
        metadata={"creationTimestamp": at(PLANNED)},
        spec={"generation": generation},
        status={"phase": phase, "plan": steps, "startTime": at(STARTED), "conditions": [done]},
    )
    subscription = olm.SUBSCRIPTION.new(
        "widget", "shop", metadata={"creationTimestamp": at(SUBSCRIBED)}, spec={"name": "widget"}
    )
    return History.of(Operator.among([subscription, plan], "widget", "shop"), {CSV})


LEFT = {"olmkit.left-by/widget.elsewhere": ""}
MANAGED, UNSAVED = {"olm.managed": "true"}, {"phase": "Installing", "csv_status": "Unknown"}
CASES = {
    "the plan created it": (role(STARTED), "Created", {}, True),
    "older than the install": (role(5), "Present", {}, False),
    "made in the second that the plan began": (role(STARTED), "Present", {}, False),
    "made while the plan awaited approval": (role(25), "Present", {}, False),
    "the plan ran twice": (role(25), "Present", {"csv_status": "Present"}, True),
    "older than a plan that ran twice": (role(15), "Present", {"csv_status": "Present"}, False),
    "the plan's status is not saved yet": (role(25, labels=MANAGED), "Unknown", UNSAVED, True),
    "older than such a plan": (role(15, labels=MANAGED), "Unknown", UNSAVED, False),
    "such a plan has not reached it": (role(25), "Unknown", UNSAVED, False),
    "an earlier plan is gone": (role(15), "Present", {"generation": 7}, True),
    "older than any plan that is gone": (role(5), "Present", {"generation": 7}, False),
    "kubectl made it, and plans are gone": (
        thing(kinds.CONFIG_MAP, 15, "kubectl-create"),
        "Present",
        {"generation": 7},
        False,
    ),
    "replaced by hand since": (role(50), "Created", {}, False),
    "another install left it": (role(5, labels=LEFT), "Present", {}, True),
    "another operator's plan made it": (
        thing(kinds.CONFIG_MAP, 5, "catalog"),
        "Present",
        {},
        False,
    ),
    "the default account": (thing(kinds.SERVICE_ACCOUNT, 35, name="default"), "Present", {}, False),
    "an adopted Deployment": (thing(kinds.DEPLOYMENT, 5, "helm"), None, {}, False),
    "a Deployment of an earlier Subscription": (thing(kinds.DEPLOYMENT, 5, "olm"), None, {}, True),
    "the operator tied it to its CSV": (thing(kinds.CONFIG_MAP, 50, "manager"), None, {}, True),
    "Helm's CRD": (thing(kinds.CRD, 5, "helm"), "Present", {}, False),
    "Helm's CRD, labelled by olmkit": (thing(kinds.CRD, 5, "helm", labels=LEFT), None, {}, False),
    "an applied CRD": (thing(kinds.CRD, 5, "olmkit/Apply"), "Present", {}, False),
    "an earlier install's CRD": (thing(kinds.CRD, 5, "catalog"), "Present", {}, True),
    "OLM's CRD, applied since": (thing(kinds.CRD, 5, "argo/Apply", "catalog"), None, {}, True),
    "a CRD too large for a plan": (thing(kinds.CRD, 5, "olmkit"), None, {}, True),
    "a new CRD with no managedFields": (thing(kinds.CRD, STARTED), "Created", {}, True),
    "an old CRD with no managedFields": (thing(kinds.CRD, 5), "Present", {}, False),
}


@pytest.mark.parametrize(("obj", "status", "plan", "made"), CASES.values(), ids=CASES)
def test_only_what_was_created_for_the_operator_is_its_own(obj, status, plan, made):
    assert history(obj, status, **plan).created_for(obj) is made


@pytest.mark.parametrize(("phase", "listed"), [("Installing", True), ("RequiresApproval", False)])
def test_a_plan_under_way_may_have_written_more_than_its_status_says(phase, listed):
    found = history(role(25), "Unknown", csv_status="Unknown", phase=phase)
    assert bool(found.bundle_objects()) is listed
