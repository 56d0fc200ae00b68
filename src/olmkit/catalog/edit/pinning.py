"""Naming a catalog's images by digest, so that a tag that moves cannot change a release.

A bundle that has an image gets only that image pinned. OLM takes its manifests from the image, so
its pods would ask a mirror for tags that the catalog no longer lists. A bundle with no image is
installed from the catalog, so the images in its CSV are pinned.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from olmkit.bundle.generate.csv import images_by_tag, pin_images
from olmkit.bundle.load import load_csv
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import Release
from olmkit.catalog.render.blobs import RenderOptions
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.oci.options import RegistryOptions


@dataclass(slots=True)
class Pins:
    """The digests of images, with each tag looked up once."""

    registry: RegistryOptions
    digests: dict[str, str] = field(default_factory=dict)
    """For an image that is named by a tag, its reference by digest."""
    _failures: dict[str, OlmkitError] = field(default_factory=dict)
    _tags: dict[Path, tuple[str, list[str]]] = field(default_factory=dict)
    """For each bundle's folder, the bundle's own image and the images to pin."""

    def look_up(self, images: Iterable[str]) -> None:
        from olmkit.oci.lookup import resolve_tags

        known = {*self.digests, *self._failures}
        digests, failures = resolve_tags(
            (image for image in images if "@" not in image and image not in known), self.registry
        )
        self.digests |= digests
        self._failures |= failures

    def prepare(self, bundles: Iterable[Bundle | Release], options: RenderOptions) -> None:
        """Look up all that these bundles need."""
        for bundle in bundles:
            image = options.image_of(bundle)
            self._tags[bundle.path] = image, [image] if image else images_by_tag(_csv(bundle))
        self.look_up(image for _, images in self._tags.values() for image in images)

    def of(self, bundle: Bundle | Release) -> dict[str, str]:
        """The part of `digests` that one bundle needs."""
        images = self._tags[bundle.path][1]
        return {image: self.digests[image] for image in images if image in self.digests}

    def findings(self, bundles: Iterable[Bundle | Release]) -> list[Finding]:
        """Errors for the images of these bundles that have no known digest."""
        from olmkit.catalog.validate.images import Use, image_findings

        uses: list[Use] = []
        for bundle in bundles:
            own, images = self._tags[bundle.path]
            uses += (Use(image, bundle.name, image != own, str(bundle.path)) for image in images)
        return list(image_findings(uses, self._failures))


def pinned(bundle: Bundle, options: RenderOptions, digests: Mapping[str, str]) -> Bundle:
    """The bundle with its image by digest. If it gets no image, its CSV is changed in place."""
    if not (image := options.image_of(bundle)):
        pin_images(bundle.csv, digests)
    return replace(bundle, image=digests.get(image, image))


def with_digest(blob: Object, digests: Mapping[str, str]) -> Object:
    """A blob as it would be, had its own image been pinned when it was made."""
    image = blob.get("image")
    if not isinstance(image, str) or image not in digests:
        return blob
    pin = {"image": digests[image]}
    related = [it | pin if it.get("image") == image else it for it in blob.get("relatedImages", ())]
    return blob | pin | {"relatedImages": related}


def _csv(bundle: Bundle | Release) -> Object:
    if isinstance(bundle, Bundle):
        return bundle.csv
    csv: Object = load_csv(bundle.path if bundle.metadata else bundle.path / "manifests")[0].value
    return csv
