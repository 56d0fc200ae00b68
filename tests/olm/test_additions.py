"""Telling what someone added to OLM's pods from what an earlier release had."""

import pytest

from olmkit.kube import kinds
from olmkit.olm.install import overrides

PROXY, OLD, NEW = ({"name": n, "value": v} for n, v in (("PROXY", "p"), ("A", "1"), ("A", "2")))
RELEASE = {"args": ["--namespace", "olm", "--util-image=new"], "env": [NEW]}


def deployment(container, manager="", **metadata):
    fields = {"f:spec": {"f:template": {"f:spec": {"f:containers": {}}}}}
    metadata["managedFields"] = [{"manager": manager, "fieldsV1": fields}]
    pod = {"containers": [{"name": "c", **container}]}
    return kinds.DEPLOYMENT.new("d", "olm", metadata=metadata, spec={"template": {"spec": pod}})


def judged(live, repair=False):
    wanted, _, dropped = overrides.carry_over(live, deployment(RELEASE), "olmkit", repair=repair)
    variables = wanted["spec"]["template"]["spec"]["containers"][0]["env"]
    return [entry for entry in variables if entry != NEW], list(dropped)


@pytest.mark.parametrize(
    ("manager", "container", "kept", "dropped"),
    [
        ("helm", {"args": ["-namespace=olm", "-util-image", "old"]}, [], []),
        ("helm", {"args": ["--set-workload-user-id=true"]}, [], []),
        ("helm", {"args": ["--namespace", "other"]}, [], ["d/c/flags/namespace"]),
        ("helm", {"command": ["olm", "--debug"]}, [], ["d/c/flags/debug"]),
        ("helm", {"env": [NEW, PROXY]}, [PROXY], []),
        ("helm", {"env": [OLD]}, [], ["d/c/env/A"]),
        ("operator-sdk", {"args": ["--retired"], "env": [OLD, PROXY]}, [], []),
    ],
)
def test_without_a_record(manager, container, kept, dropped):
    assert judged(deployment(container, manager)) == (kept, dropped)


def test_a_record_tells_a_changed_value_from_the_releases():
    earlier = deployment({"env": [OLD]})
    record = overrides.annotation(earlier)
    assert judged(deployment({"env": [OLD]}, "helm", annotations=record)) == ([], [])
    edited = deployment({"env": [OLD | {"value": "3"}, PROXY]}, "helm", annotations=record)
    assert judged(edited) == ([OLD | {"value": "3"}, PROXY], [])
    assert judged(edited, repair=True) == ([PROXY], ["d/c/env/A"])
