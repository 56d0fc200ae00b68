import pytest

from olmkit.api.pods import inputs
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
    assert [" ".join((it.kind, it.name, *it.keys)) for it in inputs(spec)] == expected


def test_only_the_variables_of_later_containers_are_read_after_an_init_container():
    spec = mounted(secret={"secretName": "volume"})
    spec["containers"][0]["envFrom"] = [{"secretRef": {"name": "main"}}]
    spec["initContainers"] = [{"name": "setup", "envFrom": [{"secretRef": {"name": "setup"}}]}]
    assert [item.name for item in inputs(spec) if item.after_init] == ["main"]


@pytest.mark.parametrize(
    ("spec", "obj", "expected"),
    [
        (mounted(secret={"secretName": "a"}), {}, set()),
        (mounted(secret={"secretName": "a"}), {"stringData": {"k": ""}}, {"k"}),
        (mounted(configMap={"name": "a"}), {"binaryData": {"k": ""}}, {"k"}),
        (variable(configMapKeyRef={"name": "a"}), {"binaryData": {"k": ""}}, set()),
        (
            variable(secretKeyRef={"name": "a"}),
            {"type": "kubernetes.io/service-account-token"},
            {"token", "ca.crt", "namespace"},
        ),
    ],
)
def test_the_keys_that_a_reference_can_read(spec, obj, expected):
    [item] = inputs(spec)
    assert item.readable_keys(obj) == expected


@pytest.mark.parametrize("olm_mounts", [{"data": "/elsewhere"}, {"cert": "/data"}])
def test_a_volume_that_olm_replaces_is_not_an_input(olm_mounts):
    assert not list(inputs(mounted(secret={"secretName": "a"}), olm_mounts))


def test_values_of_the_wrong_type_read_as_absent():
    spec = {"volumes": [1, {"name": [], "secret": "a"}], "containers": [{"env": [{"name": 1}]}]}
    assert not list(inputs(spec | {"initContainers": "x", "priorityClassName": 3}))
