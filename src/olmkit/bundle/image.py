"""Bundle images: the same two folders, at the root of an image."""

from dataclasses import replace
from pathlib import Path

from olmkit.bundle.discover import load_package
from olmkit.bundle.load import load_bundle
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import Package
from olmkit.errors import InputError
from olmkit.oci import image as images
from olmkit.oci.registry import Registries

MAX_BUNDLE_BYTES = 256 << 20


async def unpack_bundle(registries: Registries, image: images.Image) -> Path:
    """The image's bundle, as a folder of the cache."""
    only = ("manifests", "metadata")
    folder = await images.pull(registries, image, only=only, limit=MAX_BUNDLE_BYTES)
    if not (folder / "manifests").is_dir():
        raise InputError(f"{image.reference} is not a bundle image: it has no /manifests folder")
    return folder


async def pull_bundle(registries: Registries, reference: str) -> Bundle:
    folder = await unpack_bundle(registries, await images.inspect(registries, reference))
    return replace(load_bundle(folder), image=reference)


async def pull_package(registries: Registries, reference: str) -> Package:
    """The image's bundle as a package of one."""
    folder = await unpack_bundle(registries, await images.inspect(registries, reference))
    package = load_package(folder)
    return replace(package, releases=(replace(package.releases[0], image=reference),))
