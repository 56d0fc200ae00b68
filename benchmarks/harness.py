"""What every benchmark uses: timing whole processes, and the row that it reports."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
OLMKIT = str(Path(sys.executable).with_name("olmkit"))


class MissingError(Exception):
    """Raised by a benchmark that cannot run here. The message says what it needs."""


@dataclass(frozen=True)
class Row:
    """A figure, beside a peer's if there is one."""

    name: str
    value: float
    unit: str = "s"
    peer: str = ""
    peer_value: float | None = None


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float


def run(*command, expect=0, **options):
    """The wall time and peak memory of one process."""
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([str(word) for word in command], **quiet | options)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if expect is not None and process.returncode != expect:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Usage(seconds, usage.ru_maxrss / 1024)


def median_seconds(*command, runs=5, **options):
    return statistics.median(run(*command, **options).seconds for _ in range(runs))


def shared(*parts):
    path = SHARED.joinpath(*parts)
    if not path.exists():
        raise MissingError(f"needs ../shared/{'/'.join(parts)}")
    return path


def operatorhub():
    """The `operators` folder of a checkout of OperatorHub."""
    if "OPERATORHUB" not in os.environ:
        raise MissingError("needs OPERATORHUB to name OperatorHub's operators folder")
    return Path(os.environ["OPERATORHUB"])
