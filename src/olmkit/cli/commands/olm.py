"""`olmkit olm`: install, upgrade, status and uninstall."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from olmkit.cli.options import (
    as_mapping,
    cluster_options,
    examples,
    ignore_option,
    output_option,
    together,
)
from olmkit.cli.printers import output, progress
from olmkit.findings import has_errors

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.olm.install.converge import Options, Outcome
    from olmkit.olm.status import Status
    from olmkit.olm.uninstall.remove import Removal

T = TypeVar("T", "Outcome", "Status", "Removal")


def _mirrors(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> Any:
    mirrors = []
    for pair in pairs:
        start, _sign, mirror = (part.rstrip("/") for part in pair.partition("="))
        if not start or not mirror or "://" in pair or len(pair.split()) > 1:
            raise click.BadParameter(f"{pair!r} is not FROM=TO, as in quay.io=registry.local:5000")
        mirrors.append((start, mirror))
    return as_mapping(mirrors) or None


_common = together(
    click.option("--olm-namespace", metavar="NAME", help="Where OLM is. [default: detected]"),
    cluster_options(),
    output_option(),
)
_dry_run = click.option("--dry-run", is_flag=True, help="Show what would change.")
_release = together(
    click.option("--version", metavar="VERSION", help="A release, or latest. [default: v0.46.0]"),
    click.option("--manifests", metavar="DIR|URL", help="Where crds.yaml and olm.yaml are."),
    click.option(
        "--image-mirror",
        "image_mirrors",
        metavar="FROM=TO",
        multiple=True,
        callback=_mirrors,
        help="Pull images under FROM from TO. Repeatable, and remembered.",
    ),
    click.option(
        "--default-catalog/--no-default-catalog",
        default=None,
        help="Whether to have OperatorHub's catalog. Remembered.",
    ),
    click.option("--no-wait", is_flag=True, help="Return once everything is applied."),
    ignore_option("Go on in spite of the refusal with this id."),
    _dry_run,
)


@click.group(epilog=examples("olmkit olm install", "olmkit olm status"))
def olm() -> None:
    """Install, upgrade, inspect and remove OLM itself."""


@olm.command(
    epilog=examples(
        "olmkit olm install",
        "olmkit olm install --version 0.45.0 --no-default-catalog",
        "olmkit olm install --manifests ./olm --image-mirror quay.io=registry.local:5000",
    )
)
@_release
@_common
def install(kubeconfig: str | None, context: str | None, output_format: str, **flags: Any) -> None:
    """Install OLM, or finish an install that stopped."""
    from olmkit.olm.install.converge import install

    options = _options(**flags)
    _show(_run(kubeconfig, context, lambda client: install(client, options)), output_format)


@olm.command(epilog=examples("olmkit olm upgrade --dry-run", "olmkit olm upgrade --version latest"))
@_release
@click.option("--allow-downgrade", is_flag=True, help="Accept an older release.")
@_common
def upgrade(
    kubeconfig: str | None,
    context: str | None,
    output_format: str,
    allow_downgrade: bool,
    **flags: Any,
) -> None:
    """Replace OLM with another release, keeping every operator."""
    from olmkit.olm.install.converge import upgrade

    options = _options(**flags)
    outcome = _run(
        kubeconfig,
        context,
        lambda client: upgrade(client, options, allow_downgrade=allow_downgrade),
    )
    _show(outcome, output_format)


@olm.command(epilog=examples("olmkit olm status", "olmkit olm status -o json"))
@click.option("--version", metavar="VERSION", help="Fail if the cluster has another version.")
@_common
def status(kubeconfig: str | None, context: str | None, output_format: str, **flags: Any) -> None:
    """Show OLM's version and each object's readiness. Exit 0 only if it is healthy."""
    from olmkit.olm.status import status

    result = _run(kubeconfig, context, lambda client: status(client, **_one_namespace(**flags)))
    if output_format == "json":
        output.print_json(result)
    elif result.state == "absent":
        output.echo("OLM is absent. Install it with `olmkit olm install`.")
    else:
        rows = (
            (part.item.kind.name, part.item.namespace, part.item.name, part.pending or "ready")
            for part in result.parts
        )
        output.print_table(("KIND", "NAMESPACE", "NAME", "STATUS"), rows)
        output.echo()
        output.print_findings(result.findings)
        name = "The built-in OLM" if result.provider == "built-in" else _named(result.version)
        state = output.style(result.state, "good" if result.state == "healthy" else "error")
        output.echo(f"{name} is {state}.")
    if result.state != "healthy" or has_errors(result.findings):
        raise click.exceptions.Exit(1)


@olm.command(epilog=examples("olmkit olm uninstall --dry-run", "olmkit olm uninstall --force"))
@click.option("--force", is_flag=True, help="Also remove operators, and what its namespaces hold.")
@_dry_run
@click.option("--version", metavar="VERSION", help="Stop if the cluster has another version.")
@_common
def uninstall(
    kubeconfig: str | None, context: str | None, output_format: str, **flags: Any
) -> None:
    """Remove OLM, in whatever state it is. Operators' CRDs stay."""
    from olmkit.olm.uninstall.remove import uninstall

    result = _run(kubeconfig, context, lambda client: uninstall(client, **_one_namespace(**flags)))
    if output_format == "json":
        output.print_json(result)
        return
    if result.dry_run and result.removed:
        output.print_table(("CHANGE", "OBJECT"), (("delete", name) for name in result.removed))
    elif result.lost:
        output.print_table(("REMOVED WITH OLM",), ((name,) for name in result.lost))
    output.print_findings(result.findings)
    for name in result.kept_namespaces:
        output.echo(f"Namespace {output.plain(name)} did not come with OLM, so it stays.")
    if not result.removed:
        output.echo("OLM is not installed.")
    elif result.dry_run:
        output.echo("This was a dry run: nothing was removed.")
    else:
        output.echo(f"{_named(result.version)} is uninstalled.")


