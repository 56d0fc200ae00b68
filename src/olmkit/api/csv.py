"""Reading a ClusterServiceVersion. Absent and null fields read as empty."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from olmkit.api import keys, subscription
from olmkit.objects import Object, annotations_of, dig, name_of, namespace_of
from olmkit.semver import Version

CERTIFICATE_MOUNTS = {
    "apiservice-cert": "/apiserver.local.config/certificates",
    "webhook-cert": "/tmp/k8s-webhook-server/serving-certs",
}
"""The volumes that OLM adds to a Deployment that serves a webhook or an API, with their paths."""

Relation = Literal["owned", "required"]


class Api(NamedTuple):
    group: str
    version: str
    kind: str

    @classmethod
    def of(cls, obj: Any) -> "Api":
        """The API that a manifest belongs to."""
        group, _, version = str(dig(obj, "apiVersion", default="")).rpartition("/")
        return cls(group, version, str(dig(obj, "kind", default="")))

    @classmethod
    def from_json(cls, value: Any) -> "Api":
        """The value of an `olm.gvk` or `olm.gvk.required` property."""
        return cls(*(str(dig(value, field) or "") for field in cls._fields))

    def __str__(self) -> str:
        """As an OperatorGroup's `olm.providedAPIs` lists it."""
        return f"{self.kind}.{self.version}.{self.group}"


def phase(csv: Object) -> str:
    return str(dig(csv, "status", "phase", default=""))


def is_copied_into(csv: Object, namespace: str, olm_config: Object | None) -> bool:
    """Whether OLM keeps a copy of this running CSV there. No other CSV can then have its name."""
    targets = annotations_of(csv).get(keys.TARGET_NAMESPACES)
    if targets is None or phase(csv) != "Succeeded" or namespace_of(csv) == namespace:
        return False
    if not targets:
        return not dig(olm_config, "spec", "features", "disableCopiedCSVs")
    return namespace in targets.split(",")


def version(csv: Object | None) -> Version | None:
    return Version.try_parse(dig(csv, "spec", "version"))


def replaces(csv: Object | None) -> str:
    return str(dig(csv, "spec", "replaces", default=""))


def predecessors(csv: Object, others: Iterable[Object]) -> list[Object]:
    """Among a namespace's CSVs, the one that `csv` replaces, the one before that, and so on."""
    remaining = {name_of(other): other for other in others if name_of(other) != name_of(csv)}
    chain = [csv]
    while earlier := remaining.pop(replaces(chain[-1]), None):
        chain.append(earlier)
    return chain[1:]


def successors(csv: Object, others: Iterable[Object]) -> list[Object]:
    """Among a namespace's CSVs, the one that replaces `csv`, the one after that, and so on."""
    remaining = {replaces(other): other for other in others if name_of(other) != name_of(csv)}
    chain = [csv]
    while later := remaining.pop(name_of(chain[-1]), None):
        chain.append(later)
    return chain[1:]


def newest(versions: Sequence[Object]) -> Object | None:
    """The one of a package's CSVs that no other replaces."""
    replaced = set(map(replaces, versions))
    return next((csv for csv in versions if name_of(csv) not in replaced), None)


def properties(csv: Object) -> list[Object]:
    """The properties that OLM noted on an installed CSV. One that was applied by hand has none."""
    return parse_properties(annotations_of(csv).get(keys.PROPERTIES, ""))


def parse_properties(text: str) -> list[Object]:
    """The properties in a CSV's annotation or a plan's bundle lookup; none if it is malformed."""
    try:
        return [item for item in json.loads(text)["properties"] if isinstance(item, dict)]
    except (KeyError, TypeError, ValueError):
        return []


def package(csv: Object, subscriptions: Iterable[Object] = ()) -> str:
    """An installed CSV's package, or an empty string if nothing tells.

    The evidence, best first, is a Subscription of its namespace that names it, its properties,
    its Operator's label, and its name.
    """
    for candidate in subscriptions:
        if name_of(csv) in subscription.csv_names(candidate):
            return subscription.package(candidate)
    if named := package_in_properties(properties(csv)):
        return named
    suffix = f".{namespace_of(csv)}"
    for label in keys.components_of(csv):
        if label.endswith(suffix):
            return label.removeprefix(keys.COMPONENT_PREFIX).removesuffix(suffix)
    return package_in_name(name_of(csv))


