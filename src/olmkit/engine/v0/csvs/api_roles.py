"""The ClusterRoles that open an operator's APIs to a namespace's admins, editors and viewers."""

from collections.abc import Iterable, Iterator

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api.csv import Api
from olmkit.api.rbac import policy_rule
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.v0 import meta
from olmkit.engine.v0.controller import Engine, controller, itself
from olmkit.kube import kinds
from olmkit.objects import Object, is_terminating, labels_of, name_of, owner_reference

_VERBS = {"admin": "*", "edit": "create update patch delete", "view": "get list watch"}


def _providers(engine: Engine, role: Object) -> Iterable[Key]:
    if any(label.startswith(meta.AGGREGATION_PREFIX) for label in labels_of(role)):
        for csv in engine.csvs():
            owned = csvs.crds(csv, "owned") + csvs.api_services(csv, "owned")
            if any(name_of(role).startswith(api["name"]) for api in owned):
                yield key_of(csv)


@controller("API roles of", {olm.CSV: itself, kinds.CLUSTER_ROLE: _providers}, delay=0.5)
async def reconcile_api_roles(engine: Engine, key: Key) -> None:
    csv = engine.csv(key)
    if csv and csvs.phase(csv) == "Succeeded" and not is_terminating(csv):
        roles = {key_of(role): role for role in _roles(engine, csv)}
        await engine.writer.ensure_all(roles.values(), limit=4)


def _roles(engine: Engine, csv: Object) -> Iterator[Object]:
    for item in csvs.crds(csv, "owned"):
        if crd := engine.cache.get(kinds.CRD, item["name"]):
            plural, _, group = item["name"].partition(".")
            api = Api(group, item["version"], item["kind"])
            prefix = f"{item['name']}-{api.version}-"
            yield from _levels(prefix, api, plural, crd)
            rule = policy_rule("get", kinds.CRD.group, kinds.CRD.plural, item["name"])
            yield _role(f"{prefix}crd", "view", api, rule, crd)
    for item in csvs.api_services(csv, "owned"):
        if service := engine.cache.get(kinds.API_SERVICE, csvs.api_service_name(item)):
            api = Api(item["group"], item["version"], item["kind"])
            yield from _levels(f"{item['name']}-{api.version}-", api, item["name"], service)


def _levels(prefix: str, api: Api, plural: str, owner: Object) -> Iterator[Object]:
    for level, verbs in _VERBS.items():
        yield _role(prefix, level, api, policy_rule(verbs, api.group, plural), owner)


def _role(prefix: str, level: str, api: Api, rule: Object, owner: Object) -> Object:
    aggregated_by = (f"{kinds.ROLE.group}/aggregate-to-{level}", meta.aggregation_label(api, level))
    metadata = {
        "labels": meta.MANAGED | dict.fromkeys(aggregated_by, "true"),
        "ownerReferences": [owner_reference(owner)],
    }
    return kinds.CLUSTER_ROLE.new(prefix + level, metadata=metadata, rules=[rule])