def _one_namespace(olm_namespace: str | None, namespace: str | None, **flags: Any) -> Any:
    return flags | {"namespace": olm_namespace or namespace}


def _options(no_wait: bool, **flags: Any) -> "Options":
    from olmkit.olm.install.converge import Options

    options = Options(wait=not no_wait, **_one_namespace(**flags))
    click.get_current_context().meta["release_flags"] = _release_flags(options)
    return options


def _run(
    kubeconfig: str | None,
    context: str | None,
    operation: Callable[["Client"], Awaitable[T]],
) -> T:
    from olmkit.kube.client import connect

    async def connected() -> T:
        async with connect(kubeconfig, context) as client:
            return await operation(client)

    return progress.run(connected())


def _release_flags(options: "Options") -> list[str]:
    """The flags that chose the release, for each `olm install` or `upgrade` in a remedy."""
    from olmkit.olm.release.source import quotable

    flags = [("--manifests", quotable(options.manifests))] if options.manifests else []
    flags += (("--image-mirror", "=".join(it)) for it in (options.image_mirrors or {}).items())
    flags += (("--ignore", id_) for id_ in options.ignore)
    catalog = {True: ["--default-catalog"], False: ["--no-default-catalog"], None: []}
    words = [word for flag in flags for word in flag] + catalog[options.default_catalog]
    return words if options.wait else [*words, "--no-wait"]


def _show(outcome: "Outcome", output_format: str) -> None:
    if output_format == "json":
        output.print_json(outcome)
        return
    if outcome.provider == "built-in":
        output.echo("This cluster has the built-in OLM, so there is nothing to install.")
        return
    counts = Counter(change.action for change in outcome.changes)
    output.print_findings(outcome.findings)
    if outcome.dry_run:
        if outcome.changes:
            rows = ((change.action, change.item.ref) for change in outcome.changes)
            output.print_table(("CHANGE", "OBJECT"), rows)
        summary = ", ".join(f"{action} {count}" for action, count in counts.items())
        output.echo(f"{_named(outcome.version)} would {summary or 'change nothing'} (dry run).")
        return
    summary = ", ".join(f"{count} {action}d" for action, count in counts.items())
    state = output.style("healthy", "good") if outcome.state == "healthy" else "applied"
    origin = (
        f", from v{outcome.previous}" if outcome.previous not in (None, outcome.version) else ""
    )
    output.echo(f"{_named(outcome.version)} is {state}{origin} ({summary or 'nothing changed'}).")


def _named(version: object) -> str:
    return f"OLM v{version}" if version else "OLM"
