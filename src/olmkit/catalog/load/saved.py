"""Ways of saving a catalog's file that olmkit reads, but that opm refuses or reads only in part.

opm takes a file that starts with `{` as a stream of JSON. Any other it cuts at each line that
starts with `---`, and it needs exactly one YAML document in every piece.
"""

import json
import re
from collections.abc import Iterator, Sequence

from olmkit import yamlio
from olmkit.errors import InputError
from olmkit.yamlio import Document

_SEPARATOR = re.compile(r"^---(.*)\n?", re.MULTILINE)
_CONTENT = re.compile(
    r"^(?![ \t\r]*(?:(?:---|\.\.\.|%.*|~|null)[ \t\r]*)?(?:#.*)?$).", re.MULTILINE
)
AS_UTF8 = "Save it as UTF-8 with no byte-order mark."


def saving_faults(
    data: bytes, documents: Sequence[Document], file: str
) -> Iterator[tuple[InputError, str]]:
    """Each with its remedy. `documents` are what `yamlio.parse` made of the data."""
    encoding = yamlio.encoding_of(data)
    if not encoding.startswith("utf-8"):
        yield InputError(f"opm cannot read a file in {encoding.upper()}", file=file), AS_UTF8
        return
    if documents and documents[0].is_json and data[:4096].lstrip().startswith(b"{"):
        # The reader passes over nothing in JSON but blanks and nulls.
        texts = [document.source.text for document in documents if document.source]
        if data.count(b"null") > sum(text.count("null") for text in texts):
            yield InputError("null is not a catalog object", file=file), "Remove it."
        return
    text = yamlio.decode(data, file=file)
    has_mark = encoding != "utf-8"
    for separator in _SEPARATOR.finditer(text):
        if separator[1].strip()[:1] not in ("", "#") and (separator.start() or not has_mark):
            line = text.count("\n", 0, separator.start()) + 1
            cause = "opm takes nothing but a comment on the line of a `---`"
            yield InputError(cause, file=file, line=line), "Start the document on the next line."
            return
    first = 0 if has_mark else _after_json(text)
    read, line, counted = int(first > 0), 1, 0
    for start, end in _pieces(text, first):
        if _CONTENT.search(text, start, end):
            read += 1
        else:
            line, counted = line + text.count("\n", counted, start), start
            cause = "this YAML document is empty, and opm refuses it as an object with no schema"
            remedy = "Remove it with its `---`. Keep a comment inside the document beside it."
            yield InputError(cause, file=file, line=line), remedy
    if read < len(documents):
        cause = f"opm reads only {read} of the {len(documents)} objects in this file"
        if has_mark and documents[0].is_json:
            yield InputError(f"{cause}, since it has a byte-order mark", file=file), AS_UTF8
        else:
            remedy = "End its lines with LF or CRLF, and put a line `---` between YAML documents."
            yield InputError(cause, file=file), remedy


def without_empty_documents(text: str) -> str:
    """YAML in which the comments of each empty document have joined a neighbour."""
    pieces = list(_pieces(text))
    full = [index for index, piece in enumerate(pieces) if _CONTENT.search(text, *piece)]
    for index in reversed(range(len(pieces))):
        if full and index not in full:
            # The separator that follows the piece goes, or after the last object the one before.
            before = index if index < full[-1] else index - 1
            start = pieces[before][1]
            text = text[:start] + _SEPARATOR.sub("", text[start:], count=1)
    return text


def _after_json(text: str) -> int:
    """Where opm starts on YAML in a file that begins with one JSON object: on the next line."""
    start = len(text) - len(text.lstrip())
    if not text.startswith("{", start):
        return 0
    try:
        _, end = json.JSONDecoder().raw_decode(text, start)
    except ValueError:
        return 0
    rest, newline, _ = text[end:].partition("\n")
    return end if rest.strip() else end + len(rest + newline)


def _pieces(text: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """A separator with nothing before it belongs to the piece that it starts."""
    for separator in _SEPARATOR.finditer(text, start):
        if separator.start() > start:
            yield start, separator.start()
            start = separator.end()
    if start < len(text):
        yield start, len(text)
