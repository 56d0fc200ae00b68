"""YAML as Kubernetes' tools write it, which other YAML 1.1 readers also read back unchanged."""

import io
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import yaml
from yaml.resolver import Resolver

from olmkit.yamlio import scalars

_resolve: Any = Resolver().resolve
_STRING = "tag:yaml.org,2002:str"


def dump(value: Any, *, sort_keys: bool = False, width: int = -1) -> str:
    """Long strings are folded at `width`, if there is one. Go's tools fold at 80."""
    output = io.StringIO()
    # Feeding libyaml events is several times faster than PyYAML's own way, through a node tree.
    emit = yaml.CBaseDumper(output, allow_unicode=True, width=width).emit
    emit(yaml.StreamStartEvent())
    emit(yaml.DocumentStartEvent())
    _emit_value(value, emit, sort_keys)
    emit(yaml.DocumentEndEvent())
    emit(yaml.StreamEndEvent())
    return output.getvalue()


def dump_all(values: Iterable[Any], *, sort_keys: bool = False) -> str:
    return "".join(f"---\n{dump(value, sort_keys=sort_keys)}" for value in values)


def _emit_value(value: Any, emit: Callable[[yaml.Event], None], sort_keys: bool) -> None:
    if isinstance(value, str):
        emit(_short_string(value) if len(value) < 100 else _string(value))
    elif isinstance(value, dict):
        emit(yaml.MappingStartEvent(None, None, True, flow_style=False))
        for key in sorted(value) if sort_keys else value:
            _emit_value(key, emit, sort_keys)
            _emit_value(value[key], emit, sort_keys)
        emit(yaml.MappingEndEvent())
    elif isinstance(value, list | tuple):
        emit(yaml.SequenceStartEvent(None, None, True, flow_style=False))
        for item in value:
            _emit_value(item, emit, sort_keys)
        emit(yaml.SequenceEndEvent())
    else:
        text = yaml.representer.SafeRepresenter().represent_data(value).value
        emit(yaml.ScalarEvent(None, None, (True, False), text))


def _string(text: str) -> yaml.ScalarEvent:
    if "\n" in text:
        style = "|"
    elif scalars.needs_quotes(text) or _resolve(yaml.ScalarNode, text, (True, False)) != _STRING:
        style = '"'
    else:
        style = None
    return yaml.ScalarEvent(None, None, (True, True), str(text), style=style)


_short_string = lru_cache(maxsize=1 << 12)(_string)
