"""`run bundle` and `run bundle-upgrade` on real pods and upstream OLM, beside operator-sdk."""

import os
import secrets
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks.harness import OLMKIT, MissingError, Row, run
from tests import builders
from tests.operators.quay import SDK_FLAGS, quay_stand_in

RUNS = 3
COMMANDS = ("bundle", "bundle-upgrade")


def bench_run_bundle():
    if "OLMKIT_TEST_KUBECONFIG" not in os.environ or not shutil.which("kubectl"):
        raise MissingError("needs kubectl, and OLMKIT_TEST_KUBECONFIG to name a cluster with OLM")
    registry = os.environ.get("OLMKIT_TEST_REGISTRY", "registry.test:5000")
    with tempfile.TemporaryDirectory() as scratch:
        package = builders.write_package(
            Path(scratch, "bench"), "1.0.0", "1.1.0", group="bench.test"
        )
        folders = [package / "1.0.0", package / "1.1.0"]
        images = [f"{registry}/bench-bundle:{folder.name}" for folder in folders]
        for folder, image in zip(folders, images, strict=True):
            run(OLMKIT, "bundle", "push", folder, image, "--use-http")

        peer = [None, None]
        if shutil.which("operator-sdk"):
            with quay_stand_in(registry, Path(scratch)) as environment:
                peer = _medians("operator-sdk", images, scratch, SDK_FLAGS, environment)
        for source, references in (("a folder", folders), ("an image", images)):
            ours = _medians(OLMKIT, references, scratch, [], {})
            for command, seconds, theirs in zip(COMMANDS, ours, peer, strict=True):
                name = f"run {command} from {source}"
                yield Row(name, seconds, peer="operator-sdk", peer_value=theirs)


def _medians(*arguments):
    times = [_install_and_upgrade(*arguments) for _ in range(RUNS)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def _install_and_upgrade(tool, references, scratch, install_flags, settings):
    namespace = f"bench-{secrets.token_hex(3)}"
    environment = os.environ | settings | {"KUBECONFIG": os.environ["OLMKIT_TEST_KUBECONFIG"]}
    # Every pull is a first pull.
    options = {"cwd": scratch, "env": environment | {"OLMKIT_CACHE_DIR": f"{scratch}/{namespace}"}}
    flags = ["-n", namespace, "--use-http"]
    run("kubectl", "create", "namespace", namespace, **options)
    try:
        return [
            run(tool, "run", command, reference, *flags, *extra, **options).seconds
            for command, reference, extra in zip(
                COMMANDS, references, (install_flags, []), strict=True
            )
        ]
    finally:
        run(OLMKIT, "cleanup", "bench", "-n", namespace, "--delete-all", **options)
        run("kubectl", "delete", "namespace", namespace, **options)
