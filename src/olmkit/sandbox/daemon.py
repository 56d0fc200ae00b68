"""The process that owns a detached sandbox.

Its argument is the sandbox's name, and its input the other arguments of `start`, pickled. It
answers once, with a pickled error message and findings, which are empty if the sandbox is ready.
"""

import asyncio
import os
import pickle
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.sandbox import state
from olmkit.sandbox.cluster import start


async def _serve(name: str) -> None:
    options = pickle.load(sys.stdin.buffer)
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task

    def abandon() -> None:
        """The command that wanted this sandbox has ended before it was ready."""
        loop.remove_reader(sys.stdin)
        task.cancel()

    loop.add_signal_handler(signal.SIGTERM, task.cancel)
    loop.add_reader(sys.stdin, abandon)
    async with start(name=name, **options) as box:
        loop.remove_reader(sys.stdin)
        state.publish(box)
        _report()
        await asyncio.Future()


def _report(message: str = "", findings: Sequence[Finding] = ()) -> None:
    os.write(sys.stdout.fileno(), pickle.dumps((message, findings)))


def main() -> None:
    try:
        asyncio.run(_serve(sys.argv[1]))
    except (asyncio.CancelledError, BrokenPipeError, EOFError):
        pass
    except state.NameTakenError:
        with suppress(BrokenPipeError):
            _report()  # a concurrent `up` won, and ours will find its sandbox
    except (OlmkitError, OSError) as error:
        findings = list(getattr(error, "findings", ()))
        try:
            _report(str(error), findings)
        except BrokenPipeError:  # `up` has returned, so `list` will show this
            sys.exit("\n".join([str(error), *(line for f in findings for line in f.evidence)]))


if __name__ == "__main__":
    main()
