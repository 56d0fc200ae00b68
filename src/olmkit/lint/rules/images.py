"""The images that the CSV names."""

import re
from collections.abc import Iterator

from olmkit.findings import Finding
from olmkit.lint.node import items_of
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
        if is_reference(image.text()):
            continue
        message = f"{image.where} is {image.text()!r}, which is not an image reference"
        if "relatedImages" in image.path:
            yield image.error("related-image-invalid", message, _WRITE_A_REFERENCE)
        elif image.value:  # the API server takes any text, and only the kubelet objects
            yield image.error("image-invalid", message, _WRITE_A_REFERENCE)


@rule.grouped
def operand_images_are_references(subject: Subject) -> Iterator[Finding]:
    for variable in items_of(subject.containers, "env"):
        name, value = variable.text("name"), variable.text("value")
        is_image = name.startswith("RELATED_IMAGE_") and value and "$(" not in value
        if is_image and not is_reference(value.removeprefix("oci://")):
            message = f"{name} is {value!r}, which is not an image reference"
            yield variable.at("value").warning("image-invalid", message, _WRITE_A_REFERENCE)


@rule.grouped
def images_are_published(subject: Subject) -> Iterator[Finding]:
    remedy = "Name the image that you published; with kustomize, run `kustomize edit set image`."
    for node in (node for node in subject.images if is_reference(node.text())):
        image = Reference.parse(node.value)
        if image.host == DOCKER_HUB and re.fullmatch(_PLACEHOLDER, image.repository):
            reason = "is a placeholder, which runs only on the machine that built it"
        elif re.fullmatch(_LOCAL_HOST, image.host):
            reason = "is in a local registry, which users' clusters cannot reach"
        else:
            continue
        yield node.warning("image-unpublished", f"the image {node.value} {reason}", remedy)


@rule.grouped
def images_are_pulled(subject: Subject) -> Iterator[Finding]:
    for container in subject.containers:
        if (policy := container.at("imagePullPolicy")).value == "Never":
            name = container.text("name")
            message = f"container {name} starts only on nodes that already have its image"
            yield policy.warning("image-unpublished", message, "Use imagePullPolicy: IfNotPresent.")


@rule
def container_image_annotation_is_current(subject: Subject) -> Iterator[Finding]:
    """Only the last part of the name must match, since the image may be a mirror's copy."""
    node = subject.annotations.at("containerImage")
    if not is_reference(node.text()):
        return
    annotated = Reference.parse(node.value)
    texts = [container.text("image") for container in subject.containers]
    images = {text: Reference.parse(text) for text in texts if is_reference(text)}
    same_name = {text: it for text, it in images.items() if _last_name(it) == _last_name(annotated)}
    if images and all(_differ(annotated, image) for image in same_name.values()):
        yield node.warning(
            "image-mismatch",
            f"the annotation containerImage is {node.value}, but the operator runs "
            f"{', '.join(same_name or images)}",
            "Update whichever of the two still names an earlier release.",
        )


def _last_name(image: Reference) -> str:
    return image.repository.rpartition("/")[2]


def _differ(annotated: Reference, image: Reference) -> bool:
    if annotated.digest and image.digest:
        return annotated.digest != image.digest
    tag = image.tag or ("" if image.digest else "latest")
    return bool(annotated.tag and tag) and annotated.tag.lstrip("v") != tag.lstrip("v")
