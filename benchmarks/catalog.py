"""The catalog commands beside opm, on all of OperatorHub, and as their input grows."""

import asyncio
import json
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from grpclib.client import Channel

from benchmarks.harness import OLMKIT, Row, median_seconds, operatorhub, run, shared
from olmkit.cli.options import JOBS
from olmkit.registry_api.schema import METHODS
from tests.builders import catalog_blobs, write_package, write_yaml


def bench_beside_opm():
    folder = shared("catalogs", "openshift-v4.20")
    for words in (["validate"], ["render"], ["render", "-o", "yaml"]):
        ours = median_seconds(OLMKIT, "catalog", *words, folder)
        peer = median_seconds("opm", *words, folder) if shutil.which("opm") else None
        yield Row(f"`catalog {' '.join(words)}`, OpenShift 4.20", ours, "s", "opm", peer)
    ours = _until_served(OLMKIT, "catalog", "serve", folder, "--host", "127.0.0.1")
    quiet = ["--pprof-addr", "", "--termination-log", "/dev/null"]
    peer = _until_served("opm", "serve", folder, *quiet) if shutil.which("opm") else None
    yield Row("`catalog serve` answers, OpenShift 4.20", ours, "s", "opm", peer)


def bench_operatorhub():
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as report:
        build = ("catalog", "build", operatorhub(), "--output-dir", scratch, "-o", "json")
        build += ("--ignore", "bundle-invalid,bundle-too-large")  # a few of its bundles are broken
        usage = run(OLMKIT, *build, stdout=report)
        report.seek(0)
        bundles = sum(package["bundles"] for package in json.load(report)["packages"])
    name = f"`catalog build`, OperatorHub ({bundles} bundles)"
    yield Row(name, usage.seconds)
    # The figure is that of the largest process, so this bounds them all together.
    yield Row(f"{name}, memory", usage.megabytes * (JOBS + 1), "MB")


def bench_growth():
    """One package with ever more versions, as its graph is where a square could hide."""
    timings = {"validate": [], "build": []}
    for count in (300, 3000):
        with tempfile.TemporaryDirectory() as scratch:
            versions = [f"1.{minor}.0" for minor in range(10 * count)]
            blobs = write_yaml(Path(scratch, "catalog.yaml"), *catalog_blobs("widget", *versions))
            package = write_package(Path(scratch, "widget"), *versions[:count])
            build = ("build", package, "--output-dir", Path(scratch, "out"))
            timings["validate"].append(median_seconds(OLMKIT, "catalog", "validate", blobs, runs=3))
            timings["build"].append(median_seconds(OLMKIT, "catalog", *build, runs=3))
    for (name, (small, large)), size in zip(timings.items(), ("30,000", "3,000"), strict=True):
        yield Row(f"`catalog {name}`, {size} versions", large, "s", "a tenth", small)


def _until_served(*command):
    return statistics.median(asyncio.run(_first_answer(command)) for _ in range(5))


async def _first_answer(command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, "--port", str(port)], **quiet) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionError):
                    await _list_packages(port)
                    return time.perf_counter() - began
                await asyncio.sleep(0.01)
            raise subprocess.CalledProcessError(server.returncode, command)
        finally:
            server.terminate()


async def _list_packages(port):
    method = METHODS["ListPackages"]
    async with (
        Channel("127.0.0.1", port) as channel,
        channel.request(method.path, method.cardinality, method.request, method.reply) as stream,
    ):
        await stream.send_message(method.request(), end=True)
        return [package async for package in stream]
