"""Subscriptions to a catalog, package, channel or starting CSV that does not exist."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from olmkit.api import kinds as olm
from olmkit.diagnosis.cause import SETTLED, Cause, listing, quote, quote_condition
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.rules.catalogs import is_serving
from olmkit.findings.remedy import patch
from olmkit.objects import Object, name_of, namespace_of

_NO_CATALOG = re.compile(
    r"no operators found from catalog (?P<source>\S*) in namespace (?P<sourceNamespace>\S*) "
    r"referenced by subscription (?P<subscription>[^\s,]+)"
)
_NO_ENTRY = re.compile(
    r"no operators found (with name (?P<startingCSV>\S+) )?(in channel (?P<channel>.*?) of|in) "
    r"package (?P<name>\S+) in the catalog referenced by subscription (?P<subscription>[^\s,]+)"
)


class _Miss(NamedTuple):
    message: str
    correction: Object
    """For the Subscription's spec."""


def target_missing(cluster: Cluster) -> Iterator[Cause]:
    for install in cluster.installs:
        refused = _refused_field(install)
        miss = _missing_catalog(cluster, install, refused) or _missing_entry(
            cluster, install, refused
        )
        if not miss:
            continue
        subscription = install.subscription
        spec = ", ".join(f"{key} {value}" for key in _FIELDS if (value := install.spec(key)))
        evidence = [quote(subscription, spec)]
        if refused:
            evidence.append(quote_condition(subscription, install.complaint("ResolutionFailed")))
        is_current = not install.catalog or is_serving(cluster, install.catalog)
        yield Cause(
            "subscription-target-missing",
            subscription,
            miss.message,
            evidence,
            [patch(subscription, spec=miss.correction)],
            [install.scope, *cluster.resolving(install.namespace)],
            lasting_after=SETTLED if refused and is_current else None,
        )


_FIELDS = ("sourceNamespace", "source", "name", "channel", "startingCSV")


def _refused_field(install: Install) -> str | None:
    """The field that OLM's resolver refused, unless the Subscription has changed since."""
    said = install.complaint("ResolutionFailed").get("message", "")
    for match in (*_NO_CATALOG.finditer(said), *_NO_ENTRY.finditer(said)):
        named = {key: value for key, value in match.groupdict().items() if value is not None}
        is_ours = named.pop("subscription") == name_of(install.subscription)
        if is_ours and all(install.spec(key) == value for key, value in named.items()):
            return max(named, key=_FIELDS.index)
    return None


def _missing_catalog(cluster: Cluster, install: Install, refused: str | None) -> _Miss | None:
    namespace, name = install.source
    is_unknown = not install.catalog and not cluster.snapshot.covers(olm.CATALOG_SOURCE, namespace)
    if cluster.snapshot.lacks(olm.CATALOG_SOURCE, name, namespace) or (
        is_unknown and refused == "source"
    ):
        message = f"There is no catalog {name} in namespace {namespace}."
    elif not cluster.sees(install, namespace) and not install.status("currentCSV"):
        message = (
            f"Namespace {install.namespace} cannot see catalog {namespace}/{name}, which is "
            "neither its own nor global."
        )
    else:
        return None
    visible = [
        (namespace_of(catalog), name_of(catalog))
        for catalog in cluster.snapshot.all(olm.CATALOG_SOURCE)
        if cluster.sees(install, namespace_of(catalog))
    ]
    offering = [source for source in visible if cluster.offer(source, install.package)]
    by_name = {source[1]: source for source in offering or visible}
    guess = _closest(name, by_name) or (offering[0][1] if offering else None)
    namespace, name = by_name[guess] if guess else (install.namespace, "CATALOG")
    seen = f" It sees {listing('/'.join(source) for source in visible)}." if visible else ""
    return _Miss(message + seen, {"source": name, "sourceNamespace": namespace})


def _missing_entry(cluster: Cluster, install: Install, refused: str | None) -> _Miss | None:
    package, channel, start = map(install.spec, ("name", "channel", "startingCSV"))
    catalog, offer = install.source[1], cluster.offer(install.source, package)
    is_up = install.catalog and is_serving(cluster, install.catalog)
    is_empty = refused == "source" and is_up and install.source not in cluster.offers
    # While a plan waits for approval OLM does not resolve, so it refuses nothing.
    is_waiting = install.complaint("InstallPlanPending").get("reason") == "RequiresApproval"
    is_withdrawn = is_waiting and is_up and install.source in cluster.offers
    if not offer and (refused == "name" or is_empty or is_withdrawn):
        return _missing_package(cluster, install)
    channels = {item.get("name", ""): item for item in (offer or {}).get("channels", ())}
    if channel and channel not in channels and (offer or refused == "channel"):
        default = (offer or {}).get("defaultChannel")
        return _Miss(
            f"Package {package} in catalog {catalog} has no channel {channel}.{_choices(channels)}",
            {"channel": _closest(channel, channels) or default or "CHANNEL"},
        )
    names = [entry.get("name", "") for entry in channels.get(channel, {}).get("entries", ())]
    if refused == "startingCSV" and start not in names and not install.csv:
        return _Miss(
            f"The channel of {package} has no {start} to start from.{_choices(names)}",
            {"startingCSV": None},
        )
    return None


def _missing_package(cluster: Cluster, install: Install) -> _Miss:
    message = f"Catalog {install.source[1]} has no package {install.package}."
    for (namespace, name), packages in cluster.offers.items():
        if install.package in packages and cluster.sees(install, namespace):
            correction = {"source": name, "sourceNamespace": namespace}
            return _Miss(f"{message} Catalog {namespace}/{name} does.", correction)
    known = cluster.offers.get(install.source, {})
    return _Miss(message + _choices(known), {"name": _closest(install.package, known) or "PACKAGE"})


def _choices(names: Iterable[str]) -> str:
    return f" It has {shown}." if (shown := listing(names)) else ""


def _closest(name: str, known: Iterable[str]) -> str | None:
    return next(iter(get_close_matches(name, list(known), n=1)), None)
