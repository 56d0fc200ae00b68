"""Taking a ClusterExtension to one bundle that has passed the preflight.

v1 has no approval, so only a pinned `version` keeps it from a bundle that has not been checked. An
extension that is to follow its catalog is therefore held: it is pinned until its last bundle runs,
with an annotation from which this run or the next restores its spec.
"""

from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from olmkit import events, tasks
from olmkit.api import keys, pins, v1
from olmkit.bundle.v1.installer import installer_rbac
from olmkit.diagnosis.v1.failures import failure_of
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.kube import kinds, prune
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    labels_of,
    owner_reference,
    owners_of,
    ref,
    timestamp,
)
from olmkit.operators.outcome import collecting
from olmkit.operators.v1 import state
from olmkit.operators.v1.checks import Checked
from olmkit.operators.v1.held import HELD, difference, intended_spec, merged, record_of
from olmkit.operators.v1.state import Operator
from olmkit.operators.v1.waiting import Waits
from olmkit.semver import Version

RETRIED = "olmkit.retried-at"
_NO_CRD_CHECK = {"install": {"preflight": {"crdUpgradeSafety": {"enforcement": "None"}}}}
_SELF_CERTIFIED = {"source": {"catalog": {"upgradeConstraintPolicy": "SelfCertified"}}}
INSTALLER_KINDS = (
    kinds.CLUSTER_ROLE_BINDING,
    kinds.CLUSTER_ROLE,
    kinds.ROLE_BINDING,
    kinds.ROLE,
    kinds.SERVICE_ACCOUNT,
)


