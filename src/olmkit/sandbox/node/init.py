"""The processes of the real node.

    this program       makes the namespaces, then makes sockets in them for olmkit
    └── process 1      of the PID namespace: when it ends, the kernel kills all the others
        ├── runtime    the CRI server, which runs crun for each container
        ├── kubelet    in a root of its own
        └── coredns    in the same root, on the router's network

It starts in the node's folder. Its argument holds the programs' paths as JSON, and its input is a
socket to `namespaces.Namespaces`.
"""

import asyncio
import json
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

from olmkit.sandbox.network import addresses, dns, pods
from olmkit.sandbox.node import kubelet, linux, root
from olmkit.sandbox.processes import describe_end

_Programs = Mapping[str, str]


def main(programs: _Programs, libraries: list[str]) -> NoReturn:
    path = f"{os.defpath}:{os.environ['PATH']}"  # where the runtime finds util-linux
    os.environ.clear()
    os.environ.update(PATH=path, LD_LIBRARY_PATH=":".join(libraries))
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    linux.enter_node_namespaces()
    socket.sethostname(kubelet.NODE)
    router = linux.current_network()
    pods.set_up_router()
    linux.unshare(linux.NEW_NET)
    node = linux.current_network()
    pods.connect(node, addresses.NODE, router)
    linux.enter_network(router)  # where passt looks for it

    may_start, start = os.pipe()

    def first_process() -> None:
        channel.close()  # or olmkit would not notice that this process has ended
        _first_process(programs, router, node, may_start)

    first = _fork(first_process)
    ended = os.pidfd_open(first)
    socket.send_fds(channel, [b"."], [ended])
    while ended not in select.select([channel, ended], [], [])[0] and (asked := channel.recv(8)):
        if asked == b"start":
            os.write(start, b".")
            continue
        kind, on_node = asked
        with linux.in_network(node if on_node else router), socket.socket(type=kind) as made:
            socket.send_fds(channel, [b"."], [made.fileno()])
    os.kill(first, signal.SIGKILL)
    sys.exit(1)


def _first_process(programs: _Programs, router: int, node: int, may_start: int) -> None:
    """Start the programs, and reap orphans until one of the programs ends."""
    linux.enter_network(node)
    linux.unshare(linux.NEW_MOUNT)  # the parent is not in the new /proc, and keeps the old one
    linux.mount("", "/", flags=linux.RECURSIVE | linux.PRIVATE)
    linux.mount("proc", "/proc", "proc", linux.INERT)
    linux.mount("sysfs", "/sys", "sysfs", linux.INERT | linux.READ_ONLY)
    linux.mount("cgroup2", "/sys/fs/cgroup", "cgroup2", linux.INERT)
    root.share()
    with socket.create_server(f"run/{kubelet.RUNTIME_SOCKET}", family=socket.AF_UNIX) as listener:
        names = {_fork(lambda: _runtime(programs, listener, router), "runtime"): "runtime"}
    library_path = root.furnish(programs["kubelet"], programs["coredns"])
    os.read(may_start, 1)
    names[_fork(lambda: _kubelet(programs, library_path), "kubelet")] = "kubelet"
    names[_fork(lambda: _coredns(programs, library_path, router), "coredns")] = "coredns"
    while (ended := os.wait())[0] not in names:
        pass
    name, status = names[ended[0]], os.waitstatus_to_exitcode(ended[1])
    last_words = Path(f"{name}.log").read_text(errors="replace").splitlines()[-2:]
    sys.stderr.write("\n".join([f"{name} {describe_end(status)}", *last_words, ""]))


def _runtime(programs: _Programs, listener: socket.socket, router: int) -> None:
    from olmkit.sandbox.cri import server  # it loads while the rest of the node starts

    here = Path.cwd()
    asyncio.run(
        server.serve(
            listener,
            folder=here / "runtime",
            root=here / root.FOLDER,
            crun=Path(programs["crun"]),
            images=here / "images",
            network=pods.PodNetwork(router),
        )
    )


def _kubelet(programs: _Programs, library_path: str) -> None:
    program = os.open(programs["kubelet"], os.O_RDONLY)
    root.enter()
    # It mounts volumes. Without CAP_SYS_PTRACE, it cannot see the disk as the runtime does.
    linux.keep_capabilities(
        linux.CAP_SYS_ADMIN, linux.CAP_DAC_OVERRIDE, linux.CAP_FOWNER, linux.CAP_FSETID
    )
    linux.ignore_chown()  # only one user exists here, and a volume would fail for any other
    environment = {"PATH": root.PROGRAMS, "LD_LIBRARY_PATH": library_path}
    os.execve(program, ["kubelet", *kubelet.ARGUMENTS], environment)


def _coredns(programs: _Programs, library_path: str, router: int) -> None:
    program = os.open(programs["coredns"], os.O_RDONLY)
    linux.enter_network(router)
    root.enter()
    linux.keep_capabilities()
    arguments = ["coredns", "-conf", f"{root.RUN}/{dns.COREFILE}"]
    os.execve(program, arguments, {"LD_LIBRARY_PATH": library_path})


def _fork(work: Callable[[], None], name: str = "") -> int:
    """Do `work` in a new process. One with a name has a log of its own."""
    if child := os.fork():
        return child
    try:
        if name:
            log = os.open(f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.dup2(log, 1)
            os.dup2(log, 2)
        work()
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(1)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
