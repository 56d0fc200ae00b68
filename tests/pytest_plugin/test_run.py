"""`olmkit_operator.run`: a test asserts on the operator's real code."""

import shutil
import sys

import pytest

from tests.support import EXAMPLE

TESTS = f"""
import pytest, olmkit

CONTROLLER = "{sys.executable} greeter/controller.py"

def greeting(name):
    kind = dict(apiVersion="greeter.example.com/v1", kind="Greeting")
    return dict(kind, metadata=dict(name=name.lower()), spec=dict(name=name))

@pytest.mark.olmkit_bundle("greeter/0.2.0")
def test_sound(olmkit_operator, olmkit_namespace):
    with olmkit_operator.run(CONTROLLER):
        olmkit_namespace.apply(greeting("Ada"))
        assert olmkit_namespace.wait("ConfigMap/ada")["data"]["message"] == "Hello, Ada!"
        with pytest.raises(olmkit.OlmkitError, match="rude"):
            olmkit_namespace.apply(greeting("Nobody"))
    olmkit_namespace.apply(greeting("Nobody"))
    with pytest.raises(olmkit.OlmkitError, match="exited with status 3") as caught:
        with olmkit_operator.run("echo $WORD; exit 3", env=["WORD=abracadabra"]):
            pytest.fail("the block began")
    assert caught.value.findings[0].evidence == ("[redacted]",)

@pytest.mark.olmkit_bundle("greeter/0.1.0")
def test_forbidden(olmkit_operator, olmkit_namespace):
    with olmkit_operator.run(CONTROLLER):
        ada = olmkit_namespace.apply(greeting("Ada"))
        olmkit_namespace.wait(ada, lambda it: "Forbidden" in str(it["metadata"]))
"""


@pytest.mark.slow
def test_real_code_answers_and_a_forbidden_request_fails_the_test(pytester):
    package = shutil.copytree(EXAMPLE, pytester.path / "greeter")
    csv = package / "0.1.0/manifests/greeter.clusterserviceversion.yaml"
    csv.write_text(csv.read_text().replace("[create, patch]", "[patch]"))
    pytester.makepyfile(TESTS)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*greeter may not create configmaps", '*verbs: [[]"create"]'])


@pytest.mark.slow
def test_options_for_real_pods_are_refused_without_them(pytester):
    pytester.makepyfile("def test_it(olmkit_cluster): pass")
    result = pytester.runpytest_subprocess("--olmkit-egress")
    result.stdout.fnmatch_lines(["--olmkit-egress needs --olmkit-pods real"])
