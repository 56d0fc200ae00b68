"""`--run`: the example's controller, and commands that misbehave."""

import asyncio
import shlex
import shutil
import socket
import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from grpclib.health.service import Health
from grpclib.server import Server

from olmkit import events
from olmkit.errors import OlmkitError
from olmkit.testing.local import probes
from olmkit.testing.local.container import cpu_seconds
from tests.builders import write_package
from tests.support import EXAMPLE
from tests.testing.reading import finding, outcome, result_of, step

CONTROLLER = shlex.join([sys.executable, str(EXAMPLE / "controller.py")])


def edited_example(tmp_path, *replacements):
    bundle = shutil.copytree(EXAMPLE / "0.2.0", tmp_path / "bundle")
    file = bundle / "manifests" / "greeter.clusterserviceversion.yaml"
    for old, new in replacements:
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
    return bundle


@pytest.mark.slow
def test_the_example_controller_has_every_permission_that_it_uses():
    result = result_of(EXAMPLE, "--run", CONTROLLER, "--run-for", "2s", "--skip", "upgrade")
    assert outcome(result, "run") == ("passed", [])
    assert result["ran"] == "greeter"


@pytest.mark.slow
def test_a_missing_rule_is_printed_and_the_real_webhook_answers(tmp_path):
    rude = (
        '{"apiVersion": "greeter.example.com/v1", "kind": "Greeting", "spec": {"name": "Nobody"}}'
    )
    bundle = edited_example(
        tmp_path, ("[create, patch]", "[patch]"), ("|-\n      [", f"|-\n      [{rude},")
    )
    result = result_of(bundle, "--run", CONTROLLER, "--skip", "upgrade", expect=1)
    assert outcome(result, "examples") == ("passed", [])
    assert outcome(result, "run") == ("failed", ["operator-forbidden", "example-rejected"])
    assert finding(result, "run", "operator-forbidden")["remedy"].endswith(
        'permissions:\n- apiGroups: [""]\n  resources: ["configmaps"]\n  verbs: ["create"]'
    )
    assert "it is rude to greet nobody" in finding(result, "run", "example-rejected")["evidence"][0]
    assert step(result, "uninstall")["status"] == "passed"


def test_a_crash_shows_the_end_of_the_log_with_no_credential(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0")
    script = (
        'echo "$OPERATOR_CONDITION_NAME ${AWS_PROFILE-hidden} $(ls -A ~ | grep -vc tool-versions)";'
        'echo "$PASSED $GIVEN"; grep -o "eyJ.*" "$KUBECONFIG"; exit 3'
    )
    env = {"AWS_PROFILE": "production", "PASSED": "open-sesame"}
    flags = "--env", "PASSED", "--env", "GIVEN=abracadabra", "--junit", tmp_path / "junit.xml"
    result = result_of(package, "--run", script, "--run-for", "1m", *flags, expect=1, env=env)
    assert outcome(result, "run") == ("failed", ["operator-crashed"])
    crash = finding(result, "run", "operator-crashed")
    assert crash["message"] == "the command exited with status 3"
    assert crash["evidence"] == ["widget.v1.0.0 hidden 0", "[redacted] [redacted]", "[redacted]"]
    assert "open-sesame" not in (tmp_path / "junit.xml").read_text()


@pytest.mark.slow
def test_a_command_that_does_nothing_fails(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0")
    result = result_of(package, "--run", "sleep 1", expect=1)
    assert outcome(result, "run") == ("failed", ["operator-crashed", "operator-idle"])


@pytest.mark.slow
def test_a_slow_start_is_awaited_and_a_failed_example_and_probe_are_reported(tmp_path):
    probe = "livenessProbe: {tcpSocket: {port: 9444}, periodSeconds: 2, failureThreshold: 2}"
    bundle = edited_example(tmp_path, ("readinessProbe:", f"{probe}\n{' ' * 20}readinessProbe:"))
    source = (EXAMPLE / "controller.py").read_text()
    fault = '    raise kopf.PermanentError("out of words")\n    message = '
    (tmp_path / "broken.py").write_text(source.replace("    message = ", fault))
    command = shlex.join([sys.executable, str(tmp_path / "broken.py")])
    flags = "--run-for", "2s", "--skip", "upgrade", "--ignore", "operator-unhealthy"
    result = result_of(bundle, "--run", f"sleep 2; {command}", *flags, expect=1)
    assert outcome(result, "run") == ("failed", ["example-not-reconciled", "operator-unhealthy"])
    assert "out of words" in finding(result, "run", "example-not-reconciled")["evidence"][-1]
    assert "port 9444" in finding(result, "run", "operator-unhealthy")["message"]


@pytest.mark.parametrize(
    ("startup", "liveness", "killed_by", "requests"),
    [
        (None, [500, 500], "liveness", 2),
        (None, [500, 200, 500, 302, 404, 200], "liveness", 5),
        ([500, 500], [200], "startup", 2),
        ([500, 200], [200, 500, 500], "liveness", 5),
    ],
)
async def test_probes_are_judged_as_a_kubelet_does(startup, liveness, killed_by, requests):
    answers = {"/startup": startup, "/liveness": liveness, "/moved": liveness}
    asked = []

    async def answer(request):
        asked.append(request.path)
        return web.Response(status=answers[request.path].pop(0), headers={"Location": "/moved"})

    async with RawTestServer(answer) as server:
        timing = {"periodSeconds": 0.01, "timeoutSeconds": 30, "failureThreshold": 2}
        container = {
            f"{purpose}Probe": timing
            | {"httpGet": {"scheme": "HTTP", "port": server.port, "path": f"/{purpose}"}}
            for purpose in ("startup", "liveness")
            if answers[f"/{purpose}"]
        }
        assert (await probes.until_restart(container)).startswith(f"the {killed_by} probe fails")
    assert len(asked) == requests


async def test_a_grpc_probe_asks_for_the_health_of_its_service():
    server = Server([Health()])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        await server.start(sock=listener)
        for service, complaint in (("", None), ("absent", "NOT_FOUND")):
            action = {"port": listener.getsockname()[1], "service": service}
            said = await probes.unhealthy({"livenessProbe": {"grpc": action, "timeoutSeconds": 30}})
            assert (said and said.split()[-1]) == complaint
        server.close()
        await server.wait_closed()


async def test_runs_take_turns_at_a_port_and_another_listener_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port, order = stranger.getsockname()[1], []

        async def use(name):
            async with probes.reserve_ports([port], events.Task(name)):
                order.append(name)
                await asyncio.sleep(0.05)
                order.append(name)

        await asyncio.gather(use("first"), use("second"))
        assert order == ["first", "first", "second", "second"]
        with pytest.raises(OlmkitError, match=f"needs port {port}"):
            await probes.require_free_ports([port])


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_cpu_time_of_a_command_includes_the_compilers_that_have_ended():
    compiler = shlex.join([sys.executable, "-c", "import time\nwhile time.process_time() < 0.2: 0"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(f"{compiler}; echo; read _", shell=True, process_group=0, **pipes) as sh:
        sh.stdout.readline()
        assert 0.15 < cpu_seconds(sh.pid) < 1
