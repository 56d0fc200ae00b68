"""The objects that run a CSV's operator: writing them, checking them, and removing them."""

from collections.abc import Iterator
from datetime import datetime

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api import subscription as subscriptions
from olmkit.engine.runtime.writer import Writer, satisfies
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.csvs import certificates, deployments, serving
from olmkit.engine.v0.csvs.phases import InstallProblem
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.kinds import NO_CONVERSION
from olmkit.objects import Object, condition_holds, dig, is_terminating, name_of, namespace_of

_REGISTRATION_KINDS = (kinds.API_SERVICE, *serving.ADMISSION_KINDS.values())
CLUSTER_KINDS = (*_REGISTRATION_KINDS, kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING)
"""The cluster-scoped kinds that are made for a CSV, which cannot own them."""

_CONVERSION_CA = ("spec", "conversion", "webhook", "clientConfig", "caBundle")


class Installation:
    def __init__(self, engine: Engine, csv: Object, group: Object) -> None:
        self.engine = engine
        self._cache = engine.cache
        self.csv = csv
        self.group = group
        self._namespace = namespace_of(csv)
        self._serving = [it for it in csvs.deployments(csv) if serving.served_by(csv, it["name"])]

    async def write(self) -> None:
        """Certificates come first and webhooks last, so that nothing refers to what is absent."""
        serving.check_conversions(self.csv)
        async with self.engine.writer_for(self.group) as writer:
            await tasks.gather(*(self._write_certificate(writer, item) for item in self._serving))
            await writer.ensure_all([*self._service_objects(), *self._deployments()])
            for crd, conversion in self._outdated_conversions():
                if crd["spec"].get("preserveUnknownFields"):
                    raise OlmkitError(
                        "crd.Spec.PreserveUnknownFields must be false to let API Server call "
                        "webhook to do the conversion"
                    )
                conversion["webhook"]["clientConfig"]["url"] = None
                await writer.patch(crd, {"spec": {"conversion": conversion}})
            await writer.ensure_all(self._registrations())
            await writer.delete_all(self._unwanted())

    def problem(self) -> InstallProblem | None:
        """Why the operator is not running, if so. As upstream, others may edit its webhooks."""
        live = {name_of(obj): obj for obj in self.engine.owned(self.csv, kinds.DEPLOYMENT)}
        for wanted in self._deployments():
            if found := deployments.problem(wanted, live.get(name_of(wanted))):
                return found
        for wanted in self._registrations():
            if kinds.API_SERVICE.matches(wanted):
                registered = self._cache.get(kinds.API_SERVICE, name_of(wanted)) or {}
                if not (satisfies(registered, wanted) and condition_holds(registered, "Available")):
                    return InstallProblem("waiting", "apiServices not installed")
            elif not self.engine.writer.exists(wanted):
                return InstallProblem("drifted", "webhooks not installed")
        if any(not dig(crd, *_CONVERSION_CA) for crd, _ in self._outdated_conversions()):
            return InstallProblem("drifted", "webhooks not installed")
        # Not the bindings outside the namespace, which another install of the operator shares.
        for wanted in self._service_objects():
            if namespace_of(wanted) == self._namespace and not self.engine.writer.exists(wanted):
                return InstallProblem(
                    "drifted", f"installing: missing {wanted['kind']} {name_of(wanted)}"
                )
        return None

    def rotate_at(self) -> datetime | None:
        times = (certificates.rotate_at(self._secret(item["name"])) for item in self._serving)
        return min(times, default=None)

    async def _write_certificate(self, writer: Writer, item: Object) -> None:
        live = self._secret(item["name"])
        if live is None or certificates.is_due(live):
            data = certificates.issue(csvs.service_name(item["name"]), self._namespace)
        else:
            data = live["data"]
        await writer.ensure(serving.secret(self.csv, item["name"], data))

    def _secret(self, deployment: str) -> Object | None:
        if not serving.served_by(self.csv, deployment):
            return None
        return self._cache.get(kinds.SECRET, csvs.secret_name(deployment), self._namespace)

    def _ca_bundle(self, definition: Object) -> str | None:
        secret = self._secret(definition.get("deploymentName", ""))
        return certificates.ca_bundle(secret or {}) or None

    def _config(self) -> Object:
        """The Subscription's `config`, used before `installedCSV` is set to save rollouts."""
        for subscription in self._cache.all(olm.SUBSCRIPTION, self._namespace):
            if name_of(self.csv) in subscriptions.csv_names(subscription):
                return dict(dig(subscription, "spec", "config", default={}))
        return {}

    def _deployments(self) -> list[Object]:
        config = self._config()
        # Of items with one name, the last wins.
        items = {item["name"]: item for item in csvs.deployments(self.csv)}
        return [
            deployments.build(self.csv, item, config, self._secret(name))
            for name, item in items.items()
        ]

    def _service_objects(self) -> list[Object]:
        return [obj for item in self._serving for obj in serving.service_objects(self.csv, item)]

    def _registrations(self) -> list[Object]:
        """The APIServices and webhook configurations."""
        apis = {csvs.api_service_name(api): api for api in csvs.api_services(self.csv, "owned")}
        found = [serving.api_service(self.csv, api, self._ca_bundle(api)) for api in apis.values()]
        for item in csvs.webhooks(self.csv):
            if item["type"] in serving.ADMISSION_KINDS:
                found.append(serving.admission(self.csv, item, self.group, self._ca_bundle(item)))
        return found

    def _outdated_conversions(self) -> Iterator[tuple[Object, Object]]:
        wanted = {
            name: serving.conversion(self.csv, item, self._ca_bundle(item))
            for item in csvs.conversions(self.csv)
            for name in item.get("conversionCRDs", ())
        }
        for name, conversion in wanted.items():
            crd = self._cache.get(kinds.CRD, name)
            if crd and not satisfies(crd["spec"].get("conversion"), conversion):
                yield crd, conversion

    def _unwanted(self) -> list[Object]:
        """The objects that the CSV no longer asks for, since it was edited."""
        wanted = {(it["kind"], name_of(it)) for it in self._deployments() + self._registrations()}
        found = self.engine.owned(self.csv, kinds.DEPLOYMENT, *_REGISTRATION_KINDS)
        return [obj for obj in found if (obj["kind"], name_of(obj)) not in wanted]


async def finalize(engine: Engine, csv: Object) -> None:
    """Delete what the garbage collector will not, and then release the CSV."""
    finalizers = dig(csv, "metadata", "finalizers", default=[])
    if keys.CSV_FINALIZER not in finalizers:
        return
    await engine.writer.delete_all(engine.owned(csv, *CLUSTER_KINDS))
    await _stop_converting(engine, csv)
    kept = [name for name in finalizers if name != keys.CSV_FINALIZER]
    await engine.writer.patch(csv, {"metadata": {"finalizers": kept}}, if_unchanged=True)


async def _stop_converting(engine: Engine, csv: Object) -> None:
    """A CRD whose conversion webhook is gone cannot be listed, nor even deleted."""
    names = csvs.converted_crds(csv)
    for successor in csvs.successors(csv, engine.csvs(namespace_of(csv))):
        if not is_terminating(successor):
            names -= csvs.converted_crds(successor)
    for name in names:
        crd = engine.cache.get(kinds.CRD, name)
        route = dig(crd, "spec", "conversion", "webhook", "clientConfig", "service", "namespace")
        if crd and route == namespace_of(csv):
            await engine.writer.patch(crd, {"spec": NO_CONVERSION})
