"""Where else a package is installed, for a command that finds nothing in its own namespace."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import keys, v1
from olmkit.api import subscription as subs
from olmkit.api.kinds import CSV, SUBSCRIPTION
from olmkit.findings import Finding, abridged
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import Kind, Object, labels_of, namespace_of

_SHOWN = 5


class Place(NamedTuple):
    """An installed operator."""

    namespace: str
    package: str
    olm: v1.Olm


async def find(client: Client, package: str | None = None) -> list[Place]:
    """The installs of a package, or of all, as far as the user may see them."""

    async def listed(
        kind: Kind, namespace: str | None = None, labels: str | None = None
    ) -> list[Object]:
        with suppress(ForbiddenError):
            return await client.list(kind, namespace, labels=labels, metadata_only=kind == CSV)
        return []

    lists = await tasks.gather(
        listed(SUBSCRIPTION),
        listed(CSV, labels=keys.NOT_A_COPY),
        # A user who may see only one namespace still sees the operators that watch it.
        listed(CSV, client.namespace, keys.COPIED_FROM),
        listed(v1.CLUSTER_EXTENSION),
    )
    return among([obj for some in lists for obj in some], package)


def among(objects: Sequence[Object], package: str | None = None) -> list[Place]:
    """`find`, for Subscriptions, CSVs and extensions that have been read already."""
    subscriptions = list(filter(SUBSCRIPTION.matches, objects))
    places = {Place(namespace_of(it), subs.package(it), "v0") for it in subscriptions}
    for csv in filter(CSV.matches, objects):
        home = labels_of(csv).get(keys.COPIED_FROM) or namespace_of(csv)
        beside = (it for it in subscriptions if namespace_of(it) == home)
        places.add(Place(home, csvs.package(csv, beside), "v0"))
    for extension in filter(v1.CLUSTER_EXTENSION.matches, objects):
        places.add(Place(v1.install_namespace(extension), v1.package(extension), "v1"))
    return sorted(it for it in places if it.package and package in (None, it.package))


def namespaces(places: Iterable[Place]) -> str:
    """Such as `namespace shop` or `namespaces shop, web`."""
    names = sorted({place.namespace for place in places})
    return f"namespace{'s' if names[1:] else ''} {', '.join(abridged(names, _SHOWN))}"


def pointing_to(finding: Finding, places: Sequence[Place], namespace: str) -> Finding:
    """An `operator-not-installed` about `namespace`, extended by where the package is."""
    if others := [place for place in places if place.namespace != namespace]:
        flags = " or ".join(dict.fromkeys(f"-n {it.namespace}" for it in others[:_SHOWN]))
        message = f"{finding.message}; it is in {namespaces(others)}"
        return replace(finding, message=message, evidence=(), fix=f"Pass {flags}.")
    return finding
