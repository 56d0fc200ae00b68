"""From a snapshot to its root causes, each with its symptoms."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from olmkit.api import kinds as olm
from olmkit.diagnosis import deprecations, unknown
from olmkit.diagnosis.cause import Cause, listing
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.rules import RULES
from olmkit.diagnosis.scope import CLUSTER, Scope
from olmkit.diagnosis.snapshot.model import Snapshot
from olmkit.diagnosis.tree import Node, state_of, trees
from olmkit.findings import Finding, abridged, by_severity, fails, has_errors, ignoring
from olmkit.findings.remedy import Comment
from olmkit.objects import Object, ref
from olmkit.results import Result

_MAX_SYMPTOMS = 12


@dataclass(frozen=True, slots=True)
class Report(Result):
    JSON_KEYS = "healthy verdict findings"

    findings: list[Finding]
    """Root causes first."""
    trees: list[Node]
    """One for each operator in scope."""
    strict: bool = False
    """Whether a warning counts against health too."""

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
        return {"operators": self.trees}


def diagnose(
    snapshot: Snapshot,
    scope: Scope = CLUSTER,
    *,
    ignore: Collection[str] = (),
    strict: bool = False,
) -> Report:
    cluster = Cluster(snapshot, scope)
    causes = root_causes(cluster)
    findings = ignoring((as_finding(cluster, cause) for cause in causes), ignore)
    # An error that was found settles the verdict, whatever else could not be seen.
    if not has_errors(findings):
        findings += unknown.reasons(cluster, causes)
    for install in cluster.installs_in_scope:
        findings += deprecations.findings(install.subscription)
    findings = by_severity(ignoring([*findings, *_incomplete(snapshot)], ignore))
    return Report(findings, trees(cluster, causes), strict)


def root_causes(cluster: Cluster) -> list[Cause]:
    """The causes in scope that no other cause explains."""
    found = [cause for rule in RULES for cause in rule(cluster)]
    roots = _without_symptoms([cause for cause in found if not cause.is_fallback])
    explained = {ref(obj) for root in roots for obj in root.explains}
    blocked = {scope for root in roots if root.is_blocking for scope in root.blocks}
    for fallback in (cause for cause in found if cause.is_fallback):
        wider = (it for scope in fallback.blocks for it in (scope, Scope(scope.namespace), CLUSTER))
        if ref(fallback.subject) not in explained and blocked.isdisjoint(wider):
            roots.append(fallback)
            blocked.update(fallback.blocks if fallback.is_blocking else ())
    return [root for root in roots if any(map(cluster.scope.overlaps, root.blocks))]


def as_finding(cluster: Cluster, cause: Cause) -> Finding:
    return Finding(
        cause.id,
        cause.severity,
        cause.message,
        ref(cause.subject),
        list(dict.fromkeys(cause.evidence)),
        cause.remedy,
        symptoms=abridged(_symptoms(cluster, cause), _MAX_SYMPTOMS) if cause.is_blocking else (),
        related=cause.related,
        field=cause.field,
    )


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


def _symptoms(cluster: Cluster, cause: Cause) -> list[str]:
    """The unhealthy objects among those that the cause explains, and in the installs it blocks."""
    objects: list[Object] = list(cause.explains)
    for scope in dict.fromkeys(cause.blocks):
        for install in cluster.installs_in(scope):
            objects += [install.subscription, *([install.csv] if install.csv else [])]
    states = ((obj, state_of(obj)) for obj in objects if ref(obj) != ref(cause.subject))
    lines = (
        f"{ref(obj)}: {state.text}"
        for obj, state in states
        if not state.is_healthy and ("status" in obj or olm.SUBSCRIPTION.matches(obj))
    )
    return list(dict.fromkeys(lines))


def _incomplete(snapshot: Snapshot) -> Iterator[Finding]:
    reasons = {gap.what: gap.why for gap in reversed(snapshot.gaps)}
    if names := list(dict.fromkeys(gap.what for gap in snapshot.gaps)):
        yield Finding(
            "snapshot-incomplete",
            "info",
            f"Not seen, or seen only in part: {listing(names, 12)}. A cause there would be missed.",
            evidence=[f"{name}: {reasons[name]}" for name in names[:12]],
            fix=[Comment("Run doctor with permission to read these, or on a dump that has them.")],
        )
