"""An installed operator's RBAC rights, each with the namespaces in which it holds."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple, TypeVar

from olmkit.api import csv as csvs
from olmkit.api import grants, installmode, keys, kinds, openshift, pods, privileges, rbac
from olmkit.api.grants import Grant, Scope, Subject
from olmkit.api.rbac import Right
from olmkit.api.v1 import Olm
from olmkit.errors import InputError
from olmkit.lint.discovery import Discovery
from olmkit.objects import Object, labels_of, name_of
from olmkit.results import Result

K = TypeVar("K")
T = TypeVar("T")

MAX_COMBINATIONS = 200_000
BY_OLM = "OLM"
KUBERNETES = Discovery([])
"""The built-in resources alone."""
OPENSHIFT_GROUPS = frozenset(it for it in openshift.API_GROUPS if it.endswith(".openshift.io"))

_VERBS = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")
_DEFAULT_ROLES = ("cluster-admin", "admin", "edit", "view", "system:basic-user", "system:discovery")


class Place(NamedTuple):
    """Where a right holds. With `binding`, that is wherever its subject has been given a role."""

    scope: Literal["cluster", "namespace", "binding"]
    namespaces: tuple[str, ...] = ()

    @property
    def rank(self) -> tuple[str, int, tuple[str, ...]]:
        """Sorts the widest first."""
        return self.scope, -len(self.namespaces), self.namespaces

    def includes(self, other: "Place") -> bool:
        is_within = other.scope == self.scope and set(other.namespaces) <= set(self.namespaces)
        return self.scope == "cluster" or is_within

    def __str__(self) -> str:
        if self.scope != "namespace":
            return "cluster-wide" if self.scope == "cluster" else "where that binding holds"
        return f"in namespace{'s' if self.namespaces[1:] else ''} {', '.join(self.namespaces)}"


class Held(NamedTuple):
    """A subject's one verb on one thing, or its binding to a role that the bundle lacks."""

    subject: Subject
    place: Place
    right: Right | None
    role: str
    source: str
    """A field of the CSV, the title of a role or binding, or `BY_OLM`."""
    is_own: bool
    """Whether the subject is one of the operator's accounts."""
    is_effective: bool = True


class Holdings:
    """Answers who holds a right, without a pass over all the others."""

    def __init__(self, held: Iterable[Held], renamed: Mapping[Subject, Subject] = {}) -> None:
        """`renamed` has the name in `held` for an account that another version calls otherwise."""
        self._renamed = renamed
        self._index: dict[tuple[str, str], dict[str | None, list[tuple[Held, Object]]]] = {}
        self._roles: list[Held] = []
        for item in held:
            if item.right:
                by_name = self._index.setdefault(_key(item.right), {})
                by_name.setdefault(item.right.name, []).append((item, item.right.as_rule()))
            else:
                self._roles.append(item)

    def giving(self, right: Right, *, any_name: bool = False) -> Iterator[Held]:
        """With `any_name`, also those that give it only for a named object."""
        group, resource = _key(right)
        for key in dict.fromkeys(product((group, "*"), (resource, "*"))):
            by_name = self._index.get(key, {})
            for name in by_name if any_name else dict.fromkeys((None, right.name)):
                asked = right._replace(name=name)
                yield from (it for it, rule in by_name.get(name, ()) if rbac.gives(rule, asked))

    def covering(self, wanted: Held) -> Iterator[Held]:
        """Those that give as much in at least the same namespaces, to any subject."""
        bound = (it for it in self._roles if it.role == wanted.role)
        found = self.giving(wanted.right) if wanted.right else bound
        return (it for it in found if it.place.includes(wanted.place))

    def has(self, wanted: Held) -> bool:
        alike = wanted.subject, self._renamed.get(wanted.subject)
        return any(it.subject in alike for it in self.covering(wanted))


def _key(right: Right) -> tuple[str, str]:
    return right.group, "*" if "*" in right.resource else right.resource


