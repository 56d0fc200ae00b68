"""The CSV's images: the related ones, and pinning them all by digest."""

import re
from collections.abc import Iterable, Iterator, Mapping

from olmkit.api import csv as csvs
from olmkit.objects import Object, annotations_of
from olmkit.oci.options import RegistryOptions

_PREFIX = "RELATED_IMAGE_"


def add_related_images(csv: Object) -> None:
    """List the images of `RELATED_IMAGE_*` variables, after those that the base lists."""
    named = (
        (variable["name"].removeprefix(_PREFIX).lower().replace("_", "-"), variable["value"])
        for variable in _variables(csv)
    )
    _relate(csv, named, supersede=True)


def update_container_image(csv: Object, *, is_new_release: bool) -> None:
    """Make the `containerImage` annotation, which consoles show, name an image that is run."""
    annotations = annotations_of(csv)
    shown = annotations.get("containerImage")
    run = list(dict.fromkeys(filter(None, (item.get("image") for item in _containers(csv)))))
    if not shown or not run or shown in run:
        return
    related = [image for image in run if _repository(image) == _repository(shown)]
    if related or (is_new_release and len(run) == 1):
        annotations["containerImage"] = (related or run)[0]
    elif is_new_release:
        del annotations["containerImage"]


def _repository(image: str) -> str:
    return re.sub(r"(:[^:/@]+)?(@.*)?$", "", image, count=1)


def pin_images(csv: Object, registry: RegistryOptions) -> None:
    """Replace every tag by its digest, and list the containers' images too, for mirroring."""
    import asyncio

    _relate(csv, ((c.get("name", ""), c["image"]) for c in _containers(csv) if c.get("image")))
    places = [(item, "image") for item in _containers(csv) + csv["spec"].get("relatedImages", [])]
    places += [(variable, "value") for variable in _variables(csv)]
    places.append((annotations_of(csv), "containerImage"))
    tagged = [(holder, key) for holder, key in places if "@" not in (holder.get(key) or "@")]
    pinned = asyncio.run(_pinned({holder[key] for holder, key in tagged}, registry))
    for holder, key in tagged:
        holder[key] = pinned.get(holder[key], holder[key])


async def _pinned(images: Iterable[str], options: RegistryOptions) -> Mapping[str, str]:
    from olmkit import tasks
    from olmkit.oci.reference import Reference
    from olmkit.oci.registry import Registries

    async def pin(image: str) -> tuple[str, str]:
        reference = Reference.parse(image)
        _, digest = await registries.manifest(reference)
        return image, str(reference.pinned(digest))

    async with Registries(options) as registries:
        return dict(await tasks.gather(*map(pin, sorted(images))))


def _relate(csv: Object, images: Iterable[tuple[str, str]], *, supersede: bool = False) -> None:
    """Add the images that are not listed. With `supersede`, they update entries of their name."""
    related = csv["spec"].get("relatedImages", [])
    wanted = list(images)
    if supersede:
        names, current = {name for name, _ in wanted}, {image for _, image in wanted}
        related = [i for i in related if i.get("name") not in names or i.get("image") in current]
    for name, image in wanted:
        if all(item.get("image") != image for item in related):
            taken = {item.get("name") for item in related}
            choices = (name, *(f"{name}-{number}" for number in range(2, len(taken) + 3)))
            related.append({"name": next(c for c in choices if c not in taken), "image": image})
    if related:
        csv["spec"]["relatedImages"] = related


def _containers(csv: Object) -> list[Object]:
    return [container for item in csvs.deployments(csv) for container in csvs.containers(item)]


def _variables(csv: Object) -> Iterator[Object]:
    for container in _containers(csv):
        for variable in container.get("env", ()):
            if variable.get("name", "").startswith(_PREFIX) and variable.get("value"):
                yield variable
