"""When a real pod counts as failed, from its status alone."""

import json
from math import inf
from types import SimpleNamespace

import pytest

from olmkit import yamlio
from olmkit.diagnosis.pods import Fault, PodFailure
from olmkit.testing.pods import faults, probes
from olmkit.testing.pods.guard import Guard
from olmkit.testing.pods.processes import Activity
from olmkit.testing.pods.workload import Deployment
from olmkit.testing.running.audit import AuditTrail, missing_rules
from tests.builders import csv

ENDED = {"terminated": {"exitCode": 1}}
WAITING, RUNNING = {"waiting": {"reason": "CrashLoopBackOff"}}, {"running": {"startedAt": "now"}}


@pytest.mark.parametrize(
    ("status", "count"),
    [
        ({"state": {"waiting": {"reason": "ContainerCreating"}}}, 0),
        ({"state": RUNNING}, 0),
        ({"state": {"terminated": {"exitCode": 0}}, "ready": True}, 0),
        ({"state": {"terminated": {"exitCode": 0}}}, 1),
        ({"state": ENDED}, 1),
        ({"state": WAITING, "lastState": ENDED}, 1),
        ({"state": RUNNING, "lastState": ENDED, "restartCount": 1}, 1),
        ({"state": ENDED, "lastState": ENDED, "restartCount": 1}, 2),
        ({"state": WAITING, "lastState": ENDED, "restartCount": 1}, 2),
    ],
)
def test_each_end_is_counted_once_whichever_states_are_seen(status, count):
    assert faults.ends(status) == count


@pytest.mark.parametrize(
    ("fault", "message", "in_sandbox", "on_named_cluster"),
    [
        (Fault.IMAGE, "quay.io/a/b:1: not found", 0, 0),
        (Fault.IMAGE, "i/o timeout", 0, inf),
        (Fault.REGISTRY, "unauthorized", 0, inf),
        (Fault.CONTAINER, "container has runAsNonRoot and image will run as root", 0, 0),
        (Fault.CONTAINER, "failed to sync secret cache", 15, 15),
        (Fault.MISSING, 'secret "tls" not found', 3, inf),
        (Fault.UNSCHEDULABLE, "1 Insufficient cpu", 3, inf),
        (Fault.UNSCHEDULABLE, "untolerated taint {node.kubernetes.io/not-ready: }", inf, inf),
        (Fault.CRASH, "exec: no such file or directory", inf, inf),
        (Fault.UNREADY, "Readiness probe failed", inf, inf),
    ],
)
def test_a_fault_that_may_heal_is_given_time(fault, message, in_sandbox, on_named_cluster):
    failure = PodFailure(fault, message)
    waits = [faults.patience(failure, shared=shared) for shared in (False, True)]
    assert waits == [in_sandbox, on_named_cluster]


def pod(started=True, **probe):
    manager = {"name": "manager", "readinessProbe": {"httpGet": {"port": 8081}, **probe}}
    proxy = {"name": "proxy", "ports": [{"containerPort": 8443}]}
    statuses = [{"name": name, "started": started} for name in ("manager", "proxy")]
    return {"spec": {"containers": [manager, proxy]}, "status": {"containerStatuses": statuses}}


@pytest.mark.parametrize(
    ("subject", "ports", "loopback", "is_active", "expected"),
    [
        (pod(), {8081}, (), True, None),
        (pod(started=False), {8080}, (), True, None),
        (pod(), (), (), False, ("listens on no port", inf)),
        (pod(), (), (), True, ("listens on no port", 10)),
        (pod(), {8443}, (), False, ("listens only on 8443", inf)),
        (pod(), {8080, 8443}, (), False, ("listens only on 8080, 8443", 10)),
        (pod(), (), {8081}, False, ("listens there only on its loopback address", 10)),
        (pod(initialDelaySeconds=45), {8080}, (), False, ("listens only on 8080", 45)),
    ],
)
def test_a_closed_port_counts_only_once_the_program_is_up(
    subject, ports, loopback, is_active, expected
):
    activity = Activity(frozenset(ports), frozenset(loopback))
    closed = probes.closed_ports(subject, activity, (), is_active=is_active)
    found = [(port.complaint.partition(", but ")[2], port.grace) for port in closed]
    assert found == ([expected] if expected else [])


def test_without_an_audit_log_the_rule_comes_from_the_operators_own_output():
    refusal = (
        'secrets is forbidden: User "system:serviceaccount:shop:{}" cannot list resource '
        '"secrets" in API group "" in the namespace "shop"'
    )
    trail = AuditTrail(None, "shop")
    trail.accounts.add("widget-operator")
    trail.read_output(
        [json.dumps({"error": refusal.format(it)}) for it in ("widget-operator", "x")]
    )
    [document] = yamlio.parse(yamlio.dump(csv()), file="csv.yaml")
    [(account, requests)] = trail.forbidden.items()
    [finding] = missing_rules(requests, document, account, {"shop"})
    assert finding.message == "ServiceAccount widget-operator may not list secrets"
    assert "CSV's permissions" in finding.remedy


def test_the_requests_of_the_version_before_an_upgrade_do_not_count(tmp_path):
    trail = AuditTrail(log := tmp_path / "audit.log", "shop")
    trail.accounts, trail.earlier_pods = {"widget"}, {"old"}
    for uid in ("old", "new"):
        extra = {"authentication.kubernetes.io/pod-uid": [uid]}
        user = {"username": "system:serviceaccount:shop:widget", "extra": extra}
        with log.open("a") as stream:
            print(
                json.dumps({"user": user, "verb": "get", "objectRef": {"resource": uid}}),
                file=stream,
            )
    trail.catch_up()
    assert trail.asked == {("", "new")}
    assert trail.asked_by == {("", "new"): {"new"}}


def with_sidecar(field, **sidecar):
    subject = pod()
    subject["spec"]["containers"].pop()
    subject["spec"].setdefault(field, []).append({"name": "proxy", **sidecar})
    return subject


@pytest.mark.parametrize(
    "subject",
    [
        with_sidecar("containers"),
        with_sidecar("initContainers", restartPolicy="Always", ports=[{"containerPort": 8443}]),
    ],
)
def test_a_sidecars_port_does_not_show_that_a_slow_program_is_up(subject):
    [port] = probes.closed_ports(subject, Activity(frozenset({8443})), (), is_active=False)
    assert port.grace == inf


def test_one_pods_requests_do_not_show_that_another_is_up():
    guard, graces = Guard(shared=False, active_pods={"fast"}), []
    deployment = SimpleNamespace(webhook_ports=())
    for uid in ("fast", "slow"):
        guard.monitors[uid].activity = Activity()
        [port] = guard.closed_ports(deployment, pod() | {"metadata": {"uid": uid}})
        graces.append(port.grace)
    assert graces == [10, inf]


@pytest.mark.parametrize(
    ("failure", "is_starting"),
    [
        (None, True),
        (PodFailure(Fault.UNREADY, "Readiness probe failed"), True),
        (PodFailure(Fault.UNSCHEDULABLE, "unbound immediate PersistentVolumeClaims"), True),
        (PodFailure(Fault.UNSCHEDULABLE, "1 Insufficient cpu"), False),
        (PodFailure(Fault.CRASH), False),
    ],
)
def test_a_deployment_whose_readiness_probe_fails_is_still_starting(failure, is_starting):
    assert Deployment(None, 0, {}, [pod()], failure).is_starting == is_starting
