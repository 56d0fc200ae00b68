"""What the fixtures return. Their methods block, even beside a test's own event loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

from filelock import FileLock

from olmkit import files, sandbox, yamlio
from olmkit.api.v1 import Olm
from olmkit.bundle.model import Bundle
from olmkit.diagnosis.examine import examine
from olmkit.diagnosis.scope import Scope
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import UserFlags
from olmkit.findings.text import render_findings
from olmkit.kube.client import Client
from olmkit.kube.config import load_config
from olmkit.objects import Object
from olmkit.operators.outcome import Outcome
from olmkit.operators.publish.inputs import load_folder
from olmkit.pytest_plugin.lookup import ObjectOrName
from olmkit.pytest_plugin.scratch import FixtureNamespace
from olmkit.sandbox.background import in_thread
from olmkit.testing.local import environment
from olmkit.testing.local.operator import Command
from olmkit.testing.options import Options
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
    """Whether its pods run no containers."""
    connection: Connection = field(repr=False)
    options: Options = field(repr=False)
    flags: UserFlags = field(repr=False)
    """What a printed command needs in order to reach this cluster."""
    loop: asyncio.AbstractEventLoop = field(repr=False)

    @property
    def olm(self) -> Olm:
        """The OLM that installs the operators."""
        return self.options.olms[0]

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
            cluster_lock(client, purpose, wait=self.options.timeout),
        ):
            yield


@contextmanager
def open_cluster(options: Options) -> Iterator[Cluster]:
    """The named cluster, or else a sandbox. KUBECONFIG alone never chooses a real one."""
    with ExitStack() as stack:
        box = None
        if options.names_a_cluster:
            flags = UserFlags(kubeconfig=options.kubeconfig, context=options.context)
            path = Path(stack.enter_context(TemporaryDirectory(prefix="olmkit-")), "kubeconfig")
            chosen = load_config(options.kubeconfig, options.context).to_kubeconfig()
            files.write(path, yamlio.dump(chosen), private=True)
        else:
            starting = sandbox.start(
                next(iter(options.k8s_versions), None),
                engines=options.olms,
                audit=True,
                pods=options.pods,
                images=options.images,
                egress=options.egress,
            )
            try:
                box = stack.enter_context(in_thread(starting))
            except OlmkitError as error:
                raise _explained(error, UserFlags()) from None
            path, flags = box.kubeconfig, UserFlags(kubeconfig=str(box.kubeconfig))
        connection, loop = stack.enter_context(in_thread(_connect(path, box)))
        described = path, connection.kubernetes, connection.simulated
        yield Cluster(*described, connection, options, flags, loop)


@asynccontextmanager
async def _connect(
    path: Path, box: sandbox.Sandbox | None
) -> AsyncIterator[tuple[Connection, asyncio.AbstractEventLoop]]:
    async with Client(load_config(path)) as client:
        yield await Connection.of(client, box), asyncio.get_running_loop()


def _explained(error: OlmkitError, flags: UserFlags) -> OlmkitError:
    """Add the findings to the error, and drop olmkit's own frames from its traceback."""
    if text := render_findings(error.findings, flags):
        error.add_note(f"{text}\n{_FLAGS}" if "--ignore" in text or "--apply" in text else text)
    return error.with_traceback(None)


__tracebackhide__ = True

PathLike = str | os.PathLike[str]


