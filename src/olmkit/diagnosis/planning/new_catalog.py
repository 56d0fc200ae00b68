"""What publishing new content for a catalog would do to each installed operator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from olmkit.api import kinds as olm
from olmkit.api.subscription import Deprecation
from olmkit.catalog import schemas
from olmkit.catalog.model import CatalogPackage
from olmkit.diagnosis.cause import listing
from olmkit.diagnosis.operators import Operator
from olmkit.diagnosis.planning import futures
from olmkit.diagnosis.planning.futures import Future
from olmkit.diagnosis.planning.offers import Offers
from olmkit.findings import Finding, FindingId, Severity
from olmkit.findings.remedy import Advice
from olmkit.objects import Object, dig, name_of, ref
from olmkit.results import Result

Outcome = Literal[
    "unchanged",
    "upgrades",
    "awaits-approval",
    "pinned",
    "held",
    "stranded",
    "loses-channel",
    "loses-package",
    "unresolvable",
    "unknown",
]

_KEEP = "Keep it in the catalog, or move the operator away from it before you publish."
_FINDINGS: dict[Outcome, tuple[FindingId, Severity, str]] = {
    "upgrades": (
        "upgrade-offered",
        "info",
        "To decide yourself when it upgrades, pin it before you publish.",
    ),
    "awaits-approval": (
        "upgrade-offered",
        "info",
        "After you publish, review the plan with `olmkit approve --dry-run`.",
    ),
    "pinned": ("operator-pinned", "info", "Nothing needs to be done."),
    "held": (
        "dependency-unsatisfiable",
        "warning",
        "Add what the later version requires, or move the operator that is in its way.",
    ),
    "stranded": (
        "no-upgrade-edge",
        "error",
        "Keep the versions in between in the catalog, or upgrade the operator before you publish.",
    ),
    "loses-channel": ("subscription-target-missing", "error", _KEEP),
    "loses-package": ("subscription-target-missing", "error", _KEEP),
    "unresolvable": ("resolution-failed", "error", "Do not publish the catalog as it is."),
    "unknown": (
        "snapshot-incomplete",
        "warning",
        "Give doctor the other catalogs too, each with --catalog NAME=REF.",
    ),
}
# Findings about what a catalog offers today, which new content makes out of date.
_ABOUT_CONTENT = (
    *("no-upgrade-edge", "dependency-unsatisfiable", "subscription-target-missing"),
    *("no-matching-bundle", "upgrade-in-other-channel", "upgrade-not-taken", "operator-deprecated"),
)


@dataclass(frozen=True, slots=True)
class Effect(Result):
    JSON_KEYS = "outcome route dependencies deprecations explanation"

    operator: Operator
    outcome: Outcome
    explanation: str
    """The end of a sentence whose subject is the operator."""
    route: Sequence[str] = ()
    """The bundles that OLM would install in turn, if nothing waited for approval."""
    dependencies: Sequence[str] = ()
    deprecations: Sequence[Deprecation] = ()
    is_subscriber: bool = False
    """Whether its own package comes from a catalog that is replaced."""

    def json_extras(self) -> Object:
        return self.operator.summary()

    def findings(self) -> Iterator[Finding]:
        operator, opening = self.operator, "With the new catalog,"
        subject = ref(operator.top)
        if self.outcome in _FINDINGS:
            id_, severity, advice = _FINDINGS[self.outcome]
            if operator.olm == "v1" and id_ == "subscription-target-missing":
                id_ = "no-matching-bundle"
            message = f"{opening} {operator.bundle or operator.package} {self.explanation}"
            if self.dependencies:
                message += f" OLM would install {listing(self.dependencies)} as a new dependency."
            yield Finding(id_, severity, message, subject, fix=[Advice(advice)])
        for notice in self.deprecations:
            fix = [Advice("Follow the catalog's notice.")]
            yield Finding("operator-deprecated", "warning", f"{opening} {notice}", subject, fix=fix)


def effects(offers: Offers, operators: Sequence[Operator]) -> list[Effect]:
    today, found = offers.today, []
    namespaces: dict[str, tuple[Future, Future]] = {}
    for operator in operators:
        if not any(map(offers.is_new, offers.consulted(operator))):
            found.append(Effect(operator, "unchanged", "does not see the catalog."))
        elif operator.olm == "v1":
            found.append(_on_extension(offers, operator))
        else:
            if operator.namespace not in namespaces:
                both = futures.of_namespace(today, operator), futures.of_namespace(offers, operator)
                namespaces[operator.namespace] = both
            found.append(_on_subscription(offers, operator, *namespaces[operator.namespace]))
    return found


def merged(findings: Sequence[Finding], found: Sequence[Effect]) -> list[Finding]:
    """The findings about the cluster that still hold with the new content, and the effects'."""
    renewed = {ref(it.operator.top) for it in found if it.is_subscriber}
    kept = (it for it in findings if it.id not in _ABOUT_CONTENT or it.object not in renewed)
    return [*kept, *(finding for effect in found for finding in effect.findings())]


