"""The links between objects: from a Subscription to its catalog, plan, CSV and pods."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

from olmkit.api import csv as csvs
from olmkit.api import installplan, keys
from olmkit.api import kinds as olm
from olmkit.catalog import configmaps
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot.model import Snapshot
from olmkit.kube import kinds
from olmkit.objects import (
    Kind,
    Object,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    selects,
    uid_of,
)

T = TypeVar("T")
K = TypeVar("K")

OLM_NAMESPACE = "olm"
OPENSHIFT_OLM_NAMESPACE = "openshift-operator-lifecycle-manager"
OPENSHIFT_CATALOG_NAMESPACE = "openshift-marketplace"
OLM_DEPLOYMENTS = ("olm-operator", "catalog-operator")
PACKAGE_SERVER = "packageserver"
PACKAGE_API = "v1.packages.operators.coreos.com"
INSTALL_KINDS = (
    olm.SUBSCRIPTION,
    olm.INSTALL_PLAN,
    olm.CSV,
    olm.OPERATOR_GROUP,
    olm.CATALOG_SOURCE,
)
"""The kinds through which OLM installs an operator."""
_CATALOG_LABELS = (keys.CATALOG_SOURCE, configmaps.SOURCE)
_CATALOG_ERROR = re.compile(r"error using catalogsource ([\w.-]+)/([\w.-]+): ([^\]]*)")


class Cluster:
    """What rules are given: a snapshot, its links, and the scope of the question."""

    def __init__(self, snapshot: Snapshot, scope: Scope) -> None:
        self.snapshot = snapshot
        self.scope = scope
        self.is_builtin = keys.is_builtin_engine(snapshot.get(olm.OLM_CONFIG, "cluster"))
        """Whether olmkit's engine is the OLM here. It has no pods and no packageserver."""
        self.installs = [Install(item, snapshot) for item in self.live(olm.SUBSCRIPTION)]
        self.installs_in_scope = [item for item in self.installs if item.scope.overlaps(scope)]
        self.by_namespace = indexed(self.installs, lambda it: [it.namespace])
        self._by_package = indexed(self.installs, lambda it: [it.package])
        self._by_place = indexed(self.installs, lambda it: [(it.namespace, it.package)])
        self._by_source = indexed(self.installs, lambda it: [it.source])
        self.packageserver = snapshot.get(olm.CSV, PACKAGE_SERVER, self.olm_namespace)
        self.csvs = [csv for csv in self.live(olm.CSV) if csv is not self.packageserver]
        """The CSVs of all operators, without OLM's own packageserver."""

    @cached_property
    def olm_namespace(self) -> str:
        deployments = self.snapshot.all(kinds.DEPLOYMENT)
        for obj in (*deployments, *self.snapshot.all(olm.CSV)):
            if name_of(obj) in (*OLM_DEPLOYMENTS, PACKAGE_SERVER) and not _is_operand(obj):
                return namespace_of(obj)
        if self.snapshot.get(kinds.NAMESPACE, OPENSHIFT_OLM_NAMESPACE):
            return OPENSHIFT_OLM_NAMESPACE
        return (self.scope.olm and self.scope.namespace) or OLM_NAMESPACE

    @cached_property
    def global_namespaces(self) -> set[str]:
        """The global catalog namespace or, if the snapshot does not show it, the usual ones."""
        operator = self.snapshot.get(kinds.DEPLOYMENT, "catalog-operator", self.olm_namespace)
        arguments = (it for item in csvs.containers(operator or {}) for it in item.get("args", ()))
        words = [part for argument in arguments for part in argument.split("=", 1)]
        named = {value for flag, value in pairwise(words) if flag in ("-namespace", "--namespace")}
        if named and "$" not in "".join(named):
            return named
        watched = {
            dig(health, "catalogSourceRef", "namespace")
            for install in self.installs
            for health in dig(install.subscription, "status", "catalogHealth", default=())
            if dig(health, "catalogSourceRef", "namespace") != install.namespace
        }
        return watched - {None} or {OLM_NAMESPACE, OPENSHIFT_CATALOG_NAMESPACE}

    def live(self, kind: Kind, namespace: str | None = None) -> list[Object]:
        return list(filter(self.is_live, self.snapshot.all(kind, namespace)))

    def is_live(self, obj: Object) -> bool:
        """Whether neither the object nor its namespace is terminating."""
        return not is_terminating(obj) and not self.is_namespace_terminating(namespace_of(obj))

    def is_namespace_terminating(self, name: str) -> bool:
        return is_terminating(self.snapshot.get(kinds.NAMESPACE, name) or {})

    def sees(self, install: Install, catalog_namespace: str) -> bool:
        """Whether the resolver consults that namespace's catalogs for this install."""
        if catalog_namespace == install.namespace:
            return True
        groups = self.snapshot.all(olm.OPERATOR_GROUP, install.namespace)
        opted_out = any(map(keys.excludes_global_catalogs, groups))
        return catalog_namespace in self.global_namespaces and not opted_out

    def resolving(self, namespace: str) -> list[Scope]:
        """The operators that are blocked when resolution fails in this namespace."""
        return [item.scope for item in self.by_namespace.get(namespace, ()) if item.needs_resolver]

    def visible_catalogs(self, install: Install) -> list[Object]:
        spaces = self._visible_namespaces(install)
        return [catalog for at in spaces for catalog in self.snapshot.all(olm.CATALOG_SOURCE, at)]

    def visible_packages(self, install: Install) -> dict[tuple[str, str], dict[str, Object]]:
        """The part of `packages` that the resolver consults for this install."""
        found = (
            self._catalogs_with_packages.get(at, ()) for at in self._visible_namespaces(install)
        )
        return {key: self.packages[key] for catalogs in found for key in catalogs}

    def _visible_namespaces(self, install: Install) -> list[str]:
        candidates = {install.namespace, *self.global_namespaces}
        return sorted(at for at in candidates if self.sees(install, at))

    def installs_in(self, scope: Scope) -> list[Install]:
        near = self.installs
        if scope.namespace is not None and scope.package is not None:
            near = self._by_place.get((scope.namespace, scope.package), [])
        elif scope.namespace is not None:
            near = self.by_namespace.get(scope.namespace, [])
        elif scope.package is not None:
            near = self._by_package.get(scope.package, [])
        return [] if scope.olm else [item for item in near if scope.overlaps(item.scope)]

    def subscribers(self, catalog: Object) -> list[Install]:
        return self._by_source.get((namespace_of(catalog), name_of(catalog)), [])

    def resolution_errors(self, catalog: Object) -> list[tuple[Install, str]]:
        """The installs whose resolution failed on this catalog, and how."""
        namespace = namespace_of(catalog)
        return [
            (install, match[3])
            for install, match in self.catalog_errors.get((namespace, name_of(catalog)), ())
            if namespace in self.global_namespaces or namespace == install.namespace
        ]

    def crd_owners(self, name: str) -> list[Object]:
        return self._by_owned_crd.get(name, [])

    def lineage(self, csv: Object) -> list[Object]:
        """A CSV and those that it is replacing, newest first."""
        line = {name_of(csv): csv}
        while (name := csvs.replaces(csv)) not in line and (
            earlier := self.snapshot.get(olm.CSV, name, namespace_of(csv))
        ):
            line[name] = csv = earlier
        return list(line.values())

    def installs_of(self, csv_names: Iterable[str], namespace: str) -> list[Install]:
        """Those that wait for one of these CSVs, run it, or are replacing it."""
        found = {it for name in csv_names for it in self._by_csv.get((namespace, name), ())}
        return sorted(found, key=self._positions.__getitem__)

    def install_of(self, csv: Object) -> Install | None:
        return self._owners.get((namespace_of(csv), name_of(csv)))

    def scope_of(self, csv: Object) -> Scope:
        if install := self.install_of(csv):
            return install.scope
        return Scope(namespace_of(csv), csvs.package(csv) or name_of(csv).partition(".")[0])

    def blocked_by(self, csv: Object) -> list[Scope]:
        """The operators that a stuck CSV blocks: its own, and those that wait for it."""
        namespace, install = namespace_of(csv), self.install_of(csv)
        provided = set(csvs.apis(csv, "owned"))
        origin = annotations_of(install.subscription if install else {}).get(keys.GENERATED_BY)
        plan = self.snapshot.get(olm.INSTALL_PLAN, origin or "", namespace)
        mention = re.compile(rf"/{re.escape(name_of(csv))}(?![\w.-])")

        def waits(other: Install) -> bool:
            if other.needs_resolver:
                # While two versions of one operator exist, nothing in the namespace resolves.
                return len(self.lineage(csv)) > 1 and bool(mention.search(other.resolution_error))
            required = set(csvs.apis(other.csv or {}, "required"))
            return other.current_csv in installplan.csv_names(plan) or bool(provided & required)

        near = self.by_namespace.get(namespace, ())
        return [self.scope_of(csv), *(other.scope for other in near if waits(other))]

    def is_shared(self, namespace: str) -> bool:
        """Whether more than one operator or application runs there. OLM counts as one."""
        owners = {
            labels_of(obj).get(keys.OWNER, name_of(obj)).partition(".")[0]
            for obj in self.live(kinds.DEPLOYMENT, namespace)
            if configmaps.SOURCE not in labels_of(obj)
        }
        own = owners & {*OLM_DEPLOYMENTS, PACKAGE_SERVER}
        return len(owners - own) + bool(own) > 1

    def plan_for(self, csv_name: str, namespace: str) -> Object | None:
        """The newest plan that installs a CSV. `installPlanRef` can name another version's."""
        return self._plans.get((namespace, csv_name))

    def current_plan(self, install: Install) -> Object:
        """The plan for the Subscription's current CSV, or an empty dict."""
        return self.plan_for(install.current_csv, install.namespace) or {}

    def deployments(self, csv: Object) -> list[Object]:
        names = (item.get("name", "") for item in csvs.deployments(csv))
        found = (self.snapshot.get(kinds.DEPLOYMENT, name, namespace_of(csv)) for name in names)
        return list(filter(None, found))

    def pods(self, workload: Object) -> list[Object]:
        """The pods of a Deployment or Job that are not being deleted, newest first."""
        selector = dig(workload, "spec", "selector")
        if not selector:
            return []
        namespace = namespace_of(workload)
        near = self._pods_near(namespace, selector.get("matchLabels") or {})
        unowned = (pod for pod in near if not owners_of(pod))
        pods = self._pods_by_owner.get((namespace, name_of(workload)), [])
        # A selector that many operators share is searched only if some pod there has no owner.
        pods = [*pods, *(unowned if (namespace, None) in self._pods_by_owner else ())]
        own = (pod for pod in pods if selects(selector, labels_of(pod)) and not is_terminating(pod))
        return sorted(own, key=self.snapshot.age)

    def _pods_near(self, namespace: str, labels: Object) -> list[Object]:
        """The pods that have the rarest of these labels."""
        labelled = [self._pods_by_label.get((namespace, *label), []) for label in labels.items()]
        return min(labelled, key=len) if labelled else self.snapshot.all(kinds.POD, namespace)

    def catalog_deployments(self, catalog: Object) -> list[Object]:
        """The Deployments by which olmkit serves the catalog."""
        return self._deployments_by_catalog.get((namespace_of(catalog), name_of(catalog)), [])

    def replica_sets(self, deployment: Object) -> list[Object]:
        return self._replica_sets.get((namespace_of(deployment), name_of(deployment)), [])

    def catalog_pods(self, catalog: Object) -> list[Object]:
        """The pods that OLM made for a catalog, or that its address leads to."""
        host = dig(catalog, "spec", "address", default="").rpartition(":")[0]
        name, _, domain = host.partition(".")
        namespace = domain.partition(".")[0] or namespace_of(catalog)
        selector = dig(self.snapshot.get(kinds.SERVICE, name, namespace), "spec", "selector")
        behind = self._pods_near(namespace, selector) if selector else []
        pods = [pod for pod in behind if selects({"matchLabels": selector}, labels_of(pod))]
        pods = pods or self._pods_by_catalog.get((namespace_of(catalog), name_of(catalog)), [])
        return [pod for pod in pods if not is_terminating(pod)]

    def warnings(self, obj: Object) -> list[Object]:
        """The Warning events about this very object, newest first."""
        uid = uid_of(obj)
        found = self._events.get((obj["kind"], namespace_of(obj), name_of(obj)), [])
        return [item for item in found if not uid or item["involvedObject"].get("uid", uid) == uid]

    def package(self, install: Install) -> Object:
        """The status of the PackageManifest that an install subscribes to, or an empty dict."""
        return self.packages.get(install.source, {}).get(install.package, {})

    def channel(self, install: Install) -> Object:
        """The channel that an install follows, as its PackageManifest has it, or an empty dict."""
        package = self.package(install)
        name = install.spec("channel") or package.get("defaultChannel")
        return next((item for item in package.get("channels", ()) if item.get("name") == name), {})

    @cached_property
    def packages(self) -> dict[tuple[str, str], dict[str, Object]]:
        """The status of each PackageManifest, by its catalog's namespace and name, then its own."""
        found: dict[tuple[str, str], dict[str, Object]] = defaultdict(dict)
        for manifest in self.snapshot.all(olm.PACKAGE_MANIFEST):
            status = manifest.get("status", {})
            source = status.get("catalogSourceNamespace", ""), status.get("catalogSource", "")
            found[source][name_of(manifest)] = status
        return dict(found)

    @cached_property
    def crd_groups(self) -> set[str]:
        return {name_of(crd).partition(".")[2] for crd in self.snapshot.all(kinds.CRD)}

    @cached_property
    def _catalogs_with_packages(self) -> dict[str, list[tuple[str, str]]]:
        return indexed(self.packages, lambda key: [key[0]])

    @cached_property
    def catalog_errors(self) -> dict[tuple[str, str], list[tuple[Install, re.Match[str]]]]:
        """The resolution errors that name a catalog, by its namespace and name."""
        errors = (
            (install, match)
            for install in self.installs
            for match in _CATALOG_ERROR.finditer(install.resolution_error)
        )
        return indexed(errors, lambda error: [(error[1][1], error[1][2])])

    @cached_property
    def _pods_by_owner(self) -> dict[tuple[str, str | None], list[Object]]:
        return indexed(self.snapshot.all(kinds.POD), _workloads_of)

    @cached_property
    def _pods_by_label(self) -> dict[tuple[str, str, str], list[Object]]:
        pods = self.snapshot.all(kinds.POD)
        return indexed(
            pods, lambda pod: ((namespace_of(pod), *it) for it in labels_of(pod).items())
        )

    @cached_property
    def _pods_by_catalog(self) -> dict[tuple[str, str], list[Object]]:
        return indexed(self.snapshot.all(kinds.POD), _catalogs_of)

    @cached_property
    def _deployments_by_catalog(self) -> dict[tuple[str, str | None], list[Object]]:
        live = self.live(kinds.DEPLOYMENT)
        return indexed(live, lambda it: [(namespace_of(it), labels_of(it).get(configmaps.SOURCE))])

    @cached_property
    def _replica_sets(self) -> dict[tuple[str, str], list[Object]]:
        found = self.snapshot.all(kinds.REPLICA_SET)
        return indexed(found, lambda it: [(namespace_of(it), name_of(it).rpartition("-")[0])])

    @cached_property
    def _by_csv(self) -> dict[tuple[str, str], list[Install]]:
        def names(item: Install) -> list[str]:
            return [item.current_csv, *map(name_of, self.lineage(item.csv) if item.csv else ())]

        return indexed(self.installs, lambda it: ((it.namespace, name) for name in names(it)))

    @cached_property
    def _positions(self) -> dict[Install, int]:
        return {item: position for position, item in enumerate(self.installs)}

    @cached_property
    def _by_owned_crd(self) -> dict[str, list[Object]]:
        return indexed(
            self.csvs, lambda csv: (it.get("name", "") for it in csvs.crds(csv, "owned"))
        )

    @cached_property
    def _owners(self) -> dict[tuple[str, str], Install]:
        lines = ((item, self.lineage(item.csv)) for item in self.installs if item.csv)
        return {(item.namespace, name_of(csv)): item for item, line in lines for csv in line}

    @cached_property
    def _plans(self) -> dict[tuple[str, str], Object]:
        def recency(plan: Object) -> tuple[float, int]:
            return -self.snapshot.age(plan), installplan.generation(plan)

        plans = sorted(self.live(olm.INSTALL_PLAN), key=recency)
        for install in self.installs:
            if not self.snapshot.covers(olm.INSTALL_PLAN, install.namespace):
                plans += filter(None, [install.reported_plan()])
        return {(namespace_of(it), name): it for it in plans for name in installplan.csv_names(it)}

    @cached_property
    def _events(self) -> dict[tuple[str, str, str], list[Object]]:
        def age(event: Object) -> float:
            return self.snapshot.since(event.get("lastTimestamp") or event.get("eventTime"))

        found = defaultdict(list)
        for event in sorted(self.snapshot.all(kinds.EVENT), key=age):
            if event.get("type") == "Warning" and (about := event.get("involvedObject")):
                found[about.get("kind"), about.get("namespace"), about.get("name")].append(event)
        return dict(found)


