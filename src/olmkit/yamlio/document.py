"""A parsed document that can say where each of its values was written."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import yaml

from olmkit.errors import InputError
from olmkit.yamlio import scalars
from olmkit.yamlio.builder import has_more_values

FieldPath = tuple[str | int, ...]

# A value's position takes up to 1 KB. In a larger text, a value gets its document's first line.
_MAX_POSITIONS = 1_500_000


class RepeatedKey(NamedTuple):
    """A key that is written twice in one mapping. The later value replaces the earlier one."""

    path: FieldPath
    """The way to the key from the document's top. Its last step is the key."""
    line: int
    earlier_line: int


@dataclass(eq=False, repr=False)
class Source:
    """Text that holds documents. It is parsed again, for positions, only if someone asks."""

    text: str
    first_line: int = 1
    is_json: bool = False
    keys_are_unique: bool = False
    yaml_values: int = 0

    @cached_property
    def may_repeat_keys(self) -> bool:
        """A quick test that spares nearly every text the slow search through `roots`."""
        if not self.is_json:
            return not self.keys_are_unique
        unique: set[bool] = set()
        json.loads(self.text, object_pairs_hook=lambda it: unique.add(len(dict(it)) == len(it)))
        return False in unique

    @cached_property
    def roots(self) -> list[yaml.Node]:
        if self.yaml_values > _MAX_POSITIONS or (
            self.is_json and has_more_values(self.text, _MAX_POSITIONS)
        ):
            return []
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

    def repeated_keys(self) -> list[RepeatedKey]:
        """Each key that replaces an earlier one. Overriding a key of a `<<` merge is no repeat."""
        source = self.source
        if source is None or not source.may_repeat_keys or self.position >= len(source.roots):
            return []
        depth = len(self.prefix)
        return [
            repeat._replace(path=repeat.path[depth:])
            for repeat in _repeats(source.roots[self.position], (), source.first_line, set())
            if len(repeat.path) > depth and repeat.path[:depth] == self.prefix
        ]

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


def _repeats(
    node: yaml.Node, path: FieldPath, first_line: int, visited: set[int]
) -> Iterator[RepeatedKey]:
    if isinstance(node, yaml.ScalarNode) or id(node) in visited:  # an alias shares its node
        return
    visited.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _repeats(item, (*path, index), first_line, visited)
        return
    lines: dict[str, int] = {}
    for label, child in node.value:
        key = label.value if label.style else scalars.as_key(scalars.resolve(label.value))
        line = first_line + label.start_mark.line
        if key in lines and key != "<<":
            yield RepeatedKey((*path, key), line, lines[key])
        lines[key] = line
        yield from _repeats(child, (*path, key), first_line, visited)
