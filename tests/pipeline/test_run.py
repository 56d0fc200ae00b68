"""`--run`: the example's controller, and commands that misbehave."""

import asyncio
import shlex
import shutil
import socket
import sys

import pytest

from olmkit import events
from olmkit.errors import OlmkitError
from olmkit.pipeline.local import ports
from tests.builders import write_package
from tests.pipeline.reading import finding, outcome, result_of, step
from tests.support import EXAMPLE

CONTROLLER = shlex.join([sys.executable, str(EXAMPLE / "controller.py")])


def edited_example(tmp_path, *replacements):
    bundle = shutil.copytree(EXAMPLE / "0.2.0", tmp_path / "bundle")
    file = bundle / "manifests" / "greeter.clusterserviceversion.yaml"
    for old, new in replacements:
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
    return bundle


def test_the_example_controller_has_every_permission_that_it_uses():
    result = result_of(EXAMPLE, "--run", CONTROLLER, "--run-for", "2s", "--skip", "upgrade")
    assert outcome(result, "run") == ("passed", [])
    assert result["ran"] == "greeter"


def test_a_missing_rule_is_printed_and_the_real_webhook_answers(tmp_path):
    rude = (
        '{"apiVersion": "greeter.example.com/v1", "kind": "Greeting", "spec": {"name": "Nobody"}}'
    )
    bundle = edited_example(
        tmp_path, ("[create, patch]", "[patch]"), ("|-\n      [", f"|-\n      [{rude},")
    )
    result = result_of(bundle, "--run", CONTROLLER, expect=1)
    assert outcome(result, "examples") == ("passed", [])
    assert outcome(result, "run") == ("failed", ["operator-forbidden", "example-rejected"])
    assert finding(result, "run", "operator-forbidden")["remedy"].endswith(
        'permissions:\n- apiGroups: [""]\n  resources: ["configmaps"]\n  verbs: ["create"]'
    )
    assert "it is rude to greet nobody" in finding(result, "run", "example-rejected")["evidence"][0]
    assert step(result, "uninstall")["status"] == "passed"


def test_a_crash_shows_the_end_of_the_log(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0")
    script = 'echo "$OPERATOR_CONDITION_NAME ${KUBERNETES_SERVICE_HOST-hidden}"; exit 3'
    env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    result = result_of(package, "--run", script, "--run-for", "1m", expect=1, env=env)
    crash = finding(result, "run", "operator-crashed")
    assert crash["message"] == "the command exited with status 3"
    assert crash["evidence"] == ["widget.v1.0.0 hidden"]


async def test_runs_take_turns_at_a_port_and_a_stranger_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port, order = stranger.getsockname()[1], []

        async def use(name):
            async with ports.turn_at([port], events.Task(name)):
                order.append(name)
                await asyncio.sleep(0.05)
                order.append(name)

        await asyncio.gather(use("first"), use("second"))
        assert order == ["first", "first", "second", "second"]
        with pytest.raises(OlmkitError, match=f"needs port {port}"):
            await ports.require_free([port])
