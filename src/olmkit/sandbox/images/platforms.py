"""Which images and programs this machine can run."""

import platform

from olmkit.errors import OlmkitError
from olmkit.findings import Finding

_MACHINE = platform.machine().lower()
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(_MACHINE, _MACHINE)
PLATFORM = f"linux/{ARCHITECTURE}"
ELF_HEADER_BYTES = 20

# By the `e_machine` of an ELF header. The 32-bit kinds are absent, since they often run too.
_ELF_MACHINES = {21: "ppc64le", 22: "s390x", 62: "amd64", 183: "arm64", 243: "riscv64"}


def foreign_architecture(header: bytes) -> str | None:
    """The architecture of the program that begins so, if that is not this machine's."""
    if header.startswith(b"\xcf\xfa\xed\xfe"):
        return "macOS"
    if not header.startswith(b"\x7fELF"):
        return None
    machine = int.from_bytes(header[18:20], "big" if header[5:6] == b"\x02" else "little")
    architecture = _ELF_MACHINES.get(machine, ARCHITECTURE)
    return None if architecture == ARCHITECTURE else f"linux/{architecture}"


def no_match(image: str, offered: list[str]) -> OlmkitError:
    built_for = ", ".join(dict.fromkeys(offered)) or "no platform"
    message = f"{image}: no match for platform {PLATFORM}; it is built for {built_for}"
    fix = f"Build it with `--platform {PLATFORM}`, or test it on a machine of its own architecture."
    return OlmkitError.of(Finding("image-architecture", "error", message, fix=fix))


def foreign_program(image: str, program: str, built_for: str) -> Finding:
    message = f"{image} says that it is for {PLATFORM}, but its {program} is built for {built_for}"
    fix = f"Compile it for the image's platform; in Go, with GOOS=linux GOARCH={ARCHITECTURE}."
    return Finding("image-architecture", "error", message, fix=fix)
