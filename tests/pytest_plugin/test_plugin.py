"""The plugin as its users meet it: in a pytest of their own."""

import asyncio
import copy
import shutil

import pytest

from olmkit import cache
from olmkit.api import kinds as olm
from olmkit.api.crd import served_kinds
from olmkit.kube import kinds
from olmkit.objects import labels_of, name_of
from olmkit.testing.targets.cluster import cluster_lock
from tests.builders import crd, csv, write_bundle
from tests.support import EXAMPLE

CACHE = cache.root()
CRD = crd("Plug", "plugged.example.com")

USERS_TESTS = """
import pytest
from olmkit.errors import OlmkitError

GREETING = {
    "apiVersion": "greeter.example.com/v1",
    "kind": "Greeting",
    "metadata": {"name": "world", "finalizers": ["example.com/farewell"]},
    "spec": {"name": "world"},
}

def test_the_configured_bundle(olmkit_cluster, olmkit_operator, olmkit_namespace):
    assert olmkit_cluster.simulated
    assert olmkit_operator.version == "0.2.0"
    assert olmkit_namespace.wait("Deployment/greeter")["status"]["availableReplicas"] == 1
    assert olmkit_namespace.apply(GREETING)["spec"]["language"] == "en"
    with pytest.raises(OlmkitError, match="Greeting world does not say .* pass `until`"):
        olmkit_namespace.wait(GREETING)

@pytest.mark.olmkit_bundle("greeter/0.1.0", install_mode="AllNamespaces")
def test_an_upgrade(olmkit_operator, olmkit_namespace):
    olmkit_namespace.apply(GREETING)
    olmkit_operator.upgrade("greeter/0.2.0")
    assert olmkit_operator.csv == "greeter.v0.2.0"
    assert olmkit_namespace.get("Greeting/world")["spec"]["name"] == "world"

@pytest.mark.parametrize("run", [1, 2])
def test_the_helpers(olmkit_namespace, run):
    assert olmkit_namespace.get("PriorityClass/urgent") is None
    settings, _ = olmkit_namespace.apply_file("objects.yaml")
    assert settings["metadata"]["namespace"] == olmkit_namespace.name
    assert olmkit_namespace.wait(settings, lambda live: live["data"]["a"] == "1") == settings
    with pytest.raises(OlmkitError, match="ConfigMap settings does not meet the condition"):
        olmkit_namespace.wait(settings, lambda live: live["data"]["b"], timeout=0)
    olmkit_namespace.delete("ConfigMap/settings")
    assert olmkit_namespace.get(settings) is None
    with pytest.raises(OlmkitError, match="Nothing is in no group"):
        olmkit_namespace.get("Nothing/here")

def test_that_fails(olmkit_namespace):
    for name in "ab":
        olmkit_namespace.apply(
            {"apiVersion": "operators.coreos.com/v1", "kind": "OperatorGroup",
             "metadata": {"name": name}}
        )
    olmkit_namespace.apply(
        {"apiVersion": "operators.coreos.com/v1alpha1", "kind": "Subscription",
         "metadata": {"name": "lost"},
         "spec": {"name": "lost", "source": "none", "sourceNamespace": "olm"}}
    )
    assert "expected" == "actual"
"""

OBJECTS = """
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: "1"}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 7}
"""


@pytest.fixture
def project(pytester, monkeypatch):
    """pytester moves HOME, and with it the downloads."""
    monkeypatch.setenv("OLMKIT_CACHE_DIR", str(CACHE))
    monkeypatch.setenv("KUBECONFIG", str(pytester.path / "never-read"))
    shutil.copytree(EXAMPLE, pytester.path / "greeter")
    pytester.makeini("[pytest]\nolmkit_bundle = greeter/0.2.0\naddopts = -p no:asyncio")
    pytester.makefile(".yaml", objects=OBJECTS)
    return pytester


def test_it_imports_nothing_when_unused(project):
    project.makepyfile("""
        import sys
        def test_nothing(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("olmkit")
            ours = {name for name in sys.modules if name.startswith("olmkit.")}
            assert ours == {"olmkit.pytest_plugin"}
            assert not {"aiohttp", "cryptography", "yaml"} & set(sys.modules)
    """)
    project.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.slow
def test_the_fixtures_work_under_olm_v1(project):
    project.makepyfile(
        USERS_TESTS
        + """
def test_it_is_v1(olmkit_cluster, olmkit_operator, olmkit_namespace):
    assert olmkit_cluster.olm == "v1"
    extension = {"apiVersion": "olm.operatorframework.io/v1", "kind": "ClusterExtension"}
    assert olmkit_namespace.get(extension | {"metadata": {"name": "greeter"}})
"""
    )
    chosen = "configured_bundle or an_upgrade or is_v1"
    project.runpytest_subprocess("--olmkit-olm=v1", "-k", chosen).assert_outcomes(passed=3)


@pytest.mark.parametrize("workers", [pytest.param("0", marks=pytest.mark.slow), "2"])
@pytest.mark.slow
def test_tests_do_not_disturb_each_other_and_a_failure_shows_the_findings(project, workers):
    project.makepyfile(USERS_TESTS)
    result = project.runpytest_subprocess("-n", workers, "--strict-markers")
    result.assert_outcomes(passed=4, failed=1)
    result.stdout.fnmatch_lines(["*- olmkit doctor -*", "error multiple-operatorgroups *"])


