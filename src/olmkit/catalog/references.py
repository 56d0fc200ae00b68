"""The images that a catalog's bundles name."""

from olmkit.catalog.model import Catalog, CatalogBundle
from olmkit.catalog.render.blobs import container_images, related_images


def images_of(bundle: CatalogBundle) -> list[str]:
    """The bundle's own image first, then those that its operator runs or lists as related.

    A catalog that was written by hand may have the latter only in the bundle's inline CSV.
    """
    related = list(bundle.document.value.get("relatedImages", ()))
    if csv := bundle.csv():
        related += related_images(csv, container_images(csv))
    names = (bundle.image, *(item.get("image", "") for item in related))
    return list(dict.fromkeys(filter(None, names)))


def catalog_images(catalog: Catalog) -> list[str]:
    """The images of all its bundles, sorted."""
    bundles = (it for package in catalog.packages.values() for it in package.bundles.values())
    return sorted({image for bundle in bundles for image in images_of(bundle)})
