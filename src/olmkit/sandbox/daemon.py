"""The process that owns a detached sandbox. It takes an `Order`, and prints an `Outcome`."""

import asyncio
import os
import signal
import sys
from contextlib import suppress

import msgspec

from olmkit.errors import OlmkitError
from olmkit.sandbox import state
from olmkit.sandbox.cluster import start
from olmkit.sandbox.detached import Order, Outcome


async def _own(order: Order) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    loop.add_signal_handler(signal.SIGTERM, task.cancel)
    loop.add_reader(sys.stdin, _abandon, task)
    async with start(**msgspec.structs.asdict(order)) as box:
        loop.remove_reader(sys.stdin)
        state.publish(box)
        _report(Outcome())
        await asyncio.Future()


def _abandon(task: "asyncio.Task[None]") -> None:
    """The command that wanted this sandbox has ended before it was ready."""
    asyncio.get_running_loop().remove_reader(sys.stdin)
    task.cancel()


def _report(outcome: Outcome) -> None:
    os.write(sys.stdout.fileno(), msgspec.json.encode(outcome) + b"\n")


def main() -> None:
    try:
        asyncio.run(_own(msgspec.json.decode(sys.argv[1], type=Order)))
    except (asyncio.CancelledError, BrokenPipeError):
        pass
    except state.NameTakenError:
        with suppress(BrokenPipeError):
            _report(Outcome())  # a concurrent `up` won, and ours will find its sandbox
    except (OlmkitError, OSError) as error:
        findings = list(getattr(error, "findings", ()))
        try:
            _report(Outcome(str(error), findings))
        except BrokenPipeError:  # `up` has returned, so `list` will show this
            sys.exit("\n".join([str(error), *(line for f in findings for line in f.evidence)]))


if __name__ == "__main__":
    main()
