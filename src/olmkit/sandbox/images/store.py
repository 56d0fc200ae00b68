"""The images that one sandbox has pulled, and why it could not pull others."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from olmkit import cache, events, tasks
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference, is_reference
from olmkit.oci.registry import Registries
from olmkit.sandbox.images import entries, rootfs, sources
from olmkit.sandbox.images import stand_ins as stand_in
from olmkit.sandbox.images.builds import Build
from olmkit.sandbox.images.unpacked import Unpacked


class Store:
    """It starts empty, like a new node. The cache saves downloads, but never answers for a name."""

    def __init__(
        self, registry: RegistryOptions, builds: Mapping[str, Build] | None = None
    ) -> None:
        self._registry, self._builds = registry, builds or {}
        self._downloads: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._holds = ExitStack()
        self._held: set[Path] = set()
        self._failures: dict[Reference, Finding] = {}
        self._asked_for: set[str] = set()
        self.pulled: dict[Reference, Unpacked] = {}
        self.stood_in: dict[str, str] = {}
        """The source that was used in place of each image."""

    def close(self) -> None:
        """Let the cache delete the images again."""
        self._holds.close()

    @property
    def unused(self) -> list[str]:
        """The names of the stand-ins that no pod has asked for."""
        return [name for name in self._builds if name not in self._asked_for]

    def find(self, name: str) -> Unpacked | None:
        """An image that was pulled, by its name or its id."""
        by_id = next((image for image in self.pulled.values() if image.id == name), None)
        return by_id or (self.pulled.get(_reference(name)) if is_reference(name) else None)

    def failure(self, name: str, command: Sequence[str] | None = None) -> Finding | None:
        """Why the image's last pull failed, or why this machine cannot run its command."""
        if is_reference(name) and (failed := self._failures.get(_reference(name))):
            return failed
        image = self.find(name)
        return image.foreign_program(command) if image else None

    async def pull(self, name: str, login: Object | None = None) -> Unpacked:
        """`login` is an entry of a pull secret. The user's own logins apply without one."""
        reference = _reference(name)
        try:
            image = await self._pull(name, reference, login)
        except (OlmkitError, OSError) as error:
            self._failures[reference] = _finding(name, error)
            raise OlmkitError.of(self._failures[reference]) from None
        self._failures.pop(reference, None)
        self.pulled[reference] = image
        return image

    async def _pull(self, name: str, reference: Reference, login: Object | None) -> Unpacked:
        if matched := stand_in.match(self._builds, reference):
            self._asked_for.add(matched)
            self.stood_in[name] = self._builds[matched].source
            return await self._unpack(name, self._builds[matched], "Unpacking")
        secrets = [{"auths": {reference.host: login}}] if login else []
        options = replace(self._registry, pull_secrets=[*secrets, *self._registry.pull_secrets])
        async with Registries(options) as client:
            source = sources.InRegistry(client, reference, self._downloads)
            return await self._unpack(name, source, "Pulling")

    async def unpack_builds(self) -> None:
        """Have the stand-ins ready. A fault in one is reported when a pod asks for it."""
        for name, build in self._builds.items():
            with suppress(OlmkitError, OSError):
                await self._unpack(name, build, "Unpacking")

    async def _unpack(self, name: str, source: sources.Source, verb: str) -> Unpacked:
        image = await sources.find_image(name, source)
        size = sum(layer.size for layer in image.layers)
        if size > rootfs.MAX_BYTES:
            raise OlmkitError(f"it is larger than the limit of {rootfs.MAX_BYTES >> 30} GiB")
        entry = entries.path_of(image.id)
        with ExitStack() as progress:

            async def layers() -> list[tuple[Path, str]]:
                shown = events.task(f"{verb} {name}", total=size, unit="bytes")
                task = progress.enter_context(shown)
                downloads = (source.blob(layer, task.advance) for layer in image.layers)
                paths = await tasks.gather(*downloads, limit=4)
                return list(zip(paths, image.diff_ids, strict=True))

            if entry not in self._held:
                self._holds.enter_context(cache.holding(entry))
                self._held.add(entry)
            await entries.fill(entry, layers)
        repo_digest = str(Reference.parse(name).pinned(image.digest))
        return Unpacked(image.id, name, repo_digest, size, image.settings, str(entry))


async def prefetch(
    names: Iterable[str], *, registry: RegistryOptions, stand_ins: Collection[str] = ()
) -> None:
    """Fill the cache with images that pods will ask for, other than those with stand-ins.

    A failure is left for the pod to meet, since the pod may bring a pull secret.
    """

    async def fetch(name: str) -> None:
        with suppress(OlmkitError):
            if not stand_in.match(stand_ins, Reference.parse(name)):
                await store.pull(name)

    with closing(Store(registry)) as store:
        await tasks.gather(*map(fetch, dict.fromkeys(names)), limit=4)


def _reference(name: str) -> Reference:
    """The kubelet adds the tag `latest` to a name that has no tag and no digest."""
    reference = Reference.parse(name)
    return reference if reference.digest else replace(reference, tag=reference.version)


def _finding(name: str, error: OlmkitError | OSError) -> Finding:
    if isinstance(error, OSError):
        fix = "Check that the file can be read, and that the cache's disk has room."
        return Finding("image-unusable", "error", f"{name}: {error}", fix=fix)
    if error.findings:
        return error.findings[0]
    message = str(error) if name in str(error) else f"{name}: {error}"
    return Finding("image-unusable", "error", message, fix="Build the image again.")
