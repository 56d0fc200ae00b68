"""Sandboxes that outlive the command, each owned by a process of its own (see `daemon`)."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from olmkit import events, files
from olmkit.api.v1 import Olm
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.oci.options import RegistryOptions
from olmkit.sandbox import state
from olmkit.sandbox.binaries.lookup import find, parse_version
from olmkit.sandbox.binaries.releases import dotted, numbers
from olmkit.sandbox.cluster import check_engines, check_pods
from olmkit.sandbox.images import stand_ins

if TYPE_CHECKING:
    from olmkit.olm.install import converge

DEFAULT_NAME = "default"
_STOP_SECONDS = 10


async def up(
    name: str = DEFAULT_NAME,
    k8s_version: str | None = None,
    *,
    bare: bool = False,
    engines: Sequence[Olm] = ("v0",),
    binaries: str | os.PathLike[str] | None = None,
    audit: bool = False,
    pods: state.Pods = "simulated",
    images: Mapping[str, str] | None = None,
    registry: RegistryOptions | None = None,
    egress: bool = False,
    olm: "converge.Options | None" = None,
) -> state.Sandbox:
    """Start a sandbox that runs until `down`. One that runs already, as asked, is returned.

    The arguments are those of `start`.
    """
    check_pods(pods, k8s_version, images=images, egress=egress, olm=olm)
    bare, images = bare or olm is not None, stand_ins.check(images or {})
    built_in = check_engines(engines, bare=bare)
    wanted = parse_version(k8s_version) if k8s_version else ()
    if not (was_running := await _lookup(name)):
        found = await find(k8s_version, binaries, real_pods=pods == "real", egress=egress)
        version = dotted(found.version)
        folder = os.fspath(binaries) if binaries else None
        with events.task(f"Starting Kubernetes {version}{' and OLM' if olm else ''}"):
            await _launch(
                name,
                k8s_version=version,
                bare=bare,
                engines=engines,
                binaries=folder,
                audit=audit,
                pods=pods,
                images=images,
                registry=registry,
                egress=egress,
                olm=olm,
            )
    if not (box := await _lookup(name)):
        raise OlmkitError(f"sandbox {name} stopped as soon as it had started; see {_log(name)}")
    remedy = f"choose another --name, or stop it with `olmkit sandbox down --name {name}`"
    olm_version = (olm.version or "" if olm else "").removeprefix("v")
    if (
        (box.bare, box.pods, box.egress, bool(box.upstream_olm)) != (bare, pods, egress, bool(olm))
        or not set(built_in) <= set(box.engines)
        or numbers(box.kubernetes)[: len(wanted)] != wanted
        or olm_version not in ("", "latest", box.upstream_olm)
    ):
        raise InputError(f"sandbox {name} is running {box.description}; {remedy}")
    if was_running and (images or registry not in (None, RegistryOptions())):
        raise InputError(
            f"sandbox {name} is running, and takes --image and the registry options only when it "
            f"starts; {remedy}"
        )
    return box


async def down(name: str = DEFAULT_NAME) -> bool:
    """Stop a sandbox and delete its data. False if it was not running."""
    if box := await _lookup(name):
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError):
                os.kill(box.pid, ending)
            with suppress(TimeoutError):
                async with asyncio.timeout(_STOP_SECONDS):
                    await _until(lambda: box not in state.running())
                    break
    _log(name).unlink(missing_ok=True)
    return box is not None


async def watch(box: state.Sandbox) -> NoReturn:
    """Raise, with the reason, when a sandbox that this process started has ended."""
    with suppress(ProcessLookupError):
        while True:  # a daemon is not asyncio's child, so its end cannot be awaited
            os.kill(box.pid, 0)
            await asyncio.sleep(0.2)
    message, *log = exit_messages().get(box.name, f"sandbox {box.name} has stopped").splitlines()
    remedy = "Run the command again."
    raise OlmkitError.of(Finding("sandbox-died", "error", message, evidence=log, fix=remedy))


def exit_messages() -> dict[str, str]:
    """Why sandboxes stopped by themselves, by name. The next `up` or `down` forgets it."""
    alive = {box.name for box in state.running()}
    logs = (log for log in sorted(_logs().glob("*.log")) if log.stem not in alive)
    messages = {log.stem: log.read_text(errors="replace").strip() for log in logs}
    return {name: text for name, text in messages.items() if text}


async def _lookup(name: str) -> state.Sandbox | None:
    """The running sandbox of that name. If another command is starting it, this waits."""
    if state.is_starting(name):
        with events.task(f"Waiting for another command to start sandbox {name}"):
            await _until(lambda: not state.is_starting(name))
    return next((box for box in state.running() if box.name == name), None)


async def _until(done: Callable[[], bool]) -> None:
    while not done():  # noqa: ASYNC110 - another process's lock cannot be watched
        await asyncio.sleep(0.02)


async def _launch(name: str, **options: object) -> None:
    """Start a daemon and wait until it is ready. It exits if our pipes close before that."""
    _logs().mkdir(mode=0o700, parents=True, exist_ok=True)
    # -P, or a file in the current folder could be imported in place of a module.
    python = [sys.executable, "-P", "-m", "olmkit.sandbox.daemon"]
    with _log(name).open("wb") as log:
        # Not asyncio's, which kills its processes when the loop closes.
        daemon = subprocess.Popen(  # noqa: ASYNC220
            [*python, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    assert daemon.stdin
    assert daemon.stdout
    try:
        with daemon.stdin:
            # Not as an argument, which other users can read: the options may hold logins.
            daemon.stdin.write(pickle.dumps(options))
            daemon.stdin.flush()
            message, findings = await asyncio.to_thread(pickle.load, daemon.stdout)
    except (EOFError, BrokenPipeError):
        raise OlmkitError(f"the process of sandbox {name} ended; see {_log(name)}") from None
    finally:
        threading.Thread(target=daemon.wait, daemon=True).start()  # or it would stay as a zombie
    daemon.stdout.close()
    if message:
        raise OlmkitError(message, findings=findings)


def _logs() -> Path:
    return files.state_dir().absolute() / "logs"


def _log(name: str) -> Path:
    return _logs() / f"{name}.log"
