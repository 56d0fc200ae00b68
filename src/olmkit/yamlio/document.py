"""A parsed document that can say where each of its values was written."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import yaml

from olmkit.errors import InputError


class Source:
    """Text that holds documents. It is parsed again, for positions, only if someone asks."""

    def __init__(self, text: str, *, first_line: int = 1, is_json: bool = False) -> None:
        self.text = text
        self.first_line = first_line
        self.is_json = is_json

    @cached_property
    def roots(self) -> list[yaml.Node]:
        text = self.text.replace("\t", " ") if self.is_json else self.text
        try:
            return list(yaml.compose_all(text, Loader=yaml.CBaseLoader))
        except yaml.YAMLError:
            return []  # JSON that is not YAML, such as a surrogate pair


@dataclass(frozen=True, slots=True)
class Document:
    value: Any
    file: str
    line: int = 1
    source: Source | None = field(default=None, repr=False, compare=False)
    position: int = field(default=0, repr=False, compare=False)
    """The document's place among those of its source."""
    prefix: tuple[str | int, ...] = field(default=(), repr=False, compare=False)

    @property
    def is_json(self) -> bool:
        return self.source is not None and self.source.is_json

    def child(self, *path: str | int) -> "Document":
        """The value at `path`, as a document of its own. Its lines come from `line_of`."""
        value = self.value
        for step in path:
            value = value[step]
        return Document(value, self.file, self.line, self.source, self.position, self.prefix + path)

    def line_of(self, *path: str | int) -> int:
        """The line of the value at `path`, or of its nearest ancestor that exists."""
        return self._find(path)[0]

    def text_of(self, *path: str | int) -> str | None:
        """A scalar as it was typed, so `1.10` where `value` holds the number 1.1."""
        node = self._find(path)[1]
        return node.value if isinstance(node, yaml.ScalarNode) else None

    def error(self, cause: str, *path: str | int) -> InputError:
        return InputError(cause, file=self.file, line=self.line_of(*path))

    def _find(self, path: tuple[str | int, ...]) -> tuple[int, yaml.Node | None]:
        steps = self.prefix + path
        if not steps or self.source is None or self.position >= len(self.source.roots):
            return self.line, None
        line, node = self.line, self.source.roots[self.position]
        for step in steps:
            found = _step(node, step)
            if found is None:
                return line, None
            label, node = found
            line = self.source.first_line + label.start_mark.line
        return line, node


def _step(node: yaml.Node, step: str | int) -> tuple[yaml.Node, yaml.Node] | None:
    """The node that marks a child's line, and the child."""
    if isinstance(node, yaml.MappingNode):
        return next((pair for pair in reversed(node.value) if pair[0].value == step), None)
    if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
        return node.value[step], node.value[step]
    return None
