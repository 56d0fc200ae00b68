"""The steps of an InstallPlan. They refer to a bundle's manifests, so that a plan stays small."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from olmkit.api import installplan, keys
from olmkit.api import kinds as olm
from olmkit.api.csv import Api
from olmkit.api.subscription import dependency_name
from olmkit.bundle.fields import Struct
from olmkit.engine.v0 import meta, schemas
from olmkit.engine.v0.csvs import permissions
from olmkit.engine.v0.setup import FORMAT
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.objects import Object, dig, name_of

# The API server discards the other fields of a new object's metadata.
_METADATA = schemas.openapi(
    Struct(
        "name resourceVersion",
        annotations={str: str},
        labels={str: str},
        finalizers=[str],
        ownerReferences=[dict],
    ).in_crd("name")
)
_REVIEWED = ("install", "webhookdefinitions")
_RANKS = {olm.CSV.name: 0, kinds.CRD.name: 1}


@dataclass(frozen=True)
class Lookup:
    """Where a plan finds a bundle, and what the resolver decided about it."""

    name: str
    package: str
    image: str
    catalog: tuple[str, str]
    """The CatalogSource's namespace and name."""
    replaces: str
    properties: str
    """As JSON, for the CSV's annotation."""

    def to_json(self) -> Object:
        """An item of `status.bundleLookups`."""
        return {
            "identifier": self.name,
            "package": self.package,
            "path": self.image,
            "catalogSourceRef": {"namespace": self.catalog[0], "name": self.catalog[1]},
            "replaces": self.replaces,
            "properties": self.properties,
        }

    @classmethod
    def of(cls, item: Object) -> "Lookup":
        source = item["catalogSourceRef"]
        return cls(
            item["identifier"],
            item.get("package", ""),
            item.get("path", ""),
            (source["namespace"], source["name"]),
            item.get("replaces", ""),
            item.get("properties", ""),
        )


def is_running(plan: Object) -> bool:
    """Whether the plan is being applied, and has reported no problem."""
    return installplan.phase(plan) == "Installing" and not dig(plan, "status", "message")


def manifests(lookup: Lookup, objects: list[Object], namespace: str) -> list[Object]:
    """The CSV, the bundle's other objects, and the RBAC for the CSV's permissions."""
    source = next((obj for obj in objects if obj["kind"] == olm.CSV.name), None)
    if source is None:
        raise OlmkitError(f"bundle {lookup.name} has no ClusterServiceVersion")
    metadata = schemas.conform(source.get("metadata"), _METADATA)
    metadata["annotations"] = metadata.get("annotations", {}) | {keys.PROPERTIES: lookup.properties}
    component = {keys.component_label(lookup.package, namespace): ""}
    metadata["labels"] = metadata.get("labels", {}) | component
    spec = schemas.conform(source.get("spec") or {}, schemas.CSV)
    spec = {"cleanup": {"enabled": False}} | meta.without(spec, ["replaces"])
    spec |= {"replaces": lookup.replaces} if lookup.replaces else {}
    csv = olm.CSV.new(metadata["name"], namespace, metadata=metadata, spec=spec)
    others = [obj for obj in objects if obj["kind"] != olm.CSV.name]
    return [csv, *others, *permissions.generated(csv)]


def subscription(lookup: Lookup, channel: str) -> Object:
    """The Subscription that OLM creates for a dependency."""
    namespace, catalog = lookup.catalog
    spec = {
        "name": lookup.package,
        "channel": channel,
        "source": catalog,
        "sourceNamespace": namespace,
        "startingCSV": lookup.name,
        "installPlanApproval": "Automatic",
    }
    name = dependency_name(lookup.package, channel, lookup.catalog)
    return olm.SUBSCRIPTION.new(name, metadata={"labels": meta.MANAGED}, spec=spec)


def identity(obj: Object) -> tuple[str, str]:
    """The kind and name by which a step means this object."""
    return "BundleSecret" if obj["kind"] == "Secret" else obj["kind"], name_of(obj)


def step(lookup: Lookup, obj: Object, *, for_review: bool) -> Object:
    """With `for_review`, a CSV's step also shows what an approver wants to see."""
    kind, name = identity(obj)
    manifest: Object = {keys.ENGINE: FORMAT, "bundle": lookup.name}
    if olm.SUBSCRIPTION.matches(obj):
        manifest = obj
    elif olm.CSV.matches(obj) and for_review:
        reviewed = {key: obj["spec"][key] for key in _REVIEWED if key in obj["spec"]}
        manifest |= olm.CSV.new(name, spec=reviewed)
    api = Api.of(obj)
    return {
        "resolving": lookup.name,
        "status": "Unknown",
        "resource": {
            "group": api.group,
            "version": api.version,
            "kind": kind,
            "name": name,
            "manifest": msgspec.json.encode(manifest).decode(),
            "sourceName": lookup.catalog[1],
            "sourceNamespace": lookup.catalog[0],
        },
    }


def ordered(steps: Iterable[Object]) -> list[Object]:
    """CSVs come first, because they own other objects, and then CRDs, which others may need."""
    return sorted(steps, key=lambda each: _RANKS.get(each["resource"]["kind"], len(_RANKS)))