def held_after_install(
    objects: Sequence[Object],
    discovery: Discovery,
    namespace: str,
    targets: Sequence[str],
    olm: Olm,
) -> list[Held]:
    """Every right once, without those that a wider right of the same subject includes."""
    places = {
        Scope.CLUSTER: Place("cluster"),
        Scope.TARGET_NAMESPACES: Place("namespace", tuple(dict.fromkeys((namespace, *targets)))),
        Scope.OWN_NAMESPACE: Place("namespace", (namespace,)),
    }
    accounts = own_accounts(objects, namespace)

    def expand(subject: Subject, place: Place, given: Object | str, source: str) -> Iterator[Held]:
        subject = _in_namespace(subject, namespace)
        base = Held(subject, place, None, "", source, subject in accounts)
        rules = [given] if isinstance(given, dict) else grants.DEFAULT_ROLES.get(given, ())
        if isinstance(given, str):
            yield base._replace(role=given)
        for right in (right for rule in rules for right in rbac.rights(rule)):
            yield base._replace(right=right, is_effective=takes_effect(right, place, discovery))

    modes = installmode.needed(namespace, targets)[:1]
    declared = list(grants.declared(objects, modes, _already_bound(objects)))
    require_few_combinations(it.rule for it in declared if it.rule)
    given: list[tuple[Subject, Place, Object | str, str]] = []
    [csv] = grants.of_kind(objects, kinds.CSV.name)
    for it in declared:
        place = Place("binding") if it.subject.kind == grants.BOUND else places[it.scope]
        if olm == "v0" and modes == ["AllNamespaces"] and _is_labelled(it.manifest, csv, namespace):
            place = places[Scope.CLUSTER]
        given.append((it.subject, place, it.role or it.rule or {}, _source(it)))
    for account, place, what in _added_by_olm(objects, declared, namespace, targets, olm):
        given.append((Subject("ServiceAccount", account), place, what, BY_OLM))
    return _without_repeats([it for each in given for it in expand(*each)])


def own_accounts(objects: Sequence[Object], namespace: str) -> list[Subject]:
    return [Subject("ServiceAccount", it, namespace) for it in sorted(grants.own_accounts(objects))]


def _already_bound(objects: Sequence[Object]) -> list[str]:
    """Whoever holds one of Kubernetes' roles gets the rules of a manifest that takes its name."""
    unbound = grants.roles(objects).keys() - set(map(grants.role_of, grants.bindings(objects)))
    reserved = [title for title in unbound if title.startswith("ClusterRole system:")]
    return [*reserved, *(f"ClusterRole {name}" for name in _DEFAULT_ROLES)]


def require_few_combinations(rules: Iterable[Object]) -> None:
    """A rule, of RBAC or of a webhook, stands for every combination of the items of its lists."""
    sizes = ((len(it) or 1 for it in rule.values() if isinstance(it, list)) for rule in rules)
    if sum(map(math.prod, sizes)) > MAX_COMBINATIONS:
        raise InputError(
            f"the bundle's rules have more than the limit of {MAX_COMBINATIONS:,} combinations"
        )


def _is_labelled(role: Object, csv: Object, namespace: str) -> bool:
    """OLM v0 finds the Roles to make cluster-wide by these labels, which a manifest can carry."""
    labels = labels_of(role)
    owner = labels.get(keys.OWNER), labels.get(keys.OWNER_KIND), labels.get(keys.OWNER_NAMESPACE)
    return role["kind"] == "Role" and owner == (name_of(csv), kinds.CSV.name, namespace)


def _in_namespace(subject: Subject, namespace: str) -> Subject:
    is_local = subject.kind == "ServiceAccount" and not subject.namespace
    return subject._replace(namespace=namespace) if is_local else subject


def _source(grant: Grant) -> str:
    is_in_csv = grant.manifest["kind"] == kinds.CSV.name
    return str(grant.path[3]) if is_in_csv else grants.title(grant.manifest)


def takes_effect(right: Right, place: Place, discovery: Discovery) -> bool:
    """Kubernetes checks a request for a cluster-scoped resource against no RoleBinding."""
    if place.scope != "namespace":
        return True
    if right.url is not None or (right.group == "" and right.resource in ("users", "groups")):
        return False
    resource = discovery.find(right.group, right.resource)
    verbs = ("get", "bind") if right.verb == "*" else (right.verb,)
    return resource is None or any(map(resource.is_granted_by_role, verbs))


def _added_by_olm(
    objects: Sequence[Object],
    declared: Sequence[Grant],
    namespace: str,
    targets: Sequence[str],
    olm: Olm,
) -> Iterator[tuple[str, Place, Object | str]]:
    """An account, where it gets something, and the rule or the role's title."""
    [csv], own = grants.of_kind(objects, kinds.CSV.name), Place("namespace", (namespace,))
    is_global = tuple(targets) == installmode.ALL_NAMESPACES
    if olm == "v1" or (is_global and not _has_permissions_everywhere(csv, declared, namespace)):
        for item in csvs.permissions(csv, "permissions"):
            account = item.get("serviceAccountName") or "default"
            yield account, Place("cluster"), grants.READ_NAMESPACES
    if olm == "v1":
        return
    for account in csvs.accounts(csv):
        yield account or "default", own, grants.condition_rule(name_of(csv))
    served = [*csvs.api_services(csv, "owned"), *csvs.webhooks(csv)]
    for _, deployment, _, pod in grants.pod_specs(objects):
        if any(it.get("deploymentName") == deployment for it in served):
            account = pods.account(pod)
            yield account, own, grants.certificate_rule(deployment)
            yield account, Place("cluster"), f"ClusterRole {grants.AUTH_DELEGATOR}"
            yield account, Place("namespace", ("kube-system",)), f"Role {grants.AUTH_READER}"


