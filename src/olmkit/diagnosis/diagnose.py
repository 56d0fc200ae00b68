"""From a snapshot to its root causes, each with its symptoms."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from olmkit.api import kinds as olm_kinds
from olmkit.api import v1
from olmkit.api.v1 import Olm
from olmkit.diagnosis import audience, deprecations, operators, pins, unknown
from olmkit.diagnosis.cause import Cause, listing
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.operators import Operator
from olmkit.diagnosis.planning import cluster_upgrade, new_catalog
from olmkit.diagnosis.planning.cluster_upgrade import Assessment
from olmkit.diagnosis.planning.new_catalog import Effect
from olmkit.diagnosis.planning.offers import Offers
from olmkit.diagnosis.planning.question import NO_QUESTION, Question
from olmkit.diagnosis.rules import RULES, SHARED_RULES, V1_RULES
from olmkit.diagnosis.rules.olm import is_present as has_v0
from olmkit.diagnosis.scope import CLUSTER, Scope
from olmkit.diagnosis.snapshot.model import Gap, Snapshot
from olmkit.diagnosis.tree import Node, extension_trees, state_of, trees
from olmkit.diagnosis.v1.cluster import V1Cluster
from olmkit.findings import Finding, abridged, by_severity, fails, has_errors, ignoring
from olmkit.findings.remedy import Comment
from olmkit.objects import Object, name_of, ref
from olmkit.results import Result

_MAX_SYMPTOMS = 12


class Health(NamedTuple):
    operator: Operator
    is_healthy: bool
    """Whether a version of it is installed, and no error concerns it."""


@dataclass(frozen=True, slots=True)
class Report(Result):
    JSON_KEYS = "healthy verdict findings"

    findings: list[Finding]
    """Root causes first."""
    trees: list[Node]
    """One for each operator in scope."""
    strict: bool = False
    """Whether a warning counts against health too."""
    health: Sequence[Health] = field(default=(), compare=False, repr=False)
    cluster_upgrade: Sequence[Assessment] | None = None
    """How each operator bears on the upgrade of the cluster, if that was asked."""
    new_catalog: Sequence[Effect] | None = None
    """What the new catalogs would do to each operator, if that was asked."""

    @property
    def healthy(self) -> bool:
        return not fails(self.findings, strict=self.strict)

    @property
    def verdict(self) -> Literal["healthy", "unhealthy", "unknown"]:
        """It is unknown if doctor could not look, or found no OLM or nothing of the given name."""
        if has_errors(finding for finding in self.findings if finding.id in unknown.IDS):
            return "unknown"
        return "healthy" if self.healthy else "unhealthy"

    def json_extras(self) -> Object:
        answers = {"clusterUpgrade": self.cluster_upgrade, "newCatalog": self.new_catalog}
        return {"operators": self.trees} | {k: it for k, it in answers.items() if it is not None}


def diagnose(
    snapshot: Snapshot,
    scope: Scope = CLUSTER,
    *,
    olm: Olm | None = None,
    ignore: Collection[str] = (),
    strict: bool = False,
    question: Question = NO_QUESTION,
) -> Report:
    """Without `olm`, it examines each OLM of which there is a sign."""
    cluster = Cluster(snapshot, scope)
    of_v1 = V1Cluster(cluster) if olm != "v0" else None
    if of_v1 and not olm and not of_v1.is_present:
        of_v1 = None
    with_v0 = not of_v1 or (not olm and has_v0(cluster))
    v0_causes = [pins.accepted(cluster, it) for it in root_causes(cluster)] if with_v0 else []
    v1_causes = v1_root_causes(of_v1, is_alone=not with_v0) if of_v1 else []
    if with_v0 and of_v1 and scope != CLUSTER:
        # A fault of one OLM does not hold up the operators of the other.
        if not of_v1.in_scope and cluster.installs_in_scope:
            v1_causes = _within(scope, v1_causes)
        elif of_v1.in_scope and not cluster.installs_in_scope:
            v0_causes = _within(scope, v0_causes)
    of_v0 = operators.of_v0(cluster) if with_v0 else []
    extensions = [Operator.of_extension(it) for it in of_v1.in_scope] if of_v1 else []
    v0_causes = pins.with_unfinished(of_v0, v0_causes)
    v1_causes = pins.with_unfinished(extensions, v1_causes)
    causes = v0_causes + v1_causes
    found = [as_finding(cluster, cause) for cause in v0_causes]
    found += (as_finding(cluster, cause, "v1") for cause in v1_causes)
    findings = ignoring(found, ignore)
    # An error that was found settles the verdict, whatever else could not be seen.
    if not has_errors(findings):
        findings += unknown.reasons(cluster, causes, of_v1, with_v0=with_v0)
    for install in cluster.installs_in_scope if with_v0 else ():
        findings += deprecations.findings(install.subscription)
    for extension in of_v1.in_scope if of_v1 else ():
        findings += deprecations.of_extension(extension)
    gaps = unknown.gaps(cluster, of_v1, with_v0=with_v0)
    findings += _incomplete(gaps)

    offers, assessments, effects = Offers(cluster, question.catalogs), None, None
    if question.catalogs:
        effects = new_catalog.effects(offers, of_v0 + extensions)
        findings = new_catalog.merged(findings, effects)
    if question.target:
        assessments = cluster_upgrade.assess(offers, of_v0 + extensions, question.target)
        findings += (finding for it in assessments for finding in it.findings)

    findings = by_severity(ignoring(findings, ignore))
    nodes = trees(cluster, v0_causes) if with_v0 else []
    nodes += extension_trees(of_v1, v1_causes) if of_v1 else ()
    health = [*_health(of_v0, v0_causes, ignore), *_health(extensions, v1_causes, ignore)]
    return Report(findings, nodes, strict, health, assessments, effects)


def _health(found: list[Operator], causes: list[Cause], ignore: Collection[str]) -> list[Health]:
    errors = (it for it in causes if it.severity == "error" and it.id not in ignore)
    blocked = {scope for cause in errors for scope in cause.blocks}

    def is_healthy(operator: Operator) -> bool:
        # An extension's scope has its name for a package, if the user named it so.
        names = None, operator.package, name_of(operator.top) if operator.olm == "v1" else None
        scopes = [CLUSTER, *(Scope(operator.namespace, name) for name in names)]
        return bool(operator.bundle) and blocked.isdisjoint(scopes)

    return [Health(it, is_healthy(it)) for it in found]


def root_causes(cluster: Cluster) -> list[Cause]:
    """The causes in scope, under OLM v0, that no other cause explains."""
    return _roots(cluster, [cause for rule in RULES for cause in rule(cluster)])


def v1_root_causes(of_v1: V1Cluster, *, is_alone: bool = True) -> list[Cause]:
    """The same under OLM v1. Beside v0, the rules that hold for both are left to that."""
    found = [cause for rule in V1_RULES for cause in rule(of_v1)]
    found += (cause for rule in SHARED_RULES if is_alone for cause in rule(of_v1.cluster))
    return _roots(of_v1.cluster, found)


def _roots(cluster: Cluster, found: list[Cause]) -> list[Cause]:
    roots = _without_symptoms([cause for cause in found if not cause.is_fallback])
    explained = {ref(obj) for root in roots for obj in root.explains}
    blocked = {scope for root in roots if root.is_blocking for scope in root.blocks}
    for fallback in (cause for cause in found if cause.is_fallback):
        wider = (it for scope in fallback.blocks for it in (scope, Scope(scope.namespace), CLUSTER))
        if ref(fallback.subject) not in explained and blocked.isdisjoint(wider):
            roots.append(fallback)
            blocked.update(fallback.blocks if fallback.is_blocking else ())
    return [root for root in roots if any(map(cluster.scope.overlaps, root.blocks))]


def as_finding(cluster: Cluster, cause: Cause, olm: Olm = "v0") -> Finding:
    symptoms = _symptoms(cluster, cause, olm) if cause.is_blocking else []
    operator = _blocked_operator(cluster, cause, olm)
    return Finding(
        cause.id,
        cause.severity,
        cause.message,
        ref(cause.subject),
        list(dict.fromkeys(cause.evidence)),
        audience.fitted(cause.remedy, cause.subject, operator, cluster.snapshot.find),
        symptoms=abridged(symptoms, _MAX_SYMPTOMS),
        related=cause.related,
        field=cause.field,
    )


def _blocked_operator(cluster: Cluster, cause: Cause, olm: Olm) -> Operator | None:
    """The operator that a cause is about. Rules list that one first."""
    if olm == "v1":
        owner = cluster.snapshot.get(v1.CLUSTER_EXTENSION, v1.owner(cause.subject))
        extension = cause.subject if v1.CLUSTER_EXTENSION.matches(cause.subject) else owner
        return Operator.of_extension(extension) if extension else None
    installs = (
        it for scope in cause.blocks[:1] if scope.package for it in cluster.installs_in(scope)
    )
    return next(map(Operator.of_install, installs), None)


def _within(scope: Scope, causes: list[Cause]) -> list[Cause]:
    """The causes that block something in the scope, other than by blocking the whole cluster."""
    return [it for it in causes if any(scope.overlaps(at) for at in it.blocks if at != CLUSTER)]


def _without_symptoms(causes: list[Cause]) -> list[Cause]:
    """Fold each cause that another explains into that one, which takes over its scopes."""
    explainers = defaultdict(list)
    for index, cause in enumerate(causes):
        for obj in cause.explains if cause.is_blocking else ():
            explainers[ref(obj)].append(index)
    roots = dict(enumerate(causes))
    # From the last rule up, so that of two causes that explain each other the earlier one stays.
    for index in reversed(range(len(causes))):
        symptom = roots[index]
        for other in explainers[ref(symptom.subject)]:
            root = roots.get(other)
            if root and other != index and root.severity in ("error", symptom.severity):
                blocks = [*root.blocks, *symptom.blocks]
                explains = [*root.explains, *symptom.explains]
                roots[other] = replace(root, blocks=blocks, explains=explains)
                del roots[index]
                break
    return list(roots.values())


def _symptoms(cluster: Cluster, cause: Cause, olm: Olm) -> list[str]:
    """The unhealthy objects among those that the cause explains, and in the installs it blocks."""
    objects: list[Object] = list(cause.explains)
    for scope in dict.fromkeys(cause.blocks) if olm == "v0" else ():
        for install in cluster.installs_in(scope):
            objects += [install.subscription, *([install.csv] if install.csv else [])]
    states = ((obj, state_of(obj)) for obj in objects if ref(obj) != ref(cause.subject))
    lines = (
        f"{ref(obj)}: {state.text}"
        for obj, state in states
        if not state.is_healthy and ("status" in obj or olm_kinds.SUBSCRIPTION.matches(obj))
    )
    return list(dict.fromkeys(lines))


def _incomplete(gaps: list[Gap]) -> Iterator[Finding]:
    reasons = {gap.what: gap.why for gap in reversed(gaps)}
    if names := list(dict.fromkeys(gap.what for gap in gaps)):
        yield Finding(
            "snapshot-incomplete",
            "info",
            f"Not seen, or seen only in part: {listing(names, 12)}. A cause there would be missed.",
            evidence=[f"{name}: {reasons[name]}" for name in names[:12]],
            fix=[Comment("Run doctor with permission to read these, or on a dump that has them.")],
        )
