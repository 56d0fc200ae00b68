"""A value in a manifest that knows where it was written, and so can make findings about itself."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from olmkit.findings import Finding, Severity
from olmkit.objects import ref
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import FieldPath, dotted

_SHOWN = 5


@dataclass(slots=True)
class Node:
    value: Any
    """None where the manifest has nothing."""
    document: Document
    path: FieldPath = ()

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

    def at(self, *steps: str | int) -> "Node":
        return Node(self.get(*steps), self.document, self.path + steps)

    def each(self, *steps: str | int) -> list["Node"]:
        """The items of a list, or the values of a map."""
        parent = self.at(*steps)
        if isinstance(parent.value, list):
            return [parent.at(index) for index in range(len(parent.value))]
        return [parent.at(key) for key in parent.value] if isinstance(parent.value, dict) else []

    @property
    def key(self) -> str:
        return str(self.path[-1])

    @property
    def where(self) -> str:
        return dotted(self.path)

    def finding(
        self, id_: str, severity: Severity, message: str, remedy: str, evidence: Sequence[str] = ()
    ) -> Finding:
        root = self.document.value
        return Finding(
            id_,
            severity,
            message,
            object=ref(root) if isinstance(root, dict) and "kind" in root else None,
            evidence=evidence,
            remedy=remedy,
            file=self.document.file,
            line=self.document.line_of(*self.path),
        )

    def error(self, id_: str, message: str, remedy: str, evidence: Sequence[str] = ()) -> Finding:
        """Upstream's validator, OLM or the API server would refuse this."""
        return self.finding(id_, "error", message, remedy, evidence)

    def warning(self, id_: str, message: str, remedy: str, evidence: Sequence[str] = ()) -> Finding:
        return self.finding(id_, "warning", message, remedy, evidence)


Refusal = tuple[Node, str]
"""A field, and the rest of a sentence that says what is wrong with it."""


def refused(id_: str, refusals: Iterable[Refusal], remedy: str) -> Iterator[Finding]:
    """One error for each distinct complaint, however many fields of the manifest earn it."""
    alike: dict[str, list[Node]] = {}
    for node, reason in refusals:
        alike.setdefault(reason, []).append(node)
    for reason, (first, *others) in alike.items():
        yield first.error(id_, f"{first.where} {reason}", remedy, also(others))


def also(others: Iterable[Node]) -> Sequence[str]:
    return abridged([f"also {node.where}" for node in others])


def repeated(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes whose scalar an earlier one has too."""
    seen = set()
    for node in nodes:
        if node.value in seen:
            yield node
        elif node.value is not None:
            seen.add(node.value)


def abridged(lines: Sequence[str]) -> Sequence[str]:
    return (
        lines if len(lines) <= _SHOWN + 1 else [*lines[:_SHOWN], f"and {len(lines) - _SHOWN} more"]
    )
