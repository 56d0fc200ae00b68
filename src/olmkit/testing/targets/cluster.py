"""A cluster that the user named. Tests take turns on it, and leave it as they found it."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager

from olmkit import events
from olmkit.api.v1 import Olm
from olmkit.duration import format_duration
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Command, Comment, Step, command, kubectl
from olmkit.kube.client import Client
from olmkit.kube.config import load_config
from olmkit.kube.kinds import CRD, NAMESPACE
from olmkit.kube.lease import Lease, LeaseHeldError
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, Ref, group_of, name_of, namespace_of
from olmkit.olm.survey import survey
from olmkit.operators.installer import InstallSpec
from olmkit.operators.outcome import collecting
from olmkit.operators.preflight import enforce
from olmkit.sandbox.background import alongside
from olmkit.testing.progress import step_progress
from olmkit.testing.results import Kept
from olmkit.testing.targets.namespace import LABEL, RECORD, PackageNamespace
from olmkit.testing.targets.target import Connection, Target

_LEASE = "olmkit-test", "default"
"""Its name and namespace. Every cluster has that namespace, and nobody can delete it."""


class ClusterTarget(Target):
    _lease: Lease

    async def connect(self, package: str) -> Connection:
        connection = await super().connect(package)
        self._lease.purpose = f"olmkit test of {package}"
        return connection

    @property
    def description(self) -> str:
        return f"context {self.connection.client.config.context}"

    async def ensure_olm(self, olm: Olm) -> tuple[str, Sequence[Finding]]:
        options, client = self._options, self.connection.client
        if olm == "v1":
            from olmkit.operators.v1.state import Api

            return "built-in, v1" if (await Api.read(client)).is_builtin else "v1", ()
        installation = await survey(client, None)
        if installation.state in ("absent", "partial") and options.wants_olm:
            return await self._install_olm()
        if installation.state == "absent":
            fix: list[Step] = ["Pass --install-olm, or first run:", command("olmkit olm install")]
            message = "this cluster has no OLM"
            raise OlmkitError.of(Finding("olm-not-installed", "error", message, fix=fix))
        return " ".join(map(str, filter(None, (installation.provider, installation.version)))), ()

    async def prepare(
        self, package: str, olm: Olm, specs: Sequence[InstallSpec], deadline: Deadline
    ) -> tuple[PackageNamespace, Sequence[Finding]]:
        """Every check comes before the test's first object."""
        if namespace := self.namespace:
            await namespace.remove_operators(deadline)
            return namespace, await self._guard_crds(namespace, specs)
        with collecting() as ignored:
            ignored += await self._clear_earlier_tests(package, deadline)
            namespace = await PackageNamespace.choose(self.connection, package, olm, self._options)
            ignored += await self._guard_crds(namespace, specs)
            for spec in specs:  # the install will repeat the warnings
                await namespace.installer.preflight(spec, ignore=self._options.ignore)
            self.namespace = namespace
            await namespace.save()
        return namespace, ignored

    async def reset(self, deadline: Deadline) -> None:
        await self.release(deadline)

    async def leftovers(self, namespace: PackageNamespace) -> Sequence[Object]:
        """Only what is marked as the operator's, since other people create objects too."""
        return (await namespace.installer.footprint(namespace.package)).everything()

    async def release(self, deadline: Deadline) -> None:
        namespace, self.namespace = self.namespace, None
        if namespace:
            await namespace.close(deadline)

    async def clean_up(self, task: events.Task) -> None:
        if self.namespace and not self.namespace.kept and not self.is_lost:
            with step_progress(task, "cleaning up"):
                await self.release(Deadline(self._options.timeout))

    def keep(self, namespace: str) -> Kept:
        return Kept(namespace, None, None)

    async def restore(self) -> bool:
        self.namespace = None
        return True

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Connection]:
        options = self._options
        client = await self._new_client(load_config(options.kubeconfig, options.context))
        connection = await Connection.of(client)
        async with cluster_lock(client, "olmkit test", wait=options.timeout) as self._lease:
            yield connection

    async def _guard_crds(
        self, namespace: PackageNamespace, specs: Sequence[InstallSpec]
    ) -> list[Finding]:
        names = {name_of(it) for spec in specs for it in spec.objects() if it["kind"] == CRD.name}
        existing = await namespace.existing_crds(sorted(names))
        return namespace.guard_overwrite(existing, self._options.ignore)

    async def _clear_earlier_tests(self, package: str, deadline: Deadline) -> list[Finding]:
        """Remove the package's tests that died, and refuse to go on beside one that was kept.

        Every live test holds the Lease that we now hold, so one that was not kept has died.
        """
        options, earlier, refusals = self._options, [], []
        for namespace in await PackageNamespace.recorded(self.connection, package, options):
            if namespace.kept is not False:
                packages = await namespace.installer.removal_order(package)
                if not packages and namespace.name != options.namespace:
                    continue  # its operator has been removed, and the rest is not in the way
                refusals.append(_was_kept(namespace, packages))
            earlier.append(namespace)
        with collecting(*enforce(refusals, options.ignore)) as ignored:
            for namespace in earlier:
                fate = "left" if namespace.kept is False else "kept"
                events.note(f"Clearing namespace {namespace.name}, {fate} by a test of {package}")
                await namespace.close(deadline)
        return ignored