def _on_subscription(offers: Offers, operator: Operator, before: Future, after: Future) -> Effect:
    name, own = name_of(operator.top), offers.own(operator)
    route, new = after.routes.get(name, []), [it for it in own if offers.is_new(it)]
    packages = offers.packages(operator.package, new)
    if new and (lost := _lost(operator, packages)):
        stop = f" OLM would then resolve nothing in namespace {operator.namespace}."
        return replace(lost, explanation=lost.explanation + stop)
    dependencies = after.dependencies.get(name, [])
    if not new and (route, after.failure) == (before.routes.get(name, []), None):
        effect = Effect(operator, "unchanged", "comes from another catalog.")
    elif after.failure and after.is_doubtful and not _is_lost_nearby(offers, operator):
        effect = _unknown(offers, operator, after.unread, *after.failure.explanation)
    elif after.failure:
        why = " ".join(after.failure.explanation)
        if before.failure and before.failure.explanation == after.failure.explanation:
            why += " That is so with today's catalog too."
        text = f"would get no upgrade, since OLM could not resolve namespace {operator.namespace}."
        effect = Effect(operator, "unresolvable", f"{text} {why}", route)
    else:
        effect = _moved(offers, operator, route)
        end = route[-1] if route else operator.bundle
        for package in packages:
            if further := futures.by_edges(operator, package).path(end):
                text = f"would stop at {end}, since the requirements of {further[0]} cannot be met."
                effect = Effect(operator, "held", text, route)
                effect = _unknown(offers, operator, after.unread, text) if after.unread else effect
            else:
                effect = _stranded(operator, package, route) or effect
    return _completed(replace(effect, dependencies=dependencies), packages)


def _is_lost_nearby(offers: Offers, operator: Operator) -> bool:
    """Whether a Subscription of its namespace loses its package or channel. That stops them all."""
    for install in offers.cluster.by_namespace[operator.namespace]:
        other = Operator.of_install(install)
        new = list(filter(offers.is_new, offers.own(other)))
        if new and _lost(other, offers.packages(other.package, new)):
            return True
    return False


def _on_extension(offers: Offers, operator: Operator) -> Effect:
    own, today = offers.own(operator), offers.today
    route, answer = futures.of_extension(offers, operator)
    packages = offers.packages(operator.package, own)
    unread = [it for it in own if not offers.content(it)]
    new = list(filter(offers.is_new, own))
    # A catalog that lacks the package, and lacked it before, has no bearing on it.
    is_known = all(map(today.content, new))
    has_changed = offers.packages(operator.package, new) or today.packages(operator.package, new)
    if not has_changed and (is_known or answer.choice):
        return Effect(operator, "unchanged", "comes from another catalog.")
    if not answer.choice and unread:
        return _unknown(offers, operator, unread, answer.error)
    if lost := _lost(operator, packages):
        return lost
    packages = [answer.choice.package] if answer.choice else packages
    stranded = None if operator.is_pinned else _stranded(operator, packages[0], route)
    if not answer.choice:
        why = " ".join(answer.explanation)
        failed = Effect(operator, "unresolvable", f"would fail to resolve: {why}", route)
        is_stranded = stranded and answer.cause == "no-matching-bundle"
        return _completed(stranded if stranded and is_stranded else failed, packages)
    effect = _moved(offers, operator, route)
    further = futures.by_edges(operator, packages[0]).path(route[-1] if route else operator.bundle)
    if further and not route:
        allowed = dig(operator.top, "spec", "source", "catalog", "version")
        text = f"would stay, since its version is {allowed}, although {further[-1]} is offered."
        effect = Effect(operator, "pinned", text)
    effect = effect if further else stranded or effect
    if unread:
        note = f" That holds unless {listing(map(ref, unread))}, which was not read, has it too."
        effect = replace(effect, explanation=effect.explanation + note)
    return _completed(effect, packages)


