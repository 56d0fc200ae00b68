"""The images that a mirror needs, and what needs each of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from olmkit import events, tasks
from olmkit.bundle.image import unpack_bundle
from olmkit.bundle.load import load_csv
from olmkit.catalog.model import CatalogBundle
from olmkit.catalog.references import images_of
from olmkit.catalog.render.blobs import container_images, related_images
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.oci import image as images
from olmkit.oci.failures import NotFoundError
from olmkit.oci.registry import Registries

_LARGEST_BUNDLE_LAYER = 8 << 20
"""OLM unpacks a bundle into a ConfigMap of 1 MiB, so a far larger layer is a base image's."""


@dataclass(slots=True)
class Needs:
    users: dict[str, list[str]] = field(default_factory=dict)
    """For each image as it is written, the bundles and other things that name it."""
    unread: dict[str, Finding] = field(default_factory=dict)
    """By image, a finding for each bundle whose operator's images are unknown."""

    def add(self, user: str, names: Iterable[str]) -> None:
        for name in filter(None, names):
            if user not in (users := self.users.setdefault(name, [])):
                users.append(user)

    async def add_bundles(
        self,
        registries: Registries,
        bundles: Iterable[CatalogBundle],
        is_blocked: Callable[[str], bool],
    ) -> None:
        """A catalog need not list an operator's images, so each bundle's CSV is read too."""
        packed = []
        for bundle in bundles:
            self.add(bundle.name, images_of(bundle))
            if bundle.image and not is_blocked(bundle.image) and not bundle.csv():
                packed.append(bundle)
        if packed:
            with events.task(f"Reading {len(packed)} bundles"), events.listen(None):
                found = await tasks.gather(*(self._in_csv(registries, it) for it in packed))
            for bundle, names in zip(packed, found, strict=True):
                self.add(bundle.name, names)

    async def _in_csv(self, registries: Registries, bundle: CatalogBundle) -> list[str]:
        try:
            image = await images.inspect(registries, bundle.image)
            small = [layer for layer in image.layers if layer.size <= _LARGEST_BUNDLE_LAYER]
            folder = await unpack_bundle(registries, replace(image, layers=small))
            csv = load_csv(folder / "manifests")[0].value
        except OlmkitError as error:
            is_refused = any(it.id == "registry-access" for it in error.findings)
            if is_refused and not isinstance(error, NotFoundError):
                self.unread[bundle.image] = replace(
                    error.findings[0],
                    message=f"the CSV of {bundle.name} cannot be pulled, so its images are unknown",
                    evidence=[str(error), *error.findings[0].evidence],
                )
            elif len(images_of(bundle)) == 1:
                self.unread[bundle.image] = Finding(
                    "mirror-bundle-unreadable",
                    "warning",
                    f"the catalog lists no images for {bundle.name}, and its CSV cannot be read",
                    evidence=[str(error)],
                    fix="List its operator's images in the catalog, under relatedImages.",
                )
            return []
        return [item.get("image", "") for item in related_images(csv, container_images(csv))]
