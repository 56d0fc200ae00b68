"""The results of the `olm` commands."""

from collections import Counter
from typing import TYPE_CHECKING

from olmkit.cli.printers.operators import print_yaml
from olmkit.cli.printers.output import echo, join, print_findings, print_table, render_steps, style
from olmkit.errors import OlmkitError
from olmkit.findings.remedy import command

if TYPE_CHECKING:
    from olmkit.olm.install.converge import Outcome
    from olmkit.olm.status import Status
    from olmkit.olm.uninstall.remove import Removal


def print_outcome(outcome: "Outcome") -> None:
    if outcome.provider == "built-in":
        echo("This cluster has the built-in OLM, so there is nothing to install.")
        return
    counts = Counter(change.action for change in outcome.changes)
    print_findings(outcome.findings)
    if outcome.dry_run:
        if outcome.changes:
            print_table(("CHANGE", "OBJECT"), ((it.action, it.item.ref) for it in outcome.changes))
        summary = ", ".join(f"{action} {count}" for action, count in counts.items())
        echo(f"{_title(outcome.version)} would {summary or 'change nothing'} (dry run).")
        return
    summary = ", ".join(f"{count} {action}d" for action, count in counts.items())
    state = style("healthy", "good") if outcome.state == "healthy" else "applied"
    if outcome.previous not in (None, outcome.version):
        state = join(state, f"from v{outcome.previous}", separator=", ")
    echo(_title(outcome.version), "is", state, f"({summary or 'nothing changed'}).")


def print_objects(outcome: "Outcome") -> None:
    if outcome.provider == "built-in":
        raise OlmkitError("this cluster has the built-in OLM, which has no objects to print")
    print_findings(outcome.findings, err=True)
    hint = (
        f"{_title(outcome.version)}. Apply it with `kubectl apply --server-side`, twice on a new "
        "cluster:\nsome objects can be created only once the CRDs before them are served."
    )
    print_yaml(outcome.objects, hint.splitlines())


def print_status(status: "Status") -> None:
    if status.state == "absent":
        choice = () if status.olm == "v0" else ("--olm", status.olm)
        install = render_steps(command("olmkit olm install", *choice))
        echo(f"{_title(None, status.olm)} is absent. Install it with `{install}`.")
        return
    rows = []
    for part in status.parts:
        # v1 has forty objects, with names too long for a table.
        is_main = part.item.kind.name in ("Deployment", "ClusterCatalog")
        if status.olm == "v1" and not is_main and not part.pending:
            continue
        name = "/".join(filter(None, (part.item.namespace, part.item.name)))
        rows.append((part.item.kind.name, name, part.pending or "ready"))
    if rows:
        print_table(("KIND", "NAME", "STATUS"), rows)
    if others := len(status.parts) - len(rows):
        echo(f"{others} {'other ' if rows else ''}objects are ready.")
    echo()
    print_findings(status.findings)
    title = (
        "The built-in OLM" if status.provider == "built-in" else _title(status.version, status.olm)
    )
    echo(title, "is", style(f"{status.state}.", "good" if status.state == "healthy" else "error"))


def print_removal(removal: "Removal") -> None:
    if removal.dry_run and removal.removed:
        print_table(("CHANGE", "OBJECT"), (("delete", name) for name in removal.removed))
    elif removal.lost:
        print_table(("REMOVED WITH OLM",), ((name,) for name in removal.lost))
    print_findings(removal.findings)
    for name in removal.kept_namespaces:
        echo(f"Namespace {name} did not come with OLM, so it stays.")
    if not removal.removed:
        echo(f"{_title(None, removal.olm)} is not installed.")
    elif removal.dry_run:
        echo("This was a dry run: nothing was removed.")
    else:
        echo(f"{_title(removal.version, removal.olm)} is uninstalled.")


def _title(version: object, olm: str = "v0") -> str:
    if version:
        return f"OLM v{version}"
    return "OLM" if olm == "v0" else f"OLM {olm}"
