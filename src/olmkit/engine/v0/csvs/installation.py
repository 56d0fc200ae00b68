"""Everything that runs a CSV's operator: writing it, and checking that it is still there."""

from collections.abc import Iterator
from datetime import datetime

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.engine.runtime.writer import Writer, satisfies
from olmkit.engine.v0 import marks
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.csvs import certificates, deployments, serving
from olmkit.engine.v0.csvs.phases import Trouble
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.objects import Object, condition_holds, dig, name_of, namespace_of

_CONVERSION_CA = ("spec", "conversion", "webhook", "clientConfig", "caBundle")


class Installation:
    def __init__(self, engine: Engine, csv: Object, group: Object) -> None:
        self._engine = engine
        self._cache = engine.cache
        self._csv = csv
        self._group = group
        self._namespace = namespace_of(csv)
        self._serving = [
            item for item in csvs.deployments(csv) if serving.served_by(csv, item["name"])
        ]

    async def write(self) -> None:
        """Certificates come first, and callers last, so that nothing refers to what is absent."""
        serving.check_conversions(self._csv)
        async with self._engine.writer_for(self._group) as writer:
            await tasks.gather(*(self._write_certificate(writer, item) for item in self._serving))
            await tasks.gather(*map(writer.ensure, [*self._plumbing(), *self._deployments()]))
            for crd, conversion in self._misrouted_crds():
                if crd["spec"].get("preserveUnknownFields"):
                    raise OlmkitError(
                        "crd.Spec.PreserveUnknownFields must be false to let API Server call "
                        "webhook to do the conversion"
                    )
                conversion["webhook"]["clientConfig"]["url"] = None
                await writer.patch(crd, {"spec": {"conversion": conversion}})
            await tasks.gather(*map(writer.ensure, self._callers()))
            await tasks.gather(*map(writer.delete, self._unwanted()))

    def trouble(self) -> Trouble | None:
        """As upstream, it lets others edit webhooks: many operators and platforms do."""
        live = {name_of(deployment): deployment for deployment in self._live_deployments()}
        for wanted in self._deployments():
            if found := deployments.trouble(wanted, live.get(name_of(wanted))):
                return found
        for wanted in self._callers():
            if kinds.API_SERVICE.matches(wanted):
                registered = self._cache.get(kinds.API_SERVICE, name_of(wanted)) or {}
                if not (satisfies(registered, wanted) and condition_holds(registered, "Available")):
                    return Trouble("waiting", "apiServices not installed")
            elif not self._engine.writer.exists(wanted):
                return Trouble("drifted", "webhooks not installed")
        if any(not dig(crd, *_CONVERSION_CA) for crd, _ in self._misrouted_crds()):
            return Trouble("drifted", "webhooks not installed")
        # Not the bindings outside the namespace, which another install of the operator shares.
        for wanted in self._plumbing():
            if namespace_of(wanted) == self._namespace and not self._engine.writer.exists(wanted):
                return Trouble("drifted", f"installing: missing {wanted['kind']} {name_of(wanted)}")
        return None

    def rotate_at(self) -> datetime | None:
        times = (certificates.rotate_at(self._secret(item["name"])) for item in self._serving)
        return min(times, default=None)

    def _live_deployments(self) -> list[Object]:
        return self._cache.labelled(kinds.DEPLOYMENT, marks.owner_labels(self._csv))

    async def _write_certificate(self, writer: Writer, item: Object) -> None:
        live = self._secret(item["name"])
        if live is None or certificates.is_due(live):
            data = certificates.issue(csvs.service_name(item["name"]), self._namespace)
        else:
            data = live["data"]
        await writer.ensure(serving.secret(self._csv, item["name"], data))

    def _secret(self, deployment: str) -> Object | None:
        if not serving.served_by(self._csv, deployment):
            return None
        return self._cache.get(kinds.SECRET, csvs.secret_name(deployment), self._namespace)

    def _ca_bundle(self, definition: Object) -> str | None:
        return (
            certificates.ca_bundle(self._secret(definition.get("deploymentName", "")) or {}) or None
        )

    def _config(self) -> Object:
        """The Subscription's `config`. It counts from the plan on, which saves a rollout."""
        for subscription in self._cache.all(olm.SUBSCRIPTION, self._namespace):
            status = subscription.get("status", {})
            if name_of(self._csv) in (status.get("installedCSV"), status.get("currentCSV")):
                return dict(dig(subscription, "spec", "config", default={}))
        return {}

    def _deployments(self) -> list[Object]:
        config = self._config()
        # Of items with one name, the last wins.
        items = {item["name"]: item for item in csvs.deployments(self._csv)}
        return [
            deployments.build(self._csv, item, config, self._secret(name))
            for name, item in items.items()
        ]

    def _plumbing(self) -> list[Object]:
        return [obj for item in self._serving for obj in serving.plumbing(self._csv, item)]

    def _callers(self) -> list[Object]:
        """The APIServices and webhook configurations."""
        apis = {csvs.api_service_name(api): api for api in csvs.api_services(self._csv, "owned")}
        return [
            *(serving.api_service(self._csv, api, self._ca_bundle(api)) for api in apis.values()),
            *(
                serving.admission(self._csv, item, self._group, self._ca_bundle(item))
                for item in csvs.webhooks(self._csv)
                if item["type"] in serving.ADMISSION_KINDS
            ),
        ]

    def _misrouted_crds(self) -> Iterator[tuple[Object, Object]]:
        wanted = {
            name: serving.conversion(self._csv, item, self._ca_bundle(item))
            for item in csvs.conversions(self._csv)
            for name in item.get("conversionCRDs", ())
        }
        for name, conversion in wanted.items():
            crd = self._cache.get(kinds.CRD, name)
            if crd and not satisfies(crd["spec"].get("conversion"), conversion):
                yield crd, conversion

    def _unwanted(self) -> list[Object]:
        """What an edit of the CSV has dropped."""
        wanted = {(obj["kind"], name_of(obj)) for obj in [*self._deployments(), *self._callers()]}
        return [
            obj
            for kind in (kinds.DEPLOYMENT, kinds.API_SERVICE, *serving.ADMISSION_KINDS.values())
            for obj in self._cache.labelled(kind, marks.owner_labels(self._csv))
            if (kind.name, name_of(obj)) not in wanted
        ]
