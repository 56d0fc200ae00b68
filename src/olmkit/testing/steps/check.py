"""`check`: the user's own tests, which run after the install and again after the upgrade."""

import asyncio
import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from olmkit import files, yamlio
from olmkit.diagnosis.snapshot.redact import mask
from olmkit.duration import format_duration
from olmkit.findings import Finding
from olmkit.kube.config import Config
from olmkit.sandbox.processes import process_group
from olmkit.testing.context import Placement, StepContext, StepOutput
from olmkit.testing.running import output
from olmkit.testing.steps.run import Trial, abandon_examples, running_operator

Moment = Literal["install", "upgrade"]

_LOG_LINES = 40
_MARK = "OLMKIT_CHECK"
"""A variable with a random value, by which the check's processes are found wherever they go."""


async def check(context: StepContext) -> StepOutput:
    placement = context.artifact(Placement)
    command = partial(run_check, context, placement, "install")
    if operator := running_operator(context):
        findings = await Trial(context, placement, operator).perform(command, is_last=True)
    else:
        findings = await command()
        await abandon_examples(context)
    return StepOutput("after the install", findings)


async def run_check(context: StepContext, placement: Placement, after: Moment) -> list[Finding]:
    """Run the command as the user would in their own shell, and report its failure."""
    options, config = context.options, replace(context.client.config, namespace=placement.namespace)
    assert options.check
    namespaces = {placement.namespace, placement.examples_namespace}
    hidden = _credentials(config) | await output.stored_secrets(context.client, namespaces)
    context.task.waiting(f"running the check after the {after}")
    with TemporaryDirectory(prefix="olmkit-") as folder, _killing_strays() as mark:
        kubeconfig = Path(folder, "kubeconfig")
        files.write(kubeconfig, yamlio.dump(config.to_kubeconfig()), private=True)
        variables = os.environ | {
            "KUBECONFIG": str(kubeconfig),
            "NAMESPACE": placement.namespace,
            "OLMKIT_EXAMPLES_NAMESPACE": placement.examples_namespace,
            "OLMKIT_AFTER": after,
            _MARK: mark,
        }
        async with process_group() as group:
            shell = ["/bin/sh", "-c", options.check]
            child = await group.spawn(shell, log=Path(folder, "log"), env=variables, cwd=None)
            try:
                ending = await asyncio.wait_for(child.ended(), options.check_timeout)
                fix = "Read its output. With --keep you can run it again by hand."
            except TimeoutError:
                ending = f"was stopped after {format_duration(options.check_timeout)}"
                fix = "If it is only slow, raise --check-timeout."
            if child.process.returncode == 0:
                return []
        message = f"the check after the {after} {ending}"
        finding = Finding(
            "check-failed", "error", message, evidence=child.tail(_LOG_LINES), fix=fix
        )
    hidden |= await output.stored_secrets(context.client, namespaces)
    return [output.masked(finding, hidden)]


def _credentials(config: Config) -> set[str]:
    """Those that the command is given: the cluster's, and the variables that look like one."""
    given = [value for value in config.user.values() if isinstance(value, str)]
    pairs = {f"{name}={value}": value for name, value in os.environ.items()}
    return output.spellings([*given, *(value for it, value in pairs.items() if mask(it) != it)])


@contextmanager
def _killing_strays() -> Iterator[str]:
    """A value for `_MARK`. At the end, the processes that have it are killed, where /proc exists.

    Killing the command's process group misses those that have started a group of their own.
    """
    mark = secrets.token_hex(16)
    try:
        yield mark
    finally:
        killed: set[int] = set()
        while found := set(_processes_with(f"{_MARK}={mark}")) - killed:
            for pid in found:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            killed |= found


def _processes_with(variable: str) -> Iterator[int]:
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is another user's
            if variable.encode() in (folder / "environ").read_bytes().split(b"\0"):
                yield int(folder.name)
