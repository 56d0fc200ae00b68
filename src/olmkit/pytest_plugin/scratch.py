"""The namespace of one pytest test. It remembers what the test changes, and undoes exactly that."""

import secrets
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial

from olmkit.api import installmode
from olmkit.api.installmode import InstallMode
from olmkit.bundle.model import Bundle
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, FindingId, by_severity
from olmkit.kube import prune
from olmkit.kube.errors import ForbiddenError, NotFoundError
from olmkit.kube.kinds import CRD, NAMESPACE, SERVICE_ACCOUNT
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, is_dependent, name_of, ref, uid_of
from olmkit.operators.outcome import Outcome
from olmkit.pytest_plugin.lookup import ObjectOrName, address_of, wait_for
from olmkit.pytest_plugin.running import RunningCommand, judged
from olmkit.sandbox.background import alongside
from olmkit.testing.local.operator import Command, LocalOperator
from olmkit.testing.namespace import ScratchNamespace
from olmkit.testing.options import Options
from olmkit.testing.running.operator import RunningOperator, Terms
from olmkit.testing.targets.target import Connection

# Shorter than in `olmkit test`, since the pods are watched for the whole test too.
_STAY_UP_SECONDS = 5


class FixtureNamespace(ScratchNamespace):
    """Each `ignore` adds to the ids that the plugin's settings accept."""

    IN_USE_REMEDY = "Save and delete those resources, and then their CRDs."

    def __init__(self, connection: Connection, options: Options) -> None:
        super().__init__(connection, f"olmkit-{secrets.token_hex(4)}", options.olms[0], options)
        self._timeout = options.timeout
        self._ignore = set(options.ignore)
        self._ignore_for_operators = set(options.ignore)
        """With those of earlier installs, which hold for their upgrades and their removal."""
        self._bundles: list[Bundle] = []
        self._originals: dict[str, Object] = {}
        """Other people's objects as they were before the test overwrote them, by uid."""
        self._earlier_crds: set[str] | None = None
        """The CRDs that were there before the test, or None if the user may not list them."""
        self._in_pods: dict[str, RunningOperator] = {}
        """The operators that run in real pods, by package."""
        self._commands: dict[str, RunningCommand] = {}
        """The operators that run as local processes, by package."""

    def created(self, obj: Object) -> bool:
        """Whether the test created it, or OLM did for the test's operator."""
        shipped = (name_of(crd.value) for bundle in self._bundles for crd in bundle.crds)
        if CRD.matches(obj) and self._is_new(obj) and name_of(obj) in shipped:
            return True
        made = set(map(uid_of, self.made))
        return uid_of(obj) in made or is_dependent(obj, made) or self.installer.is_for_operator(obj)

    def _is_new(self, crd: Object) -> bool:
        return self._earlier_crds is not None and name_of(crd) not in self._earlier_crds

    async def open(self) -> None:
        with suppress(ForbiddenError):
            self._earlier_crds = set(map(name_of, await self.client.list(CRD, metadata_only=True)))
        await self.client.create(NAMESPACE.new(self.name))
        # Pods are refused without this account.
        await self.waiter(self._deadline()).until_ready([SERVICE_ACCOUNT.new("default", self.name)])

    async def close(self) -> None:
        try:
            for command in self._commands.values():  # after Ctrl-C
                await command.kill()
            await self._undo()
        finally:
            await self.client.delete(NAMESPACE, self.name)

    async def get(self, target: ObjectOrName) -> Object | None:
        return await self.client.get(*await address_of(self.client, target, self.name))

    async def wait(
        self, target: ObjectOrName, until: Callable[[Object], object] | None, timeout: float | None
    ) -> Object:
        address = await address_of(self.client, target, self.name)
        deadline = self._deadline() if timeout is None else Deadline(timeout)
        async with AsyncExitStack() as stack:  # nothing is awaited of an operator that has crashed
            await stack.enter_async_context(
                alongside(*(command.failure() for command in self._commands.values()))
            )
            for operator in self._in_pods.values():
                await stack.enter_async_context(judged(operator, rules=False))
            return await wait_for(self.waiter(deadline), address, until)

    async def verify(self) -> None:
        for operator in self._in_pods.values():
            async with judged(operator):
                pass

    async def start_command(self, package: str, command: Command, ignore: Collection[str]) -> None:
        if self.connection.shared or not self.connection.simulated:
            raise InputError("run() takes the place of a pod in a sandbox with simulated pods")
        if package in self._commands:
            raise InputError(f"the code of {package} is running already")
        bundle = next(it for it in reversed(self._bundles) if it.package == package)
        terms = Terms({*self._ignore_for_operators, *ignore}, self._timeout)
        operator = LocalOperator(self.connection, self.name, bundle, terms, command)
        self._commands[package] = await RunningCommand.start(operator)

    async def stop_command(self, package: str) -> None:
        await self._commands.pop(package).stop()

    async def apply(self, obj: Object, ignore: Collection[str]) -> Object:
        client = self.client
        kind, name, namespace = await client.once_served(lambda: address_of(client, obj, self.name))
        is_outside = namespace != self.name
        live = await client.get(kind, name, namespace) if is_outside else None
        if live and not self.owns(live):
            refusal = _not_the_tests("object-already-exists", "overwrite", live)
            self.refuse(refusal, {*self._ignore, *ignore})
            self._originals.setdefault(uid_of(live), live)
        placed = obj | {"metadata": obj["metadata"] | {"namespace": namespace or None}}
        applied = await client.once_served(lambda: client.apply(placed))
        if is_outside and not live:
            self.made.append(applied)
        return applied

    async def delete_named(self, target: ObjectOrName, ignore: Collection[str]) -> None:
        ignore = {*self._ignore, *ignore}
        if not (live := await self.get(target)):
            return
        if self.owns(live):
            await self.guard_deletion([live], ignore)
        else:
            self.refuse(_not_the_tests("object-not-from-test", "delete", live), ignore)
        await prune.delete_and_wait(self.waiter(self._deadline()), [live])

    async def install(
        self, bundle: Bundle, install_mode: str | None, ignore: Collection[str]
    ) -> Outcome:
        # An operator that watches its own namespace acts on nobody else's resources.
        has_own = self.olm == "v0" and "OwnNamespace" in installmode.supported(bundle.csv)
        own = "OwnNamespace" if has_own else None
        mode = InstallMode.parse(text) if (text := install_mode or own) else None
        for name in mode.default_targets(self.name) if mode else ():
            await self.apply(NAMESPACE.new(name), ())  # so that it is deleted after the test
        return await self._deploy(partial(self.installer.run_bundle, mode=mode), bundle, ignore)

    async def upgrade(self, bundle: Bundle, ignore: Collection[str]) -> Outcome:
        return await self._deploy(self.installer.upgrade_bundle, bundle, ignore)

    async def _deploy(
        self, deploy: Callable[..., Awaitable[Outcome]], bundle: Bundle, ignore: Collection[str]
    ) -> Outcome:
        ignore = self._ignore_for_operators = {*self._ignore_for_operators, *ignore}
        existing = await self.existing_crds(name_of(crd.value) for crd in bundle.crds)
        existing = [crd for crd in existing if not self._is_new(crd)]
        ignored = self.guard_overwrite(existing, ignore)
        self._originals = {uid_of(crd): crd for crd in existing} | self._originals
        self._bundles.append(bundle)
        deadline = self._deadline()
        install = partial(deploy, bundle, deadline=deadline, ignore=ignore)
        self._in_pods.pop(bundle.package, None)
        outcome = await self.checking_pods(
            install, [bundle], deadline, Terms(ignore, self._timeout, _STAY_UP_SECONDS)
        )
        if self.pods:
            self._in_pods[bundle.package] = self.pods
        return replace(outcome, findings=by_severity([*ignored, *outcome.findings]))

    async def _undo(self) -> None:
        """Remove the operators, delete what was made and restore what was overwritten.

        A failure does not stop the rest; all are raised at the end.
        """
        packages = [*(it.package for it in self._bundles[::-1]), *await self.installer.packages()]
        errors: list[OlmkitError] = []

        async def attempt(job: Awaitable[None]) -> None:
            try:
                await job
            except OlmkitError as error:
                errors.append(error)

        await attempt(self._delete_resources(list(filter(CRD.matches, self.made))))
        for package in dict.fromkeys(packages):
            await attempt(self._remove_operator(package))
        for obj in reversed(self.made):
            await attempt(self._delete_made(obj))
        for original in self._originals.values():
            await attempt(self._restore(original))
        if errors:
            findings = [finding for error in errors for finding in error.findings]
            raise OlmkitError("; ".join(map(str, errors)), findings=findings)

    async def _remove_operator(self, package: str) -> None:
        """The operator goes even if its CRDs must stay, because no later run would remove it."""
        crds = (await self.installer.footprint(package)).crds
        shipped = (crd.value for it in self._bundles if it.package == package for crd in it.crds)
        try:
            await self._delete_resources({name_of(it): it for it in (*crds, *shipped)}.values())
        finally:
            all_go = all(map(self._is_new, crds)) and not any(await self.resources(crds))
            await self.installer.remove(package, delete_crds=all_go, deadline=self._deadline())
            self.made += [] if all_go else filter(self._is_new, crds)

    async def _delete_resources(self, crds: Collection[Object]) -> None:
        """The test's resources go while their operator still runs, so that it can finalize them."""
        own, _ = await self.resources(crds)
        own = [obj for obj in own if uid_of(obj) not in self._originals]
        if self.connection.simulated:  # there, no operator runs after the test
            await prune.remove_finalizers(self.client, own)
        await self.delete(own, self._deadline(), self._ignore_for_operators)

    async def _delete_made(self, obj: Object) -> None:
        with suppress(NotFoundError):  # its CRD has gone, and taken it along
            await self.delete([obj], self._deadline(), self._ignore_for_operators)

    async def _restore(self, original: Object) -> None:
        stale = ("resourceVersion", "uid")
        metadata = {key: value for key, value in original["metadata"].items() if key not in stale}
        try:
            await self.client.put(original | {"metadata": metadata})
        except OlmkitError as error:
            raise OlmkitError(f"cannot restore {ref(original)}: {error}") from None

    def _deadline(self) -> Deadline:
        return Deadline(self._timeout)


def _not_the_tests(id_: FindingId, action: str, live: Object) -> Finding:
    message = f"the test would {action} {ref(live)}, which it did not create"
    return Finding(id_, "error", message, ref(live), fix="Use an object of the test's own.")
