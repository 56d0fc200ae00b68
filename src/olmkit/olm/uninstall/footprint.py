"""What an uninstall deletes besides the release: what OLM made, and what its namespaces hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from olmkit.api import csv, keys
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import (
    Kind,
    Object,
    annotations_of,
    dig,
    group_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    ref,
)
from olmkit.olm import inventory
from olmkit.olm.installation import Installation

BACKED_KINDS = (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS, kinds.API_SERVICE)
"""These send the API server's requests to a Service."""
ACCESS_KINDS = (
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.ROLE,
    kinds.ROLE_BINDING,
    kinds.SERVICE_ACCOUNT,
)

# What Kubernetes and OLM put in a namespace, with no label or owner to show that.
_AUTOMATIC = ("kube-root-ca.crt", "pprof-cert", "packageserver-controller-lock")

# The labels on the CatalogSources and OperatorGroups that olmkit makes to install a package.
_MADE_BY_OLMKIT = (keys.PACKAGE, "olmkit.managed")

UNREADABLE = "*"
"""The name that stands for resources behind a dead conversion webhook, which cannot be listed."""


@dataclass(frozen=True)
class Footprint:
    """Objects that were read from the cluster, sorted by what an uninstall does with them."""

    installation: Installation
    namespaces: list[str]
    """Those to delete."""
    csvs: list[Object]
    subscriptions: list[Object]
    configuration: list[Object]
    """The CatalogSources and OperatorGroups of all namespaces, which go with their CRDs."""
    crds: list[Object]
    """Every CRD other than OLM's."""
    custom: list[tuple[Kind, Object]]
    """The resources of those CRDs in the namespaces to delete."""
    others: list[Object]
    """What OLM makes in any namespace, and everything else in the namespaces to delete."""

    @cached_property
    def operators(self) -> list[Object]:
        return [obj for obj in self.csvs if not self._is_package_server(obj, name_of(obj))]

    @cached_property
    def made_by_olm(self) -> list[Object]:
        """olmkit deletes these, since the garbage collector cannot once OLM's CRDs are gone."""
        return list(filter(self.is_made_by_olm, self.others))

    @property
    def group_roles(self) -> list[Object]:
        group = olm.OPERATOR_GROUP.name
        return [obj for obj in self.made_by_olm if labels_of(obj).get(keys.OWNER_KIND) == group]

    @cached_property
    def backed(self) -> list[Object]:
        """Webhooks and APIServices that would be left with no backend, whoever made them."""
        found = (obj for obj in self.others if is_one_of(BACKED_KINDS, obj))
        return [obj for obj in found if self.is_made_by_olm(obj) or self._loses_all_backends(obj)]

    @cached_property
    def partly_backed(self) -> list[tuple[Object, list[str]]]:
        """Configurations in which only some webhooks lose their backend, with their names."""
        found = (obj for obj in self.others if is_one_of(BACKED_KINDS, obj))
        dead = ((obj, self._dead_webhooks(obj)) for obj in found if obj not in self.backed)
        return [(obj, names) for obj, names in dead if names]

    @cached_property
    def converted(self) -> list[Object]:
        """The CRDs whose conversion webhook will stop."""
        path = ("spec", "conversion", "webhook", "clientConfig")
        return [crd for crd in self.crds if self._loses_backend(dig(crd, *path))]

    @cached_property
    def operands(self) -> list[tuple[Kind, Object]]:
        """OLM's label on a CRD outlasts the CSV, which another uninstaller may have deleted."""
        marked = {name_of(crd) for crd in self.crds if keys.MANAGED in labels_of(crd)}
        return [(k, obj) for k, obj in self.custom if k.resource in marked or self._operators_of(k)]

    def may_be_reconciled(self, kind: Kind) -> bool:
        """Whether an operator may still act on the kind. True if no CSV owns the kind."""
        operators = self._operators_of(kind)
        return not operators or any(map(self._is_running, operators))

    def _operators_of(self, kind: Kind) -> list[Object]:
        owned = ((it, crd) for it in self.operators for crd in csv.crds(it, "owned"))
        return [operator for operator, crd in owned if crd.get("name") == kind.resource]

    def _is_running(self, operator: Object) -> bool:
        names = [deployment.get("name") for deployment in csv.deployments(operator)]
        return any(
            dig(obj, "status", "availableReplicas")
            for obj in filter(kinds.DEPLOYMENT.matches, self.others)
            if name_of(obj) in names and namespace_of(obj) == namespace_of(operator)
        )

    def lost_operators(self) -> list[str]:
        """Installed operators, those being installed, and those that outlive their CSV."""
        present = set(map(_key, self.csvs))
        installed = ((it, dig(it, "status", "installedCSV")) for it in self.subscriptions)
        waiting = (it for it, name in installed if (namespace_of(it), name) not in present)
        orphans = (
            obj
            for obj in filter(kinds.DEPLOYMENT.matches, self.made_by_olm)
            if (owner := labels_of(obj).get(keys.OWNER))
            and (namespace_of(obj), owner) not in present
            and not self._is_package_server(obj, owner)
        )
        return [ref(obj) for obj in (*self.operators, *waiting, *orphans)]

    def lost_objects(self) -> list[str]:
        """Other people's objects that would be deleted, or would lose their backend."""
        group = self.installation.generation.main_kind.group
        released = {item.ref for item in self.installation.owned}
        found = self.others + self.configuration + [obj for _, obj in self.custom]
        inside = [obj for obj in found if namespace_of(obj) in self.namespaces]
        present = {obj["kind"] for obj in inside}
        services = set(map(_key, filter(kinds.SERVICE.matches, inside)))
        derived = [obj for obj in inside if kinds.ENDPOINTS.matches(obj) and _key(obj) in services]
        foreign = [obj for obj in inside if _is_foreign(obj, present, group) and obj not in derived]
        foreign += (
            obj
            for obj in self.configuration
            if namespace_of(obj) not in self.namespaces and _is_foreign(obj, set(), group)
            if labels_of(obj).keys().isdisjoint(_MADE_BY_OLMKIT)
        )
        pointing = [*self.backed]
        pointing += (obj for obj, _ in self.partly_backed)
        others = (obj for obj in foreign + pointing if not self.is_made_by_olm(obj))
        return sorted(set(map(ref, others)) - released)

    def is_made_by_olm(self, obj: Object) -> bool:
        return _is_made_by_olm(obj)

    def _is_package_server(self, obj: Object, csv_name: str) -> bool:
        is_beside_olm = namespace_of(obj) == self.installation.namespace
        return is_beside_olm and csv_name.partition(".")[0] == inventory.PACKAGE_SERVER

    def _dead_webhooks(self, obj: Object) -> list[str]:
        hooks = obj.get("webhooks") or ()
        return [it["name"] for it in hooks if self._loses_backend(it.get("clientConfig"))]

    def _loses_all_backends(self, obj: Object) -> bool:
        configs = [webhook.get("clientConfig") for webhook in obj.get("webhooks") or ()]
        return all(map(self._loses_backend, configs or [obj.get("spec")]))

    def _loses_backend(self, config: Object | None) -> bool:
        address = dig(config, "service", "namespace"), dig(config, "service", "name")
        return address[0] in self.namespaces or address in self._operator_services

    @cached_property
    def _operator_services(self) -> set[tuple[str, str]]:
        """The Services that OLM made for operators, and any that select an operator's pods."""
        services = list(filter(kinds.SERVICE.matches, self.others))
        found = set(map(_key, filter(_is_made_by_olm, services)))
        for operator in self.csvs:
            namespace = namespace_of(operator)
            for deployment in csv.deployments(operator):
                found.add((namespace, f"{deployment.get('name', '').replace('.', '-')}-service"))
                labels = dig(deployment, "spec", "template", "metadata", "labels") or {}
                for service in services:
                    selector = dig(service, "spec", "selector", default={}).items()
                    if (
                        namespace_of(service) == namespace
                        and selector
                        and selector <= labels.items()
                    ):
                        found.add(_key(service))
        return found


