import pytest

from olmkit.kube import kinds
from olmkit.kube.watch import Selection, watching
from olmkit.objects import dig
from olmkit.sandbox.node.simulated import needs_node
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


async def test_a_pod_that_lacks_something_is_ready_with_an_event_for_it(client, namespace):
    await client.create(kinds.CONFIG_MAP.new("settings", namespace))
    sources = [{"secretRef": {"name": "licence"}}, {"configMapRef": {"name": "settings"}}]
    spec = pod_spec(envFrom=sources) | {"priorityClassName": "high", "runtimeClassName": "kata"}
    await ready(client, kinds.POD.new("web", namespace, spec=spec))
    async with watching(client, Selection(kinds.EVENT, namespace, fields="type=Warning")) as view:
        await view.until(lambda: len(view.all()) >= 3)
        assert sorted(event["message"].partition(";")[0] for event in view.all()) == [
            "nothing provides PriorityClass high",
            "nothing provides RuntimeClass kata",
            "nothing provides Secret licence",
        ]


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
