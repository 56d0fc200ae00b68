"""Namespaces in which dependency resolution fails.

OLM puts one message on every Subscription of the namespace, and can leave it there after its
cause has gone. So each claim in it is checked against the objects.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.diagnosis.cause import SETTLED, SLOW, Cause, listing, quote_status
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.remedies import kubectl_in
from olmkit.diagnosis.rules.catalogs import is_serving
from olmkit.findings.remedy import Advice, Command, Comment, command, disabled, kubectl
from olmkit.objects import Object, name_of, namespace_of

_UNREFERENCED = re.compile(r"clusterserviceversion (\S+) exists and is not referenced")
_DEMAND = re.compile(
    r"subscription (\S+) requires (?:at least one of )?(\S+(?:(?:,| or) \S+/\S+)*)"
)
_NEXT_CLAUSE = r"(?=, (?:subscription|bundle|clusterserviceversion|there can) |, \S+/\S+ |$)"
_REQUIREMENT = re.compile(rf"bundle (\S+) requires an operator (.*?){_NEXT_CLAUSE}", re.DOTALL)
_TWO_PROVIDERS = re.compile(r"(?:provide|only one provider of) (\S+ \(\S+\))")
_EXCLUSION = re.compile(r" provide |only one |originate from|conflicts with")
_BROKEN_GRAPH = re.compile(r"replacement chain|no channel heads|cycle exists in the chain")
_FOR_OTHER_RULES = re.compile(
    r"no operators found (from|in|with) |error using catalogsource|OperatorGroup"
)


def unsatisfiable(cluster: Cluster) -> Iterator[Cause]:
    for namespace, installs in cluster.by_namespace.items():
        messages = {item.resolution_error: item for item in installs}
        for text, reporter in messages.items():
            is_ours = text and not _FOR_OTHER_RULES.search(text)
            if is_ours and (cause := _interpret(cluster, reporter, text)):
                visible = cluster.visible_catalogs(reporter)
                is_current = all(is_serving(cluster, catalog) for catalog in visible)
                yield replace(
                    cause,
                    blocks=[*cause.blocks, *cluster.resolving(namespace)],
                    lasting_after=cause.lasting_after if is_current else None,
                )


def _interpret(cluster: Cluster, reporter: Install, text: str) -> Cause | None:
    namespace, snapshot = reporter.namespace, cluster.snapshot
    installs = {name_of(item.subscription): item for item in cluster.by_namespace[namespace]}
    requirements = _REQUIREMENT.findall(text)
    # The Subscription that asks for a bundle with an unmet requirement comes first.
    demands = _DEMAND.findall(text)
    demands.sort(key=lambda demand: all(name not in demand[1] for name, _ in requirements))
    if any(_is_stale(installs.get(name), candidates) for name, candidates in demands):
        return None
    unreferenced = [snapshot.named(olm.CSV, it, namespace) for it in _UNREFERENCED.findall(text)]
    if not all(_is_orphan(cluster, csv) for csv in unreferenced):
        return None
    named = [installs[name] for name, _ in demands]
    culprit = named[0] if named else reporter
    show = kubectl_in(namespace, "get", f"{olm.SUBSCRIPTION.resource},csv")
    cause = Cause(
        "resolution-failed",
        culprit.subscription,
        f"OLM cannot work out what to install in namespace {namespace}.",
        [reporter.quote("ResolutionFailed")],
        [Advice("Remove one side of the conflict that the evidence names."), show],
        [item.scope for item in named or [reporter] if item.needs_resolver],
        lasting_after=SETTLED,
    )
    if unreferenced and _EXCLUSION.search(text):
        return _orphaned(cluster, cause, unreferenced[0], culprit)
    if requirements:
        return _dependency(cause, text, named)
    if _BROKEN_GRAPH.search(text):
        culprit = next((item for item in installs.values() if f'"{item.package}"' in text), culprit)
        return replace(
            cause,
            id="catalog-graph-invalid",
            subject=culprit.catalog or culprit.subscription,
            message="A channel's upgrade graph has no single head, so OLM cannot order it.",
            remedy=[
                Advice("Correct the channel's edges, and publish the catalog again."),
                command("olmkit catalog validate", "CATALOG_FOLDER"),
            ],
        )
    if (providers := _TWO_PROVIDERS.search(text)) and len({item.package for item in named}) > 1:
        newest = min(named, key=lambda item: (bool(item.csv), snapshot.age(item.subscription)))
        return replace(
            cause,
            id="api-owner-conflict",
            subject=newest.subscription,
            message=f"{listing(item.package for item in named)} each provide {providers[1]}, and a "
            "namespace can have only one provider.",
            remedy=[_unsubscribe(newest)],
        )
    reason = reporter.true_condition("ResolutionFailed").get("reason")
    is_final = reason == "ConstraintsNotSatisfiable"
    return replace(cause, is_fallback=True, lasting_after=SETTLED if is_final else SLOW)


def _is_stale(install: Install | None, candidates: str) -> bool:
    """Whether the Subscription has gone, or has got a CSV, since the resolver wrote its message."""
    return not install or (install.csv is not None and "@existing" not in candidates)


def _is_orphan(cluster: Cluster, csv: Object) -> bool:
    """The resolver says the same of a CSV that is being replaced, which is no fault of its own."""
    is_gone = cluster.snapshot.lacks(olm.CSV, name_of(csv), namespace_of(csv))
    is_replaced = csvs.phase(csv) in ("Replacing", "Deleting") or not cluster.is_live(csv)
    near = cluster.by_namespace[namespace_of(csv)]
    is_known = "spec" in csv or not any(item.installed_csv for item in near)
    return is_known and not (is_gone or is_replaced or cluster.install_of(csv))


def _orphaned(cluster: Cluster, cause: Cause, csv: Object, blocked: Install) -> Cause:
    note = Comment("Delete the CSV. Its CRDs and custom resources stay:")
    return replace(
        cause,
        id="orphaned-csv",
        subject=csv,
        message=f"{name_of(csv)} belongs to no Subscription, and OLM cannot install "
        f"{blocked.package} beside it.",
        evidence=[*cause.evidence, *([quote_status(csv)] if "status" in csv else [])],
        remedy=[note, kubectl("delete", csv)],
        # OLM also says this of a new CSV until the Subscription's status has caught up.
        lasting_after=SETTLED if cluster.snapshot.age(csv) > SLOW else SLOW,
    )


def _dependency(cause: Cause, text: str, named: list[Install]) -> Cause:
    requirements = _REQUIREMENT.findall(text)
    bundles = {bundle for bundle, _ in requirements}
    needs = listing((f"{bundle} requires an operator {what}" for bundle, what in requirements), 3)
    verdict = "no visible catalog has one"
    if _EXCLUSION.search(text):
        verdict = "what provides it conflicts with another operator"
    return replace(
        cause,
        id="dependency-unsatisfiable",
        message=f"{needs}, and {verdict}.",
        remedy=[
            Advice("Add a catalog that has it, here or in the global namespace."),
            Comment("Until then, this unblocks the namespace's other operators:"),
            _unsubscribe(named[0]) if named else disabled(kubectl("delete", cause.subject)),
        ],
        explains=[item.csv for item in named if item.csv and name_of(item.csv) in bundles],
    )


def _unsubscribe(install: Install) -> Command:
    """An operator that runs would lose its settings and its upgrades with its Subscription."""
    step = kubectl("delete", install.subscription)
    return disabled(step) if install.csv and csvs.phase(install.csv) == "Succeeded" else step
