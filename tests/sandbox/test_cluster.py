import asyncio
import json
import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from olmkit import files, sandbox
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.sandbox.background import in_thread
from olmkit.sandbox.controlplane import health, servers
from olmkit.sandbox.state import claim
from tests.sandbox.helpers import eventually, ready, servers_under, until, workload


def listening(pid):
    """The TCP addresses on which a process listens, in the kernel's notation."""
    sockets = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            sockets.add(str(descriptor.readlink()))
    tables = (Path(f"/proc/{pid}/net", name) for name in ("tcp", "tcp6"))
    rows = [
        row.split() for table in tables if table.exists() for row in table.read_text().splitlines()
    ]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def assert_only_the_api_server_listens(box):
    port = int(box.config.server.rpartition(":")[2])
    found = {name: listening(pid) for name, pid in servers_under(box.folder).items()}
    assert found == {
        "etcd": [],
        "kube-apiserver": [f"0100007F:{port:04X}"],
        "kube-controller-manager": [],
    }


async def test_it_is_the_version_that_it_says(bare_cluster, client):
    assert await client.version() == bare_cluster.kubernetes


def test_other_local_users_have_no_way_in(bare_cluster):
    assert_only_the_api_server_listens(bare_cluster)
    assert bare_cluster.folder.stat().st_mode & 0o777 == 0o700
    assert stat.S_IMODE(bare_cluster.kubeconfig.stat().st_mode) == 0o600


async def test_a_request_without_credentials_is_refused(bare_cluster):
    async with Client(replace(bare_cluster.config, user={})) as stranger:
        with pytest.raises(ApiError) as refusal:
            await stranger.version()
    assert refusal.value.status == 401


async def test_it_has_the_default_roles_and_priorities(client):
    await until(client, kinds.CLUSTER_ROLE.new("view"), lambda role: role["rules"])
    assert await client.get(kinds.ROLE, "extension-apiserver-authentication-reader", "kube-system")
    await client.request("GET", "/apis/scheduling.k8s.io/v1/priorityclasses/system-node-critical")


@pytest.mark.parametrize("server", ["etcd", pytest.param("kube-apiserver", marks=pytest.mark.slow)])
async def test_a_server_that_dies_stops_the_block_with_its_name(state, server):
    async def outlive_it():
        async with sandbox.start(bare=True, eager=True):
            os.kill(servers_under(state)[server], signal.SIGKILL)
            await asyncio.Future()

    with pytest.raises(OlmkitError, match=f"sandbox's {server} was killed by signal 9") as failure:
        await outlive_it()
    assert failure.value.findings[0].id == "sandbox-died"
    assert servers_under(state) == {}
    assert list(state.glob("sandboxes/*/")) == []


@pytest.mark.slow
async def test_a_taken_port_and_a_long_path_do_not_stop_it(tmp_path, monkeypatch):
    monkeypatch.setenv("OLMKIT_STATE_DIR", str(tmp_path / ("a long home, " * 15)))
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        ports = [servers.free_port(), squatter.getsockname()[1]]
        monkeypatch.setattr(servers, "free_port", ports.pop)
        async with sandbox.start(bare=True, eager=True) as box, Client(box.config) as client:
            assert await client.version() == box.kubernetes
    assert ports == []


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=lambda ending: ending.name)
def test_nothing_outlives_its_owner_and_the_next_run_clears_the_rest(state, ending):
    script = (
        "import time; from olmkit import sandbox; from olmkit.sandbox.background import in_thread\n"
        # A background job inherits an ignored SIGINT.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with in_thread(sandbox.start(bare=True)): time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as owner:
        eventually(lambda: "kube-apiserver" in servers_under(state))
        owner.send_signal(ending)
    eventually(lambda: not servers_under(state))
    assert len(list(state.glob("sandboxes/*/"))) == (ending == signal.SIGKILL)
    assert sandbox.running() == []
    assert list(state.glob("sandboxes/*/")) == []


def test_clearing_stale_state_spares_what_is_not_ours(state):
    files.write(state / "sandboxes" / "mine" / "notes.txt", "keep")
    (state / "sandboxes" / "killed-at-birth").mkdir()
    assert sandbox.running() == []
    assert [folder.name for folder in state.glob("sandboxes/*/")] == ["mine"]
    with pytest.raises(OlmkitError, match="is in the way"), in_thread(sandbox.start(name="mine")):
        pass
    assert (state / "sandboxes" / "mine" / "notes.txt").exists()


def test_a_record_from_before_real_pods_opens(state):
    record = {"format": 1, "name": "old", "kubernetes": "1.34.3", "bare": False, "pid": 1}
    with claim("old") as folder:
        files.write(folder / "sandbox.json", json.dumps(record))
        [box] = sandbox.running()
    assert (box.name, box.pods, box.egress, box.upstream_olm) == ("old", "simulated", False, None)


def test_a_failure_to_start_reaches_the_blocking_caller(state):
    with (
        pytest.raises(OlmkitError, match="not a Kubernetes version"),
        in_thread(sandbox.start("x")),
    ):
        pass


@pytest.mark.parametrize(
    "minor",
    ["1.17", *(pytest.param(f"1.{n}", marks=pytest.mark.slow) for n in (18, 20, 22, 25, 30, 33))],
)
@pytest.mark.slow
async def test_older_versions_run_workloads(minor):
    async with sandbox.start(minor, bare=True) as box, Client(box.config) as client:
        assert (await client.version()).startswith(f"{minor}.")
        await ready(client, workload(kinds.DEPLOYMENT, "web", "default"))
        assert_only_the_api_server_listens(box)


async def test_the_wait_for_a_default_account_has_a_deadline(bare_cluster, monkeypatch):
    async with Client(bare_cluster.config) as client:
        monkeypatch.setattr(health, "_START_SECONDS", 0.1)
        with pytest.raises(OlmkitError, match="did not create ServiceAccount default"):
            await health.until_usable(client, "never-created")
