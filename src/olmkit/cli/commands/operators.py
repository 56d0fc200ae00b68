"""`olmkit install`, `upgrade`, `list`, `approve` and `cleanup`."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from olmkit import events
from olmkit.api.installmode import InstallMode
from olmkit.api.v1 import Olm
from olmkit.cli.options import (
    Cluster,
    cluster_options,
    command,
    dry_run_option,
    ignore_option,
    install_mode_option,
    olm_option,
    output_option,
    registry_options,
)
from olmkit.cli.printers import operators as printer
from olmkit.cli.printers.output import Output, print_findings
from olmkit.errors import InputError
from olmkit.oci.options import RegistryOptions
from olmkit.results import to_json

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.operators.generations import Choice
    from olmkit.operators.outcome import Outcome, Removal
    from olmkit.operators.v0.approval.review import Review

mode_option = install_mode_option(
    "By default the namespace's OperatorGroup decides. If there is none, the first of these that "
    "the operator supports is used."
)


which_olm_option = olm_option(
    "Work with this OLM, on a cluster that has both. There the default is v0, unless only v1 has "
    "installed the package in the namespace.",
    default=None,
)
installer_account_option = click.option(
    "--installer-account",
    "account",
    metavar="NAME",
    help="Have OLM v1 before v1.11.0 install as this ServiceAccount. By default olmkit makes the "
    "least one that the bundle needs.",
)


async def choose_olm(client: "Client", package: str, olm: Olm | None, cluster: Cluster) -> "Choice":
    from olmkit.operators import generations

    return await generations.choose(client, package, olm, cluster.namespace)


def note_unused(olm: Olm, flags: Mapping[str, object]) -> None:
    """Say which of these flags were given, although only the other OLM has a use for them."""
    for flag in (flag for flag, value in flags.items() if value):
        events.note(f"{flag} has no effect under OLM {olm}")


@command(
    "olmkit install widget -n shop",
    "olmkit install widget -n shop --channel stable --version 1.2.0",
)
@click.argument("package")
@click.option("--channel", metavar="NAME", help="Follow this channel, and not the default one.")
@click.option(
    "--version",
    metavar="VERSION",
    help="Install this version, and stay on it. OLM v1 also takes a range.",
)
@click.option(
    "--catalog",
    metavar="[NAMESPACE/]NAME",
    help="Use this CatalogSource or ClusterCatalog, if several offer the package.",
)
@mode_option
@which_olm_option
@installer_account_option
@ignore_option
@cluster_options("5m")
@registry_options
@output_option()
def install(
    package: str,
    mode: InstallMode | None,
    olm: Olm | None,
    account: str | None,
    ignore: list[str],
    cluster: Cluster,
    registry: RegistryOptions,
    output: Output,
    **query: Any,
) -> None:
    """Install an operator from the cluster's catalogs.

    It creates the namespace and OLM v0's OperatorGroup if they are missing.
    """

    async def work(client: "Client") -> "Outcome":
        terms: dict[str, Any] = {"deadline": cluster.deadline(), "mode": mode, "ignore": ignore}
        chosen, namespace = await choose_olm(client, package, olm, cluster)
        if chosen == "v1":
            from olmkit.operators.v1 import packages

            terms |= {"account": account, "registry": registry}
            return await packages.install_package(client, package, namespace, **query, **terms)
        from olmkit.operators.v0.packages import PackageQuery
        from olmkit.operators.v0.subscribe import install_package

        note_unused(chosen, {"--installer-account": account})
        return await install_package(client, PackageQuery(package, **query), namespace, **terms)

    output.show(cluster.run(work), printer.print_outcome)


@command("olmkit upgrade widget -n shop", "olmkit upgrade widget -n shop --to 1.3.0")
@click.argument("package")
@click.option("--to", metavar="VERSION", help="Stop at this version, and stay on it.")
@click.option("--channel", metavar="NAME", help="Switch to this channel first.")
@which_olm_option
@ignore_option
@cluster_options("10m")
@registry_options
@output_option()
def upgrade(
    package: str,
    olm: Olm | None,
    cluster: Cluster,
    registry: RegistryOptions,
    output: Output,
    **flags: Any,
) -> None:
    """Upgrade an operator along its channel, one version after another.

    An upgrade that failed earlier is tried again.
    """

    async def work(client: "Client") -> "Outcome":
        flags["deadline"] = cluster.deadline()
        chosen, namespace = await choose_olm(client, package, olm, cluster)
        if chosen == "v1":
            from olmkit.operators.v1 import packages

            return await packages.upgrade_package(
                client, package, namespace, registry=registry, **flags
            )
        from olmkit.operators.v0.subscribe import upgrade_package

        return await upgrade_package(client, package, namespace, **flags)

    output.show(cluster.run(work), printer.print_outcome)


@command(
    "olmkit list -A", "olmkit list --available -n shop", "olmkit list --migration -A", name="list"
)
@click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
@click.option("--available", is_flag=True, help="List the packages that the catalogs offer.")
@click.option(
    "--migration",
    is_flag=True,
    help="Say which of OLM v0's operators could move to OLM v1, and what blocks the others.",
)
@click.option(
    "--from",
    "source",
    type=click.Path(path_type=Path, allow_dash=True),
    help="With --migration, read a dump as doctor does, and not a cluster.",
)
@olm_option(
    "List only this OLM's. By default it lists the operators of both, and the packages of "
    "v0 where there is one.",
    default=None,
)
@cluster_options()
@registry_options
@output_option()
def list_(
    all_namespaces: bool,
    available: bool,
    migration: bool,
    source: Path | None,
    olm: Olm | None,
    cluster: Cluster,
    registry: RegistryOptions,
    output: Output,
) -> None:
    """List the installed operators, with their health and waiting upgrades."""
    if migration and (available or olm == "v1"):
        raise click.UsageError("--migration lists v0's operators, so not --available or --olm v1")
    if source and not migration:
        raise click.UsageError("--from is only for --migration")
    if migration:
        _list_migration(cluster, source, output, everywhere=all_namespaces)
        return

    from olmkit.operators import generations

    async def read(client: "Client") -> Sequence[Any]:
        client = client.using(retry_timeout=min(cluster.timeout, client.retry_timeout))
        if available:
            namespace = None if all_namespaces else client.namespace
            return await generations.list_available(client, olm, namespace, registry)
        return await generations.list_installed(
            client, olm, cluster.namespace, registry, everywhere=all_namespaces
        )

    rows = cluster.run(read)
    if available:
        output.show({"packages": rows}, lambda _: printer.print_available(rows))
    else:
        output.show({"operators": rows}, lambda _: printer.print_installed(rows))


def _list_migration(
    cluster: Cluster, source: Path | None, output: Output, *, everywhere: bool
) -> None:
    from olmkit.cli.printers.migration import print_candidates
    from olmkit.diagnosis.migration import Candidate, assess
    from olmkit.diagnosis.scope import Scope
    from olmkit.diagnosis.snapshot.dump import read_dump

    async def read(client: "Client") -> list[Candidate]:
        from olmkit.diagnosis.snapshot.collect import collect_installs

        scope = Scope(None if everywhere else client.namespace)
        snapshot = await collect_installs(client, scope, timeout=cluster.timeout)
        return assess(snapshot, scope.namespace)

    if source and (cluster.kubeconfig or cluster.context):
        raise click.UsageError("--from reads no cluster, so it takes no --kubeconfig or --context")
    namespace = None if everywhere else cluster.namespace or None
    rows = assess(read_dump(source), namespace) if source else cluster.run(read)
    output.show({"operators": rows}, lambda _: print_candidates(rows))


@command("olmkit approve widget -n shop --dry-run", "olmkit approve widget -n shop --yes")
@click.argument("package")
@dry_run_option
@click.option(
    "-y",
    "--yes",
    is_flag=True,
    help="Approve without asking. This is required with no terminal, or with -o json.",
)
@which_olm_option
@ignore_option
@cluster_options("5m")
@output_option()
def approve(
    package: str,
    dry_run: bool,
    yes: bool,
    olm: Olm | None,
    ignore: list[str],
    cluster: Cluster,
    output: Output,
) -> None:
    """Review an operator's waiting InstallPlan, and approve it.

    It shows what the plan changes, asks, and then waits until the new version runs.
    """
    from olmkit.operators.v0.approval import review

    may_approve = yes or (not output.is_json and sys.stdin.isatty())

    async def read(client: "Client") -> "Review":
        if (await choose_olm(client, package, olm, cluster)).olm == "v1":
            raise InputError(
                "OLM v1 has no InstallPlans to approve. It holds an operator back by a pinned "
                "version, which `olmkit upgrade` moves"
            )
        found = await review.review(client, package, client.namespace, ignore=ignore)
        if dry_run or not (found.lacks_plan and may_approve):
            return found
        await review.request_plan(client, found, deadline=cluster.deadline())
        return await review.review(client, package, client.namespace, ignore=ignore)

    reviewed = cluster.run(read)
    document = to_json(reviewed, output.flags) | {"approved": False}
    if not output.is_json:
        printer.print_review(reviewed)
    if (reviewed.plan or reviewed.lacks_plan) and not (dry_run or yes):
        if not may_approve:
            raise InputError(
                "nothing was approved: with no terminal or with -o json, pass --yes or --dry-run",
                findings=reviewed.findings if output.is_json else (),
            )
        if not click.confirm("Approve it?", err=True):
            return
    if not dry_run and (reviewed.plan or reviewed.is_under_way):
        outcome = cluster.run(
            lambda it: review.approve(it, reviewed, deadline=cluster.deadline(), ignore=ignore)
        )
        document |= to_json(outcome, output.flags) | {"approved": bool(reviewed.plan)}
        output.show(document, lambda _: printer.print_verdict(outcome))
    elif output.is_json:
        output.print_json(document)


@command(
    "olmkit cleanup widget -n shop",
    "olmkit cleanup widget -n shop --delete-crds --dry-run",
)
@click.argument("package")
@click.option(
    "--delete-crds",
    is_flag=True,
    help="Also delete its CRDs, with all their resources in every namespace.",
)
@click.option(
    "--delete-operator-groups/--keep-operator-groups",
    default=None,
    help="Delete or keep an unused OperatorGroup that olmkit or operator-sdk made. By default it "
    "is deleted.",
)
@click.option(
    "--delete-all/--no-delete-all",
    default=None,
    help="Turn --delete-crds and --delete-operator-groups both on, or both off.",
)
@which_olm_option
@dry_run_option
@cluster_options()
@output_option()
def cleanup(
    package: str,
    delete_all: bool | None,
    delete_operator_groups: bool | None,
    olm: Olm | None,
    cluster: Cluster,
    output: Output,
    **flags: Any,
) -> None:
    """Remove an operator, and what OLM leaves behind.

    Unlike operator-sdk and OLM v1, it keeps CRDs unless told otherwise. What existed before the
    operator, shared catalogs, and CRDs that another operator owns or requires always stay.
    """
    flags["delete_crds"] |= bool(delete_all)
    flags["announce"] = partial(print_findings, err=output.is_json)

    async def work(client: "Client") -> "Removal":
        flags["deadline"] = cluster.deadline()
        chosen, namespace = await choose_olm(client, package, olm, cluster)
        if chosen == "v1":
            from olmkit.operators.v1 import cleanup as v1_cleanup

            note_unused(
                chosen,
                {
                    "--delete-operator-groups": delete_operator_groups,
                    "--keep-operator-groups": delete_operator_groups is False,
                },
            )
            return await v1_cleanup.cleanup(client, package, namespace, **flags)
        from olmkit.operators.v0.cleanup.remove import cleanup as remove

        groups = (
            delete_all is not False if delete_operator_groups is None else delete_operator_groups
        )
        return await remove(client, package, namespace, delete_operator_groups=groups, **flags)

    output.show(cluster.run(work), printer.print_removal)
