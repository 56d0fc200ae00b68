"""The links between OLM v1's objects: from a ClusterExtension to its catalogs and Deployments."""

from functools import cached_property

from olmkit.api import keys, v1
from olmkit.diagnosis.cluster import Cluster, indexed
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.v1.failures import Failure, failure_of
from olmkit.kube import kinds
from olmkit.objects import Kind, Object, Ref, labels_of, name_of, namespace_of, ref

CONTROLLERS = {v1.CATALOGD: v1.CLUSTER_CATALOG, v1.OPERATOR_CONTROLLER: v1.CLUSTER_EXTENSION}
"""OLM v1's Deployments, and the kind that each reconciles."""
NO_OPERATOR = Scope("", "")
"""What a cause blocks if it concerns only whoever asks about the whole cluster."""


class V1Cluster:
    """What v1's rules are given. `cluster` has the links that do not depend on the OLM."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.snapshot = cluster, cluster.snapshot
        self.extensions = self.snapshot.all(v1.CLUSTER_EXTENSION)
        self.catalogs = self.snapshot.all(v1.CLUSTER_CATALOG)
        self.in_scope = [it for it in self.extensions if self.scope_of(it).overlaps(cluster.scope)]
        self.crds = [it for kind in v1.KINDS if (it := self.snapshot.get(kinds.CRD, kind.resource))]
        deployments = self.snapshot.all(kinds.DEPLOYMENT)
        self.controllers = {name_of(it): it for it in deployments if name_of(it) in CONTROLLERS}
        self._deployments = indexed(deployments, lambda it: [v1.owner(it)])

    @property
    def is_present(self) -> bool:
        """Whether there is any sign of OLM v1, even a refusal to list its kinds."""
        refused = {gap.what for gap in self.snapshot.gaps} & {it.resource for it in v1.KINDS}
        return bool(self.extensions or self.catalogs or self.crds or self.controllers or refused)

    @cached_property
    def is_builtin(self) -> bool:
        """Whether olmkit's engine is OLM v1 here. It has no pods, and needs no cert-manager."""
        namespace = self.snapshot.named(kinds.NAMESPACE, v1.NAMESPACE)
        is_marked = any(keys.ENGINE in labels_of(obj) for obj in (namespace, *self.crds))
        return is_marked and not self.controllers

    @cached_property
    def is_openshift(self) -> bool:
        """There each controller has its own namespace, and OpenShift issues the certificates."""
        spaces = [*map(namespace_of, self.controllers.values())]
        spaces += map(name_of, self.snapshot.all(kinds.NAMESPACE))
        return not {"openshift-catalogd", "openshift-operator-controller"}.isdisjoint(spaces)

    @cached_property
    def namespace(self) -> str:
        """operator-controller's namespace, which also holds Helm's records."""
        found = self.controllers.get(v1.OPERATOR_CONTROLLER) or self.controllers.get(v1.CATALOGD)
        scope = self.cluster.scope
        return namespace_of(found or {}) or (scope.olm and scope.namespace) or v1.NAMESPACE

    def scope_of(self, obj: Object) -> Scope:
        """That of an extension. The user may name it by its package or by its own name."""
        if v1.CLUSTER_CATALOG.matches(obj):
            return NO_OPERATOR
        is_named = name_of(obj) == self.cluster.scope.package
        return Scope(v1.install_namespace(obj), name_of(obj) if is_named else v1.package(obj))

    def deployments(self, extension: Object) -> list[Object]:
        return list(filter(self.cluster.is_live, self._deployments.get(name_of(extension), ())))

    def controller_of(self, kind: Kind) -> Object:
        name = next(name for name, served in CONTROLLERS.items() if served is kind)
        return self.controllers.get(name) or kinds.DEPLOYMENT.new(name, self.namespace)

    def failure(self, obj: Object) -> Failure | None:
        return self._failures.get(ref(obj))

    def waiting_for(self, catalog: Object) -> list[Object]:
        """The extensions whose resolution stopped at this catalog."""
        return self._by_culprit.get(ref(catalog), [])

    @cached_property
    def _failures(self) -> dict[Ref, Failure | None]:
        return {ref(it): failure_of(it, self.namespace) for it in self.catalogs + self.extensions}

    @cached_property
    def _by_culprit(self) -> dict[Ref, list[Object]]:
        def culprits(extension: Object) -> list[Ref]:
            failure = self.failure(extension)
            return [ref(failure.culprit)] if failure and failure.culprit else []

        return indexed(self.extensions, culprits)
