"""Which operators block an upgrade of the cluster, and the first version of each that does not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from olmkit.api import openshift, v1
from olmkit.catalog.model import CatalogBundle
from olmkit.diagnosis import gitops, remedies
from olmkit.diagnosis.cause import listing
from olmkit.diagnosis.operators import Operator
from olmkit.diagnosis.planning import futures, obstacles
from olmkit.diagnosis.planning.obstacles import Obstacle, block
from olmkit.diagnosis.planning.offers import Offers
from olmkit.diagnosis.planning.question import Target
from olmkit.diagnosis.planning.versions import Route, Versions
from olmkit.diagnosis.snapshot.contents import key_of
from olmkit.findings import Finding
from olmkit.findings.remedy import Advice, Comment, Step
from olmkit.objects import Object, ref
from olmkit.resolver.routes import Routes
from olmkit.results import Result

_READ_MORE = Comment(
    "Run doctor on the cluster, with access to the catalog and its images, or give it the catalog "
    "with --catalog NAME=REF."
)


@dataclass(frozen=True, slots=True)
class Assessment(Result):
    JSON_KEYS = "verdict reasons upgradeTo route"

    operator: Operator
    verdict: Literal["ready", "blocks", "unknown"]
    reasons: Sequence[str] = ()
    upgrade_to: str | None = None
    """The version of the first bundle that does not block, and that OLM can reach."""
    route: Sequence[str] = ()
    findings: Sequence[Finding] = ()

    def json_extras(self) -> Object:
        return self.operator.summary()


class _WayOut(NamedTuple):
    sentence: str
    steps: Sequence[Step]
    route: Sequence[CatalogBundle] = ()


def assess(offers: Offers, operators: Sequence[Operator], target: Target) -> list[Assessment]:
    return [_assess(Versions(offers, it, target)) for it in operators if it.bundle]


def _assess(versions: Versions) -> Assessment:
    operator, target, found = versions.operator, versions.target, versions.installed_obstacles()
    subject, notes = ref(operator.top), list(_notes(versions, found))
    if reasons := [f"It {it.text}." for it in found if it.blocks]:
        way = _way_out(versions)
        text = " ".join(
            [f"{operator.bundle} blocks the upgrade to {target}.", *reasons, way.sentence]
        )
        blocker = Finding("cluster-upgrade-blocked", "error", text, subject, fix=way.steps)
        version = str(way.route[-1].version) if way.route else None
        route = [it.name for it in way.route]
        return Assessment(operator, "blocks", reasons, version, route, [blocker, *notes])
    if not (unseen := versions.unseen()):
        return Assessment(operator, "ready", findings=notes)
    # A CSV shows most of what can block. Without it, or without the maximum, little is known.
    is_blind = openshift.MAXIMUM in unseen or not (operator.csv or target.openshift)
    reason = f"Doctor did not see its {listing(unseen)}."
    own = versions.listed()
    unchecked = Finding(
        "cluster-upgrade-unchecked",
        "error" if is_blind else "warning",
        f"{operator.bundle} may block the upgrade to {target}. {reason}",
        subject,
        [_unread_bundle(versions, own)] if own else _unread_catalogs(versions),
        [_READ_MORE],
    )
    return Assessment(operator, "unknown", [reason], findings=[unchecked, *notes])


def _notes(versions: Versions, found: Sequence[Obstacle]) -> Iterator[Finding]:
    operator, target = versions.operator, versions.target
    subject, ask = ref(operator.top), [Advice(f"Ask the publisher whether it supports {target}.")]
    if doubts := [f"It {it.text}." for it in found if not it.blocks]:
        text = f"{operator.bundle} names an API that {target} lacks, but may run there."
        yield Finding("api-removed", "info", text, subject, doubts, ask)


def _unread_catalogs(versions: Versions) -> list[str]:
    offers, operator = versions.offers, versions.operator
    if operator.olm == "v1" and not offers.cluster.snapshot.covers(v1.CLUSTER_CATALOG):
        return ["the ClusterCatalogs were not seen"]
    unread = (ref(it) for it in offers.own(operator) if not offers.content(it))
    return [f"{name} was not read: {offers.why_unread(name)}" for name in unread]


def _unread_bundle(versions: Versions, bundle: CatalogBundle) -> str:
    why = versions.offers.why_unread(key_of(bundle))
    return f"the manifests of {bundle.name} were not read: {why}"


def _way_out(versions: Versions) -> _WayOut:
    operator = versions.operator
    if operator.top is operator.csv:
        advice = Advice("Replace it with a version that supports the target, or remove it.")
        return _WayOut("No Subscription says which catalog has a later version.", [advice])
    if unread := _unread_catalogs(versions):
        return _WayOut(f"No later version is known, because {'; '.join(unread)}.", [_READ_MORE])
    for route in versions.routes():
        if not block(versions.obstacles_of(route[-1])):
            return _upgrade(versions, route)
    return _dead_end(versions)


def _upgrade(versions: Versions, route: Route) -> _WayOut:
    """The way to the first bundle that is not known to block."""
    operator, goal = versions.operator, route[-1]
    text = f"{goal.name} is the first version in {_channel(operator)} that does not block"
    if (first := versions.first_in_channel()) and first.name != goal.name:
        text = (
            f"{first.name} is the first version in {_channel(operator)} that does not block, but "
            f"OLM does not go there. It can reach {goal.name}, which does not block either"
        )
    text += f", by way of {listing(it.name for it in route[:-1])}." if route[:-1] else "."
    if not versions.is_read(goal):
        why = _unread_bundle(versions, goal)
        if block(versions.in_installed_manifests()):
            return _WayOut(f"Whether {goal.name} does too is not known: {why}.", [_READ_MORE])
        text += f" That goes by the catalog alone, because {why}."
    least = max(obstacles.least_minor(versions.needs(it)) for it in route)
    if versions.current and least > versions.current:
        advice = Advice(f"The route needs Kubernetes 1.{least}. Ask the publisher for another.")
        if least < versions.target.minor:
            advice = Advice(
                f"Stop the cluster at Kubernetes 1.{least}, and run doctor again there."
            )
        return _WayOut(f"{text} OLM cannot get there on Kubernetes 1.{versions.current}.", [advice])
    return _WayOut(text, _steps_to(operator, route), route)


def _steps_to(operator: Operator, route: Route) -> list[Step]:
    if operator.olm == "v0" and (manager := gitops.manager_of(operator.top)):
        note = f"This leaves the Subscription to {manager}. Repeat it up to {route[-1].name}:"
        return [Comment(note), remedies.approve(operator.top)]
    versions = ", then to ".join(str(it.version) for it in route)
    in_git = f"set spec.source.catalog.version to {versions}"
    step = operator.upgrade("--to", str(route[-1].version), in_git=in_git)
    return gitops.through_git([Comment("Upgrade the operator before the cluster:"), step])


def _dead_end(versions: Versions) -> _WayOut:
    operator = versions.operator
    text = f"OLM can reach no version in {_channel(operator)} that does not block."
    steps: list[Step] = [Advice(f"Ask the publisher for a version for {versions.target}.")]
    if packages := versions.packages():
        package = packages[0]

        def is_better(name: str | None) -> bool:
            bundle, installed = package.bundles.get(name or ""), operator.version
            is_later = bundle and bundle.version and installed and bundle.version > installed
            return bool(bundle and is_later and not block(versions.obstacles_of(bundle)))

        by_edges = futures.by_edges(operator, package).path(operator.bundle)
        if held := next(filter(is_better, by_edges), None):
            text += f" Edges lead to {held}, but OLM's resolver does not take them."
        elif first := versions.first_in_channel():
            text += f" {first.name} would not, but OLM does not go there from {operator.bundle}."
        others = (name for name in package.channels if name not in (operator.channels or [name]))
        if names := [it for it in others if is_better(Routes(package, [it], operator.olm).head)]:
            steps.append(Comment(f"Or look at the later versions in channel {listing(names)}."))
    return _WayOut(text, [*steps, Advice("Or remove the operator before the upgrade.")])


def _channel(operator: Operator) -> str:
    return f"channel {' or '.join(operator.channels)}" if operator.channels else "its catalog"
