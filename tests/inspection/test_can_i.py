"""`bundle inspect` against what the API server lets an installed operator's accounts do."""

import asyncio
import re
import subprocess

import pytest

from olmkit.api import rbac
from olmkit.bundle.package import load_package
from olmkit.kube import kinds
from olmkit.kube.client import connect
from olmkit.objects import name_of
from tests import builders
from tests.support import SHARED, needs_program, needs_shared, olmkit, olmkit_json

pytestmark = needs_program("kubectl")


def can_i(kubeconfig, user, namespace, *question):
    command = ["kubectl", f"--kubeconfig={kubeconfig}", "auth", "can-i", *question]
    command += [f"--as={user}", f"--namespace={namespace}"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def listed_rules(kubeconfig, user, namespace):
    rules = []
    for row in can_i(kubeconfig, user, namespace, "--list").splitlines()[1:]:
        target, *lists = re.fullmatch(r"(\S*) +\[(.*?)\] +\[(.*?)\] +\[(.*?)\]", row).groups()
        urls, names, verbs = map(str.split, lists)
        whole, slash, subresource = target.partition("/")
        resource, _, group = whole.partition(".")
        things = {"apiGroups": [group], "resources": [resource + slash + subresource]}
        things = {"nonResourceURLs": urls} if urls else things | {"resourceNames": names}
        rules.append(things | {"verbs": verbs})
    assert rules, "every account may at least review its own rights"
    return rules


async def promised_rules(client, view, home, account, namespace):
    """The view's rules for an account, with the cluster's own for the roles that it names."""
    rules = []
    for right in view["rights"]:
        holds = right["scope"] == "cluster" or namespace in right["namespaces"]
        if holds and right["subject"] == f"ServiceAccount {home}/{account}":
            kind, _, name = (right["role"] or "").partition(" ")
            kind = {"Role": kinds.ROLE, "ClusterRole": kinds.CLUSTER_ROLE}.get(kind)
            role = await client.get(kind, name, namespace) if kind else {"rules": [right]}
            rules += (role or {}).get("rules") or []
    return rules


async def disagreements(client, kubeconfig, view, namespaces):
    """Both ways, for every account in the operator's namespace."""
    home, found = view["namespace"], []
    accounts = list(map(name_of, await client.list(kinds.SERVICE_ACCOUNT, home)))
    assert accounts
    for namespace in namespaces:
        anyone = listed_rules(kubeconfig, f"system:serviceaccount:{home}:nobody", namespace)
        for account in accounts:
            real = listed_rules(kubeconfig, f"system:serviceaccount:{home}:{account}", namespace)
            shown = await promised_rules(client, view, home, account, namespace)
            for fault, rules, held in (("hidden", real, shown + anyone), ("invented", shown, real)):
                rights = (right for rule in rules for right in rbac.uncovered(held, rule))
                found += ((fault, account, namespace, right) for right in rights)
    return found


async def check(kubeconfig, folder, home, mode, olm="v0"):
    """Install the bundle, compare, and return the view."""
    flags = ["-n", home, "--olm", olm, *(["--install-mode", mode] if mode else [])]
    view = olmkit_json("bundle", "inspect", folder, *flags)
    olmkit("run", "bundle", folder, *flags, "--kubeconfig", kubeconfig, "--timeout", "4m")
    namespaces = dict.fromkeys([home, *view["targetNamespaces"][:1], "default", "kube-system"])
    async with connect(kubeconfig) as client:
        for _ in range(20):  # OLM copies roles after the CSV has succeeded
            if not (found := await disagreements(client, kubeconfig, view, namespaces)):
                break
            await asyncio.sleep(0.5)
    assert found == []
    return view


async def test_an_operator_with_every_source_of_rights(cluster, namespace, tmp_path):
    package = f"w{namespace[-6:]}"
    account, crd = f"{package}-operator", builders.crd(group=f"{package}.test")
    webhook = {
        "type": "ValidatingAdmissionWebhook",
        "generateName": f"v.{package}.test",
        "deploymentName": account,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    csv = builders.csv(package, owns=[crd], webhookdefinitions=[webhook])
    rules = [rbac.policy_rule("get list", "", "secrets"), rbac.policy_rule("list", "", "nodes")]
    csv["spec"]["install"]["spec"]["permissions"] = [
        {"serviceAccountName": account, "rules": rules}
    ]
    role = kinds.CLUSTER_ROLE.new(package, rules=[rbac.policy_rule("delete", "", "pods", "one")])
    unbound = kinds.CLUSTER_ROLE.new(f"{package}-2", rules=[rbac.policy_rule("*", "apps", "*")])
    binding = kinds.ROLE_BINDING.new(
        package,
        roleRef={"apiGroup": kinds.ROLE.group, "kind": "ClusterRole", "name": package},
        subjects=[{"kind": "ServiceAccount", "name": account}],
    )
    folder = builders.write_bundle(tmp_path, csv, crd, role, unbound, binding)

    view = await check(cluster.kubeconfig, folder, namespace, "SingleNamespace")
    # The list shows a Role's rule for nodes, but the API server does not honour it.
    assert [it["resources"] for it in view["rights"] if not it["effective"]] == [["nodes"]]
    user = f"system:serviceaccount:{namespace}:{account}"
    assert can_i(cluster.kubeconfig, user, namespace, "list", "nodes", "-A").strip() == "no"
    olmkit("cleanup", package, "-n", namespace, "--kubeconfig", cluster.kubeconfig)


CORPUS = [
    ("ack-kms-controller", "MultiNamespace", "v0"),
    ("ceph-s3-operator", "SingleNamespace", "v0"),
    ("clickhouse", None, "v0"),
    ("ditto-operator", None, "v0"),
    ("dynatrace-operator", None, "v0"),
    ("hawtio-operator", "SingleNamespace", "v0"),
    ("infinispan", "OwnNamespace", "v0"),
    ("metallb-operator", None, "v0"),
    ("mongodb-kubernetes", "SingleNamespace", "v0"),
    ("security-profiles-operator", "MultiNamespace", "v0"),
    ("clickhouse", None, "v1"),
    ("security-profiles-operator", None, "v1"),
    ("telegraf-operator", None, "v1"),
]


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(("package", "mode", "olm"), CORPUS)
async def test_corpus_operators(fresh_cluster, package, mode, olm):
    folder = load_package(SHARED / "corpus" / package).newest().path
    await check(fresh_cluster(engines=[olm]).kubeconfig, folder, "shop", mode, olm)


@needs_shared
@pytest.mark.real_cluster
@pytest.mark.parametrize("mode", ["AllNamespaces", "MultiNamespace"])
async def test_upstream_olm(real_cluster, namespace, tmp_path, mode):
    """A corpus operator's RBAC around a pod that can run anywhere."""
    package = "clickhouse" if mode == "AllNamespaces" else "security-profiles-operator"
    bundle = load_package(SHARED / "corpus" / package).newest().load()
    csv, real = builders.csv(f"w{namespace[-6:]}"), bundle.csv["spec"]["install"]["spec"]
    strategy = csv["spec"]["install"]["spec"]
    for field in ("permissions", "clusterPermissions"):
        strategy[field] = [*strategy.get(field, ()), *real.get(field, ())]
    shipped = [obj for obj in bundle.objects if obj["kind"].endswith(("Role", "RoleBinding"))]
    folder = builders.write_bundle(tmp_path, csv, *shipped)
    try:
        await check(real_cluster.kubeconfig, folder, namespace, mode)
    finally:
        where = "-n", namespace, "--kubeconfig", real_cluster.kubeconfig
        olmkit("cleanup", f"w{namespace[-6:]}", *where)
