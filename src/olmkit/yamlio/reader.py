"""Streams of YAML or JSON documents. Every failure names the file, the line and the cause."""

import codecs
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, cast

import yaml

from olmkit import files
from olmkit.errors import InputError
from olmkit.yamlio.builder import (
    MAX_DEPTH,
    MAX_DOCUMENTS,
    MAX_VALUES,
    TOO_DEEP,
    TOO_MANY_DOCUMENTS,
    TOO_MANY_VALUES,
    Builder,
    has_more_values,
    too_deep,
)
from olmkit.yamlio.document import Document, Source

SUFFIXES = (".yaml", ".yml", ".json")

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_BLANK = re.compile(r"[ \t\r\n]*")


def load(path: Path, *, limit: int = files.MAX_FILE_BYTES) -> list[Document]:
    return parse(files.read(path, limit=limit), file=str(path))


def load_argument(path: Path, *, limit: int = files.MAX_FILE_BYTES) -> list[Document]:
    """A file that the user named, where `-` is the standard input."""
    if path != Path("-"):
        return load(path, limit=limit)
    return parse(files.read_stream(sys.stdin.buffer, name="stdin", limit=limit), file="stdin")


def parse(data: bytes | str, *, file: str) -> list[Document]:
    """The documents that are not empty. `file` names the data in errors."""
    text = data if isinstance(data, str) else decode(data, file=file)
    if not text.startswith(("{", "["), _skip_blanks(text, 0)):
        return _parse_yaml(text, file)
    if has_more_values(text, MAX_VALUES):
        raise InputError(TOO_MANY_VALUES, file=file)
    try:
        return list(_parse_json(text, file))
    except json.JSONDecodeError as error:
        try:
            return _parse_yaml(text, file)  # YAML's flow style starts as JSON does
        except InputError:
            raise InputError(f"invalid JSON: {error.msg}", file=file, line=error.lineno) from None


def load_objects(documents: Iterable[Document]) -> Iterator[Document]:
    """The Kubernetes objects in a stream, with each `List` and JSON array opened."""
    for document in documents:
        value = document.value
        if isinstance(value, list):
            yield from load_objects(document.child(index) for index in range(len(value)))
        elif not isinstance(value, dict) or not isinstance(value.get("kind"), str):
            raise document.error("not a Kubernetes object: it has no kind")
        elif value["kind"].endswith("List") and isinstance(value.get("items", ""), list | None):
            items = value["items"] or []
            for item in items:
                # The API server leaves the type off the items of a typed list.
                if isinstance(item, dict) and value["kind"] != "List":
                    item.setdefault("apiVersion", value.get("apiVersion"))
                    item.setdefault("kind", value["kind"].removesuffix("List"))
            yield from load_objects(document.child("items", index) for index in range(len(items)))
        else:
            yield document


def read_text(path: Path) -> str:
    return decode(files.read(path), file=str(path))


def encoding_of(data: bytes) -> str:
    """The codec with which `decode` reads the data, for writing it back as it was."""
    return json.detect_encoding(data)


def decode(data: bytes, *, file: str) -> str:
    """Text in UTF-8, UTF-16 or UTF-32, without its byte-order mark."""
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        if b"\0" in data[:1024]:
            raise InputError("a binary file, not text", file=file) from None
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError("not UTF-8 text; save it as UTF-8", file=file, line=line) from None


def as_utf8(stream: BufferedReader) -> BinaryIO:
    """`decode` for a stream that is too large to hold. Reading it may raise UnicodeError."""
    encoding = encoding_of(stream.peek(4)[:4])
    if encoding == "utf-8":
        return stream
    return cast(BinaryIO, codecs.EncodedFile(stream, "utf-8", encoding))


def _skip_blanks(text: str, start: int) -> int:
    match = _BLANK.match(text, start)
    return match.end() if match else start


def _parse_json(text: str, file: str) -> Iterator[Document]:
    decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
    line, counted, end, documents = 1, 0, 0, 0
    while (start := _skip_blanks(text, end)) < len(text):
        line += text.count("\n", counted, start)
        counted = start
        if (documents := documents + 1) > MAX_DOCUMENTS:
            raise InputError(TOO_MANY_DOCUMENTS, file=file, line=line)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError:
            raise
        except RecursionError:
            raise InputError(TOO_DEEP, file=file, line=line) from None
        except ValueError as error:
            raise InputError(str(error), file=file, line=line) from None
        brackets = text.count("{", start, end) + text.count("[", start, end)
        if brackets > MAX_DEPTH and too_deep(value):
            raise InputError(TOO_DEEP, file=file, line=line)
        if _SURROGATE.search(text, start, end):
            # Half a pair can never be encoded again. Go reads it as U+FFFD.
            encoded = json.dumps(value, ensure_ascii=False)
            value = json.loads(re.sub("[\ud800-\udfff]", "\ufffd", encoded))
        if value is not None:
            yield Document(value, file, line, Source(text[start:end], line, is_json=True))


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a number that Kubernetes can hold")
    return number


def _parse_yaml(text: str, file: str) -> list[Document]:
    builder = Builder(text, file)
    try:
        values = list(builder.documents())
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except yaml.reader.ReaderError as error:
        if "\0" in text[:1024]:
            raise InputError("a binary file, not text", file=file) from None
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise InputError(f"invalid YAML: {error.reason}", file=file, line=line) from None
    source = Source(text, keys_are_unique=not builder.overwrote, yaml_values=builder.values)
    return [
        Document(value, file, line, source, position)
        for position, (value, line) in enumerate(values)
        if value is not None
    ]


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> InputError:
    """The parser's complaint, without the text around it, which may hold a secret."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if fence := re.search("^```", text, re.MULTILINE):
        fence_line = text.count("\n", 0, fence.start()) + 1
        if fence_line <= line:
            cause = "this line is a Markdown code fence; remove the lines that start with ```"
            return InputError(cause, file=file, line=fence_line)
    cause = f"invalid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 != line:
        cause += f" {error.context} from line {error.context_mark.line + 1}"
    if re.match(" *\t", "".join(text.split("\n", line)[line - 1 : line])):
        cause += "; indent with spaces, not tabs"
    return InputError(cause, file=file, line=line)
