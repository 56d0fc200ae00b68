"""A value in a manifest together with its place, so that findings get a file and a line."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from olmkit.findings import Finding, FindingId, Severity, abridged, location
from olmkit.objects import ref, selects
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import FieldPath, dotted


@dataclass(slots=True)
class Node:
    value: Any
    """None where the manifest has nothing."""
    document: Document
    path: FieldPath = ()

    @classmethod
    def of(cls, document: Document) -> "Node":
        return cls(document.value, document)

    def get(self, *steps: str | int) -> Any:
        value = self.value
        for step in steps:
            try:
                value = value[step]
            except (LookupError, TypeError):
                return None
        return value

    def text(self, *steps: str | int) -> str:
        value = self.get(*steps)
        return value if isinstance(value, str) else ""

    def texts(self, *steps: str | int) -> list[str]:
        return [item.text() for item in self.each(*steps)]

    def at(self, *steps: str | int) -> "Node":
        return Node(self.get(*steps), self.document, self.path + steps)

    def each(self, *steps: str | int) -> list["Node"]:
        """The items of a list, or the values of a map."""
        parent = self.at(*steps)
        if isinstance(parent.value, list):
            return [parent.at(index) for index in range(len(parent.value))]
        return [parent.at(key) for key in parent.value] if isinstance(parent.value, dict) else []

    def selects(self, labels: Mapping[str, str]) -> bool:
        """Whether this label selector matches, even where no shape has checked its types."""
        terms = [
            {"key": it.text("key"), "operator": it.text("operator"), "values": it.texts("values")}
            for it in self.each("matchExpressions")
        ]
        wanted = {label.key: label.value for label in self.each("matchLabels")}
        return selects({"matchLabels": wanted, "matchExpressions": terms}, labels)

    @property
    def key(self) -> str:
        return str(self.path[-1])

    @property
    def where(self) -> str:
        return dotted(self.path)

    def finding(
        self,
        id_: FindingId,
        severity: Severity,
        message: str,
        remedy: str,
        evidence: Sequence[str] = (),
    ) -> Finding:
        root = self.document.value
        return Finding(
            id_,
            severity,
            message,
            object=ref(root) if isinstance(root, dict) and "kind" in root else None,
            evidence=evidence,
            fix=remedy,
            file=self.document.file,
            line=self.document.line_of(*self.path),
        )

    def error(
        self, id_: FindingId, message: str, remedy: str, evidence: Sequence[str] = ()
    ) -> Finding:
        """For what upstream's validator, OLM or Kubernetes would reject, or what cannot work."""
        return self.finding(id_, "error", message, remedy, evidence)

    def warning(
        self, id_: FindingId, message: str, remedy: str, evidence: Sequence[str] = ()
    ) -> Finding:
        return self.finding(id_, "warning", message, remedy, evidence)


FieldError = tuple[Node, str]
"""As in apimachinery: a field, and what is wrong with it, such as "is required"."""
FieldErrors = Iterator[FieldError]


def as_findings(id_: FindingId, errors: Iterable[FieldError], remedy: str) -> Iterator[Finding]:
    """One error for each distinct reason. Further fields with that reason become its evidence."""
    alike: dict[str, list[Node]] = {}
    for node, reason in errors:
        alike.setdefault(reason, []).append(node)
    for reason, (first, *others) in alike.items():
        yield first.error(id_, f"{first.where} {reason}", remedy, also(others))


def grouped(findings: Iterable[Finding]) -> Iterator[Finding]:
    """One finding for each id and severity. The others like it become its evidence."""
    alike: dict[tuple[str, Severity], dict[str, Finding]] = {}
    for finding in findings:
        alike.setdefault((finding.id, finding.severity), {}).setdefault(finding.message, finding)
    for by_message in alike.values():
        first, *others = by_message.values()
        lines = []
        for it in others:
            elsewhere = location(PurePath(it.file or "").name, it.line)
            place = f"line {it.line}" if it.file == first.file else elsewhere
            lines.append(f"also {place}: {it.message}")
        yield replace(first, evidence=[*first.evidence, *abridged(lines)])


def also(others: Iterable[Node]) -> Sequence[str]:
    return abridged([f"also {node.where}" for node in others])


def items_of(nodes: Iterable[Node], *steps: str | int) -> list[Node]:
    """The items of the list or map that each of the nodes has at a path."""
    return [item for node in nodes for item in node.each(*steps)]


def repeated(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes that have the same value as an earlier one."""
    seen = set()
    for node in nodes:
        if node.value in seen:
            yield node
        elif node.value is not None:
            seen.add(node.value)
