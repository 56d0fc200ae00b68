"""Snapshots in files: olmkit's own dumps, kubectl's output and OpenShift's must-gather."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from olmkit import files, yamlio
from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api import v1
from olmkit.api.keys import is_copy
from olmkit.diagnosis.cluster import INSTALL_KINDS
from olmkit.diagnosis.snapshot.copies import MAX_OBJECT_BYTES, read_originals
from olmkit.diagnosis.snapshot.fields import shape_of, trimmed
from olmkit.diagnosis.snapshot.model import EVERYWHERE, LOG_BYTES, Contents, Gap, Snapshot, moment
from olmkit.diagnosis.snapshot.redact import records_in, redact, without_output
from olmkit.errors import InputError
from olmkit.kube import kinds
from olmkit.objects import Object, condition, dig, name_of, namespace_of, timestamp
from olmkit.yamlio.shapes import conform

FORMAT = 1
"""It changes only if an older olmkit would misread a dump. Additions raise the revision."""
FILE_NAME = "olmkit-dump.json"

_HEADER = "olmkitDump"
_HEADER_SHAPE = {
    "format": int,
    "revision": int,
    "taken": str,
    "namespace": str,
    "kubernetes": str,
    "inferred": bool,
    "listed": [{"resource": str, "namespace": str}],
    "gaps": [{"what": str, "why": str, "namespace": str}],
    "logs": [{"namespace": str, "pod": str, "text": str}],
}
_PAST = {
    *("creationTimestamp", "lastTimestamp", "eventTime", "lastTransitionTime"),
    *("lastUpdateTime", "lastUpdated", "lastHeartbeatTime", "lastConnect"),
    *("startedAt", "finishedAt"),
}
_MUST_GATHER_FOLDERS = frozenset(("namespaces", "cluster-scoped-resources"))
_WORKLOADS = (kinds.DEPLOYMENT, kinds.POD, kinds.JOB, kinds.SERVICE)
_CLUSTER_KINDS = (kinds.CRD, olm.OLM_CONFIG, kinds.API_SERVICE)
# Kinds that every cluster has, and that only a dump of everything would bother with.
_BACKGROUND = (kinds.NAMESPACE, kinds.NODE, kinds.CRD, kinds.SERVICE_ACCOUNT, kinds.ROLE)


def write_dump(snapshot: Snapshot, folder: Path, *, logs: bool = False) -> Path:
    """Save as one `List`, which kubectl's users and jq can read, with a header of ours.

    Only the user can read the file. It holds what containers wrote only with `logs`, which is
    for a dump that the user asked for: no masking finds every secret in a program's output.
    """
    if not logs:
        snapshot = without_output(snapshot)
    header = {
        "format": FORMAT,
        "revision": snapshot.revision,
        "taken": timestamp(snapshot.now),
        "namespace": snapshot.namespace,
        "kubernetes": snapshot.kubernetes,
        "inferred": snapshot.is_inferred,
        "listed": [{"resource": kind, "namespace": at} for kind, at in sorted(snapshot.listed)],
        "gaps": snapshot.gaps,
        "logs": [
            {"namespace": namespace, "pod": pod, "text": text}
            for (namespace, pod), text in snapshot.logs.items()
        ],
        "contents": snapshot.contents,
    }
    listing = {"apiVersion": "v1", "kind": "List", "items": snapshot.everything(), _HEADER: header}
    if folder.exists() and not folder.is_dir():
        raise InputError("not a folder", file=folder)
    for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        missing.mkdir(mode=0o700, exist_ok=True)
    text = msgspec.json.format(msgspec.json.encode(listing)) + b"\n"
    files.write(folder / FILE_NAME, text, private=True)
    return folder / FILE_NAME


def read_dump(path: Path) -> Snapshot:
    """A file must be readable. In a folder, one that is not becomes a gap."""
    snapshot = Snapshot(datetime.now(UTC))
    if (path / FILE_NAME).is_file():
        path = path / FILE_NAME
    if path.is_dir():
        _read_folder(snapshot, path)
    else:
        documents = _read_file(path)
        is_ours = len(documents) == 1 and _read_header(snapshot, documents[0])
        snapshot.add(_objects(documents))
        if not is_ours:
            _infer(snapshot, path, may_be_whole=True)
    redact(snapshot)
    return snapshot


def _read_folder(snapshot: Snapshot, folder: Path) -> None:
    errors, logs, is_must_gather = [], [], False
    for file in _files(folder):
        is_must_gather |= not _MUST_GATHER_FOLDERS.isdisjoint(file.parts[len(folder.parts) : -2])
        if file.suffix == ".log":
            logs.append(file)
        elif file.suffix.lower() in yamlio.SUFFIXES:
            try:
                documents = _read_file(file)
                snapshot.add(_objects([item for item in documents if _holds_objects(item.value)]))
            except InputError as error:
                errors.append(error)
    if errors and not snapshot.everything():
        raise errors[0]
    snapshot.gaps += (Gap(os.path.relpath(str(e.file), folder), str(e)) for e in errors)
    _infer(snapshot, folder, may_be_whole=not is_must_gather and not errors)
    _read_logs(snapshot, logs)


def _read_file(path: Path) -> list[yamlio.Document]:
    data = read_originals(path)
    documents = yamlio.parse(data, file=str(path))
    holding = (it for it in documents if len(data) > MAX_OBJECT_BYTES and _holds_objects(it.value))
    for item in yamlio.load_objects(holding):
        if len(msgspec.json.encode(item.value)) > MAX_OBJECT_BYTES:
            what = f"{item.value['kind']} {dig(item.value, 'metadata', 'name')}"
            cause = f"{what} is larger than the limit of {MAX_OBJECT_BYTES >> 20} MiB"
            raise InputError(cause, file=path)
    return documents


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders.sort()
        found = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in found if file.is_file())


def _holds_objects(value: Any) -> bool:
    """Folders also hold notes, metrics and the like."""
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and "kind" in first


def _objects(documents: list[yamlio.Document]) -> list[Object]:
    objects = []
    for document in yamlio.load_objects(documents):
        obj = document.value
        if errors := conform(document, shape_of(obj)):
            raise errors[0]
        copied = olm.CSV.matches(obj) and (is_copy(obj) or dig(obj, "status", "reason") == "Copied")
        if name_of(obj) and not copied and not kinds.SECRET.matches(obj):
            objects.append(trimmed(obj))
    return objects


def _read_header(snapshot: Snapshot, document: yamlio.Document) -> bool:
    """False if the file is not one of olmkit's dumps."""
    if dig(document.value, _HEADER) is None:
        return False
    found = dig(document.value, _HEADER, "format")
    if type(found) is not int:
        raise document.error(f"{_HEADER}.format must be a whole number, with no quotes", _HEADER)
    if found != FORMAT:
        cause = f"a dump in format {found}, and this olmkit reads format {FORMAT}; upgrade olmkit"
        raise InputError(cause, file=document.file)
    if errors := conform(document, {_HEADER: _HEADER_SHAPE}):
        raise errors[0]
    header = document.value[_HEADER]

    def rows(key: str, *columns: str) -> list[Any]:
        return [tuple(row.get(column, "") for column in columns) for row in header.get(key, ())]

    if not (taken := moment(header.get("taken"))):
        raise document.error("taken must be a timestamp", _HEADER, "taken")
    snapshot.now = taken
    snapshot.revision = header.get("revision") or 1
    snapshot.namespace = header.get("namespace") or EVERYWHERE
    snapshot.kubernetes = header.get("kubernetes") or ""
    try:
        snapshot.contents = msgspec.convert(header.get("contents") or {}, Contents)
    except msgspec.ValidationError as error:
        raise document.error(f"contents: {error}", _HEADER, "contents") from None
    snapshot.is_inferred = bool(header.get("inferred"))
    snapshot.listed = set(rows("listed", "resource", "namespace"))
    snapshot.gaps = [Gap(*row) for row in rows("gaps", "what", "why", "namespace")]
    snapshot.logs = {row[:2]: row[2] for row in rows("logs", "namespace", "pod", "text")}
    return True


