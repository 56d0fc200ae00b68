"""Bounds that keep a small file from costing much. Real manifests nest under 60 deep."""

from typing import Any

MAX_DEPTH = 200
MAX_ALIAS_CHARACTERS = 16 << 20

TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
TOO_MANY_ALIASES = f"aliases expand past the limit of {MAX_ALIAS_CHARACTERS >> 20} MiB"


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
