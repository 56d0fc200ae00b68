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
from olmkit.diagnosis.holds import Holds
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.rules.catalogs import is_serving
from olmkit.findings.remedy import Advice, Comment, kubectl, patch
from olmkit.objects import Object, Ref, dig, name_of, namespace_of, ref
from olmkit.semver import Version

_OVERRIDE = {"type": "Upgradeable", "status": "True", "reason": "Overridden", "message": "by hand"}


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
            yield _in_other_channel(install, install.csv, cluster.package(install), newer)


def is_behind(cluster: Cluster, install: Install) -> bool:
    """Whether OLM has stopped upgrading an operator before its channel's head."""
    return cluster.channel(install) in _newer_channels(cluster, install)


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
    cause = Cause(
        "no-upgrade-edge",
        install.subscription,
        f"Channel {channel.get('name')} has {head}, but nothing in it replaces or skips {old}.",
        _evidence(install, csv, channel),
        [
            Advice(f"Publish {head} with skipRange '>={version} <{_head_version(channel)}'."),
            Comment("Or reinstall, if the operator can skip versions. Its custom resources stay:"),
            kubectl("delete", csv),
            *remedies.resubscribe(install.subscription, None),
        ],
        [install.scope],
        is_fallback=True,
        related=[Ref.to(olm.CSV.name, name, install.namespace) for name in (head, old)],
    )
    is_read = any("skips" in entry for entry in entries)  # from the catalog itself
    successors = _successors(channel, csv) if is_read else [head]
    if not successors:
        return replace(cause, lasting_after=2 * SETTLED)
    new, name = successors[0], channel.get("name", "")
    found = [holds.of(install, name, successor) for successor in successors]
    if (hold := found[0]) and all(found):
        lasting = 2 * SETTLED if hold.is_certain else None
        return replace(_held(cause, new, *hold.sentences), lasting_after=lasting)
    if needs := [
        need for it in entries if it.get("name") == new for need in it.get("requires", ())
    ]:
        return _held(cause, new, f"It needs {listing(needs, 3)}.")
    if is_read:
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


def _successors(channel: Object, csv: Object) -> list[str]:
    """The entries that OLM would consider as an upgrade of the CSV, the preferred one first."""
    entries = {it.name: it for it in map(Entry.from_json, channel.get("entries", ()))}
    head = entries.get(channel.get("currentCSV", ""))
    ranked = preference_order(head, list(entries.values())) if head else []
    return [it.name for it in ranked if upgrades(it, name_of(csv), csvs.version(csv))]


def _held(cause: Cause, new: str, *sentences: str) -> Cause:
    advice = (
        "Add a catalog that has what is required, here or in the global namespace. If another "
        "operator is in the way, move it to a version that fits, or remove it."
    )
    return replace(
        cause,
        id="dependency-unsatisfiable",
        message=" ".join([f"OLM silently passes over {new}.", *sentences]),
        remedy=[Advice(advice)],
    )


def _in_other_channel(install: Install, csv: Object, package: Object, newer: list[Object]) -> Cause:
    default = package.get("defaultChannel")

    def is_successor(channel: Object) -> bool:
        """Whether releases have moved to this channel, and it does not just get them sooner."""
        head = _head_version(channel)
        has_moved = channel.get("name") == default or name_of(csv) not in entry_names(channel)
        return bool(head and not head.prerelease) and has_moved

    channel = max(newer, key=lambda item: (is_successor(item), item.get("name") == default))
    return Cause(
        "no-upgrade-edge" if is_successor(channel) else "upgrade-in-other-channel",
        install.subscription,
        f"{channel.get('currentCSV')} is in channel {channel.get('name')}, and the Subscription "
        f"follows {install.spec('channel') or default}, which has nothing after {name_of(csv)}.",
        _evidence(install, csv, channel),
        [patch(install.subscription, spec={"channel": channel.get("name")})],
        [install.scope],
        "error" if is_successor(channel) else "info",
        is_fallback=True,
        related=[Ref.to(olm.CSV.name, channel.get("currentCSV", ""), install.namespace), ref(csv)],
    )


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
