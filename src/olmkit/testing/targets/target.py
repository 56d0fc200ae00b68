"""The cluster that tests run on, and all that depends on its kind.

Importing this loads no HTTP client, so a sandbox can boot while the rest of olmkit loads.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from olmkit import events
from olmkit.api.v1 import Olm
from olmkit.findings import Finding
from olmkit.kube.config import Config
from olmkit.objects import Object
from olmkit.sandbox import Sandbox
from olmkit.testing.options import Options
from olmkit.testing.results import Kept

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.kube.wait import Deadline
    from olmkit.operators.installer import InstallSpec
    from olmkit.sandbox.service_ca import ServiceCA
    from olmkit.testing.targets.namespace import PackageNamespace


@dataclass(frozen=True, slots=True)
class Connection:
    """A cluster whose API server answers."""

    client: "Client"
    kubernetes: str
    simulated: bool
    """Whether its pods run no containers. A cluster that the user named may be a sandbox too."""
    sandbox: Sandbox | None
    """The sandbox that olmkit started for tests, or None for a cluster that the user named."""
    service_ca: "ServiceCA | None" = None
    """Set if the sandbox stands in for OpenShift."""

    @classmethod
    async def of(cls, client: "Client", sandbox: Sandbox | None = None) -> Self:
        from olmkit.sandbox.node.simulated import is_simulated

        simulated = sandbox.pods == "simulated" if sandbox else await is_simulated(client)
        return cls(client, await client.version(), simulated, sandbox)

    @property
    def shared(self) -> bool:
        """Whether it may hold other people's data."""
        return self.sandbox is None

    @property
    def audit_log(self) -> Path | None:
        """A sandbox in which an operator's code can run is started with one."""
        return self.sandbox.audit_log if self.sandbox else None


class Target(ABC):
    """One cluster, used by one package's test at a time. It starts at once, and `close` ends it.

    It is held open by a task of its own, so that losing it fails one step and not the command.
    """

    def __init__(self, options: Options, k8s_version: str | None) -> None:
        self.k8s_version = k8s_version
        self.openshift = dict(options.platforms).get(k8s_version)
        """The release that the cluster stands in for."""
        self.namespace: PackageNamespace | None = None
        """That of the current test, from its first install until it is released."""
        self.stood_in: Mapping[str, str] = {}
        """For each of the current test's images that has a local build, its name in `--image`."""
        self._options = options
        # The client outlives a lost cluster, so that a step learns of the loss from `failure`.
        self._clients = AsyncExitStack()
        self._connection: asyncio.Future[Connection] = asyncio.get_running_loop().create_future()
        self._holder = asyncio.create_task(self._hold())

    async def connect(self, package: str) -> Connection:
        """Wait until the cluster is ready for a test of the package."""
        either: list[asyncio.Future[Any]] = [self._connection, self._holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._holder.done():
            self._holder.result()
        return self.connection

    async def fetch_images(self, names: Collection[str]) -> None:
        """Get these images ready for the test's pods, where olmkit is the one that pulls them."""
        return

    async def failure(self) -> None:
        """Raise when the cluster is lost."""
        await asyncio.shield(self._holder)

    @property
    def connection(self) -> Connection:
        """Known once `connect` has returned."""
        return self._connection.result()

    @property
    def is_lost(self) -> bool:
        return self._holder.done()

    async def close(self) -> None:
        self._holder.cancel()
        await asyncio.gather(self._holder, return_exceptions=True)
        await self._clients.aclose()

    @property
    @abstractmethod
    def description(self) -> str:
        """How a report names the cluster."""

    @abstractmethod
    async def ensure_olm(self, olm: Olm) -> tuple[str, Sequence[Finding]]:
        """Raise unless the cluster has or gets an OLM. Return its description, and any warnings."""

    @abstractmethod
    async def prepare(
        self, package: str, olm: Olm, specs: Sequence["InstallSpec"], deadline: "Deadline"
    ) -> tuple["PackageNamespace", Sequence[Finding]]:
        """Make `namespace` ready for installing the specs in turn, with no operator in it.

        It also returns the refusals that the user has ignored.
        """

    @abstractmethod
    async def reset(self, deadline: "Deadline") -> None:
        """Remove all that the test's installs left, so that the next `prepare` starts afresh."""

    @abstractmethod
    async def leftovers(self, namespace: "PackageNamespace") -> Sequence[Object]:
        """What the removal of the namespace's operators has left behind."""

    @abstractmethod
    async def release(self, deadline: "Deadline") -> None:
        """Delete whatever of the current test must not stay on the cluster."""

    @abstractmethod
    async def clean_up(self, task: events.Task) -> None:
        """Called after the steps, even after a failure or Ctrl-C, in case `release` was not."""

    @abstractmethod
    def keep(self, namespace: str) -> Kept:
        """Leave the current test running after `close`, and say where the user finds it."""

    @abstractmethod
    async def restore(self) -> bool:
        """Get ready for the next test. False means that it needs a new target."""

    @abstractmethod
    def _open(self) -> AbstractAsyncContextManager[Connection]:
        """Start or lock the cluster for the length of the block, which fails if it is lost."""

    async def _install_olm(self) -> tuple[str, Sequence[Finding]]:
        """Install upstream's OLM, and return what `ensure_olm` does."""
        from olmkit.olm.install import converge
        from olmkit.olm.survey import survey

        options, client = self._options, self.connection.client
        wanted = converge.Options(
            version=options.olm_version,
            manifests=options.olm_manifests,
            image_mirrors=options.registry.mirrors or None,
            allow_unused_mirrors=True,  # a mirror may be meant for the bundle images alone
            # Only the test uses a sandbox, and it brings its own catalog.
            default_catalog=None if self.connection.shared else False,
            timeout=options.timeout,
            ignore=options.ignore,
        )
        outcome = await converge.install(client, wanted)
        return f"installed {(await survey(client, None)).version}", outcome.findings

    async def _hold(self) -> None:
        if "cluster" in self._options.skip:
            await asyncio.Future()
        async with self._open() as connection:
            self._connection.set_result(connection)
            await asyncio.Future()

    async def _new_client(self, config: Config) -> "Client":
        from olmkit.kube.client import Client

        return await self._clients.enter_async_context(Client(config))
