"""Reading a bundle's Dockerfile: what it copies, and the labels that it gives the image."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from olmkit import yamlio
from olmkit.bundle.model import PREFIX
from olmkit.errors import InputError

_NAME = re.compile(r"(.*[-._])?(docker|container)file", re.I)
_COPY = re.compile(r"""\s*(?:COPY|ADD)\s+(?:--\S+\s+)*(?:\[\s*"([^"]+)"|"?([^\s"]+))""", re.I)


class Label(NamedTuple):
    value: str | None
    """None if it depends on a variable of the build."""
    line: int


@dataclass(slots=True)
class Dockerfile:
    """The last stage, which becomes the image."""

    path: Path
    labels: dict[str, Label] = field(default_factory=dict)
    sources: set[Path] = field(default_factory=set)
    is_complete: bool = True
    """Whether the image can have no other labels, such as those of a base image."""

    def builds(self, bundle: Path) -> bool:
        return not self.sources.isdisjoint((bundle.resolve(), (bundle / "manifests").resolve()))


def of_bundle(bundle: Path) -> Iterator[Dockerfile]:
    """Those in the bundle's folder that label a bundle, and those above it that copy this one."""
    for folder in (bundle, bundle / "..", bundle / "../.."):
        shown = folder if folder is bundle else _shortened(folder)
        for path in sorted(shown.glob("*[Ff]ile")):
            if _NAME.fullmatch(path.name) and path.is_file():
                with suppress(InputError, OSError, ValueError):  # it is no part of the bundle
                    found = read(path)
                    is_for_bundles = any(key.startswith(PREFIX) for key in found.labels)
                    if is_for_bundles and (folder is bundle or found.builds(bundle)):
                        yield found


def _shortened(folder: Path) -> Path:
    """Without `..`, and relative to the current folder if it lies there."""
    whole = folder.resolve()
    is_below = not folder.is_absolute() and whole.is_relative_to(Path.cwd())
    return whole.relative_to(Path.cwd()) if is_below else whole


def read(path: Path) -> Dockerfile:
    found = Dockerfile(path)
    for line, text in _instructions(yamlio.read_text(path)):
        name, *arguments = text.split()
        if name.upper() == "FROM":
            found = Dockerfile(path, is_complete="scratch" in arguments)
        elif name.upper() == "LABEL":
            try:
                for key, value in _pairs(shlex.split(text)[1:]):
                    found.labels[key] = Label(None if "$" in value else value, line)
                    found.is_complete &= "$" not in key
            except ValueError:  # an unclosed quote, on which the build fails too
                found.is_complete = False
        elif copied := source(text, path):
            found.sources.add(copied)
    return found


def source(instruction: str, path: Path) -> Path | None:
    """What an instruction of the Dockerfile at `path` copies."""
    match = _COPY.match(instruction)
    return (path.parent / (match[1] or match[2]).rstrip("*")).resolve() if match else None


def _instructions(text: str) -> Iterator[tuple[int, str]]:
    """Each with its first line. Comments and blank lines may lie among continued lines."""
    first, joined = 0, ""
    for number, line in enumerate(map(str.rstrip, text.split("\n")), 1):
        if line and not line.lstrip().startswith("#"):
            first, joined = first or number, joined + line.removesuffix("\\")
            if not line.endswith("\\"):
                yield first, joined
                first, joined = 0, ""


def _pairs(words: list[str]) -> list[tuple[str, str]]:
    if words and "=" not in words[0]:  # the old form, `LABEL key value`
        return [(words[0], " ".join(words[1:]))]
    return [word.partition("=")[::2] for word in words]
