"""Installing operators from the cluster's own catalogs."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from olmkit.api import csv as csvs
from olmkit.api import keys, pins, v1
from olmkit.api.crd import schema_of
from olmkit.api.installmode import InstallMode
from olmkit.catalog import configmaps
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Comment, Step
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, annotations_of, dig, labels_of, name_of
from olmkit.oci.options import RegistryOptions
from olmkit.operators.outcome import Outcome
from olmkit.operators.request import pin_is_not_automatic
from olmkit.operators.settings import NO_SETTINGS, Settings
from olmkit.operators.v1 import state
from olmkit.operators.v1.held import HELD, intended_spec, merged
from olmkit.operators.v1.route import (
    CHANNEL,
    Offer,
    checked_channel,
    deprecations,
    follow,
    offered,
    request_of,
    require_choice,
    stay,
    take,
)
from olmkit.operators.v1.run import require_all_namespaces
from olmkit.operators.v1.state import Operator
from olmkit.operators.v1.transaction import Transaction, pin
from olmkit.resolver.v1.ranges import API_LENGTH, API_PATTERN, VersionRange
from olmkit.resolver.v1.resolve import Choice, Source, resolve
from olmkit.semver import Version

_CONFIG_IS_OFF = "DeploymentConfig=false"


async def install_package(
    client: Client,
    package: str,
    namespace: str,
    *,
    deadline: Deadline,
    catalog: str | None = None,
    channel: str | None = None,
    version: str | None = None,
    mode: InstallMode | None = None,
    settings: Settings = NO_SETTINGS,
    account: str | None = None,
    registry: RegistryOptions | None = None,
    ignore: Collection[str] = (),
) -> Outcome:
    """Install a package. With a version or a range, the operator stays within that."""
    require_all_namespaces(mode)
    before = await Operator.read(client, package, namespace)
    source = wanted_source(before, catalog, channel, version, settings)
    config = await wanted_config(client, before, settings)
    transaction = Transaction(client, before, deadline, ignore, account, config=config)
    async with transaction.reporting():
        if before.extension and before.bundle:
            served = state.selected_catalog(before.extension) or ""
            if HELD in annotations_of(before.extension) or widens(before, source):
                # The earlier `version` may be all that keeps v1 from an unchecked bundle.
                await follow(transaction, source, request_of(source), registry)
            else:
                await stay(transaction, source)
        else:
            async with offered(transaction, source, registry) as offer:
                source, choice = first_bundle(before, source, offer, settings)
                await take(transaction, offer, choice, source)
                served = choice.source.name
        after = await transaction.release()
    outcome = before.outcome(after, served, [*transaction.warnings, *deprecations(after)])
    return replace(outcome, changed=outcome.changed or config is not None)


def wanted_source(
    operator: Operator,
    catalog: str | None,
    channel: str | None,
    version: str | None,
    settings: Settings,
) -> Object:
    """The extension's `spec.source.catalog`. v1 has no approval, so Manual means a pin."""
    operator.refuse_if_blocked()
    source: Object = {"packageName": operator.package}
    source |= {"selector": state.selector_for(catalog)} if catalog else {}
    source |= {"channels": [checked_channel(channel)]} if channel else {}
    source |= {"version": _range(version)} if version else {}
    if settings.approval == "Automatic" and pins.is_exact(source.get("version", "")):
        raise pin_is_not_automatic()
    if not operator.extension or not (operator.bundle or _is_theirs(operator)):
        return source
    spec = intended_spec(operator.extension)
    if settings.approval == "Automatic" and pins.is_exact(
        request_of(spec["source"]["catalog"]).version
    ):
        spec = merged(spec, {"source": {"catalog": {"version": None}}})
        spec = merged(spec, pins.spec_patch(operator.extension, pins.BEFORE_PIN))
    has: Object = spec["source"]["catalog"]
    if not operator.version:  # somebody else's extension keeps what the flags do not change
        return has | source
    _require_match(operator, has, source)
    if settings.approval == "Manual":
        return has | {"version": pin(operator.version)}
    return has | ({"version": source["version"]} if version else {})


def widens(operator: Operator, source: Object) -> bool:
    """Whether the source may allow an installed operator versions that it cannot take now."""
    earlier = intended_spec(operator.require_extension())["source"]["catalog"].get("version", "")
    allowed: str = source.get("version", "")
    return allowed != earlier and not pins.is_exact(allowed)


