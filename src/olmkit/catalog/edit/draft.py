"""A catalog being edited: changes gather in memory, and are saved only if the result is valid."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from olmkit.catalog import schemas
from olmkit.catalog.edit.rewrite import Slot, rewritten
from olmkit.catalog.load.folder import load_catalog
from olmkit.catalog.model import Catalog, CatalogPackage
from olmkit.catalog.render import write
from olmkit.catalog.schemas import Key, key_of
from olmkit.catalog.validate.report import validate_catalog
from olmkit.changes import Changes
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.results import Result
from olmkit.yamlio import Document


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

    def new_errors(self) -> list[Finding]:
        """The errors that the changes cause. An edit need not repair earlier ones."""
        before = (item for item in self._saved.documents if key_of(item.value)[0] in self._touched)
        known = {finding.message for finding in validate_catalog(Catalog(before))}
        after = Catalog.of(blob for name in sorted(self._touched) for blob in self.blobs(name))
        findings = validate_catalog(after)
        return [item for item in findings if item.severity == "error" and item.message not in known]

    def save(self) -> Edited:
        by_file: dict[Path, list[Slot]] = {}
        for slot in self._slots:
            by_file.setdefault(Path(slot.document.file), []).append(slot)
        contents = self._place_additions(by_file)
        for path, slots in by_file.items():
            if any(slot.is_changed for slot in slots):
                is_kept = path == self._root or any(slot.blobs for slot in slots)
                contents[path] = rewritten(path, slots) if is_kept else None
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
