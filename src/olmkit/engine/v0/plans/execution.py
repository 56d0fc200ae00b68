"""Running the unfinished steps of an InstallPlan once, in order, and writing their objects."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby

import msgspec

from olmkit.api import csv as csvs
from olmkit.api import installplan, keys
from olmkit.api import kinds as olm
from olmkit.api.crd import compatibility
from olmkit.engine.runtime.writer import Writer, refuse_other_uid, satisfies
from olmkit.engine.v0 import meta
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.csvs import permissions
from olmkit.engine.v0.groups import rules
from olmkit.engine.v0.plans import steps
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.kube.errors import ApiError, ConflictError, NotServedError
from olmkit.objects import (
    Kind,
    Object,
    annotations_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owner_reference,
    owners_of,
    uid_of,
)

_CRDS_AT_ONCE = 4
_ROLES = (kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING, kinds.ROLE, kinds.ROLE_BINDING)
RBAC_KINDS = (*_ROLES, kinds.SERVICE_ACCOUNT)
_TYPED = {kind.name: kind for kind in (*kinds.BUILT_IN, olm.CSV) if kind.name in olm.TYPED}
_TYPED[olm.SUBSCRIPTION.name] = olm.SUBSCRIPTION  # OLM itself adds these steps, for dependencies
_NOUNS = {olm.CSV: "csv", kinds.SERVICE_ACCOUNT: "service account"}


class Execution:
    def __init__(self, engine: Engine, writer: Writer, plan: Object) -> None:
        self._engine = engine
        self._writer = writer
        self._plan = plan
        self._namespace = namespace_of(plan)
        self._manifests: dict[str, list[Object]] = {}

    async def apply(self, progress: list[Object]) -> None:
        """Update each step's status in place, up to the first failure."""
        unfinished = [step for step in progress if step["status"] not in installplan.STEP_DONE]
        await self._fetch({s["resolving"] for s in unfinished if s["status"] != "WaitingForApi"})
        for are_crds, run in groupby(unfinished, lambda s: s["resource"]["kind"] == kinds.CRD.name):
            if are_crds:
                await self._apply_together(list(run))
                continue
            for step in run:
                await self._apply(step)
                if step["status"] not in installplan.STEP_DONE:
                    return

    async def _fetch(self, names: set[str]) -> None:
        for lookup in map(steps.Lookup.of, installplan.bundle_lookups(self._plan)):
            if lookup.name in names:
                found = await self._engine.catalogs.objects(lookup)
                self._manifests[lookup.name] = steps.manifests(lookup, found, self._namespace)

    async def _apply_together(self, batch: list[Object]) -> None:
        """The failure reported is the first in the plan's order, not the first to happen."""
        slots = asyncio.Semaphore(_CRDS_AT_ONCE)

        async def apply(step: Object) -> None:
            async with slots:
                await self._apply(step)

        for outcome in await asyncio.gather(*map(apply, batch), return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def _apply(self, step: Object) -> None:
        was_absent = step["status"] == "NotPresent"
        if step["status"] != "WaitingForApi":
            try:
                step["status"] = await self._write(step)
            except NotServedError:
                raise _not_served(step["resource"]) from None
        if was_absent and step["status"] == "Present":  # by a pass that was cut short
            is_crd = step["resource"]["kind"] == kinds.CRD.name
            step["status"] = "WaitingForApi" if is_crd else "Created"
        if step["status"] == "WaitingForApi":
            step["status"] = await self._established(step["resource"]["name"])

    async def _write(self, step: Object) -> str:
        *earlier, manifest = self._manifests_of(step)
        csv = self._engine.cache.get(olm.CSV, step["resolving"], self._namespace) or {}
        if manifest["kind"] == kinds.CRD.name:
            return await _write_crd(self._engine, manifest, csv)
        if manifest["kind"] not in {*_TYPED, *olm.SUPPORTED}:
            step["status"] = "UnsupportedResource"
            raise OlmkitError("the InstallPlan contains invalid data")
        planned = self._manifests.get(step["resolving"], [csv])[0]
        generated = manifest in permissions.generated(planned)
        for other in earlier:  # as upstream, only their annotations survive
            annotations = annotations_of(other) | annotations_of(manifest)
            manifest = manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}
        return await self._write_object(manifest, csv, generated=generated)

    async def _write_object(self, manifest: Object, csv: Object, *, generated: bool) -> str:
        """Create or update the object, on behalf of `csv`. Returns the step's status.

        As upstream does, it sends the manifest uncleaned, and tries to create even an object that
        exists. So the API server refuses here whatever it would refuse there.
        """
        engine, namespace, name = self._engine, self._namespace, name_of(manifest)
        kind = _TYPED.get(manifest["kind"]) or await engine.client.kind_of(manifest)
        live = engine.cache.get(kind, name, namespace)
        if live and is_terminating(live):
            return "NotPresent"
        if live and kind.group == olm.GROUP:
            return "Present"
        is_shared = generated or kind == kinds.SERVICE_ACCOUNT
        with _prefixed(f"error creating {_NOUNS.get(kind, kind.name.lower())} {name}"):
            metadata = self._metadata(kind, manifest, csv, live, generated=generated)
            obj = manifest | kind.new(name, namespace, metadata=metadata)
            if live and satisfies(live, obj) and (is_shared or set(live) <= {*obj, "status"}):
                return "Present"
            with suppress(ConflictError):
                await self._writer.create(obj)
                return "Created"
            await (self._writer.overwrite if is_shared else self._writer.replace)(obj)
        return "Present"

    def _metadata(
        self, kind: Kind, manifest: Object, csv: Object, live: Object | None, *, generated: bool
    ) -> Object:
        """The manifest's metadata, with what OLM adds to it."""
        labels, annotations = labels_of(manifest) | meta.MANAGED, annotations_of(manifest)
        metadata = _given_metadata(manifest) | {"labels": labels, "annotations": annotations}
        if kind == olm.CSV:
            membership = rules.member_annotations(self._engine.group(self._namespace) or {})
            finalizers = dict.fromkeys([*metadata.get("finalizers", ()), keys.CSV_FINALIZER])
            return metadata | {"annotations": annotations | membership, "finalizers": [*finalizers]}
        if kind == olm.SUBSCRIPTION:
            return metadata | {"annotations": {keys.GENERATED_BY: name_of(self._plan)}}
        owners = [self._owner(it) if kind.namespaced else it for it in owners_of(manifest)]
        if csv and (generated or kind not in RBAC_KINDS):
            metadata |= _ownership(kind, csv, live, labels)
            added = owners_of({"metadata": metadata}) if kind.namespaced else []
            uids = {owner["uid"] for owner in added}
            owners = [*added, *(owner for owner in owners if owner.get("uid") not in uids)]
        return metadata | ({"ownerReferences": owners} if owners else {})

    def _owner(self, reference: Object) -> Object:
        """An owner that a manifest names. OLM looks up the uid of a CSV, and of nothing else."""
        if reference.get("kind") != olm.CSV.name:
            return reference
        name = reference.get("name", "")
        if owner := self._engine.cache.get(olm.CSV, name, self._namespace):
            return reference | {"uid": uid_of(owner)}
        raise OlmkitError(f'error generating ownerrefs: {olm.CSV.resource} "{name}" not found')

    def _manifests_of(self, step: Object) -> list[Object]:
        """A step has two manifests if the bundle holds an account that the CSV generates too."""
        resource = step["resource"]
        inline = msgspec.json.decode(resource["manifest"])
        if keys.ENGINE not in inline:
            return [inline]
        wanted = resource["kind"], resource["name"]
        found = [obj for obj in self._manifests[step["resolving"]] if steps.identity(obj) == wanted]
        if not found:
            raise OlmkitError(f"bundle {step['resolving']} no longer holds {' '.join(wanted)}")
        return found

    async def _established(self, name: str) -> str:
        cached = self._engine.cache.get(kinds.CRD, name)
        crd = cached or await self._engine.client.get(kinds.CRD, name)
        if crd is None:
            return "NotPresent"
        return "WaitingForApi" if readiness.pending(crd) else "Created"


