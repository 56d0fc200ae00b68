"""Giving a user the access to an image's files that it would have on a real node.

With one id on the node, a container owns every file, and could write anywhere. Two means stop it.
A layer over the image gives the owner only the rights that the user really has. But `cp` passes a
mode on, and the copy has to be writable. So a folder with files, in which nothing is the user's
to change, keeps its modes and is mounted read-only.
"""

import posixpath
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from olmkit.sandbox.cri.users import User

_WRITE = 0o2


@dataclass(frozen=True, slots=True)
class Plan:
    """Names are paths in the image, where the root is ""."""

    modes: dict[str, int]
    read_only: list[str]


def plan(owners: Mapping[str, tuple[int, int, int]], user: User) -> Plan:
    """`owners` has the uid, gid and mode of each folder and file, with the type in the mode."""
    rights = {
        name: mode >> (6 if uid == user.uid else 3 if gid in user.groups else 0) & 0o7
        for name, (uid, gid, mode) in owners.items()
    }
    changeable = {it for it in owners if rights[it] & _WRITE or owners[it][0] == user.uid}
    files = {it for it in owners if not stat.S_ISDIR(owners[it][2])}
    # A file in the user's folder can be renamed or replaced, which a mount would prevent.
    sealed = (files | _parents(files)) - changeable - _parents(changeable) - {""}
    sealed -= {it for it in files if posixpath.dirname(it) in changeable}

    modes, read_only = {}, []
    for name, (_, _, mode) in owners.items():
        if name in sealed and sealed.isdisjoint(_ancestors(name)):
            read_only.append(name)
        is_mounted = name in sealed or not sealed.isdisjoint(_ancestors(name))
        owner = rights[name] | (mode >> 6 & _WRITE if is_mounted else 0)
        if owner != mode >> 6 & 0o7:
            modes[name] = stat.S_IMODE(mode) & ~0o6700 | owner << 6
    return Plan(modes, sorted(read_only))


def _ancestors(name: str) -> Iterator[str]:
    while name:
        name = posixpath.dirname(name)
        yield name


def _parents(names: Iterable[str]) -> set[str]:
    return {it for name in names for it in _ancestors(name)}


def write_layer(image: Path, modes: Mapping[str, int], layer: Path) -> None:
    """Fill the new folder `layer` with copies of an image's folders and files, with these modes."""
    names = sorted({"", *modes, *_parents(modes)})
    for name in names:
        if (image / name).is_dir():
            (layer / name).mkdir(parents=True)
        else:
            shutil.copyfile(image / name, layer / name)
    for name in names:
        shutil.copystat(image / name, layer / name)
        if name in modes:
            (layer / name).chmod(modes[name])
