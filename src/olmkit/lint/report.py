"""The result of `bundle validate` and `bundle diff`."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from olmkit.findings import Finding, by_severity, location
from olmkit.objects import Object
from olmkit.results import Result


@dataclass(frozen=True, slots=True)
class Report(Result):
    passed: bool
    findings: tuple[Finding, ...]
    bundles: tuple[str, ...]
    """The folders and images that were examined."""

    @classmethod
    def of(
        cls,
        findings: Iterable[Finding],
        bundles: Iterable[str],
        *,
        ignore: Collection[str] = (),
        strict: bool = False,
    ) -> Self:
        """`ignore` drops findings by id. With `strict` a warning fails too."""
        kept = by_severity(finding for finding in findings if finding.id not in ignore)
        failing = ("error", "warning") if strict else ("error",)
        return cls(all(item.severity not in failing for item in kept), tuple(kept), tuple(bundles))

    def to_sdk_json(self) -> Object:
        """In operator-sdk's `json-alpha1` shape."""
        outputs = [{"type": item.severity, "message": _one_line(item)} for item in self.findings]
        return {"passed": self.passed, "outputs": outputs}


def _one_line(finding: Finding) -> str:
    parts = (finding.severity.title(), location(finding.file, finding.line), finding.message)
    return f"{': '.join(filter(None, parts))} ({finding.id})"
