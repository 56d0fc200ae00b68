"""Diagnoses are written for a cluster's administrator. This readdresses them to an author."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from olmkit.findings import Finding
from olmkit.findings.remedy import Command, Comment, Step

_INSTEAD = {
    "dependency-unsatisfiable": "Name a catalog that has it with --catalog, or add its folder.",
    "install-mode-unsupported": "Name a supported mode with --install-mode.",
    "catalog-pod-not-serving": "Name an opm image that the cluster can pull with --index-image.",
}
_BESIDES = {
    "bundle-api-missing": "If your users' clusters have that API, give its CRD to --apply.",
}


def for_the_author(finding: Finding, namespace: str | None, obstacles: Sequence[str]) -> Finding:
    """`namespace` is about to go, if given. `obstacles` are the resolver's, which saw more."""
    if finding.id == "dependency-unsatisfiable" and obstacles:
        finding = replace(finding, evidence=obstacles)
    steps = _without_repairs(finding.fix, namespace) if namespace else finding.fix
    steps = [_INSTEAD[finding.id]] if finding.id in _INSTEAD else steps
    return replace(finding, fix=[*steps, _BESIDES.get(finding.id, "")])


def _without_repairs(steps: Sequence[Step], namespace: str) -> Sequence[Step]:
    """Of a script that repairs the namespace, only the opening comments still apply."""
    commands = [step for step in steps if isinstance(step, Command)]
    if commands and not any(namespace in command.arguments for command in commands):
        return steps
    opening = takewhile(lambda step: isinstance(step, Comment), steps)
    if not (texts := [step.text for step in opening if isinstance(step, Comment)]):
        return steps
    # A comment that ends in a colon only introduces a command.
    first, *rest = texts
    return [first.rstrip(":.") + ".", *(text for text in rest if not text.endswith(":"))]