def _has_permissions_everywhere(csv: Object, declared: Sequence[Grant], namespace: str) -> bool:
    """Whether other grants cover the CSV's `permissions`. OLM v0 then makes no ClusterRoles."""
    wide: dict[Subject, list[Object]] = defaultdict(list)
    for grant in declared:
        if grant.scope == Scope.CLUSTER and _source(grant) != "permissions":
            rules = [grant.rule] if grant.rule else grants.DEFAULT_ROLES.get(grant.role, [])
            wide[_in_namespace(grant.subject, namespace)] += rules
    return all(
        rbac.covers(wide[Subject("ServiceAccount", account, namespace)], rule)
        for item in csvs.permissions(csv, "permissions")
        for account in [item.get("serviceAccountName") or "default"]
        for rule in item.get("rules", ())
    )


def _without_repeats(held: Sequence[Held]) -> list[Held]:
    first: dict[object, Held] = {}
    for item in held:
        first.setdefault((item.subject, item.place, item.right, item.role), item)
    kept: list[Held] = []
    for own in grouped(first.values(), lambda it: it.subject).values():
        holdings = Holdings(own)
        # Two URL patterns, such as `/a*` and `/a**`, can each include the other.
        kept += (
            item
            for item in own
            if all(it is item or _covers(item, it) for it in holdings.covering(item))
        )
    return kept


def _covers(one: Held, other: Held) -> bool:
    return any(Holdings([one]).covering(other))


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """In the order in which the keys first appear."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def of_other_version(
    held: Sequence[Held],
    accounts: Sequence[Subject],
    other: Sequence[Held],
    theirs: Sequence[Subject],
) -> Holdings:
    """An account that takes the place of one with another name has what that one had."""
    mine, others = (grouped(side, lambda it: it.subject) for side in (held, other))
    holdings = {account: Holdings(others.get(account, ())) for account in theirs}

    def distance(old: Subject, new: Subject) -> int:
        is_kept = [any(holdings[old].covering(it)) for it in mine.get(new, ())]
        return is_kept.count(False) - is_kept.count(True)

    # Any pod may run as `default`, so that is never just another name.
    named = [it for it in accounts if it.name != "default" or it in theirs]
    return Holdings(other, privileges.renamed(theirs, named, distance))


def beyond(held: Sequence[Held], other: Holdings) -> list[Held]:
    """The rights that another version of the operator lacks."""

    def is_own_condition(item: Held) -> bool:
        """Its name changes with every version."""
        return item.source == BY_OLM and bool(item.right and item.right.group == kinds.GROUP)

    return [it for it in held if it.is_effective and not (is_own_condition(it) or other.has(it))]


def in_order(verbs: Collection[str]) -> tuple[str, ...]:
    """The usual verbs as Kubernetes lists them, and then the others."""
    return (*(verb for verb in _VERBS if verb in verbs), *sorted(set(verbs) - set(_VERBS)))


@dataclass(frozen=True, slots=True)
class Permission(Result):
    """A PolicyRule, or a `role` that the bundle does not ship, with who holds it and where."""

    JSON_KEYS = "subject verbs apiGroups resources resourceNames role source effective"

    subject: Subject
    place: Place
    source: str
    effective: bool = True
    """False for a rule about a cluster-scoped resource that holds only in a namespace."""
    role: str | None = None
    verbs: Sequence[str] = ()
    api_groups: Sequence[str] = ()
    resources: Sequence[str] = ()
    resource_names: Sequence[str] = ()
    urls: Sequence[str] = ()

    def json_extras(self) -> Object:
        extras = {"subject": str(self.subject), "nonResourceURLs": self.urls}
        return extras | self.place._asdict()


def as_permissions(held: Sequence[Held]) -> list[Permission]:
    """The rights merged into few rules: the operator's own first, and the widest place first."""
    ranked = sorted(held, key=lambda it: (not it.is_own, it.subject, it.place.rank))
    merged: list[Permission] = []
    alike = grouped(ranked, lambda it: (it.subject, it.place, it.source, it.is_effective))
    for head, items in alike.items():
        merged += (Permission(*head, role=it.role) for it in items if it.role)
        merged += _as_rules(Permission(*head), [it.right for it in items if it.right])
    return merged


def _as_rules(blank: Permission, rights: Sequence[Right]) -> Iterator[Permission]:
    """One rule for all the resources of a group that have the same verbs."""
    by_target = grouped(rights, lambda it: it._replace(verb=""))
    verbs = {target: in_order({it.verb for it in some}) for target, some in by_target.items()}
    rules = grouped(verbs, lambda it: (verbs[it], it.url is None, it.group, it.name))
    for (some, is_resource, group, name), targets in rules.items():
        rule = replace(blank, verbs=some)
        if is_resource:
            resources, names = sorted(it.resource for it in targets), [] if name is None else [name]
            yield replace(rule, api_groups=[group], resources=resources, resource_names=names)
        else:
            yield replace(rule, urls=[str(it.url) for it in targets])
