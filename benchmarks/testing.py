"""`olmkit test` on a batch of real operators."""

import json
import statistics
import subprocess
import time

from benchmarks.harness import OLMKIT, ROOT, Row, run, shared


def bench_batch():
    began = time.perf_counter()
    command = [OLMKIT, "test", shared("corpus"), "-o", "json"]
    results = json.loads(subprocess.run(command, capture_output=True).stdout)["results"]
    seconds = time.perf_counter() - began
    name = f"`olmkit test`, each of {len(results)} OperatorHub packages in a batch"
    yield Row(name, seconds / len(results))


def bench_olm_v1():
    """Packages that pass under both OLMs. The two take turns, so that they share any noise."""
    packages = [shared("corpus", name) for name in ("apollo-operator", "telegraf-operator")]
    for package in (ROOT / "examples" / "greeter", *packages):
        seconds = {"v0": [], "v1": []}
        for _ in range(3):
            for olm, runs in seconds.items():
                runs.append(run(OLMKIT, "test", package, "--olm", olm).seconds)
        v0, v1 = map(statistics.median, seconds.values())
        yield Row(f"`olmkit test --olm v1` of {package.name}", v1, peer="`--olm v0`", peer_value=v0)
