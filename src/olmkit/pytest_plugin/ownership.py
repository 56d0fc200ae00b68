"""What a test has made or changed on the cluster, and undoing exactly that for the next test."""

from collections.abc import Awaitable, Collection, Iterable
from contextlib import suppress

from olmkit import events, tasks
from olmkit.api import keys
from olmkit.api.crd.upgrade import served_kinds
from olmkit.api.kinds import SUBSCRIPTION
from olmkit.bundle.model import Bundle
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.ids import FindingId
from olmkit.findings.remedy import command
from olmkit.kube.errors import ForbiddenError, NotFoundError
from olmkit.kube.kinds import CRD, NAMESPACE
from olmkit.objects import Object, dig, labels_of, name_of, namespace_of, ref
from olmkit.operators import deletion, preflight
from olmkit.operators.v0 import state
from olmkit.operators.v0.cleanup.discover import survey
from olmkit.operators.v0.cleanup.ownership import is_dependent
from olmkit.operators.v0.cleanup.remove import cleanup
from olmkit.operators.v0.state import uid_of
from olmkit.pytest_plugin.cluster import Cluster

_SHOWN = 20


class Ownership:
    """On a cluster that the user named, even a sandbox, all but the test's own is protected."""

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster = cluster
        self._client = cluster.client
        self._namespace = namespace
        self._bundles: list[Bundle] = []
        self._made: list[Object] = []
        """What the test created outside its namespace."""
        self._originals: dict[str, Object] = {}
        """Other people's objects as they were before the test overwrote them, by uid."""
        self._earlier_crds: set[str] | None = None
        """The CRDs that were there before the test, or None if the user may not list them."""

    async def begin(self) -> None:
        with suppress(ForbiddenError):
            self._earlier_crds = set(map(name_of, await self._client.list(CRD, metadata_only=True)))

    def record(self, made: Object) -> None:
        if namespace_of(made) != self._namespace:
            self._made.append(made)

    def allow_overwrite(self, live: Object, ignore: Collection[str]) -> None:
        """Raise unless the object is the test's or the user accepts; then it is restored later."""
        if not self._owns(live):
            self._enforce([_not_the_tests("object-already-exists", "overwrite", live)], ignore)
            self._originals.setdefault(uid_of(live), live)

    async def allow_deletion(self, live: Object, ignore: Collection[str]) -> None:
        if not self._owns(live):
            self._enforce([_not_the_tests("object-not-from-test", "delete", live)], ignore)
        elif CRD.matches(live) and (others := await self._others_resources(name_of(live))):
            self._enforce([_in_use(live, others)], ignore)

    async def allow_install(self, bundle: Bundle, ignore: Collection[str]) -> list[Finding]:
        """Raise if the bundle has a CRD that was there before the test, as `olmkit test` does."""
        live = await tasks.gather(*(self._client.get(CRD, name_of(it.value)) for it in bundle.crds))
        foreign = [crd for crd in live if crd and not self._is_new(crd)]
        accepted = self._enforce([_crds_exist(foreign)] if foreign else [], ignore)
        self._originals = {uid_of(crd): crd for crd in foreign} | self._originals
        self._bundles.append(bundle)
        return accepted

    async def undo(self, ignore: Collection[str]) -> None:
        """Remove the operators, delete what was made and restore what was overwritten.

        A failure does not stop the rest; all are raised at the end.
        """
        subscribed = map(state.subscribed, await self._subscriptions())
        packages = dict.fromkeys([*(it.package for it in reversed(self._bundles)), *subscribed])
        errors: list[OlmkitError] = []

        async def attempt(job: Awaitable[None]) -> None:
            try:
                await job
            except OlmkitError as error:
                errors.append(error)

        for crd in filter(CRD.matches, self._made):
            await attempt(self._delete_resources(name_of(crd)))
        for package in packages:
            await attempt(self._remove_operator(package))
        for obj in reversed(self._made):
            await attempt(self._delete_made(obj, ignore))
        for original in self._originals.values():
            await attempt(self._restore(original))
        if errors:
            findings = [finding for error in errors for finding in error.findings]
            raise OlmkitError("; ".join(map(str, errors)), findings=findings)

    async def _subscriptions(self) -> list[Object]:
        with suppress(ForbiddenError):
            return await self._client.list(SUBSCRIPTION, self._namespace)
        return []

    async def _remove_operator(self, package: str) -> None:
        where = self._client, package, self._namespace
        crds = (await survey(*where, delete_crds=True, delete_groups=True)).crds
        shipped = (crd.value for it in self._bundles if it.package == package for crd in it.crds)
        names = set(map(name_of, (*crds, *shipped)))
        try:
            await tasks.gather(*map(self._delete_resources, names))
        finally:
            used = await tasks.gather(*(self._resources(name_of(crd)) for crd in crds))
            all_go = all(map(self._is_new, crds)) and not any(used)
            await cleanup(*where, deadline=Deadline(self._cluster.timeout), delete_crds=all_go)
            self._made += [] if all_go else filter(self._is_new, crds)

    async def _delete_resources(self, crd: str) -> None:
        """The test's resources go while their operator still runs, so that it can finalize them."""
        resources = await self._resources(crd)
        own = [obj for obj in resources if not self._is_foreign(obj, resources)]
        for obj in own if self._cluster.simulated else ():  # there, no operator ever runs
            if dig(obj, "metadata", "finalizers"):
                address = await self._client.kind_of(obj), name_of(obj), namespace_of(obj)
                with suppress(NotFoundError):
                    await self._client.patch(*address, patch={"metadata": {"finalizers": None}})
        await self._delete(own)

    async def _delete_made(self, obj: Object, ignore: Collection[str]) -> None:
        if CRD.matches(obj) and (others := await self._others_resources(name_of(obj))):
            self._enforce([_in_use(obj, others)], ignore)
        with suppress(NotFoundError):  # its CRD has gone, and taken it along
            await self._delete([obj])
        if CRD.matches(obj):
            self._client.forget(name_of(obj).partition(".")[2])

    async def _delete(self, objects: list[Object]) -> None:
        scope, deadline = Scope(self._namespace), Deadline(self._cluster.timeout)
        with events.task("Delete the test's objects") as task:
            await deletion.delete_and_wait(self._client, objects, scope, deadline, task)

    async def _restore(self, original: Object) -> None:
        stale = ("resourceVersion", "uid")
        metadata = {key: value for key, value in original["metadata"].items() if key not in stale}
        try:
            await self._client.put(original | {"metadata": metadata})
        except OlmkitError as error:
            raise OlmkitError(f"cannot restore {ref(original)}: {error}") from None

    async def _resources(self, crd: str) -> list[Object]:
        served = served_kinds(await self._client.get(CRD, crd) or {})
        return await self._client.list(served[0], metadata_only=True) if served else []

    async def _others_resources(self, crd: str) -> list[Object]:
        resources = await self._resources(crd)
        return [obj for obj in resources if self._is_foreign(obj, resources)]

    def _is_foreign(self, resource: Object, siblings: Iterable[Object]) -> bool:
        """On the plugin's own sandbox, only what the test overwrote can be anybody else's."""
        if self._cluster.throwaway:
            return uid_of(resource) in self._originals
        own = {uid_of(obj) for obj in siblings if self._owns(obj)}
        return uid_of(resource) not in own and not is_dependent(resource, own)

    def _owns(self, obj: Object) -> bool:
        """Whether the test created it, or OLM did for the test's operator."""
        if CRD.matches(obj) and self._is_new(obj):
            shipped = (name_of(crd.value) for bundle in self._bundles for crd in bundle.crds)
            if name_of(obj) in shipped:
                return True
        homes = {self._namespace, *(name_of(it) for it in self._made if NAMESPACE.matches(it))}
        home = name_of(obj) if NAMESPACE.matches(obj) else namespace_of(obj)
        made = set(map(uid_of, self._made))
        is_for_our_operator = labels_of(obj).get(keys.OWNER_NAMESPACE) == self._namespace
        return (
            home in homes or uid_of(obj) in made or is_dependent(obj, made) or is_for_our_operator
        )

    def _is_new(self, crd: Object) -> bool:
        return self._earlier_crds is not None and name_of(crd) not in self._earlier_crds

    def _enforce(self, refusals: list[Finding], ignore: Collection[str]) -> list[Finding]:
        return [] if self._cluster.throwaway else preflight.enforce(refusals, ignore)


def _not_the_tests(id_: FindingId, action: str, live: Object) -> Finding:
    message = f"the test would {action} {ref(live)}, which it did not create"
    return Finding(id_, "error", message, ref(live), fix="Use an object of the test's own.")


def _crds_exist(crds: list[Object]) -> Finding:
    delete = command("kubectl", "delete", "crd", *map(name_of, crds))
    return Finding(
        "crd-already-exists",
        "error",
        f"the cluster already has {', '.join(map(name_of, crds))}, which this test would overwrite",
        object=ref(crds[0]),
        fix=["Use another cluster, or a sandbox. If its resources can all be lost:", delete],
    )


def _in_use(crd: Object, resources: list[Object]) -> Finding:
    return Finding(
        "test-crd-in-use",
        "error",
        f"CRD {name_of(crd)} stays, because it has resources that the test did not create",
        object=ref(crd),
        evidence=sorted(map(ref, resources))[:_SHOWN],
        fix="Save and delete those resources, and then the CRD.",
    )
