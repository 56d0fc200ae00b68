"""A sandbox that olmkit starts for tests. Nobody else uses it, so nothing on it needs a guard.

Importing this loads no HTTP client, so the sandbox can boot while the rest of olmkit loads.
"""

import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING

from olmkit import events, sandbox
from olmkit.api.kinds import OLM_CONFIG
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.sandbox.background import alongside
from olmkit.sandbox.detached import watch
from olmkit.testing.results import Kept
from olmkit.testing.targets.target import Connection, Target

if TYPE_CHECKING:
    from olmkit.kube.wait import Deadline
    from olmkit.operators.installer import InstallSpec
    from olmkit.testing.targets.baseline import Baseline
    from olmkit.testing.targets.namespace import PackageNamespace


class SandboxTarget(Target):
    PODS = "simulated"
    description = "a sandbox"

    _baseline: "Baseline | None" = None
    _is_kept = False

    async def ensure_olm(self) -> tuple[str, Sequence[Finding]]:
        if not self._options.keep:  # nobody will look at the copied CSVs, which are large
            patch = {"spec": {"features": {"disableCopiedCSVs": True}}}
            await self.connection.client.patch(OLM_CONFIG, "cluster", patch=patch)
        return "built-in", ()

    async def prepare(
        self, package: str, specs: Sequence["InstallSpec"], deadline: "Deadline"
    ) -> tuple["PackageNamespace", Sequence[Finding]]:
        from olmkit.testing.targets.baseline import Baseline
        from olmkit.testing.targets.namespace import PackageNamespace

        if self.namespace:
            await self.namespace.remove_operators(deadline)
        else:
            self.namespace = await PackageNamespace.choose(self.connection, package, self._options)
            await self.namespace.save()
            self._baseline = await Baseline.take(self.namespace)
        return self.namespace, ()

    async def leftovers(self, namespace: "PackageNamespace") -> Sequence[Object]:
        """Everything that is new since the test began."""
        return await self._baseline.leftovers() if self._baseline else ()

    async def release(self, deadline: "Deadline") -> None:
        """The namespace stays: deleting it takes seconds, and it goes with the sandbox."""

    async def clean_up(self, task: events.Task) -> None:
        """What a failed test left is deleted by `restore`, or goes with the sandbox."""

    def keep(self, namespace: str) -> Kept:
        assert self.sandbox
        self._is_kept = True
        return Kept(namespace, self.sandbox.name, str(self.sandbox.kubeconfig))

    async def restore(self) -> bool:
        if not self.namespace:
            return True
        options, baseline = self._options, self._baseline
        if options.run or options.keep or options.namespace or not baseline:
            return False
        self.namespace = self._baseline = None
        try:
            with events.listen(None):
                return await baseline.restore()
        except OlmkitError:
            return False

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Connection]:
        async with self._start_detached() if self._options.keep else self._start() as box:
            self.sandbox = box
            yield await Connection.of(await self._new_client(box.config), shared=False)

    def _start(self) -> AbstractAsyncContextManager[sandbox.Sandbox]:
        options = self._options
        return sandbox.start(
            self.k8s_version,
            binaries=options.binaries,
            audit=bool(options.run),
            eager=True,
            # Only the operator's code, or an account given with --apply, can use aggregated roles.
            aggregate_roles=bool(options.run or options.apply),
        )

    @asynccontextmanager
    async def _start_detached(self) -> AsyncIterator[sandbox.Sandbox]:
        """A sandbox that can outlive the command. It is stopped unless `keep` was called."""
        name, options = f"test-{secrets.token_hex(2)}", self._options
        try:
            box = await sandbox.up(
                name, self.k8s_version, binaries=options.binaries, audit=bool(options.run)
            )
            async with alongside(watch(box)):
                yield box
        finally:
            if not self._is_kept:
                await sandbox.down(name)
