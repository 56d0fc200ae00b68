"""Upgrades that do not happen, about which OLM says little or nothing."""

from collections.abc import Iterator
from dataclasses import replace

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api.graph import Entry, preference_order, upgrades
from olmkit.diagnosis import remedies
from olmkit.diagnosis.cause import SETTLED, Cause, listing, quote, quote_status
from olmkit.diagnosis.cluster import Cluster, entry_names
from olmkit.diagnosis.holds import Hold, Holds
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.rules.catalogs import is_serving
from olmkit.findings.remedy import Advice, Comment, ask_publisher, kubectl, patch
from olmkit.objects import Object, Ref, dig, name_of, namespace_of, ref
from olmkit.semver import Version

_OVERRIDE = {"type": "Upgradeable", "status": "True", "reason": "Overridden", "message": "by hand"}
_RELEASE_HOLD = Advice(
    "Add a catalog that has what is required, here or in the global namespace. If another "
    "operator is in the way, move it to a version that fits, or remove it."
)


def blocked_by_condition(cluster: Cluster) -> Iterator[Cause]:
    for csv in cluster.csvs:
        if dig(csv, "status", "reason") != "OperatorConditionNotUpgradeable":
            continue
        old, namespace = csvs.replaces(csv), namespace_of(csv)
        condition = cluster.snapshot.named(olm.OPERATOR_CONDITION, old, namespace)
        if _upgradeable(condition, "spec", "overrides").get("status") == "True":
            continue
        found = (_upgradeable(condition, part, "conditions") for part in ("spec", "status"))
        reported: Object = next(filter(None, found), {})
        status = f"Upgradeable={reported.get('status')}"
        evidence = quote(condition, status, reported.get("reason"), reported.get("message"))
        yield Cause(
            "upgrade-blocked-by-condition",
            condition,
            f"{old} reports that it must not be upgraded now, which holds back {name_of(csv)}.",
            [*([evidence] if reported else []), quote_status(csv)],
            [
                Advice("Wait until the operator reports that it can be upgraded."),
                Comment("Or, if you are sure that it is safe, override the condition:"),
                patch(condition, spec={"overrides": [_OVERRIDE]}),
            ],
            cluster.blocked_by(csv),
            "warning",
            explains=cluster.lineage(csv),
        )


def not_taken(cluster: Cluster) -> Iterator[Cause]:
    """An operator that OLM is not upgrading, though its catalog has a newer version."""
    holds = Holds(cluster)
    for install in cluster.installs:
        newer, followed = _newer_channels(cluster, install), cluster.channel(install)
        if install.csv and followed in newer:
            yield _in_channel(cluster, holds, install, install.csv, followed)
        elif install.csv and followed and newer:
            yield _in_other_channel(cluster, holds, install, install.csv, newer)


def is_behind(cluster: Cluster, install: Install) -> bool:
    """Whether OLM has stopped upgrading an operator before its channel's head."""
    return cluster.channel(install) in _newer_channels(cluster, install)


def has_newer(cluster: Cluster, install: Install) -> bool:
    """Whether `not_taken` would advise a newer version, in any channel."""
    newer = _newer_channels(cluster, install)
    return is_behind(cluster, install) or any(_is_successor(cluster, install, it) for it in newer)


def _newer_channels(cluster: Cluster, install: Install) -> list[Object]:
    """The channels whose head is newer. There are none while OLM may still start an upgrade."""
    is_busy = install.is_unpacking or install.true_condition("ResolutionFailed")
    installed = csvs.version(install.csv)
    if not installed or not install.is_settled or is_busy:
        return []
    channels = cluster.package(install).get("channels", ())
    newer = [item for item in channels if (head := _head_version(item)) and head > installed]
    return [] if newer and install.catalog and not is_serving(cluster, install.catalog) else newer


