"""Small container images for tests, made of Debian's busybox-static and shell scripts.

layout(tmp_path / "app", {"/run": "#!/bin/sh\\nsleep inf"}, entrypoint=["/run"])  # for --image
build(user="65532").write_archive(tmp_path / "app.tar")                  # as by `docker save`
build(architecture="s390x").push(registry, "team/app:1")                 # returns its name
Image([tar(file("a"), link("b", "a")), tar(file(".wh.a"))])              # any layers
"""

import asyncio
import functools
import gzip
import io
import json
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from olmkit.oci import registry as oci
from olmkit.oci.layout import Layout
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.sandbox.images import platforms
from tests.support import needs_program

needs_busybox = needs_program("busybox")

INDEX = "application/vnd.oci.image.index.v1+json"
S390X_PROGRAM = b"\x7fELF\x02\x02".ljust(19, b"\0") + b"\x16".ljust(45, b"\0")
"""The header of one, which is enough for the kernel to refuse it."""


def file(name, content=b"", mode=0o644, **fields):
    content = content.encode() if isinstance(content, str) else content
    return member(name, tarfile.REGTYPE, mode=mode, size=len(content), **fields)[0], content


def folder(name, mode=0o755, **fields):
    return member(name, tarfile.DIRTYPE, mode=mode, **fields)


def link(name, target, *, hard=False):
    return member(name, tarfile.LNKTYPE if hard else tarfile.SYMTYPE, linkname=target)


def member(name, type_, **fields):
    header = tarfile.TarInfo(name)
    for key, value in {"type": type_, **fields}.items():
        setattr(header, key, value)
    return header, b""


def tar(*members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for header, content in members:
            archive.addfile(header, io.BytesIO(content))
    return stream.getvalue()


@functools.cache
def busybox_layer():
    """A shell and its usual tools in /bin, the users root and nobody, and /tmp."""
    program = shutil.which("busybox")
    applets = set(subprocess.check_output([program, "--list"], text=True).split()) - {"busybox"}
    return tar(
        folder("bin"),
        folder("etc"),
        folder("tmp", 0o1777),
        file("etc/passwd", "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"),
        file("etc/group", "root:x:0:\nnobody:x:65534:\n"),
        file("bin/busybox", Path(program).read_bytes(), 0o755),
        *(link(f"bin/{applet}", "busybox") for applet in sorted(applets)),
    )


@dataclass
class Image:
    layers: list[bytes]
    """Uncompressed archives."""
    settings: dict = field(default_factory=dict)
    architecture: str = platforms.ARCHITECTURE
    compress: object = functools.partial(gzip.compress, compresslevel=1, mtime=0)

    @property
    def config(self):
        rootfs = {"type": "layers", "diff_ids": [oci.digest_of(layer) for layer in self.layers]}
        platform = {"os": "linux", "architecture": self.architecture}
        return json.dumps({**platform, "config": self.settings, "rootfs": rootfs}).encode()

    def parts(self):
        """The manifest, and each blob's descriptor and content."""
        typed = [
            (oci.CONFIG, self.config),
            *((oci.GZIP_LAYER, self.compress(it)) for it in self.layers),
        ]
        blobs = [(oci.Descriptor(type_, oci.digest_of(it), len(it)), it) for type_, it in typed]
        config, *layers = (
            {"mediaType": it.media_type, "digest": it.digest, "size": it.size} for it, _ in blobs
        )
        return raw_manifest(oci.IMAGE, config=config, layers=layers), blobs

    def write_layout(self, path, name=""):
        """Add the image to an OCI layout. Returns a SOURCE for `--image`."""
        target, (manifest, blobs) = Layout.create(path), self.parts()
        for _, content in blobs:
            target.put_blob(content)
        target.put_manifest(manifest, [name])
        return str(path)

    def write_archive(self, path, name="example.com/app:1"):
        """Write what `docker save` wrote before Docker 25. Returns a SOURCE for `--image`."""
        layers = {f"{number}/layer.tar": layer for number, layer in enumerate(self.layers)}
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": list(layers)}]
        contents = {**layers, "config.json": self.config, "manifest.json": json.dumps(manifest)}
        path.write_bytes(tar(*(file(*item) for item in contents.items())))
        return str(path)

    def push(self, registry, name):
        """Push to a registry of tests/registry.py. Returns the image's whole name."""
        return push(registry, name, *self.parts())


def raw_manifest(media_type, **fields):
    content = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
    return oci.RawManifest(content, media_type, oci.digest_of(content))


def push(registry, name, manifest, blobs=()):
    reference = Reference.parse(f"{registry.host}/{name}")
    secrets = [json.loads(registry.auth_file.read_text())] if registry.auth_file else []
    options = RegistryOptions(use_http=not secrets, ca_file=registry.ca_file, pull_secrets=secrets)

    async def upload():
        async with oci.Registries(options) as client:
            for blob, content in blobs:
                await client.put_blob(reference, blob, content)
            await client.put_manifest(reference, manifest)

    with ThreadPoolExecutor() as pool:  # the caller's thread may have a running loop
        pool.submit(asyncio.run, upload()).result()
    return str(reference)


def push_index(registry, name, images):
    """`images` are keyed by platform."""
    items = []
    for platform, image in images.items():
        manifest, blobs = image.parts()
        push(registry, f"{name}@{manifest.digest}", manifest, blobs)
        described = dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False))
        size, type_ = len(manifest.content), manifest.media_type
        items += [
            {"mediaType": type_, "digest": manifest.digest, "size": size, "platform": described}
        ]
    return push(registry, name, raw_manifest(INDEX, manifests=items))


def build(files=None, *, architecture=platforms.ARCHITECTURE, user="", **settings):
    """Busybox, and `files` as root's, which are executable. By default it sleeps.

    `settings` are fields of the image's configuration, such as `entrypoint` or `working_dir`.
    """
    paths = {PurePosixPath(name.lstrip("/")): content for name, content in (files or {}).items()}
    parents = {str(it) for path in paths for it in path.parents} - {".", "tmp"}
    contents = (file(str(path), content, 0o755) for path, content in paths.items())
    own = [tar(*map(folder, sorted(parents)), *contents)] if paths else []
    named = {key.title().replace("_", ""): value for key, value in settings.items()}
    command = {} if "Entrypoint" in named else {"Cmd": ["sleep", "inf"]}
    defaults = {"Env": ["PATH=/bin"], "User": user, **command}
    return Image([busybox_layer(), *own], defaults | named, architecture)


def layout(path, files=None, **settings):
    return build(files, **settings).write_layout(path)
