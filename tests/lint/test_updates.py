"""Lint foresees whether a real API server lets OLM create a manifest, and then update it."""

import pytest

from olmkit.kube.errors import ApiError
from olmkit.lint.diff import diff
from olmkit.lint.validate import validate
from olmkit.objects import name_of
from tests.lint.edits import GONE, edited, manifest, verdict, write
from tests.lint.mutations import RBAC

PORTS = [{"port": 80}]
BALANCER = {"type": "LoadBalancer", "ports": PORTS}
BINDING = {"roleRef": {"kind": "ClusterRole", "name": "view"}}
REBOUND = [
    {"roleRef/name": "edit"},
    {"roleRef/apiGroup": RBAC},
    {"subjects": [{"kind": "User", "name": "a"}]},
]
LEFTOVERS = {
    "uid": "3f2b8c1e-5a4d-4e6f-9b7a-0c1d2e3f4a5b",
    "generation": 7,
    "selfLink": "/a",
    "creationTimestamp": "2020-01-01T00:00:00Z",
    "deletionTimestamp": "2020-01-01T00:00:00Z",
    "deletionGracePeriodSeconds": 5,
}


def service(**spec):
    return manifest("Service", spec={"ports": PORTS} | spec)


CHANGES = [
    (manifest("RoleBinding", f"{RBAC}/v1", **BINDING), [*REBOUND, {"roleRef/kind": "Role"}]),
    (manifest("ClusterRoleBinding", f"{RBAC}/v1", **BINDING), REBOUND),
    (
        manifest("ConfigMap", data={"a": "1"}),
        [
            {"data/a": "2", "immutable": True},
            *({f"metadata/{key}": value} for key, value in LEFTOVERS.items()),
        ],
    ),
    (
        manifest("ConfigMap", data={"a": "1"}, immutable=True),
        [{}, {"data/a": "2"}, {"binaryData/b": "YQ=="}, {"immutable": GONE}, {"data": GONE}],
    ),
    (manifest("Secret", stringData={"a": "a"}), [{"type": "Opaque"}, {"type": "example.com/a"}]),
    (manifest("Secret", type="example.com/a"), [{"type": GONE}, {"stringData/a": "b"}]),
    (
        manifest("Secret", stringData={"a": "a"}, immutable=True),
        [{"stringData": GONE, "data/a": "YQ=="}, {"stringData/a": "b"}, {"immutable": False}],
    ),
    (
        manifest("PriorityClass", "scheduling.k8s.io/v1", value=1),
        [
            {"value": 2},
            {"description": "Other."},
            *({"preemptionPolicy": it} for it in ("Never", "PreemptLowerPriority")),
        ],
    ),
    (
        service(),
        [
            {"spec/clusterIP": "None"},
            {"spec/ports/0/port": 81, "spec/selector/a": "b"},
            {"spec/type": "NodePort"},
            {"spec": BALANCER | {"loadBalancerClass": "example.com/a"}},
            {"spec": {"type": "ExternalName", "externalName": "example.com"}},
        ],
    ),
    (service(clusterIP="None"), [{}, {"spec/clusterIP": GONE}, {"spec": BALANCER}]),
    (service(ipFamilies=["IPv4"]), [{"spec/ipFamilies": ["IPv6"]}, {"spec/ipFamilies": GONE}]),
    (service(type="ExternalName", externalName="a.b"), [{"spec": {"clusterIP": "None"}}]),
    (
        service(type="NodePort", ports=[{"port": 80, "nodePort": 30011}]),
        [{}, {"spec/ports/0/nodePort": 30012}, {"spec/ports": PORTS}],
    ),
    (
        service(**BALANCER, loadBalancerClass="example.com/a"),
        [{}, *({"spec/loadBalancerClass": it} for it in ("example.com/b", GONE))],
    ),
    (
        service(**BALANCER, externalTrafficPolicy="Local"),
        [{}, {"spec/healthCheckNodePort": 30013}],
    ),
    (
        manifest("PodDisruptionBudget", "policy/v1", spec={"minAvailable": 1}),
        [{"spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"a": "b"}}}}],
    ),
    (
        manifest("NetworkPolicy", "networking.k8s.io/v1", spec={"podSelector": {}}),
        [{"spec/podSelector/matchLabels/a": "b"}],
    ),
]


async def apply_as_olm(client, obj):
    """Create the object, or else update it whole. The result is the API server's refusal."""
    try:
        try:
            await client.create(obj)
        except ApiError as error:
            if error.status != 409:
                raise
            await client.using(retry_timeout=0).put(obj)
    except ApiError as error:
        return str(error)
    return ""


@pytest.mark.slow
async def test_an_update_fails_exactly_where_diff_says_so(client, namespace, tmp_path):
    differences, refusals = [], 0
    cases = [(old, edit) for old, edits in CHANGES for edit in edits]
    for index, (old, edit) in enumerate(cases):
        before = write(tmp_path / f"{index}a", extras=[old])
        edge = {"spec/replaces": "widget.v1.0.0"}
        after = write(tmp_path / f"{index}b", edge, extras=[edited(old, edit)], version="2.0.0")
        foreseen = "error immutable-field" in verdict(diff(before, after).findings)
        placed = edited(old, {"metadata": {"name": f"{namespace}-{index}", "namespace": namespace}})
        assert await apply_as_olm(client, placed) == ""
        refused = await apply_as_olm(client, edited(placed, edit))
        await client.delete(await client.kind_of(old), name_of(placed), namespace)
        refusals += bool(refused)
        if foreseen != bool(refused):
            differences.append(f"{old} with {edit}: {refused or 'accepted'}")
    assert not differences, "\n".join(differences)
    assert 0 < refusals < len(cases)


async def test_leftover_metadata_is_an_error_if_it_stops_the_creation(client, namespace, tmp_path):
    """A dry run would not do, since only the storage looks at resourceVersion."""
    fields = [*LEFTOVERS.items(), *(("resourceVersion", it) for it in ("7", "0", "", "a"))]
    for index, (key, value) in enumerate(fields):
        obj = edited(manifest("ConfigMap", name=f"a{index}"), {f"metadata/{key}": value})
        passed = validate(write(tmp_path / str(index), extras=[obj])).passed
        obj["metadata"]["namespace"] = namespace
        assert passed == (await apply_as_olm(client.using(retry_timeout=0), obj) == ""), key
