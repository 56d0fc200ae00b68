"""The CRI's ImageService.

It runs in olmkit's own process, which has the user's logins and network. The node has neither.
"""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from pathlib import Path

from olmkit import tasks
from olmkit.errors import OlmkitError
from olmkit.objects import Object
from olmkit.oci.options import RegistryOptions
from olmkit.sandbox.cri import api
from olmkit.sandbox.cri.api import Message
from olmkit.sandbox.images import builds, entries
from olmkit.sandbox.images.store import Store
from olmkit.sandbox.images.unpacked import Unpacked

_FILESYSTEM = "/var/lib/kubelet"
"""The kubelet needs a folder whose free space it can read, and it cannot see the cache."""


@asynccontextmanager
async def serving(
    listener: socket.socket,
    *,
    stand_ins: Mapping[str, str],
    registry: RegistryOptions,
    folder: Path,
) -> AsyncIterator[Store]:
    """Serve until exit. `folder` is the sandbox's own, and the container runtime reads it."""
    loading = (
        builds.load(name, source, folder / f"build-{number}")
        for number, (name, source) in enumerate(stand_ins.items())
    )
    loaded = dict(zip(stand_ins, await tasks.gather(*loading), strict=True))

    async def prepare() -> None:
        await store.unpack_builds()
        await asyncio.to_thread(entries.remove_stale)

    with closing(Store(registry, loaded)) as store:
        service = _ImageService(store, folder)
        service.work.add(asyncio.create_task(prepare()))
        try:
            async with api.serving(listener, ImageService=service):
                yield store
        finally:
            await tasks.cancel([*service.work])


class _ImageService:
    def __init__(self, store: Store, folder: Path) -> None:
        self._store, self._folder = store, folder
        self.work: set[asyncio.Task[object]] = set()
        """What must have ended before the store lets go of its images."""

    async def list_images(self, _: Message) -> Object:
        images = {image.id: image for image in self._store.pulled.values()}
        return {"images": [self._describe(image) for image in images.values()]}

    async def image_status(self, request: Message) -> Object:
        image = self._store.find(request.image.image)
        return {"image": self._describe(image)} if image else {}

    async def pull_image(self, request: Message) -> Object:
        pull = asyncio.create_task(self._store.pull(request.image.image, _login(request.auth)))
        self.work.add(pull)
        pull.add_done_callback(self.work.discard)
        try:
            image = await pull
        except OlmkitError as error:
            # The registry's own answer tells doctor, and the user, which kind of refusal it was.
            raise OlmkitError("; ".join([str(error), *error.findings[0].evidence[:1]])) from None
        image.save(self._folder)
        return {"image_ref": image.id}

    async def remove_image(self, request: Message) -> None:
        if image := self._store.find(request.image.image):
            pulled = self._store.pulled
            self._store.pulled = {name: it for name, it in pulled.items() if it.id != image.id}

    async def image_fs_info(self, _: Message) -> Object:
        sizes = {image.id: image.size for image in self._store.pulled.values()}
        usage = {
            "timestamp": time.time_ns(),
            "fs_id": {"mountpoint": _FILESYSTEM},
            "used_bytes": {"value": sum(sizes.values())},
            "inodes_used": {"value": 0},
        }
        return {"image_filesystems": [usage], "container_filesystems": [usage]}

    def _describe(self, image: Unpacked) -> Object:
        names = {name: it for name, it in self._store.pulled.items() if it.id == image.id}
        # The kubelet checks runAsNonRoot against this. An image with no user runs as root.
        user = image.config.get("User", "").partition(":")[0] or "0"
        is_number = user.isascii() and user.isdigit() and len(user) < 19
        return {
            "id": image.id,
            "repo_tags": [str(name) for name in names if not name.digest],
            "repo_digests": sorted({it.repo_digest for it in names.values()}),
            "size": max(image.size, 1),  # the kubelet takes 0 for a missing answer
            **({"uid": {"value": int(user)}} if is_number else {"username": user}),
        }


def _login(auth: Message) -> Object | None:
    """The credentials that the kubelet took from a pod's pull secrets, as an auth file has them."""
    fields = {
        "username": auth.username,
        "password": auth.password,
        "auth": auth.auth,
        "identitytoken": auth.identity_token,
    }
    return {name: value for name, value in fields.items() if value} or None
