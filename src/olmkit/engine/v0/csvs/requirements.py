"""What must exist before a CSV installs: the items of its `status.requirementStatus`."""

from collections.abc import Iterator
from functools import partial

import msgspec

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api import rbac
from olmkit.api.csv import Api
from olmkit.engine.runtime.cache import Cache
from olmkit.engine.v0 import meta
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.csvs import permissions
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.objects import (
    Kind,
    Object,
    annotations_of,
    condition_holds,
    dig,
    name_of,
    namespace_of,
    uid_of,
)
from olmkit.semver import Version

_MET = ("Present", "DeploymentFound")


def are_met(statuses: list[Object]) -> bool:
    return all(status["status"] in _MET for status in statuses)


async def check(engine: Engine, csv: Object, predecessors: list[Object]) -> list[Object]:
    cache, checked, owned = engine.cache, csvs.checked_crds(csv), csvs.crds(csv, "owned")
    return [
        *kube_version(csv, engine.kubernetes),
        *(_crd(cache, csv, it, predecessors if it in owned else []) for it in checked),
        *_api_services(cache, csv),
        *[await _native(engine.client, api) for api in dig(csv, "spec", "nativeAPIs", default=())],
        *(_account(cache, csv, name) for name in csvs.accounts(csv)),
    ]


def _status(kind: Kind, name: str, status: str, message: str = "") -> Object:
    api = Api(kind.group, kind.version, kind.name)
    return api._asdict() | {"name": name, "status": status, "message": message}


def kube_version(csv: Object, server: str) -> Iterator[Object]:
    if not (least := dig(csv, "spec", "minKubeVersion")):
        return
    try:
        running = Version.parse_tolerant(server.partition("-")[0])
        met = Version.parse(least.removeprefix("v")) <= running
    except ValueError:
        yield _status(olm.CSV, name_of(csv), "PresentNotSatisfied", "CSV version parsing error")
        return
    if met:
        message = f"CSV minKubeVersion ({least}) less than server version (v{server})"
    else:
        message = f"CSV version requirement not met: minKubeVersion ({least}) > server version "
        message += f"({running})"
    yield _status(olm.CSV, name_of(csv), "Present" if met else "PresentNotSatisfied", message)


def _crd(cache: Cache, csv: Object, wanted: Object, earlier: list[Object]) -> Object:
    """An owned CRD that only `earlier` CSVs have installed is still to be upgraded."""
    status = partial(_status, kinds.CRD, wanted["name"])
    crd = cache.get(kinds.CRD, wanted["name"])
    if crd is None:
        return status("NotPresent", "CRD is not present")
    annotations = annotations_of(crd).keys()
    others = [name_of(other) for other in earlier if meta.alongside(other).keys() <= annotations]
    if others and not meta.alongside(csv).keys() <= annotations:
        message = f"CRD installed alongside other CSV(s): {', '.join(others)}"
        return status("PresentNotSatisfied", message)
    served = [version["name"] for version in crd["spec"]["versions"] if version["served"]]
    if wanted["version"] not in served:
        return status("NotPresent", "CRD version not served")
    if not (condition_holds(crd, "Established") and condition_holds(crd, "NamesAccepted")):
        message = "CRD is present but the Established condition is False (not available)"
        return status("PresentNotAvailable", message)
    message = "CRD is present and Established condition is true"
    return status("Present", message) | {"uuid": uid_of(crd)}


def _api_services(cache: Cache, csv: Object) -> Iterator[Object]:
    for api in csvs.api_services(csv, "required"):
        name = csvs.api_service_name(api)
        available = condition_holds(cache.get(kinds.API_SERVICE, name) or {}, "Available")
        yield _status(kinds.API_SERVICE, name, "Present" if available else "NotPresent")
    deployments = [item["name"] for item in csvs.deployments(csv)]
    for api in csvs.api_services(csv, "owned"):
        is_listed = api.get("deploymentName") in deployments
        found = "DeploymentFound" if is_listed else "DeploymentNotFound"
        yield _status(kinds.API_SERVICE, csvs.api_service_name(api), found)


async def _native(client: Client, api: Object) -> Object:
    kind = Kind(f"{api['group']}/{api['version']}".removeprefix("/"), api["kind"], "")
    try:
        await client.kind_of({"apiVersion": kind.api_version, "kind": kind.name})
    except ApiError:
        return _status(kind, csvs.api_service_name(api), "NotPresent", "Native API does not exist")
    return _status(kind, csvs.api_service_name(api), "Present", "Native API exists")


def _account(cache: Cache, csv: Object, name: str) -> Object:
    kind = kinds.SERVICE_ACCOUNT
    account = cache.get(kind, name, namespace_of(csv))
    if account is None:
        return _status(kind, name, "NotPresent", "Service account does not exist")
    if permissions.belongs_elsewhere(account, csv):
        message = "Service account is owned by another ClusterServiceVersion"
        return _status(kind, name, "PresentNotSatisfied", message)
    rules = list(_rules(cache, csv, name))
    if all(rule["status"] == "Satisfied" for rule in rules):
        return _status(kind, name, "Present") | {"dependents": rules}
    message = "Policy rule not satisfied for service account"
    return _status(kind, name, "PresentNotSatisfied", message) | {"dependents": rules}


def _rules(cache: Cache, csv: Object, account: str) -> Iterator[Object]:
    for scope, namespace, items in (
        ("namespaced", namespace_of(csv), csvs.permissions(csv, "permissions")),
        ("cluster", None, csvs.permissions(csv, "clusterPermissions")),
    ):
        wanted = [r for it in items if it["serviceAccountName"] == account for r in it["rules"]]
        held = list(permissions.granted(cache, csv, account, namespace)) if wanted else []
        for rule in wanted:
            yield Api(kinds.ROLE.group, "v1", "PolicyRule")._asdict() | {
                "status": "Satisfied" if rbac.covers(held, rule) else "NotSatisfied",
                "message": f"{scope} rule:{msgspec.json.encode(rule).decode()}",
            }