@asynccontextmanager
async def cluster_lock(client: Client, purpose: str, *, wait: float) -> AsyncIterator[Lease]:
    """Keep other tests off the cluster, since two may bring the same CRD or ClusterRole.

    It waits up to `wait` seconds for another test. If the Lease is lost, the block is cancelled
    and an OlmkitError says why.
    """
    lease = Lease(client, *_LEASE, conflict="another test is using this cluster")
    lease.purpose = purpose
    try:
        try:
            await lease.acquire(wait)
        except LeaseHeldError as error:
            finding = Finding(
                "cluster-in-use",
                "error",
                str(error),
                object=Ref.to("Lease", *_LEASE),
                evidence=[f"it was still running after {format_duration(wait)}"],
                fix="Run this test when that one has ended, or raise the timeout.",
            )
            raise OlmkitError.of(finding) from None
        async with alongside(lease.keep()):
            yield lease
    finally:
        await lease.release(delete=True)


def _was_kept(namespace: PackageNamespace, packages: Sequence[str]) -> Finding:
    state = "was kept" if namespace.kept else "may have been kept, or may still be running"
    return Finding(
        "earlier-test-kept",
        "error",
        f"an earlier test of {namespace.package} in namespace {namespace.name} {state}",
        object=Ref.to("Namespace", namespace.name),
        fix=[
            Comment("To remove it, with its CRDs and their resources in every namespace:"),
            *_removal_commands(namespace, packages),
            Comment("If you ignore this finding, the test removes it in the same way."),
        ],
    )


def _removal_commands(namespace: PackageNamespace, packages: Sequence[str]) -> Iterator[Command]:
    for package in packages:
        olm = ["--olm", "v1"] if namespace.olm == "v1" else []
        yield command("olmkit cleanup", package, "-n", namespace.name, "--delete-crds", *olm)
    setup = namespace.installer.setup_objects() if namespace.borrowed else []
    for obj in (*setup, *reversed(namespace.made)):
        resource = f"{obj['kind'].lower()}.{group_of(obj['apiVersion'])}".rstrip(".")
        where = ["-n", namespace_of(obj)] if namespace_of(obj) else []
        yield command(
            "kubectl", "delete", "--ignore-not-found", f"{resource}/{name_of(obj)}", *where
        )
    address = NAMESPACE.new(namespace.name)
    if namespace.borrowed:
        yield kubectl("label", address, f"{LABEL}-")
        yield kubectl("annotate", address, f"{RECORD}-")
    else:
        yield kubectl("delete --ignore-not-found", address)
