"""What `olmkit mirror` copied, and how to use it."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from olmkit.cli.printers.output import count, echo, print_findings, style

if TYPE_CHECKING:
    from olmkit.mirror.report import Report
    from olmkit.mirror.run import Options

_APPLIED = {
    "On OpenShift, send pulls to the mirror:": ("imagedigestmirrorset-", "imagetagmirrorset-"),
    "Add the catalog to OLM v0:": ("catalogsource-",),
    "Or add it to OLM v1:": ("clustercatalog-",),
}


def print_report(report: "Report", options: "Options") -> None:
    for catalog in report.catalogs:
        for line in (*catalog.added, *catalog.changes):
            echo(line)
    for image in report.blocked:
        echo(f"left out {image}, which is blocked")
    if report.dry_run:
        for it in report.images:
            echo("would copy" if it.copied else "has already", it.source, "as", it.target)
    print_findings(report.findings)
    for catalog in report.catalogs:
        echo(f"Catalog with {count(len(catalog.packages), 'package')}:", catalog.target)
    _print_summary(report)
    if not report.dry_run:
        if not report.passed:
            echo("The mirror is incomplete. Correct the errors, and run this command again.")
        for title, *lines in _next_steps(report, options):
            echo()
            echo(style(title, "bold"))
            for line in lines:
                echo(f"  {line}")


def _print_summary(report: "Report") -> None:
    images = [*report.catalogs, *report.images]
    new = sum(it.copied for it in images)
    verb = "Would mirror" if report.dry_run else "Mirrored" if report.passed else "Mirrored only"
    whole = "" if report.size is None else f" ({_size(report.size)})"
    heading = f"{verb} {count(len(images), 'image')}{whole} to {report.destination}:"
    copied = f"{new} {'to copy' if report.dry_run else 'copied'} ({_size(report.new_size)}),"
    echo(
        style(heading, "good" if report.passed else "error"),
        copied,
        f"{len(images) - new} already there",
    )


def _size(size: int) -> str:
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:.1f} {unit}"


def _next_steps(report: "Report", options: "Options") -> Iterator[list[str]]:
    if report.destination.startswith("file://"):
        command = f"olmkit mirror {shlex.quote(report.destination)} HOST/PREFIX"
        yield ["Carry the folder across, and copy it to a registry there:", command]
        return
    flags = shlex.join(
        it for pair in report.mirrors.items() for it in ("--image-mirror", "=".join(pair))
    )
    if report.mirrors:
        folder = options.output_dir
        yield [
            "Send the nodes' pulls to the mirror, by copying to each node:",
            f"{folder}/certs.d to /etc/containerd/certs.d, for containerd",
            f"{folder}/registries.conf.d to /etc/containers/registries.conf.d, for CRI-O",
        ]
        yield ["Send olmkit's own pulls there:", flags]
    for version, path in report.olm.items():
        generation = "" if version.startswith("v0.") else " --olm v1"
        manifests = f"--manifests {shlex.quote(str(path))} --no-default-catalog"
        yield [f"Install OLM {version}:", f"olmkit olm install{generation} {manifests} {flags}"]
    for title, prefixes in _APPLIED.items():
        if paths := [it for it in report.files if it.name.startswith(prefixes)]:
            yield [title, *(f"kubectl apply -f {shlex.quote(str(path))}" for path in paths)]
