"""Containers as the real kubelet runs them, seen through kubectl. The pods all start at once."""

import asyncio
import hashlib
import json
import os
import pty
import random
import re
import signal
import socket
import subprocess
import termios
from collections import defaultdict

import pytest

from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.transport import Request
from tests import images
from tests.registry import running_registry
from tests.sandbox.helpers import eventually, until
from tests.support import needs_program

pytestmark = needs_program("kubectl")

NAMESPACE = "containers"
NOT_ROOT = {"runAsUser": 1000, "runAsGroup": 2000, "capabilities": {"drop": ["ALL"]}}


def container(name, script=None, **fields):
    command = {"command": ["sh", "-c", script]} if script else {}
    return {"name": name, "image": "busybox", **command, **fields}


def mounts(**paths):
    """Each path is `VOLUME` or `VOLUME/SUBPATH`, and is mounted at /KEYWORD."""
    parts = {key: value.partition("/") for key, value in paths.items()}
    return [{"mountPath": f"/{key}", "name": it[0], "subPath": it[2]} for key, it in parts.items()]


def pods(private, app_image):
    volumes = [
        {"name": "scratch", "emptyDir": {}},
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "locked", "configMap": {"name": "settings", "defaultMode": 0o400}},
        {"name": "key", "configMap": {"name": "settings", "defaultMode": 0o600}},
    ]
    seen = mounts(scratch="scratch", settings="settings", colour="settings/colour", locked="locked")
    host_paths = {"top": "/", "private": str(private), "proc": "/proc", "data": "/srv/data"}
    return {
        "app": {
            "hostname": "shop",
            "dnsConfig": {"searches": ["example.test"]},
            "securityContext": {"sysctls": [{"name": "kernel.shm_rmid_forced", "value": "1"}]},
            "volumes": volumes,
            "containers": [
                container("root", "httpd -f -p 81 -h /tmp", volumeMounts=seen),
                container("user", volumeMounts=seen, securityContext=NOT_ROOT),
                container(
                    "named",
                    image=app_image,
                    volumeMounts=mounts(key="key/colour"),
                    readinessProbe={"exec": {"command": ["true"]}},
                ),
                container(
                    "sealed",
                    image=app_image,
                    securityContext={
                        "readOnlyRootFilesystem": True,
                        "allowPrivilegeEscalation": False,
                        "seccompProfile": {"type": "RuntimeDefault"},
                    },
                ),
                container("network", securityContext={"capabilities": {"add": ["NET_ADMIN"]}}),
                container("database", image=app_image, securityContext={"runAsUser": 0}),
                container("echo", command=["cat"], stdin=True, stdinOnce=True),
            ],
        },
        "exits": {
            "containers": [
                container(
                    "fails", "echo out; printf err >&2; echo why >/dev/termination-log; exit 7"
                ),
                container("missing", command=["/manager"]),
            ]
        },
        "stops": {
            "terminationGracePeriodSeconds": 3,
            "containers": [
                container(
                    "polite", "trap 'exit 5' USR1; echo up; sleep inf & wait", image=app_image
                ),
                container("deaf"),
            ],
        },
        "shared": {
            "shareProcessNamespace": True,
            "containers": [
                container("one", "sleep 1001"),
                container("two", securityContext=NOT_ROOT),
                container("gone", "sleep 1002 &"),
            ],
        },
        "privileged": {
            **dict.fromkeys(["hostPID", "hostIPC", "hostNetwork"], True),
            "volumes": [
                {"name": it, "hostPath": {"path": path}} for it, path in host_paths.items()
            ],
            "containers": [
                container(
                    "main",
                    securityContext={"privileged": True},
                    volumeMounts=mounts(
                        host="top",
                        dev="top",
                        private="private",
                        data="data",
                        sub="top/srv/data",
                        run="top/run/olmkit",
                        tuning="proc/sys",
                    ),
                )
            ],
        },
    }


