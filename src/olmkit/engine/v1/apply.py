"""Writing a ClusterExtension's objects as Helm does for upstream, with Helm's messages."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from olmkit import http, tasks
from olmkit.api import v1
from olmkit.api.crd import upgrade_safety
from olmkit.engine.runtime.writer import refuse_other_uid, satisfies
from olmkit.engine.v1 import certificates, releases
from olmkit.engine.v1.merge import merged
from olmkit.engine.v1.releases import Bundle, Release
from olmkit.engine.v1.state import Engine, Memory
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.errors import ApiError, ConflictError, NotFoundError, NotServedError
from olmkit.kube.watch import Selection
from olmkit.objects import (
    Kind,
    Object,
    Ref,
    annotations_of,
    dig,
    group_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owner_reference,
    owners_of,
    ref,
    uid_of,
)

_LONGEST_NAME = 53
_RACE_SECONDS = 5
_DRY_RUN = "failed to get release state using server-side dry-run: "
_POST_RENDER = (
    f"{_DRY_RUN}error while running post render on files: "
    "postrenderer[0] (*client.ownerPostRenderer) failed: "
)
_OWNED = {v1.OWNER_KIND: v1.CLUSTER_EXTENSION.name}
_SET_BY_SERVER = ("creationTimestamp", "generation", "managedFields", "selfLink")
# A pod needs the other objects, and a webhook would be asked about them before its pod runs.
_STAGES = {"Deployment": 1, kinds.MUTATING_WEBHOOKS.name: 2, kinds.VALIDATING_WEBHOOKS.name: 2}


def manifests(rendered: Iterable[Object], extension: Object) -> list[Object]:
    """The objects as they are applied: marked as the extension's, and one for each name.

    Helm patches an object that is rendered twice with each manifest in turn, so it gets both.
    """
    found: dict[str, Object] = {}
    for obj in rendered:
        marked = _marked(obj, extension)
        twin = found.get(ref(marked))
        found[ref(marked)] = merged(twin, marked) if twin else marked
    return list(found.values())


def _marked(obj: Object, extension: Object) -> Object:
    given = dig(obj, "metadata", default={})
    metadata = {key: it for key, it in given.items() if it and key not in _SET_BY_SERVER}
    if obj["kind"] in v1.CLUSTER_SCOPED:
        metadata.pop("namespace", None)
    labels, annotations = v1.helm_marks(name_of(extension), v1.install_namespace(extension))
    if v1.is_kept(obj):
        annotations["operator-sdk/primary-resource"] = f"/{name_of(extension)}"
        annotations["operator-sdk/primary-resource-type"] = f"{extension['kind']}.{v1.GROUP}"
    else:
        owner = owner_reference(extension, controller=True) | {"blockOwnerDeletion": True}
        metadata["ownerReferences"] = [*owners_of(obj), owner]
    metadata["labels"] = labels_of(obj) | v1.owned_by(name_of(extension)) | labels
    metadata["annotations"] = annotations_of(obj) | annotations
    # Kubernetes fills in the rules of an aggregated role, and would undo every repair of them.
    unwanted = ("status", "rules") if obj.get("aggregationRule") else ("status",)
    return {key: it for key, it in obj.items() if key not in unwanted} | {"metadata": metadata}


@dataclass(frozen=True)
class Applier:
    """A failure raises OlmkitError with upstream's message, and is never rolled back."""

    engine: Engine
    extension: Object
    memory: Memory

    async def apply(self, bundle: Bundle, objects: list[Object]) -> None:
        """Install or upgrade to these `manifests`, or repair them if they are installed."""
        last = self.memory.release
        if last and not last.failed and last.objects == objects:
            await self.repair()
            await self._record(Release(bundle, objects))
            return
        previous = {ref(obj): obj for obj in last.objects} if last else {}
        await self._check(objects, previous)
        try:
            await self._write_all(objects, previous, repairing=False)
        except OlmkitError:
            kept = last if last and last.bundle else Release(None, objects)
            if kept is not last:  # no later release would know the objects of an earlier attempt
                await self._prune(previous, objects)
            await self._record(Release(kept.bundle, kept.objects, failed=True))
            raise
        await self._prune(previous, objects)
        await self._record(Release(bundle, objects))

    async def repair(self) -> None:
        """Bring back what was deleted or edited since the last release."""
        if release := self.memory.release:
            await self._write_all(release.objects, {}, repairing=True)

    async def _record(self, release: Release) -> None:
        if release != self.memory.release:
            await releases.save(self.engine.client, self.extension, release)
        self.memory.release = release

    async def _check(self, objects: list[Object], previous: dict[Ref, Object]) -> None:
        """Refuse before anything is written."""
        name = name_of(self.extension)
        if len(name) > _LONGEST_NAME:
            raise OlmkitError(
                f'{_DRY_RUN}release name "{name}": invalid release name, '
                f"the length must not be longer than {_LONGEST_NAME}"
            )
        objects = [obj for obj in objects if not _is_for_cert_manager(obj)]
        try:
            await self._watch(objects)
        except _UnknownKindError as error:
            raise OlmkitError(f"{_POST_RENDER}{error}") from None
        checks_crds = v1.checks_crds(self.extension)
        read = [it for it in objects if ref(it) not in previous or kinds.CRD.matches(it)]
        pairs = zip(read, await tasks.gather(*map(self._get, read)), strict=True)
        existing = [(obj, live) for obj, live in pairs if live]
        for obj, live in existing:
            if ref(obj) not in previous and (problem := self._foreign(live)):
                raise OlmkitError(_DRY_RUN + problem)
        crds = [(obj, live) for obj, live in existing if checks_crds and kinds.CRD.matches(obj)]
        unsafe = ((obj, upgrade_safety.problems(live, obj)) for obj, live in crds)
        if messages := [upgrade_safety.message(obj, found) for obj, found in unsafe if found]:
            raise OlmkitError("\n".join(messages))

    def _foreign(self, live: Object) -> str:
        """Why Helm does not adopt an existing object. It is empty if Helm does."""
        marks = v1.helm_marks(name_of(self.extension), v1.install_namespace(self.extension))
        given = labels_of(live), annotations_of(live)
        faults = [
            f'{field} validation error: key "{key}" must equal "{value}": '
            f'current value is "{found[key]}"'
            if key in found
            else f'{field} validation error: missing key "{key}": must be set to "{value}"'
            for field, wanted, found in zip(("label", "annotation"), marks, given, strict=True)
            for key, value in wanted.items()
            if found.get(key) != value
        ]
        kind, name, namespace = live["kind"], name_of(live), namespace_of(live)
        if not faults:
            return ""
        if self.memory.release is None:
            return (
                f"{kind} '{name}' already exists in namespace '{namespace}' "
                "and cannot be managed by operator-controller"
            )
        return (
            f'Unable to continue with update: {kind} "{name}" in namespace "{namespace}" exists '
            "and cannot be imported into the current release: invalid ownership metadata; "
            + "; ".join(faults)
        )

    async def _write_all(
        self, objects: list[Object], previous: dict[Ref, Object], *, repairing: bool
    ) -> None:
        objects = sorted(await self._with_certificates(objects), key=_stage)
        await self._watch(objects)
        for _, stage in groupby(objects, key=_stage):
            writes = (self._write(obj, previous.get(ref(obj)), repairing) for obj in stage)
            if failures := list(filter(None, await tasks.gather(*writes))):
                raise OlmkitError(failures[0])

    async def _with_certificates(self, objects: list[Object]) -> list[Object]:
        """The objects, with a Secret in place of each Certificate, and with its authority."""
        result = {ref(obj): obj for obj in objects if not _is_for_cert_manager(obj)}
        secrets = {}
        for certificate in filter(v1.CERTIFICATE.matches, objects):
            name, namespace = certificate["spec"]["secretName"], namespace_of(certificate)
            live = await self.engine.client.get(kinds.SECRET, name, namespace)
            secret = certificates.secret_for(certificate, live)
            if bundled := result.get(ref(secret)):
                secret = merged(bundled, secret)
            elif live is None or v1.owner(live) == name_of(self.extension):
                secret = _marked(secret, self.extension)  # another's is filled, but never deleted
            result[ref(secret)] = secrets[f"{namespace}/{name_of(certificate)}"] = secret
        return certificates.injected(result.values(), secrets)

    async def _watch(self, objects: Sequence[Object]) -> None:
        """Watch the objects' kinds, so that a deletion or an edit is noticed."""
        samples = {(obj.get("apiVersion"), obj["kind"]): obj for obj in objects}
        served = await tasks.gather(*map(self._kind_of, samples.values()))
        await self.engine.manager.watch(
            [Selection(kind, labels=_OWNED, metadata_only=True) for kind in served]
        )

    async def _write(self, wanted: Object, previous: Object | None, repairing: bool) -> str:
        """Create or update one object. It returns why the API server refuses, if it does."""
        kind, name = await self._kind_of(wanted), name_of(wanted)
        seen = self.engine.cache.get(kind, name, namespace_of(wanted))
        is_as_left = seen and self.memory.settled.get(ref(wanted)) == (wanted, _revision(seen))
        if is_as_left and satisfies(dig(seen, "metadata"), wanted["metadata"]):
            return ""
        backoff = http.Backoff(_RACE_SECONDS)
        while True:
            live = await self._get(wanted)
            if live and await self._is_being_orphaned(live):
                return ""
            try:
                written = await self._put(wanted, live, previous)
                break
            except NotServedError:  # its CRD was deleted since the kind was looked up
                self.engine.client.forget(kind.group)
                return _POST_RENDER + str(_UnknownKindError(wanted))
            except OlmkitError as error:
                if not (_is_race(error, wanted, live) and await backoff.pause()):
                    return _failure(wanted, live, repairing) + str(error)
        self.memory.settled[ref(wanted)] = wanted, _revision(written)
        if v1.owner(written):
            self.engine.cache.assume(
                {key: written[key] for key in ("apiVersion", "kind", "metadata")}
            )
        return ""

    async def _is_being_orphaned(self, live: Object) -> bool:
        """The cache may not show yet that the extension was deleted with `--cascade=orphan`.

        Restoring the owner reference then would have the object deleted after all.
        """
        uid = uid_of(self.extension)
        if any(owner["uid"] == uid for owner in owners_of(live)):
            return False
        found = await self.engine.client.get(v1.CLUSTER_EXTENSION, name_of(self.extension))
        return found is None or is_terminating(found)

    async def _put(self, wanted: Object, live: Object | None, previous: Object | None) -> Object:
        if live is None:
            metadata = wanted["metadata"] | {"resourceVersion": None}
            return await self.engine.client.create(wanted | {"metadata": metadata})
        refuse_other_uid(live, wanted)
        changed = merged(live, wanted, previous)
        changed["metadata"].setdefault("resourceVersion", live["metadata"]["resourceVersion"])
        return live if changed == live else await self.engine.client.update(changed)

    async def _prune(self, previous: dict[Ref, Object], objects: list[Object]) -> None:
        """Delete what only the last release had. As in Helm, a refusal does not fail an upgrade."""

        async def delete(obj: Object) -> None:
            self.memory.settled.pop(ref(obj), None)
            with suppress(ApiError, _UnknownKindError):
                live = await self._get(obj)
                if live and not v1.is_kept(live) and not self._foreign(live):
                    address = await self.engine.client.address_of(live)
                    await self.engine.client.delete(*address, uid=uid_of(live))

        dropped = (previous[name] for name in previous.keys() - set(map(ref, objects)))
        await tasks.gather(*(delete(obj) for obj in dropped if not _is_for_cert_manager(obj)))

    async def _get(self, obj: Object) -> Object | None:
        return await self.engine.client.get(
            await self._kind_of(obj), name_of(obj), namespace_of(obj)
        )

    async def _kind_of(self, obj: Object) -> Kind:
        try:
            return await self.engine.client.kind_of(obj)
        except NotServedError:
            raise _UnknownKindError(obj) from None


