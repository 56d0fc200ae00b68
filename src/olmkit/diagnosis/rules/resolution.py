"""Resolution that fails: a Subscription names what does not exist, or constraints conflict.

OLM puts one message on every Subscription of the namespace, and can leave it there after its
cause has gone. So each claim in it is checked against the objects.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.diagnosis.cause import SETTLED, SLOW, Cause, listing, quote, quote_status
from olmkit.diagnosis.cluster import Cluster, entry_names
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.remedies import kubectl_in
from olmkit.diagnosis.rules.catalogs import is_serving
from olmkit.findings.remedy import (
    Advice,
    Command,
    Comment,
    ask_publisher,
    command,
    disabled,
    kubectl,
    patch,
)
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
_FIELDS = ("sourceNamespace", "source", "name", "channel", "startingCSV")
_NO_CATALOG = re.compile(
    r"no operators found from catalog (?P<source>\S*) in namespace (?P<sourceNamespace>\S*) "
    r"referenced by subscription (?P<subscription>[^\s,]+)"
)
_NO_ENTRY = re.compile(
    r"no operators found (with name (?P<startingCSV>\S+) )?(in channel (?P<channel>.*?) of|in) "
    r"package (?P<name>\S+) in the catalog referenced by subscription (?P<subscription>[^\s,]+)"
)
_Problem = tuple[str, Object]
"""What is wrong, and the correction for the Subscription's spec."""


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


def target_missing(cluster: Cluster) -> Iterator[Cause]:
    for install in cluster.installs:
        refused = _refused_field(install)
        problem = _no_catalog(cluster, install, refused) or _no_entry(cluster, install, refused)
        if not problem:
            continue
        subscription = install.subscription
        message, correction = problem
        spec = ", ".join(f"{key} {value}" for key in _FIELDS if (value := install.spec(key)))
        evidence = [quote(subscription, spec)]
        if refused:
            evidence.append(install.quote("ResolutionFailed"))
        is_current = not install.catalog or is_serving(cluster, install.catalog)
        yield Cause(
            "subscription-target-missing",
            subscription,
            message,
            evidence,
            [patch(subscription, spec=correction)],
            [install.scope, *cluster.resolving(install.namespace)],
            lasting_after=SETTLED if refused and is_current else None,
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
                ask_publisher(
                    "Correct the channel's edges, and publish the catalog again.",
                    "a catalog in which each channel has one head",
                    is_in_bundle=False,
                ),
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


def _refused_field(install: Install) -> str | None:
    """The field that OLM's resolver refused, unless the Subscription has changed since."""
    text = install.resolution_error
    for match in (*_NO_CATALOG.finditer(text), *_NO_ENTRY.finditer(text)):
        named = {key: value for key, value in match.groupdict().items() if value is not None}
        is_ours = named.pop("subscription") == name_of(install.subscription)
        if is_ours and all(install.spec(key) == value for key, value in named.items()):
            return max(named, key=_FIELDS.index)
    return None


def _no_catalog(cluster: Cluster, install: Install, refused: str | None) -> _Problem | None:
    namespace, name = install.source
    is_unknown = not install.catalog and not cluster.snapshot.covers(olm.CATALOG_SOURCE, namespace)
    is_absent = cluster.snapshot.lacks(olm.CATALOG_SOURCE, name, namespace)
    if is_absent or (is_unknown and refused == "source"):
        message = f"There is no catalog {name} in namespace {namespace}."
    elif not cluster.sees(install, namespace) and not install.current_csv:
        message = (
            f"Namespace {install.namespace} cannot see catalog {namespace}/{name}, which is "
            "neither its own nor global."
        )
    else:
        return None
    visible = [(namespace_of(it), name_of(it)) for it in cluster.visible_catalogs(install)]
    having = [source for source in visible if install.package in cluster.packages.get(source, ())]
    by_name = {source[1]: source for source in having or visible}
    guess = _closest(name, by_name) or (having[0][1] if having else None)
    namespace, name = by_name[guess] if guess else (install.namespace, "CATALOG")
    seen = f" It sees {listing('/'.join(source) for source in visible)}." if visible else ""
    return message + seen, {"source": name, "sourceNamespace": namespace}


def _no_entry(cluster: Cluster, install: Install, refused: str | None) -> _Problem | None:
    package, channel, start = map(install.spec, ("name", "channel", "startingCSV"))
    catalog, manifest = install.source[1], cluster.package(install)
    is_up = install.catalog and is_serving(cluster, install.catalog)
    is_empty = refused == "source" and is_up and install.source not in cluster.packages
    # While a plan waits for approval OLM does not resolve, so it refuses nothing.
    is_waiting = install.true_condition("InstallPlanPending").get("reason") == "RequiresApproval"
    is_withdrawn = is_waiting and is_up and install.source in cluster.packages
    if not manifest and (refused == "name" or is_empty or is_withdrawn):
        return _no_package(cluster, install)
    channels = {item.get("name", ""): item for item in manifest.get("channels", ())}
    if channel and channel not in channels and (manifest or refused == "channel"):
        message = f"Package {package} in catalog {catalog} has no channel {channel}."
        guess = _closest(channel, channels) or manifest.get("defaultChannel") or "CHANNEL"
        return message + _choices(channels), {"channel": guess}
    names = entry_names(channels.get(channel, {}))
    if refused == "startingCSV" and start not in names and not install.csv:
        message = f"The channel of {package} has no {start} to start from."
        return message + _choices(names), {"startingCSV": None}
    return None


def _no_package(cluster: Cluster, install: Install) -> _Problem:
    message = f"Catalog {install.source[1]} has no package {install.package}."
    for (namespace, name), packages in cluster.visible_packages(install).items():
        if install.package in packages:
            correction = {"source": name, "sourceNamespace": namespace}
            return f"{message} Catalog {namespace}/{name} does.", correction
    known = cluster.packages.get(install.source, {})
    return message + _choices(known), {"name": _closest(install.package, known) or "PACKAGE"}


def _choices(names: Iterable[str]) -> str:
    return f" It has {shown}." if (shown := listing(names)) else ""


def _closest(name: str, known: Iterable[str]) -> str | None:
    return next(iter(get_close_matches(name, list(known), n=1)), None)