class Kubectl:
    def __init__(self, box):
        self.config = box.config
        self.command = ["kubectl", f"--kubeconfig={box.kubeconfig}", f"--namespace={NAMESPACE}"]

    def __call__(self, *arguments, check=True, **options):
        done = subprocess.run([*self.command, *arguments], capture_output=True, **options)
        assert not (check and done.returncode), done.stderr.decode()
        return done

    def sh(self, target, script):
        """The output of a script in `POD/CONTAINER`, with its errors."""
        pod, name = target.split("/")
        done = self("exec", pod, "-c", name, "--", "sh", "-c", f"({script}) 2>&1; true")
        return done.stdout.decode().strip()

    def until(self, pod, holds):
        """Wait until the states of the pod's containers, by name, pass `holds`; and return them."""

        def states(live):
            return {it["name"]: it["state"] for it in live["status"].get("containerStatuses", ())}

        async def wait():
            async with Client(self.config) as client:
                wanted = kinds.POD.new(pod, NAMESPACE)
                return states(await until(client, wanted, lambda live: holds(states(live))))

        return asyncio.run(wait())

    def exit_of(self, pod, name):
        return self.until(pod, lambda states: "terminated" in states[name])[name]["terminated"]


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    (folder / "diary").write_text("dear diary")
    return folder


