"""The plain manifests that a bundle is made from, and the record of what is left out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from olmkit import yamlio
from olmkit.api import keys
from olmkit.bundle.fields import shape_of
from olmkit.bundle.problems import Problems
from olmkit.errors import InputError
from olmkit.findings import Finding, FindingId, Severity
from olmkit.objects import Object, dig, group_of, name_of, ref
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import conform, dotted

# What a cluster adds to an object, as in the output of `kubectl get -o yaml`.
_SERVER_FIELDS = (
    *("uid", "resourceVersion", "generation", "selfLink", "managedFields"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)


@dataclass(slots=True)
class Inputs:
    """Each step takes the objects that it turns into part of the CSV."""

    documents: list[Document] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def of_kind(self, *kinds: str) -> list[Document]:
        return [document for document in self.documents if document.value["kind"] in kinds]

    def take(self, documents: Iterable[Document]) -> list[Document]:
        taken = list(documents)
        identities = set(map(id, taken))
        self.documents = [document for document in self.documents if id(document) not in identities]
        return taken

    def leave_out(
        self, document: Document, message: str, remedy: str = "", severity: Severity = "warning"
    ) -> None:
        self.report("left-out", document, message, remedy, severity)

    def report(
        self,
        id_: FindingId,
        document: Document,
        message: str,
        remedy: str,
        severity: Severity = "warning",
    ) -> None:
        name = ref(document.value) if dig(document.value, "kind") else None
        finding = Finding(id_, severity, message, name, (), remedy, document.file, document.line)
        self.findings.append(finding)


def left_out(message: str, remedy: str, file: str | None, line: int | None = None) -> Finding:
    return Finding("left-out", "warning", message, fix=remedy, file=file, line=line)


def read_folders(folders: Sequence[Path], *, skip: Path) -> list[Document]:
    """Every YAML and JSON file below the folders, except hidden ones and an earlier output."""
    documents, output = [], skip.resolve()
    for folder in folders:
        for path in sorted(folder.rglob("*")) if folder.is_dir() else [folder]:
            is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
            is_output = output != folder.resolve() and output in path.resolve().parents
            is_manifest = path.suffix.lower() in yamlio.SUFFIXES and not path.is_dir()
            if path == folder or (is_manifest and not is_hidden and not is_output):
                documents += yamlio.load(path)
    return documents


def collect(documents: Iterable[Document]) -> Inputs:
    """The distinct objects, type-checked and stripped in place of what a cluster added."""
    inputs, problems = Inputs(), Problems()
    seen: dict[tuple[str, str], Document] = {}
    for document in _objects(documents, inputs):
        obj = document.value
        for mistake in conform(document, shape_of(obj["kind"], obj.get("apiVersion"))):
            problems.refuse(mistake)
        _strip(obj)
        key = obj.get("apiVersion", ""), ref(obj)
        if key not in seen or seen[key].value != obj:
            inputs.documents.append(document)
        seen.setdefault(key, document)
    problems.check()
    return inputs


def require_distinct(documents: Iterable[Document]) -> None:
    """OLM installs everything into one namespace, where two of a kind cannot share a name."""
    seen: dict[tuple[str, str, str], Document] = {}
    for document in documents:
        kind, name = document.value["kind"], name_of(document.value)
        if not name:
            raise document.error(f"the {kind} has no metadata.name", "metadata")
        group = group_of(document.value.get("apiVersion", ""))
        if (first := seen.setdefault((group, kind, name), document)) is not document:
            raise document.error(f"another {kind} named {name} is at {first.file}:{first.line}")


def _objects(documents: Iterable[Document], inputs: Inputs) -> Iterator[Document]:
    for document in documents:
        _check_keys(document, inputs)
        items = document.value if isinstance(document.value, list) else [document.value]
        if all(isinstance(dig(item, "kind"), str) for item in items):
            yield from yamlio.load_objects([document])
        else:
            inputs.leave_out(document, "this is not a Kubernetes object: it has no kind")


def _check_keys(document: Document, inputs: Inputs) -> None:
    """A repeated key overrides the earlier one. At the top level that loses a whole manifest."""
    for path, line, earlier in document.repeated_keys():
        cause = f"{dotted(path)} repeats the key of line {earlier}"
        if len(path) == 1:
            raise InputError(f"{cause}; is a --- missing above?", file=document.file, line=line)
        message = f"{cause}, whose value is left out"
        inputs.findings.append(left_out(message, "Remove one.", document.file, line))


def _strip(obj: Object) -> None:
    obj.pop("status", None)
    metadata = obj.get("metadata", {})
    if metadata.get("uid") and obj["kind"] == "Service":  # that cluster assigned its address
        spec = obj.get("spec", {})
        for key in ("clusterIP", "clusterIPs") if spec.get("clusterIP") != "None" else ():
            spec.pop(key, None)
    for key in _SERVER_FIELDS:
        metadata.pop(key, None)
    metadata.get("annotations", {}).pop(keys.LAST_APPLIED, None)