def _infer(snapshot: Snapshot, path: Path, *, may_be_whole: bool) -> None:
    """Work out what other tools do not record: when the dump was taken, and what it covers.

    A dump of a few kinds, or of one namespace, must not read as a cluster that lacks the rest.
    """
    objects = snapshot.everything()
    if not objects:
        raise InputError("holds no Kubernetes objects", file=path)
    stamps = {record[key] for record in records_in(objects) for key in record if key in _PAST}
    snapshot.now = max(filter(None, map(moment, stamps)), default=snapshot.now)
    snapshot.is_inferred = True
    spaces = set(map(namespace_of, objects)) - {EVERYWHERE}
    background = sum(bool(snapshot.all(kind)) for kind in _BACKGROUND)
    if may_be_whole and background >= len(_BACKGROUND) - 1 and len(spaces) > 1:
        _cover_cluster(snapshot)
    else:
        _cover_namespaces(snapshot)
    # v1's kinds are cluster-scoped, and whoever dumps its catalogs asks for its extensions too.
    if snapshot.all(v1.CLUSTER_CATALOG):
        snapshot.listed |= {(kind.resource, EVERYWHERE) for kind in v1.KINDS}
    elif snapshot.all(v1.CLUSTER_EXTENSION):
        snapshot.listed.add((v1.CLUSTER_EXTENSION.resource, EVERYWHERE))