NAMED_CLUSTER_TESTS = """
import pytest
from olmkit.errors import OlmkitError

def refusal(helper, *arguments):
    with pytest.raises(OlmkitError) as raised:
        helper(*arguments)
    return raised.value.findings[0].id

def plug(**fields):
    metadata = {"name": "own", "finalizers": ["example.com/farewell"]}
    return {"apiVersion": "plugged.example.com/v1", "kind": "Plug", "metadata": metadata, **fields}

@pytest.mark.parametrize("worker", [1, 2])
def test_a_new_crd(olmkit_cluster, olmkit_namespace, worker):
    assert olmkit_cluster.simulated
    olmkit_namespace.install("new")
    with pytest.raises(OlmkitError, match="pass `until`"):
        olmkit_namespace.wait(olmkit_namespace.apply(plug()), timeout=0)
    ready = plug(status={"conditions": [{"type": "Ready", "status": "True"}]})
    olmkit_namespace.wait(olmkit_namespace.apply(ready))

def test_an_existing_crd(olmkit_namespace):
    assert refusal(olmkit_namespace.install, "shared") == "crd-already-exists"
    operator = olmkit_namespace.install("shared", ignore=["crd-already-exists"])
    assert "crd-already-exists" in [it.id for it in operator.findings if it.ignored]

def test_an_existing_object(olmkit_namespace):
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "new", "b": "new"},
                "metadata": {"name": "settings", "namespace": TEAM}}
    assert refusal(olmkit_namespace.apply, settings) == "object-already-exists"
    assert refusal(olmkit_namespace.delete, settings) == "object-not-from-test"
    assert olmkit_namespace.apply(settings, ignore=["object-already-exists"])["data"]["a"] == "new"

def test_a_pod_that_cannot_start(olmkit_namespace):
    assert refusal(olmkit_namespace.install, "needy") == "pod-input-missing"
"""


@pytest.mark.slow
async def test_a_named_cluster_is_left_as_it_was(project, cluster, client, namespace):
    theirs = crd("Socket", "plugged.example.com")
    await client.create(theirs)
    kind = served_kinds(theirs)[0]
    socket = kind.new("theirs", namespace, metadata={"finalizers": ["example.com/keep"]})
    socket = await client.once_served(lambda: client.apply(socket))
    await client.create(kinds.CONFIG_MAP.new("settings", namespace, data={"a": "old"}))
    before = await client.get(kinds.CRD, kind.resource)
    ours, needy = copy.deepcopy(theirs), csv("needy")
    ours["spec"]["names"]["shortNames"] = ["sock"]
    pod = needy["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"]
    pod["containers"][0]["envFrom"] = [{"secretRef": {"name": "absent"}}]
    write_bundle(project.path / "new", csv("plugged", owns=[CRD]), CRD)
    write_bundle(project.path / "shared", csv("plugged", owns=[ours]), ours)
    write_bundle(project.path / "needy", needy)
    project.makepyfile(f"TEAM = {namespace!r}{NAMED_CLUSTER_TESTS}")

    result = project.runpytest_subprocess(f"--olmkit-kubeconfig={cluster.kubeconfig}", "-n", "2")

    result.assert_outcomes(passed=5)
    after = await client.get(kinds.CRD, kind.resource)
    assert (after["spec"], labels_of(after)) == (before["spec"], labels_of(before))
    assert await client.get(kind, "theirs", namespace) == socket
    assert (await client.get(kinds.CONFIG_MAP, "settings", namespace))["data"] == {"a": "old"}
    assert not await client.get(kinds.CRD, name_of(CRD))
    assert not [it for it in await client.list(olm.CSV) if "plugged" in name_of(it)]
    await client.patch(kind, "theirs", namespace, patch={"metadata": {"finalizers": None}})
    await client.delete(kinds.CRD, kind.resource)


@pytest.mark.slow
async def test_a_crd_that_someone_else_has_begun_to_use_stays(project, cluster, client, namespace):
    adopted = crd("Cable", "plugged.example.com")
    kind = served_kinds(adopted)[0]
    write_bundle(project.path / "bundle", csv("cabled", owns=[adopted]), adopted)
    project.makepyfile(f"""
        def test_it(olmkit_cluster, olmkit_operator):
            client = olmkit_cluster.connection.client
            olmkit_cluster.run(client.apply({kind.new("theirs", namespace)!r}))
    """)
    options = f"--olmkit-kubeconfig={cluster.kubeconfig}", "--olmkit-bundle=bundle"
    result = project.runpytest_subprocess(*options)
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*error test-crd-in-use*"])
    assert await client.get(kind, "theirs", namespace)
    assert not [it for it in await client.list(olm.CSV) if "cabled" in name_of(it)]
    await client.delete(kinds.CRD, kind.resource)


@pytest.mark.slow
async def test_it_refuses_a_cluster_that_another_test_holds(project, cluster, client):
    project.makepyfile("def test_it(olmkit_namespace): assert olmkit_namespace")
    options = f"--olmkit-kubeconfig={cluster.kubeconfig}", "--olmkit-timeout=1s"
    async with cluster_lock(client, "olmkit test", wait=60):
        result = await asyncio.to_thread(project.runpytest_subprocess, *options)
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*error cluster-in-use*"])


@pytest.mark.slow
def test_an_operator_without_a_bundle_says_how_to_name_one(project, cluster):
    project.makepyfile("def test_it(olmkit_operator): assert olmkit_operator")
    options = f"--olmkit-kubeconfig={cluster.kubeconfig}", "-o", "olmkit_bundle="
    result = project.runpytest_subprocess(*options)
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["olmkit_operator needs a bundle*"])
