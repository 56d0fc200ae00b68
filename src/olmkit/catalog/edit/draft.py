"""A catalog being edited: changes gather in memory, and are saved only if the result is valid."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from olmkit import files, yamlio
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.catalog.load import folder
from olmkit.catalog.load.folder import load_catalog
from olmkit.catalog.load.saved import without_empty_documents
from olmkit.catalog.model import Catalog, CatalogPackage
from olmkit.catalog.render import write
from olmkit.catalog.schemas import Key, key_of
from olmkit.catalog.validate.report import mistakes_in, validate_catalog
from olmkit.changes import Changes
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.results import Result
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


@dataclass(slots=True)
class Edited(Result):
    changes: list[str] = field(default_factory=list)
    """What was done, in sentences."""
    files: list[Path] = field(default_factory=list)
    """Those written or deleted."""
    findings: list[Finding] = field(default_factory=list)


class Draft:
    def __init__(self, root: Path, changes: Changes) -> None:
        self._root, self._changes = root, changes
        self._saved = load_catalog(root)
        self._slots = [Slot(document, document.value) for document in self._saved.documents]
        self._added: dict[Key, Object] = {}
        self._touched: set[str] = set()
        self.result = Edited()

    def blobs(self, package: str | None = None) -> list[Object]:
        current = [*(slot.value for slot in self._slots if slot.value), *self._added.values()]
        return [blob for blob in current if package in (None, schemas.package_of(blob))]

    def package(self, name: str) -> CatalogPackage:
        """The package as it now stands, empty if there is none."""
        return Catalog.of(self.blobs(name)).packages.get(name) or CatalogPackage(name)

    def put(self, blob: Object) -> None:
        """Add a blob, or replace the one with its name."""
        self._set(key_of(blob), blob)

    def drop(self, blob: Object) -> None:
        self._set(key_of(blob), None)

    def new_findings(self) -> list[Finding]:
        """Those that the changes cause. An edit need not repair earlier ones."""
        saved = (item for item in self._saved.documents if key_of(item.value)[0] in self._touched)
        before = Catalog(saved)
        known = {finding.message for finding in (*validate_catalog(before), *mistakes_in(before))}
        after = Catalog.of(blob for name in sorted(self._touched) for blob in self.blobs(name))
        findings = (*validate_catalog(after), *mistakes_in(after))
        return [finding for finding in findings if finding.message not in known]

    def save(self) -> Edited:
        by_file: dict[Path, list[Slot]] = {}
        for slot in self._slots:
            by_file.setdefault(Path(slot.document.file), []).append(slot)
        contents = self._place_additions(by_file)
        for path, slots in by_file.items():
            if any(slot.is_changed for slot in slots):
                is_kept = path == self._root or any(slot.blobs for slot in slots)
                contents[path] = _rewritten(path, slots) if is_kept else None
        for path, content in contents.items():
            if content is None:
                self._changes.delete(path)
            else:
                self._changes.write(path, content)
        self.result.files = sorted(contents)
        return self.result

    def _set(self, key: Key, blob: Object | None) -> None:
        self._touched.add(key[0])
        slots = [slot for slot in self._slots if key_of(slot.document.value) == key]
        for slot in slots:
            slot.value = blob if slot is slots[0] else None
        if blob is None:
            self._added.pop(key, None)
        elif not slots:
            self._added[key] = blob

    def _place_additions(self, by_file: dict[Path, list[Slot]]) -> dict[Path, bytes | None]:
        """Put each new blob beside others of its package and schema. Returns the new files."""
        created: dict[Path, list[bytes]] = {}
        for blob in sorted(self._added.values(), key=write.position):
            package = schemas.package_of(blob)
            own = [slot for slot in self._slots if key_of(slot.document.value)[0] == package]
            same_schema = [slot for slot in own if slot.document.value["schema"] == blob["schema"]]
            neighbours = same_schema or own or (self._slots if self._root.is_file() else [])
            has_own_file = same_schema and len(by_file[Path(same_schema[-1].document.file)]) == 1
            if neighbours and not has_own_file:
                neighbours[-1].inserted.append(json.loads(write.encode(blob, "json")))
                continue
            example = next((slot.document for slot in (*reversed(same_schema), *self._slots)), None)
            path = self._new_file(blob, example, beside=bool(same_schema))
            is_json = example.is_json if example else path.suffix == ".json"
            created.setdefault(path, []).append(write.encode(blob, "json" if is_json else "yaml"))
        return {path: b"".join(parts) for path, parts in created.items()}

    def _new_file(self, blob: Object, example: Document | None, *, beside: bool) -> Path:
        if example and beside:
            name = re.sub(r"[^\w.+-]", "-", blob["name"])
            path = Path(example.file).with_name(name + Path(example.file).suffix)
        elif self._root.is_file():
            return self._root
        else:
            suffix = ".json" if example and example.is_json else ".yaml"
            path = self._root / schemas.package_of(blob) / f"catalog{suffix}"
        if path.exists():
            cause = f"the new {blob['schema']} {blob['name']} would overwrite this file"
            raise InputError(cause, file=path)
        return path


def _rewritten(path: Path, slots: Sequence[Slot]) -> bytes:
    """The new content, in which other text is unchanged. `slots` are all its documents."""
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
        if any(slot.value is None for slot in slots) and not slots[0].document.is_json:
            result = without_empty_documents(result)  # which opm refuses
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
