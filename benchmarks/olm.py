"""Installing and removing OLM with real pods, beside operator-sdk."""

import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.harness import OLMKIT, MissingError, Row, run, shared
from olmkit.kube.config import load_config
from tests.faultproxy import FaultProxy

RELEASE = "v0.46.0"
EMBEDDED = "0.27.0"
RUNS = 3


class SameImage(FaultProxy):
    """Makes the release that operator-sdk embeds run the image that olmkit's runs.

    It also spells the version as operator-sdk must find it to uninstall with no download.
    """

    def rewrite(self, body):
        body = re.sub(rb"/olm@sha256:[0-9a-f]{64}", f"/olm:{RELEASE}".encode(), body)
        return body.replace(f'"v{EMBEDDED}"'.encode(), f'"{EMBEDDED}"'.encode())


def bench_lifecycle():
    kubeconfig = os.environ.get("OLMKIT_TEST_KUBECONFIG")
    if not kubeconfig or _state(kubeconfig) != "absent":
        raise MissingError("needs OLMKIT_TEST_KUBECONFIG to name a cluster without OLM")
    env = os.environ | {"KUBECONFIG": kubeconfig}
    install = (OLMKIT, "olm", "install", "--manifests", shared("olm-releases", RELEASE))
    uninstall = (OLMKIT, "olm", "uninstall")
    try:
        first, again, removal = _medians([install, install, uninstall], env)
        peer = _operator_sdk(kubeconfig) if shutil.which("operator-sdk") else (None, None)
    finally:
        run(*uninstall, env=env)
    yield Row("olm install", first, peer="operator-sdk", peer_value=peer[0])
    yield Row("olm install, on a healthy OLM", again)
    yield Row("olm uninstall", removal, peer="operator-sdk", peer_value=peer[1])


def _operator_sdk(kubeconfig):
    commands = [
        ("operator-sdk", "olm", verb, "--version", EMBEDDED) for verb in ("install", "uninstall")
    ]
    with SameImage(load_config(kubeconfig)) as proxy, tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"KUBECONFIG": str(proxy.write_kubeconfig(Path(folder)))}
        return _medians(commands, env)


def _medians(commands, env):
    rounds = [[run(*command, env=env).seconds for command in commands] for _ in range(RUNS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _state(kubeconfig):
    command = [OLMKIT, "olm", "status", "--kubeconfig", kubeconfig, "-o", "json"]
    return json.loads(subprocess.run(command, capture_output=True).stdout).get("state")
