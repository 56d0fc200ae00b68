"""A printed command acts on the cluster and the namespace that the user named."""

import json
import shlex
from pathlib import Path

import pytest

from olmkit import yamlio
from olmkit.findings.remedy import UserFlags, command, render
from tests.support import EXAMPLE, olmkit

FLAGS = UserFlags("my config", "prod", "shop", "olm2", ("--default-catalog", "--no-wait"))
CLUSTER = "'--kubeconfig=my config' --context=prod"


@pytest.mark.parametrize(
    ("program", "arguments", "added"),
    [
        ("kubectl", "get crd", CLUSTER),
        ("kubectl", "--kubeconfig=other get crd", ""),
        ("olmkit doctor", "", f"{CLUSTER} -n shop"),
        ("olmkit doctor", "--from dump", ""),
        ("olmkit run bundle-upgrade", "./bundle", f"{CLUSTER} -n shop"),
        ("olmkit cleanup", "widget -n other", CLUSTER),
        ("olmkit list", "-A", CLUSTER),
        ("olmkit engine", "", CLUSTER),
        ("olmkit olm status", "", f"{CLUSTER} -n olm2"),
        ("olmkit olm install", "", f"{CLUSTER} -n olm2 --default-catalog --no-wait"),
        ("olmkit olm install", "--no-default-catalog", f"{CLUSTER} -n olm2 --no-wait"),
        ("olmkit bundle validate", "./bundle", ""),
    ],
)
def test_a_command_gets_the_flags_that_it_takes_and_lacks(program, arguments, added):
    printed = render([command(program, *arguments.split())], FLAGS)
    assert printed == " ".join(filter(None, (program, added, arguments)))


@pytest.fixture(scope="module")
def without_olm(tmp_path_factory):
    """The flags that name a cluster with no OLM, for which every command advises `olm install`."""
    env = {"OLMKIT_STATE_DIR": tmp_path_factory.mktemp("state")}
    box = json.loads(olmkit("sandbox", "up", "--bare", "-o", "json", env=env).stdout)
    try:
        (config,) = yamlio.load(Path(box["kubeconfig"]))
        yield [f"--kubeconfig={box['kubeconfig']}", f"--context={config.value['current-context']}"]
    finally:
        olmkit("sandbox", "down", env=env)


@pytest.mark.parametrize("arguments", ["doctor", "install widget -o json", "list"])
@pytest.mark.slow
def test_an_operators_namespace_is_not_passed_to_the_olm_commands(without_olm, arguments):
    done = olmkit(*arguments.split(), *without_olm, "-n", "default", expect=1)
    printed = done.stdout + done.stderr
    assert f"olmkit olm install {shlex.join(without_olm)}" in printed
    assert f"{without_olm[-1]} -n" not in printed


def test_olms_namespace_is_passed_to_the_olm_commands(without_olm):
    done = olmkit("olm", "status", *without_olm, "--olm-namespace", "olm2", expect=1)
    assert f"`olmkit olm install {shlex.join(without_olm)} -n olm2`" in done.stdout


def test_every_report_of_a_test_has_the_flags(without_olm, tmp_path):
    junit, summary = tmp_path / "junit.xml", tmp_path / "summary.md"
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": summary}
    flags = (*without_olm, "--junit", junit, "-o", "json")
    done = olmkit("test", EXAMPLE, *flags, expect=1, env=env)
    for report in (done.stdout, done.stderr, junit.read_text(), summary.read_text()):
        assert f"olmkit olm install {shlex.join(without_olm)}" in report
