"""The operator's Deployments: the API server accepts them, and they run the intended images."""

import re
from collections.abc import Iterator

from olmkit.lint.apiserver import deployment as server
from olmkit.lint.apiserver import names
from olmkit.lint.node import Node, as_findings, items_of, repeated
from olmkit.lint.rules.inputs import certificate_mounts
from olmkit.lint.subject import Findings, Rules, Subject, v0_only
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
def the_api_server_accepts_each_deployment(subject: Subject) -> Findings:
    for item in subject.deployments:
        errors = [
            *names.SUBDOMAIN.check(item.at("name")),
            *names.labels(item.at("label")),
            *server.validate(item.at("spec"), added_volumes=certificate_mounts(subject, item)),
        ]
        yield from as_findings("deployment-rejected", errors, "Correct the Deployment.")


@rule
@v0_only
def deployments_have_their_own_names(subject: Subject) -> Findings:
    for name in repeated(item.at("name") for item in subject.deployments):
        message = f"two Deployments are named {name.value}, so one overwrites the other"
        yield name.warning("csv-invalid", message, "Rename or remove one of them.")


@rule
@v0_only
def keyed_lists_repeat_nothing(subject: Subject) -> Findings:
    """A Deployment may have these duplicates, but the CSV's own schema rejects them."""
    for pod in subject.pods:
        containers = server.containers(pod)
        named = [pod.each("imagePullSecrets"), *(item.each("env") for item in containers)]
        lists = [[item.at("name") for item in items] for items in named]
        for item in containers:
            lists.append([names.with_protocol(it, "containerPort") for it in item.each("ports")])
        repeats = ((key, f"repeats {key.value}") for keys in lists for key in repeated(keys))
        yield from as_findings("csv-invalid", repeats, "Remove one of them.")


@rule
def some_deployment_has_replicas(subject: Subject) -> Findings:
    counts = [item.at("spec", "replicas") for item in subject.deployments]
    if counts and all(count.value == 0 for count in counts):
        message = "every Deployment has 0 replicas, so OLM reports success while nothing runs"
        yield counts[0].warning("deployment-scaled-to-zero", message, "Set replicas to 1.")


@rule
def images_are_references(subject: Subject) -> Findings:
    for image in subject.images:
        if is_reference(image.text()):
            continue
        message = f"{image.where} is {image.text()!r}, which is not an image reference"
        if "relatedImages" in image.path:
            yield image.error("related-image-invalid", message, _WRITE_A_REFERENCE)
        elif image.value:  # the API server takes any text, and only the kubelet objects
            yield image.error("image-invalid", message, _WRITE_A_REFERENCE)


@rule.grouped
def operand_images_are_references(subject: Subject) -> Findings:
    for variable in items_of(subject.containers, "env"):
        name, value = variable.text("name"), variable.text("value")
        is_image = name.startswith("RELATED_IMAGE_") and value and "$(" not in value
        if is_image and not is_reference(value.removeprefix("oci://")):
            message = f"{name} is {value!r}, which is not an image reference"
            yield variable.at("value").warning("image-invalid", message, _WRITE_A_REFERENCE)


@rule.grouped
def operand_images_are_mirrored(subject: Subject) -> Findings:
    """Mirroring copies `relatedImages` and the containers' images, and reads nothing else."""
    listed = [Reference.parse(it.value) for it in subject.images if is_reference(it.text())]
    mirrored = {(image.name, image.version) for image in listed}
    mirrored |= {(image.name, image.tag) for image in listed}
    for node, name, text in _operand_images(subject):
        image = Reference.parse(text)
        if (image.name, image.version) not in mirrored:
            message = f"{name} is {text}, which spec.relatedImages lacks, so mirrors will miss it"
            yield node.warning("related-image-missing", message, "Add it to spec.relatedImages.")


def _operand_images(subject: Subject) -> Iterator[tuple[Node, str, str]]:
    """The images that variables and flags name, each with its place and the name that holds it.

    Only a CSV that lists related images means to be mirrored. In any other, only the variables
    that exist for that purpose count.
    """
    settings = [
        (variable.at("value"), variable.text("name"), variable.text("value"))
        for variable in items_of(subject.containers, "env")
    ]
    for container in subject.containers:
        flag = ""
        for word in (*container.each("command"), *container.each("args")):
            name, equals, text = word.text().partition("=")
            settings.append((word, name, text) if equals else (word, flag, name))
            flag = name if name.startswith("-") and not equals else ""
    is_mirrored = bool(subject.csv.get("spec", "relatedImages"))
    for node, name, text in settings:
        # A name with no version is often a prefix, which the operator completes.
        is_whole = is_reference(text) and ":" in text.rpartition("/")[2]
        # Without a slash, it may as well be a host and a port.
        is_image = "/" in text and ("image" in name.lower() or "@sha256:" in text)
        if name and is_whole and (name.startswith("RELATED_IMAGE_") or (is_mirrored and is_image)):
            yield node, name, text


@rule.grouped
def images_are_published(subject: Subject) -> Findings:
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
def images_are_pulled(subject: Subject) -> Findings:
    for container in subject.containers:
        if (policy := container.at("imagePullPolicy")).value == "Never":
            name = container.text("name")
            message = f"container {name} starts only on nodes that already have its image"
            yield policy.warning("image-unpublished", message, "Use imagePullPolicy: IfNotPresent.")


@rule
def container_image_annotation_is_current(subject: Subject) -> Findings:
    """Only the last part of the name must match, since the image may be a mirror's copy."""
    node = subject.annotations.at("containerImage")
    if not is_reference(node.text()):
        return
    annotated = Reference.parse(node.value)
    texts = [container.text("image") for container in subject.containers]
    images = {text: Reference.parse(text) for text in texts if is_reference(text)}
    last = annotated.repository.split("/")[-1]
    same_name = {text: it for text, it in images.items() if it.repository.split("/")[-1] == last}
    if images and all(_differ(annotated, image) for image in same_name.values()):
        yield node.warning(
            "image-mismatch",
            f"the annotation containerImage is {node.value}, but the operator runs "
            f"{', '.join(same_name or images)}",
            "Update whichever of the two still names an earlier release.",
        )


def _differ(annotated: Reference, image: Reference) -> bool:
    if annotated.digest and image.digest:
        return annotated.digest != image.digest
    tag = image.tag or ("" if image.digest else "latest")
    return bool(annotated.tag and tag) and annotated.tag.lstrip("v") != tag.lstrip("v")
