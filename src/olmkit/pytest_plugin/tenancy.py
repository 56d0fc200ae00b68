"""A test's stay on the cluster: what it does there, and undoing that for the next test."""

import secrets
from collections.abc import Callable
from contextlib import suppress

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api.crd_upgrade import served_kinds
from olmkit.bundle.model import Bundle
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline, wait
from olmkit.errors import InputError
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, NotFoundError
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, Object, dig, name_of, namespace_of
from olmkit.operators.cleanup import cleanup
from olmkit.operators.groups import InstallMode
from olmkit.operators.outcome import Outcome
from olmkit.operators.run import run_bundle, upgrade_bundle

Target = Object | str
_Address = tuple[Kind, str, str | None]


class Tenancy:
    def __init__(self, client: Client, timeout: float, *, simulated: bool) -> None:
        self.namespace = f"olmkit-{secrets.token_hex(4)}"
        self._client = client
        self._timeout = timeout
        self._simulated = simulated
        self._bundles: list[Bundle] = []
        self._made_elsewhere: list[Object] = []

    async def begin(self) -> None:
        await self._client.create(kinds.NAMESPACE.new(self.namespace))
        await self.wait("ServiceAccount/default", None, None)  # pods are refused without it

    async def end(self) -> None:
        """On a real cluster CRDs stay, since they may hold other people's resources."""
        try:
            if self._simulated:
                await self._drop_finalizers()
            for package in dict.fromkeys(bundle.package for bundle in reversed(self._bundles)):
                await cleanup(
                    self._client,
                    package,
                    self.namespace,
                    deadline=Deadline(self._timeout),
                    delete_crds=self._simulated,
                )
            for obj in reversed(self._made_elsewhere):
                with suppress(NotFoundError):  # its CRD has gone, and taken it along
                    await self.delete(obj, wait_for_it=not kinds.NAMESPACE.matches(obj))
        finally:
            await self._client.delete(kinds.NAMESPACE, self.namespace)

    async def apply(self, obj: Object) -> Object:
        kind, name, namespace = await self._client.once_served(lambda: self._address(obj))
        is_new = namespace != self.namespace and not await self._client.get(kind, name, namespace)
        placed = obj | {"metadata": obj["metadata"] | {"namespace": namespace}}
        applied = await self._client.once_served(lambda: self._client.apply(placed))
        if is_new:
            self._made_elsewhere.append(applied)
        return applied

    async def get(self, target: Target) -> Object | None:
        return await self._client.get(*await self._address(target))

    async def wait(
        self, target: Target, until: Callable[[Object], object] | None, timeout: float | None
    ) -> Object:
        def lacking(obj: Object | None) -> str | None:
            if obj is None:
                return "does not exist"
            if until is None:
                return readiness.pending(obj)
            with suppress(LookupError):
                if until(obj):
                    return None
            return f"does not meet the condition; its status is {obj.get('status')}"

        return await self._watch(await self._address(target), lacking, timeout) or {}

    async def delete(self, target: Target, *, wait_for_it: bool = True) -> None:
        def lacking(obj: Object | None) -> str | None:
            finalizers = ", ".join(dig(obj, "metadata", "finalizers", default=())) or "none"
            return f"still exists; its finalizers: {finalizers}" if obj else None

        address = await self._address(target)
        if await self._client.delete(*address) and wait_for_it:
            await self._watch(address, lacking, None)

    async def install(self, bundle: Bundle, install_mode: str | None) -> Outcome:
        # Operators in their own namespaces can share a cluster with other workers' copies.
        own = "OwnNamespace" if "OwnNamespace" in csvs.supported_modes(bundle.csv) else None
        mode = InstallMode.parse(text) if (text := install_mode or own) else None
        self._bundles.append(bundle)
        deadline = Deadline(self._timeout)
        return await run_bundle(self._client, bundle, self.namespace, deadline=deadline, mode=mode)

    async def upgrade(self, bundle: Bundle) -> Outcome:
        self._bundles.append(bundle)
        deadline = Deadline(self._timeout)
        return await upgrade_bundle(self._client, bundle, self.namespace, deadline=deadline)

    async def _watch(
        self,
        address: _Address,
        lacking: Callable[[Object | None], str | None],
        timeout: float | None,
    ) -> Object | None:
        kind, name, namespace = address
        seen: Object | None = None

        def pending() -> str | None:
            nonlocal seen
            seen = view.get(kind, name, namespace or "")
            return (lack := lacking(seen)) and f"{kind.name} {name} {lack}"

        deadline = Deadline(self._timeout if timeout is None else timeout)
        async with watching(self._client, Selection.named(*address)) as view:
            await wait(self._client, view, pending, scope=Scope(self.namespace), deadline=deadline)
        return seen

    async def _address(self, target: Target) -> _Address:
        if isinstance(target, str):
            kind_name, _, name = target.partition("/")
            kind, namespace = await self._kind_named(kind_name), ""
        else:
            kind = await self._client.kind_of(target)
            name, namespace = name_of(target), namespace_of(target)
        if not name:
            raise InputError(f"expected Kind/name or an object with a name, not {target!r}")
        return kind, name, (namespace or self.namespace) if kind.namespaced else None

    async def _kind_named(self, name: str) -> Kind:
        """A kind that olmkit knows, else the only one of that name in a preferred version."""
        found = [kind for kind in (*kinds.BUILT_IN, *olm.CUSTOM_KINDS) if kind.name == name]
        if not found:
            groups = (await self._client.request("GET", "/apis"))["groups"]
            versions = ["v1", *(group["preferredVersion"]["groupVersion"] for group in groups)]
            listings = await tasks.gather(*map(self._served, versions))
            found = [kind for listing in listings for kind in listing if kind.name == name]
        if len(found) != 1:
            where = " and ".join(kind.api_version for kind in found) or "no group"
            raise InputError(f"the kind {name} is in {where}; pass an object with an apiVersion")
        return found[0]

    async def _served(self, api_version: str) -> list[Kind]:
        with suppress(ApiError):  # one dead aggregated API must not hide the other kinds
            return await self._client.using(patience=0).discover(api_version)
        return []

    async def _drop_finalizers(self) -> None:
        """In a sandbox, no operator is left to run the finalizers of its resources."""
        release: Object = {"metadata": {"finalizers": None}}
        for crd in {name_of(crd.value) for bundle in self._bundles for crd in bundle.crds}:
            live = await self._client.get(kinds.CRD, crd)
            for kind in served_kinds(live)[:1] if live else ():
                for obj in await self._client.list(kind, metadata_only=True):
                    if dig(obj, "metadata", "finalizers"):
                        await self._client.patch(
                            kind, name_of(obj), namespace_of(obj), patch=release
                        )
