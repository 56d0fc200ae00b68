"""The RBAC objects behind a CSV's permissions, and the rules that an account holds."""

from collections.abc import Iterator

from olmkit.api import csv as csvs
from olmkit.engine.runtime.cache import Cache
from olmkit.engine.v0 import meta
from olmkit.kube import kinds
from olmkit.objects import Object, name_of, namespace_of, uid_of

_HASH = "olm.permissions.hash"


def subject(account: str, namespace: str) -> Object:
    return {"kind": "ServiceAccount", "name": account, "namespace": namespace}


def bind(binding: Object, kind: str, role: str, subjects: list[Object] | None) -> Object:
    """The binding, with the role that it gives to these subjects."""
    reference = {"apiGroup": kinds.ROLE.group, "kind": kind, "name": role}
    return binding | {"roleRef": reference, "subjects": subjects}


def with_binding(role: Object, subjects: list[Object]) -> list[Object]:
    """A role, and a binding for it that has the same name and metadata."""
    kind = kinds.ROLE_BINDING if kinds.ROLE.matches(role) else kinds.CLUSTER_ROLE_BINDING
    binding = kind.new(name_of(role), metadata=role["metadata"])
    return [role, bind(binding, role["kind"], name_of(role), subjects)]


def generated(csv: Object) -> list[Object]:
    """The accounts, roles and bindings that a plan creates for the CSV."""
    name, namespace = name_of(csv), namespace_of(csv)
    objects = [
        kinds.SERVICE_ACCOUNT.new(account, namespace)
        for account in csvs.accounts(csv)
        if account != "default"
    ]
    for item in csvs.permissions(csv, "permissions"):
        role = _name(f"{name}-{item['serviceAccountName']}", [name, item])
        objects += _grant(csv, item, kinds.ROLE.new(role, namespace))
    for item in csvs.permissions(csv, "clusterPermissions"):
        objects += _grant(csv, item, kinds.CLUSTER_ROLE.new(_name(name, [name, namespace, item])))
    return objects


def _name(prefix: str, seed: object) -> str:
    suffix = f"-{meta.digest(seed)}"
    return prefix[: 63 - len(suffix)] + suffix


def _grant(csv: Object, item: Object, role: Object) -> list[Object]:
    role["rules"] = item.get("rules", [])
    role, binding = with_binding(role, [subject(item["serviceAccountName"], namespace_of(csv))])
    bound = {field: binding[field] for field in ("roleRef", "subjects")}
    for obj, content in ((role, role["rules"]), (binding, bound)):
        obj["metadata"]["labels"] = meta.owner_labels(csv) | {_HASH: meta.digest(content)}
    return [role, binding]


def granted(cache: Cache, csv: Object, account: str, namespace: str | None) -> Iterator[Object]:
    """The rules that one of the CSV's accounts holds in a namespace, or with None everywhere.

    What belongs to another CSV does not count, since it will go with that CSV.
    """
    home = namespace_of(csv)
    local = cache.all(kinds.ROLE_BINDING, namespace) if namespace else []
    for binding in local + cache.all(kinds.CLUSTER_ROLE_BINDING):
        subjects = binding.get("subjects") or ()
        if not any(_is_account(item, binding, account, home) for item in subjects):
            continue
        kind = kinds.ROLE if binding["roleRef"]["kind"] == "Role" else kinds.CLUSTER_ROLE
        role = cache.get(kind, binding["roleRef"]["name"], namespace_of(binding))
        if role and not (namespace_of(role) == home and belongs_elsewhere(role, csv)):
            yield from role.get("rules") or ()


def belongs_elsewhere(obj: Object, csv: Object) -> bool:
    owners = meta.owner_uids(obj, csv["kind"])
    return bool(owners) and uid_of(csv) not in owners


def _is_account(item: Object, binding: Object, account: str, namespace: str) -> bool:
    match item["kind"]:
        case "ServiceAccount":
            where = item.get("namespace") or namespace_of(binding)
            return bool(item["name"] == account and where == namespace)
        case "User":
            return bool(item["name"] == f"system:serviceaccount:{namespace}:{account}")
    return False
