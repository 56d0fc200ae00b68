import pytest

from olmkit.api import kinds as olm
from olmkit.api.kinds import CSV
from olmkit.kube import kinds, readiness
from olmkit.kube.readiness import has_rule, pending

INSTALLING = {"type": "Established", "status": "False", "reason": "Installing", "message": "soon"}


API_VERSIONS = {kind.name: kind.api_version for kind in (*kinds.BUILT_IN, *olm.CUSTOM_KINDS)} | {
    "PodDisruptionBudget": "policy/v1",
    "Widget": "example.com/v1",
}
UNOBSERVED = "has a change that its controller has not seen"


def having(kind, spec=None, metadata=None, **status):
    type_ = {"apiVersion": API_VERSIONS.get(kind, "v1"), "kind": kind}
    return type_ | {"metadata": metadata or {}, "spec": spec, "status": status or None}


def current(kind, spec=None, **status):
    return having(kind, spec, {"generation": 2}, **{"observedGeneration": 2} | status)


def conditions(message=None, **statuses):
    return [{"type": key, "status": str(on), "message": message} for key, on in statuses.items()]


def deployment(wanted=2, *, observed=3, total=2, updated=2, available=2):
    status = {"replicas": total, "updatedReplicas": updated, "availableReplicas": available}
    counts = {key: count for key, count in status.items() if count}  # the server omits zeros
    spec, metadata = {"replicas": wanted}, {"generation": 3}
    return having("Deployment", spec, metadata, observedGeneration=observed, **counts)


