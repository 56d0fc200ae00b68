"""`bundle validate` beside operator-sdk's, start-up included."""

import shutil

from benchmarks.harness import OLMKIT, Row, median_seconds, run, shared

SDK = "operator-sdk"


def bench_validate_one_bundle():
    by_size = sorted(shared("corpus").glob("*/*/manifests"), key=_bytes)
    bundles = {
        "Submariner": shared("submariner", "current", "0.11.0"),
        "the corpus's median bundle": by_size[len(by_size) // 2].parent,
        "the corpus's largest bundle": by_size[-1].parent,
    }
    for name, bundle in bundles.items():
        command = "bundle", "validate", bundle
        ours = median_seconds(OLMKIT, *command, expect=None)
        theirs = median_seconds(SDK, *command, expect=None) if shutil.which(SDK) else None
        yield Row(f"bundle validate: {name}", ours, peer=SDK, peer_value=theirs)


def bench_validate_corpus():
    bundles = [folder.parent for folder in sorted(shared("corpus").glob("*/*/manifests"))]
    ours = median_seconds(OLMKIT, "bundle", "validate", *bundles, expect=1, runs=3)
    loop = (run(SDK, "bundle", "validate", path, expect=None).seconds for path in bundles)
    theirs = sum(loop) if shutil.which(SDK) else None
    name = f"bundle validate: {len(bundles)} bundles"
    yield Row(name, ours, peer=f"a loop over {SDK}", peer_value=theirs)


def _bytes(folder):
    return sum(file.stat().st_size for file in folder.iterdir())