def indexed(items: Iterable[T], keys_of: Callable[[T], Iterable[K]]) -> dict[K, list[T]]:
    """The items under each of their keys. It spares a rule a scan of all items for each object."""
    found: dict[K, list[T]] = {}
    for item in items:
        for key in dict.fromkeys(keys_of(item)):
            found.setdefault(key, []).append(item)
    return found


def history(csv: Object) -> list[Object]:
    """The phases that a CSV has been through, oldest first, and then its current status."""
    return [*dig(csv, "status", "conditions", default=()), csv.get("status", {})]


def entry_names(channel: Object) -> list[str]:
    return [entry.get("name", "") for entry in channel.get("entries", ())]


def split_operator_name(name: str) -> tuple[str, str]:
    """The package and namespace in an Operator's name, or in the label of its components."""
    package, _, namespace = name.removeprefix(keys.COMPONENT_PREFIX).rpartition(".")
    return package, namespace


def _owners(obj: Object) -> list[tuple[str, str]]:
    return [(owner.get("kind", ""), owner.get("name", "")) for owner in owners_of(obj)]


def _catalogs_of(pod: Object) -> list[tuple[str, str]]:
    """The namespace and name of the catalog that a pod serves, by its labels or its owner."""
    names = [labels_of(pod).get(key) for key in _CATALOG_LABELS]
    names += (name for kind, name in _owners(pod) if kind == "CatalogSource")
    return [(namespace_of(pod), name) for name in names if name]


def _workloads_of(pod: Object) -> list[tuple[str, str | None]]:
    """The namespace and name of a pod's Deployment or Job. The name is None if it has no owner.

    A selector is not enough, since operators in one namespace often share one.
    """
    names = [name if kind == "Job" else name.rpartition("-")[0] for kind, name in _owners(pod)]
    return [(namespace_of(pod), name) for name in names] or [(namespace_of(pod), None)]


def _is_operand(obj: Object) -> bool:
    """Whether an operator's object merely shares a name with one of OLM's."""
    return labels_of(obj).get(keys.OWNER, PACKAGE_SERVER) != PACKAGE_SERVER
