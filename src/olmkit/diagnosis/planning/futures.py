"""Where OLM would take the operators, found by running its resolver until nothing more changes."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from olmkit.api import keys, v1
from olmkit.api import kinds as olm
from olmkit.catalog.model import CatalogPackage
from olmkit.diagnosis.holds import is_constraint, only_installed
from olmkit.diagnosis.operators import Operator
from olmkit.diagnosis.planning.offers import Offers
from olmkit.objects import Object, name_of
from olmkit.resolver.routes import Routes
from olmkit.resolver.v0 import resolve as v0
from olmkit.resolver.v0.requirements import requirements_of
from olmkit.resolver.v0.sources import Entry, installed_entry
from olmkit.resolver.v1 import resolve as extensions


@dataclass(slots=True)
class Future:
    """That of one namespace under OLM v0, if every plan is approved."""

    unread: list[Object]
    """The catalogs that the namespace sees, and whose content is not known."""
    routes: dict[str, list[str]] = field(default_factory=dict)
    """The bundles that each Subscription gets in turn, by its name."""
    dependencies: dict[str, list[str]] = field(default_factory=dict)
    """The bundles that are newly installed for each Subscription's sake."""
    failure: v0.Resolution | None = None

    @property
    def is_doubtful(self) -> bool:
        """Whether its failure may come only from what a snapshot leaves out.

        That is another catalog, or the value of a property that a CEL rule of another one tests.
        """
        conflict = self.failure.conflict if self.failure else ()
        return bool(conflict) and (bool(self.unread) or any(map(is_constraint, conflict)))


def of_namespace(offers: Offers, operator: Operator) -> Future:
    """That of the operator's namespace. An operator whose catalog is unread stays as it is."""
    cluster, namespace = offers.cluster, operator.namespace
    catalogs = offers.consulted(operator)
    future = Future([it for it in catalogs if not offers.content(it)])
    sources = list(filter(None, map(offers.source, catalogs)))
    # An upgrade that is under way counts as done.
    live = cluster.live(olm.CSV, namespace)
    replaced = {name_of(old) for csv in live for old in cluster.lineage(csv)[1:]}
    installed = {name_of(csv): csv for csv in live if name_of(csv) not in replaced}
    subscriptions: dict[str, Object] = {}
    for install in cluster.by_namespace[namespace]:
        spec = install.subscription.get("spec", {})
        if any(it in future.unread for it in offers.own(Operator.of_install(install))):
            if not install.csv:
                continue
            sources.append(only_installed(install, install.csv))
            spec = {"name": install.package, "source": sources[-1].name, "sourceNamespace": ""}
        name, status = name_of(install.subscription), {"installedCSV": name_of(install.csv or {})}
        subscriptions[name] = olm.SUBSCRIPTION.new(name, namespace, spec=spec, status=status)

    owners = {name: name for name in subscriptions}
    seen = set()
    while (state := frozenset(installed)) not in seen:
        seen.add(state)
        answer = v0.resolve(namespace, sources, [*subscriptions.values()], [*installed.values()])
        if not answer.satisfiable:
            future.failure = answer
        for choice in answer.choices:
            entry = choice.entry
            installed.pop(choice.replaces, None)
            installed[entry.name] = _as_csv(entry, namespace)
            for name in choice.subscriptions or [_subscribe(subscriptions, choice, namespace)]:
                subscriptions[name]["status"] = {"installedCSV": entry.name}
                future.routes.setdefault(name, []).append(entry.name)
        _credit(future, subscriptions, installed, owners)
    return future


def _as_csv(entry: Entry, namespace: str) -> Object:
    noted = {keys.PROPERTIES: json.dumps({"properties": entry.properties})}
    spec = {"version": str(entry.version)}
    return olm.CSV.new(entry.name, namespace, metadata={"annotations": noted}, spec=spec)


def _subscribe(subscriptions: dict[str, Object], choice: v0.Choice, namespace: str) -> str:
    """OLM gives a new dependency a Subscription of its own."""
    entry, name = choice.entry, f"dependency {choice.entry.package}"
    source = {"source": choice.source.name, "sourceNamespace": choice.source.namespace}
    spec = {"name": entry.package, "channel": entry.channel} | source
    subscriptions[name] = olm.SUBSCRIPTION.new(name, namespace, spec=spec)
    return name


def _credit(
    future: Future,
    subscriptions: dict[str, Object],
    installed: dict[str, Object],
    owners: dict[str, str],
) -> None:
    """Put each new dependency down to the user's Subscriptions that need it, however indirectly."""

    def entry(name: str) -> Entry:
        csv = installed.get(subscriptions[name]["status"]["installedCSV"])
        return installed_entry(csv, []) if csv else Entry("", (), None)

    def needing(dependency: Entry, names: Iterable[str]) -> list[str]:
        needs = {name: requirements_of(entry(name)) for name in names}
        return [name for name, all_ in needs.items() if any(it.matches(dependency) for it in all_)]

    waiting = [name for name in subscriptions if name not in owners]
    for _ in tuple(waiting):
        for name in tuple(waiting):
            if dependents := needing(entry(name), owners):
                waiting.remove(name)
                owners[name] = owners[dependents[0]]
                for owner in dict.fromkeys(owners[it] for it in dependents):
                    future.dependencies.setdefault(owner, []).append(entry(name).name)


def by_edges(operator: Operator, package: CatalogPackage) -> Routes:
    """Where the package's edges lead, whatever its bundles require or the operator is pinned to."""
    installed = {operator.bundle: operator.version} if operator.version else {}
    return Routes(package, operator.channels, operator.olm, installed)


def _sources_of(offers: Offers, operator: Operator) -> list[extensions.Source]:
    """The catalogs that an extension selects, as far as they have been read."""
    read = ((it, offers.content(it)) for it in offers.own(operator))
    return [extensions.Source(name_of(it), c, v1.priority(it)) for it, c in read if c]


def of_extension(offers: Offers, operator: Operator) -> tuple[list[str], extensions.Resolution]:
    """The bundles that an extension gets in turn, and v1's last answer."""
    request, sources = extensions.Request.of(operator.top), _sources_of(offers, operator)
    installed = (
        extensions.Installed(operator.bundle, operator.version) if operator.version else None
    )
    route: list[str] = []
    while True:
        answer = extensions.resolve(request, sources, installed)
        bundle = answer.choice.bundle if answer.choice else None
        if not answer.install or not bundle or not bundle.version or bundle.name in route:
            return route, answer
        route.append(bundle.name)
        installed = extensions.Installed(bundle.name, bundle.version)
