"""Keeps OperatorGroups' status, roles and provided APIs, and the labels on their targets."""

from collections.abc import Iterable

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.v0 import meta
from olmkit.engine.v0.controller import Engine, all_in_namespace, controller, itself, owners
from olmkit.engine.v0.groups import rules
from olmkit.kube import kinds
from olmkit.objects import Object, dig, labels_of, name_of, namespace_of, timestamp


def _selecting_groups(engine: Engine, _: Object) -> Iterable[Key]:
    groups = engine.cache.all(olm.OPERATOR_GROUP)
    return (key_of(group) for group in groups if dig(group, "spec", "selector"))


@controller(
    "OperatorGroup",
    {
        olm.OPERATOR_GROUP: all_in_namespace(olm.OPERATOR_GROUP),
        kinds.SERVICE_ACCOUNT: all_in_namespace(olm.OPERATOR_GROUP),
        kinds.NAMESPACE: _selecting_groups,
    },
)
async def reconcile_status(engine: Engine, key: Key) -> None:
    namespace, group = key[0], engine.cache.by_key(olm.OPERATOR_GROUP, key)
    if group is None:
        return
    conditions = []
    if engine.group(namespace) is None:
        message = "Multiple OperatorGroup found in the same namespace"
        conditions.append(
            meta.condition("MultipleOperatorGroup", True, "MultipleOperatorGroupsFound", message)
        )
    account_name = dig(group, "spec", "serviceAccountName", default="")
    account = engine.cache.get(kinds.SERVICE_ACCOUNT, account_name, namespace)
    if account_name and not account:
        message = f"ServiceAccount {account_name} not found"
        conditions.append(
            meta.condition("OperatorGroupServiceAccount", True, "ServiceAccountNotFound", message)
        )
    now = timestamp()
    status = {
        "namespaces": rules.select_targets(group, engine.cache.all(kinds.NAMESPACE)),
        "serviceAccountRef": account and meta.reference(account),
        "conditions": meta.stamped(conditions, group, now),
    }
    await engine.writer.set_status(group, meta.dated(status, group, now))


def _group_and_intersecting(engine: Engine, group: Object) -> Iterable[Key]:
    """The group comes first, so that it is the one to yield if its change made a conflict."""
    others = rules.intersecting(group, engine.cache.all(olm.OPERATOR_GROUP))
    return map(key_of, [group, *others])


@controller(
    "provided APIs of",
    {olm.OPERATOR_GROUP: _group_and_intersecting, olm.CSV: all_in_namespace(olm.OPERATOR_GROUP)},
    workers=1,  # so that two groups never claim one API at the same moment
)
async def reconcile_apis(engine: Engine, key: Key) -> None:
    group = engine.group(key[0])
    if group is None or not rules.has_status(group) or dig(group, "spec", "staticProvidedAPIs"):
        return
    taken = rules.taken_apis(group, engine.cache.all(olm.OPERATOR_GROUP))
    apis = rules.claimable_apis(group, engine.csvs(key[0]), taken)
    if apis != rules.provided_apis(group):
        annotations = {keys.PROVIDED_APIS: ",".join(sorted(apis))}
        await engine.writer.patch(group, {"metadata": {"annotations": annotations}})


@controller(
    "roles of",
    {olm.OPERATOR_GROUP: itself, kinds.CLUSTER_ROLE: owners(olm.OPERATOR_GROUP)},
    delay=0.2,
)
async def reconcile_roles(engine: Engine, key: Key) -> None:
    namespace, name = key
    if group := engine.cache.get(olm.OPERATOR_GROUP, name, namespace):
        await engine.writer.ensure_all(_role(group, level) for level in ("admin", "edit", "view"))
    else:
        deleted = olm.OPERATOR_GROUP.new(name, namespace)
        await engine.writer.delete_all(engine.owned(deleted, kinds.CLUSTER_ROLE))


def _role(group: Object, level: str) -> Object:
    """A ClusterRole that aggregates one level of access to all of the group's APIs."""
    suffix = f".{level}-{meta.digest(f'{namespace_of(group)}/{name_of(group)}/{level}')}"
    labels = sorted(meta.aggregation_label(api, level) for api in rules.provided_apis(group))
    selectors = [{"matchLabels": {label: "true"}} for label in labels]
    return kinds.CLUSTER_ROLE.new(
        f"olm.og.{name_of(group)}"[: 253 - len(suffix)] + suffix,
        metadata={"labels": meta.MANAGED | meta.owner_labels(group)},
        aggregationRule={"clusterRoleSelectors": selectors} if selectors else None,
    )


def _targets(_: Engine, group: Object) -> Iterable[Key]:
    return [("", name) for name in rules.targets(group)]


@controller("Namespace", {kinds.NAMESPACE: itself, olm.OPERATOR_GROUP: _targets})
async def reconcile_namespace(engine: Engine, key: Key) -> None:
    namespace = engine.cache.get(kinds.NAMESPACE, key[1])
    if namespace is None:
        return
    groups = engine.cache.all(olm.OPERATOR_GROUP)
    wanted = {rules.namespace_label(group) for group in groups if key[1] in rules.targets(group)}
    present = {label for label in labels_of(namespace) if label.startswith(keys.GROUP_LABEL_PREFIX)}
    if wanted != present:
        changes = dict.fromkeys(present) | dict.fromkeys(wanted, "")
        await engine.writer.patch(namespace, {"metadata": {"labels": changes}})
