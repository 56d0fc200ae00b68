"""Which installed operators an existing object belongs to, by the marks that OLM leaves."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import keys, kinds
from olmkit.bundle.model import Bundle
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.kinds import DEPLOYMENT
from olmkit.objects import Kind, Object, dig, is_terminating, labels_of, name_of, namespace_of
from olmkit.operators import marks
from olmkit.operators.v0 import state
from olmkit.operators.v0.approval.plans import Planned


@dataclass(frozen=True, slots=True)
class Installed:
    """A CSV on the cluster."""

    csv: Object
    package: str

    def __str__(self) -> str:
        return f"{name_of(self.csv)} in namespace {namespace_of(self.csv)}"

    def has_marked(self, obj: Object) -> bool:
        name, home, marked = name_of(self.csv), namespace_of(self.csv), labels_of(obj)
        if keys.component_label(self.package, home) in marked:
            return True
        # Upstream OLM leaves out the namespace when it updates a bundle's ClusterRole.
        if marked.get(keys.OWNER) == name and marked.get(keys.OWNER_NAMESPACE, home) == home:
            return True
        # What an operator creates as it runs often belongs to its Deployment.
        parents = {(DEPLOYMENT.name, item.get("name")) for item in csvs.deployments(self.csv)}
        parents.add((kinds.CSV.name, name))
        return namespace_of(obj) == home and not parents.isdisjoint(_parents(obj))

    def has_written(self, obj: Object, plans: Iterable[Object]) -> bool:
        """A bundle's roles and bindings carry no owner, so only the plans tell."""
        home = namespace_of(self.csv)
        return namespace_of(obj) in ("", home) and any(
            Planned.of(step)[1:] == (obj["kind"], name_of(obj))
            for plan in plans
            if namespace_of(plan) == home
            for step in state.steps(plan)
            if step.get("resolving") == name_of(self.csv)
            and step.get("status") in ("Created", "Present")
        )


@dataclass(frozen=True, slots=True)
class Owners:
    """The cluster's operators, as seen from the namespace that some bundles are going into."""

    namespace: str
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
            installed = Installed(csv, state.package_of(csv, beside))
            if namespace_of(csv) == namespace and installed.package in packages:
                replaced.append(installed)
            elif not is_terminating(csv):
                others.append(installed)
        return cls(namespace, replaced, others, forbidden)

    def replaces_an_operator(self) -> bool:
        return any(csvs.phase(it.csv) in ("Succeeded", "Replacing") for it in self.replaced)

    def users(self, obj: Object, plans: Sequence[Object]) -> list[Installed]:
        """The other operators that the object belongs to."""
        return [it for it in self.others if it.has_marked(obj) or it.has_written(obj, plans)]

    def is_from_a_bundle(self, obj: Object, plans: Sequence[Object] = ()) -> bool:
        """Whether OLM wrote the object for an operator, even one that has been removed since."""
        everyone = (*self.replaced, *self.others)
        if any(it.has_marked(obj) or it.has_written(obj, plans) for it in everyone):
            return True
        marked = labels_of(obj)
        parents = {kind for kind, _ in _parents(obj)} | {marked.get(keys.OWNER_KIND)} - {None}
        if parents:  # OLM also makes objects for CatalogSources and OperatorGroups
            return kinds.CSV.name in parents
        traces = (keys.COMPONENT_PREFIX, f"{marks.LEFT_BY}/")
        return keys.MANAGED in marked or any(key.startswith(traces) for key in marked)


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


def _parents(obj: Object) -> Iterator[tuple[str, str]]:
    for owner in dig(obj, "metadata", "ownerReferences", default=()):
        yield owner["kind"], owner["name"]
