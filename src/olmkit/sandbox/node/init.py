"""The processes of the real node.

    this program       makes the namespaces, then makes sockets in them for olmkit
    └── process 1      of the PID namespace: when it ends, the kernel kills all the others
        ├── runtime    the CRI server, which runs crun for each container
        ├── kubelet    in a root of its own
        └── coredns    in the same root, on the router's network

It starts in the node's folder. Its argument holds the programs' paths as JSON, and its input is a
socket to `namespaces.Namespaces`.
"""

import json
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from olmkit.sandbox.network import addresses, dns
from olmkit.sandbox.node import kubelet, linux, root

# It gives up if the runtime or the image service is slow to answer, as on a very busy machine.
_KUBELET_RESTARTS = 5


@dataclass(frozen=True, slots=True)
class _Node:
    """The programs' paths, and the open files that the node's processes share."""

    programs: Mapping[str, str]
    channel: socket.socket
    router_network: int
    node_network: int
    network_is_up: int
    may_start: int


def main(programs: Mapping[str, str]) -> NoReturn:
    os.environ.pop("PYTHONPATH")
    os.environ["LD_LIBRARY_PATH"] = "/proc/1/cwd/crun"  # the folder's own path may have a colon
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    linux.enter_node_namespaces()
    socket.sethostname(addresses.NODE_NAME)
    node_network = linux.current_network()
    linux.unshare(linux.NEW_NET)  # this process stays on the router's, where pasta looks for it
    signals = os.eventfd(0), os.eventfd(0)
    node = _Node(programs, channel, linux.current_network(), node_network, *signals)

    first = os.pidfd_open(_fork(_first_process, node))
    if first not in _readable(node.network_is_up, first):
        socket.send_fds(channel, [b"."], [first])
        while first not in _readable(channel.fileno(), first) and _answer(node):
            pass
    with suppress(ProcessLookupError):
        signal.pidfd_send_signal(first, signal.SIGKILL)
    sys.exit(1)


def _answer(node: _Node) -> bool:
    """Do what olmkit asks next. False if it has hung up."""
    request = node.channel.recv(8)
    if request == b"start":
        os.eventfd_write(node.may_start, 1)
    elif request:
        kind, on_node = request
        network = node.node_network if on_node else node.router_network
        with linux.in_network(network), socket.socket(type=kind) as made:
            socket.send_fds(node.channel, [b"."], [made.fileno()])
    return bool(request)


def _first_process(node: _Node) -> None:
    """Start the programs, and reap orphans until one of the programs ends."""
    node.channel.close()  # or olmkit would not notice when the parent ends
    linux.enter_network(node.node_network)
    linux.unshare(linux.NEW_MOUNT)  # the parent is not in the new /proc, and keeps the old one
    linux.mount("", "/", flags=linux.RECURSIVE | linux.PRIVATE)
    linux.mount("proc", "/proc", "proc", linux.INERT)
    linux.mount("sysfs", "/sys", "sysfs", linux.INERT | linux.READ_ONLY)
    linux.mount("cgroup2", "/sys/fs/cgroup", "cgroup2", linux.INERT)
    root.share()
    names = {_fork(_runtime, node, "runtime"): "runtime"}
    root.furnish(node.programs["kubelet"], node.programs["coredns"])
    names[_fork(_kubelet, node, "kubelet")] = "kubelet"
    names[_fork(_coredns, node, "coredns")] = "coredns"
    restarts = _KUBELET_RESTARTS
    while True:
        process, ending = os.wait()
        name, status = names.pop(process, None), os.waitstatus_to_exitcode(ending)
        if name == "kubelet" and status > 0 and restarts:
            restarts -= 1
            names[_fork(_kubelet, node, "kubelet")] = "kubelet"
        elif name:
            break
    how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
    last_words = Path(f"{name}.log").read_text(errors="replace").splitlines()[-2:]
    sys.stderr.writelines(f"Error: {line}\n" for line in (f"{name} {how}", *last_words))


def _runtime(node: _Node) -> None:
    # Only this process needs these modules, which are large. The kubelet starts while they load.
    from olmkit.sandbox.network import pods

    listener = socket.create_server(f"run/{kubelet.RUNTIME_SOCKET}", family=socket.AF_UNIX)
    pods.set_up_router(node.router_network)
    pods.connect(node.node_network, addresses.NODE, node.router_network)
    os.eventfd_write(node.network_is_up, 1)

    import asyncio

    from olmkit.sandbox.cri import server

    here = Path.cwd()
    asyncio.run(
        server.serve(
            listener,
            folder=here / "runtime",
            root=here / root.FOLDER,
            crun=Path(node.programs["crun"]),
            images=here / "images",
            network=pods.PodNetwork(node.router_network),
        )
    )


def _kubelet(node: _Node) -> None:
    # It mounts volumes. Without CAP_SYS_PTRACE, it cannot see the disk as the runtime does.
    kept = linux.CAP_SYS_ADMIN, linux.CAP_DAC_OVERRIDE, linux.CAP_FOWNER, linux.CAP_FSETID
    linux.ignore_chown()  # only one user exists here, and a volume would fail for any other
    _run_in_root(node, "kubelet", *kubelet.ARGUMENTS, capabilities=kept)


def _coredns(node: _Node) -> None:
    linux.enter_network(node.router_network)
    _run_in_root(node, "coredns", "-conf", f"{root.RUN}/{dns.COREFILE}")


def _run_in_root(node: _Node, *command: str, capabilities: tuple[int, ...] = ()) -> None:
    program = os.open(node.programs[command[0]], os.O_RDONLY)  # it stays outside the root
    root.enter()
    linux.keep_capabilities(*capabilities)
    _readable(node.may_start)
    os.execve(program, command, root.ENVIRONMENT)


def _readable(*files: int) -> list[int]:
    """Wait until one of these can be read."""
    return select.select(files, [], [])[0]


def _fork(work: Callable[[_Node], None], node: _Node, name: str = "") -> int:
    """Do `work` in a new process. One with a name has a log of its own."""
    if child := os.fork():
        return child
    try:
        if name:
            log = os.open(f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.dup2(log, 1)
            os.dup2(log, 2)
        work(node)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(1)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
