"""Changing a YAML document in place, so that its comments, order and quoting survive."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from textwrap import indent
from typing import Any, NamedTuple

from yaml import CBaseLoader, CollectionNode, MappingNode, Node, YAMLError, scan

from olmkit.yamlio.writer import dump


class Splice(NamedTuple):
    start: int
    end: int
    text: str = ""


def splices(text: str, node: Node, old: Any, new: Any) -> Iterator[Splice]:
    """Edits that turn a block collection from `old` into `new`. The caller checks the result."""
    if isinstance(node, MappingNode):
        yield from _mapping(text, node, old, new)
    else:
        yield from _sequence(text, node, old, new)


def applied(text: str, edits: Iterable[Splice]) -> str:
    """The text after the edits, whose lines end as its own do."""
    newline = "\r\n" if "\r\n" in text else "\n"
    parts, position = [], 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        parts += [text[position:start], replacement.replace("\n", newline)]
        position = end
    return "".join(parts) + text[position:]


def comments(text: str) -> list[str]:
    """The comments of valid YAML or JSON. They are what lies between the tokens."""
    if not re.search(r"(?:^|\s)#", text):
        return []
    found, end = [], 0
    with suppress(YAMLError):  # JSON that is not YAML, and so has none
        for token in scan(text, Loader=CBaseLoader):
            found += re.findall(r"#[^\r\n]*", text[end : token.start_mark.index])
            end = max(end, token.end_mark.index)
    return found


def is_block(node: Node) -> bool:
    return isinstance(node, CollectionNode) and not node.flow_style


def lines_of(text: str, first: Node, last: Node) -> tuple[int, int]:
    """The span of the whole lines from one node to another, without the comments that follow."""
    while is_block(last):
        last = last.value[-1][1] if isinstance(last, MappingNode) else last.value[-1]
    end = text.find("\n", last.end_mark.index - 1)
    return text.rfind("\n", 0, first.start_mark.index) + 1, len(text) if end < 0 else end + 1


def _mapping(text: str, node: MappingNode, old: Any, new: Any) -> Iterator[Splice]:
    margin = " " * node.value[0][0].start_mark.column
    for label, child in node.value:
        key = label.value
        start, end = lines_of(text, label, child)
        if old.get(key) == new.get(key):
            continue
        if key not in new:
            yield Splice(start, end)
        elif is_block(child) and new[key]:
            yield from splices(text, child, old[key], new[key])
        else:
            yield Splice(label.start_mark.index, end, _block({key: new[key]}, margin).lstrip())
    written = {label.value for label, _ in node.value}
    if added := {key: value for key, value in new.items() if key not in written}:
        yield Splice(end, end, _block(added, margin))


def _sequence(text: str, node: Node, old: list[Any], new: list[Any]) -> Iterator[Splice]:
    spans = [lines_of(text, item, item) for item in node.value]
    margin = " " * node.start_mark.column
    matcher = SequenceMatcher(None, list(map(_identity, old)), list(map(_identity, new)), False)
    for verdict, low, high, new_low, new_high in matcher.get_opcodes():
        if verdict != "equal":
            yield from (Splice(*span) for span in spans[low:high])
            at = spans[high - 1][1] if high else spans[0][0]
            added = new[new_low:new_high]
            yield Splice(at, at, _block(added, margin) if added else "")
            continue
        for index, item in enumerate(new[new_low:new_high], low):
            if item != old[index] and is_block(node.value[index]):
                yield from splices(text, node.value[index], old[index], item)
            elif item != old[index]:
                yield Splice(*spans[index], _block([item], margin))


def _identity(item: Any) -> str:
    return str(item.get("name", item) if isinstance(item, dict) else item)


def _block(value: Any, margin: str) -> str:
    return indent(dump(value), margin)
