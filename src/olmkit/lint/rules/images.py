"""The images that the CSV names."""

import re
from collections.abc import Iterator

from olmkit.findings import Finding
from olmkit.lint.node import grouped
from olmkit.lint.subject import Rules, Subject
from olmkit.oci.reference import DOCKER_HUB, Reference, is_reference

rule = Rules()

_WRITE_A_REFERENCE = "Write it as registry/name:tag or registry/name@sha256:digest."
# Names that project templates leave for a build to replace. Docker Hub has none of them.
_PLACEHOLDER = (
    r"library/((.+[-_])?(controller|manager|operator|image|img|placeholder)"
    r"|(replace|change)[-_]?me)"
)
_LOCAL_HOST = r"(localhost|127(\.\d+){3}|\[::1\]|ko\.local|kind\.local)(:\d+)?"


@rule
def images_are_references(subject: Subject) -> Iterator[Finding]:
    for image in subject.images:
        message = f"{image.where} is {image.text()!r}, which is not an image reference"
        if is_reference(image.text()):
            continue
        if "relatedImages" in image.path:
            yield image.error("related-image-invalid", message, _WRITE_A_REFERENCE)
        elif image.value:  # the API server takes any text, and only the kubelet objects
            yield image.error("image-invalid", message, _WRITE_A_REFERENCE)


@rule
def operand_images_are_references(subject: Subject) -> Iterator[Finding]:
    yield from grouped(
        variable.at("value").warning(
            "image-invalid",
            f"{variable.text('name')} is {value!r}, which is not an image reference",
            _WRITE_A_REFERENCE,
        )
        for container in subject.containers
        for variable in container.each("env")
        if variable.text("name").startswith("RELATED_IMAGE_") and (value := variable.text("value"))
        if "$(" not in value and not is_reference(value.removeprefix("oci://"))
    )


@rule
def images_are_published(subject: Subject) -> Iterator[Finding]:
    remedy = "Name the image that you published; with kustomize, run `kustomize edit set image`."
    yield from grouped(
        image.warning("image-unpublished", f"the image {image.value} {reason}", remedy)
        for image in subject.images
        if is_reference(image.text()) and (reason := _unpublished(Reference.parse(image.value)))
    )


def _unpublished(image: Reference) -> str:
    if image.host == DOCKER_HUB and re.fullmatch(_PLACEHOLDER, image.repository):
        return "is a placeholder, which runs only on the machine that built it"
    if re.fullmatch(_LOCAL_HOST, image.host):
        return "is in a local registry, which users' clusters cannot reach"
    return ""


@rule
def images_are_pulled(subject: Subject) -> Iterator[Finding]:
    yield from grouped(
        container.at("imagePullPolicy").warning(
            "image-unpublished",
            f"container {container.text('name')} has imagePullPolicy: Never, so it starts only on "
            "nodes that already hold its image",
            "Use IfNotPresent.",
        )
        for container in subject.containers
        if container.get("imagePullPolicy") == "Never"
    )


@rule
def the_announced_image_runs(subject: Subject) -> Iterator[Finding]:
    """A mirror of the image will do. Offline, a tag cannot be compared with a digest."""
    node = subject.annotations.at("containerImage")
    if not is_reference(node.text()):
        return
    announced = Reference.parse(node.value)
    texts = [container.text("image") for container in subject.containers]
    images = {text: Reference.parse(text) for text in texts if is_reference(text)}
    namesakes = {text: it for text, it in images.items() if _last_name(it) == _last_name(announced)}
    if images and all(_differ(announced, image) for image in namesakes.values()):
        yield node.warning(
            "image-mismatch",
            f"the annotation containerImage is {node.value}, but the operator runs "
            f"{', '.join(namesakes or images)}",
            "Correct whichever is left from an earlier release.",
        )


def _last_name(image: Reference) -> str:
    return image.repository.rpartition("/")[2]


def _differ(announced: Reference, image: Reference) -> bool:
    if announced.digest and image.digest:
        return announced.digest != image.digest
    tag = image.tag or ("" if image.digest else "latest")
    return bool(announced.tag and tag) and announced.tag.lstrip("v") != tag.lstrip("v")
