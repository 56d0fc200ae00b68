"""Catalog images: finding the catalog in one, and pushing one that a CatalogSource can run."""

import asyncio
import os
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from olmkit import tasks
from olmkit.bundle import model
from olmkit.bundle.image import unpack_bundle
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog
from olmkit.catalog.render import write
from olmkit.errors import InputError
from olmkit.oci import image as images
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Registries

CONFIGS_LABEL = "operators.operatorframework.io.index.configs.v1"
DATABASE_LABEL = "operators.operatorframework.io.index.database.v1"
_OPM_IMAGE = (
    "quay.io/operator-framework/opm"
    "@sha256:b32d3891616662620da08d7f0ec42c2e69fa2de43427dc975d35b12f7a969a0f"
)
"""The multi-platform index of opm v1.74.0. It has no tag: podman refuses one beside a digest."""


def opm_image() -> str:
    """The image that serves catalogs, unless a command names another."""
    return os.environ.get("OLMKIT_OPM_IMAGE") or _OPM_IMAGE


async def pull_content(registries: Registries, reference: str) -> Path:
    """What the image's labels point at, in the cache: a catalog, a SQLite index or a bundle."""
    image = await images.inspect(registries, reference)
    where = image.labels.get(DATABASE_LABEL) or image.labels.get(CONFIGS_LABEL)
    if where is None and model.PACKAGE in image.labels:
        return await unpack_bundle(registries, image)
    if where is None:
        raise InputError(
            f"{reference} is neither a catalog nor a bundle: "
            f"it has no label {CONFIGS_LABEL} or {model.PACKAGE}"
        )
    inside = posixpath.normpath(f"/{where}").lstrip("/")
    path = await images.pull(registries, image, only=[inside] if inside else ()) / inside
    if not path.exists():
        raise InputError(f"{reference} has no /{inside}, where its label says its catalog is")
    return path


def pull_all(references: Sequence[str], options: RegistryOptions | None) -> dict[str, Path]:
    async def pull() -> list[Path]:
        async with Registries(options) as registries:
            jobs = (pull_content(registries, reference) for reference in references)
            return await tasks.gather(*jobs, limit=8)

    return dict(zip(references, asyncio.run(pull()), strict=True))


async def push_catalog(
    catalog: Catalog,
    registry: RegistryOptions,
    image: str,
    *,
    base: str | None,
    labels: Mapping[str, str],
    overwrite: bool,
) -> Reference:
    """Push a valid catalog as /configs on a base that has opm, or on `scratch`.

    A catalog's tag is meant to move, so only an image that is no catalog needs `overwrite`.
    """

    def objection(tagged: images.Image) -> str | None:
        is_catalog = tagged.labels.keys() & {CONFIGS_LABEL, DATABASE_LABEL}
        return None if is_catalog else "an image that is not a catalog"

    Reference.parse(image)
    base = base or opm_image()
    async with Registries(registry) as registries:
        start = None if base == "scratch" else await images.inspect(registries, base)
        if start and DATABASE_LABEL in start.labels:
            raise InputError(f"{base} holds a SQLite index, which would hide the new catalog")
        # The whiteout hides the catalog of a base that has one.
        contents = {"configs/.wh..wh..opq": b""} if start and CONFIGS_LABEL in start.labels else {}
        # A cache would have to come from the base's own opm, so the pod builds one as it starts.
        command = {"Entrypoint": ["/bin/opm"], "Cmd": ["serve", "/configs"]}
        return await images.push(
            registries,
            image,
            contents | catalog_files(catalog),
            labels={**labels, CONFIGS_LABEL: "/configs"},
            base=start,
            settings=command if start else None,
            objection=None if overwrite else objection,
        )


def catalog_files(catalog: Catalog, root: str = "configs") -> dict[str, bytes]:
    """JSON, which opm loads faster than YAML, in a file for each package."""
    parts: dict[str, list[bytes]] = {}
    for blob in sorted(catalog.blobs, key=write.position):
        package = schemas.package_of(blob)
        folder = f"{root}/{package}" if package in catalog.packages else root
        parts.setdefault(f"{folder}/catalog.json", []).append(write.encode(blob, "json"))
    return {name: b"".join(encoded) for name, encoded in parts.items()}
