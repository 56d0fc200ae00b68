"""What the commands accept and refuse before they need a cluster."""

import pytest
from click.testing import CliRunner

from olmkit.cli.commands.operators import cleanup
from olmkit.cli.commands.run import bundle, bundle_upgrade
from olmkit.cli.main import olmkit
from tests import builders

SDK_FLAGS = [
    "--kubeconfig=file",
    "-n=shop",
    "--timeout=5m0s",
    "--service-account=a",
    "--pull-secret-name=b",
    "--ca-secret-name=c",
    "--skip-tls-verify=true",
    "--use-http",
    "--skip-tls=false",
    "--security-context-config=legacy",
    "--mode=semver",
    "--index-image=example.com/opm",
    "--decompression-image=example.com/gzip",
]


@pytest.mark.parametrize("command", [bundle, bundle_upgrade])
def test_operator_sdks_flags_are_accepted(command):
    given = command.make_context("run", [*SDK_FLAGS, "ref"]).params
    assert (given["skip_tls_verify"], given["skip_tls"], given["timeout"]) == (True, False, 300)
    assert (given["namespace"], given["ref"]) == ("shop", "ref")


@pytest.mark.parametrize(
    ("flag", "name", "value"),
    [
        ("--delete-all", "delete_all", True),
        ("--delete-all=false", "delete_all", False),
        ("--delete-crds=true", "delete_crds", True),
        ("--delete-crds=false", "delete_crds", False),
        ("--delete-operator-groups=false", "delete_operator_groups", False),
    ],
)
def test_cleanups_flags_take_a_value_as_in_go(flag, name, value):
    given = cleanup.make_context("cleanup", [flag, "widget"]).params
    assert (given[name], given["package"]) == (value, "widget")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "no such folder"),
        (["widget"], "name the folder of one version"),
        (["widget/1.0.0", "--install-mode", "Everywhere"], "is not AllNamespaces"),
        (["widget/1.0.0", "--use-http=perhaps"], "not a valid boolean"),
    ],
)
def test_bad_arguments_are_usage_errors(tmp_path, monkeypatch, arguments, cause):
    builders.write_package(tmp_path / "widget", "1.0.0", "1.1.0")
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(olmkit, ["run", "bundle", *arguments])
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