def _not_served(resource: Object) -> OlmkitError:
    """Another operator may yet bring a missing API, but never a removed version of CRDs."""
    kind, api = resource["kind"], f"{resource['group']}/{resource['version']}"
    message = (
        f"api-server resource not found installing {kind} {resource['name']}: "
        f"GroupVersionKind {api}, Kind={kind} not found on the cluster. This API may have been "
        "deprecated and removed, see "
        "https://kubernetes.io/docs/reference/using-api/deprecation-guide/ for more information."
    )
    return OlmkitError(message) if kind == kinds.CRD.name else NotServedError(404, message)


def _given_metadata(manifest: Object) -> Object:
    """All that the bundle's author wrote, even if it is left over from a cluster."""
    return {
        key: value for key, value in manifest["metadata"].items() if value and key != "namespace"
    }


def _ownership(kind: Kind, csv: Object, live: Object | None, labels: dict[str, str]) -> Object:
    if not kind.namespaced:
        return {"labels": labels | meta.labelled_for(csv)}
    owners = [owner_reference(csv)]
    if kind == kinds.SERVICE_ACCOUNT:  # the predecessor runs on it until it is replaced
        earlier = owners_of(live)
        owners += (owner for owner in earlier if owner["uid"] != owners[0]["uid"])
    return {"labels": labels | keys.components_of(csv), "ownerReferences": owners}


