"""Whether this machine can run real pods. It is known in milliseconds, before any download."""

import errno
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from olmkit import files
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Step, command
from olmkit.sandbox.binaries.lookup import parse_version
from olmkit.sandbox.binaries.releases import Version, dotted, numbers
from olmkit.sandbox.node import linux

OLDEST_KUBERNETES = (1, 29)
_OLDEST_LINUX = (5, 11)  # the first that mounts overlays in a user namespace
_TOOLS = "ldd", "mount", "umount", "unshare", "nsenter"
_TUN = "/dev/net/tun"

# Each setting that forbids user namespaces: the value that does so, and one that allows them.
_SETTINGS = {
    "user.max_user_namespaces": ("0", "15000"),
    "user.max_net_namespaces": ("0", "15000"),
    "user.max_mnt_namespaces": ("0", "15000"),
    "user.max_pid_namespaces": ("0", "15000"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
}
_USE_KIND: list[Step] = [
    "To test real pods on a kind cluster instead:",
    command("kind create cluster"),
    command("olmkit test --context kind-kind --install-olm"),
]


def require_real_pods(k8s_version: str | None = None, *, egress: bool = False) -> None:
    """Raise the finding `real-pods-unavailable`, with the cause and the fix, if they cannot run."""
    if k8s_version:
        require_kubernetes(parse_version(k8s_version))
    if sys.platform != "linux":
        raise _unavailable(f"they need Linux, and this is {sys.platform}")
    release, machine = os.uname().release, os.uname().machine
    if machine not in linux.MACHINES:
        raise _unavailable(f"they need {' or '.join(linux.MACHINES)}, and this is {machine}")
    if (0,) < numbers(".".join(release.split(".")[:2])) < _OLDEST_LINUX:
        raise _unavailable(f"they need Linux {dotted(_OLDEST_LINUX)} or later, not {release}")
    if missing := [name for name in _TOOLS if not shutil.which(name, path=search_path())]:
        fix = "Install util-linux and the C library's tools, as most distributions do by default."
        raise _unavailable(f"they need {', '.join(missing)} on PATH", fix)
    files.state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="trial-", dir=files.state_dir()) as folder:
        script = [sys.executable, "-I", "-S", linux.__file__]
        trial = subprocess.run(script, cwd=folder, capture_output=True, text=True, check=False)
    if trial.returncode:
        raise refusal(trial.returncode, trial.stderr.strip(), _settings(), _has_seccomp_filter())
    if egress and not os.access(_TUN, os.R_OK | os.W_OK):
        fix = "Leave out --egress, or give the device the mode that most distributions do:"
        cause = f"--egress needs {_TUN}, which this user cannot open"
        raise _unavailable(cause, fix, command(f"sudo chmod 666 {_TUN}"))


def search_path() -> str:
    """Where the node finds the system's tools."""
    return f"{os.defpath}:{os.environ.get('PATH', '')}"


def require_kubernetes(version: Version) -> None:
    if version < OLDEST_KUBERNETES:
        raise InputError(
            f"real pods need Kubernetes {dotted(OLDEST_KUBERNETES)} or later, not "
            f"{dotted(version)}; use simulated pods, or a cluster from "
            f"`kind create cluster --image kindest/node:v{dotted((*version, 0)[:3])}`"
        )


def refusal(status: int, complaint: str, settings: Mapping[str, str], seccomp: bool) -> OlmkitError:
    """Why the trial in `linux` failed. Its `status` is the number of the error."""
    if complaint.startswith("mount overlay"):
        return _unavailable(
            f"the file system of {files.state_dir()} cannot hold containers' files ({complaint})",
            "Set OLMKIT_STATE_DIR to a folder on a local disk. In a container, use a volume.",
        )
    # In a container, the host's settings show too. But seccomp refuses first, with EPERM.
    is_filtered = seccomp and complaint.startswith("unshare") and status != errno.ENOSPC
    for name, (forbidding, allowing) in _SETTINGS.items():
        if settings.get(name) == forbidding and not is_filtered:
            cause = f"{name} is {forbidding}, which forbids the namespaces that they run in"
            return _unavailable(cause, "Allow them:", command(f"sudo sysctl {name}={allowing}"))
    if is_filtered or complaint.startswith("mount"):
        return _unavailable(
            "olmkit runs in a container, or under a seccomp or AppArmor profile, that forbids the "
            f"namespaces that they run in ({complaint})",
            "In Docker, start the container with `--security-opt seccomp=unconfined --security-opt "
            "apparmor=unconfined --security-opt systempaths=unconfined`, or with `--privileged`.",
        )
    return _unavailable(f"the kernel refuses the namespaces that they run in ({complaint})")


def _unavailable(cause: str, *fix: Step) -> OlmkitError:
    message = f"real pods cannot run here: {cause}"
    return OlmkitError.of(
        Finding("real-pods-unavailable", "error", message, fix=[*fix, *_USE_KIND])
    )


def _settings() -> dict[str, str]:
    found = {}
    for name in _SETTINGS:
        with suppress(OSError):  # the last two exist only in some distributions' kernels
            found[name] = Path("/proc/sys", *name.split(".")).read_text().strip()
    return found


def _has_seccomp_filter() -> bool:
    return b"Seccomp:\t2" in Path("/proc/self/status").read_bytes()