CRD = "CustomResourceDefinition"
PULLING = [{"name": "app", "state": {"waiting": {"reason": "ErrImagePull"}}}]


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (having("ConfigMap"), None),
        (having("ConfigMap", metadata={"deletionTimestamp": "now"}), "is being deleted"),
        (having(CRD), "is not established"),
        (having(CRD, conditions=[INSTALLING]), "is not established"),
        (
            having(CRD, conditions=conditions("bad CA", Established=False)),
            "is not established: bad CA",
        ),
        (having(CRD, conditions=conditions(Established=True)), None),
        (
            having(CRD, conditions=conditions("in use", Established=True, NamesAccepted=False)),
            "has names that are not accepted: in use",
        ),
        (deployment(), None),
        (deployment(0, total=0, updated=0, available=0), None),
        (deployment(observed=2), "has a change that its controller has not seen"),
        (deployment(updated=0), "has 0 of 2 replicas updated"),
        (deployment(total=3), "still has old replicas"),
        (deployment(available=1), "has 1 of 2 replicas available"),
        (having("Pod"), "is not scheduled"),
        (
            having("Pod", conditions=conditions("no node", PodScheduled=False)),
            "is not scheduled: no node",
        ),
        (having("Pod", initContainerStatuses=PULLING), "has container app in ErrImagePull"),
        (having("Pod", conditions=conditions(PodScheduled=True, Ready=False)), "is not ready"),
        (having("Pod", conditions=conditions(Ready=True)), None),
        (having("Pod", phase="Succeeded"), None),
        (having("Job", conditions=conditions(Complete=True)), None),
        (having("Job"), "is not complete"),
        (having("Job", conditions=conditions("deadline", Failed=True)), "has failed: deadline"),
        (
            having("APIService", conditions=conditions("no endpoints", Available=False)),
            "is not available: no endpoints",
        ),
        (having("APIService", conditions=conditions(Available=True)), None),
        (having("ClusterServiceVersion"), "is waiting for OLM to start on it"),
        (having("ClusterServiceVersion", phase="Failed", message="why"), "is Failed: why"),
        (having("ClusterServiceVersion", phase="Succeeded"), None),
        (having("InstallPlan", phase="RequiresApproval"), "is RequiresApproval"),
        (having("InstallPlan", phase="Complete"), None),
        (having("CatalogSource"), "has no connection yet"),
        (
            having("CatalogSource", connectionState={"lastObservedState": "CONNECTING"}),
            "has its connection in CONNECTING",
        ),
        (having("CatalogSource", connectionState={"lastObservedState": "READY"}), None),
        (having("Subscription"), "has installed no CSV yet"),
        (having("Subscription", installedCSV="widget.v1"), None),
        (having("PersistentVolumeClaim", phase="Pending"), "is Pending"),
        (having("PersistentVolumeClaim", phase="Bound"), None),
        (having("Service", {"type": "ClusterIP"}), None),
        (having("Service", {"type": "LoadBalancer"}), "has no address from a load balancer"),
        (having("Service", {"type": "LoadBalancer"}, loadBalancer={"ingress": [{}]}), None),
        (having("ResourceQuota", {"hard": {"pods": "1"}}), UNOBSERVED),
        (having("PodDisruptionBudget", metadata={"generation": 1}), UNOBSERVED),
        (current("PodDisruptionBudget"), None),
        (having("StatefulSet", metadata={"generation": 1}), UNOBSERVED),
        (current("StatefulSet", {"replicas": 2}, readyReplicas=1), "has 1 of 2 replicas ready"),
        (current("StatefulSet", readyReplicas=1), "has 0 of 1 replicas updated"),
        (current("StatefulSet", {"updateStrategy": {"type": "OnDelete"}}, readyReplicas=1), None),
        (current("StatefulSet", readyReplicas=1, updatedReplicas=1), None),
        (current("DaemonSet", desiredNumberScheduled=1), "has 0 of 1 pods updated"),
        (
            current("DaemonSet", desiredNumberScheduled=1, updatedNumberScheduled=1),
            "has 0 of 1 pods available",
        ),
        (current("ReplicaSet"), "has 0 of 1 replicas available"),
        (
            current("ReplicaSet", replicas=2, availableReplicas=2),
            "still has more replicas than it wants",
        ),
        (current("Widget"), None),
        (current("Widget", observedGeneration=1, conditions=conditions(Ready=True)), UNOBSERVED),
        (
            current("Widget", conditions=[conditions(Ready=True)[0] | {"observedGeneration": 1}]),
            UNOBSERVED,
        ),
        (having("Widget", conditions=conditions(Ready=True)), None),
        (having("Widget", conditions=conditions("no disk", Ready=False)), "is not ready: no disk"),
        (having("Widget", conditions=conditions(Available=False)), "is not available"),
        (having("Widget", conditions=conditions(Ready=True, Reconciling=True)), "is reconciling"),
        (having("Widget", conditions=conditions(Ready=True, Stalled=True)), "is stalled"),
        (having("Widget", conditions=conditions(Available=True, Degraded=True)), "is degraded"),
        (having("Widget", conditions=conditions(Ready=True, Degraded=True)), None),
        (having("Widget", conditions=conditions(Failed=True)), "is failed"),
        (having("Widget", conditions=conditions(Succeeded=False)), "has not succeeded"),
        (having("Widget", conditions=conditions(Complete=True, Failed=False)), None),
        (having("Widget", conditions=[{"type": "Ready", "status": True}]), None),
    ],
)
def test_what_an_object_waits_for(obj, expected):
    assert pending(obj) == expected
    assert has_rule(obj)


@pytest.mark.parametrize(
    "obj",
    [
        having("Widget"),
        having("Widget", phase="Running"),
        current("Widget", phase="Failed"),
        having("Widget", conditions=conditions(Synced=False)),
        having("Widget", conditions={"Ready": "False"}),
        having("Service") | {"apiVersion": "serving.example.com/v1"},
    ],
)
def test_a_status_that_follows_no_convention_has_no_rule(obj):
    assert not has_rule(obj)
    assert pending(obj) is None


@pytest.mark.parametrize(
    ("phase", "sentence"),
    [("", "Waiting for OLM to start on x"), ("Pending", "CSV x is Pending"), ("Succeeded", None)],
)
def test_a_description_names_the_object(phase, sentence):
    assert readiness.describe(CSV.new("x", status={"phase": phase})) == sentence
