"""A bundle as OLM v1 reads it, in the form that the rules take."""

from dataclasses import replace
from pathlib import Path

from olmkit.bundle import layout
from olmkit.bundle.fields import shape_of
from olmkit.bundle.load import checked_version
from olmkit.bundle.metadata import read_metadata
from olmkit.bundle.model import Bundle
from olmkit.bundle.problems import Problems
from olmkit.bundle.v1.contents import read_contents
from olmkit.bundle.v1.render import examine
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.semver import Version
from olmkit.yamlio.shapes import conform


def inspect_for_v1(path: Path) -> tuple[Bundle | None, list[Finding]]:
    """As `inspect_bundle`. The problems are v1's refusals, and what opm or Kubernetes cannot read.

    opm counts too, because v1 installs only what is in a catalog.
    """
    contents = read_contents(path)
    refusals = tuple(refusal.finding for refusal in examine(contents)[1])
    findings = list(refusals)
    if not contents.csvs:
        return None, findings
    *earlier, csv = contents.csvs
    problems = Problems()
    for extra in earlier:
        cause = "a second ClusterServiceVersion, which opm refuses and OLM v1 ignores"
        problems.refuse(extra.error(cause), "Give each version a bundle folder of its own.")
    manifests = tuple(it for it in contents.manifests if all(it is not csv for csv in earlier))
    for manifest in manifests:
        shape = shape_of(manifest.value["kind"], manifest.value.get("apiVersion"))
        for mistake in conform(manifest, shape):
            problems.refuse(mistake)
    version = checked_version(csv, problems) or Version(0, 0, 0)
    if not layout.is_legacy_version(path):
        read_metadata(path / "metadata", problems)
    known = {(finding.file, finding.line) for finding in findings}
    findings += (it for it in problems.findings if (it.file, it.line) not in known)
    bundle = Bundle(path, csv, manifests, contents.metadata, version, tuple(findings))
    return replace(bundle, v1_refusals=refusals), findings


def load_for_v1(path: Path) -> Bundle:
    """The bundle, even one that v1 refuses. It raises InputError if there is no CSV."""
    bundle, findings = inspect_for_v1(path)
    if bundle is None:
        first = findings[0]
        raise InputError(first.message, file=first.file, line=first.line, findings=findings)
    return bundle


def for_v1(bundle: Bundle) -> Bundle:
    """The bundle as v1 reads it. Its folder is read again, unless it was read for v1."""
    if bundle.v1_refusals is not None:
        return bundle
    return replace(load_for_v1(bundle.path), image=bundle.image, labels=bundle.labels)