@pytest.fixture(scope="module")
def kubectl(real_box, private, tmp_path_factory):
    kubectl = Kubectl(real_box)
    image = images.build(
        user="nobody", working_dir="/app", stop_signal="SIGUSR1", volumes={"/cache": {}}
    )
    owned = images.folder("cache", uid=65534)
    files = images.file("app/defaults", "a\n"), images.file("app/key", "k", 0o600)
    image.layers.append(images.tar(owned, images.folder("data"), images.file("bin/gosu"), *files))
    with running_registry(tmp_path_factory.mktemp("registry")) as registry:
        specs = pods(private, image.push(registry, "app:1"))
        objects = [
            {"kind": "Namespace", "metadata": {"name": NAMESPACE}},
            {"kind": "ServiceAccount", "metadata": {"name": "pods"}},
            {"kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"colour": "red"}},
        ]
        defaults = {
            "restartPolicy": "Never",
            "serviceAccountName": "pods",
            "terminationGracePeriodSeconds": 0,
        }
        for name, spec in specs.items():
            objects.append({"kind": "Pod", "metadata": {"name": name}, "spec": defaults | spec})
        documents = "".join(json.dumps({"apiVersion": "v1", **it}) for it in objects)
        kubectl("create", "-f-", input=documents.encode())
        for name in specs:
            kubectl.until(name, lambda states: states and "waiting" not in str(states))
    yield kubectl
    kubectl("delete", "namespace", NAMESPACE, "--wait=false")


@pytest.fixture(params=["websocket", "spdy"])
def streaming(request, kubectl, monkeypatch):
    """kubectl, which talks as it does today, and then as client-go's SPDY executor does."""
    for feature in "REMOTE_COMMAND", "PORT_FORWARD":
        monkeypatch.setenv(f"KUBECTL_{feature}_WEBSOCKETS", str(request.param == "websocket"))
    return kubectl


@pytest.mark.parametrize(
    ("target", "script", "expected"),
    [
        ("app/root", "hostname; cat /proc/sys/kernel/shm_rmid_forced", r"shop\n1"),
        (
            "app/root",
            "cat /etc/resolv.conf",
            r"search containers\.svc.* example.test\nnameserver .*",
        ),
        ("app/root", "touch /bin/new && chown 1000 /scratch && cat /locked/colour", "red"),
        ("app/root", "ip link add probe type bridge", ".*not permitted"),
        ("app/root", "su nobody -c 'id -u; sh -c \"id -g\"'; id -u", r"65534\n65534\n0"),
        ("app/root", "su nobody -c 'nsenter -S0 true'", ".*not permitted"),
        ("app/database", "su nobody -c 'stat -Lc %u /tmp'; stat -Lc %u /tmp", r"65534\n0"),
        ("app/network", "ip link add probe type bridge", ""),
        ("app/user", "id -u; id -g; grep CapEff /proc/self/status", r"1000\n2000\nCapEff:\s0+"),
        ("app/user", "cat /colour /settings/colour; touch /settings/x", "redred.*Read-only.*"),
        ("app/user", "cat /locked/colour", ".*Permission denied"),
        ("app/named", "cat /key", ".*Permission denied"),
        (
            "app/user",
            "touch /scratch/a /dev/shm/a && httpd -p 80 && ls /bin/new",
            "ls: .*No such.*",
        ),
        ("app/named", "id -un; pwd", "nobody\n/app"),
        ("app/named", "mkdir /new; touch /data/new; cat key", "(.*?Permission denied){3}"),
        ("app/named", "touch new; echo b >>defaults", "(.*?Read-only file system){2}"),
        ("app/named", "cp defaults /tmp && echo b >>/tmp/defaults && mv /tmp/defaults /cache", ""),
        ("app/sealed", "touch /cache/a /tmp/a", "touch: /tmp/a: Read-only file system"),
        ("app/sealed", "grep NoNew /proc/self/status; unshare -U true", r"\w+:\s1.*not permitted"),
        ("shared/two", "ps -o args | grep '^sleep 100[12]'", "sleep 1001"),
    ],
)
def test_what_a_container_meets(kubectl, target, script, expected):
    if target == "shared/two":
        kubectl.exit_of("shared", "gone")
    assert re.fullmatch(expected, output := kubectl.sh(target, script), re.DOTALL), output


def test_an_exec_probe_makes_the_pod_ready(kubectl):
    ready = '{.status.containerStatuses[?(@.name=="named")].ready}=true'
    kubectl("wait", "pod/app", f"--for=jsonpath={ready}", "--timeout=120s")


def test_an_exit_has_its_code_its_message_and_its_whole_log(kubectl):
    ended = kubectl.exit_of("exits", "fails")
    assert (ended["exitCode"], ended["reason"], ended["message"]) == (7, "Error", "why\n")
    assert sorted(kubectl("logs", "exits", "-c", "fails").stdout.split()) == [b"err", b"out"]


def test_a_start_error_names_its_cause(kubectl):
    ended = kubectl.exit_of("exits", "missing")
    assert (ended["exitCode"], ended["reason"]) == (128, "StartError")
    assert "`/manager` not found" in ended["message"]


def test_a_container_gets_its_stop_signal_and_is_killed_after_the_grace_period(kubectl):
    eventually(lambda: kubectl("logs", "stops", "-c", "polite").stdout)
    kubectl("patch", "pod", "stops", "-p", '{"metadata": {"finalizers": ["example.test/keep"]}}')
    kubectl("delete", "pod", "stops", "--wait=false")
    assert [kubectl.exit_of("stops", it)["exitCode"] for it in ("polite", "deaf")] == [5, 137]
    kubectl("patch", "pod", "stops", "-p", '{"metadata": {"finalizers": null}}')


def test_a_privileged_pod_sees_a_stand_in_for_the_host(kubectl, private):
    def sh(script):
        return kubectl.sh("privileged/main", script)

    assert sh("find /private /run /tuning -mindepth 1") == ""
    assert sh(f"cat /host{private}/diary /proc/*/root{private}/diary 2>/dev/null") == ""
    assert sh("echo kept >/data/a; touch /private/new; cat /sub/a /host/srv/data/a") == "kept\nkept"
    assert [it.name for it in private.iterdir()] == ["diary"]
    assert "kubelet" not in sh("ps")
    assert "permission denied" in sh("mount -t tmpfs none /tmp").lower()
    assert "not permitted" in sh("unshare -Urm true")  # which mounts, in its own namespaces
    for path in "/proc/sys", "/sys", "/dev/null":
        assert sh(f"grep ' {path} ' /proc/mounts").split()[3].startswith("ro,")


def test_exec_passes_input_both_outputs_and_the_exit_code(streaming):
    data = random.randbytes(3 << 20)
    script = "cat; echo done >&2; exit 42"
    done = streaming(
        "exec", "-i", "app", "-c", "user", "--", "sh", "-c", script, input=data, check=False
    )
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()
    assert (done.returncode, done.stderr[:5]) == (42, b"done\n")


def test_exec_names_a_command_that_is_missing(kubectl):
    done = kubectl("exec", "app", "-c", "root", "--", "bash", check=False)
    assert done.returncode
    assert b"`bash` not found" in done.stderr


def test_exec_has_a_terminal_that_follows_the_clients_size(streaming):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (31, 97))
    script = """
        for rows in 31 50; do
            until [ "$(stty size)" = "$rows 97" ]; do sleep 0.05; done; echo "$rows rows"
        done
        read code; exit $code
    """
    command = [*streaming.command, "exec", "-it", "app", "-c", "user", "--", "sh", "-c", script]
    with (
        subprocess.Popen(command, stdin=theirs, stdout=theirs) as client,
        os.fdopen(ours, "r+b", 0) as terminal,
    ):
        os.close(theirs)
        assert any(b"31 rows" in line for line in terminal)
        termios.tcsetwinsize(ours, (50, 97))
        client.send_signal(signal.SIGWINCH)
        assert any(b"50 rows" in line for line in terminal)
        terminal.write(b"3\n")
        assert client.wait() == 3


