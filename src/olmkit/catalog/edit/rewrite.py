"""Writing changed blobs back to a catalog's file. All other text stays as it is, byte for byte."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from olmkit import files, yamlio
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.catalog.load import folder
from olmkit.catalog.render import write
from olmkit.errors import InputError, OlmkitError
from olmkit.objects import Object
from olmkit.yamlio import Document
from olmkit.yamlio.splice import Splice, applied, comments, is_block, lines_of, splices

_MARKER = re.compile(r"^---[ \t]*\r?\n\Z", re.MULTILINE)


@dataclass(slots=True)
class Slot:
    """A document of the file, its new value (None deletes it), and the blobs inserted after it."""

    document: Document
    value: Object | None
    inserted: list[Object] = field(default_factory=list)

    @property
    def is_changed(self) -> bool:
        return self.value != self.document.value or bool(self.inserted)

    @property
    def blobs(self) -> list[Object]:
        return [self.value, *self.inserted] if self.value else self.inserted


def rewritten(path: Path, slots: Sequence[Slot]) -> bytes:
    """The file's new content. `slots` are all of its documents, in order."""
    data = files.read(path, limit=folder.MAX_FILE_BYTES)
    encoding = yamlio.encoding_of(data)
    text = yamlio.decode(data, file=str(path))
    newline = "\r\n" if "\r\n" in text else "\n"
    text += "" if text.endswith("\n") else newline
    if slots[0].document.is_json:
        attempts = [_json_splices(text, slots)]
    else:
        # Anchors and unusual layouts defeat small edits. Then a changed document is written anew.
        attempts = [_yaml_splices(text, slots, by_field=by_field) for by_field in (True, False)]
    for attempt in attempts:
        result = applied(text, attempt)
        if _reads_as(result, [blob for slot in slots for blob in slot.blobs]):
            return result.encode(encoding)
    raise OlmkitError(f"{path}: cannot edit this file's layout; `olmkit catalog render` tidies it")


def _reads_as(text: str, blobs: list[Object]) -> bool:
    try:
        documents = yamlio.parse(text, file="")
    except InputError:
        return False
    return [item.value for item in documents if schemas.check_blob(item, Problems())] == blobs


def _json_splices(text: str, slots: Sequence[Slot]) -> Iterator[Splice]:
    end = 0
    for slot in slots:
        own = slot.document.source.text if slot.document.source else ""
        start = text.index(own, end)
        end = start + len(own)
        margin = re.search(r"\n([ \t]*)", own)
        indent = margin[1] if margin else None
        separators = None if margin or '": ' in own else (",", ":")
        texts = [
            json.dumps(blob, indent=indent, separators=separators, ensure_ascii=False)
            for blob in slot.blobs
        ]
        if slot.value == slot.document.value:
            yield Splice(end, end, "".join(f"\n{item}" for item in texts[1:]))
        elif texts:
            yield Splice(start, end, "\n".join(texts))
        else:
            yield Splice(start, text.index("\n", end) + 1 if text[end] in "\r\n" else end)


def _yaml_splices(text: str, slots: Sequence[Slot], *, by_field: bool) -> Iterator[Splice]:
    for slot in slots:
        if not slot.is_changed or slot.document.source is None:
            continue
        node = slot.document.source.roots[slot.document.position]
        start, end = lines_of(text, node, node)
        if slot.value is None:
            marker = _MARKER.search(text, max(start - 80, 0), start)
            yield Splice(marker.start() if marker else start, end)
        elif slot.value != slot.document.value and by_field and is_block(node):
            yield from splices(text, node, slot.document.value, slot.value)
        elif slot.value != slot.document.value:
            if comments(text[start:end]):
                raise slot.document.error(
                    "this document can only be written anew, which would drop its comments; "
                    "remove them, or write it in block style with no anchors"
                )
            opening = "---\n" if text.startswith("---", start) else ""
            yield Splice(start, end, opening + yamlio.dump(slot.value))
        added = (write.encode(blob, "yaml").decode() for blob in slot.inserted)
        yield Splice(end, end, "".join(added))
