"""Upgrades that do not happen, about which OLM says little or nothing."""

from collections.abc import Iterator
from dataclasses import replace

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api.graph import Entry, upgrades
from olmkit.diagnosis import remedies
from olmkit.diagnosis.cause import SETTLED, SLOW, Cause, listing, quote, quote_status
from olmkit.diagnosis.cluster import Cluster, entry_names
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
    for install in cluster.installs:
        newer, followed = _newer_channels(cluster, install), cluster.channel(install)
        if install.csv and followed in newer:
            yield _in_channel(cluster, install, install.csv, followed)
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


def _in_channel(cluster: Cluster, install: Install, csv: Object, channel: Object) -> Cause:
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
    if any("requires" in entry for entry in entries):  # the catalog itself was read
        successors = [entry for entry in entries if upgrades(Entry.from_json(entry), old, version)]
        if not successors:
            return replace(cause, lasting_after=2 * SETTLED)
        needs = [need for entry in successors for need in entry.get("requires", ())]
        return _not_taken(cause, successors[0].get("name", ""), needs, SLOW / 2)
    description = channel.get("currentCSVDesc", {})
    skip_range = dig(description, "annotations", keys.SKIP_RANGE, default="")
    # A channel has one head, so every other entry of it has an edge that leads on.
    is_listed = old in entry_names(channel)
    needs = _unprovided(cluster, install, description)
    if needs or is_listed or upgrades(Entry(head, "", (), skip_range), old, version):
        return _not_taken(cause, head, needs or ["a dependency that this namespace cannot have"])
    return cause


def _not_taken(cause: Cause, new: str, needs: list[str], lasting: float | None = None) -> Cause:
    if not needs:
        text = f"The catalog has an upgrade to {new}, which OLM has not taken."
        steps = [Advice("Another operator here may depend on the installed version.")]
        return replace(cause, id="upgrade-not-taken", severity="info", message=text, remedy=steps)
    return replace(
        cause,
        id="dependency-unsatisfiable",
        message=f"OLM silently passes over {new}, which needs {listing(needs, 3)}.",
        remedy=[Advice("Add a catalog that provides it, here or in the global namespace.")],
        lasting_after=lasting,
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


def _unprovided(cluster: Cluster, install: Install, description: Object) -> list[str]:
    """The APIs that a channel's head requires, and no CSV or visible channel head owns."""
    providers = list(cluster.snapshot.all(olm.CSV, install.namespace))
    for (namespace, _), packages in cluster.packages.items():
        if cluster.sees(install, namespace):
            channels = (it for package in packages.values() for it in package.get("channels", ()))
            providers += ({"spec": channel.get("currentCSVDesc")} for channel in channels)
    provided = {api for provider in providers for api in csvs.apis(provider, "owned")}
    required = csvs.apis({"spec": description}, "required")
    return [f"the API {api}" for api in required if api not in provided]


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
