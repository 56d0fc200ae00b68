"""All that goes with OLM, beyond its release: what it made, and what lives in its namespaces."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from olmkit.api import csv, keys
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import (
    Kind,
    Object,
    dig,
    group_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    ref,
    selects,
)
from olmkit.olm.installation import Installation
from olmkit.olm.release import inventory

BACKED_KINDS = (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS, kinds.API_SERVICE)
"""These send the API server's requests to a Service."""
ACCESS_KINDS = (
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.ROLE,
    kinds.ROLE_BINDING,
    kinds.SERVICE_ACCOUNT,
)

# What Kubernetes and OLM put in a namespace, with nothing to say so.
_FURNITURE = ("kube-root-ca.crt", "pprof-cert", "packageserver-controller-lock")

Found = tuple[Kind, Object]

UNREADABLE = "*"
"""The name that stands for resources behind a dead conversion webhook, which cannot be listed."""


@dataclass(frozen=True)
class Footprint:
    """A snapshot of the cluster, and what an uninstall makes of it."""

    installation: Installation
    csvs: list[Object]
    subscriptions: list[Object]
    crds: list[Object]
    """Other than OLM's."""
    custom: list[Found]
    """The resources of those CRDs in the namespaces that go."""
    others: list[Found]
    """What OLM makes in any namespace, and everything else in the namespaces that go."""

    @cached_property
    def namespaces(self) -> list[str]:
        return self.installation.namespaces

    @cached_property
    def operators(self) -> list[Object]:
        return [obj for obj in self.csvs if not self._is_package_server(obj, name_of(obj))]

    @cached_property
    def made_by_olm(self) -> list[Found]:
        """Deleted by name: once OLM's CRDs are gone, the garbage collector could not."""
        return [(kind, obj) for kind, obj in self.others if _is_made_by_olm(kind, obj)]

    @property
    def group_roles(self) -> list[Found]:
        return [
            (kind, obj)
            for kind, obj in self.made_by_olm
            if labels_of(obj).get(keys.OWNER_KIND) == olm.OPERATOR_GROUP.name
        ]

    @cached_property
    def backed(self) -> list[Found]:
        """Webhooks and APIServices that would be left with no backend, whoever made them."""
        return [
            (kind, obj)
            for kind, obj in self.others
            if kind in BACKED_KINDS
            and (_is_made_by_olm(kind, obj) or all(map(self._is_dying, _backends(obj))))
        ]

    @cached_property
    def converted(self) -> list[Object]:
        """The CRDs whose conversion webhook goes."""
        path = ("spec", "conversion", "webhook", "clientConfig", "service")
        return [crd for crd in self.crds if self._is_dying(dig(crd, *path))]

    @cached_property
    def operands(self) -> list[Found]:
        """OLM's label on a CRD outlasts the CSV, which another uninstaller may have deleted."""
        marked = {name_of(crd) for crd in self.crds if keys.MANAGED in labels_of(crd)}
        return [
            (kind, obj)
            for kind, obj in self.custom
            if kind.resource in marked or self._operators_of(kind)
        ]

    def is_attended(self, kind: Kind) -> bool:
        """Whether anything may still act on the kind. With no CSV to tell, it may."""
        operators = self._operators_of(kind)
        return not operators or any(map(self._is_running, operators))

    def _operators_of(self, kind: Kind) -> list[Object]:
        return [
            operator
            for operator in self.operators
            if any(crd.get("name") == kind.resource for crd in csv.crds(operator, "owned"))
        ]

    def _is_running(self, operator: Object) -> bool:
        names = [deployment.get("name") for deployment in csv.deployments(operator)]
        return any(
            dig(obj, "status", "availableReplicas")
            for kind, obj in self.others
            if kind == kinds.DEPLOYMENT
            and name_of(obj) in names
            and namespace_of(obj) == namespace_of(operator)
        )

    def lost_operators(self) -> list[str]:
        """With those still being installed, and those that run on after their CSV has gone."""
        present = {(namespace_of(obj), name_of(obj)) for obj in self.csvs}
        waiting = (
            subscription
            for subscription in self.subscriptions
            if (namespace_of(subscription), dig(subscription, "status", "installedCSV"))
            not in present
        )
        orphans = (
            obj
            for kind, obj in self.made_by_olm
            if kind == kinds.DEPLOYMENT
            and (owner := labels_of(obj).get(keys.OWNER))
            and (namespace_of(obj), owner) not in present
            and not self._is_package_server(obj, owner)
        )
        return [ref(obj) for obj in (*self.operators, *waiting, *orphans)]

    def lost_objects(self) -> list[str]:
        """Other people's workloads and data in the namespaces that go, and what points at them."""
        released = {item.ref for item in self.installation.owned}
        inside = [
            found
            for found in self.others + self.custom
            if namespace_of(found[1]) in self.namespaces
        ]
        present = {kind.name for kind, _ in inside}
        services = {
            (namespace_of(obj), name_of(obj)) for kind, obj in inside if kind == kinds.SERVICE
        }
        residents = [
            obj
            for kind, obj in inside
            if _is_someones(kind, obj, present)
            and not (kind.name == "Endpoints" and (namespace_of(obj), name_of(obj)) in services)
        ]
        pointing = [obj for kind, obj in self.backed if not _is_made_by_olm(kind, obj)]
        return sorted({ref(obj) for obj in residents + pointing} - released)

    def _is_package_server(self, obj: Object, csv_name: str) -> bool:
        at_home = namespace_of(obj) == self.installation.namespace
        return at_home and csv_name.partition(".")[0] == inventory.PACKAGE_SERVER

    def _is_dying(self, service: Object | None) -> bool:
        if not service:
            return False
        address = (service.get("namespace"), service.get("name"))
        return address[0] in self.namespaces or address in self._dying_services

    @cached_property
    def _dying_services(self) -> set[tuple[str, str]]:
        """Those that OLM makes for operators, and any other that selects an operator's pods."""
        services = [obj for kind, obj in self.others if kind == kinds.SERVICE]
        dying = {
            (namespace_of(obj), name_of(obj))
            for obj in services
            if _is_made_by_olm(kinds.SERVICE, obj)
        }
        for operator in self.csvs:
            home = namespace_of(operator)
            for deployment in csv.deployments(operator):
                dying.add((home, f"{deployment.get('name', '').replace('.', '-')}-service"))
                dying |= {(home, name) for name in _selecting(deployment, home, services)}
        return dying


