"""YAML that both Kubernetes and other YAML 1.1 readers read back unchanged."""

from collections.abc import Iterable
from typing import Any

import yaml

from olmkit.yamlio import scalars


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_str(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = "|" if "\n" in text else '"' if scalars.needs_quotes(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_str)


def dump(value: Any, *, sort_keys: bool = False) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=sort_keys, allow_unicode=True, width=-1)


def dump_all(values: Iterable[Any], *, sort_keys: bool = False) -> str:
    return "".join(f"---\n{dump(value, sort_keys=sort_keys)}" for value in values)
