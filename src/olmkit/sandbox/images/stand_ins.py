"""`--image NAME=SOURCE`: local builds that stand in for the images that pods name."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from olmkit.errors import InputError
from olmkit.oci.reference import Reference, is_reference

# The second spelling of each is skopeo's.
_ENGINES = {
    "docker": "docker",
    "docker-daemon": "docker",
    "podman": "podman",
    "containers-storage": "podman",
}
_FILE_PREFIXES = ("oci", "oci-archive", "docker-archive")


@dataclass(frozen=True, slots=True)
class OnDisk:
    path: Path
    image: str = ""

    def __str__(self) -> str:
        return f"{self.path}:{self.image}" if self.image else str(self.path)


@dataclass(frozen=True, slots=True)
class InEngine:
    program: str
    image: str

    def __str__(self) -> str:
        return f"{self.program}:{self.image}"


def parse(values: Iterable[str]) -> dict[str, str]:
    """The values of `--image`, checked, with paths that hold in any working folder."""
    stand_ins: dict[str, str] = {}
    for value in values:
        name, _, source = value.partition("=")
        if not name or not source:
            raise InputError(f"--image {value}: write it as NAME=SOURCE")
        if name in stand_ins:
            raise InputError(f"--image {name} is given twice")
        stand_ins[name] = source
    return check(stand_ins)


def check(stand_ins: Mapping[str, str]) -> dict[str, str]:
    """Refuse a name or a source that cannot be right, without reading any image."""
    seen: dict[tuple[str, str], str] = {}
    for name in stand_ins:
        if (first := seen.setdefault(_meaning(name), name)) != name:
            raise InputError(f"--image {first} and --image {name} name the same image")
    return {name: str(parse_source(name, str(source))) for name, source in stand_ins.items()}


def match(names: Iterable[str], image: Reference) -> str | None:
    """The name that stands for an image: by its digest, else its tag, else its repository."""
    known = {_meaning(name): name for name in names}
    tag = image.tag or ("" if image.digest else "latest")
    wanted = (image.digest or tag, tag, "")
    return next((known[image.name, it] for it in wanted if (image.name, it) in known), None)


def _meaning(name: str) -> tuple[str, str]:
    reference = Reference.parse(name)
    return reference.name, reference.digest or reference.tag


def parse_source(name: str, source: str) -> OnDisk | InEngine:
    prefix, _, rest = source.partition(":")
    if prefix in _ENGINES and rest and not rest.startswith("//"):
        if not shutil.which(_ENGINES[prefix]):
            raise InputError(f"--image {name}={source}: {_ENGINES[prefix]} is not on PATH")
        return InEngine(_ENGINES[prefix], rest)
    text = rest if prefix in _FILE_PREFIXES else source
    for end in (len(text), *(at for at, character in enumerate(text) if character == ":")):
        path = Path(text[:end]).expanduser()  # a shell leaves ~ alone after NAME=
        if end and path.exists():
            if path.is_dir() and not (path / "index.json").is_file():
                raise InputError(
                    f"--image {name}={source}: not an OCI layout; it has no index.json"
                )
            return OnDisk(path.absolute(), text[end + 1 :])
    hint = f". For an image in an engine, write docker:{source} or podman:{source}"
    raise InputError(
        f"--image {name}={source}: no such file or folder{hint if is_reference(source) else ''}"
    )
