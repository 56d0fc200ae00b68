"""The control plane's start, and one whole `olmkit test`, beside an untuned API server."""

import asyncio
import ssl
import statistics
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.harness import OLMKIT, ROOT, Row, median_seconds, run
from olmkit.engine import pki
from olmkit.sandbox.binaries.lookup import find
from olmkit.sandbox.controlplane.servers import free_port

RUNS = 5


def bench_one_package():
    default, bare = default_apiserver_seconds(), bare_sandbox_seconds()
    test = median_seconds(OLMKIT, "test", ROOT / "examples" / "greeter", runs=RUNS)
    name = "`olmkit test`, one package with an upgrade"
    yield Row("`olmkit sandbox up --bare`", bare, peer="default kube-apiserver", peer_value=default)
    yield Row(name, test, peer="default kube-apiserver", peer_value=default)


def bare_sandbox_seconds():
    def once():
        try:
            return run(OLMKIT, "sandbox", "up", "--bare", "--name", "benchmark").seconds
        finally:
            run(OLMKIT, "sandbox", "down", "--name", "benchmark")

    return statistics.median(once() for _ in range(RUNS))


def default_apiserver_seconds():
    """From starting etcd and kube-apiserver together, with only the flags they need, to /readyz."""
    binaries = asyncio.run(find(None, None))
    return statistics.median(_time_to_ready(binaries) for _ in range(RUNS))


def _time_to_ready(binaries):
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port = free_port()
    etcd = [
        binaries.etcd,
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
    ]
    apiserver = [
        binaries.apiserver,
        f"--etcd-servers={store}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--cert-dir=.",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=key",
        "--service-account-signing-key-file=key",
    ]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Path(folder, "key").write_bytes(pki.key_pem(pki.new_key()))
        began, servers = time.perf_counter(), []
        for command in (etcd, apiserver):
            server = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            servers.append(stack.enter_context(server))
            stack.callback(server.kill)
        while not _is_ready(port):
            if any(server.poll() is not None for server in servers):
                raise RuntimeError("etcd or kube-apiserver ended before it was ready")
            time.sleep(0.04)
        return time.perf_counter() - began


def _is_ready(port):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # it signs its own certificate
    direct = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    url = f"https://127.0.0.1:{port}/readyz"
    with suppress(OSError), urllib.request.build_opener(*direct).open(url, timeout=5):
        return True
    return False
