"""The node's namespaces, as olmkit holds them from outside. `init` is the other end.

A socket stays in the network namespace where it was made. So olmkit asks for sockets from inside,
and serves the pod network from its own event loop.
"""

import asyncio
import os
import signal
import socket
from contextlib import suppress

from olmkit.sandbox.network import addresses


class Namespaces:
    def __init__(self) -> None:
        self._channel, self.far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._first_process: int | None = None

    async def until_made(self) -> None:
        """Wait until the pod network is up. If `init` dies, this waits on: its watcher says why."""
        self.far_end.close()
        await _readable(self._channel.fileno())
        if not (received := socket.recv_fds(self._channel, 1, 1)[1]):
            await asyncio.Future()
        [self._first_process] = received

    def start_programs(self) -> None:
        """Let the kubelet and CoreDNS start."""
        self._channel.send(b"start")

    def listen(self, host: str, port: int, kind: int = socket.SOCK_STREAM) -> socket.socket:
        """A listener on an address of the router or of the node."""
        listener = self.socket(kind, on_node=host == addresses.NODE)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((host, port))
            if kind == socket.SOCK_STREAM:
                listener.listen()
        except OSError:
            listener.close()
            raise
        return listener

    def socket(self, kind: int = socket.SOCK_STREAM, *, on_node: bool = False) -> socket.socket:
        """A new socket in the router's network namespace, or in the node's."""
        self._channel.send(bytes([kind, on_node]))
        if not (received := socket.recv_fds(self._channel, 1, 1)[1]):
            raise ConnectionError("the node gave no socket")
        made = socket.socket(fileno=received[0])
        made.setblocking(False)
        made.set_inheritable(False)
        return made

    async def aclose(self) -> None:
        """End the node. When its first process is gone, so are all the others, and their mounts."""
        self.far_end.close()
        self._channel.close()
        if self._first_process is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._first_process, signal.SIGKILL)
            await _readable(self._first_process)
            os.close(self._first_process)


async def _readable(file: int) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(file, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(file)
