"""Publishing a bundle folder as an image."""

from olmkit.bundle.model import PACKAGE, Bundle
from olmkit.errors import InputError
from olmkit.oci import image as images
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Registries

_FOLDERS = ("manifests", "metadata", "tests")


async def push_bundle(
    bundle: Bundle, image: str, registry: RegistryOptions | None = None, *, overwrite: bool = False
) -> Reference:
    """Push the bundle, and return the image pinned by digest. The same files give the same one.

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