def _selecting(deployment: Object, namespace: str, services: Iterable[Object]) -> Iterator[str]:
    pod_labels = dig(deployment, "spec", "template", "metadata", "labels", default={})
    for service in services:
        selector = namespace_of(service) == namespace and dig(service, "spec", "selector")
        if selector and selects({"matchLabels": selector}, pod_labels):
            yield name_of(service)


def _backends(obj: Object) -> list[Object | None]:
    webhooks = obj.get("webhooks") or ()
    services = [dig(webhook, "clientConfig", "service") for webhook in webhooks]
    return services or [dig(obj, "spec", "service")]


def _is_made_by_olm(kind: Kind, obj: Object) -> bool:
    if kind == kinds.SERVICE_ACCOUNT and name_of(obj) == "default":
        return False
    owners = dig(obj, "metadata", "ownerReferences", default=())
    if owners and all(group_of(owner["apiVersion"]) == olm.GROUP for owner in owners):
        return True
    # Operators copy their own labels to their operands' objects, which then have other owners.
    if any(owner["kind"] not in (kinds.CRD.name, kinds.API_SERVICE.name) for owner in owners):
        return False
    marks = labels_of(obj)
    owned = marks.get(keys.OWNER_KIND) in (olm.CSV.name, olm.OPERATOR_GROUP.name)
    return kind in BACKED_KINDS + ACCESS_KINDS and (owned or marks.get(keys.MANAGED) == "true")


def _is_someones(kind: Kind, obj: Object, present: set[str]) -> bool:
    """Whether it is worth a question. `present` names the kinds in the namespaces that go.

    What has an owner there is covered by the question about its owner.
    """
    owners = dig(obj, "metadata", "ownerReferences", default=())
    derived = any(it["kind"] in present or group_of(it["apiVersion"]) == olm.GROUP for it in owners)
    token = dig(obj, "metadata", "annotations", "kubernetes.io/service-account.name")
    is_default = kind == kinds.SERVICE_ACCOUNT and name_of(obj) == "default"
    furniture = is_default or name_of(obj) in _FURNITURE or _is_made_by_olm(kind, obj)
    return not (derived or token or furniture or is_terminating(obj))
