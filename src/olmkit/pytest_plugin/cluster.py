"""The cluster under test, with a blocking interface that works beside a test's own event loop."""

import asyncio
from collections.abc import AsyncIterator, Collection, Coroutine, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from filelock import FileLock

from olmkit import files, sandbox, yamlio
from olmkit.errors import OlmkitError
from olmkit.findings.remedy import UserFlags
from olmkit.findings.text import render_findings
from olmkit.kube.client import Client
from olmkit.kube.config import load_config
from olmkit.sandbox.background import in_thread
from olmkit.testing.targets.cluster import cluster_lock
from olmkit.testing.targets.target import Connection

T = TypeVar("T")

_FLAGS = 'Under pytest, write --ignore ID as ignore=["ID"], and --apply FILE as apply_file(FILE).'


@dataclass(frozen=True)
class Cluster:
    kubeconfig: Path
    """A file whose current context is this cluster, for kubectl or any client library."""
    kubernetes: str
    simulated: bool
    """Whether it is a sandbox, whose pods run no containers."""
    connection: Connection = field(repr=False)
    timeout: float = field(repr=False)
    ignore: Collection[str] = field(repr=False)
    flags: UserFlags = field(repr=False)
    """What a printed command needs in order to reach this cluster."""
    loop: asyncio.AbstractEventLoop = field(repr=False)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Finish work that uses the connection, which belongs to `loop`."""
        __tracebackhide__ = True
        future = asyncio.run_coroutine_threadsafe(work, self.loop)
        try:
            return future.result()
        except OlmkitError as error:
            raise _explained(error, self.flags) from None
        finally:
            future.cancel()

    @contextmanager
    def exclusively(self, purpose: str, workers_lock: Path) -> Iterator[None]:
        """Keep other tests off a named cluster, as `olmkit test` does.

        The workers of one run first queue at a file, so that they never time out on each other.
        """
        __tracebackhide__ = True
        with ExitStack() as stack:
            if self.connection.shared:
                stack.enter_context(FileLock(workers_lock))
                try:
                    stack.enter_context(in_thread(self._locked(purpose)))
                except OlmkitError as error:
                    raise _explained(error, self.flags) from None
            yield

    @asynccontextmanager
    async def _locked(self, purpose: str) -> AsyncIterator[None]:
        async with (
            Client(self.connection.client.config) as client,
            cluster_lock(client, purpose, wait=self.timeout),
        ):
            yield


@contextmanager
def open_cluster(
    *,
    kubeconfig: Path | None,
    context: str | None,
    k8s_version: str | None,
    timeout: float,
    ignore: Collection[str],
) -> Iterator[Cluster]:
    """The named cluster, or else a sandbox. KUBECONFIG alone never chooses a real one."""
    shared = bool(kubeconfig or context)
    with ExitStack() as stack:
        if shared:
            flags = UserFlags(kubeconfig=str(kubeconfig) if kubeconfig else None, context=context)
            path = Path(stack.enter_context(TemporaryDirectory(prefix="olmkit-")), "kubeconfig")
            chosen = load_config(kubeconfig, context).to_kubeconfig()
            files.write(path, yamlio.dump(chosen), private=True)
        else:
            path = stack.enter_context(in_thread(sandbox.start(k8s_version))).kubeconfig
            flags = UserFlags(kubeconfig=str(path))
        connection, loop = stack.enter_context(in_thread(_connect(path, shared)))
        kubernetes, simulated = connection.kubernetes, connection.simulated
        yield Cluster(path, kubernetes, simulated, connection, timeout, ignore, flags, loop)


@asynccontextmanager
async def _connect(
    path: Path, shared: bool
) -> AsyncIterator[tuple[Connection, asyncio.AbstractEventLoop]]:
    async with Client(load_config(path)) as client:
        yield await Connection.of(client, shared=shared), asyncio.get_running_loop()


def _explained(error: OlmkitError, flags: UserFlags) -> OlmkitError:
    """Add the findings to the error, and drop olmkit's own frames from its traceback."""
    if text := render_findings(error.findings, flags):
        error.add_note(f"{text}\n{_FLAGS}" if "--ignore" in text or "--apply" in text else text)
    return error.with_traceback(None)