async def _write_crd(engine: Engine, manifest: Object, csv: Object) -> str:
    """Create the CRD, or replace it if that is safe. Returns the step's status."""
    name = name_of(manifest)
    await engine.client.kind_of(manifest)
    # Upstream always tries to create it. For a CRD that exists, only this field makes that fail.
    if engine.cache.get(kinds.CRD, name) is None or "resourceVersion" in _given_metadata(manifest):
        with suppress(ConflictError):
            await engine.writer.create(_labelled_crd(engine, manifest, csv, {}))
            return "WaitingForApi"
    live = await engine.client.get(kinds.CRD, name)
    if live is None or is_terminating(live):
        return "NotPresent"
    await _check_upgrade(engine, live, manifest)
    replacement = _labelled_crd(engine, manifest, csv, live)
    replacement["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
    with _prefixed(f'error updating CRD "{name}"'):
        refuse_other_uid(live, replacement)
        await engine.writer.update(replacement)
    return "Present"


def _labelled_crd(engine: Engine, manifest: Object, csv: Object, live: Object) -> Object:
    """The manifest, with the labels and annotations of each CSV that shares the CRD."""
    others = {
        key: value
        for key, value in annotations_of(live).items()
        if key.startswith(keys.INSTALLED_ALONGSIDE_PREFIX) and engine.csv(value.partition("/")[::2])
    }
    owned = any(crd["name"] == name_of(manifest) for crd in csvs.crds(csv, "owned"))
    components = keys.components_of(live) | (keys.components_of(csv) if owned else {})
    metadata = _given_metadata(manifest) | {
        "labels": labels_of(manifest) | components | meta.MANAGED,
        "annotations": annotations_of(manifest) | others | meta.alongside(csv),
    }
    return manifest | {"metadata": metadata}


async def _check_upgrade(engine: Engine, live: Object, new: Object) -> None:
    client = engine.client.using(retry_timeout=5)
    with _prefixed(f'error validating existing CRs against new CRD\'s schema for "{name_of(new)}"'):
        listed = {kind: await client.list(kind) for kind in compatibility.kinds_to_check(live, new)}
    for objection in compatibility.objections(live, new, listed):
        if objection.blocking:
            raise OlmkitError(objection.message)


@contextmanager
def _prefixed(context: str) -> Iterator[None]:
    """Prefix an API error's message with what was being done, and keep its type."""
    try:
        yield
    except ApiError as error:
        error.args = (f"{context}: {error}",)
        raise
