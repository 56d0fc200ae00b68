"""Adapting a diagnosis, whose remedy is for a cluster's administrator, to a bundle's author."""

from collections.abc import Sequence
from dataclasses import replace

from olmkit.findings import Finding
from olmkit.findings.ids import FindingId
from olmkit.findings.remedy import Advice, Command, Step

_INSTEAD: dict[FindingId, str] = {
    "dependency-unsatisfiable": "Name a catalog that has it with --catalog, or add its folder.",
    "install-mode-unsupported": "Name a supported mode with --install-mode.",
    "catalog-pod-not-serving": "Name an opm image that the cluster can pull with --index-image.",
}
_BESIDES: dict[FindingId, str] = {
    "bundle-api-missing": "If your users' clusters have that API, give its CRD to --apply.",
}


def for_the_author(finding: Finding, namespace: str | None, unsatisfied: Sequence[str]) -> Finding:
    """`namespace` is the test's, if it will be deleted, so that repairing it is pointless.

    `unsatisfied` is the offline resolver's explanation. It saw more catalogs than OLM was given.
    """
    if finding.id == "dependency-unsatisfiable" and unsatisfied:
        finding = replace(finding, evidence=unsatisfied)
    steps = _without_repairs(finding.fix, namespace) if namespace else finding.fix
    steps = [_INSTEAD[finding.id]] if finding.id in _INSTEAD else steps
    return replace(finding, fix=[*steps, _BESIDES.get(finding.id, "")])


def _without_repairs(steps: Sequence[Step], namespace: str) -> Sequence[Step]:
    """Of a script that repairs the namespace, only the advice still applies."""
    commands = [step for step in steps if isinstance(step, Command)]
    if commands and not any(namespace in command.arguments for command in commands):
        return steps
    return [step.text for step in steps if isinstance(step, Advice)] or steps
