"""Reading a ClusterServiceVersion. Absent and null fields read as empty."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from olmkit.objects import Object, dig

INSTALL_MODES = ("AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace")

Relation = Literal["owned", "required"]


class Api(NamedTuple):
    group: str
    version: str
    kind: str

    def __str__(self) -> str:
        """As an OperatorGroup's `olm.providedAPIs` lists it."""
        return f"{self.kind}.{self.version}.{self.group}"


def phase(csv: Object) -> str:
    return str(dig(csv, "status", "phase", default=""))


def crds(csv: Object, relation: Relation) -> list[Object]:
    return dig(csv, "spec", "customresourcedefinitions", relation) or []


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


def supported_modes(csv: Object) -> list[str]:
    modes = dig(csv, "spec", "installModes", default=())
    return [mode.get("type", "") for mode in modes if mode.get("supported")]


def modes_needed(namespace: str, targets: Sequence[str]) -> list[str]:
    """The install modes that a CSV in `namespace` needs for its OperatorGroup's targets."""
    if list(targets) == [""]:
        return ["AllNamespaces"]
    if len(targets) == 1:
        return ["OwnNamespace" if targets[0] == namespace else "SingleNamespace"]
    return ["MultiNamespace", "OwnNamespace"] if namespace in targets else ["MultiNamespace"]