def _read_logs(snapshot: Snapshot, logs: list[Path]) -> None:
    """A log belongs to the pod whose name is in its path, with the namespace if that is too."""
    pods: dict[str, list[str]] = {}
    for pod in snapshot.all(kinds.POD):
        pods.setdefault(name_of(pod), []).append(namespace_of(pod))
    for log in logs:  # a must-gather's previous.log comes later, and tells why the pod crashed
        parts = (*log.parts[:-1], log.stem)
        for name in pods.keys() & parts:
            namespace = next((space for space in pods[name] if space in parts), pods[name][0])
            try:
                with log.open("rb") as stream:
                    stream.seek(max(log.stat().st_size - 4 * LOG_BYTES, 0))
                    if text := stream.read().decode(errors="replace"):
                        snapshot.logs[namespace, name] = text
            except OSError as error:
                snapshot.gaps.append(Gap(log.name, error.strerror or str(error), namespace))


def _cover_cluster(snapshot: Snapshot) -> None:
    whole = [*INSTALL_KINDS, *_WORKLOADS, *_CLUSTER_KINDS]
    whole += [kind for kind in v1.KINDS if not snapshot.get(kinds.CRD, kind.resource)]
    whole += [kinds.ROLE] if snapshot.all(kinds.ROLE) else []
    if not snapshot.all(olm.OPERATOR_GROUP) and _implies_group(snapshot, None):
        whole.remove(olm.OPERATOR_GROUP)
    snapshot.listed |= {(kind.resource, EVERYWHERE) for kind in whole}


def _cover_namespaces(snapshot: Snapshot) -> None:
    # A dump that has one of OLM's kinds has it for every namespace that has any of them.
    with_olm = {namespace_of(obj) for kind in INSTALL_KINDS for obj in snapshot.all(kind)}
    for kind in (*INSTALL_KINDS, *_WORKLOADS):
        found = {namespace_of(obj) for obj in snapshot.all(kind)}
        covered = with_olm if found and kind in INSTALL_KINDS and not snapshot.gaps else found
        snapshot.listed |= {(kind.resource, namespace) for namespace in covered}
    # A dump that has a namespace's ServiceAccounts would have its group, if there were one.
    for namespace in with_olm if not snapshot.gaps else ():
        has_accounts = snapshot.all(kinds.SERVICE_ACCOUNT, namespace)
        if has_accounts and not _implies_group(snapshot, namespace):
            snapshot.listed.add((olm.OPERATOR_GROUP.resource, namespace))
    for kind in (*INSTALL_KINDS, kinds.DEPLOYMENT, kinds.POD):
        if not snapshot.all(kind):
            snapshot.gaps.append(Gap(kind.resource, "none in the dump"))


def _implies_group(snapshot: Snapshot, namespace: str | None) -> bool:
    """Whether OLM has done something that it does only where there is an OperatorGroup."""
    reasons = {dig(csv, "status", "reason") for csv in snapshot.all(olm.CSV, namespace)}
    phases = {csvs.phase(csv) for csv in snapshot.all(olm.CSV, namespace)}
    has_resolved = any(
        dig(subscription, "status", "currentCSV") or condition(subscription, "ResolutionFailed")
        for subscription in snapshot.all(olm.SUBSCRIPTION, namespace)
    )
    return "Succeeded" in phases or (has_resolved and "NoOperatorGroup" not in reasons)
