"""Whether the images run on the platforms that the CSV claims. This suite asks registries."""

import asyncio
from collections.abc import Iterable, Iterator
from itertools import product

from olmkit import tasks
from olmkit.errors import OlmkitError
from olmkit.lint.node import Node
from olmkit.lint.rules.scheduling import ARCH, OS, REQUIRED_AFFINITY
from olmkit.lint.subject import Findings, Rules, Subject
from olmkit.oci import image as images
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import Registries

rule = Rules()

Platforms = set[str]
"""Each as `os/architecture`."""


@rule
def images_match_the_claimed_platforms(subject: Subject) -> Findings:
    nodes = {node.text(): node for node in reversed(subject.images) if node.value}
    answers = asyncio.run(_inspect(nodes, subject.options.registry or RegistryOptions()))
    offered = {name: answer for name, answer in answers.items() if isinstance(answer, set)}
    claimed = _combine(_labelled(subject, "os", "linux"), _labelled(subject, "arch", "amd64"))
    for name, node in nodes.items():
        if name not in offered:
            message = f"the image's platforms are unknown: {answers[name]}"
            yield node.warning("platform-mismatch", message, "Check its name and your credentials.")
        elif lacking := claimed - offered[name]:
            message = f"the CSV claims {_listed(lacking)}, which {name} is not built for"
            remedy = "Build the image for those platforms, or correct the CSV's labels."
            yield node.error("platform-mismatch", message, remedy)
    for manager, pod in _managers(subject):
        if (own := offered.get(manager.text())) is None:
            continue
        if unclaimed := own - claimed:
            extra = _listed(unclaimed)
            message = f"the operator also runs on {extra}, which the CSV does not claim"
            remedy = "Add labels such as `operatorframework.io/arch.arm64: supported`."
            yield manager.warning("platform-mismatch", message, remedy)
            if behind := [name for name, platforms in offered.items() if unclaimed - platforms]:
                message = f"the operator runs on {extra}, but not all its images do"
                remedy = "Build the other images for those platforms too."
                yield manager.warning("platform-mismatch", message, remedy, behind)
        if _scheduled_on(pod) != own:
            message = f"the pods' node affinity does not select exactly {_listed(own)}"
            remedy = "Require those values of kubernetes.io/os and kubernetes.io/arch."
            yield pod.at("affinity").warning("platform-mismatch", message, remedy)


async def _inspect(names: Iterable[str], options: RegistryOptions) -> dict[str, Platforms | str]:
    """Each image's platforms, or why they are unknown."""

    async def one(name: str) -> tuple[str, Platforms | str]:
        try:
            image = await images.inspect(registries, name)
        except OlmkitError as error:
            return name, str(error)
        return name, {"/".join(platform.split("/")[:2]) for platform in image.platforms}

    async with Registries(options) as registries:
        return dict(await tasks.gather(*map(one, names)))


def _managers(subject: Subject) -> Iterator[tuple[Node, Node]]:
    """The `image` field of each container that runs the operator, and its pod."""
    for pod in subject.pods:
        named = [item for item in pod.each("containers") if item.get("name") == "manager"]
        others = [item for item in pod.each("containers") if item.get("name") != "kube-rbac-proxy"]
        yield from ((container.at("image"), pod) for container in named or others)


def _labelled(subject: Subject, what: str, default: str) -> list[str]:
    prefix = f"operatorframework.io/{what}."
    labels = (n.key for n in subject.csv.each("metadata", "labels") if n.value == "supported")
    return [key.removeprefix(prefix) for key in labels if key.startswith(prefix)] or [default]


def _scheduled_on(pod: Node) -> Platforms:
    platforms = set()
    for term in pod.each(*REQUIRED_AFFINITY, "nodeSelectorTerms"):
        values = {
            item.text("key"): item.texts("values")
            for item in term.each("matchExpressions")
            if item.get("operator") == "In"
        }
        platforms |= _combine(values.get(OS, ()), values.get(ARCH, ()))
    return platforms


def _combine(systems: Iterable[str], architectures: Iterable[str]) -> Platforms:
    return set(map("/".join, product(systems, architectures)))


def _listed(platforms: Platforms) -> str:
    return ", ".join(sorted(platforms))
