"""The cluster's installed operators, any of which an existing object may belong to."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import keys, kinds
from olmkit.bundle.model import Bundle
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import Kind, Object, is_terminating, name_of, namespace_of
from olmkit.operators.v0.ownership import Writes, is_marked_for, is_marked_for_any


@dataclass(frozen=True, slots=True)
class Installed:
    """A CSV on the cluster."""

    csv: Object
    package: str

    def __str__(self) -> str:
        return f"{name_of(self.csv)} in namespace {namespace_of(self.csv)}"

    def has_claim(self, obj: Object, writes: Writes) -> bool:
        return is_marked_for(obj, self.csv, self.package) or writes.includes(obj, self.csv)


@dataclass(frozen=True, slots=True)
class Owners:
    """The cluster's operators, as seen from the namespace that some bundles are going into."""

    namespace: str
    bundles: Sequence[Bundle]
    replaced: Sequence[Installed]
    """The earlier versions of the bundles in this namespace."""
    others: Sequence[Installed]
    forbidden: str
    """Why the other namespaces could not be seen, if so."""

    @classmethod
    async def read(cls, client: Client, bundles: Sequence[Bundle], namespace: str) -> Self:
        (found, forbidden), (subscriptions, _) = await tasks.gather(
            list_everywhere(client, kinds.CSV, namespace, keys.NOT_A_COPY),
            list_everywhere(client, kinds.SUBSCRIPTION, namespace),
        )
        packages = {bundle.package for bundle in bundles}
        replaced: list[Installed] = []
        others: list[Installed] = []
        for csv in found:
            beside = [it for it in subscriptions if namespace_of(it) == namespace_of(csv)]
            installed = Installed(csv, csvs.package(csv, beside))
            if namespace_of(csv) == namespace and installed.package in packages:
                replaced.append(installed)
            elif not is_terminating(csv):
                others.append(installed)
        return cls(namespace, bundles, replaced, others, forbidden)

    def replaces_an_operator(self) -> bool:
        return any(csvs.phase(it.csv) in ("Succeeded", "Replacing") for it in self.replaced)

    def users(self, obj: Object, writes: Writes) -> list[Installed]:
        """The other operators that the object belongs to."""
        return [it for it in self.others if it.has_claim(obj, writes)]

    def is_from_a_bundle(self, obj: Object, writes: Writes) -> bool:
        """Whether OLM wrote the object for an operator, even one that has been removed since."""
        everyone = (*self.replaced, *self.others)
        return any(it.has_claim(obj, writes) for it in everyone) or is_marked_for_any(obj)


async def list_everywhere(
    client: Client, kind: Kind, namespace: str, selector: str | None = None
) -> tuple[list[Object], str]:
    """The objects of all namespaces or, where that is forbidden, of one, and the refusal."""
    try:
        return await client.list(kind, labels=selector), ""
    except ForbiddenError as error:
        with suppress(ForbiddenError):
            return await client.list(kind, namespace, labels=selector), str(error)
        return [], str(error)
