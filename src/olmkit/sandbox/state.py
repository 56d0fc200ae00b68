"""Each sandbox's private folder, and how one process knows of another's sandboxes.

A sandbox lives for as long as its owner holds the lock in its folder. The kernel drops that lock
when the owner dies, so a folder whose lock is free is stale, however the owner ended.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import filelock
import msgspec

from olmkit import files
from olmkit.api.v1 import Olm
from olmkit.errors import InputError, OlmkitError
from olmkit.kube.config import Config, load_config
from olmkit.results import Result
from olmkit.sandbox.controlplane import flags
from olmkit.sandbox.folders import remove_tree

if TYPE_CHECKING:
    from olmkit.sandbox.images.store import Store
    from olmkit.sandbox.node.real import RealNode

Pods = Literal["simulated", "real"]

_FORMAT = 1
_RECORD, _LOCK = "sandbox.json", "owner.lock"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


@dataclass(frozen=True, slots=True)
class Sandbox(Result):
    """A running sandbox."""

    JSON_KEYS = "name kubeconfig kubernetes bare pid pods egress upstreamOlm engines"

    name: str
    kubernetes: str
    """The full version, such as `1.34.3`."""
    bare: bool
    """Whether it runs without the built-in OLM."""
    pid: int
    """Of the process that owns it."""
    folder: Path
    pods: Pods = "simulated"
    egress: bool = False
    """Whether real pods can reach the network outside the sandbox."""
    upstream_olm: str | None = None
    """The version of upstream's OLM, if the sandbox was started with that."""
    engines: tuple[Olm, ...] = ()
    """The generations of OLM whose API the built-in OLM serves."""
    node: "RealNode | None" = field(default=None, compare=False, repr=False)
    """With real pods, in the process that owns the sandbox."""

    @property
    def description(self) -> str:
        olm = "no OLM" if self.bare else "the built-in OLM"
        if "v1" in self.engines:
            olm += f" {' and '.join(self.engines)}"
        if self.upstream_olm:
            olm = f"upstream's OLM {self.upstream_olm}"
        pods = f" and real pods that {'can' if self.egress else 'cannot'} reach the outside network"
        return f"Kubernetes {self.kubernetes} with {olm}{pods if self.pods == 'real' else ''}"

    @property
    def images(self) -> "Store | None":
        return self.node.images if self.node else None

    @property
    def kubeconfig(self) -> Path:
        return self.folder / flags.KUBECONFIG

    @property
    def config(self) -> Config:
        return load_config(self.kubeconfig)

    @property
    def audit_log(self) -> Path:
        """The requests of ServiceAccounts, if the sandbox was started with `audit`."""
        return self.folder / flags.AUDIT_LOG


class NameTakenError(OlmkitError):
    """A sandbox of that name is running or starting."""


@contextmanager
def claim(name: str) -> Iterator[Path]:
    """An empty folder that only this user can enter, and that is ours until the block ends."""
    folder = _folder_of(name)
    lock = filelock.FileLock(folder / _LOCK, thread_local=False)
    with _registry():
        if (folder / _LOCK).exists():
            raise NameTakenError(f"a sandbox named {name} exists already")
        if folder.exists():
            raise InputError("is in the way, and is not a sandbox's folder", file=folder)
        folder.mkdir(mode=0o700)
        lock.acquire()
    try:
        yield folder
    finally:
        with _registry():
            _remove(folder)
            lock.release()


def publish(box: Sandbox) -> None:
    """Let other commands see the sandbox, and stop it."""
    files.write(box.folder / _RECORD, msgspec.json.encode({"format": _FORMAT, **box.to_json()}))


def running() -> list[Sandbox]:
    """This user's detached sandboxes, by name."""
    with _registry():
        return [_read(record) for record in sorted(_root().glob(f"*/{_RECORD}"))]


def is_starting(name: str) -> bool:
    folder = _folder_of(name)
    with _registry():
        return (folder / _LOCK).exists() and not (folder / _RECORD).exists()


def _folder_of(name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a sandbox: use up to 63 letters, digits, . _ or -")
    return _root() / name


def _root() -> Path:
    return files.state_dir().absolute() / "sandboxes"


@contextmanager
def _registry() -> Iterator[None]:
    """The sole right to add and remove folders. On entry, the stale ones are gone."""
    _root().mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(_root() / ".lock"):
        for folder in filter(Path.is_dir, _root().iterdir()):
            if (folder / _LOCK).exists():
                with suppress(filelock.Timeout), filelock.FileLock(folder / _LOCK, blocking=False):
                    _remove(folder)
            else:
                with suppress(OSError):
                    folder.rmdir()  # if it is empty, its owner died before it had the lock
        yield


def _remove(folder: Path) -> None:
    """The lock goes last, since it is what marks the folder as ours."""
    with suppress(OSError):  # the next command tries again
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.name == _LOCK):
            remove_tree(folder, entry.name)
        folder.rmdir()


def _read(record: Path) -> Sandbox:
    fields = msgspec.json.decode(files.read(record))
    if fields["format"] > _FORMAT:
        raise InputError("was written by a newer olmkit; use that one", file=record)
    stored = {key: fields[key] for key in ("name", "kubernetes", "bare", "pid")}
    return Sandbox(
        **stored,
        folder=record.parent,
        pods=fields.get("pods", "simulated"),
        egress=fields.get("egress", False),
        upstream_olm=fields.get("upstreamOlm"),
        engines=tuple(fields.get("engines", () if fields["bare"] else ("v0",))),
    )
