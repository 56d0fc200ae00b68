"""`bundle validate` beside operator-sdk's, start-up included."""

import shutil

from benchmarks.harness import OLMKIT, MissingError, Row, median_seconds, run, shared

SDK = "operator-sdk"


def _need_sdk():
    if not shutil.which(SDK):
        raise MissingError(f"needs {SDK} on PATH")


def bench_validate_one_bundle():
    _need_sdk()
    by_size = sorted(shared("corpus").glob("*/*/manifests"), key=_bytes)
    bundles = {
        "Submariner": shared("submariner", "current", "0.11.0"),
        "the corpus's median bundle": by_size[len(by_size) // 2].parent,
        "the corpus's largest bundle": by_size[-1].parent,
    }
    for name, bundle in bundles.items():
        ours, theirs = (
            median_seconds(program, "bundle", "validate", bundle, expect=None)
            for program in (OLMKIT, SDK)
        )
        yield Row(f"bundle validate: {name}", ours, peer=SDK, peer_value=theirs)


def bench_validate_corpus():
    _need_sdk()
    bundles = [folder.parent for folder in sorted(shared("corpus").glob("*/*/manifests"))]
    ours = median_seconds(OLMKIT, "bundle", "validate", *bundles, expect=1, runs=3)
    theirs = sum(run(SDK, "bundle", "validate", path, expect=None).seconds for path in bundles)
    name = f"bundle validate: {len(bundles)} bundles"
    yield Row(name, ours, peer=f"a loop over {SDK}", peer_value=theirs)


def _bytes(folder):
    return sum(file.stat().st_size for file in folder.iterdir())
