"""JSON and quoted strings exactly as Go writes them, for hashes and for upstream's messages."""

from typing import Any

import msgspec

_ESCAPES = [(char.encode(), b"\\u%04x" % ord(char)) for char in "<>&\u2028\u2029"]
_QUOTED = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))


def marshal(value: Any, *, sort_keys: bool = True) -> bytes:
    """Go sorts the keys of a map, and keeps the fields of a struct in their order."""
    data = msgspec.json.encode(value, order="sorted" if sort_keys else None)
    for char, escape in _ESCAPES:
        data = data.replace(char, escape)
    return data


def quote(text: str) -> str:
    """The text as the verb `%q` prints it."""
    return '"' + "".join(map(_escaped, text)) + '"'


def _escaped(char: str) -> str:
    if char in _QUOTED:
        return f"\\{_QUOTED[char]}"
    if char.isprintable():
        return char
    code = ord(char)
    return (
        f"\\x{code:02x}"
        if code < 0x80
        else f"\\u{code:04x}"
        if code >> 16 == 0
        else f"\\U{code:08x}"
    )
