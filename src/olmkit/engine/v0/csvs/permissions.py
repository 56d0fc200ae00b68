"""The RBAC objects behind a CSV's permissions, and the rules that an account holds."""

from collections.abc import Iterator
from itertools import chain

from olmkit.api import csv as csvs
from olmkit.engine.runtime.cache import Cache
from olmkit.engine.v0 import meta
from olmkit.kube import kinds
from olmkit.objects import Object, name_of, namespace_of, uid_of

_HASH = "olm.permissions.hash"


def subject(account: str, namespace: str) -> Object:
    return {"kind": "ServiceAccount", "name": account, "namespace": namespace}


def role_ref(kind: str, name: str) -> Object:
    return {"apiGroup": kinds.ROLE.group, "kind": kind, "name": name}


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
    rules = item.get("rules", [])
    bound = {
        "roleRef": role_ref(role["kind"], name_of(role)),
        "subjects": [subject(item["serviceAccountName"], namespace_of(csv))],
    }

    def metadata(content: object) -> Object:
        labels = meta.owner_labels(csv) | {_HASH: meta.digest(content)}
        return {**role["metadata"], "labels": labels}

    return [
        role | {"metadata": metadata(rules), "rules": rules},
        role | {"kind": f"{role['kind']}Binding", "metadata": metadata(bound)} | bound,
    ]


def granted(cache: Cache, csv: Object, account: str, namespace: str | None) -> Iterator[Object]:
    """The rules that one of the CSV's accounts holds in a namespace, or with None everywhere.

    What belongs to another CSV does not count, since it will go with that CSV.
    """
    home = namespace_of(csv)
    bindings = chain(
        cache.all(kinds.ROLE_BINDING, namespace) if namespace else (),
        cache.all(kinds.CLUSTER_ROLE_BINDING),
    )
    for binding in bindings:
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