def _lost(operator: Operator, packages: list[CatalogPackage]) -> Effect | None:
    channels = {name for package in packages for name in package.channels}
    if not packages:
        text = f"would lose its package, {operator.package}."
        return Effect(operator, "loses-package", text, is_subscriber=True)
    if operator.channels and channels.isdisjoint(operator.channels):
        text = f"would lose its channel, {listing(operator.channels)}."
        text += f" The package would have {listing(sorted(channels))}."
        return Effect(operator, "loses-channel", text, is_subscriber=True)
    return None


def _stranded(operator: Operator, package: CatalogPackage, route: list[str]) -> Effect | None:
    """If its channel has a newer version, and no edge leads there."""
    end, routes = route[-1] if route else operator.bundle, futures.by_edges(operator, package)
    version = package.versions.get(end) if route else operator.version
    newest = package.versions.get(routes.head or "")
    if not version or not newest or newest <= version or routes.reaches_head(end):
        return None
    place = f" at {end}" if route else ""
    text = f"would be stranded{place}: nothing leads from there to {routes.head}."
    if operator.is_pinned:
        return Effect(operator, "pinned", f"would stay pinned. Without its pin it {text}", route)
    return Effect(operator, "stranded", text, route)


def _moved(offers: Offers, operator: Operator, route: list[str]) -> Effect:
    if not route:
        return Effect(operator, "unchanged", "would stay as it is.")
    goal = route[-1] + (f", by way of {listing(route[:-1])}" if route[:-1] else "")
    is_v0 = olm.SUBSCRIPTION.matches(operator.top)
    near = offers.cluster.by_namespace[operator.namespace] if is_v0 else []
    if operator.is_pinned and operator.bundle:
        return Effect(operator, "pinned", f"would stay pinned. OLM would offer {goal}.", route)
    # One Manual Subscription makes every plan of its namespace wait.
    if manual := [it.package for it in near if it.is_manual]:
        text = f"would wait for approval to go to {goal}."
        if operator.package not in manual:
            text += f" That is because the Subscription of {manual[0]} is Manual."
        return Effect(operator, "awaits-approval", text, route)
    return Effect(operator, "upgrades", f"would go at once to {goal}.", route)


def _unknown(offers: Offers, operator: Operator, unread: list[Object], *facts: str) -> Effect:
    why = [f"{ref(it)} was not read: {offers.why_unread(ref(it))}." for it in unread]
    text = "may be held up, but doctor did not see all that OLM would."
    return Effect(operator, "unknown", " ".join([text, *why, "From what it saw:", *facts]))


def _completed(effect: Effect, packages: list[CatalogPackage]) -> Effect:
    """With the notices about its package, its channels, and the bundle that it would run."""
    operator, notices = effect.operator, []
    is_moved = effect.route and effect.outcome not in ("pinned", "awaits-approval")
    for package in packages[:1]:
        channels = operator.channels or ([package.default_channel] if operator.olm == "v0" else [])
        subjects = [(schemas.PACKAGE, ""), *((schemas.CHANNEL, name) for name in channels)]
        subjects.append((schemas.BUNDLE, effect.route[-1] if is_moved else operator.bundle))
        notices = [
            Deprecation(schema.removeprefix("olm."), name or package.name, message)
            for schema, name in subjects
            if (message := package.deprecations.get((schema, name)))
        ]
    return replace(effect, deprecations=notices, is_subscriber=bool(packages))
