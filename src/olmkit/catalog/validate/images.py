"""Whether the registries have the images that a catalog names."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from olmkit.catalog.model import Catalog, CatalogBundle
from olmkit.catalog.references import images_of
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, abridged
from olmkit.oci.failures import NotFoundError
from olmkit.oci.lookup import check_images
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference, is_reference


class Use(NamedTuple):
    """A place where a bundle names an image."""

    image: str
    bundle: str
    is_related: bool
    file: str
    line: int = 0

    @classmethod
    def of(cls, bundle: CatalogBundle, image: str) -> "Use":
        document, is_related = bundle.document, image != bundle.image
        listed = [item.get("image") for item in document.value.get("relatedImages", ())]
        path = ("relatedImages", listed.index(image)) if is_related and image in listed else ()
        return cls(image, bundle.name, is_related, document.file, document.line_of(*path, "image"))


def unpullable(catalog: Catalog, registry: RegistryOptions, *, related: bool) -> list[Finding]:
    """Errors for the bundle images, and with `related` the others, that are not known to exist."""
    bundles = (it for package in catalog.packages.values() for it in package.bundles.values())
    named = [(bundle, image) for bundle in bundles for image in _images(bundle, related)]
    failures = check_images((image for _, image in named), registry)
    uses = (Use.of(bundle, image) for bundle, image in named if image in failures)
    return list(image_findings(uses, failures))


def image_findings(uses: Iterable[Use], failures: Mapping[str, OlmkitError]) -> Iterator[Finding]:
    """One error for each missing image, and one for each registry that does not say."""
    missing: dict[str, list[Use]] = {}
    unknown: dict[tuple[str, str], list[Use]] = {}
    for use in (use for use in uses if use.image in failures):
        error = failures[use.image]
        if isinstance(error, NotFoundError) or not is_reference(use.image):
            missing.setdefault(use.image, []).append(use)
        else:
            remedy = error.findings[0].remedy if error.findings else ""
            unknown.setdefault((Reference.parse(use.image).host, remedy), []).append(use)
    yield from (_not_found(group, failures[image]) for image, group in missing.items())
    for (host, remedy), group in unknown.items():
        yield _not_checked(host, group, failures[group[0].image], remedy)


def _images(bundle: CatalogBundle, related: bool) -> list[str]:
    with suppress(InputError):  # validation reports an inline object that cannot be read
        if related:
            return images_of(bundle)
    return [bundle.image] if bundle.image else []


def _not_found(uses: list[Use], error: OlmkitError) -> Finding:
    first, names = uses[0], ", ".join(abridged(dict.fromkeys(use.bundle for use in uses)))
    what = f"{first.image}, {'a related' if first.is_related else 'the'} image of {names}"
    is_absent = isinstance(error, NotFoundError)
    return Finding(
        "image-not-found",
        "error",
        f"{what}, is not in its registry" if is_absent else f"{what}, cannot be pulled: {error}",
        fix="Push the image, or correct its name.",
        file=first.file or None,
        line=first.line or None,
    )


def _not_checked(host: str, uses: list[Use], error: OlmkitError, remedy: str) -> Finding:
    images = list({use.image: f"{use.image}, of {use.bundle}" for use in uses}.values())
    what = f"{len(images)} images" if images[1:] else images[0]
    evidence = [str(error), *(line for finding in error.findings for line in finding.evidence)]
    return Finding(
        "image-not-checked",
        "error",
        f"olmkit cannot tell whether {host} has {what}",
        evidence=[*evidence, *(abridged(images) if images[1:] else ())],
        fix=[remedy, "To go on without knowing, pass --ignore image-not-checked."],
        file=uses[0].file or None,
        line=uses[0].line or None,
    )
