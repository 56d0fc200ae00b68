"""What a container sees of the disk: its image, its pod's volumes, and a stand-in for the host."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from olmkit.errors import OlmkitError
from olmkit.objects import Object
from olmkit.sandbox.cri import linux
from olmkit.sandbox.cri.api import Message
from olmkit.sandbox.cri.folder import Folder
from olmkit.sandbox.cri.users import User

# What the kubelet makes for a pod, below pods/UID. No pod can replace any part of these paths.
_VOLUME = r"volumes/kubernetes\.io~(?:empty-dir|configmap|secret|projected|downward-api)/[^/]+"
_MADE_BY_KUBELET = rf"etc-hosts|containers/[^/]+/[^/]+|{_VOLUME}"
# Where the kubelet mounts a subPath or a local volume, which can come from anywhere in its root.
_MOUNTED_BY_KUBELET = r"volume-subpaths/[^/]+/[^/]+/\d+|volumes/kubernetes\.io~local-volume/[^/]+"
_KUBELET_PODS = "var/lib/kubelet/pods"


def bind(source: Path, destination: str, *, readonly: bool = False) -> Object:
    options = ["bind", "private", "ro" if readonly else "rw"]
    return {"destination": destination, "type": "bind", "source": str(source), "options": options}


def filesystem(kind: str, destination: str, options: str) -> Object:
    return {"destination": destination, "type": kind, "source": kind, "options": options.split(",")}


@dataclass(frozen=True, slots=True)
class Volumes:
    """Turns the paths that the kubelet names into ones that are safe to mount."""

    root: Path
    """The kubelet's root folder."""
    host: Path
    """What hostPath volumes show in place of the machine. It starts empty, and pods share it."""

    def source(self, host_path: str, pod_uid: str, folder: Folder, name: str) -> Path:
        """The path to mount for `host_path`. It may be a new mount in `folder`, called `name`."""
        path = self.root / os.path.normpath(f"/{host_path}").lstrip("/")
        pod = re.escape(str(self.root / _KUBELET_PODS / pod_uid))
        if re.fullmatch(f"{pod}/(?:{_MADE_BY_KUBELET})", str(path)):
            return path
        is_file = path.exists() and not path.is_dir()
        if re.fullmatch(f"{pod}/(?:{_MOUNTED_BY_KUBELET})", str(path)):
            origins = list(_origins(path))
            if any(re.match(f"{pod}/{_VOLUME}", str(origin)) for origin in origins):
                return path
            path = next((it for it in origins if it.is_relative_to(self.root)), path)
        return self._on_host(path.relative_to(self.root), is_file, folder, name)

    def _on_host(self, path: Path, is_file: bool, folder: Folder, name: str) -> Path:
        # Running pods can put links here at any moment, so each step holds what it has checked.
        with ExitStack() as stack:
            fd = stack.enter_context(linux.descriptor(self.host))
            for depth, part in enumerate(path.parts, 1):
                with suppress(FileExistsError):
                    if is_file and depth == len(path.parts):
                        os.mknod(part, 0o644, dir_fd=fd)
                    else:
                        os.mkdir(part, 0o755, dir_fd=fd)
                fd = stack.enter_context(linux.descriptor(part, os.O_NOFOLLOW, inside=fd))
                if stat.S_ISLNK(os.fstat(fd).st_mode):
                    raise OlmkitError(f"the host path /{path} leads through a symbolic link")
            return folder.bind(Path(f"/proc/self/fd/{fd}"), name)


def _origins(mount_point: Path) -> Iterator[Path]:
    """The other paths that show what is mounted at `mount_point`."""
    lines = (it.split(b" ") for it in Path("/proc/self/mountinfo").read_bytes().splitlines())
    mounts = [(fields[2], _unescape(fields[3]), _unescape(fields[4])) for fields in lines]
    for device, shown, _ in [it for it in mounts if it[2] == mount_point][-1:]:
        for other_device, top, point in mounts:
            if other_device == device and point != mount_point and shown.is_relative_to(top):
                yield point / shown.relative_to(top)


def _unescape(path: bytes) -> Path:
    return Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda it: bytes([int(it[1], 8)]), path)))


def restrict(source: Path, user: User, security: Message) -> None:
    """Make the files of a Secret or ConfigMap unreadable where they would be so on a real node.

    There they belong to root, or to the pod's fsGroup, so a mode of 0400 locks other users out.
    """
    if source.match("volume-subpaths/*/*/*"):
        pod, name = source.parents[3], source.parents[1].name
    else:
        pod, name = source.parents[2], source.name
    volumes = (pod / f"volumes/kubernetes.io~{kind}" / name for kind in ("secret", "configmap"))
    readable = 0o044 if 0 in user.groups or security.supplemental_groups else 0o004
    for path in (it for volume in volumes for it in volume.rglob("*")):
        if not path.is_symlink() and path.is_file() and not path.stat().st_mode & readable:
            path.chmod(path.stat().st_mode & 0o077)
