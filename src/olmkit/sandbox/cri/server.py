"""Running the runtime, as root of the node's namespaces."""

import asyncio
import resource
import socket
from pathlib import Path

from olmkit.sandbox.cri import api, children, linux
from olmkit.sandbox.cri.bundle import Bundles
from olmkit.sandbox.cri.mounts import Volumes
from olmkit.sandbox.cri.pod import Network
from olmkit.sandbox.cri.runtime import RuntimeService
from olmkit.sandbox.cri.streaming import server as streaming_server

_DEVICES = "full", "null", "random", "tty", "urandom", "zero"


async def serve(
    listener: socket.socket, *, folder: Path, root: Path, crun: Path, images: Path, network: Network
) -> None:
    """Answer the kubelet until cancelled. Pods end with the node's PID namespace.

    `folder` is empty and ours, and `root` is the kubelet's root folder.
    """
    children.start_reaping()
    for device in _DEVICES:  # containers get the machine's own, and would own them under root
        linux.make_read_only(Path("/dev", device))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # containers inherit it
    folder = folder.resolve()
    (folder / "host").mkdir()
    bundles = Bundles(images, folder / "layers", Volumes(root.resolve(), host=folder / "host"))
    async with streaming_server.serving() as streaming:
        service = RuntimeService(
            folder=folder, crun=crun, bundles=bundles, network=network, streaming=streaming
        )
        async with api.serving(listener, RuntimeService=service):
            await asyncio.Event().wait()