def package_in_properties(items: Iterable[Object]) -> str:
    """The package that the `olm.package` property names."""
    names = (dig(it, "value", "packageName") for it in items if it.get("type") == "olm.package")
    return str(next(filter(None, names), ""))


def package_in_name(name: str) -> str:
    """The package that a CSV's name suggests, as in `widget.v1.2.0`."""
    match = re.match(r"([^.]+)\.v?[0-9]", name)
    return match[1] if match else ""


def crds(csv: Object, relation: Relation) -> list[Object]:
    return dig(csv, "spec", "customresourcedefinitions", relation) or []


def checked_crds(csv: Object) -> list[Object]:
    """The items of `crds` whose version OLM requires to be served, sorted by name.

    Of the items that name one CRD, only the last counts, and an owned one beats a required one.
    """
    last = {str(item.get("name")): item for item in (*crds(csv, "required"), *crds(csv, "owned"))}
    return [last[name] for name in sorted(last)]


def api_services(csv: Object, relation: Relation) -> list[Object]:
    return dig(csv, "spec", "apiservicedefinitions", relation) or []


def api_service_name(api: Object) -> str:
    """The name of the APIService for an item of `api_services`."""
    return f"{api.get('version', '')}.{api.get('group', '')}"


def apis(csv: Object, relation: Relation) -> list[Api]:
    """The APIs of the CRDs and APIServices that the CSV owns or requires."""
    described = [(str(crd.get("name", "")).partition(".")[2], crd) for crd in crds(csv, relation)]
    described += [(api.get("group", ""), api) for api in api_services(csv, relation)]
    return [Api(group, api.get("version", ""), api.get("kind", "")) for group, api in described]


def deployments(csv: Object) -> list[Object]:
    """The install strategy's items, each with a `name` and a Deployment's `spec`."""
    return dig(csv, "spec", "install", "spec", "deployments") or []


def selector(deployment: Object) -> Object:
    """The selector of a Deployment, or of an item of `deployments`, without its empty parts."""
    parts = dig(deployment, "spec", "selector", default={})
    return {key: part for key, part in parts.items() if part}


def changed_selectors(old: Object, new: Object) -> list[tuple[str, Object, Object]]:
    """Each Deployment whose immutable selector differs between two CSVs: name, old and new."""
    before, after = (
        {item.get("name", ""): selector(item) for item in deployments(csv)} for csv in (old, new)
    )
    shared = (name for name in after if name in before)
    return [(name, before[name], after[name]) for name in shared if before[name] != after[name]]


def permissions(csv: Object, scope: Literal["permissions", "clusterPermissions"]) -> list[Object]:
    return dig(csv, "spec", "install", "spec", scope) or []


def webhooks(csv: Object) -> list[Object]:
    return dig(csv, "spec", "webhookdefinitions") or []


def accounts(csv: Object) -> list[str]:
    """The ServiceAccounts that the CSV's permissions name. OLM creates all but `default`."""
    items = [*permissions(csv, "permissions"), *permissions(csv, "clusterPermissions")]
    return list(dict.fromkeys(item.get("serviceAccountName", "") for item in items))


def conversions(csv: Object) -> list[Object]:
    return [item for item in webhooks(csv) if item.get("type") == "ConversionWebhook"]


def converted_crds(csv: Object) -> set[str]:
    return {name for item in conversions(csv) for name in item.get("conversionCRDs") or ()}


def service_name(deployment: str) -> str:
    """The Service that OLM makes for a Deployment that serves a webhook or an API."""
    return f"{deployment.replace('.', '-')}-service"


def secret_name(deployment: str) -> str:
    """The Secret with that Service's certificate, and the Role and RoleBinding for reading it."""
    return f"{service_name(deployment)}-cert"


def delegator_name(deployment: str) -> str:
    """The ClusterRoleBinding that lets such a Deployment check its callers."""
    return f"{service_name(deployment)}-system:auth-delegator"


def containers(deployment: Object) -> Iterator[Object]:
    """The init containers and containers of a Deployment, or of an item of `deployments`."""
    for field in ("initContainers", "containers"):
        yield from dig(deployment, "spec", "template", "spec", field, default=())