def _key(obj: Object) -> tuple[str, str]:
    return namespace_of(obj), name_of(obj)


def is_one_of(wanted: Iterable[Kind], obj: Object) -> bool:
    return any(kind.matches(obj) for kind in wanted)


def _is_made_by_olm(obj: Object) -> bool:
    if kinds.SERVICE_ACCOUNT.matches(obj) and name_of(obj) == "default":
        return False
    owners = owners_of(obj)
    if owners and all(group_of(owner["apiVersion"]) == olm.GROUP for owner in owners):
        return True
    # Operators copy their own labels to their operands' objects, which then have other owners.
    if any(owner["kind"] not in (kinds.CRD.name, kinds.API_SERVICE.name) for owner in owners):
        return False
    labels = labels_of(obj)
    owned = labels.get(keys.OWNER_KIND) in (olm.CSV.name, olm.OPERATOR_GROUP.name)
    is_labelled = owned or labels.get(keys.MANAGED) == "true"
    return is_labelled and is_one_of(BACKED_KINDS + ACCESS_KINDS, obj)


def _is_foreign(obj: Object, present: set[str], group: str) -> bool:
    """Whether deleting it needs `--force`. `present` names the kinds in the namespaces to delete.

    An object whose owner is there too does not count, since its owner does. Nor does one
    whose owner is in OLM's API `group`.
    """
    owners = owners_of(obj)
    derived = any(it["kind"] in present or group_of(it["apiVersion"]) == group for it in owners)
    token = annotations_of(obj).get(keys.SERVICE_ACCOUNT_NAME)
    is_default = kinds.SERVICE_ACCOUNT.matches(obj) and name_of(obj) == "default"
    automatic = is_default or name_of(obj) in _AUTOMATIC
    return not (derived or token or automatic or is_terminating(obj))
