"""Checking the types of a document's fields once, so that later code can rely on them.

A shape is a type (`object` for any), `[shape]` for a list, `{"key": shape}` for a mapping whose
other keys are free, or `{str: shape}` for a mapping whose values are all alike.
"""

from collections.abc import Iterator
from typing import Any

from olmkit.errors import InputError
from olmkit.yamlio import Document

Shape = Any
FieldPath = tuple[str | int, ...]

_NOUNS = {
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    dict: "a mapping",
    list: "a list",
}


def conform(document: Document, shape: Shape) -> list[InputError]:
    """Make a mapping fit its shape, in place, and report each value that had the wrong type.

    Null reads as it does in Go: a null field is absent, and a null item is empty. A wrong value
    is treated as null.
    """
    return [
        document.error(_complaint(document, path, value, expected), *path)
        for path, value, expected in _repair(document.value, shape, ())
    ]


def _repair(parent: Any, shape: Shape, path: FieldPath) -> Iterator[tuple[FieldPath, Any, type]]:
    is_record = type(shape) is dict and str not in shape
    if is_record:
        children = [(key, inner) for key, inner in shape.items() if key in parent]
    elif type(shape) is dict:
        children = [(key, shape[str]) for key in parent]
    else:
        children = [(index, shape[0]) for index in range(len(parent))]
    for key, inner in children:
        value = parent[key]
        expected = inner if type(inner) is type else type(inner)
        if type(value) is expected or expected is object:
            if inner is not expected:
                yield from _repair(value, inner, (*path, key))
            continue
        if value is not None:
            yield (*path, key), value, expected
        if is_record:
            del parent[key]
        else:
            parent[key] = expected()


def _complaint(document: Document, path: FieldPath, value: Any, expected: type) -> str:
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    text = f"{field.removeprefix('.')} must be {_NOUNS[expected]}"
    if expected is str and not isinstance(value, dict | list):
        return f'{text}; write it in quotes: "{document.text_of(*path) or value}"'
    return f"{text}, not {_NOUNS[type(value)]}"
