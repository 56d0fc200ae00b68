"""The CatalogSource or ClusterCatalog through which `install --catalog IMAGE` reads an image."""

import hashlib
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from olmkit.api import keys, v1
from olmkit.api.kinds import CATALOG_SOURCE
from olmkit.errors import InputError, OlmkitError
from olmkit.objects import Object, annotations_of, dig, is_terminating, labels_of, name_of, ref
from olmkit.oci.reference import Reference

LOW_PRIORITY = -1000
"""An extension that selects every catalog must not take ours, or find it tied with its own."""
CREATED_FOR = "olmkit.created-for"
"""An annotation with the packages whose install created the catalog. Until one of them uses it,
nothing else tells the remains of a killed install from the catalog of one that still runs."""
_POLL_MINUTES = 15
_LONGEST_STEM = 40


def image_in(catalog: str | None) -> Reference | None:
    """The image that a value of `--catalog` names, or None for `NAME` and `NAMESPACE/NAME`.

    A namespace has no dot, so `quay.io/index` is an image, and `acme/index` is not.
    """
    if not catalog or re.fullmatch(r"([^/.:@]+/)?[^/:@]+", catalog):
        return None
    if catalog.startswith((".", "/")) and Path(catalog).exists():
        raise InputError(
            "a cluster cannot read a catalog on this machine; push it with `olmkit catalog push`, "
            "and pass the image",
            file=catalog,
        )
    return _parse(catalog.removeprefix("docker://"))


def catalog_source(image: Reference, namespace: str, visible: Sequence[Object]) -> Object:
    """The one among the namespace's `visible` ones that serves the image, or else a new one."""
    spec: Object = {"sourceType": "grpc", "image": str(image)}
    spec["grpcPodConfig"] = {"securityContextConfig": "restricted"}
    if not image.digest:
        spec["updateStrategy"] = {"registryPoll": {"interval": f"{_POLL_MINUTES}m"}}
    return _serving(image, visible, lambda it: dig(it, "spec", "image")) or CATALOG_SOURCE.new(
        _free_name(image, visible), namespace, metadata=_ours(), spec=spec
    )


def cluster_catalog(image: Reference, known: Sequence[Object]) -> Object:
    """The one among the cluster's that serves the image, or else a new one."""
    polling = {} if image.digest else {"pollIntervalMinutes": _POLL_MINUTES}
    source = {"type": "Image", "image": {"ref": str(image), **polling}}
    available = list(filter(v1.is_available, known))
    found = _serving(image, available, lambda it: dig(it, "spec", "source", "image", "ref"))
    spec = {"source": source, "priority": LOW_PRIORITY}
    return found or v1.CLUSTER_CATALOG.new(_free_name(image, known), metadata=_ours(), spec=spec)


def is_ours(catalog: Object) -> bool:
    return keys.MADE_BY_OLMKIT in labels_of(catalog)


def for_packages(catalog: Object, packages: Sequence[str]) -> Object:
    """A new catalog as an install of these packages creates it."""
    marks = {"annotations": {CREATED_FOR: ",".join(packages)}}
    return catalog | {"metadata": catalog["metadata"] | marks}


def was_created_for(catalog: Object, packages: Collection[str]) -> bool:
    named = annotations_of(catalog).get(CREATED_FOR, "").split(",")
    return is_ours(catalog) and any(it in named for it in packages)


def note_removal(error: OlmkitError, catalog: Object) -> None:
    """Replace the remedies that would edit the catalog, since the failed install has removed it."""
    fix = (
        "Check the image's name, and that the cluster can pull it. If it needs a login, create the "
        "catalog yourself and pass its name."
    )
    error.findings = tuple(
        replace(it, fix=fix) if it.object == ref(catalog) else it for it in error.findings
    )


def _ours() -> Object:
    return {"labels": {keys.MADE_BY_OLMKIT: "true"}}


def _parse(text: str) -> Reference:
    """A ClusterCatalog needs a tag or a digest, and OLM cannot pull an image that has both."""
    image = Reference.parse(text)
    return replace(image, tag="" if image.digest else image.version)


def _serving(
    image: Reference, catalogs: Sequence[Object], image_of: Callable[[Object], str | None]
) -> Object | None:
    for catalog in catalogs:
        with suppress(InputError):
            if _parse(image_of(catalog) or "") == image and not is_terminating(catalog):
                return catalog
    return None


def _free_name(image: Reference, others: Sequence[Object]) -> str:
    """It depends only on the image, unless someone has given that name's catalog another."""
    stem = re.sub("[^a-z0-9]+", "-", image.repository.rpartition("/")[2])[:_LONGEST_STEM]
    # The name becomes a Service's, which starts with a letter. `olmkit-` marks a bundle's catalog.
    if not stem[0].isalpha() or f"{stem}-".startswith("olmkit-"):
        stem = f"catalog-{stem}"
    name = f"{stem.rstrip('-')}-{hashlib.sha256(str(image).encode()).hexdigest()[:8]}"
    names = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(it for it in names if it not in map(name_of, others))
