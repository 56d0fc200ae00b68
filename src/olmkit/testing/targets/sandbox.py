"""A sandbox that olmkit starts for tests. Nobody else uses it, so nothing on it needs a guard.

Importing this loads no HTTP client, so the sandbox can boot while the rest of olmkit loads.
"""

import secrets
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING, Any

from olmkit import events, sandbox
from olmkit.api.kinds import OLM_CONFIG
from olmkit.api.v1 import Olm
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.oci.reference import Reference
from olmkit.sandbox.background import alongside
from olmkit.sandbox.detached import watch
from olmkit.testing.results import Kept
from olmkit.testing.targets.target import Connection, Target

if TYPE_CHECKING:
    from olmkit.kube.wait import Deadline
    from olmkit.operators.installer import InstallSpec
    from olmkit.testing.targets.baseline import Baseline
    from olmkit.testing.targets.namespace import PackageNamespace

_RESTORE_SECONDS = 20


class SandboxTarget(Target):
    _baseline: "Baseline | None" = None
    _is_kept = False

    @property
    def description(self) -> str:
        what = "a sandbox with real pods" if self._options.pods == "real" else "a sandbox"
        return f"{what}, standing in for OpenShift {self.openshift}" if self.openshift else what

    async def fetch_images(self, names: Collection[str]) -> None:
        if not names:
            return
        from olmkit.sandbox.images import stand_ins, store

        given = self._options.images
        matches = {name: stand_ins.match(given, Reference.parse(name)) for name in names}
        self.stood_in = {name: match for name, match in matches.items() if match}
        await store.prefetch(names, registry=self._options.registry, stand_ins=given)

    async def ensure_olm(self, olm: Olm) -> tuple[str, Sequence[Finding]]:
        if self._options.wants_olm:
            return await self._install_olm()
        if olm == "v1":
            return "built-in, v1", ()
        if not self._options.keep:  # nobody will look at the copied CSVs, which are large
            patch = {"spec": {"features": {"disableCopiedCSVs": True}}}
            await self.connection.client.patch(OLM_CONFIG, "cluster", patch=patch)
        return "built-in", ()

    async def prepare(
        self, package: str, olm: Olm, specs: Sequence["InstallSpec"], deadline: "Deadline"
    ) -> tuple["PackageNamespace", Sequence[Finding]]:
        from olmkit.testing.targets.baseline import Baseline
        from olmkit.testing.targets.namespace import PackageNamespace

        if self.namespace:
            await self.namespace.remove_operators(deadline)
            await self._collect_garbage()
        else:
            self.namespace = await PackageNamespace.choose(
                self.connection, package, olm, self._options
            )
            await self.namespace.save()
            self._baseline = await Baseline.take(self.namespace)
        return self.namespace, ()

    async def reset(self, deadline: "Deadline") -> None:
        """The next install gets a new namespace, unless the user has named it."""
        if not (self.namespace and self._baseline):
            return
        await self.namespace.remove_operators(deadline)
        await self._collect_garbage()
        await self._baseline.delete_added(deadline)
        if not self._options.namespace:
            self.namespace = self._baseline = None

    async def leftovers(self, namespace: "PackageNamespace") -> Sequence[Object]:
        """Everything that is new since the test began."""
        await self._collect_garbage()
        return await self._baseline.leftovers() if self._baseline else ()

    async def release(self, deadline: "Deadline") -> None:
        """The namespace stays: deleting it takes seconds, and it goes with the sandbox."""

    async def clean_up(self, task: events.Task) -> None:
        """What a failed test left is deleted by `restore`, or goes with the sandbox."""

    def keep(self, namespace: str) -> Kept:
        box = self.connection.sandbox
        assert box
        self._is_kept = True
        return Kept(namespace, box.name, str(box.kubeconfig))

    async def restore(self) -> bool:
        if not self.namespace:
            return True
        options, baseline = self._options, self._baseline
        if options.runs_code or options.check or options.keep or options.namespace or not baseline:
            return False
        from olmkit.kube.wait import Deadline

        self.namespace = self._baseline = None
        try:
            with events.listen(None):
                return await baseline.restore(Deadline(_RESTORE_SECONDS))
        except OlmkitError:
            return False

    async def _collect_garbage(self) -> None:
        if self._baseline and (self._options.runs_code or self._options.check):
            await self._baseline.collect_garbage()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Connection]:
        async with self._start_detached() if self._options.keep else self._start() as box:
            connection = await Connection.of(await self._new_client(box.config), box)
            if not self.openshift:
                yield connection
                return
            from olmkit.sandbox.service_ca import ServiceCA

            # A slow API server must not end the sandbox, and a dead one is noticed elsewhere.
            service_ca = ServiceCA(connection.client.using(retry_timeout=inf))
            async with alongside(service_ca.run()):
                yield replace(connection, service_ca=service_ca)

    def _start(self) -> AbstractAsyncContextManager[sandbox.Sandbox]:
        options = self._options
        # Only code that runs, or an account given with --apply, can use aggregated roles.
        aggregates = bool(options.runs_code or options.check or options.apply)
        eager = not options.wants_olm  # upstream's OLM needs the default roles from its start
        return sandbox.start(
            self.k8s_version, eager=eager, aggregate_roles=aggregates, **self._settings()
        )

    def _settings(self) -> dict[str, Any]:
        options = self._options
        return {
            "bare": options.wants_olm,
            "engines": list(dict.fromkeys(options.olms)),
            "binaries": options.binaries,
            "audit": options.runs_code,
            "pods": options.pods,
            "images": options.images,
            "registry": options.registry,
            "egress": options.egress,
        }

    @asynccontextmanager
    async def _start_detached(self) -> AsyncIterator[sandbox.Sandbox]:
        """A sandbox that can outlive the command. It is stopped unless `keep` was called."""
        name = f"test-{secrets.token_hex(2)}"
        try:
            box = await sandbox.up(name, self.k8s_version, **self._settings())
            async with alongside(watch(box)):
                yield box
        finally:
            if not self._is_kept:
                await sandbox.down(name)
