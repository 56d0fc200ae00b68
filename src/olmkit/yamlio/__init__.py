"""YAML and JSON as Kubernetes reads them, with the line of every value at hand."""

from olmkit.yamlio.document import Document, RepeatedKey
from olmkit.yamlio.reader import SUFFIXES, decode, load, load_argument, load_objects, parse
from olmkit.yamlio.writer import dump, dump_all

__all__ = [
    "SUFFIXES",
    "Document",
    "RepeatedKey",
    "decode",
    "dump",
    "dump_all",
    "load",
    "load_argument",
    "load_objects",
    "parse",
]