def test_debug_shows_the_processes_of_its_target(kubectl):
    kubectl("debug", "app", "--image=busybox", "--target=root", "-c", "debug", "--", "sleep", "inf")
    running = "--for=jsonpath={.status.ephemeralContainerStatuses[0].state.running}"
    kubectl("wait", "pod/app", running, "--timeout=120s")
    assert "httpd -f -p 81" in kubectl.sh("app/debug", "ps")


def test_cp_copies_in_and_out(kubectl, private, tmp_path):
    kubectl("cp", "-c", "user", private, "app:/tmp/copy")
    kubectl("cp", "-c", "user", "app:/tmp/copy", tmp_path / "back")
    assert (tmp_path / "back/diary").read_text() == "dear diary"


def test_attach_reaches_the_containers_own_process(kubectl):
    assert kubectl("attach", "-i", "app", "-c", "echo", input=b"hello\n").stdout == b"hello\n"
    assert kubectl.exit_of("app", "echo")["exitCode"] == 0


def test_port_forward_carries_connections_and_reports_a_closed_port(streaming):
    streaming.sh("app/root", "head -c 2000000 /dev/zero >/tmp/large")
    command = [*streaming.command, "port-forward", "app", "--address=127.0.0.1", ":81", ":82"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as forward:
        try:
            served, closed = (
                int(re.search(rb":(\d+) ", forward.stdout.readline())[1]) for _ in "12"
            )
            for _ in range(3):
                with socket.create_connection(("127.0.0.1", served)) as connection:
                    connection.sendall(b"GET /large HTTP/1.0\r\n\r\n")
                    assert connection.makefile("rb").read().count(0) == 2_000_000
            with socket.create_connection(("127.0.0.1", closed)):
                assert b"localhost:82 in the pod: connection refused" in forward.stderr.readline()
        finally:
            forward.kill()


async def test_a_websocket_that_reaches_the_runtime_untranslated(kubectl, client):
    """The clients for Python and Java speak version 4, which the API server passes through."""

    async def talk(action, query, message):
        request = Request("GET", client.path(kinds.POD, "app", NAMESPACE, action), query)
        async with await client.transport.websocket(request, "v4.channel.k8s.io") as websocket:
            await websocket.send_bytes(message)
            received = defaultdict(bytes)
            async for reply in websocket:
                received[reply.data[0]] += reply.data[1:]
            return received

    query = {"container": "root", "command": "sh", "stdin": "true", "stdout": "true"}
    streams = await talk("exec", query, b"\0echo hi | tee /tmp/small; exit\n")
    assert (streams[1], json.loads(streams[3])["status"]) == (b"hi\n", "Success")
    streams = await talk("portforward", {"ports": "81"}, b"\0GET /small HTTP/1.0\r\n\r\n")
    assert re.fullmatch(b"\x51\0HTTP/1.. 200 .*hi\n", streams[0], re.DOTALL)


def test_the_kubelet_gets_statistics(kubectl):
    path = "/api/v1/nodes/sandbox/proxy/stats/summary?only_cpu_and_memory=true"
    summary = json.loads(kubectl("get", f"--raw={path}").stdout)
    [app] = (
        it
        for it in summary["pods"]
        if it["podRef"]["name"] == "app" and it["podRef"]["namespace"] == NAMESPACE
    )
    assert all(it["memory"]["workingSetBytes"] > 0 for it in app["containers"])
