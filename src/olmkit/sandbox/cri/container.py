"""A container's life, from created through running to exited."""

import asyncio
import os
import signal
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeAlias

from olmkit.errors import OlmkitError
from olmkit.objects import Object
from olmkit.sandbox.cri import processes, setuid
from olmkit.sandbox.cri.api import Message
from olmkit.sandbox.cri.crun import Crun, Output, Process
from olmkit.sandbox.cri.folder import Folder
from olmkit.sandbox.cri.logs import Log
from olmkit.sandbox.cri.pod import Pod
from olmkit.sandbox.cri.spec import stop_signal
from olmkit.sandbox.images.unpacked import Unpacked

# The CRI's ContainerState
CREATED, RUNNING, EXITED = range(3)

_LAST_OUTPUT_SECONDS = 10

Listener: TypeAlias = Callable[[str, bytes], Awaitable[None]]
"""Takes the name of a stream, and a piece of its output."""


class Container:
    def __init__(
        self,
        container_id: str,
        pod: Pod,
        config: Message,
        image: Unpacked,
        *,
        folder: Folder,
        spec: Object,
        crun: Path,
        kubelet_root: Path,
    ) -> None:
        self.id, self.pod, self.config = container_id, pod, config
        self.state = CREATED
        self.attached: set[Listener] = set()
        self.root_device = Path(spec["root"]["path"]).stat().st_dev
        self._image, self._folder, self._spec = image, folder, spec
        held = spec["process"]["capabilities"]["effective"]
        self._crun = Crun(crun, folder.path, setuid.calls_for(held, image))
        self._stop_signal = stop_signal(image.config)
        self._log_path = Path("/", pod.config.log_directory, config.log_path)
        self._log_file = kubelet_root / self._log_path.relative_to("/")
        self._created_at = time.time_ns()
        self._status: Object = {}
        self._starting = asyncio.Lock()
        self._exited = asyncio.Event()

    @property
    def process(self) -> Process:
        self.require_running()
        return self._process

    def require_running(self) -> None:
        if self.state != RUNNING:
            raise OlmkitError(f"the container {self.config.metadata.name} is not running")

    async def start(self) -> None:
        async with self._starting:
            if self.state != CREATED:
                raise OlmkitError(f"the container {self.config.metadata.name} has started before")
            self._log = Log(self._log_file if self.config.log_path else Path(os.devnull))
            try:
                self._process = await self._crun.run(self._spec, stdin=self.config.stdin)
            except (OlmkitError, OSError) as error:
                self._log.close()
                self._record_exit(128, "StartError", str(error))
                raise
            self.state, self._status = RUNNING, {"started_at": time.time_ns()}
            self._supervisor = asyncio.create_task(self._supervise())

    async def _supervise(self) -> None:
        with closing(self._log):
            outputs = self._process.outputs.items()
            copying = asyncio.gather(*(self._copy(name, output) for name, output in outputs))
            code = await self._process.wait()
            processes.kill(self.root_device)  # a shared PID namespace outlives the container
            # The log is whole by the time the exit is known, unless an attached client stalls.
            await asyncio.wait([copying], timeout=_LAST_OUTPUT_SECONDS)
            self._record_exit(code, "Error" if code else "Completed")
            await copying

    async def _copy(self, stream: str, output: Output) -> None:
        while True:
            data = await output.read()
            with suppress(OSError):  # a full disk must not block the container
                self._log.write(stream, data)
            if not data:
                return
            for listener in list(self.attached):
                await listener(stream, data)

    def _record_exit(self, code: int, reason: str, message: str = "") -> None:
        self.state = EXITED
        self._status |= {"exit_code": code, "reason": reason, "message": message}
        self._status["finished_at"] = time.time_ns()
        self._exited.set()

    async def exited(self) -> None:
        await self._exited.wait()

    async def exec(self, command: Sequence[str], *, stdin: bool, tty: bool) -> Process:
        """Start a command, with the user, the environment and the rights of the container."""
        self.require_running()
        process = self._spec["process"] | {"args": list(command), "terminal": tty}
        if tty and not any(it.startswith("TERM=") for it in process["env"]):
            process["env"] = [*process["env"], "TERM=xterm"]
        return await self._crun.exec(process, stdin=stdin)

    def reopen_log(self) -> None:
        self.require_running()
        self._log.reopen()

    async def stop(self, grace_seconds: int = 0) -> None:
        """Send the stop signal, and SIGKILL once the grace period is over."""
        async with self._starting:
            if self.state != RUNNING:
                return
        if grace_seconds > 0:
            self._process.signal(self._stop_signal)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), grace_seconds)
        self._process.signal(signal.SIGKILL)
        await self.exited()

    async def remove(self) -> None:
        await self.stop()
        await self._folder.remove()

    def attributes(self) -> Object:
        """The CRI's ContainerAttributes."""
        return {
            "id": self.id,
            "metadata": self.config.metadata,
            "labels": self.config.labels,
            "annotations": self.config.annotations,
        }

    def summary(self) -> Object:
        """The CRI's Container."""
        return self._description() | {"pod_sandbox_id": self.pod.id}

    def status(self) -> Object:
        """The CRI's ContainerStatus."""
        return {
            **self._description(),
            **self._status,
            "image": {"image": self.config.image.user_specified_image or self._image.name},
            "image_ref": self._image.repo_digest or self._image.id,
            "mounts": self.config.mounts,  # the kubelet finds the termination message by these
            "log_path": str(self._log_path),
            "resources": {"linux": self.config.linux.resources},
        }

    def _description(self) -> Object:
        return self.attributes() | {
            "state": self.state,
            "created_at": self._created_at,
            "image": self.config.image,
            "image_ref": self._image.id,
            "image_id": self._image.id,
        }
