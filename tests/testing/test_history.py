"""Whether an operator has reconciled an example, from what it reports."""

import json
from math import inf

import pytest

from olmkit.testing.running import reports
from olmkit.testing.running.history import NO_EGRESS, NO_PODS, History

EXAMPLE = {"kind": "Widget", "metadata": {"name": "small", "namespace": "shop"}}

ZAP = '2026-01-01T00:00:00Z\tERROR\tReconciler error\t{"name": "small", "error": "no gears"}'
ZAP_JSON = '{"level":"error","msg":"Reconciler error","name":"small","error":"no gears"}'
KLOG = 'E0101 00:00:00.000 1 controller.go:3] "Reconciler error" err="no gears" name="small"'
LOGFMT = 'time=now level=error msg="cannot sync shop/small: no gears"'
JAVA = "00:00 \x1b[31mERROR\x1b[0m [ReconciliationDispatcher] Error during event processing"
KOPF = "[ERROR   ] Handler 'make' failed with an exception and will try again in 60 seconds: no"
KOPF_DONE = "[INFO    ] Handler 'make' succeeded."
WARNING = {"type": "Warning", "reason": "Failed", "message": "no gears"}
WORK = object()


def condition(type_, holds, reason=""):
    return {"status": {"conditions": [{"type": type_, "status": str(holds), "reason": reason}]}}


def repeated(report, until=20):
    return [(second, report) for second in range(until)]


def history_of(timeline):
    history, worked_at = History(EXAMPLE), -inf
    for second, what in timeline:
        if what is WORK:
            worked_at = second
        elif isinstance(what, str):
            history.add(reports.from_output(what, EXAMPLE), second)
        elif "type" in what:
            history.add(reports.from_event(what), second)
        else:
            history.update(EXAMPLE | what, second)
    return history, worked_at


@pytest.mark.parametrize("report", [ZAP, ZAP_JSON, KLOG, LOGFMT, JAVA, KOPF, WARNING])
def test_a_failure_fails_only_if_it_lasts(report):
    for timeline, verdict in (
        ([(0, WORK), *repeated(report)], "failed"),
        ([(19, report)], "undecided"),
        ([*repeated(report), (20, condition("Ready", True))], "passed"),
    ):
        history, worked_at = history_of(timeline)
        assert history.verdict(worked_at, 20) == verdict


PROGRESS = {"retries": 1, "success": False, "message": "no gears"}
KOPF_WAITS = {"metadata": {"name": "small", "annotations": {"kopf/make": json.dumps(PROGRESS)}}}


@pytest.mark.parametrize(
    ("timeline", "now", "verdict"),
    [
        ([], 5, "passed"),
        # controller-runtime retries at once, and says nothing of a success.
        ([(0, WORK), (2, ZAP)], 5, "passed"),
        ([(0, ZAP), (0, {"status": {"gears": 3}})], 5, "passed"),
        ([(0, ZAP)], 5, "failed"),
        ([(0, WORK), (0, ZAP), (1, ZAP), (3, ZAP)], 8, "undecided"),
        ([(0, WORK), (0, ZAP.replace("no gears", "terminal error: no gears"))], 5, "failed"),
        (repeated(ZAP.replace("no gears", "the object has been modified")), 20, "passed"),
        (repeated(ZAP.replace("small", "smaller")), 20, "passed"),
        # kopf retries after a minute, and reports each handler by itself.
        ([(0, KOPF), (0, WORK)], 50, "undecided"),
        ([(0, KOPF), (60, KOPF_DONE)], 60, "passed"),
        ([(0, KOPF), (60, KOPF), (60, KOPF_DONE.replace("make", "paint"))], 60, "failed"),
        ([(0, KOPF_WAITS), (0, KOPF), (1, KOPF_DONE)], 70, "failed"),
        ([(0, "[ERROR] [shop/small] Handler 'make' failed permanently: no")], 5, "failed"),
        ([(0, "[ERROR] [shop/other] Handler 'make' failed permanently: no")], 5, "passed"),
        # Other operators get half a minute to try again.
        ([(0, LOGFMT), (3, WORK)], 30, "passed"),
        ([(0, WORK), (3, LOGFMT)], 40, "failed"),
        # A complaint that may be about something else counts only if nothing gets done.
        ([*repeated("ERROR cannot export metrics"), (0, WORK)], 20, "passed"),
        (repeated("RuntimeError: no gears"), 20, "failed"),
        ([*repeated(WARNING | {"reason": "Deprecated"}), (0, WORK)], 20, "passed"),
        (repeated("INFO small has 0 ERROR entries"), 20, "passed"),
        ([(0, condition("Ready", False, "OutOfGears"))], 30, "failed"),
        ([(0, condition("Ready", False, "OutOfGears")), (0, WORK)], 30, "passed"),
        ([(0, condition("Ready", False, "WaitingForPods"))], 30, "passed"),
        ([(0, condition("Ready", False, "ReconcileError")), (0, WORK)], 30, "failed"),
        ([(0, condition("Degraded", True))], 5, "undecided"),
        ([(0, condition("Degraded", False, "NoErrors"))], 30, "passed"),
        ([(0, condition("ReleaseFailed", True))], 30, "failed"),
        ([(0, {"status": {"phase": "Failed"}}), (9, WORK)], 30, "failed"),
        ([(0, {"status": {"phase": "Failed"}}), (3, {"status": {"phase": "Ready"}})], 5, "passed"),
        ([(0, {"status": "fine"}), (1, {"status": {"conditions": ["odd"]}})], 5, "passed"),
    ],
)
def test_the_verdict_on_an_example(timeline, now, verdict):
    history, worked_at = history_of(timeline)
    assert history.verdict(worked_at, now) == verdict


def test_the_finding_quotes_each_complaint_once():
    lines = [(second, ZAP.replace("00Z", f"{second}Z")) for second in range(10, 30)]
    finding = history_of([*lines, (30, WARNING)])[0].finding()
    assert finding.id == "example-not-reconciled"
    assert finding.evidence == (lines[-1][1], "Warning Event Failed: no gears")


def test_a_service_that_the_sandbox_cannot_serve_is_no_fault_of_the_operator():
    line = ZAP.replace("no gears", "dial tcp: lookup small.shop.svc: no such host")
    finding = history_of(repeated(line))[0].finding([NO_PODS])
    assert (finding.id, finding.severity) == ("example-needs-network", "warning")


@pytest.mark.parametrize(
    ("host", "id_"),
    [("api.example.com", "example-needs-network"), ("db.shop.svc", "example-not-reconciled")],
)
def test_with_real_pods_only_the_outside_network_is_out_of_reach(host, id_):
    line = ZAP.replace("no gears", f"dial tcp: lookup {host} on 10.96.0.10:53: no such host")
    assert history_of(repeated(line))[0].finding([NO_EGRESS]).id == id_


def test_a_success_that_an_older_version_wrote_excuses_no_failure():
    example = EXAMPLE | condition("Ready", True)
    history = History(example, inherited=example["status"])
    history.update(example, 0)
    for second in range(20):
        history.add(reports.from_output(ZAP, example), second)
    assert history.verdict(-inf, 20) == "failed"
