"""Namespaces that the resolver finds no answer for.

OLM puts one message on every Subscription of the namespace, and can leave it there after its
cause has gone. So each claim in it is checked against the objects.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.diagnosis.cause import SETTLED, SLOW, Cause, listing, quote_condition, quote_status
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.rules.catalogs import is_serving
from olmkit.findings.remedy import Command, Comment, command, disabled, kubectl
from olmkit.objects import Object, name_of, namespace_of

_UNREFERENCED = re.compile(r"clusterserviceversion (\S+) exists and is not referenced")
_DEMAND = re.compile(
    r"subscription (\S+) requires (?:at least one of )?(\S+(?:(?:,| or) \S+/\S+)*)"
)
_NEXT_CLAUSE = r"(?=, (?:subscription|bundle|clusterserviceversion|there can) |, \S+/\S+ |$)"
_REQUIREMENT = re.compile(rf"bundle (\S+) requires an operator (.*?){_NEXT_CLAUSE}", re.DOTALL)
_RIVALRY = re.compile(r"(?:provide|only one provider of) (\S+ \(\S+\))")
_EXCLUSION = re.compile(r" provide |only one |originate from|conflicts with")
_BROKEN_GRAPH = re.compile(r"replacement chain|no channel heads|cycle exists in the chain")
_ELSEWHERE = re.compile(
    r"no operators found (from|in|with) |error using catalogsource|OperatorGroup"
)


def unsatisfiable(cluster: Cluster) -> Iterator[Cause]:
    for namespace, installs in cluster.by_namespace.items():
        complaints = {item.complaint("ResolutionFailed").get("message"): item for item in installs}
        for said, witness in complaints.items():
            if said and not _ELSEWHERE.search(said) and (cause := _read(cluster, witness, said)):
                visible = [
                    catalog
                    for catalog in cluster.snapshot.all(olm.CATALOG_SOURCE)
                    if cluster.sees(witness, namespace_of(catalog))
                ]
                is_current = all(is_serving(cluster, catalog) for catalog in visible)
                yield replace(
                    cause,
                    reach=[*cause.reach, *cluster.resolving(namespace)],
                    lasting_after=cause.lasting_after if is_current else None,
                )


def _read(cluster: Cluster, witness: Install, said: str) -> Cause | None:
    installs = {
        name_of(item.subscription): item for item in cluster.by_namespace[witness.namespace]
    }
    requirements = _REQUIREMENT.findall(said)
    # The Subscription that asks for a needy bundle comes first: it is the one to blame.
    demands = sorted(
        _DEMAND.findall(said),
        key=lambda demand: all(name not in demand[1] for name, _ in requirements),
    )
    if any(_is_overtaken(installs.get(name), candidates) for name, candidates in demands):
        return None
    unreferenced = [
        cluster.snapshot.get(olm.CSV, name, witness.namespace)
        or olm.CSV.new(name, witness.namespace)
        for name in _UNREFERENCED.findall(said)
    ]
    if not all(_is_orphan(cluster, csv) for csv in unreferenced):
        return None
    named = [installs[name] for name, _ in demands]
    culprit = named[0] if named else witness
    cause = Cause(
        "resolution-failed",
        culprit.subscription,
        f"OLM cannot work out what to install in namespace {witness.namespace}.",
        [quote_condition(witness.subscription, witness.complaint("ResolutionFailed"))],
        [
            Comment("Remove one side of the conflict that the evidence names."),
            _subscriptions(witness),
        ],
        [item.scope for item in named or [witness] if item.needs_resolver],
        lasting_after=SETTLED,
    )
    if unreferenced and _EXCLUSION.search(said):
        return _orphaned(cluster, cause, unreferenced[0], culprit)
    if requirements:
        return _dependency(cause, requirements, named, is_conflict=bool(_EXCLUSION.search(said)))
    if _BROKEN_GRAPH.search(said):
        culprit = next((item for item in installs.values() if f'"{item.package}"' in said), culprit)
        return replace(
            cause,
            id="catalog-graph-invalid",
            subject=culprit.catalog or culprit.subscription,
            message="A channel's upgrade graph has no single head, so OLM cannot order it.",
            remedy=[
                Comment("Correct the channel's edges, and publish the catalog again:"),
                command("olmkit catalog validate", "CATALOG_FOLDER"),
            ],
        )
    if (rivalry := _RIVALRY.search(said)) and len({item.package for item in named}) > 1:
        newest = min(
            named, key=lambda item: (bool(item.csv), cluster.snapshot.age(item.subscription))
        )
        return replace(
            cause,
            id="api-owner-conflict",
            subject=newest.subscription,
            message=f"{listing(item.package for item in named)} each provide {rivalry[1]}, and a "
            "namespace can have only one provider.",
            remedy=[_unsubscribe(newest)],
        )
    is_verdict = witness.complaint("ResolutionFailed").get("reason") == "ConstraintsNotSatisfiable"
    return replace(cause, is_guess=True, lasting_after=SETTLED if is_verdict else SLOW)


def _is_overtaken(install: Install | None, candidates: str) -> bool:
    """Whether the Subscription has gone, or has got a CSV, since the resolver spoke of it."""
    return not install or (install.csv is not None and "@existing" not in candidates)


def _is_orphan(cluster: Cluster, csv: Object) -> bool:
    """The resolver says the same of a CSV that is being replaced, which is no fault of its own."""
    is_gone = cluster.snapshot.lacks(olm.CSV, name_of(csv), namespace_of(csv))
    is_leaving = csvs.phase(csv) in ("Replacing", "Deleting") or not cluster.live([csv])
    is_known = "spec" in csv or not any(
        item.status("installedCSV") for item in cluster.by_namespace[namespace_of(csv)]
    )
    return is_known and not (is_gone or is_leaving or cluster.install_of(csv))


def _orphaned(cluster: Cluster, cause: Cause, csv: Object, blocked: Install) -> Cause:
    return replace(
        cause,
        id="orphaned-csv",
        subject=csv,
        message=f"{name_of(csv)} belongs to no Subscription, and OLM cannot install "
        f"{blocked.package} beside it.",
        evidence=[*cause.evidence, *([quote_status(csv)] if "status" in csv else [])],
        remedy=[Comment("Its CRDs and custom resources stay:"), kubectl("delete", csv)],
        # OLM also says this of a new CSV until the Subscription's status has caught up.
        lasting_after=SETTLED if cluster.snapshot.age(csv) > SLOW else SLOW,
    )


def _dependency(
    cause: Cause, requirements: list[tuple[str, str]], named: list[Install], *, is_conflict: bool
) -> Cause:
    bundles = {bundle for bundle, _ in requirements}
    needs = listing((f"{bundle} requires an operator {what}" for bundle, what in requirements), 3)
    verdict = (
        "what provides it conflicts with another operator"
        if is_conflict
        else "no catalog in sight has one"
    )
    return replace(
        cause,
        id="dependency-unsatisfiable",
        message=f"{needs}, and {verdict}.",
        remedy=[
            Comment("Add a catalog that has it, here or in the global namespace. Until then, this"),
            Comment("frees the namespace's other operators:"),
            _unsubscribe(named[0]) if named else disabled(kubectl("delete", cause.subject)),
        ],
        explains=[item.csv for item in named if item.csv and name_of(item.csv) in bundles],
    )


def _unsubscribe(install: Install) -> Command:
    """An operator that runs would lose its settings and its upgrades with its Subscription."""
    step = kubectl("delete", install.subscription)
    return disabled(step) if install.csv and csvs.phase(install.csv) == "Succeeded" else step


def _subscriptions(install: Install) -> Command:
    return command("kubectl", "-n", install.namespace, "get", f"{olm.SUBSCRIPTION.resource},csv")
