"""Diagnoses are written for a cluster's administrator. This readdresses them to an author."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from olmkit.findings import Finding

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
    remedy = _without_repairs(finding.remedy, namespace) if namespace else finding.remedy
    lines = (_INSTEAD.get(finding.id, remedy), _BESIDES.get(finding.id))
    return replace(finding, remedy="\n".join(filter(None, lines)))


def _without_repairs(remedy: str, namespace: str) -> str:
    """Of a script that repairs the namespace, only the opening comments still apply."""
    if not remedy.startswith("# "):
        return remedy
    lines = remedy.splitlines()
    if namespace not in remedy and not all(line.startswith("# ") for line in lines):
        return remedy
    prose = " ".join(line[2:] for line in takewhile(lambda line: line.startswith("# "), lines))
    first, *rest = re.split(r"(?<=\.) (?=[A-Z])", prose)
    sentences = [sentence for sentence in rest if not sentence.endswith(":")]
    return " ".join([first.rstrip(":.") + ".", *sentences])
