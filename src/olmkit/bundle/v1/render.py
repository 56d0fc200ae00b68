"""From a bundle to the objects that OLM v1 applies, or to the reasons why it applies none."""

import copy
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from olmkit.api import csv as csvs
from olmkit.api import grants, keys, v1
from olmkit.bundle.model import CRD_KIND, CSV_KIND
from olmkit.bundle.v1 import checks, webhooks
from olmkit.bundle.v1.checks import Decoded
from olmkit.bundle.v1.contents import Contents, unreadable
from olmkit.bundle.v1.decode import check_metadata, decode
from olmkit.bundle.v1.installer import binding
from olmkit.bundle.v1.refusal import Refusal, in_order
from olmkit.errors import InputError
from olmkit.kube import kinds
from olmkit.objects import Object, annotations_of, group_of, name_of
from olmkit.yamlio.gojson import marshal

_RULE_FIELDS = ("verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs")
# What an object needs comes before it. Other kinds go last but for the webhook configurations,
# which would otherwise ask an operator that is not running yet about its own objects.
_FIRST = (
    *("PriorityClass", "NetworkPolicy", "PodDisruptionBudget", "ServiceAccount", "Secret"),
    *("ConfigMap", CRD_KIND, "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"),
    *("Service", "Issuer", "Certificate", "Deployment"),
)


@dataclass(frozen=True, slots=True)
class Rendering:
    objects: tuple[Object, ...]
    """In an order in which they can be applied. It is empty if there are refusals.

    A manifest may have the name of an object that v1 generates, and then both are here.
    """
    refusals: tuple[Refusal, ...]
    """Those of every stage, in upstream's order."""

    @property
    def message(self) -> str:
        """What v1 reports, which is only the first stage that fails. It is empty if none does."""
        first = [it.message for it in self.refusals if it.stage == self.refusals[0].stage]
        is_joined = bool(first) and self.refusals[0].stage == "validation"
        return "\n".join(first if is_joined else first[:1])

    @property
    def distinct(self) -> list[Object]:
        """The objects, with only the last of those that have one name."""
        return list({identity(obj): obj for obj in self.objects}.values())


def identity(obj: Object) -> tuple[str, str, str]:
    """The group, kind and name, which tell the objects of one bundle apart."""
    return group_of(str(obj.get("apiVersion"))), obj["kind"], name_of(obj)


def render(contents: Contents, namespace: str) -> Rendering:
    """What v1 makes of a bundle for a ClusterExtension with this `spec.namespace`.

    The objects share nothing with `contents`. They lack the owner labels and references that v1
    adds as it applies them.
    """
    bundle, refusals = examine(contents)
    if refusals or bundle is None:
        return Rendering((), refusals)
    return Rendering(tuple(sorted(generate(bundle, namespace), key=_position)), ())


def examine(contents: Contents) -> tuple[Decoded | None, tuple[Refusal, ...]]:
    """The bundle in Go's types, if it has a CSV, and every reason why v1 refuses it."""
    refusals, csv, crds, others = list(contents.refusals), None, [], []
    for manifest in contents.manifests:
        if manifest.value["kind"] not in (CSV_KIND, CRD_KIND):
            others.append(manifest)
            refusals += check_metadata(manifest)
            continue
        decoded, mistakes = decode(manifest)
        refusals += mistakes
        if manifest.value["kind"] == CSV_KIND:
            csv = decoded
        else:
            crds.append(decoded)
    if csv is None:
        if not refusals:  # or the CSV may be in a file that could not be read
            cause, folder = "no ClusterServiceVersion in this folder", contents.path / "manifests"
            message = 'no ClusterServiceVersion found in "manifests"'
            refusals.append(unreadable(message, InputError(cause, file=folder), "Add the CSV."))
        return None, tuple(refusals)
    bundle = Decoded(contents, csv, crds, others)
    return bundle, in_order([*refusals, *checks.refusals(bundle)])


def generate(bundle: Decoded, namespace: str) -> Iterator[Object]:
    """The objects, of which the later wins where two have one name. It changes `bundle`."""
    csv = bundle.csv.value
    for account in dict.fromkeys(name or "default" for name in csvs.accounts(csv)):
        if account != "default":
            yield kinds.SERVICE_ACCOUNT.new(account, namespace)
    yield from _cluster_roles(csv, namespace)
    yield from (webhooks.with_conversion(crd.value, csv, namespace) for crd in bundle.crds)
    for manifest in bundle.others:
        obj = copy.deepcopy(manifest.value)
        if obj["kind"] not in v1.CLUSTER_SCOPED:
            given = obj.get("metadata")
            obj["metadata"] = (given if isinstance(given, dict) else {}) | {"namespace": namespace}
        yield obj
    annotations = annotations_of(csv) | _properties(csv, bundle.contents)
    for item in csvs.deployments(csv):
        deployment = _deployment(item, annotations, namespace)
        yield from webhooks.serving(deployment, csv)
        yield deployment


def _position(obj: Object) -> int:
    kind: str = obj["kind"]
    return _FIRST.index(kind) if kind in _FIRST else len(_FIRST) + ("Webhook" in kind)


def _cluster_roles(csv: Object, namespace: str) -> Iterator[Object]:
    """v1 watches every namespace, so `permissions` hold in all of them too."""
    items: list[Object] = csvs.permissions(csv, "clusterPermissions")[:]
    items += [
        item | {"rules": [*item.get("rules", ()), copy.deepcopy(grants.READ_NAMESPACES)]}
        for item in csvs.permissions(csv, "permissions")
    ]
    for item in items:
        account, rules = item.get("serviceAccountName", ""), item.get("rules")
        rules = rules and [
            {"verbs": None} | {key: rule[key] for key in _RULE_FIELDS if key in rule}
            for rule in rules
        ]
        suffix = _hash({"serviceAccountName": account, "rules": rules})
        name = v1.generated_name(f"{name_of(csv)}-{account or 'default'}", suffix)
        role = kinds.CLUSTER_ROLE.new(name, rules=rules)
        yield from (role, binding(role, account or "default", namespace))


def _hash(struct: Object) -> str:
    number = int.from_bytes(hashlib.sha224(marshal(struct, sort_keys=False) + b"\n").digest())
    digits = ""
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return digits


def _properties(csv: Object, contents: Contents) -> dict[str, str]:
    """The CSV's annotation `olm.properties`, with those of properties.yaml appended."""
    if contents.properties is None:
        return {}

    def written(item: Object, *, sort_keys: bool) -> bytes:
        type_, value = (
            marshal(item.get("type") or ""),
            marshal(item.get("value"), sort_keys=sort_keys),
        )
        return b'{"type":%b,"value":%b}' % (type_, value)

    items = [written(item, sort_keys=False) for item in checks.declared_properties(csv)]
    items += [written(item, sort_keys=True) for item in contents.properties]
    return {keys.DECLARED_PROPERTIES: f"[{b','.join(items).decode()}]" if items else "null"}


def _deployment(item: Object, annotations: dict[str, str], namespace: str) -> Object:
    spec = {"selector": None, "strategy": {}, **item.get("spec", {}), "revisionHistoryLimit": 1}
    template = spec.setdefault("template", {"metadata": {}})
    template.setdefault("spec", {}).setdefault("containers", None)
    targets = {keys.TARGET_NAMESPACES: "", keys.OPERATOR_NAMESPACE: namespace}
    template["metadata"]["annotations"] = annotations | annotations_of(template) | targets
    labels = {"labels": item["label"]} if "label" in item else {}
    return kinds.DEPLOYMENT.new(item["name"], namespace, metadata=labels, spec=spec, status={})