@dataclass
class Transaction:
    """Moves one operator during one command."""

    client: Client
    operator: Operator
    """As it was last read."""
    deadline: Deadline
    ignore: Collection[str] = ()
    account: str | None = None
    """The user's own installer account, for a release that needs one."""
    warnings: list[Finding] = field(default_factory=list)
    config: Object | None = None
    """The extension's new `spec.config`. None keeps it, and an empty one removes it."""

    def __post_init__(self) -> None:
        if self.account and not self.operator.api.needs_account:
            events.note("--installer-account has no effect: this OLM v1 installs with its own")

    @property
    def waits(self) -> Waits:
        return Waits(self.client, self.operator, self.deadline)

    async def reach(
        self, name: str, version: Version, checked: Checked, source: Object, *, hold: bool
    ) -> Object:
        """Install the named bundle, and return the extension once the operator runs.

        `source` is the extension's `spec.source.catalog` for when the command has ended. With
        `hold` it is pinned to the version meanwhile. Either way, `release` must follow.
        """
        self.warnings += checked.warnings
        final = await self._prepare(checked)
        final["source"] = {"sourceType": "Catalog", "catalog": source}
        spec = merged(final, _NO_CRD_CHECK) if checked.overrides_crd_check else final
        if hold:
            spec = merged(spec, {"source": {"catalog": {"version": pin(version)}}})
        verb = "Upgrade to" if self.operator.bundle not in ("", name) else "Install"
        if is_downgrade := self.operator.is_newer_than(version):
            spec, verb = merged(spec, _SELF_CERTIFIED), "Roll back to"
        with events.task(f"{verb} {name}") as task:
            written = await self._write(spec, final, version)
            await self._give_crds_to_object_set(checked)
            applied = await self.waits.until_applied(written, name, version, checked, task)
            if is_downgrade:  # v1's own checks apply again, whether or not the pods start
                self.operator = await self.operator.again(self.client)
                await self.release()
            await self.waits.until_running(checked, task)
        if checked.bundle and self.operator.api.needs_account:
            current = set(map(ref, self._installer(checked)))
            outdated = await installer_objects(self.client, self.operator)
            await prune.delete(self.client, (it for it in outdated if ref(it) not in current))
        self.operator = await self.operator.again(self.client)
        return applied

    async def release(self) -> Object:
        """Restore the spec of an extension that is held, and return it once v1 has seen that."""
        operator = self.operator
        extension, version = operator.require_extension(), operator.version
        is_back = operator.rolled_back_from and not _way_back(operator, version)
        if not version or not (HELD in annotations_of(extension) or is_back):
            return extension
        final = intended_spec(extension)
        with events.task(f"Release ClusterExtension {operator.name}") as task:
            written = await self._write(final, final, version)
            return await self.waits.until_applied(
                written, operator.bundle, version, Checked(()), task
            )

    @asynccontextmanager
    async def reporting(self, *notices: Finding) -> AsyncIterator[None]:
        """Give a failure the warnings so far, and say if it leaves the extension held."""
        with collecting(*notices) as self.warnings:
            try:
                yield
            except OlmkitError as error:
                if error.findings:  # otherwise the cluster may be unreachable
                    extension = (await self.operator.again(self.client)).extension or {}
                    self.warnings += filter(None, [pins.unfinished(extension)])
                raise

    async def wanted(self, checked: Checked) -> tuple[Object, list[Object]]:
        """The extension's spec apart from the source, and the installer's objects. No write."""
        client, operator = self.client, self.operator
        spec = intended_spec(operator.extension or {}) | {"namespace": operator.namespace}
        if self.config is not None:
            spec.pop("config", None)
            spec |= {"config": self.config} if self.config else {}
        installer: list[Object] = []
        if operator.api.needs_account:
            own = f"{operator.name}-installer"
            account = self.account or dig(spec, "serviceAccount", "name", default=own)
            spec["serviceAccount"] = {"name": account}
            live = await client.get(kinds.SERVICE_ACCOUNT, account, operator.namespace)
            is_ours = operator.labels.items() <= labels_of(live).items() if live else account == own
            if not live and not (is_ours and checked.bundle):
                raise InputError(
                    f"this OLM v1 installs with an account, and namespace {operator.namespace} "
                    f"has no ServiceAccount {account}: name one with --installer-account"
                )
            installer = list(self._installer(checked)) if is_ours else []
        return spec, installer

    async def _prepare(self, checked: Checked) -> Object:
        """Write what the extension needs, and return its spec apart from the source."""
        client, operator = self.client, self.operator
        spec, installer = await self.wanted(checked)
        if not await client.get(kinds.NAMESPACE, operator.namespace, metadata_only=True):
            events.note(f"Creating namespace {operator.namespace}")
            await client.apply(kinds.NAMESPACE.new(operator.namespace))
        for obj in installer:  # a binding can be made only after its role
            await client.apply(obj)
        await prune.patch_metadata(client, ((it, self._adopting(it)) for it in checked.to_adopt))
        keep = {"annotations": {v1.RESOURCE_POLICY: "keep", pins.KEPT: "true"}}
        await prune.patch_metadata(client, ((it, keep) for it in checked.to_keep))
        return spec

    async def _give_crds_to_object_set(self, checked: Checked) -> None:
        """A ClusterObjectSet adopts nothing, so it is made the owner of the CRDs that were kept."""
        client, operator, kind = self.client, self.operator, v1.CLUSTER_OBJECT_SET
        if not checked.objects or kind not in await client.discover(kind.api_version):
            return
        left_by = keys.left_by_label(operator.package, operator.namespace)
        kept = await client.list(kinds.CRD, labels=left_by, metadata_only=True)
        needed, labels = set(map(ref, checked.objects)), v1.owned_by(operator.name)
        if crds := [it for it in kept if ref(it) in needed and not owners_of(it)]:
            await self.waits.until_observed()
            if latest := v1.latest_revision(await client.list(kind, labels=labels)):
                owners = [owner_reference(latest, controller=True)]
                marks = {"labels": labels, "ownerReferences": owners}
                await prune.patch_metadata(client, ((it, marks) for it in crds))

    def _installer(self, checked: Checked) -> Iterator[Object]:
        operator = self.operator
        if checked.bundle:
            # An edited bundle may need other rights under the same name.
            digest = state.digest(checked.objects)
            names = {"package": operator.name, "bundle": f"{operator.name}-{digest}"}
            for obj in installer_rbac(checked.objects, operator.namespace, **names):
                yield obj | {"metadata": obj["metadata"] | {"labels": operator.labels}}

    def _adopting(self, live: Object) -> Object:
        """The metadata with which v1 takes a kept object over, and a cleanup still finds it."""
        operator = self.operator
        labels, annotations = v1.helm_marks(operator.name, operator.namespace)
        left_by = {keys.left_by_label(operator.package, operator.namespace): ""}
        events.note(f"Adopting {ref(live)}, which an earlier cleanup kept")
        return {
            "labels": dict.fromkeys(keys.left_by(live)) | left_by | labels,
            "annotations": annotations,
        }

    async def _write(self, spec: Object, final: Object, version: Version) -> Object:
        """Give the extension `spec` for this version, with a record of how `final` differs."""
        operator, extension = self.operator, self.operator.extension
        annotations = record_of(spec, final)
        if not extension:
            metadata = {"labels": {keys.PACKAGE: operator.package}, "annotations": annotations}
            new = v1.CLUSTER_EXTENSION.new(operator.name, metadata=metadata, spec=spec)
            return await self.client.apply(new)
        annotations |= _before_pin(extension, final) | _way_back(operator, version)
        ours = HELD, pins.BEFORE_PIN, pins.ROLLED_BACK_FROM
        before = {key: it for key, it in annotations_of(extension).items() if key in ours}
        if failure_of(extension):  # any change makes v1 try again at once
            annotations[RETRIED] = timestamp()
        patch = {
            "metadata": {"annotations": difference(before, annotations)},
            "spec": difference(extension["spec"], spec),
        }
        if before == annotations and not patch["spec"]:
            return extension
        return await self.client.patch(v1.CLUSTER_EXTENSION, operator.name, patch=patch)


async def installer_objects(client: Client, operator: Operator) -> list[Object]:
    """The account that olmkit made for the operator's install, with its roles and bindings."""
    lists = await tasks.gather(
        *(
            client.list(kind, operator.namespace, labels=operator.labels, metadata_only=True)
            for kind in INSTALLER_KINDS
        )
    )
    return [obj for some in lists for obj in some]


def _before_pin(extension: Object, final: Object) -> dict[str, str]:
    """The annotation that remembers the extension's range for as long as a pin replaces that."""
    was, now = (
        dig(it, "source", "catalog", "version") or "" for it in (intended_spec(extension), final)
    )
    if not was or not pins.is_exact(now):
        return {}
    if pins.is_exact(was):
        return {key: it for key, it in annotations_of(extension).items() if key == pins.BEFORE_PIN}
    return {pins.BEFORE_PIN: pins.write_record(spec={"source": {"catalog": {"version": was}}})}


def _way_back(operator: Operator, target: Version | None) -> dict[str, str]:
    """The annotation that names the newest version that has run, while an older one is there."""
    newest = max(filter(None, [operator.version, operator.rolled_back_from]), default=None)
    is_behind = newest and any(it < newest for it in (target, operator.version) if it)
    return {pins.ROLLED_BACK_FROM: str(newest)} if is_behind else {}


def pin(version: Version) -> str:
    """The range that holds only this version. Ranges ignore build metadata."""
    return str(version).partition("+")[0]
