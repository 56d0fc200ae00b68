"""The plugin as its users meet it: in a pytest of their own."""

import shutil

import pytest

from olmkit import cache
from olmkit.api import kinds as olm
from olmkit.kube import kinds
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


@pytest.mark.parametrize("workers", [pytest.param("0", marks=pytest.mark.slow), "2"])
def test_tests_do_not_disturb_each_other_and_a_failure_shows_the_findings(project, workers):
    project.makepyfile(USERS_TESTS)
    result = project.runpytest_subprocess("-n", workers, "--strict-markers")
    result.assert_outcomes(passed=4, failed=1)
    result.stdout.fnmatch_lines(["*- olmkit doctor -*", "error multiple-operatorgroups *"])


async def test_on_a_named_cluster_it_removes_the_operator_but_no_crd(project, cluster, client):
    write_bundle(project.path / "bundle", csv("plugged", owns=[CRD]), CRD)
    project.makepyfile("""
        def test_it(olmkit_cluster, olmkit_operator):
            assert not olmkit_cluster.simulated
            assert olmkit_cluster.kubeconfig.is_file()
    """)
    options = f"--olmkit-kubeconfig={cluster.kubeconfig}", "--olmkit-bundle=bundle"
    project.runpytest_subprocess(*options).assert_outcomes(passed=1)
    assert await client.get(kinds.CRD, CRD["metadata"]["name"])
    assert not [it for it in await client.list(olm.CSV) if "plugged" in it["metadata"]["name"]]


def test_an_operator_without_a_bundle_says_how_to_name_one(project, cluster):
    project.makepyfile("def test_it(olmkit_operator): assert olmkit_operator")
    options = f"--olmkit-kubeconfig={cluster.kubeconfig}", "-o", "olmkit_bundle="
    result = project.runpytest_subprocess(*options)
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["olmkit_operator needs a bundle*"])
