"""Installing and upgrading from a catalog that olmkit publishes, as `olmkit run bundle` does."""

import asyncio
from collections.abc import Collection, Iterator

from olmkit.api.graph import upgrades
from olmkit.api.installmode import InstallMode
from olmkit.bundle.model import Bundle
from olmkit.catalog.model import Catalog
from olmkit.catalog.render import blobs
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Comment, Step, json_patch
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.lint.v1.load import for_v1
from olmkit.objects import Object, ref
from olmkit.operators.outcome import Outcome
from olmkit.operators.publish.serving import source_name
from olmkit.operators.v1 import checks, publishing, state
from olmkit.operators.v1.held import intended_spec
from olmkit.operators.v1.publishing import Push
from olmkit.operators.v1.state import Operator
from olmkit.operators.v1.transaction import Transaction
from olmkit.resolver.v1.resolve import Installed, Request, Source, resolve


async def run_bundle(
    client: Client,
    bundle: Bundle,
    namespace: str,
    *,
    deadline: Deadline,
    mode: InstallMode | None = None,
    push: Push | None = None,
    account: str | None = None,
    ignore: Collection[str] = (),
) -> Outcome:
    """Install the bundle, or redeploy it if it was edited since."""
    require_all_namespaces(mode)
    operator = await Operator.read(client, bundle.package, namespace)
    operator.refuse_if_blocked()
    is_foreign = operator.extension and not _is_from_a_bundle(operator)
    if is_foreign or operator.bundle not in ("", bundle.name):
        fix: list[Step] = [
            operator.command("olmkit run bundle-upgrade", bundle.image or str(bundle.path)),
            Comment("Or, to start afresh:"),
            operator.command("olmkit cleanup", operator.package),
        ]
        how = f"by ClusterExtension {operator.name}" if is_foreign else f"as {operator.bundle}"
        raise operator.already_installed(how, fix)
    return await deploy(Transaction(client, operator, deadline, ignore, account), bundle, push)


async def upgrade_bundle(
    client: Client,
    bundle: Bundle,
    namespace: str,
    *,
    deadline: Deadline,
    push: Push | None = None,
    account: str | None = None,
    allow_downgrade: bool = False,
    ignore: Collection[str] = (),
) -> Outcome:
    """Upgrade to the bundle, whoever installed the operator and from whichever catalog."""
    operator = await Operator.read(client, bundle.package, namespace)
    extension = operator.require_extension()
    if operator.is_newer_than(bundle.version) and not allow_downgrade:
        raise operator.downgrade_refused(bundle.name)
    notices = list(_differences(operator, extension, bundle))
    transaction = Transaction(client, operator, deadline, ignore, account)
    return await deploy(transaction, bundle, push, notices=notices)


async def deploy(
    transaction: Transaction,
    bundle: Bundle,
    push: Push | None,
    catalog: Catalog | None = None,
    *,
    notices: Collection[Finding] = (),
) -> Outcome:
    """Publish the bundle, and bring the operator from any state to it.

    Given a `catalog` that holds only the bundle, an upgrade must follow that catalog's edges.
    `notices` hold once the extension is changed.
    """
    client, before, push = transaction.client, transaction.operator, push or Push()
    bundle = await asyncio.to_thread(for_v1, bundle)
    checked = await checks.check(client, bundle, before, transaction.ignore)
    push.require(before)
    if catalog:
        _require_edge(before, catalog, bundle)
    name = await publishing.publish(transaction.waits, catalog or _catalog(bundle), bundle, push)
    source = {
        "packageName": before.package,
        "selector": state.selector_for(name),
        "upgradeConstraintPolicy": "CatalogProvided" if catalog else "SelfCertified",
    }
    async with transaction.reporting(*notices):
        await transaction.reach(bundle.name, bundle.version, checked, source, hold=False)
        after = await transaction.release()
        await publishing.withdraw_others(client, before, transaction.operator.extensions)
    return before.outcome(after, name, transaction.warnings)


def require_all_namespaces(mode: InstallMode | None) -> None:
    if mode and mode.type != "AllNamespaces":
        raise InputError(
            f"OLM v1 installs only in AllNamespaces, so not --install-mode {mode.type}"
        )


def _is_from_a_bundle(operator: Operator) -> bool:
    catalog = state.selected_catalog(operator.extension or {}) or ""
    return catalog.rpartition("-")[0] == source_name(operator.package)


def _catalog(bundle: Bundle) -> Catalog:
    package, channel = bundle.package, next(iter(bundle.channels), "default")
    head = (
        blobs.package_blob(package, channel),
        blobs.channel_blob(package, channel, [bundle.entry]),
    )
    return Catalog.of([*head, blobs.render_bundle(bundle, image="")])


def _require_edge(operator: Operator, catalog: Catalog, bundle: Bundle) -> None:
    installed = Installed(operator.bundle, operator.version) if operator.version else None
    answer = resolve(Request(operator.package), [Source("of the test", catalog)], installed)
    if not answer.choice:
        finding = Finding(
            "no-upgrade-edge" if installed else "resolution-failed",
            "error",
            f"OLM v1 does not go from {operator.bundle or 'nothing'} to {bundle.name}",
            evidence=answer.explanation,
            fix=f"Set spec.replaces to {operator.bundle}, or cover it with olm.skipRange.",
        )
        raise OlmkitError.of(checks.place(finding, bundle))


def _differences(operator: Operator, extension: Object, bundle: Bundle) -> Iterator[Finding]:
    """How this differs from an upgrade through a published catalog."""
    name, version = operator.bundle, operator.version
    if version and version < bundle.version and not upgrades(bundle.entry, name, version):
        yield Finding(
            "no-upgrade-edge",
            "warning",
            f"{bundle.name} neither replaces nor skips the installed {name}. olmkit upgrades all "
            "the same, but users of the published catalog will not get it",
            object=ref(extension),
            fix=f"Set spec.replaces to {name}, or cover it with spec.skips or olm.skipRange.",
        )
    if not _is_from_a_bundle(operator):
        earlier = intended_spec(extension)["source"]["catalog"]
        yield Finding(
            "extension-repointed",
            "warning",
            f"ClusterExtension {operator.name} now selects olmkit's catalog, and gets no upgrades",
            object=ref(extension),
            fix=[
                Comment("To go back to its earlier catalogs, once they offer this version:"),
                json_patch(extension, "/spec/source/catalog", earlier),
            ],
        )
