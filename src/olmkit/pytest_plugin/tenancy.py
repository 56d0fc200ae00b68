"""What a test does on the cluster, in a namespace of its own."""

import secrets
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

from olmkit import sandbox, tasks
from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api.crd.upgrade import schema_of
from olmkit.bundle.model import Bundle
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline, wait
from olmkit.errors import InputError
from olmkit.findings import by_severity
from olmkit.kube import kinds, readiness
from olmkit.kube.errors import ApiError, ForbiddenError
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, Object, dig, name_of, namespace_of
from olmkit.operators.outcome import Outcome
from olmkit.operators.preflight import enforce
from olmkit.operators.v0.groups import InstallMode
from olmkit.operators.v0.run import run_bundle, upgrade_bundle
from olmkit.operators.v0.state import uid_of
from olmkit.pytest_plugin.cluster import Cluster
from olmkit.pytest_plugin.ownership import Ownership

Target = Object | str
_Address = tuple[Kind, str, str | None]

_NO_RULE = "does not say whether it is ready; pass `until`, a function that tests the object"


class Tenancy:
    """Each `ignore` adds to the ids that the cluster's settings accept."""

    def __init__(self, cluster: Cluster) -> None:
        self.namespace = f"olmkit-{secrets.token_hex(4)}"
        self._client = cluster.client
        self._timeout = cluster.timeout
        self._simulated = cluster.simulated
        self._ownership = Ownership(cluster, self.namespace)
        self._ignore = set(cluster.ignore)
        self._ignore_for_operators = set(cluster.ignore)
        """With those of earlier installs, which hold for their upgrades and their removal."""

    async def begin(self) -> None:
        await self._ownership.begin()
        await self._client.create(kinds.NAMESPACE.new(self.namespace))
        # Pods are refused without this account.
        await self._watch((kinds.SERVICE_ACCOUNT, "default", self.namespace), _absence, None)

    async def end(self) -> None:
        try:
            await self._ownership.undo(self._ignore_for_operators)
        finally:
            await self._client.delete(kinds.NAMESPACE, self.namespace)

    async def apply(self, obj: Object, ignore: Collection[str]) -> Object:
        kind, name, namespace = await self._client.once_served(lambda: self._address(obj))
        live = (
            None if namespace == self.namespace else await self._client.get(kind, name, namespace)
        )
        if live:
            self._ownership.allow_overwrite(live, {*self._ignore, *ignore})
        placed = obj | {"metadata": obj["metadata"] | {"namespace": namespace}}
        applied = await self._client.once_served(lambda: self._client.apply(placed))
        if not live:
            self._ownership.record(applied)
        return applied

    async def get(self, target: Target) -> Object | None:
        return await self._client.get(*await self._address(target))

    async def wait(
        self, target: Target, until: Callable[[Object], object] | None, timeout: float | None
    ) -> Object:
        kind, name, _ = address = await self._address(target)
        may_report = until is None and await self._may_report_readiness(kind)

        def lacking(obj: Object | None) -> str | None:
            if obj is None:
                return _absence(obj)
            if until is None and readiness.has_rule(obj):
                return readiness.pending(obj)
            if until is None and may_report:
                return _NO_RULE
            if until is None:
                raise InputError(f"{kind.name} {name} {_NO_RULE}")
            with suppress(LookupError):
                if until(obj):
                    return None
            return f"does not meet the condition; its status is {obj.get('status')}"

        return await self._watch(address, lacking, timeout) or {}

    async def delete(self, target: Target, ignore: Collection[str]) -> None:
        def lacking(obj: Object | None) -> str | None:
            finalizers = ", ".join(dig(obj, "metadata", "finalizers", default=())) or "none"
            return f"still exists; its finalizers: {finalizers}" if obj else None

        address = await self._address(target)
        if live := await self._client.get(*address, metadata_only=True):
            await self._ownership.allow_deletion(live, {*self._ignore, *ignore})
            if await self._client.delete(*address, uid=uid_of(live)):
                await self._watch(address, lacking, None)

    async def install(
        self, bundle: Bundle, install_mode: str | None, ignore: Collection[str]
    ) -> Outcome:
        # An operator that watches its own namespace acts on nobody else's resources.
        own = "OwnNamespace" if "OwnNamespace" in csvs.supported_modes(bundle.csv) else None
        mode = InstallMode.parse(text) if (text := install_mode or own) else None
        return await self._deploy(partial(run_bundle, mode=mode), bundle, ignore)

    async def upgrade(self, bundle: Bundle, ignore: Collection[str]) -> Outcome:
        return await self._deploy(upgrade_bundle, bundle, ignore)

    async def _deploy(
        self, deploy: Callable[..., Awaitable[Outcome]], bundle: Bundle, ignore: Collection[str]
    ) -> Outcome:
        """A simulated pod starts without what a real one would wait for, so that is checked."""
        client, namespace = self._client, self.namespace
        ignore = self._ignore_for_operators = {*self._ignore_for_operators, *ignore}
        findings = await self._ownership.allow_install(bundle, ignore)
        if self._simulated:
            findings += enforce(await sandbox.missing_accounts(client, namespace, [bundle]), ignore)
        deadline = Deadline(self._timeout)
        outcome = await deploy(client, bundle, namespace, deadline=deadline, ignore=ignore)
        if self._simulated:
            findings += enforce(await sandbox.missing_inputs(client, namespace, [bundle]), ignore)
        return replace(outcome, findings=by_severity([*findings, *outcome.findings]))

    async def _may_report_readiness(self, kind: Kind) -> bool:
        """Whether it is a custom kind whose schema lets a controller write the usual fields."""
        try:
            crd = await self._client.get(kinds.CRD, kind.resource) if "." in kind.group else None
        except ForbiddenError:
            return True
        root = schema_of(crd or {}, kind.api_version.rpartition("/")[2])
        status = dig(root, "properties", "status", default=root)
        is_open = not root or status.get("x-kubernetes-preserve-unknown-fields")
        has_fields = {"conditions", "observedGeneration"} & set(status.get("properties") or ())
        return bool(crd and (is_open or has_fields))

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
            return await self._client.using(retry_timeout=0).discover(api_version)
        return []


def _absence(obj: Object | None) -> str | None:
    return None if obj else "does not exist"