class Namespace:
    """One test's namespace. A target is an object or `Kind/name`; paths start at `root`.

    `ignore` lists the ids of the findings to accept.
    """

    def __init__(self, cluster: Cluster, root: Path) -> None:
        self._run = cluster.run
        self._flags = cluster.flags
        self._root = root
        self._scratch = FixtureNamespace(cluster.connection, cluster.options)
        self.name = self._scratch.name

    def __enter__(self) -> Self:
        self._run(self._scratch.open())
        return self

    def __exit__(self, *exception: object) -> None:
        self._run(self._scratch.close())

    def __repr__(self) -> str:
        return f"Namespace({self.name!r})"

    def apply(self, obj: Object, *, ignore: Collection[str] = ()) -> Object:
        """Create or update an object, here unless it names another namespace."""
        return self._run(self._scratch.apply(obj, ignore))

    def apply_file(self, path: PathLike, *, ignore: Collection[str] = ()) -> list[Object]:
        documents = yamlio.load_objects(yamlio.load(self._root / path))
        return [self.apply(document.value, ignore=ignore) for document in documents]

    def get(self, target: ObjectOrName) -> Object | None:
        return self._run(self._scratch.get(target))

    def wait(
        self,
        target: ObjectOrName,
        until: Callable[[Object], object] | None = None,
        *,
        timeout: float | None = None,
    ) -> Object:
        """The object, once it exists and passes `until`, or by default once it is ready.

        A KeyError or IndexError from `until` means "not yet". An object that cannot say whether it
        is ready needs `until`.
        """
        return self._run(self._scratch.wait(target, until, timeout))

    def delete(self, target: ObjectOrName, *, ignore: Collection[str] = ()) -> None:
        """Delete an object, and wait until it is gone."""
        self._run(self._scratch.delete_named(target, ignore))

    def install(
        self, path: PathLike, install_mode: str | None = None, *, ignore: Collection[str] = ()
    ) -> "Operator":
        """Install a bundle folder, on OLM v0 by default in OwnNamespace mode if it has that."""
        bundle = self._load(path)
        return self._operator(self._run(self._scratch.install(bundle, install_mode, ignore)))

    def upgrade(self, path: PathLike, *, ignore: Collection[str] = ()) -> "Operator":
        """Upgrade the installed operator of the same package to this bundle folder."""
        return self._operator(self._run(self._scratch.upgrade(self._load(path), ignore)))

    def verify(self) -> None:
        """Raise if an operator in real pods has crashed, or has made a forbidden request."""
        self._run(self._scratch.verify())

    @contextmanager
    def _running(self, package: str, command: Command, ignore: Collection[str]) -> Iterator[None]:
        self._run(self._scratch.start_command(package, replace(command, cwd=self._root), ignore))
        try:
            yield
        except Exception as error:
            # A crash or a missing rule is most often why the test's own assertion failed.
            try:
                self._run(self._scratch.stop_command(package))
            except OlmkitError as cause:
                if cause.findings != getattr(error, "findings", None):
                    error.add_note("\n".join(getattr(cause, "__notes__", [str(cause)])))
            raise
        self._run(self._scratch.stop_command(package))

    def describe(self) -> str:
        """What doctor finds here, as text. It never raises, which would hide a test's failure."""
        try:
            findings = self._run(examine(self._scratch.client, Scope(self.name))).findings
        except OlmkitError as error:
            return f"cannot examine namespace {self.name}: {error}"
        return (
            render_findings(findings, self._flags) or f"no problems found in namespace {self.name}"
        )

    def _operator(self, outcome: Outcome) -> "Operator":
        return Operator(self, outcome.package, outcome.version, outcome.csv, outcome.findings)

    def _load(self, path: PathLike) -> Bundle:
        if not (bundle := load_folder(str(self._root / path))):
            raise InputError("not a bundle folder", file=path)
        return bundle


@dataclass
class Operator:
    """An installed operator."""

    namespace: Namespace
    package: str
    version: str
    csv: str
    """The name of its ClusterServiceVersion."""
    findings: Sequence[Finding] = ()
    """The warnings and the ignored findings of its install or its last upgrade."""

    def upgrade(self, path: PathLike, *, ignore: Collection[str] = ()) -> None:
        """Upgrade it to this bundle folder."""
        upgraded = self.namespace.upgrade(path, ignore=ignore)
        self.version, self.csv, self.findings = upgraded.version, upgraded.csv, upgraded.findings

    def run(
        self,
        command: str,
        *,
        deployment: str | None = None,
        env: Sequence[str] = (),
        ignore: Collection[str] = (),
    ) -> AbstractContextManager[None]:
        """Run its code as a local process for the length of a block, as `olmkit test --run` does.

        The block begins once the operator has started, and its webhooks are answered by the
        process. A crash or a forbidden request is raised at the end. `env` holds `NAME` or
        `NAME=VALUE`.
        """
        if isinstance(env, str):
            raise TypeError(f"env takes a list, such as [{env!r}]")
        given = Command(command, deployment, environment.passed(env, os.environ))
        return self.namespace._running(self.package, given, ignore)
