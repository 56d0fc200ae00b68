"""Subscriptions to a catalog, package, channel or starting CSV that does not exist."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from olmkit.api import kinds as olm
from olmkit.diagnosis.cause import SETTLED, Cause, listing, quote
from olmkit.diagnosis.cluster import Cluster, entry_names
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.rules.catalogs import is_serving
from olmkit.findings.remedy import patch
from olmkit.objects import Object, name_of, namespace_of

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
    for (namespace, name), packages in cluster.packages.items():
        if install.package in packages and cluster.sees(install, namespace):
            correction = {"source": name, "sourceNamespace": namespace}
            return f"{message} Catalog {namespace}/{name} does.", correction
    known = cluster.packages.get(install.source, {})
    return message + _choices(known), {"name": _closest(install.package, known) or "PACKAGE"}


def _choices(names: Iterable[str]) -> str:
    return f" It has {shown}." if (shown := listing(names)) else ""


def _closest(name: str, known: Iterable[str]) -> str | None:
    return next(iter(get_close_matches(name, list(known), n=1)), None)
