"""Pulling and pushing bundle images, which hold a bundle's folders at their root."""

from dataclasses import replace
from pathlib import Path

from olmkit.bundle.load import load_bundle
from olmkit.bundle.model import PACKAGE, Bundle
from olmkit.bundle.package import Package, load_package
from olmkit.errors import InputError
from olmkit.oci import image as images
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Registries

MAX_BUNDLE_BYTES = 256 << 20
_FOLDERS = ("manifests", "metadata", "tests")


async def unpack_bundle(registries: Registries, image: images.Image) -> Path:
    """Unpack the image's bundle into the cache, and return its folder."""
    only = ("manifests", "metadata")
    folder = await images.pull(registries, image, only=only, limit=MAX_BUNDLE_BYTES)
    if not (folder / "manifests").is_dir():
        raise InputError(f"{image.reference} is not a bundle image: it has no /manifests folder")
    return folder


async def pull_files(registries: Registries, reference: str) -> tuple[Path, dict[str, str]]:
    """A bundle image's folder in the cache, and its labels."""
    image = await images.inspect(registries, reference)
    return await unpack_bundle(registries, image), image.labels


async def pull_bundle(registries: Registries, reference: str) -> Bundle:
    folder, labels = await pull_files(registries, reference)
    return replace(load_bundle(folder), image=reference, labels=labels)


async def pull_package(registries: Registries, reference: str) -> Package:
    """The image's bundle as a package of one."""
    folder, labels = await pull_files(registries, reference)
    package = load_package(folder)
    release = replace(package.releases[0], image=reference, labels=labels)
    return replace(package, releases=(release,))


async def push_bundle(
    bundle: Bundle, image: str, registry: RegistryOptions | None = None, *, overwrite: bool = False
) -> Reference:
    """Push the bundle, and return its image pinned by digest, which depends only on the files.

    Catalogs name bundles by tag, so moving one changes a published release, and needs `overwrite`.
    Only `latest` moves freely, between the bundles of one package.
    """

    def objection(tagged: images.Image) -> str | None:
        if PACKAGE not in tagged.labels:
            return "an image that is not a bundle"
        if tagged.labels[PACKAGE] == bundle.package and tagged.reference.version == "latest":
            return None
        return f"a different bundle of {tagged.labels[PACKAGE]}"

    path, annotations = bundle.path, bundle.metadata.annotations
    if annotations is None:
        cause = "in the package-manifest format; convert it with `olmkit bundle generate`"
        raise InputError(cause, file=path)
    found = (file for folder in _FOLDERS for file in (path / folder).rglob("*") if file.is_file())
    contents = {file.relative_to(path).as_posix(): file for file in sorted(found)}
    # An editor's swap file or a .DS_Store would change the digest, and OLM ignores it.
    visible = {name: file for name, file in contents.items() if "/." not in name}
    async with Registries(registry or RegistryOptions()) as registries:
        return await images.push(
            registries,
            image,
            visible,
            labels=annotations.value,
            objection=None if overwrite else objection,
        )
