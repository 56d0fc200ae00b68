"""The images that the CSV names."""

from collections.abc import Iterator

from olmkit.checks.subject import Rules, Subject
from olmkit.findings import Finding
from olmkit.oci.reference import is_reference

rule = Rules()


@rule
def images_are_references(subject: Subject) -> Iterator[Finding]:
    remedy = "Write it as registry/name:tag or registry/name@sha256:digest."
    for image in subject.images:
        message = f"{image.where} is {image.text()!r}, which is not an image reference"
        if is_reference(image.text()):
            continue
        if "relatedImages" in image.path:
            yield image.error("related-image-invalid", message, remedy)
        elif image.value:  # the API server takes any text, and only the kubelet objects
            yield image.warning("operator-pod-unready", message, remedy)
