import pytest

from olmkit import sandbox
from olmkit.kube import kinds
from olmkit.kube.watch import Selection, watching
from olmkit.objects import dig
from olmkit.sandbox.inputs import required
from olmkit.sandbox.statuses import needs_node
from tests.sandbox.helpers import gone, pod_spec, ready, until, workload


async def test_a_deployment_rolls_out_without_sitting_out_its_delay(client, namespace):
    deployment = workload(kinds.DEPLOYMENT, "web", namespace, replicas=2, minReadySeconds=500)
    await ready(client, deployment)
    deployment["spec"]["template"]["spec"] = pod_spec(image="example.com/main:2")
    await ready(client, deployment)
    async with watching(client, Selection(kinds.POD, namespace)) as view:
        await view.until(lambda: len(view.all()) == 2)
        pods = view.all()
    assert {pod["spec"]["containers"][0]["image"] for pod in pods} == {"example.com/main:2"}
    assert {pod["status"]["phase"] for pod in pods} == {"Running"}
    assert len({pod["status"]["podIP"] for pod in pods}) == 2


@pytest.mark.parametrize(
    ("kind", "count"), [(kinds.DAEMON_SET, "numberReady"), (kinds.STATEFUL_SET, "readyReplicas")]
)
async def test_other_workloads_become_ready(client, namespace, kind, count):
    created = await client.create(workload(kind, "agent", namespace))
    await until(client, created, lambda live: dig(live, "status", count) == 1)


async def test_init_containers_finish_and_a_deleted_pod_goes_at_once(client, namespace):
    setup = {"name": "setup", "image": "example.com/setup:1"}
    spec = pod_spec() | {"initContainers": [setup], "terminationGracePeriodSeconds": 3600}
    pod = await ready(client, kinds.POD.new("web", namespace, spec=spec))
    assert pod["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 0
    await client.delete(kinds.POD, "web", namespace)
    await gone(client, pod)


async def test_a_pod_without_its_secret_is_ready_with_a_warning(client, namespace):
    await client.create(kinds.CONFIG_MAP.new("settings", namespace))
    sources = [{"secretRef": {"name": "licence"}}, {"configMapRef": {"name": "settings"}}]
    await ready(client, kinds.POD.new("web", namespace, spec=pod_spec(envFrom=sources)))

    [finding] = await sandbox.missing_inputs(client, namespace)
    assert (finding.id, finding.severity) == ("pod-input-missing", "warning")
    assert finding.object == f"Secret/{namespace}/licence"
    async with watching(client, Selection(kinds.EVENT, namespace, fields="type=Warning")) as view:
        await view.until(view.all)
        assert "Secret licence" in view.all()[0]["message"]

    await client.create(kinds.SECRET.new("licence", namespace))
    assert await sandbox.missing_inputs(client, namespace) == []


async def test_a_pod_without_its_priority_class_is_ready_with_a_warning(client, namespace):
    spec = pod_spec() | {"priorityClassName": "made-by-the-operator"}
    await ready(client, kinds.POD.new("web", namespace, spec=spec))
    [finding] = await sandbox.missing_inputs(client, namespace)
    assert finding.object == "PriorityClass//made-by-the-operator"


def volume(**source):
    return pod_spec() | {"volumes": [{"name": "data", **source}]}


def variable(**source):
    return pod_spec(env=[{"name": "KEY", "valueFrom": source}, {"name": "PLAIN", "value": "1"}])


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (volume(secret={"secretName": "a"}), ["Secret a"]),
        (volume(secret={"secretName": "a", "optional": True}), []),
        (volume(configMap={"name": "a"}), ["ConfigMap a"]),
        (volume(projected={"sources": [{"secret": {"name": "a"}}]}), ["Secret a"]),
        (volume(projected={"sources": [{"configMap": {"name": "kube-root-ca.crt"}}]}), []),
        (volume(emptyDir={}), []),
        (variable(secretKeyRef={"name": "a", "key": "k"}), ["Secret a"]),
        (variable(configMapKeyRef={"name": "a", "key": "k"}), ["ConfigMap a"]),
        (variable(fieldRef={"fieldPath": "metadata.name"}), []),
        (pod_spec() | {"imagePullSecrets": [{"name": "a"}]}, []),
    ],
)
def test_what_a_pod_cannot_do_without(spec, expected):
    assert [f"{kind.name} {name}" for kind, name, _ in required(spec)] == expected


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({"status": {"phase": "Pending"}}, True),
        ({"status": {"phase": "Running"}}, False),
        ({"status": {"phase": "Pending", "containerStatuses": [{"name": "main"}]}}, False),
        ({"status": {"phase": "Pending"}, "spec": {"schedulingGates": [{"name": "x"}]}}, False),
        ({"metadata": {"deletionTimestamp": "now", "deletionGracePeriodSeconds": 30}}, True),
        ({"metadata": {"deletionTimestamp": "now", "deletionGracePeriodSeconds": 0}}, False),
    ],
)
def test_which_pods_the_node_touches(pod, expected):
    assert needs_node(pod) is expected
