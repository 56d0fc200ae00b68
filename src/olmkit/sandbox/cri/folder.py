"""The folder of a pod or a container, with the mounts in it."""

import asyncio
import shutil
from pathlib import Path

from olmkit.sandbox.cri import linux
from olmkit.sandbox.node.linux import BIND, mount


class Folder:
    """Remembers its mounts, so that removing it never deletes what they show."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True)
        self.path = path
        self._mounts: list[Path] = []

    def mount(self, kind: str, name: str, options: str = "", *, flags: int = 0) -> Path:
        (self.path / name).mkdir()
        mount(kind, self.path / name, kind, flags, options)
        return self.add_mount(name)

    def bind(self, source: Path, name: str) -> Path:
        """Mount `source` here, without the mounts that are below it."""
        if source.is_dir():
            (self.path / name).mkdir()
        else:
            (self.path / name).touch()
        mount(source, self.path / name, flags=BIND)
        return self.add_mount(name)

    def add_mount(self, name: str) -> Path:
        """Take over a mount that another program made."""
        self._mounts.append(self.path / name)
        return self.path / name

    async def remove(self) -> None:
        while self._mounts:
            linux.unmount(self._mounts[-1])
            self._mounts.pop()
        await asyncio.to_thread(shutil.rmtree, self.path, ignore_errors=True)
