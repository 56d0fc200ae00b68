"""Preparing a container's OCI bundle: its root filesystem, its mounts and its spec."""

import asyncio
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from olmkit.errors import OlmkitError
from olmkit.objects import Object
from olmkit.sandbox.cri import linux, mounts, permissions, spec, users
from olmkit.sandbox.cri.api import Message
from olmkit.sandbox.cri.folder import Folder
from olmkit.sandbox.cri.pod import Pod, mount_proc
from olmkit.sandbox.images.unpacked import Unpacked

# Node agents mount the host's over these. An empty stand-in would only take their own away.
_KERNEL_FOLDERS = Path("/dev"), Path("/proc"), Path("/sys")


@dataclass(frozen=True, slots=True)
class Bundles:
    images: Path
    layers: Path
    """Where the layers that set file permissions are kept, one for each image and user."""
    volumes: mounts.Volumes
    _restrictions: dict[tuple[str, users.User], asyncio.Task[tuple[Path, list[str]]]] = field(
        default_factory=dict
    )

    def image(self, image_id: str) -> Unpacked:
        try:
            return Unpacked.find(self.images, image_id)
        except LookupError as error:
            raise OlmkitError(str(error)) from None

    async def prepare(
        self, folder: Folder, pod: Pod, config: Message, pid_namespace: Path | None
    ) -> Object:
        """Fill `folder`, and return the spec. `pid_namespace` is one for the container to join."""
        image, security = self.image(config.image.image), config.linux.security_context
        user = users.find(security, image)
        process = spec.process(config, image.config, user, pod.hostname)
        layers, read_only = [image.root], list[str]()
        if "CAP_DAC_OVERRIDE" not in process["capabilities"]["effective"]:
            layer, read_only = await self._restrict(image, user)
            layers.insert(0, layer)
        root = _mount_root(folder, layers)

        if pid_namespace:
            proc = mounts.bind(await mount_proc(pid_namespace, folder), "/proc")
        else:
            proc = mounts.filesystem("proc", "/proc", "nosuid,nodev,noexec")
        wanted = [proc, *pod.mounts(readonly_etc=security.readonly_rootfs or user.uid != 0)]
        wanted += _image_volumes(folder, root, image) if security.readonly_rootfs else []
        for index, mount in enumerate(config.mounts):
            if Path(mount.container_path) in _KERNEL_FOLDERS:
                continue
            wanted.append(self._volume(mount, pod, folder, f"volume-{index}"))
            if user.uid != 0 and not mount.image.image:
                mounts.restrict(Path(wanted[-1]["source"]), user, security)
        # The last mount at a path wins, and a folder is mounted before those inside it.
        by_path = {Path("/", it["destination"]): it for it in wanted}
        covered = [users.locate(image, str(path)) for path in by_path]
        read_only = [f"/{it}" for it in read_only if not any(map(Path(it).is_relative_to, covered))]

        # A container that can see another's processes gets a user namespace of its own. Otherwise
        # it could enter one of them as it starts, while that still has our view of the disk.
        is_pod_root = (user.uid, user.gid) == (0, 0) and not pid_namespace
        own = {"user": pod.namespaces["user"] if is_pod_root else None, "pid": pid_namespace}
        return {
            "ociVersion": "1.0.2",
            "root": {"path": str(root), "readonly": security.readonly_rootfs},
            "process": process,
            "mounts": [by_path[it] for it in sorted(by_path, key=lambda path: len(path.parts))],
            "linux": spec.linux(security, user, {**pod.namespaces, **own}, read_only),
        }

    async def _restrict(self, image: Unpacked, user: users.User) -> tuple[Path, list[str]]:
        """The layer and the read-only paths that give `user` its real access to the image."""

        def build(layer: Path) -> tuple[Path, list[str]]:
            plan = permissions.plan(image.owners, user)
            permissions.write_layer(image.root, plan.modes, layer)
            return layer, plan.read_only

        if (key := (image.id, user)) not in self._restrictions:
            layer = self.layers / str(len(self._restrictions))
            self._restrictions[key] = asyncio.create_task(asyncio.to_thread(build, layer))
        return await asyncio.shield(self._restrictions[key])

    def _volume(self, mount: Message, pod: Pod, folder: Folder, name: str) -> Object:
        if not mount.image.image:
            source = self.volumes.source(mount.host_path, pod.config.metadata.uid, folder, name)
            return mounts.bind(source, mount.container_path, readonly=mount.readonly)
        image = self.image(mount.image.image)
        source = image.root / users.locate(image, mount.image_sub_path)
        return mounts.bind(source, mount.container_path, readonly=True)


def _mount_root(folder: Folder, layers: list[Path]) -> Path:
    """Mount a writable layer over these, of which the first is the topmost."""
    upper, work = folder.path / "upper", folder.path / "work"
    upper.mkdir()
    upper.chmod(layers[0].stat().st_mode)
    work.mkdir()
    with ExitStack() as stack:  # by descriptor, since a comma or a colon would break the options
        *lower, upper_fd, work_fd = (
            f"/proc/self/fd/{stack.enter_context(linux.descriptor(it))}"
            for it in (*layers, upper, work)
        )
        options = f"lowerdir={':'.join(lower)},upperdir={upper_fd},workdir={work_fd}"
        return folder.mount("overlay", "rootfs", f"{options},userxattr,volatile")


def _image_volumes(folder: Folder, root: Path, image: Unpacked) -> list[Object]:
    """The folders that the image declares with VOLUME stay writable under a read-only root."""
    volumes = []
    for index, path in enumerate(image.config.get("Volumes") or {}):
        if not (source := root / users.locate(image, path)).is_dir():
            source = folder.path / f"image-volume-{index}"
            source.mkdir()
        volumes.append(mounts.bind(source, path))
    return volumes
