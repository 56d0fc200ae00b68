"""Running the unfinished steps of an InstallPlan once, in order."""

import asyncio
from itertools import groupby

import msgspec

from olmkit.api import installplan, keys
from olmkit.api import kinds as olm
from olmkit.engine.runtime.writer import Writer
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.csvs import permissions
from olmkit.engine.v0.plans import objects, steps
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.kube.errors import NotServedError
from olmkit.objects import Object, annotations_of, namespace_of

_CRDS_AT_ONCE = 4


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
            return await objects.apply_crd(self._engine, manifest, csv)
        if not objects.is_supported(manifest):
            step["status"] = "UnsupportedResource"
            raise OlmkitError("the InstallPlan contains invalid data")
        planned = self._manifests.get(step["resolving"], [csv])[0]
        generated = manifest in permissions.generated(planned)
        for other in earlier:  # as upstream, only their annotations survive
            annotations = annotations_of(other) | annotations_of(manifest)
            manifest = manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}
        return await objects.apply(
            self._engine, self._writer, self._plan, manifest, csv, generated=generated
        )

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
        crd = self._engine.cache.get(kinds.CRD, name) or await self._engine.client.get(
            kinds.CRD, name
        )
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
