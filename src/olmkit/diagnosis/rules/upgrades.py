"""Upgrades that do not happen, about which OLM says little or nothing."""

from collections.abc import Iterator
from dataclasses import replace

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.bundle.edges import upgrades
from olmkit.bundle.model import Entry
from olmkit.diagnosis import olm_remedies
from olmkit.diagnosis.cause import SETTLED, SLOW, Cause, listing, quote, quote_status
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.rules.catalogs import is_serving
from olmkit.findings.remedy import Comment, kubectl, patch
from olmkit.objects import Object, dig, name_of, namespace_of
from olmkit.semver import Version


def blocked_by_condition(cluster: Cluster) -> Iterator[Cause]:
    for csv in cluster.csvs:
        if dig(csv, "status", "reason") != "OperatorConditionNotUpgradeable":
            continue
        old, namespace = dig(csv, "spec", "replaces", default=""), namespace_of(csv)
        gate = cluster.snapshot.get(olm.OPERATOR_CONDITION, old, namespace)
        gate = gate or olm.OPERATOR_CONDITION.new(old, namespace)
        if _upgradeable(gate, "spec", "overrides").get("status") == "True":
            continue
        said = _upgradeable(gate, "spec", "conditions") or _upgradeable(
            gate, "status", "conditions"
        )
        verdict = f"Upgradeable={said.get('status')}", said.get("reason"), said.get("message")
        override = {
            "type": "Upgradeable",
            "status": "True",
            "reason": "Overridden",
            "message": "by hand",
        }
        yield Cause(
            "upgrade-blocked-by-condition",
            gate,
            f"{old} reports that it must not be upgraded now, which holds back {name_of(csv)}.",
            [*([quote(gate, *verdict)] if said else []), quote_status(csv)],
            [
                Comment("Wait for the operator or, if you are sure that it is safe, overrule it:"),
                patch(gate, spec={"overrides": [override]}),
            ],
            cluster.reach_of(csv),
            "warning",
            explains=cluster.lineage(csv),
        )


def not_offered(cluster: Cluster) -> Iterator[Cause]:
    """An operator that is at rest, though its catalog has a newer version."""
    for install in cluster.installs:
        offer = cluster.offer(install.source, install.package) or {}
        newer, followed = _newer_channels(cluster, install), cluster.channel(install)
        if install.csv and followed in newer:
            yield _in_channel(cluster, install, install.csv, followed)
        elif install.csv and followed and newer:
            yield _elsewhere(install, install.csv, offer, newer)


def is_behind(cluster: Cluster, install: Install) -> bool:
    """Whether an operator is at rest short of its channel's head."""
    return cluster.channel(install) in _newer_channels(cluster, install)


def _newer_channels(cluster: Cluster, install: Install) -> list[Object]:
    """None while OLM may just not have got to the upgrade."""
    is_busy = install.is_unpacking or install.complaint("ResolutionFailed")
    installed = _version(dig(install.csv, "spec", "version"))
    if not installed or not install.is_settled or is_busy:
        return []
    offer = cluster.offer(install.source, install.package) or {}
    newer = [
        c for c in offer.get("channels", ()) if (head := _head_version(c)) and head > installed
    ]
    return [] if newer and install.catalog and not is_serving(cluster, install.catalog) else newer


def _in_channel(cluster: Cluster, install: Install, csv: Object, channel: Object) -> Cause:
    old, head = name_of(csv), channel.get("currentCSV", "")
    version, entries = _version(dig(csv, "spec", "version")), channel.get("entries", [])
    cause = Cause(
        "no-upgrade-edge",
        install.subscription,
        f"Channel {channel.get('name')} has {head}, but nothing in it replaces or skips {old}.",
        [
            quote(install.subscription, install.status("state"), old),
            _quote_channel(install, channel),
        ],
        [
            Comment(
                f"Publish {head} with skipRange '>={version} <{_head_version(channel)}'. Or, if"
            ),
            Comment("the operator can take the jump, install afresh; its custom resources stay:"),
            kubectl("delete", csv),
            *olm_remedies.install_afresh(install.subscription, None),
        ],
        [install.scope],
        is_guess=True,
    )
    if any("requires" in entry for entry in entries):  # the catalog itself was read
        successors = [entry for entry in entries if upgrades(_entry(entry), old, version)]
        if not successors:
            return replace(cause, lasting_after=2 * SETTLED)
        needs = [need for entry in successors for need in entry.get("requires", ())]
        return _held_back(cause, successors[0].get("name", ""), needs, lasting_after=SLOW / 2)
    description = channel.get("currentCSVDesc", {})
    skip_range = dig(description, "annotations", keys.SKIP_RANGE, default="")
    # A channel has one head, so every other entry of it has an edge that leads on.
    is_listed = any(entry.get("name") == old for entry in entries)
    needs = _unprovided(cluster, install, description)
    if needs or is_listed or upgrades(Entry(head, "", (), skip_range), old, version):
        return _held_back(cause, head, needs or ["a dependency that this namespace cannot have"])
    return cause


