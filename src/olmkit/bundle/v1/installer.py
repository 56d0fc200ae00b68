"""The account with which releases of OLM v1 before v1.11.0 install a bundle."""

import copy
import re
from collections.abc import Iterator, Sequence

from olmkit.api import rbac, v1
from olmkit.bundle.fields import shape_of
from olmkit.kube import kinds
from olmkit.objects import Object, dig, group_of, name_of, namespace_of
from olmkit.yamlio.shapes import decode

_RBAC = kinds.ROLE.group


def installer_rbac(
    objects: Sequence[Object], namespace: str, *, package: str, bundle: str
) -> list[Object]:
    """The least account that can manage these rendered objects, with its roles and bindings.

    It is for a ClusterExtension named after the package. The roles are named after the bundle,
    so that those of the next version add to them: an upgrade must delete the old objects too.
    """
    account = kinds.SERVICE_ACCOUNT.new(f"{package}-installer", namespace)
    objects = list(map(_well_typed, objects))
    finalizers = _rule(v1.GROUP, f"{v1.CLUSTER_EXTENSION.plural}/finalizers", ["update"], [package])
    needs = [(True, finalizers), *_to_manage(objects), *_to_grant(objects)]
    everywhere = _without_repeats([rule for is_global, rule in needs if is_global], [])
    local = _without_repeats([rule for is_global, rule in needs if not is_global], everywhere)
    printed = [account]
    for kind, rules in ((kinds.CLUSTER_ROLE, everywhere), (kinds.ROLE, local)):
        if rules:
            role = kind.new(f"{bundle}-installer", namespace, rules=rules)
            printed += [role, binding(role, name_of(account), namespace)]
    return printed


def binding(role: Object, account: str, namespace: str) -> Object:
    """What gives a Role or ClusterRole to a ServiceAccount. It has the role's name."""
    kind = kinds.ROLE_BINDING if kinds.ROLE.matches(role) else kinds.CLUSTER_ROLE_BINDING
    return kind.new(
        name_of(role),
        namespace_of(role),
        subjects=[{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
        roleRef={"apiGroup": _RBAC, "kind": role["kind"], "name": name_of(role)},
    )


def _well_typed(obj: Object) -> Object:
    """v1 passes roles and bindings on unchecked. The API server refuses what this leaves out."""
    if obj["kind"].endswith(("Role", "RoleBinding")):
        decode(obj := copy.deepcopy(obj), shape_of(obj["kind"]))
    return obj


def _to_manage(objects: Sequence[Object]) -> Iterator[tuple[bool, Object]]:
    """Each rule, and whether it must hold in the whole cluster."""
    names: dict[tuple[str, str], set[str]] = {}
    for obj in objects:
        names.setdefault((group_of(str(obj.get("apiVersion"))), obj["kind"]), set()).add(
            name_of(obj)
        )
    for (group, kind), own in names.items():
        plural, is_global = _plural(kind), kind in v1.CLUSTER_SCOPED
        # v1 watches each kind in every namespace, and RBAC cannot limit `create` to some names.
        yield True, _rule(group, plural, ["list", "watch"])
        yield is_global, _rule(group, plural, ["create"])
        yield is_global, _rule(group, plural, ["get", "update", "patch", "delete"], sorted(own))


def _to_grant(objects: Sequence[Object]) -> Iterator[tuple[bool, Object]]:
    """Kubernetes lets an account grant only what it holds, unless it may escalate or bind."""
    known = set()
    for role in (obj for obj in objects if obj["kind"] in ("Role", "ClusterRole")):
        yield from ((role["kind"] == "ClusterRole", rule) for rule in role.get("rules") or ())
        if dig(role, "aggregationRule", "clusterRoleSelectors"):
            yield True, _rule(_RBAC, "clusterroles", ["escalate"])  # a create has no name to match
        else:
            known.add((role["kind"], name_of(role)))
    for obj in (obj for obj in objects if obj["kind"] in ("RoleBinding", "ClusterRoleBinding")):
        kind, name = (dig(obj, "roleRef", key, default="") for key in ("kind", "name"))
        if (kind, name) not in known:
            yield obj["kind"] == "ClusterRoleBinding", _rule(_RBAC, _plural(kind), ["bind"], [name])


def _without_repeats(rules: list[Object], held: list[Object]) -> list[Object]:
    kept: list[Object] = []
    for rule in rules:
        if not rbac.covers(held + kept, rule):
            kept.append(rule)
    return kept


def _rule(group: str, resource: str, verbs: list[str], names: Sequence[str] = ()) -> Object:
    limit = {"resourceNames": list(names)} if names else {}
    return {"apiGroups": [group], "resources": [resource], **limit, "verbs": verbs}


def _plural(kind: str) -> str:
    return re.sub("y$", "ie", re.sub("s$", "se", kind.lower())) + "s"
