"""The cost of starting olmkit at all."""

import sys

from benchmarks.harness import OLMKIT, Row, median_seconds


def bench_help():
    ours = median_seconds(OLMKIT, "--help", runs=21) * 1000
    bare = median_seconds(sys.executable, "-c", "pass", runs=21) * 1000
    yield Row("`--help`", ours, "ms", "bare Python", bare)
