"""Values from libyaml's events: several times faster than PyYAML's loader, and bounded."""

import base64
import marshal
import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from olmkit.errors import InputError
from olmkit.yamlio import scalars

# These bounds keep a small file from costing much. Real manifests nest under 60 deep.
MAX_DEPTH = 200
MAX_ALIAS_CHARACTERS = 16 << 20
# A value takes up to 250 bytes of memory and a document 500, however short their text is.
MAX_VALUES = 10_000_000
MAX_DOCUMENTS = 500_000

TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
TOO_MANY_ALIASES = f"aliases expand past the limit of {MAX_ALIAS_CHARACTERS >> 20} MiB"
TOO_MANY_VALUES = f"holds more than the limit of {MAX_VALUES:,} values"
TOO_MANY_DOCUMENTS = f"holds more than the limit of {MAX_DOCUMENTS:,} documents"

_TO_NEXT_VALUE = r'(?:[^"{\[,]++|"(?:[^"\\]++|\\.)*+")*+[{\[,]'


def has_more_values(json_text: str, limit: int) -> bool:
    """Counts without parsing: outside strings, each `{`, `[` and `,` stands for one value."""
    if len(json_text) <= limit or sum(map(json_text.count, "{[,")) <= limit:
        return False
    return re.match(f"(?:{_TO_NEXT_VALUE}){{{limit + 1}}}+", json_text) is not None


def too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


class Builder:
    """Builds the documents of one text. Aliases are copied, so every value is a tree."""

    def __init__(self, text: str, file: str) -> None:
        self._file = file
        self._next: Any = yaml.CBaseLoader(text).get_event
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._expanded = 0
        self.values = 0
        """How many items and keys have been read."""
        self.overwrote = False
        """Whether any key was set twice, which a merge may do with good reason."""

    def documents(self) -> Iterator[tuple[Any, int]]:
        """Each document's value and first line."""
        count = 0
        while (event := self._next()) is not None:
            if type(event) is yaml.DocumentStartEvent:
                if (count := count + 1) > MAX_DOCUMENTS:
                    raise self._error(TOO_MANY_DOCUMENTS, event)
                self._anchors.clear()
                first = self._next()
                value = self._value(first, 0)
                if self._anchors and too_deep(value):
                    raise self._error(TOO_DEEP, first)
                yield value, first.start_mark.line + 1

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is AliasEvent:
            return self._alias(event)
        expanded = self._expanded
        if kind is ScalarEvent:
            value, last = self._scalar(event), event
        elif depth >= MAX_DEPTH:
            raise self._error(TOO_DEEP, event)
        elif kind is MappingStartEvent:
            value, last = self._mapping(depth + 1)
        else:
            value = []
            while type(last := self._next()) is not SequenceEndEvent:
                self._count(last)
                value.append(self._value(last, depth + 1))
        if event.anchor:
            size = last.end_mark.index - event.start_mark.index + self._expanded - expanded
            self._anchors[event.anchor] = value, size
        return value

    def _mapping(self, depth: int) -> tuple[dict[str, Any], Any]:
        mapping: dict[str, Any] = {}
        while type(event := self._next()) is not MappingEndEvent:
            self._count(event)
            key = self._value(event, depth)
            value = self._value(self._next(), depth)
            if type(key) is not str:
                if isinstance(key, dict | list):
                    raise self._error("a key must be a scalar; is this a template?", event)
                key = scalars.as_key(key)
            elif key == "<<" and type(event) is ScalarEvent and not event.style:
                self._merge(mapping, value, event)
                continue
            if key in mapping:
                self.overwrote = True
            mapping[key] = value
        return mapping, event

    def _count(self, event: Any) -> None:
        self.values += 1
        if self.values > MAX_VALUES:
            raise self._error(TOO_MANY_VALUES, event)

    def _merge(self, mapping: dict[str, Any], value: Any, event: Any) -> None:
        for merged in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(merged, dict):
                raise self._error("<< takes a mapping or a list of mappings", event)
            mapping.update(merged)

    def _scalar(self, event: Any) -> Any:
        try:
            if event.tag is None:
                return event.value if event.style else scalars.resolve(event.value)
            tag = event.tag.removeprefix("tag:yaml.org,2002:")
            if tag == "binary":
                return base64.b64decode(event.value).decode(errors="replace")
            typed = tag in ("int", "float", "bool", "null")
            return scalars.resolve(event.value) if typed else event.value
        except ValueError as error:
            raise self._error(str(error), event) from None

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(f"*{event.anchor} refers to no finished anchor", event)
        value, size = self._anchors[event.anchor]
        self._expanded += size
        if self._expanded > MAX_ALIAS_CHARACTERS:
            raise self._error(TOO_MANY_ALIASES, event)
        if too_deep(value):
            raise self._error(TOO_DEEP, event)
        # Version 2 has no back-references, so the copy shares nothing.
        return marshal.loads(marshal.dumps(value, 2))

    def _error(self, cause: str, event: Any) -> InputError:
        return InputError(cause, file=self._file, line=event.start_mark.line + 1)
