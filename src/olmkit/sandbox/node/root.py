"""The root folder of the kubelet and CoreDNS. It holds nothing of the user's.

The kubelet creates and mounts whatever paths pods name, so the libraries in it are copies. Its
/proc/sys and /sys are imitations, or a kubelet that root starts would tune the user's kernel. They
also give the node the capacity of a large machine.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from olmkit.sandbox.network import addresses
from olmkit.sandbox.node import linux

FOLDER = Path("root")
"""In the node's folder."""
RUN = "/run/olmkit"
ENVIRONMENT = {"PATH": "/usr/bin", "LD_LIBRARY_PATH": "/usr/lib"}
CPUS, MEMORY_GIB = 64, 256

_FOLDERS = "dev etc proc sys tmp usr/bin run/olmkit var/lib/kubelet var/log/pods"
_DEVICES = "null", "zero", "random", "urandom"
_ETC = {
    "hosts": f"127.0.0.1 localhost\n::1 localhost\n{addresses.NODE} {addresses.NODE_NAME}",
    "machine-id": "0" * 32,
    "os-release": 'PRETTY_NAME="olmkit sandbox"',
}
_SYSCTLS = {
    "kernel/keys/root_maxbytes": 25000000,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/pid_max": 4194304,
    "kernel/random/boot_id": "00000000-0000-0000-0000-000000000000",
    "kernel/threads-max": 4194304,
    "net/core/somaxconn": 4096,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def share() -> None:
    """Create the folder, so that the volumes that the kubelet mounts appear to the runtime too."""
    for name in _FOLDERS.split():
        (FOLDER / name).mkdir(parents=True, exist_ok=True)
    for folder in FOLDER, FOLDER / "var":
        linux.mount(folder, folder, flags=linux.BIND)
    linux.mount("", FOLDER / "var", flags=linux.SHARED)


def furnish(*programs: str) -> None:
    """Copy in the libraries of these programs, and the tools that the kubelet calls."""
    tools = [path for name in ("mount", "umount") if (path := shutil.which(name))]
    for tool in tools:
        _copy(tool, f"/usr/bin/{Path(tool).name}")
    listing = subprocess.run(["ldd", *programs, *tools], capture_output=True, text=True).stdout
    for name, path in set(re.findall(r"\t(?:(\S+) => )?(/.*) \(0x", listing)):
        _copy(path, str(Path("/usr/lib", name or path)))  # only the loader is named by its path
    _write(FOLDER / "etc", _ETC)


def enter() -> None:
    """Make the folder this process's root, in a mount namespace that has no other file."""
    linux.unshare(linux.NEW_MOUNT)
    linux.mount("run", FOLDER / RUN.lstrip("/"), flags=linux.BIND)
    for device in _DEVICES:
        (FOLDER / "dev" / device).touch()
        linux.mount(f"/dev/{device}", FOLDER / "dev" / device, flags=linux.BIND)

    linux.mount("proc", FOLDER / "proc", "proc", linux.INERT)
    _imitate("proc/sys", {**_SYSCTLS, "kernel/osrelease": os.uname().release})
    if (trigger := FOLDER / "proc/sysrq-trigger").exists():
        linux.mount("/dev/null", trigger, flags=linux.BIND)
    memory = f"MemTotal: {MEMORY_GIB << 20} kB\nSwapTotal: 0 kB"
    cpus = {
        f"devices/system/cpu/cpu{cpu}/topology/{name}": value
        for cpu in range(CPUS)
        for name, value in (("core_id", cpu), ("physical_package_id", 0))
    }
    online = {"devices/system/cpu/online": f"0-{CPUS - 1}"}
    _imitate("sys", {"meminfo": memory, **cpus, **online})
    for empty in "block", "class/net", "fs/cgroup":
        (FOLDER / "sys" / empty).mkdir(parents=True)
    linux.mount(FOLDER / "sys/meminfo", FOLDER / "proc/meminfo", flags=linux.BIND)
    linux.mount("cgroup2", FOLDER / "sys/fs/cgroup", "cgroup2", linux.INERT | linux.READ_ONLY)
    linux.pivot_root(FOLDER)


def _imitate(folder: str, contents: Mapping[str, object]) -> None:
    linux.mount("tmpfs", FOLDER / folder, "tmpfs", linux.INERT)
    _write(FOLDER / folder, contents)


def _write(folder: Path, contents: Mapping[str, object]) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")


def _copy(source: str, name: str) -> None:
    copy = FOLDER / os.path.normpath(name).lstrip("/")
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, copy)
    copy.chmod(0o755)
