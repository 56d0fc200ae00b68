"""`olmkit mirror` between two local registries, beside a loop over `skopeo copy --all`.

MIRROR_MEGABYTES sets the size of the 100 images together, which is 2,000 by default.
"""

import asyncio
import functools
import gzip
import os
import shutil
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import OLMKIT, MissingError, Row, median_seconds, run
from olmkit.bundle.image import push_bundle
from olmkit.bundle.load import load_bundle
from tests import builders, images
from tests.mirror import publisher
from tests.registry import running_registry

ROUNDS = 5
PACKAGES = 20
RELATED = 4
"""How many images each bundle names. Each has two platforms, and no layer is shared."""


def bench_beside_skopeo():
    if not shutil.which("docker-registry"):
        raise MissingError("needs docker-registry on PATH")
    megabytes = int(os.environ.get("MIRROR_MEGABYTES", "2000"))
    with _registry() as source, tempfile.TemporaryDirectory() as scratch:
        # A child's peak memory starts at its parent's, so the layers are made elsewhere.
        with ProcessPoolExecutor(1) as pool:
            catalog, names = pool.submit(_publish, source, Path(scratch), megabytes).result()
        # They take turns, since in a virtual machine the first to touch the memory pays for it.
        rounds = [(*_mirror(catalog), _skopeo_loop([catalog, *names])) for _ in range(ROUNDS)]
    firsts, seconds, peers = zip(*rounds, strict=True)
    first, second = statistics.median(it.seconds for it in firsts), statistics.median(seconds)
    peer = statistics.median(peers) if all(peers) else None
    title = f"`mirror`, {len(names)} images and {megabytes} MB"
    yield Row(title, first, "s", "a loop over `skopeo copy --all`", peer)
    yield Row(f"{title}, memory", max(it.megabytes for it in firsts), "MB")
    yield Row(f"{title}, again", second, "s", "a tenth of the first run", first / 10)


@contextmanager
def _registry():
    os.sync()  # so that no run waits for the writes of the one before
    with tempfile.TemporaryDirectory() as folder, running_registry(Path(folder)) as registry:
        yield registry


def _mirror(catalog):
    """The usage of a first run with an empty cache, and the time of a second."""
    with _registry() as target, tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": os.environ | {"OLMKIT_CACHE_DIR": f"{folder}/cache"}}
        mirror = OLMKIT, "mirror", catalog, f"{target.host}/mirror", "--use-http"
        return run(*mirror, **options), median_seconds(*mirror, runs=3, **options)


def _skopeo_loop(names):
    if not shutil.which("skopeo"):
        return None
    copy = "skopeo", "--insecure-policy", "copy", "--all"
    copy += "--src-tls-verify=false", "--dest-tls-verify=false"
    with _registry() as target:
        pairs = [(name, f"{target.host}/mirror/{name.partition('/')[2]}") for name in names]
        return sum(run(*copy, *(f"docker://{it}" for it in pair)).seconds for pair in pairs)


def _publish(registry, scratch, megabytes):
    """Half of the packages name their images by digest, and half by tag."""
    size = megabytes * 10**6 // (PACKAGES * RELATED * 2)
    stored = functools.partial(gzip.compress, compresslevel=0)
    blobs, names = [], []
    for number in range(PACKAGES):
        package, related = f"package{number}", []
        for part in range(RELATED):
            platforms = {
                f"linux/{it}": images.Image(
                    [images.tar(images.file("data", os.urandom(size)))], {}, it, stored
                )
                for it in ("amd64", "arm64")
            }
            name = images.push_index(registry, f"{package}/part{part}:1", platforms)
            related.append(f"{name[:-2]}@{publisher.digest(name)}" if number % 2 else name)
        folder = builders.write_bundle(scratch / package, builders.csv(package, image=related[0]))
        name = f"{registry.host}/{package}/bundle:1"
        pinned = asyncio.run(push_bundle(load_bundle(folder), name, publisher.PLAIN))
        *others, bundle = builders.catalog_blobs(package)
        bundle["image"] = str(pinned) if number % 2 else name
        blobs += [*others, bundle | {"relatedImages": [{"image": it} for it in related]}]
        names += [bundle["image"], *related]
    return publisher.push_catalog(registry, "catalog:1", blobs), names
