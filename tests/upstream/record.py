"""Records upstream's answers: `python -m tests.upstream.record VERSIONS`.

It needs upstream's `opm`, `olm` and `catalog` on PATH, and OLM's CRDs in ../shared. VERSIONS says
which releases those are.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from olmkit.kube.client import Client
from tests.conformance.upstream import upstream_sandbox
from tests.conformance.world import World
from tests.upstream import cases, observe

QUIET_SECONDS = 90
"""Upstream retries a failing plan for a minute before it gives up."""


def is_valid(blobs, folder):
    command = ["opm", "validate", observe.write_catalog(blobs, folder)]
    return subprocess.run(command, capture_output=True).returncode == 0


async def final_states(installs):
    """Each case's state once none has changed for a while."""
    async with upstream_sandbox() as box, Client(box.config) as client, AsyncExitStack() as stack:
        worlds = {name: await stack.enter_async_context(World(client)) for name in installs}
        await asyncio.gather(*(observe.subscribe(worlds[it], installs[it]) for it in installs))
        before = None
        while before != (now := {name: await observe.state(it) for name, it in worlds.items()}):
            before = now
            await asyncio.sleep(QUIET_SECONDS)
        return now


def answers(inputs, answer):
    return {
        name: {"input": cases.fingerprint(case), "answer": answer(name, case)}
        for name, case in inputs.items()
    }


def main(versions):
    # Installs take minutes, so an answer of the same releases to the same input is kept.
    earlier, installs = json.loads(observe.ANSWERS.read_text()), cases.installs()
    states = {
        name: it["answer"]
        for name, it in earlier["install"].items()
        if (earlier["source"], it["input"]) == (versions, cases.fingerprint(installs.get(name)))
    }
    if new := {name: case for name, case in installs.items() if name not in states}:
        states |= asyncio.run(final_states(new))
    with tempfile.TemporaryDirectory() as text:
        folder = Path(text)
        recorded = {
            "source": versions,
            "render": answers(
                cases.bundles(), lambda name, case: observe.render(["opm"], case, folder / name)
            ),
            "validate": answers(cases.catalogs(), lambda name, case: is_valid(case, folder / name)),
            "install": answers(installs, lambda name, _: states[name]),
        }
    observe.ANSWERS.write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
