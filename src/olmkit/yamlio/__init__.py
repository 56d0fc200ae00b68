"""YAML and JSON as Kubernetes reads them, with the line of every value at hand.

`reader` parses into `Document`s, and `decode` is the one place that detects an encoding. `shapes`
checks the types of fields, `writer` writes YAML, and `splice` edits it in place.
"""

from olmkit.yamlio.document import Document, RepeatedKey
from olmkit.yamlio.reader import (
    SUFFIXES,
    as_utf8,
    decode,
    encoding_of,
    load,
    load_argument,
    load_objects,
    parse,
    read_text,
)
from olmkit.yamlio.writer import dump, dump_all

__all__ = [
    "SUFFIXES",
    "Document",
    "RepeatedKey",
    "as_utf8",
    "decode",
    "dump",
    "dump_all",
    "encoding_of",
    "load",
    "load_argument",
    "load_objects",
    "parse",
    "read_text",
]