def first_bundle(
    operator: Operator, source: Object, offer: Offer, settings: Settings
) -> tuple[Object, Choice]:
    """The bundle with which a new operator starts, and the source that its extension keeps."""
    if "channels" not in source and not _is_theirs(operator):
        source = _in_default_channel(source, offer.sources)
    choice = require_choice(resolve(request_of(source), offer.sources), operator)
    catalog = next(it for it in offer.objects if name_of(it) == choice.source.name)
    if not choice.bundle.image and not configmaps.part_names(catalog):
        finding = Finding(
            "image-pull-failed",
            "error",
            f"the catalog names no image for {choice.bundle.name}, and OLM v1 installs only images",
            fix="Push the bundles, and build the catalog with --image-template. Or use OLM v0.",
        )
        raise OlmkitError.of(finding)
    if settings.approval == "Manual" and choice.bundle.version:
        source = source | {"version": pin(choice.bundle.version)}
    return source, choice


async def wanted_config(client: Client, operator: Operator, settings: Settings) -> Object | None:
    """The extension's new `spec.config`, or None if it stays as it is."""
    current = v1.deployment_config(operator.extension)
    if (config := settings.applied_to(current)) == current:
        return None
    if "selector" in config:
        raise InputError("a config for OLM v1 has no selector; remove it")
    if config and (reason := await _why_no_config(client)):
        finding = Finding(
            "config-unsupported",
            "error",
            f"this cluster's OLM v1 cannot configure an operator's pods: {reason}",
            fix="Use OLM v0, or v1's experimental release, whose gate DeploymentConfig is on.",
        )
        raise OlmkitError.of(finding)
    inline = dig(operator.extension, "spec", "config", "inline", default={})
    inline = {key: it for key, it in (inline | {"deploymentConfig": config}).items() if it != {}}
    return {"configType": "Inline", "inline": inline} if inline else {}


async def _why_no_config(client: Client) -> str | None:
    crd = await client.get(kinds.CRD, v1.CLUSTER_EXTENSION.resource) or {}
    schema = schema_of(crd, v1.CLUSTER_EXTENSION.version)
    if not dig(schema, "properties", "spec", "properties", "config"):
        return "its ClusterExtension has no spec.config"
    with suppress(ForbiddenError):  # then v1 itself refuses the config, and the wait reports that
        named = f"metadata.name={v1.OPERATOR_CONTROLLER}"
        for controller in await client.list(kinds.DEPLOYMENT, fields=named):
            words = (word for it in csvs.containers(controller) for word in it.get("args") or ())
            if any(_CONFIG_IS_OFF in word for word in words):
                return f"it runs with {_CONFIG_IS_OFF}"
    return None


def _is_theirs(operator: Operator) -> bool:
    return bool(operator.extension) and keys.PACKAGE not in labels_of(operator.extension or {})


def _range(text: str) -> str:
    if version := Version.try_parse(text) if state.is_pin(text) else None:
        return pin(version)
    if len(text) > API_LENGTH or not re.search(API_PATTERN, text):
        raise InputError(f"{text!r} is neither a version nor a range that OLM v1 takes")
    return text


def _in_default_channel(source: Object, sources: Sequence[Source]) -> Object:
    """v1 would take the highest version of any channel, which may be a preview.

    A version that the default channel lacks is still found in the others.
    """
    answer = resolve(request_of(source), sources)
    packages = (it.catalog.packages.get(source["packageName"]) for it in sources)
    package = answer.choice.package if answer.choice else next(filter(None, packages), None)
    if not package or not re.fullmatch(CHANNEL, package.default_channel):
        return source
    narrowed = source | {"channels": [package.default_channel]}
    is_there = resolve(request_of(narrowed), sources).choice
    return narrowed if is_there or not answer.choice else source


def _require_match(operator: Operator, has: Object, wanted: Object) -> None:
    """Raise unless the installed operator is what a new install would ask for."""
    channels, version = has.get("channels") or (), wanted.get("version")
    is_within = not version or (
        operator.version and operator.version in VersionRange.parse(version)
    )
    differences = {
        "from other catalogs": "selector" in wanted and wanted["selector"] != has.get("selector"),
        f"from {', '.join(channels) or 'any channel'}": not {*wanted.get("channels", ())}
        <= {*channels},
        f"at {operator.version}": not is_within,
    }
    if facts := [fact for fact, differs in differences.items() if differs]:
        flags = ["--to", version] if version and state.is_pin(version) else []
        flags += ["--channel", *wanted["channels"]] if "channels" in wanted else []
        fix: list[Step] = [operator.command("olmkit upgrade", operator.package, *flags)]
        if differences["from other catalogs"]:
            fix = ["To follow another image, set it as spec.source.image.ref of its catalog."]
        fix += [
            Comment("Or, to start afresh:"),
            operator.command("olmkit cleanup", operator.package),
        ]
        raise operator.already_installed(", ".join(facts), fix)
