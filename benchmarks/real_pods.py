"""The example with real pods: beside its simulated run, and beside operator-sdk on a cluster.

The peer's cluster has a network of its own, so its part runs there as `python -m` of this module.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import OLMKIT, ROOT, MissingError, Row, median_seconds, run
from benchmarks.olm import EMBEDDED, RELEASE, SameImage
from olmkit import OlmkitError, sandbox
from olmkit.kube.config import load_config
from tests.operators.quay import quay_stand_in

RUNS = 3
EXAMPLE = ROOT / "examples" / "greeter"
IMAGE = "registry.example.com/greeter"
CLUSTER = "olmkit-benchmark"
REGISTRY = "registry.test:5000"
DECOMPRESSION_IMAGE = "registry.access.redhat.com/ubi9/ubi:9.4"
OLM_PROGRAMS = ("olm", "catalog", "package-server", "cpb", "copy-content")
PEERS = ("real-cluster", "operator-sdk", "opm", "skopeo", "kubectl", "busybox", *OLM_PROGRAMS)


def bench_example():
    _require_real_pods()
    with tempfile.TemporaryDirectory() as scratch:
        layout = Path(scratch, "greeter-image")
        run(sys.executable, EXAMPLE / "build_image.py", layout)
        real = OLMKIT, "test", EXAMPLE, "--pods", "real", "--image", f"{IMAGE}={layout}"
        run(*real)  # it fills the cache
        seconds = median_seconds(*real, runs=RUNS)
        simulated = median_seconds(OLMKIT, "test", EXAMPLE, runs=RUNS)
        name = "`olmkit test --pods real`, the example with its upgrade"
        yield Row(name, seconds, peer="with simulated pods", peer_value=simulated)
        if missing := [program for program in PEERS if not shutil.which(program)]:
            raise MissingError(f"its peer needs {', '.join(missing)} on PATH")
        peer = "`real-cluster up`, and operator-sdk's install, run, upgrade and cleanup"
        yield Row(name, seconds, peer=peer, peer_value=_peer_seconds(layout))


def bench_idle_memory():
    _require_real_pods()
    command = [OLMKIT, "sandbox", "up", "--pods", "real", "--name", "benchmark", "-o", "json"]
    try:
        pid = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["pid"]
        time.sleep(30)
        megabytes = statistics.median(_megabytes(pid) for _ in range(RUNS))
    finally:
        run(OLMKIT, "sandbox", "down", "--name", "benchmark")
    yield Row("a sandbox with real pods, idle for 30 s", megabytes, "MB")


def _require_real_pods():
    try:
        sandbox.require_real_pods()
    except OlmkitError as error:
        raise MissingError(str(error)) from None


def _megabytes(pid):
    """The proportional set size of a process and its descendants, which counts each page once."""
    sizes = Path(f"/proc/{pid}/smaps_rollup").read_text().split()
    own = int(sizes[sizes.index("Pss:") + 1]) / 1000 if sizes else 0
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return own + sum(_megabytes(child) for it in lists for child in it.read_text().split())


def _peer_seconds(layout):
    """Building and pushing the images is left out, as it is for olmkit."""
    options = {"env": os.environ | {"CLUSTER_NAME": CLUSTER}, "cwd": ROOT}
    olm, opm = layout.with_name("olm"), layout.with_name("opm")
    _write_root(olm, OLM_PROGRAMS)
    _write_root(opm, ["opm"])
    try:
        up = run("real-cluster", "up", **options).seconds
        # bundle-upgrade has no flag for that image, so the node must look for it locally too.
        mirrors = Path("/var/tmp", CLUSTER, "certs.d")
        shutil.copytree(mirrors / "quay.io", mirrors / DECOMPRESSION_IMAGE.partition("/")[0])
        for image in (
            (olm, f"quay.io/operator-framework/olm:{RELEASE}", "/bin/olm"),
            (opm, "quay.io/operator-framework/opm:latest", "/bin/opm"),
            (opm, DECOMPRESSION_IMAGE, "/bin/sh"),
            (opm, "quay.io/operatorhubio/catalog:latest", "/bin/opm", "serve", "/configs"),
        ):
            run("real-cluster", "image", *image, **options)
        inside = ["real-cluster", "exec", sys.executable, "-m", __name__, layout]
        return up + float(subprocess.check_output(inside, **options))
    finally:
        run("real-cluster", "down", **options)


def _write_root(folder, programs):
    """The files of an image with busybox and these programs from PATH."""
    (folder / "bin").mkdir(parents=True)
    (folder / "tmp").mkdir()
    (folder / "tmp").chmod(0o1777)
    (folder / "configs").mkdir()
    for program in ("busybox", *programs):
        shutil.copy(shutil.which(program), folder / "bin")
    for applet in set(subprocess.check_output(["busybox", "--list"], text=True).split()):
        if applet != "busybox":
            (folder / "bin" / applet).symlink_to("busybox")
    (folder / "bin/grpc_health_probe").write_text("#!/bin/sh\nnetstat -ltn | grep -q :50051\n")
    (folder / "bin/grpc_health_probe").chmod(0o755)


def _push_example(layout):
    """Push the example's images, and return the names of its bundles'."""
    scratch, bundles = layout.parent, []
    for version in ("0.1.0", "0.2.0"):
        target = f"docker://{REGISTRY}/greeter:{version}"
        run("skopeo", "copy", "--dest-tls-verify=false", f"oci:{layout}", target)
        folder = shutil.copytree(EXAMPLE / version, scratch / version)
        for csv in folder.glob("manifests/*version.yaml"):
            csv.write_text(csv.read_text().replace(IMAGE, f"{REGISTRY}/greeter"))
        bundles.append(f"{REGISTRY}/greeter-bundle:{version}")
        run(OLMKIT, "bundle", "push", folder, bundles[-1], "--use-http")
    return bundles


def _operator_sdk_seconds(layout):
    (old, new), scratch = _push_example(layout), layout.parent

    def sdk(*arguments, **variables):
        options = {"cwd": scratch, "env": os.environ | variables, "stderr": None}
        return run("operator-sdk", *arguments, "--timeout=5m", **options).seconds

    with SameImage(load_config(os.environ["KUBECONFIG"])) as proxy:
        kubeconfig = str(proxy.write_kubeconfig(scratch))
        seconds = sdk("olm", "install", "--version", EMBEDDED, KUBECONFIG=kubeconfig)
    # OLM does not retry a Subscription that it met before this catalog was up. The wait is untimed.
    ready = "--for=jsonpath={.status.connectionState.lastObservedState}=READY"
    run("kubectl", "wait", "-n", "olm", "catalogsource", "--all", ready, "--timeout=2m")
    with quay_stand_in(REGISTRY, scratch) as variables:
        seconds += sdk("run", "bundle", old, "--use-http", **variables)
        seconds += sdk("run", "bundle-upgrade", new, "--use-http", **variables)
    return seconds + sdk("cleanup", "greeter")


if __name__ == "__main__":
    print(_operator_sdk_seconds(Path(sys.argv[1])))
