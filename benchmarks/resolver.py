"""`olmkit resolve` on the large generated case."""

import json
import shutil
import tempfile
from pathlib import Path

from benchmarks.harness import OLMKIT, Row, median_seconds, run, shared


def bench_large_case():
    """The peer is `olm-resolver FILE`: any program that feeds the case to upstream's resolver."""
    source = shared("oracle", "resolver-large.jsonl")
    case = json.loads(source.read_text())
    with tempfile.TemporaryDirectory() as scratch:
        streams = {"objects": case["objects"], **case["catalogs"]}
        for name, items in streams.items():
            Path(scratch, f"{name}.json").write_text("\n".join(map(json.dumps, items)))
        catalogs = [f"--catalog={name}={name}.json" for name in case["catalogs"]]
        ours = median_seconds(OLMKIT, "resolve", *catalogs, "-f", "objects.json", cwd=scratch)
    peer = run("olm-resolver", source).seconds if shutil.which("olm-resolver") else None
    yield Row("`resolve`, large case", ours, "s", "upstream's resolver", peer)
