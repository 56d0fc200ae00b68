"""Reading a file of objects without its copied CSVs.

OLM copies a CSV into every namespace that its operator serves, so copies can be nearly all of a
dump and larger than memory. They are cut out of the stream before anything is parsed. Blank
lines stand in for them, so that errors keep their line numbers.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from olmkit import files, yamlio
from olmkit.api.keys import COPIED_FROM
from olmkit.api.kinds import CSV
from olmkit.errors import InputError

MAX_OBJECT_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20
_MAX_TRIES = 64

_LABEL = COPIED_FROM.encode()
_YAML_LABEL = re.compile(rb"\n {4,6}olm\.copiedFrom: ")
_YAML_KIND = re.compile(rb"(?:\n|^)(?:[- ] )?kind: ClusterServiceVersion\r?\n")
_JSON_ITEMS = re.compile(rb'\s*(?:\{[^\[]{0,1024}?"items"\s*:\s*)?\[')
_JSON_OPENING = re.compile(rb'\s*(\{\s*"\w+")')


class _Labels(msgspec.Struct):
    copied_from: str | None = msgspec.field(default=None, name=COPIED_FROM)


class _Metadata(msgspec.Struct):
    labels: _Labels | None = None


class _Header(msgspec.Struct):
    kind: str = CSV.name  # a typed list leaves it out, and only copies have the label
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_header = msgspec.json.Decoder(_Header).decode


def read_originals(path: Path) -> bytes:
    """A file, or with `-` the standard input, less most copies. The rest must fit the limit."""
    kept = bytearray()
    stdin: Any = sys.stdin.buffer if path == Path("-") else None
    try:
        with nullcontext(stdin) if stdin else path.open("rb") as stream:
            for piece in _pieces(yamlio.as_utf8(stream)):
                kept += piece
                if len(kept) > files.MAX_FILE_BYTES:
                    limit = files.MAX_FILE_BYTES >> 20
                    raise InputError(f"larger than the limit of {limit} MiB", file=path)
    except UnicodeError as error:
        raise InputError(f"its text cannot be decoded: {error}", file=path) from None
    except OSError as error:
        raise InputError(error.strerror or str(error), file=path) from error
    return bytes(kept)


def _pieces(stream: BinaryIO) -> Iterator[bytes]:
    first = stream.read(_CHUNK_BYTES)
    if len(first) < _CHUNK_BYTES:
        is_list = b"\nitems:" in first or first.startswith(b"items:") or b"\n---" in first
        yield first if is_list else _unless_copy(first)
    elif opening := _JSON_ITEMS.match(first):
        yield opening[0]
        yield from _json_items(first[opening.end() :], stream)
    else:
        yield from _yaml_items(first, stream)
    while rest := stream.read(_CHUNK_BYTES):
        yield rest


def _yaml_items(pending: bytes, stream: BinaryIO) -> Iterator[bytes]:
    """kubectl starts each document, and each item of a List, at the first column."""
    while len(pending) < MAX_OBJECT_BYTES and (chunk := stream.read(_CHUNK_BYTES)):
        pending += chunk
        for marker in (b"\n- ", b"\n---"):
            if marker in pending:
                first, *whole, last = pending.split(marker)
                yield from map(_unless_copy, (first, *(marker + item for item in whole)))
                pending = marker + last
                break
    yield pending


def _unless_copy(text: bytes) -> bytes:
    is_copy = _LABEL in text and _YAML_LABEL.search(text) and _YAML_KIND.search(text)
    return b"\n" * text.count(b"\n") if is_copy and b"\nitems:" not in text else text


def _json_items(pending: bytes, stream: BinaryIO) -> Iterator[bytes]:
    """An array's content, a run of whole items at a time. Its last item is always kept."""
    while len(pending) < MAX_OBJECT_BYTES:
        items, end = _whole_items(pending)
        if items:
            kept = b"".join(bytes(item) + b"," for item in items if not _is_copy(item))
            yield kept + b"\n" * (pending.count(b"\n", 0, end) - kept.count(b"\n"))
            pending = pending[end:]
        # Reading more after each miss keeps the time linear when the array has ended.
        if not (chunk := stream.read(max(_CHUNK_BYTES, len(pending)))):
            break
        pending += chunk
    yield pending


def _whole_items(text: bytes) -> tuple[list[msgspec.Raw], int]:
    """The items before a comma of the outermost array, and where that comma ends.

    Such a comma is followed by the key that the first item begins with. Nested objects can
    begin so too, and then what comes before does not parse.
    """
    opening = _JSON_OPENING.match(text)
    start = len(text)
    for _ in range(_MAX_TRIES):
        start = text.rfind(opening[1], 0, start) if opening else -1
        if start <= 0:
            break
        comma = text.rfind(b",", 0, start)
        if comma > 0 and not text[comma + 1 : start].strip():
            try:
                return _decode_items(b"[" + text[:comma] + b"]"), comma + 1
            except (msgspec.DecodeError, RecursionError):
                continue
    return [], 0


def _is_copy(item: msgspec.Raw) -> bool:
    try:
        header = _decode_header(item)
    except (msgspec.DecodeError, UnicodeError):
        return False  # the full parse will say what is wrong
    labels = header.metadata.labels
    return header.kind == CSV.name and labels is not None and labels.copied_from is not None
