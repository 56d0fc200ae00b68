"""Installing operators from the cluster's own catalogs."""

import re
from collections.abc import Collection, Sequence

from olmkit.api import keys
from olmkit.api.installmode import InstallMode
from olmkit.errors import InputError
from olmkit.findings.remedy import Comment, Step
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, annotations_of, labels_of
from olmkit.oci.options import RegistryOptions
from olmkit.operators.outcome import Outcome
from olmkit.operators.v1 import state
from olmkit.operators.v1.held import HELD, intended_spec
from olmkit.operators.v1.route import (
    CHANNEL,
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
from olmkit.resolver.v1.resolve import (
    Source,
    resolve,
)
from olmkit.semver import Version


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
    account: str | None = None,
    registry: RegistryOptions | None = None,
    ignore: Collection[str] = (),
) -> Outcome:
    """Install a package. With a version or a range, the operator stays within that."""
    require_all_namespaces(mode)
    before = await Operator.read(client, package, namespace)
    before.refuse_if_blocked()
    transaction = Transaction(client, before, deadline, ignore, account)
    source: Object = {"packageName": package}
    source |= {"selector": state.selector_for(catalog)} if catalog else {}
    source |= {"channels": [checked_channel(channel)]} if channel else {}
    source |= {"version": _range(version)} if version else {}
    async with transaction.reporting():
        if before.extension and before.bundle:
            wanted, source = source, intended_spec(before.extension)["source"]["catalog"]
            _require_match(before, source, wanted)
            earlier = source.get("version")
            source = source | ({"version": wanted["version"]} if version else {})
            is_new_range = source.get("version") != earlier and not state.is_pin(source["version"])
            served = state.selected_catalog(before.extension) or ""
            if is_new_range or HELD in annotations_of(before.extension):
                # The earlier `version` may be all that keeps v1 from an unchecked bundle.
                await follow(transaction, source, request_of(source), registry)
            else:
                await stay(transaction, source)
        else:
            # Somebody else's extension keeps what the flags do not change.
            is_theirs = before.extension and keys.PACKAGE not in labels_of(before.extension)
            if before.extension and is_theirs:
                source = intended_spec(before.extension)["source"]["catalog"] | source
            async with offered(transaction, source, registry) as offer:
                if not channel and not is_theirs:
                    source = _in_default_channel(source, offer.sources)
                choice = require_choice(resolve(request_of(source), offer.sources), before)
                await take(transaction, offer, choice, source)
                served = choice.source.name
        after = await transaction.release()
    return before.outcome(after, served, [*transaction.warnings, *deprecations(after)])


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
        fix: list[Step] = [
            operator.command("olmkit upgrade", operator.package, *flags),
            Comment("Or, to start afresh:"),
            operator.command("olmkit cleanup", operator.package),
        ]
        raise operator.already_installed(", ".join(facts), fix)
