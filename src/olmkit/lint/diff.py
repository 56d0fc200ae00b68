"""Comparing two bundles: will the upgrade work, and what does it change?"""

from collections.abc import Collection
from pathlib import Path

from olmkit.bundle.load import load_bundle
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding, by_severity
from olmkit.lint.report import Report, local_folder, relocated
from olmkit.lint.subject import Subject
from olmkit.lint.upgrade import crds, edges, operator
from olmkit.oci.options import RegistryOptions


def diff_bundles(old: Bundle, new: Bundle, *, judge_edges: bool = True) -> list[Finding]:
    """An error blocks the upgrade, a warning may block it, and an info describes a change.

    A caller that has checked the package's whole upgrade graph turns `judge_edges` off.
    """
    pair = Subject(old), Subject(new)
    topics = [edges.route_rule] if judge_edges else []
    topics += [edges.rule, crds.rule, operator.rule]
    return by_severity(item for topic in topics for item in topic.check(*pair))


def diff(
    old: str | Path,
    new: str | Path,
    *,
    ignore: Collection[str] = (),
    strict: bool = False,
    registry: RegistryOptions | None = None,
) -> Report:
    """Compare two bundle folders or images. It blocks while it asks a registry."""
    before, after = local_folder(old, registry), local_folder(new, registry)
    findings = diff_bundles(load_bundle(before), load_bundle(after))
    named = (relocated(finding, after, new) for finding in findings)
    return Report.of(named, (str(old), str(new)), ignore=ignore, strict=strict)
