"""Runs olmkit under a cap on memory and CPU time, so that no test has to time anything."""

import resource
import subprocess
import sys

MIB = 1 << 20
_ERROR_ALONE = "import sys\nsys.excepthook = lambda *error: print(*error[:2], file=sys.stderr)\n"


def run_capped(*args, memory_mib=512, cpu_seconds=20, code=None, **options):
    """Run `olmkit ARGS` in a process of its own, and fail if it reaches a cap or meets a bug.

    The memory is what the process can write to (RLIMIT_DATA): unlike the address space, that does
    not count what threads only reserve. `options` go to `subprocess.run`, whose result is returned.
    With `code`, that Python code runs instead, for what the CLI reaches only through a cluster.
    """

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mib * MIB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds,) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    program = ["-c", _ERROR_ALONE + code] if code else ["-m", "olmkit"]
    command = [sys.executable, *program, *map(str, args)]
    done = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, **options)
    caps = f"{memory_mib} MiB and {cpu_seconds} s of CPU time"
    assert done.returncode >= 0, f"signal {-done.returncode} under {caps}: {done.stderr[-500:]}"
    for sign in ("MemoryError", "a bug in olmkit", "Traceback"):
        assert sign not in done.stderr, f"under {caps}: {done.stderr[-500:]}"
    return done