def _held_back(
    cause: Cause, new: str, needs: list[str], lasting_after: float | None = None
) -> Cause:
    if not needs:
        message = f"The catalog has an upgrade to {new}, which OLM has not taken."
        steps = [Comment("Another operator here may depend on the installed version.")]
        return replace(
            cause, id="upgrade-not-taken", severity="info", message=message, remedy=steps
        )
    return replace(
        cause,
        id="dependency-unsatisfiable",
        message=f"OLM silently passes over {new}, which needs {listing(needs, 3)}.",
        remedy=[Comment("Add a catalog that provides it, here or in the global namespace.")],
        lasting_after=lasting_after,
    )


def _elsewhere(install: Install, csv: Object, offer: Object, channels: list[Object]) -> Cause:
    default = offer.get("defaultChannel")

    def is_successor(channel: Object) -> bool:
        """Whether releases have moved there, and it is not just a faster track beside ours."""
        is_track = any(entry.get("name") == name_of(csv) for entry in channel.get("entries", ()))
        head = _head_version(channel)
        return bool(head and not head.prerelease) and (
            channel.get("name") == default or not is_track
        )

    channel = max(channels, key=lambda item: (is_successor(item), item.get("name") == default))
    return Cause(
        "no-upgrade-edge" if is_successor(channel) else "upgrade-in-other-channel",
        install.subscription,
        f"{channel.get('currentCSV')} is in channel {channel.get('name')}, and the Subscription "
        f"follows {install.spec('channel') or default}, which has nothing after {name_of(csv)}.",
        [
            quote(install.subscription, install.status("state"), name_of(csv)),
            _quote_channel(install, channel),
        ],
        [patch(install.subscription, spec={"channel": channel.get("name")})],
        [install.scope],
        "error" if is_successor(channel) else "info",
        is_guess=True,
    )


def _unprovided(cluster: Cluster, install: Install, description: Object) -> list[str]:
    """The APIs that a channel's head requires, and no operator or channel head in sight owns."""
    providers = list(cluster.snapshot.all(olm.CSV, install.namespace))
    for (namespace, _), packages in cluster.offers.items():
        if cluster.sees(install, namespace):
            channels = (item for offer in packages.values() for item in offer.get("channels", ()))
            providers += ({"spec": channel.get("currentCSVDesc")} for channel in channels)
    provided = {api for provider in providers for api in csvs.apis(provider, "owned")}
    required = csvs.apis({"spec": description}, "required")
    return [f"the API {api}" for api in required if api not in provided]


def _quote_channel(install: Install, channel: Object) -> str:
    names = [entry.get("name", "") for entry in channel.get("entries", ())]
    manifest = olm.PACKAGE_MANIFEST.new(install.package, install.source[0])
    return quote(
        manifest, f"channel {channel.get('name')}", listing(names) or channel.get("currentCSV")
    )


def _entry(entry: Object) -> Entry:
    edges = entry.get("replaces", ""), tuple(entry.get("skips", ())), entry.get("skipRange", "")
    return Entry(entry.get("name", ""), *edges)


def _head_version(channel: Object) -> Version | None:
    return _version(dig(channel, "currentCSVDesc", "version"))


def _version(text: str | None) -> Version | None:
    try:
        return Version.parse_tolerant(text or "")
    except ValueError:
        return None


def _upgradeable(gate: Object, *path: str) -> Object:
    conditions = dig(gate, *path, default=())
    return next((item for item in conditions if item.get("type") == "Upgradeable"), {})
