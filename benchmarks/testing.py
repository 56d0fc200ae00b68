"""`olmkit test` on a batch of real operators."""

import json
import subprocess
import time

from benchmarks.harness import OLMKIT, Row, shared


def bench_batch():
    began = time.perf_counter()
    command = [OLMKIT, "test", shared("corpus"), "-o", "json"]
    results = json.loads(subprocess.run(command, capture_output=True).stdout)["results"]
    seconds = time.perf_counter() - began
    name = f"`olmkit test`, each of {len(results)} OperatorHub packages in a batch"
    yield Row(name, seconds / len(results))
