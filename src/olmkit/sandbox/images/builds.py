"""Reading a stand-in: an OCI layout, an archive, or an image in Docker or podman."""

import asyncio
import io
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from olmkit import events
from olmkit.errors import InputError
from olmkit.findings import abridged
from olmkit.oci.failures import RegistryError
from olmkit.oci.layout import Entry, Layout
from olmkit.oci.reference import Reference, is_reference
from olmkit.oci.registry import Descriptor, Manifest
from olmkit.sandbox.images.sources import Advance
from olmkit.sandbox.images.stand_ins import InEngine, parse_source

_SUBJECT = "io.containerd.manifest.subject"
"""It marks a signature or an attestation that Docker has saved with its image."""


@dataclass(frozen=True, slots=True)
class Build:
    """A `Source` on this machine."""

    source: str
    layout: Layout
    items: list[Descriptor]
    """The layout's entries for the image: one, or one for each platform."""

    async def top(self) -> tuple[Manifest, str]:
        return Manifest(2, manifests=self.items), self.items[0].digest

    async def manifest(self, item: Descriptor) -> Manifest:
        return self.layout.decode(item, Manifest)

    async def blob(self, blob: Descriptor, advance: Advance) -> Path:
        advance(blob.size)
        return self.layout.blob_path(blob.digest)


async def load(name: str, source: str, scratch: Path) -> Build:
    """Find the image in its source. An archive is extracted into `scratch`, a new folder."""
    parsed, asked = parse_source(name, source), ""
    try:
        if isinstance(parsed, InEngine):
            with events.task(f"Reading {parsed.image} from {parsed.program}"):
                layout = await _save(parsed, scratch)
        elif parsed.path.is_dir():
            layout, asked = Layout(parsed.path), parsed.image
        else:
            with parsed.path.open("rb") as file:
                layout, asked = await asyncio.to_thread(Layout.extract, file, scratch), parsed.image
        chosen = choose(layout.entries(), name, asked)
    except (RegistryError, OSError) as error:
        raise InputError(f"--image {name}={source}: {error}") from None
    return Build(source, layout, [entry.descriptor for entry in chosen])


def choose(entries: list[Entry], name: str, asked: str = "") -> list[Entry]:
    """The entries called `asked`; without it, the only image, or else the one called `name`."""
    entries = [entry for entry in entries if _SUBJECT not in (entry.descriptor.annotations or ())]
    if not entries:
        raise RegistryError("it holds no image")
    if not asked and _is_one_image(entries):
        return entries
    wanted = asked or name
    chosen = [entry for entry in entries if _is_same_name(entry.name, wanted)]
    # Many tools record a tag alone, and users may ask for a tag alone.
    chosen = chosen or [
        entry
        for entry in entries
        if entry.name.endswith(f":{wanted}") or wanted.endswith(f":{entry.name}")
    ]
    if _is_one_image(chosen):
        return chosen
    held = ", ".join(abridged(sorted(entry.name or "one with no name" for entry in entries)))
    problem = f"it has no single image called {asked}" if asked else "it holds several images"
    raise RegistryError(f"{problem}; choose one with PATH:IMAGE, among {held}")


def _is_one_image(entries: list[Entry]) -> bool:
    """Whether they are one image under several names, or the platforms of one image."""
    digests = {entry.descriptor.digest for entry in entries}
    platforms = {entry.descriptor.platform for entry in entries} - {None}
    names = {entry.name for entry in entries}
    return len(digests) == 1 or (len(names) == 1 and len(platforms) == len(digests))


def _is_same_name(one: str, other: str) -> bool:
    are_references = is_reference(one) and is_reference(other)
    return one == other or (are_references and Reference.parse(one) == Reference.parse(other))


async def _save(source: InEngine, scratch: Path) -> Layout:
    # Given no tag, digest or id, Docker would save every tag of the repository.
    is_exact = re.search(r":[^/]*$|^[0-9a-f]{12,64}$", source.image)
    image = source.image if is_exact else f"{source.image}:latest"
    with tempfile.TemporaryFile(dir=scratch.parent) as archive:
        engine = await asyncio.create_subprocess_exec(
            *(source.program, "save", "--", image),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=archive,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            _, complaint = await engine.communicate()
        finally:
            with suppress(ProcessLookupError):
                engine.kill()
            await engine.wait()
        if engine.returncode:
            said = complaint.decode(errors="replace").strip().rpartition("\n")[2][:500]
            raise RegistryError(f"`{source.program} save` failed: {said}")
        archive.seek(0)
        return await asyncio.to_thread(Layout.extract, io.BufferedReader(archive), scratch)
