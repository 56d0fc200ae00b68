"""The cluster under test, behind a blocking face that works beside a test's own event loop."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from olmkit import files, sandbox, yamlio
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, by_severity, location
from olmkit.kube.client import Client
from olmkit.kube.config import Config, load_config
from olmkit.sandbox.background import in_thread

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    kubeconfig: Path
    """A file whose current context is this cluster, for kubectl or any client library."""
    kubernetes: str
    simulated: bool
    """Whether it is a sandbox, whose pods run no containers."""
    timeout: float = field(repr=False)
    client: Client = field(repr=False)
    loop: asyncio.AbstractEventLoop = field(repr=False)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Finish work that uses `client`, which belongs to `loop`."""
        __tracebackhide__ = True
        future = asyncio.run_coroutine_threadsafe(work, self.loop)
        try:
            return future.result()
        except OlmkitError as error:
            if error.findings:
                error.add_note(render(error.findings))
            # The test's author wants the cause, not a walk through olmkit.
            raise error.with_traceback(None) from None
        finally:
            future.cancel()


@contextmanager
def open_cluster(
    *, kubeconfig: Path | None, context: str | None, k8s_version: str | None, timeout: float
) -> Iterator[Cluster]:
    """The named cluster, or else a sandbox. KUBECONFIG alone never chooses a real one."""
    simulated = not kubeconfig and not context
    with ExitStack() as stack:
        if simulated:
            path = stack.enter_context(in_thread(sandbox.start(k8s_version))).kubeconfig
        else:
            path = Path(stack.enter_context(TemporaryDirectory(prefix="olmkit-")), "kubeconfig")
            chosen = load_config(kubeconfig, context).to_kubeconfig()
            files.write(path, yamlio.dump(chosen), private=True)
        yield stack.enter_context(in_thread(_connect(path, load_config(path), simulated, timeout)))


@asynccontextmanager
async def _connect(
    path: Path, config: Config, simulated: bool, timeout: float
) -> AsyncIterator[Cluster]:
    async with Client(config) as client:
        version, loop = await client.version(), asyncio.get_running_loop()
        yield Cluster(path, version, simulated, timeout, client, loop)


def render(findings: Iterable[Finding]) -> str:
    lines = []
    for finding in by_severity(findings):
        where = filter(None, (finding.object, location(finding.file, finding.line)))
        lines += [" ".join((finding.severity, finding.id, *where)), f"  {finding.message}"]
        lines += (f"  | {quote}" for quote in finding.evidence)
        lines += [f"  fix: {finding.remedy}"] if finding.remedy else []
    return "\n".join(lines)
