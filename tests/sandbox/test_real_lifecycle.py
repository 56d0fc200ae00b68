"""Starting and ending a sandbox with real pods, and refusing to where it cannot work."""

import asyncio
import errno
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from olmkit import sandbox
from olmkit.errors import InputError, OlmkitError
from olmkit.kube.client import connect
from olmkit.results import to_json
from olmkit.sandbox.binaries.lookup import find
from olmkit.sandbox.folders import remove_tree
from olmkit.sandbox.node import support
from tests.sandbox.helpers import eventually, pod, real_pods, servers_under, until
from tests.support import command, needs_program, olmkit, olmkit_json

REPOSITORY = Path(__file__).parents[2]


def descendants(pid):
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(OSError):
            for child in map(int, (thread / "children").read_text().split()):
                yield child
                yield from descendants(child)


def is_running(pid):
    with suppress(OSError):
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    return False


@pytest.mark.slow
async def test_sigkill_leaves_no_process_and_the_next_command_frees_the_disk(tmp_path, monkeypatch):
    state = tmp_path / ("a long home, with: signs " * 6)
    monkeypatch.setenv("OLMKIT_STATE_DIR", str(state))
    image = f"busybox={real_pods(tmp_path)['images']['busybox']}"
    up = "sandbox", "up", "--bare", "--pods", "real"
    box = olmkit_json(*up, "--image", image, env={"USERS_SECRET": "swordfish"})
    try:
        assert olmkit_json("sandbox", "list") == {"sandboxes": [box]}
        assert "real pods" in olmkit(*up[:3], expect=2).stderr
        assert "only when it starts" in olmkit(*up, "--image", image, expect=2).stderr

        async with connect(box["kubeconfig"]) as client:
            script = "mkdir -p /a/b; chmod 0 /a/b /a; setsid sleep 1d & touch /done; sleep inf"
            probe = {"readinessProbe": {"exec": {"command": ["ls", "/done"]}, "periodSeconds": 1}}
            stubborn = await client.create(pod("stubborn", "default", script, container=probe))
            await until(client, stubborn, lambda it: '"ready": true' in json.dumps(it["status"]))
        processes = list(filter(is_running, descendants(box["pid"])))
        commands = [Path(f"/proc/{pid}/cmdline").read_bytes() for pid in processes]
        assert b"sleep\x001d\x00" in commands
        [kubelet] = (
            pid for pid, it in zip(processes, commands, strict=True) if it[:7] == b"kubelet"
        )
        assert not Path(f"/proc/{kubelet}/root", *tmp_path.parts[1:]).exists()
        for pid in descendants(parent_of(parent_of(kubelet))):
            with suppress(ProcessLookupError, FileNotFoundError):
                assert b"swordfish" not in Path(f"/proc/{pid}/environ").read_bytes()
    finally:
        os.kill(box["pid"], signal.SIGKILL)

    eventually(lambda: not any(map(is_running, processes)))
    assert str(tmp_path) not in Path("/proc/self/mountinfo").read_text()
    eventually(lambda: not sandbox.running() and not list(state.glob("sandboxes/*/")))


@pytest.mark.slow
async def test_a_program_of_the_node_that_dies_is_named(tmp_path, state):
    async def outlive_it():
        others = set(descendants(os.getpid()))  # those of shared sandboxes
        async with sandbox.start(bare=True, **real_pods(tmp_path)):
            for pid in set(descendants(os.getpid())) - others:
                if is_running(pid) and Path(f"/proc/{pid}/cmdline").read_bytes()[:7] == b"coredns":
                    os.kill(pid, signal.SIGKILL)
            await asyncio.Future()

    with pytest.raises(OlmkitError, match="node exited") as failure:
        await outlive_it()
    assert "coredns was killed by signal 9" in failure.value.findings[0].evidence[0]
    assert servers_under(state) == {}
    assert list(state.glob("sandboxes/*/")) == []


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@pytest.mark.slow
@needs_program("unshare")
@pytest.mark.skipif(not os.access("/dev/net/tun", os.W_OK), reason="needs /dev/net/tun")
async def test_egress_reaches_the_outside_but_not_loopback(tmp_path, state):
    real_pods(tmp_path / "trial")
    await find(None, None, real_pods=True, egress=True)  # the new network has no way to download
    script = [sys.executable, "-m", "tests.sandbox.outside_world", tmp_path]
    reached = subprocess.check_output(["unshare", "-Urnm", *script], cwd=REPOSITORY, text=True)
    assert reached.split() == ["outside", "outside"]


@needs_program("unshare")
def test_a_limit_on_namespaces_is_named_before_any_download(tmp_path, state):
    real_pods(tmp_path)
    limited = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'  # of the new namespace only
    up = command("sandbox", "up", "--pods", "real")
    done = subprocess.run(
        ["unshare", "-Ur", "sh", "-c", limited, "-", *up],
        env=os.environ | {"OLMKIT_CACHE_DIR": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "sudo sysctl user.max_user_namespaces=" in done.stderr
    assert "kind create cluster" in done.stderr
    assert not (tmp_path / "cache").exists()


APPARMOR = {"kernel.apparmor_restrict_unprivileged_userns": "1"}


@pytest.mark.parametrize(
    ("complaint", "settings", "seccomp", "advice"),
    [
        ("Operation not permitted", APPARMOR, False, "apparmor_restrict_unprivileged_userns=0"),
        ("Operation not permitted", APPARMOR, True, "apparmor_restrict_unprivileged_userns=0"),
        ("unshare: no", {"kernel.unprivileged_userns_clone": "0"}, False, "userns_clone=1"),
        ("unshare: no", APPARMOR, True, "seccomp=unconfined"),
        ("mount proc: no", {}, False, "systempaths=unconfined"),
        ("mount overlay: no", {}, True, "OLMKIT_STATE_DIR"),
        ("unshare: no", {}, False, "the kernel refuses"),
    ],
)
def test_a_refusal_names_its_cause_and_its_fix(complaint, settings, seccomp, advice):
    [finding] = support.refusal(errno.EPERM, complaint, settings, seccomp).findings
    assert advice in str(to_json(finding))


def test_another_system_is_pointed_to_kind(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(OlmkitError, match="they need Linux") as refusal:
        sandbox.require_real_pods()
    assert "kind create cluster" in str(to_json(refusal.value.findings))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pods": "real", "k8s_version": "1.28"}, "Kubernetes 1.29 or later"),
        ({"pods": "true"}, "`simulated` or `real`"),
        ({"egress": True}, "--egress needs --pods real"),
        ({"images": {"app": "."}}, "--image needs --pods real"),
    ],
)
async def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        async with sandbox.start(**options):
            pass


def test_removing_what_a_pod_wrote_follows_no_link_and_minds_no_depth(tmp_path):
    kept, doomed = tmp_path / "kept", tmp_path / "host" / "doomed"
    (kept / "file").mkdir(parents=True)
    doomed.mkdir(parents=True)
    for link in doomed / "link", tmp_path / "host" / "link":
        link.symlink_to(kept)
    for _ in range(sys.getrecursionlimit() + 1):
        (tmp_path / "outer").mkdir()
        doomed.rename(tmp_path / "outer" / "inner")
        (tmp_path / "outer" / "inner").chmod(0)
        (tmp_path / "outer").rename(doomed)

    remove_tree(tmp_path, "/host/doomed")
    with pytest.raises(NotADirectoryError):
        remove_tree(tmp_path, "/host/link/file")
    assert [path.name for path in (tmp_path / "host").iterdir()] == ["link"]
    assert (kept / "file").exists()
