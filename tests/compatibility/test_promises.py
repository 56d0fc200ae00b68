"""A program that follows a release's docs keeps working. `record.py` wrote `releases/`."""

import inspect
import json
from pathlib import Path

import pytest

import olmkit
from tests.builders import write_bundle
from tests.compatibility import documents, interface
from tests.support import command, needs_program

RELEASES = Path(__file__).with_name("releases")

# As docs/python.md and docs/pytest.md of release 17d01cc list them.
ATTRIBUTES = {
    "Finding": "id severity message object evidence remedy file line symptoms to_json",
    "Report": "passed results seconds to_json",
    "PackageResult": "package version kubernetes pods passed steps findings step to_json",
    "StepResult": "name status summary seconds findings to_json",
    "Validation": "passed findings to_json",
    "Resolution": "satisfiable install explanation to_json",
    "Diagnosis": "healthy findings to_json",
    "OlmStatus": "state version findings to_json",
    "OlmChange": "state version previous findings to_json",
    "OlmRemoval": "removed lost findings to_json",
    "RegistryOptions": "use_http skip_tls_verify ca_file mirrors",
}
HELPERS = {
    "apply": "obj",
    "apply_file": "path",
    "get": "target",
    "wait": "target until timeout",
    "delete": "target",
    "install": "path install_mode",
    "upgrade": "path",
    "describe": "",
}
PLUGIN_OPTIONS = ("bundle", "k8s-version", "timeout", "kubeconfig", "context")
PLUGIN_SETTINGS = ("bundle", "k8s_version", "timeout")


@pytest.fixture(params=["17d01cc"])
def promised(request):
    return json.loads((RELEASES / request.param / "promises.json").read_text())


def missing(promised, present):
    assert promised
    return sorted(set(promised) - set(present))


@pytest.mark.parametrize("topic", ["commands", "library", "ids"])
def test_every_command_flag_argument_and_id_remains(promised, topic):
    assert missing(promised[topic], interface.describe()[topic]) == []


def test_no_library_function_has_gained_a_required_argument(promised):
    required = [line for line in interface.library() if line.endswith(" required")]
    assert missing(required, promised["library"]) == []


@pytest.mark.parametrize(
    "scenario",
    [
        documents.offline,
        pytest.param(documents.on_a_sandbox, marks=needs_program("kubectl")),
        documents.without_olm,
    ],
)
def test_every_json_key_remains_with_its_type(promised, scenario, tmp_path):
    printed = documents.keys_of(documents.Cli(command(), tmp_path), scenario)
    expected = promised["documents"][scenario.__name__]
    lost = {name: missing(keys, printed[name]) for name, keys in expected.items()}
    assert {name: keys for name, keys in lost.items() if keys} == {}


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_the_librarys_results_keep_their_attributes(name):
    assert missing(ATTRIBUTES[name].split(), interface.attributes(getattr(olmkit, name))) == []


def test_the_pytest_plugin_keeps_its_options_fixtures_and_helpers(
    pytestconfig, olmkit_cluster, olmkit_namespace, tmp_path
):
    for option in PLUGIN_OPTIONS:
        assert pytestconfig.getoption(f"--olmkit-{option}") is None
    for setting in PLUGIN_SETTINGS:
        assert not pytestconfig.getini(f"olmkit_{setting}")
    for name, expected in HELPERS.items():
        parameters = list(inspect.signature(getattr(olmkit_namespace, name)).parameters)
        assert parameters[: len(expected.split())] == expected.split()
    assert olmkit_cluster.simulated
    assert olmkit_cluster.kubeconfig.is_file()
    assert olmkit_cluster.kubernetes.startswith("1.")
    operator = olmkit_namespace.install(write_bundle(tmp_path))
    assert (operator.package, operator.version, operator.csv) == (
        "widget",
        "1.0.0",
        "widget.v1.0.0",
    )
    assert operator.namespace is not None
    assert callable(operator.upgrade)
