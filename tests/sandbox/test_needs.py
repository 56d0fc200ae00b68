import pytest

from olmkit.kube import kinds
from olmkit.sandbox.node.needs import Need, judge, needs
from tests.sandbox.helpers import pod_spec


def unmounted(**source):
    return pod_spec() | {"volumes": [{"name": "data", **source}]}


def mounted(**source):
    spec = pod_spec(volumeMounts=[{"name": "data", "mountPath": "/data"}])
    return spec | {"volumes": [{"name": "data", **source}]}


def variable(**source):
    return pod_spec(env=[{"name": "KEY", "valueFrom": source}, {"name": "PLAIN", "value": "1"}])


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (mounted(secret={"secretName": "a"}), ["Secret a"]),
        (mounted(secret={"secretName": "a", "items": [{"key": "k"}]}), ["Secret a k"]),
        (mounted(secret={"secretName": "a", "optional": True, "items": [{"key": "k"}]}), []),
        (unmounted(secret={"secretName": "a"}), []),
        (mounted(configMap={"name": "a"}), ["ConfigMap a"]),
        (mounted(projected={"sources": [{"secret": {"name": "a"}}]}), ["Secret a"]),
        (mounted(projected={"sources": [{"configMap": {"name": "kube-root-ca.crt"}}]}), []),
        (mounted(emptyDir={}), []),
        (unmounted(persistentVolumeClaim={"claimName": "a"}), ["PersistentVolumeClaim a"]),
        (mounted(csi={"driver": "a"}), ["CSIDriver a"]),
        (mounted(ephemeral={"volumeClaimTemplate": {"spec": {}}}), []),
        (
            mounted(ephemeral={"volumeClaimTemplate": {"spec": {"storageClassName": "a"}}}),
            ["StorageClass a"],
        ),
        (variable(secretKeyRef={"name": "a", "key": "k"}), ["Secret a k"]),
        (variable(configMapKeyRef={"name": "a", "key": "k"}), ["ConfigMap a k"]),
        (variable(configMapKeyRef={"name": "a", "key": "k", "optional": True}), []),
        (variable(fieldRef={"fieldPath": "metadata.name"}), []),
        (pod_spec(envFrom=[{"secretRef": {"name": "a"}}]), ["Secret a"]),
        (pod_spec() | {"imagePullSecrets": [{"name": "a"}]}, []),
        (pod_spec() | {"priorityClassName": "a"}, ["PriorityClass a"]),
        (pod_spec() | {"priorityClassName": "system-node-critical"}, []),
        (pod_spec() | {"runtimeClassName": "a"}, ["RuntimeClass a"]),
    ],
)
def test_what_a_pod_cannot_do_without(spec, expected):
    assert [" ".join((it.kind.name, it.name, *it.keys)) for it in needs(spec)] == expected


def test_only_the_variables_of_later_containers_are_read_after_an_init_container():
    spec = mounted(secret={"secretName": "volume"})
    spec["containers"][0]["envFrom"] = [{"secretRef": {"name": "main"}}]
    spec["initContainers"] = [{"name": "setup", "envFrom": [{"secretRef": {"name": "setup"}}]}]
    assert [need.name for need in needs(spec) if need.after_init] == ["main"]


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (None, ["Secret a"]),
        ({}, ["key token of Secret a"]),
        ({"data": {"token": ""}}, []),
        ({"binaryData": {"token": ""}}, []),
        ({"type": "kubernetes.io/service-account-token"}, []),
    ],
)
def test_an_object_must_exist_and_have_the_keys(obj, expected):
    need = Need(kinds.SECRET, "a", "volume data", (), keys=("token",))
    assert list(map(str, judge(need, obj))) == expected
