"""Build the greeter's image as an OCI layout, with no Docker and no root.

    python examples/greeter/build_image.py greeter-image

The image holds the Python that runs this script, kopf from PyPI, and the controller. An operator of
your own is more likely to come from `docker save`, ko or Buildah.
"""

import compileall
import hashlib
import io
import json
import platform
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

PYTHON = Path(sys.executable).resolve()
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
UNUSED = "__pycache__ *-packages config-* test idlelib tkinter _tkinter* turtle* ensurepip lib2to3"
MEDIA_TYPE = "application/vnd.oci.image."


def fill(root):
    """Put the image's files in a folder, and return the folders that hold its C libraries."""

    def inside(path):
        copy = root / Path(path).absolute().relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        return copy

    unused = shutil.ignore_patterns(*UNUSED.split())
    shutil.copytree(STANDARD_LIBRARY, inside(STANDARD_LIBRARY), ignore=unused)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target"]
    subprocess.run([*pip, inside("/app"), "kopf"], check=True)
    shutil.copy(Path(__file__).with_name("controller.py"), inside("/app"))
    # A pod cannot write its own bytecode, and without it would take seconds to start.
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    compileall.compile_dir(root, stripdir=root, quiet=2, workers=0, invalidation_mode=unchecked)

    modules = [*STANDARD_LIBRARY.glob("lib-dynload/[!_]*"), *STANDARD_LIBRARY.glob("*/_[!t]*.so")]
    linked = subprocess.run(["ldd", PYTHON, *modules, *root.rglob("*.so")], capture_output=True)
    found = set(re.findall(r"(/\S+) \(0x", linked.stdout.decode()))
    libraries = {Path(path) for path in found if not path.startswith(str(root))}
    # Before version 2.34, glibc loads these to look up a host's name.
    libraries |= {nss for path in libraries for nss in path.parent.glob("libnss_[df]*.so.2")}
    for path in (PYTHON, *libraries):
        shutil.copy(path, inside(path))
    inside("/tmp").mkdir(exist_ok=True)
    return sorted({str(path.parent) for path in libraries})


def archive(root):
    def as_root(member):
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = "root"
        member.mode = 0o1777 if member.name == "./tmp" else 0o755
        return member

    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as layer:
        layer.add(root, ".", filter=as_root)
    return stream.getvalue()


def write_layout(folder, layer, settings):
    def blob(kind, content):
        digest = hashlib.sha256(content).hexdigest()
        (folder / "blobs/sha256" / digest).write_bytes(content)
        return {"mediaType": MEDIA_TYPE + kind, "digest": f"sha256:{digest}", "size": len(content)}

    def document(kind, **fields):
        return blob(f"{kind}.v1+json", json.dumps(fields).encode())

    (folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    layers = [blob("layer.v1.tar", layer)]
    machine = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    rootfs = {"type": "layers", "diff_ids": [layers[0]["digest"]]}
    config = document("config", os="linux", architecture=machine, config=settings, rootfs=rootfs)
    manifest = document("manifest", schemaVersion=2, config=config, layers=layers)
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    (folder / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))


def main(folder):
    with tempfile.TemporaryDirectory() as root:
        library_folders = fill(Path(root))
        layer = archive(root)
    settings = {
        "User": "65532",
        "Entrypoint": [str(PYTHON), "-u", "/app/controller.py"],
        "Env": ["USER=greeter", f"LD_LIBRARY_PATH={':'.join(library_folders)}"],
    }
    write_layout(Path(folder), layer, settings)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: build_image.py FOLDER")
    main(sys.argv[1])
