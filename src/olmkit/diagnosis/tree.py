"""Each operator as a short tree, from its Subscription or ClusterExtension to its pods."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from olmkit.api import v1
from olmkit.diagnosis.cause import Cause
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.v1.cluster import V1Cluster
from olmkit.diagnosis.v1.failures import failure_of, is_observed
from olmkit.findings import Severity
from olmkit.kube import kinds, readiness
from olmkit.objects import Object, condition_holds, dig, is_terminating, ref
from olmkit.results import Result

_MAX_PODS = 3
# A Subscription's other conditions are true when something is wrong.
_INFORMATIONAL = ("Deprecated", "CatalogSourcesUnhealthy")


class State(NamedTuple):
    text: str
    is_healthy: bool


@dataclass(frozen=True, slots=True)
class Node(Result):
    JSON_KEYS = "object children"

    object: str
    state: State
    cause: tuple[str, Severity] | None
    """The id and severity of the finding about this object, if there is one."""
    children: Sequence["Node"]

    @property
    def is_healthy(self) -> bool:
        is_sound = self.state.is_healthy and not self.cause
        return is_sound and all(node.is_healthy for node in self.children)

    def json_extras(self) -> Object:
        cause = self.cause[0] if self.cause else None
        return {"state": self.state.text, "cause": cause}


def trees(cluster: Cluster, causes: list[Cause]) -> list[Node]:
    builder = _TreeBuilder(cluster, causes)
    in_scope = (csv for csv in cluster.csvs if cluster.scope_of(csv).overlaps(cluster.scope))
    alone = (csv for csv in in_scope if not cluster.install_of(csv))
    return [*map(builder.install, cluster.installs_in_scope), *map(builder.csv, alone)]


def extension_trees(of_v1: V1Cluster, causes: list[Cause]) -> list[Node]:
    builder = _TreeBuilder(of_v1.cluster, causes)
    return [builder.extension(it, of_v1) for it in of_v1.in_scope]


def state_of(obj: Object) -> State:
    """An object's state in a few words."""
    status, kind = obj.get("status", {}), obj["kind"]
    conditions = status.get("conditions", ())
    true = [item.get("type", "") for item in conditions if item.get("status") == "True"]
    if is_terminating(obj):
        return State("Terminating", False)
    if kind == "Subscription":
        problems = [name for name in true if not name.endswith(_INFORMATIONAL)]
        text = ", ".join(filter(None, (status.get("state"), *problems))) or "not resolved"
        return State(text, text == "AtLatestKnown")
    if any(it.matches(obj) for it in v1.KINDS):
        return _v1_state(obj)
    pending = readiness.pending(obj)
    if kind in ("ClusterServiceVersion", "InstallPlan"):
        words = (status.get("phase", "no phase"), status.get("reason") if pending else None)
        return State(", ".join(filter(None, words)), not pending)
    if kind == "CatalogSource":
        text = dig(status, "connectionState", "lastObservedState", default="no connection")
        return State(text, text in ("READY", "IDLE"))
    if kind in ("Pod", "Deployment", "Job", "APIService"):
        return State((pending or "ready").partition(":")[0].removeprefix("is "), not pending)
    return State("", True)


def _v1_state(obj: Object) -> State:
    awaited = v1.SERVING if v1.CLUSTER_CATALOG.matches(obj) else v1.INSTALLED
    works, failure = condition_holds(obj, awaited), failure_of(obj)
    words = [
        f"{awaited} {v1.installed_version(obj)}".strip() if works else f"not {awaited.lower()}"
    ]
    if failure:
        words.append(f"failing ({'permanent' if failure.permanent else 'may pass'})")
    elif not is_observed(obj):
        words.append("not reconciled")
    return State(", ".join(words), works and len(words) == 1)


class _TreeBuilder:
    def __init__(self, cluster: Cluster, causes: list[Cause]) -> None:
        self._cluster = cluster
        self._pinned = {at for it in causes if it.id == "operator-pinned" for at in it.blocks}
        causes = [cause for cause in causes if cause.is_blocking]
        self._causes_by_object = {ref(it.subject): (it.id, it.severity) for it in reversed(causes)}
        self._causes_by_scope: dict[Scope, list[Cause]] = {}
        for cause in causes:
            for scope in set(cause.blocks):
                self._causes_by_scope.setdefault(scope, []).append(cause)

    def install(self, install: Install) -> Node:
        cluster, children = self._cluster, []
        if install.catalog:
            children.append(self._with_pods(install.catalog))
        if plan := cluster.current_plan(install):
            children.append(self._node(plan))
        if install.csv:
            children.append(self.csv(install.csv))
        root = self._root(install.subscription, install.scope, children)
        if install.scope not in self._pinned:
            return root
        plan_name = ref(plan) if plan else ""
        children = [_at_rest(it) if it.object == plan_name else it for it in root.children]
        return _at_rest(replace(root, children=children))

    def extension(self, extension: Object, of_v1: V1Cluster) -> Node:
        children = [self._with_pods(it) for it in of_v1.deployments(extension)]
        return self._root(extension, of_v1.scope_of(extension), children)

    def _root(self, top: Object, own: Scope, children: list[Node]) -> Node:
        """A cause in any other object, such as another catalog, is shown under the top one."""
        shown = {ref(top), *_objects(children)}
        for scope in (own, Scope(own.namespace), Scope()):
            for cause in self._causes_by_scope.get(scope, ()):
                if ref(cause.subject) not in shown:
                    shown.add(ref(cause.subject))
                    children.append(self._with_pods(cause.subject))
        return self._node(top, children)

    def csv(self, csv: Object) -> Node:
        return self._node(csv, [self._with_pods(item) for item in self._cluster.deployments(csv)])

    def _with_pods(self, obj: Object) -> Node:
        pods: list[Object] = []
        if obj["kind"] in (kinds.DEPLOYMENT.name, kinds.JOB.name):
            pods = self._cluster.pods(obj)
        elif obj["kind"] == "CatalogSource" and ref(obj) in self._causes_by_object:
            pods = self._cluster.catalog_pods(obj)
        return self._node(obj, [self._node(pod) for pod in pods[:_MAX_PODS]])

    def _node(self, obj: Object, children: Sequence[Node] = ()) -> Node:
        return Node(ref(obj), state_of(obj), self._causes_by_object.get(ref(obj)), children)


def _at_rest(node: Node) -> Node:
    """A Subscription or a plan that waits only because of a pin."""
    return replace(node, state=State(f"{node.state.text} (pinned)", True))


def _objects(nodes: Sequence[Node]) -> list[str]:
    return [name for node in nodes for name in (node.object, *_objects(node.children))]
