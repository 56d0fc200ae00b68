import os
import signal
import subprocess

import pytest

from olmkit.kube.client import connect
from tests.sandbox.helpers import eventually, servers_under
from tests.support import command, olmkit, olmkit_json


@pytest.fixture(autouse=True)
def _nothing_left_running(state):
    yield
    if servers_under(state):
        olmkit("sandbox", "down", "--name", "demo")


async def test_a_sandbox_outlives_up_and_ends_with_down(state):
    box = olmkit_json("sandbox", "up", "--name", "demo", "--bare")
    async with connect(box["kubeconfig"]) as client:
        assert await client.version() == box["kubernetes"]
    assert olmkit_json("sandbox", "list") == {"sandboxes": [box]}

    again = olmkit("sandbox", "up", "--name", "demo", "--bare")
    assert again.stdout == f"export KUBECONFIG={box['kubeconfig']}\n"
    different = olmkit("sandbox", "up", "--name", "demo", "--k8s-version", "1.17", expect=2)
    assert "olmkit sandbox down --name demo" in different.stderr
    assert "These are: demo." in olmkit("sandbox", "down").stdout

    assert olmkit_json("sandbox", "down", "--name", "demo")["stopped"]
    assert servers_under(state) == {}
    assert list(state.glob("sandboxes/*/")) == []


def test_killing_up_midway_leaves_nothing_running(state):
    with subprocess.Popen(command("sandbox", "up", "--name", "demo", "--bare")) as up:
        eventually(lambda: servers_under(state))
        up.kill()
    eventually(lambda: not servers_under(state) and not list(state.glob("sandboxes/*/")))


@pytest.mark.slow
def test_two_ups_share_one_sandbox_and_list_says_why_it_stopped(state):
    up = command("sandbox", "up", "--name", "demo", "--bare")
    racers = [subprocess.Popen(up, stdout=subprocess.PIPE) for _ in range(2)]
    assert len({racer.communicate()[0] for racer in racers}) == 1
    assert [racer.returncode for racer in racers] == [0, 0]

    os.kill(servers_under(state)["etcd"], signal.SIGKILL)
    eventually(lambda: "etcd was killed" in olmkit("sandbox", "list").stderr)
    olmkit("sandbox", "down", "--name", "demo")
    assert "etcd" not in olmkit("sandbox", "list").stderr


@pytest.mark.parametrize("name", ["../up", "", ".lock", "a b"])
def test_a_name_cannot_be_a_path(name):
    assert "cannot name a sandbox" in olmkit("sandbox", "down", "--name", name, expect=2).stderr


def test_a_full_disk_is_named_with_its_remedy(tmp_path):
    programs = {
        "etcd": "echo 'panic: no space left on device'; for n in 1 2 3 4; do echo go; done; exit 2",
        "kube-apiserver": '[ "$1" = --version ] && echo Kubernetes v1.34.0 || exec /bin/sleep 600',
        "kube-controller-manager": "",
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    answer = olmkit_json("sandbox", "up", "--name", "demo", "--binaries", tmp_path, expect=1)
    [finding] = answer["findings"]
    assert finding["message"] == "the sandbox's etcd exited with status 2"
    assert finding["evidence"] == ["panic: no space left on device"]
    assert "OLMKIT_STATE_DIR" in finding["remedy"]
