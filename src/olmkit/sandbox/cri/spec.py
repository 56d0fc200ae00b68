"""The OCI runtime spec of a container: what it runs, and what it may do.

Three rules contain every container, privileged or not. It is in a user namespace below the node's,
so it has no power over the node. It never has CAP_SYS_ADMIN, so it cannot change its mounts. And
the parts of /proc and /sys that reach the machine are hidden or read-only, which matters when
olmkit runs as root.
"""

import signal
from collections.abc import Mapping
from pathlib import Path

from olmkit.errors import OlmkitError
from olmkit.objects import Object
from olmkit.sandbox.cri.api import Message
from olmkit.sandbox.cri.users import User

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_RUNTIME_DEFAULT = 0

_DEFAULT_CAPABILITIES = frozenset(
    """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP
    SETGID SETPCAP SETUID SYS_CHROOT""".split()  # noqa: SIM905
)
_GRANTED_CAPABILITIES = _DEFAULT_CAPABILITIES.union(
    """AUDIT_CONTROL AUDIT_READ BLOCK_SUSPEND BPF CHECKPOINT_RESTORE DAC_READ_SEARCH IPC_LOCK
    IPC_OWNER LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE NET_ADMIN NET_BROADCAST PERFMON SYSLOG
    SYS_BOOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME
    SYS_TTY_CONFIG WAKE_ALARM""".split()  # noqa: SIM905
)
_HIDDEN = [
    *(f"/proc/{it}" for it in ("acpi", "asound", "kcore", "keys", "latency_stats", "sched_debug")),
    *("/proc/scsi", "/proc/timer_list", "/sys/devices/virtual/powercap", "/sys/firmware"),
]
_READ_ONLY = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"]

# In a user namespace of its own making, a container could mount the cgroup of the user who runs
# olmkit. The kernel's keyrings are that user's in any namespace.
_REFUSED_CALLS = ["mount", "fsopen", "add_key", "keyctl", "request_key"]
# What RuntimeDefault refuses on a cluster, and would otherwise work without a capability.
_UNUSUAL_CALLS = ["bpf", "io_uring_setup", "perf_event_open", "setns", "unshare", "userfaultfd"]
_CHOWN_CALLS = ["chown", "fchown", "fchownat", "lchown"]


def capabilities(security: Message) -> frozenset[str]:
    """The container's bounding set, without the `CAP_` prefix. Only root has them in effect."""
    added = {name.upper() for name in security.capabilities.add_capabilities}
    dropped = {name.upper() for name in security.capabilities.drop_capabilities}
    if security.privileged:
        return _GRANTED_CAPABILITIES
    base = _GRANTED_CAPABILITIES if "ALL" in added else _DEFAULT_CAPABILITIES
    return ((frozenset() if "ALL" in dropped else base) | added) - dropped & _GRANTED_CAPABILITIES


def stop_signal(image: Object) -> int:
    name = str(image.get("StopSignal") or "TERM").upper().removeprefix("SIG")
    base, _, offset = name.partition("+")  # as in systemd's SIGRTMIN+3
    try:
        return int(name) if name.isdecimal() else signal.Signals[f"SIG{base}"] + int(offset or 0)
    except (KeyError, ValueError):
        raise OlmkitError(f"the image's stop signal {name!r} is not a signal") from None


def process(config: Message, image: Object, user: User, hostname: str) -> Object:
    """The spec's `process`, from the kubelet's ContainerConfig and the image's configuration."""
    command, args = list(config.command), list(config.args)
    if not command:
        command = [] if image.get("Entrypoint") == [""] else image.get("Entrypoint") or []
        args = args or image.get("Cmd") or []
    if not command + args:
        raise OlmkitError("no command specified: neither the container nor its image names one")

    env = {"PATH": _PATH, "HOSTNAME": hostname, "HOME": user.home}
    env |= {"TERM": "xterm"} if config.tty else {}
    env |= dict(entry.partition("=")[::2] for entry in image.get("Env") or [])
    env |= {it.key: it.value.decode(errors="replace") for it in config.envs}

    security = config.linux.security_context
    bounding = sorted(f"CAP_{name}" for name in capabilities(security))
    held = bounding if user.uid == 0 else []
    return {
        "args": command + args,
        "env": [f"{name}={value}" for name, value in env.items()],
        "cwd": str(Path("/", config.working_dir or image.get("WorkingDir") or "")),
        "terminal": config.tty,
        "user": {"uid": user.uid, "gid": user.gid, "umask": 0o022},
        "capabilities": {"bounding": bounding, "effective": held, "permitted": held},
        "noNewPrivileges": security.no_new_privs,
    }


def linux(
    security: Message, user: User, namespaces: Mapping[str, Path | None], read_only: list[str]
) -> Object:
    """The spec's `linux`. A namespace is joined if it has a path, and created if it has None."""
    section: Object = {
        "namespaces": [
            {"type": kind} | ({"path": str(path)} if path else {})
            for kind, path in {"mount": None, "cgroup": None, **namespaces}.items()
        ],
        "maskedPaths": sorted({*_HIDDEN, *security.masked_paths}),
        "readonlyPaths": sorted({*_READ_ONLY, *security.readonly_paths, *read_only}),
        "seccomp": _seccomp(security, user),
    }
    if not namespaces["user"]:  # the node has one id, and the container sees it as its own
        section["uidMappings"] = [{"containerID": user.uid, "hostID": 0, "size": 1}]
        section["gidMappings"] = [{"containerID": user.gid, "hostID": 0, "size": 1}]
    return section


def _seccomp(security: Message, user: User) -> Object:
    refused = list(_REFUSED_CALLS)
    confined = security.HasField("seccomp") and security.seccomp.profile_type == _RUNTIME_DEFAULT
    if confined and not security.privileged:
        refused += _UNUSUAL_CALLS
    rules: list[Object] = [{"names": refused, "action": "SCMP_ACT_ERRNO"}]
    held = capabilities(security) if user.uid == 0 else frozenset()
    if "SETGID" in held:  # the rest of changing user is in setuid.py
        rules.append({"names": ["setgroups"], "action": "SCMP_ACT_ERRNO", "errnoRet": 0})
    if "CHOWN" in held:
        # Root may give a volume to another user. No other id exists here, and each container
        # owns the volume already, so the call succeeds and does nothing.
        rules.append({"names": _CHOWN_CALLS, "action": "SCMP_ACT_ERRNO", "errnoRet": 0})
    return {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules}
