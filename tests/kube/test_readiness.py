import pytest

from olmkit.kube.readiness import pending

INSTALLING = {"type": "Established", "status": "False", "reason": "Installing", "message": "soon"}


def having(kind, spec=None, metadata=None, **status):
    return {"kind": kind, "metadata": metadata or {}, "spec": spec, "status": status or None}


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
        (having("ClusterServiceVersion"), "has not been seen by OLM"),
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
    ],
)
def test_what_an_object_waits_for(obj, expected):
    assert pending(obj) == expected
