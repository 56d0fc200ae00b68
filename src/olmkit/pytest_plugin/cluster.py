"""The cluster under test, behind a blocking face that works beside a test's own event loop."""

import asyncio
from collections.abc import AsyncIterator, Collection, Coroutine, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from filelock import FileLock

from olmkit import files, sandbox, yamlio
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, by_severity, location
from olmkit.kube.client import Client
from olmkit.kube.config import load_config
from olmkit.sandbox.background import in_thread
from olmkit.sandbox.node.simulated import is_simulated
from olmkit.testing.targets.lock import cluster_lock

T = TypeVar("T")

_FLAGS = 'Under pytest, write --ignore ID as ignore=["ID"], and --apply FILE as apply_file(FILE).'


@dataclass(frozen=True)
class Cluster:
    kubeconfig: Path
    """A file whose current context is this cluster, for kubectl or any client library."""
    kubernetes: str
    simulated: bool
    """Whether it is a sandbox, whose pods run no containers."""
    throwaway: bool = field(repr=False)
    """Whether the plugin started it. A sandbox that the user named may hold other people's data."""
    timeout: float = field(repr=False)
    ignore: Collection[str] = field(repr=False)
    client: Client = field(repr=False)
    loop: asyncio.AbstractEventLoop = field(repr=False)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Finish work that uses `client`, which belongs to `loop`."""
        __tracebackhide__ = True
        future = asyncio.run_coroutine_threadsafe(work, self.loop)
        try:
            return future.result()
        except OlmkitError as error:
            raise _explained(error) from None
        finally:
            future.cancel()

    @contextmanager
    def exclusively(self, purpose: str, workers_lock: Path) -> Iterator[None]:
        """Keep other tests off a named cluster, as `olmkit test` does.

        The workers of one run first queue at a file, so that they never time out on each other.
        """
        __tracebackhide__ = True
        with ExitStack() as stack:
            if not self.throwaway:
                stack.enter_context(FileLock(workers_lock))
                try:
                    stack.enter_context(in_thread(self._locked(purpose)))
                except OlmkitError as error:
                    raise _explained(error) from None
            yield

    @asynccontextmanager
    async def _locked(self, purpose: str) -> AsyncIterator[None]:
        async with (
            Client(self.client.config) as client,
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
    throwaway = not kubeconfig and not context
    with ExitStack() as stack:
        if throwaway:
            path = stack.enter_context(in_thread(sandbox.start(k8s_version))).kubeconfig
        else:
            path = Path(stack.enter_context(TemporaryDirectory(prefix="olmkit-")), "kubeconfig")
            chosen = load_config(kubeconfig, context).to_kubeconfig()
            files.write(path, yamlio.dump(chosen), private=True)
        yield stack.enter_context(in_thread(_connect(path, throwaway, timeout, ignore)))


@asynccontextmanager
async def _connect(
    path: Path, throwaway: bool, timeout: float, ignore: Collection[str]
) -> AsyncIterator[Cluster]:
    async with Client(load_config(path)) as client:
        version, loop = await client.version(), asyncio.get_running_loop()
        simulated = throwaway or await is_simulated(client)
        yield Cluster(path, version, simulated, throwaway, timeout, ignore, client, loop)


def _explained(error: OlmkitError) -> OlmkitError:
    """The test's author wants the cause, not a walk through olmkit."""
    if text := render(error.findings):
        error.add_note(f"{text}\n{_FLAGS}" if "--ignore" in text or "--apply" in text else text)
    return error.with_traceback(None)


def render(findings: Iterable[Finding]) -> str:
    lines = []
    for finding in by_severity(findings):
        where = filter(None, (finding.object, location(finding.file, finding.line)))
        lines += [" ".join((finding.severity, finding.id, *where)), f"  {finding.message}"]
        lines += (f"  | {quote}" for quote in finding.evidence)
        lines += [f"  fix: {finding.remedy}".replace("\n", "\n       ")] if finding.remedy else []
    return "\n".join(lines)
