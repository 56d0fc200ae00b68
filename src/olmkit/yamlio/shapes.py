"""Checking the types of a document's fields once, so that later code can rely on them.

A shape is `str`, `bool`, `int`, `float`, `dict`, `list`, `object` for anything, a tuple of
alternatives, `[shape]` for a list, `{"key": shape}` for a mapping whose other keys are free,
`{str: shape}` for a mapping whose values are all alike, or a `Record`.
"""

from typing import Any, Literal, NamedTuple

from olmkit.errors import InputError
from olmkit.objects import dig
from olmkit.yamlio.document import Document
from olmkit.yamlio.document import FieldPath as FieldPath

Shape = Any

_NOUNS = {
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    dict: "a mapping",
    list: "a list",
}


class Record(dict[str, Shape]):
    """A Go struct: a mapping with no fields but these. The first argument names its strings."""

    def __init__(self, strings: str = "", /, *, needs: str = "", **fields: Shape) -> None:
        super().__init__(alike(str, strings) | fields)
        self.needs = needs.split()


def alike(shape: Shape, names: str) -> dict[str, Shape]:
    """Fields of one shape."""
    return dict.fromkeys(names.split(), shape)


class Flaw(NamedTuple):
    kind: Literal["type", "missing", "case", "unknown"]
    path: FieldPath
    expected: Any = None
    """The right type, the right spelling, or the Record that lacks the field."""
    found: Any = None


def conform(document: Document, shape: Shape) -> list[InputError]:
    """Make a mapping fit its shape, in place, and report each value that had the wrong type.

    Null reads as it does in Go: a null field is absent, and a null item is empty. A wrong value
    is treated as null.
    """
    flaws: list[Flaw] = []
    _repair(document.value, shape, (), flaws, as_go=False)
    return [document.error(complaint(document, flaw), *flaw.path) for flaw in flaws]


def decode(value: Any, shape: Shape, path: FieldPath = ()) -> list[Flaw]:
    """Like `conform`, but Records end as Go's decoder leaves them.

    Go drops unknown fields, and accepts a known field's name in any case.
    """
    flaws: list[Flaw] = []
    _repair(value, shape, path, flaws, as_go=True)
    return flaws


def complaint(document: Document, flaw: Flaw) -> str:
    """What to say of a value of the wrong type."""
    text = f"{dotted(flaw.path)} must be {_NOUNS[flaw.expected]}"
    is_secret = dig(document.value, "kind") == "Secret"
    if flaw.expected is str and not isinstance(flaw.found, dict | list) and not is_secret:
        return f'{text}; write it in quotes: "{document.text_of(*flaw.path) or flaw.found}"'
    return f"{text}, not {_NOUNS[type(flaw.found)]}"


def dotted(path: FieldPath) -> str:
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in path).removeprefix(".")


def _repair(parent: Any, shape: Shape, path: FieldPath, flaws: list[Flaw], *, as_go: bool) -> None:
    is_record = type(shape) is not list and str not in shape
    if as_go and isinstance(shape, Record) and (shape.needs or not parent.keys() <= shape.keys()):
        flaws += _match_fields(parent, shape, path)
    for key, value in list(parent.items() if type(parent) is dict else enumerate(parent)):
        inner = shape.get(key, object) if is_record else shape[0 if type(shape) is list else str]
        found = type(value)
        if found is inner or inner is object or (found is int and inner is float):
            continue
        if type(inner) is tuple:
            inner = next((option for option in inner if _type_of(option) is found), inner[0])
        expected = _type_of(inner)
        if found is expected:
            if inner is not expected:
                _repair(value, inner, (*path, key), flaws, as_go=as_go)
        elif found is float and expected is int and value.is_integer():
            parent[key] = int(value)
        else:
            if value is not None:
                flaws.append(Flaw("type", (*path, key), expected, value))
            if is_record:
                del parent[key]
            else:
                parent[key] = expected()


def _match_fields(parent: dict[str, Any], record: Record, path: FieldPath) -> list[Flaw]:
    flaws = []
    for key in [key for key in parent if key not in record]:
        value = parent.pop(key)
        if field := next((field for field in record if field.lower() == key.lower()), None):
            flaws.append(Flaw("case", (*path, key), field))
            parent.setdefault(field, value)
        elif value is not None:
            flaws.append(Flaw("unknown", (*path, key), record))
    absent = (field for field in record.needs if parent.get(field) is None)
    return flaws + [Flaw("missing", (*path, field)) for field in absent]


def _type_of(shape: Shape) -> type:
    return shape if type(shape) is type else list if type(shape) is list else dict