class _UnknownKindError(OlmkitError):
    """The cluster does not serve an object's kind."""

    def __init__(self, obj: Object) -> None:
        super().__init__(
            f'resource mapping not found for name: "{name_of(obj)}" '
            f'namespace: "{namespace_of(obj)}" from "": no matches for kind "{obj["kind"]}" '
            f'in version "{obj.get("apiVersion") or ""}"\nensure CRDs are installed first'
        )


def _failure(wanted: Object, live: Object | None, repairing: bool) -> str:
    if repairing:
        return "patch error: " if live else "create error: "
    if live:
        return f'cannot patch "{name_of(wanted)}" with kind {wanted["kind"]}: '
    return "failed to create resource: "


def _is_for_cert_manager(obj: Object) -> bool:
    return group_of(str(obj.get("apiVersion"))) == v1.CERTIFICATE.group


def _is_race(error: OlmkitError, wanted: Object, live: Object | None) -> bool:
    """A manifest that was exported with its `resourceVersion` conflicts on every update."""
    if live is None:
        return isinstance(error, ConflictError)
    is_exported = "resourceVersion" in wanted["metadata"]
    return isinstance(error, ConflictError | NotFoundError) and not is_exported


def _revision(live: Object) -> object:
    """What changes with an object's content. A generation does not change with its status."""
    metadata = live["metadata"]
    return metadata["uid"], metadata.get("generation") or metadata["resourceVersion"]


def _stage(obj: Object) -> int:
    return _STAGES.get(obj["kind"], 0)
