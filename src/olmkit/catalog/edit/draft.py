"""A catalog being edited: changes gather in memory, and are saved only if the result is valid."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from olmkit import files, yamlio
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.catalog.load import folder
from olmkit.catalog.load.folder import load_catalog
from olmkit.catalog.load.saved import without_empty_documents
from olmkit.catalog.model import Catalog, CatalogPackage, suggest
from olmkit.catalog.render import write
from olmkit.catalog.schemas import Key, key_of
from olmkit.catalog.validate.report import mistakes_in, validate_catalog
from olmkit.changes import Changes, changing
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, has_errors, ignoring
from olmkit.objects import Object
from olmkit.results import Result
from olmkit.yamlio import Document
from olmkit.yamlio.splice import Splice, applied, comments, is_block, lines_of, splices

HINTS = {
    "catalog-graph-invalid": "To link a new bundle, pass --replaces NAME or --mode semver.",
    "default-channel-invalid": "Choose the default channel with --default-channel.",
}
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

    def find(self, names: Sequence[str], package: str = "") -> list[tuple[str, str]]:
        """For each name, a package and either its name again or that of one of its bundles.

        A package that is followed by its own bundles only says where they are.
        """
        catalog = Catalog.of(self.blobs())
        if names[1:] and names[0] in catalog.packages and package in ("", names[0]):
            with suppress(InputError):
                return [_find(catalog, name, names[0]) for name in names[1:]]
        found = [_find(catalog, name, package) for name in names]
        for owner, name in found:
            if name != owner and (owner, owner) in found:
                raise InputError(f"name either the whole package {owner} or its bundle {name}")
        return found

    def put(self, blob: Object) -> None:
        """Add a blob, or replace the one with its name."""
        self._set(key_of(blob), blob)

    def drop(self, blob: Object) -> None:
        self._set(key_of(blob), None)

    def save_if_valid(self, ignore: Collection[str] = ()) -> Edited:
        """What opm refuses cannot be ignored."""
        findings = [replace(it, fix=HINTS.get(it.id, it.fix)) for it in self._new_findings()]
        refused = [it for it in findings if it.severity == "error" and it.id != "property-invalid"]
        others = [*(item for item in findings if item not in refused), *self.result.findings]
        self.result.findings = findings = [*refused, *ignoring(others, ignore)]
        if has_errors(findings):
            message = "the result would be invalid, so nothing was changed"
            raise OlmkitError(message, findings=findings)
        return self._save()

    def _new_findings(self) -> list[Finding]:
        """Those that the changes cause. An edit need not repair earlier ones."""
        saved = (item for item in self._saved.documents if key_of(item.value)[0] in self._touched)
        before = Catalog(saved)
        known = {finding.message for finding in (*validate_catalog(before), *mistakes_in(before))}
        after = Catalog.of(blob for name in sorted(self._touched) for blob in self.blobs(name))
        findings = (*validate_catalog(after), *mistakes_in(after))
        return [finding for finding in findings if finding.message not in known]

    def _save(self) -> Edited:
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
            if path := self._file_for_deprecations(blob, own):
                created[path] = [write.encode(blob, "json" if path.suffix == ".json" else "yaml")]
                continue
            if neighbours and not has_own_file:
                neighbours[-1].inserted.append(json.loads(write.encode(blob, "json")))
                continue
            example = next((slot.document for slot in (*reversed(same_schema), *self._slots)), None)
            path = self._new_file(blob, example, beside=bool(same_schema))
            is_json = example.is_json if example else path.suffix == ".json"
            created.setdefault(path, []).append(write.encode(blob, "json" if is_json else "yaml"))
        return {path: b"".join(parts) for path, parts in created.items()}

    def _file_for_deprecations(self, blob: Object, own: Sequence[Slot]) -> Path | None:
        """A file of their own in the package's folder, where a later `build` leaves them alone."""
        if blob["schema"] != schemas.DEPRECATIONS or not own or self._root.is_file():
            return None
        document = own[0].document
        name = "deprecations.json" if document.is_json else "deprecations.yaml"
        path = Path(document.file).with_name(name)
        folders = (it for it in path.parents if it.is_relative_to(self._root))
        may_be_ignored = any((it / folder.IGNORE_FILE).exists() for it in folders)
        is_free = path.parent.name == blob["package"] and not may_be_ignored and not path.exists()
        return path if is_free else None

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


@contextmanager
def editing(root: Path) -> Iterator[Draft]:
    """A draft of a catalog that must exist, which is locked meanwhile."""
    if not root.exists():
        raise InputError("no such file or folder", file=root)
    with changing(root) as changes:
        yield Draft(root, changes)


def _find(catalog: Catalog, name: str, package: str) -> tuple[str, str]:
    """A bundle may also be given as VERSION or PACKAGE@VERSION, if only one bundle fits."""
    if "@" in name and not package:
        package, _, name = name.partition("@")
    packages = [catalog.package(package)] if package else catalog.packages.values()
    if any(it.name == name for it in packages):
        return name, name
    known: dict[str, list[tuple[str, str]]] = {}
    for it in packages:
        deprecated = {key[1] for key in it.deprecations if key[0] == schemas.BUNDLE}
        for bundle in it.bundles.keys() | it.listed | deprecated:
            known.setdefault(bundle, []).append((it.name, bundle))
    found = known.get(name) or [
        (it.name, bundle)
        for it in packages
        for bundle, version in it.versions.items()
        if str(version) == name.removeprefix("v")
    ]
    if not found:
        hint = suggest(name, [*known, *(it.name for it in packages)])
        where = f"{package} has no" if package else "the catalog has no package or"
        raise InputError(f"{where} bundle {name}{hint}")
    if len(found) > 1:
        choices = ", ".join(sorted(f"{owner}@{bundle}" for owner, bundle in found))
        raise InputError(f"{name} fits several bundles; name one of {choices}")
    return found[0]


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
