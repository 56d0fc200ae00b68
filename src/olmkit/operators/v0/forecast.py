"""What OLM would plan for an operator, worked out from the catalogs before anything is written."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from olmkit import events
from olmkit.api import keys, kinds
from olmkit.api import subscription as subs
from olmkit.bundle.model import Bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Step, command
from olmkit.kube import readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import Object, condition, dig, name_of, namespace_of, ref
from olmkit.operators.v0 import state, subscriptions
from olmkit.operators.v0.catalogs import CatalogReader
from olmkit.operators.v0.state import Operator
from olmkit.resolver.v0.offline import GLOBAL_NAMESPACES
from olmkit.resolver.v0.resolve import Choice, Resolution, resolve
from olmkit.resolver.v0.sources import Source


@dataclass
class Forecast:
    """Resolves the operator's namespace as OLM would, one plan after another."""

    client: Client
    reader: CatalogReader
    operator: Operator
    subscription: Object
    """The operator's, as the command will have changed it."""
    csvs: list[Object]
    """The namespace's, as the plans so far have left them."""
    _sources: dict[tuple[str, str], Source] = field(default_factory=dict)
    _moved: dict[str, str] = field(default_factory=dict)
    """The CSV to which the plans so far have taken each Subscription."""

    async def next_plan(self, expected: str) -> Resolution:
        """Catalogs can be huge, so the others are read only if `expected` needs more."""
        own = subs.catalog(self.subscription)
        if own not in self._sources:
            self._sources[own] = Source.of(await self.reader.catalog(own), own[1], own[0])
        where = self.operator.namespace
        answer = resolve(where, [self._sources[own]], [self.subscription], self.csvs)
        if answer.install != [expected]:
            await self._read_all()
            # A neighbour whose Subscription is left out must stay at its version.
            moving = [
                it
                for it in self.operator.neighbours
                if subscriptions.is_automatic(it) and subs.catalog(it) in self._sources
            ]
            moving = [_at(it, self._moved.get(name_of(it))) for it in moving]
            sources = list(self._sources.values())
            answer = resolve(where, sources, [self.subscription, *moving], self.csvs)
        return answer

    def own(self, plan: Resolution) -> Choice | None:
        """The operator's part of a plan."""
        return next(
            (it for it in plan.choices if name_of(self.subscription) in it.subscriptions), None
        )

    def carry_out(self, plan: Resolution) -> None:
        for choice in plan.choices:
            entry = choice.entry
            metadata = {
                "annotations": {keys.PROPERTIES: json.dumps({"properties": entry.properties})}
            }
            csv = kinds.CSV.new(entry.name, metadata=metadata, spec={"version": str(entry.version)})
            self.csvs = [*(it for it in self.csvs if name_of(it) != choice.replaces), csv]
            self._moved |= dict.fromkeys(choice.subscriptions, entry.name)
        self.subscription = _at(self.subscription, self._moved.get(name_of(self.subscription)))

    async def bundles(self, plan: Resolution) -> list[Bundle]:
        return [
            await self.reader.bundle(
                (it.source.namespace, it.source.name), it.entry.package, it.entry.name
            )
            for it in plan.choices
        ]

    async def _read_all(self) -> None:
        for source in await visible_sources(self.client, self.operator.namespace):
            where, priority = (
                (namespace_of(source), name_of(source)),
                dig(source, "spec", "priority") or 0,
            )
            try:
                catalog = await self.reader.catalog(source)
            except OlmkitError as error:
                events.note(f"{ref(source)} is left out: {error}")
            else:
                self._sources[where] = Source.of(catalog, where[1], where[0], priority=priority)


def _at(subscription: Object, csv: str | None) -> Object:
    return subscription | {"status": {"installedCSV": csv}} if csv else subscription


async def visible_sources(client: Client, namespace: str) -> list[Object]:
    """The CatalogSources from which OLM resolves the namespace, as far as the user may see them."""
    groups = await client.list(kinds.OPERATOR_GROUP, namespace)
    shared = () if any(map(keys.excludes_global_catalogs, groups)) else GLOBAL_NAMESPACES
    sources: list[Object] = []
    for where in dict.fromkeys([namespace, *shared]):
        with suppress(ForbiddenError):
            sources += await client.list(kinds.CATALOG_SOURCE, where)
    return sources


def unresolved(operator: Operator, csv: str, plan: Resolution) -> Finding:
    return Finding(
        "dependency-unsatisfiable",
        "error",
        f"OLM would not install {csv} in namespace {operator.namespace}",
        object=ref(state.require_subscription(operator)),
        evidence=plan.explanation if not plan.satisfiable else [],
        fix="Add a catalog that has what is required. If another operator is in the way, first "
        "move that to a version that fits.",
    )


def no_edge(operator: Operator, csv: str, goal: str) -> Finding:
    message = f"no edge of the channel leads from {csv} towards {goal}"
    fix = "Choose a channel that has an edge from the installed version."
    subscription = ref(state.require_subscription(operator))
    return Finding("no-upgrade-edge", "error", message, subscription, fix=fix)


def unread(operator: Operator, csv: str, error: Exception) -> Finding:
    return Finding(
        "object-not-checked",
        "error",
        f"{csv} could not be read from its catalog, so it was not checked against the cluster",
        object=ref(state.require_subscription(operator)),
        evidence=[str(error)],
        fix="Give olmkit access to the catalog and the bundle's image, with a login, --ca-file or "
        "--image-mirror.",
    )


def obstacles(
    operator: Operator, sources: Sequence[Object], deleted: Collection[str]
) -> Iterator[Finding]:
    """What keeps OLM from planning anything in the namespace, even once these CSVs are gone."""
    subscription = state.require_subscription(operator)
    doctor: list[Step] = ["To see why:", command("olmkit doctor", "-n", operator.namespace)]
    if down := [it for it in sources if readiness.pending(it)]:
        message = f"OLM plans nothing in namespace {operator.namespace} while a catalog is down"
        evidence = [f"{ref(it)} {readiness.pending(it)}" for it in down]
        yield Finding("sibling-catalog-down", "error", message, ref(down[0]), evidence, doctor)
        return
    failure = condition(subscription, "ResolutionFailed")
    words = {word.strip(",").rpartition("/")[2] for word in failure.get("message", "").split()}
    is_about_it = not words.isdisjoint([name_of(subscription), *deleted])
    if failure.get("status") == "True" and not is_about_it and not operator.is_outdated(failure):
        message = f"OLM cannot resolve namespace {operator.namespace}, so it would plan nothing"
        evidence = [failure.get("message", "")]
        yield Finding("resolution-failed", "error", message, ref(subscription), evidence, doctor)
