"""Small releases with the shape of OLM's, and ways to put them on a cluster."""

from olmkit import yamlio
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import name_of, ref
from tests import builders

OLD, NEW = "0.30.0", "0.31.0"
ACCOUNT = "olm-operator-serviceaccount"
ROLE = "system:controller:operator-lifecycle-manager"


def crds():
    for kind in olm.CUSTOM_KINDS:
        scope = "Namespaced" if kind.namespaced else "Cluster"
        yield builders.crd(kind.name, olm.GROUP, [kind.api_version.partition("/")[2]], scope=scope)


def objects(version, home="olm"):
    """NEW drops a policy and a variable of OLD, adds a policy, and stops rolling its updates."""
    image = f"images.test/olm/olm:v{version}"

    def workload(name):
        item = builders.deployment(name, image)
        pod = item["spec"]["template"]["spec"]
        pod["serviceAccountName"] = ACCOUNT
        pod["containers"][0]["args"] = ["--util-image", image, "--opmImage=images.test/olm/opm:1"]
        if version == OLD:
            pod["containers"][0]["env"] = [{"name": "RETIRED", "value": "1"}]
        item["spec"]["strategy"] = {"type": "RollingUpdate" if version == OLD else "Recreate"}
        return item

    def operator(name):
        labels = {"labels": {"app": name}}
        return kinds.DEPLOYMENT.new(name, home, metadata=labels, spec=workload(name)["spec"])

    policy = "packageserver" if version == OLD else "bundle-unpack-egress"
    level = {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}
    return [
        kinds.NAMESPACE.new(home, metadata=level),
        kinds.NAMESPACE.new("operators", metadata=level),
        kinds.NETWORK_POLICY.new(policy, home, spec={"podSelector": {}}),
        kinds.SERVICE_ACCOUNT.new(ACCOUNT, home),
        kinds.CLUSTER_ROLE.new(ROLE, rules=[{"nonResourceURLs": ["*"], "verbs": ["get"]}]),
        kinds.CLUSTER_ROLE_BINDING.new(
            f"olm-operator-binding-{home}",
            roleRef={"apiGroup": kinds.CLUSTER_ROLE.group, "kind": "ClusterRole", "name": ROLE},
            subjects=[{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": home}],
        ),
        olm.OLM_CONFIG.new("cluster"),
        operator("olm-operator"),
        operator("catalog-operator"),
        kinds.CLUSTER_ROLE.new("aggregate-olm-edit"),
        kinds.CLUSTER_ROLE.new("aggregate-olm-view"),
        olm.OPERATOR_GROUP.new("global-operators", "operators"),
        olm.OPERATOR_GROUP.new("olm-operators", home, spec={"targetNamespaces": [home]}),
        olm.CSV.new(
            "packageserver",
            home,
            metadata={"labels": {"olm.version": f"v{version}"}},
            spec={"install": {"spec": {"deployments": [workload("packageserver")]}}},
        ),
        olm.CATALOG_SOURCE.new(
            "operatorhubio-catalog", home, spec={"image": "images.test/hub/catalog:latest"}
        ),
    ]


def refs(version):
    return {ref(obj) for obj in (*crds(), *objects(version))}


def write(folder, version, *, more=(), definitions=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "crds.yaml").write_text(yamlio.dump_all(definitions or crds()))
    (folder / "olm.yaml").write_text(yamlio.dump_all([*objects(version), *more]))
    return folder


async def create_as_operator_sdk(client, version, *, stop_before=None):
    """Plain creates in the files' order, with no record and no marks."""
    client = client.using(manager="operator-sdk")
    for obj in (*crds(), *objects(version)):
        if name_of(obj) == stop_before:
            return
        if kinds.NAMESPACE.matches(obj) and await client.get(kinds.NAMESPACE, name_of(obj)):
            continue
        write = client.create if obj["kind"] not in _CUSTOM else client.apply  # POST would sleep
        await client.once_served(lambda obj=obj, write=write: write(obj))


async def succeed(client):
    """Do for the packageserver CSV what olm-operator would."""
    patch = {
        "metadata": {"finalizers": ["operators.coreos.com/csv-cleanup"]},
        "status": {"phase": "Succeeded"},
    }
    await client.patch(olm.CSV, "packageserver", "olm", patch=patch)


_CUSTOM = [kind.name for kind in olm.CUSTOM_KINDS]
