"""What olmkit keeps on this machine: sandboxes and the cache."""

import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from olmkit import cache
from olmkit.cli.printers.output import echo, print_table

if TYPE_CHECKING:
    from olmkit.sandbox.state import Sandbox


def print_started(box: "Sandbox") -> None:
    """The `export` line is alone on standard output, for a shell to evaluate."""
    echo(f"Sandbox {box.name} runs {box.description}.", err=True)
    echo(f"export KUBECONFIG={shlex.quote(str(box.kubeconfig))}")


def print_stopped(name: str, stopped: bool, running: Sequence["Sandbox"]) -> None:
    others = ", ".join(box.name for box in running)
    if stopped:
        echo(f"Sandbox {name} is gone.")
    else:
        echo(f"Sandbox {name} is not running.", others and f"These are: {others}.")


def print_sandboxes(boxes: Sequence["Sandbox"]) -> None:
    if boxes:
        rows = ((b.name, b.kubernetes, _olm(b), b.pods, b.kubeconfig) for b in boxes)
        print_table(("NAME", "KUBERNETES", "OLM", "PODS", "KUBECONFIG"), rows)
    else:
        echo("No sandbox is running. Start one with `olmkit sandbox up`.", err=True)


def _olm(box: "Sandbox") -> str:
    generations = f" {','.join(box.engines)}" if "v1" in box.engines else ""
    return box.upstream_olm or ("none" if box.bare else f"built-in{generations}")


def print_cache(sizes: Mapping[cache.Area, int]) -> None:
    echo(cache.root())
    rows = ((area, megabytes(size), cache.AREAS[area]) for area, size in sizes.items())
    print_table(("AREA", "SIZE", "HOLDS"), rows)


def megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"