def _in_channel(
    cluster: Cluster, holds: Holds, install: Install, csv: Object, channel: Object
) -> Cause:
    old, head = name_of(csv), channel.get("currentCSV", "")
    version, entries = csvs.version(csv), channel.get("entries", [])
    edge = f"{head} with skipRange '>={version} <{_head_version(channel)}'"
    cause = Cause(
        "no-upgrade-edge",
        install.subscription,
        f"Channel {channel.get('name')} has {head}, but nothing in it replaces or skips {old}.",
        _evidence(install, csv, channel),
        [
            ask_publisher(f"Publish {edge}.", edge, is_in_bundle=False),
            Comment("Or reinstall, if the operator can skip versions. Its custom resources stay:"),
            kubectl("delete", csv),
            *remedies.resubscribe(install.subscription, None),
        ],
        [install.scope],
        is_fallback=True,
        related=[Ref.to(olm.CSV.name, name, install.namespace) for name in (head, old)],
    )
    successors = _successors(channel, csv)
    if not successors:
        return replace(cause, lasting_after=2 * SETTLED)
    new = successors[0]
    if hold := _hold(holds, install, channel, successors):
        lasting = 2 * SETTLED if hold.is_certain else None
        return replace(_held(cause, new, *hold.sentences), lasting_after=lasting)
    if needs := [
        need for it in entries if it.get("name") == new for need in it.get("requires", ())
    ]:
        return _held(cause, new, f"It needs {listing(needs, 3)}.")
    if _has_edges(channel):
        text = f"The catalog has an upgrade to {new}, which OLM has not taken."
        steps = [Advice("Run doctor again in a minute: OLM may not have read the catalog yet.")]
        return replace(cause, id="upgrade-not-taken", severity="info", message=text, remedy=steps)
    skip_range = dig(channel, "currentCSVDesc", "annotations", keys.SKIP_RANGE, default="")
    # A channel has one head, so every other entry of it has an edge that leads on.
    if old in entry_names(channel) or upgrades(Entry(head, "", (), skip_range), old, version):
        others = [name_of(it) for it in cluster.live(olm.CSV, install.namespace) if it is not csv]
        suspects = f" It may conflict with {listing(others)}, installed here." if others else ""
        unseen = "It has a required package or a constraint, which a PackageManifest does not show."
        return _held(cause, head, unseen + suspects)
    return cause


def _has_edges(channel: Object) -> bool:
    """Whether it was read from the catalog itself, and not from packageserver."""
    return any("skips" in entry for entry in channel.get("entries", ()))


def _hold(holds: Holds, install: Install, channel: Object, successors: list[str]) -> Hold | None:
    """What holds back the first successor, if all of them are held back."""
    found = [holds.of(install, channel.get("name", ""), successor) for successor in successors]
    return found[0] if found and all(found) else None


def _successors(channel: Object, csv: Object) -> list[str]:
    """The entries that OLM would consider as an upgrade of the CSV, the preferred one first.

    Where the edges are not known, the head stands in for them.
    """
    if not _has_edges(channel):
        return [channel.get("currentCSV", "")]
    entries = {it.name: it for it in map(Entry.from_json, channel.get("entries", ()))}
    head = entries.get(channel.get("currentCSV", ""))
    ranked = preference_order(head, list(entries.values())) if head else []
    return [it.name for it in ranked if upgrades(it, name_of(csv), csvs.version(csv))]


def _held(cause: Cause, new: str, *sentences: str) -> Cause:
    return replace(
        cause,
        id="dependency-unsatisfiable",
        message=" ".join([f"OLM silently passes over {new}.", *sentences]),
        remedy=[_RELEASE_HOLD],
    )


def _in_other_channel(
    cluster: Cluster, holds: Holds, install: Install, csv: Object, newer: list[Object]
) -> Cause:
    default = cluster.package(install).get("defaultChannel")
    channel = max(
        newer, key=lambda it: (_is_successor(cluster, install, it), it.get("name") == default)
    )
    name, head = channel.get("name", ""), channel.get("currentCSV", "")
    cause = Cause(
        "upgrade-in-other-channel",
        install.subscription,
        f"{head} is in channel {name}, and the Subscription follows "
        f"{install.spec('channel') or default}, which has nothing after {name_of(csv)}.",
        _evidence(install, csv, channel),
        [patch(install.subscription, spec={"channel": name})],
        [install.scope],
        "info",
        is_fallback=True,
        related=[Ref.to(olm.CSV.name, head, install.namespace), ref(csv)],
    )
    if not _is_successor(cluster, install, channel):
        return cause
    if hold := _hold(holds, install, channel, _successors(channel, csv)):
        # The Subscription is in the right channel for as long as the other could not be followed.
        message = " ".join([cause.message, "A switch would not upgrade it.", *hold.sentences])
        return replace(cause, message=message, remedy=[_RELEASE_HOLD])
    return replace(cause, id="no-upgrade-edge", severity="error")


def _is_successor(cluster: Cluster, install: Install, channel: Object) -> bool:
    """Whether releases have moved to this channel, and it does not just get them sooner."""
    head, default = _head_version(channel), cluster.package(install).get("defaultChannel")
    has_moved = channel.get("name") == default or install.installed_csv not in entry_names(channel)
    return bool(head and not head.prerelease) and has_moved


def _evidence(install: Install, csv: Object, channel: Object) -> list[str]:
    names = listing(entry_names(channel))
    manifest = olm.PACKAGE_MANIFEST.new(install.package, install.source[0])
    return [
        quote(install.subscription, dig(install.subscription, "status", "state"), name_of(csv)),
        quote(manifest, f"channel {channel.get('name')}", names or channel.get("currentCSV")),
    ]


def _head_version(channel: Object) -> Version | None:
    return Version.try_parse(dig(channel, "currentCSVDesc", "version"))


def _upgradeable(condition: Object, *path: str) -> Object:
    conditions = dig(condition, *path, default=())
    return next((item for item in conditions if item.get("type") == "Upgradeable"), {})
