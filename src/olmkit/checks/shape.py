"""Reading a manifest as Go reads it into a struct, and noting what does not fit.

A shape is a scalar type, a tuple of them, `ANY`, `[shape]` for a list, or a `Record`.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from olmkit.checks.node import Steps

ANY = object

_NOUNS = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a map",
}


class Record:
    """A map with named fields. `rest` is the shape of any other key; without it, none is known."""

    def __init__(
        self, strings: str = "", /, *, needs: str = "", rest: Any = None, **fields: Any
    ) -> None:
        self.fields: dict[str, Any] = dict.fromkeys(strings.split(), str) | fields
        self.needs = needs.split()
        self.rest = rest

    def spelling(self, key: str) -> str | None:
        """The field that Go's decoder, which ignores case, fills from this key."""
        return next((name for name in self.fields if name.lower() == key.lower()), None)


def alike(shape: Any, names: str) -> dict[str, Any]:
    """Fields of one shape."""
    return dict.fromkeys(names.split(), shape)


class Flaw(NamedTuple):
    kind: Literal["type", "missing", "case", "unknown"]
    path: Steps
    detail: str = ""
    """The type or spelling that was expected."""
    record: Record | None = None


def conform(value: Any, shape: Any, flaws: list[Flaw], path: Steps = ()) -> Any:
    """A copy that has the shape, so that rules need no type checks of their own.

    Nulls and fields that do not fit are left out. List items keep their places.
    """
    found = type(value)
    if found is shape or shape is ANY:
        return value
    if type(shape) is tuple:
        shape = next((option for option in shape if _type_of(option) is found), shape[0])
    expected = _type_of(shape)
    if found is dict is expected:
        return _conform_record(value, shape, flaws, path)
    if found is list is expected:
        if shape[0] is ANY:
            return value
        zero = _type_of(shape[0])()
        return [
            zero if item is None else conform(item, shape[0], flaws, (*path, index)) or zero
            for index, item in enumerate(value)
        ]
    if found is expected or (found, expected) == (int, float):
        return value
    if (found, expected) == (float, int) and value.is_integer():
        return int(value)
    flaws.append(Flaw("type", path, _NOUNS[expected]))
    return None


def _conform_record(value: Any, record: Record, flaws: list[Flaw], path: Steps) -> Any:
    clean = {}
    for key, item in value.items():
        name, shape = key, record.fields.get(key, record.rest)
        if type(item) is shape:
            clean[key] = item
            continue
        if shape is None and (name := record.spelling(key)):
            flaws.append(Flaw("case", (*path, key), name))
            shape = record.fields[name]
        if item is None:
            if key not in record.fields and shape is record.rest is not None:
                clean[key] = _type_of(shape)() if shape is not ANY else None
        elif shape is None:
            flaws.append(Flaw("unknown", (*path, key), record=record))
        elif (item := conform(item, shape, flaws, (*path, key))) is not None:
            clean[name] = item
    for name in record.needs:
        if name not in clean and value.get(name) is None:
            flaws.append(Flaw("missing", (*path, name)))
    return clean


def _type_of(shape: Any) -> type:
    if isinstance(shape, tuple):
        return _type_of(shape[0])
    return dict if isinstance(shape, Record) else list if isinstance(shape, list) else shape


def nearest_home(shape: Any, stray: Steps) -> str | None:
    """The place for a field of the stray one's name, if it is at most two levels away."""
    here = ["[]" if isinstance(step, int) else step for step in stray[:-1]]

    def distance(place: list[str]) -> int:
        shared = len(
            list(takewhile(lambda pair: pair[0] == pair[1], zip(here, place, strict=False)))
        )
        return sum(step != "[]" for step in (*here[shared:], *place[shared:]))

    places = (place for place, record in _records(shape, []) if stray[-1] in record.fields)
    nearest = min(places, key=distance, default=None)
    if nearest is None or distance(nearest) > 2:
        return None
    return ".".join([*nearest, str(stray[-1])]).replace(".[]", "[]")


def _records(shape: Any, place: list[str]) -> Iterator[tuple[list[str], Record]]:
    if isinstance(shape, list):
        yield from _records(shape[0], [*place, "[]"])
    elif isinstance(shape, Record) and "openAPIV3Schema" not in place:
        yield place, shape
        for name, field in shape.fields.items():
            yield from _records(field, [*place, name])
