"""Objects that have outlived their operator."""

from collections import defaultdict
from collections.abc import Iterator

from olmkit.api import csv as csvs
from olmkit.api import installplan, keys, v1
from olmkit.api import kinds as olm
from olmkit.api.creator import created_by_olm
from olmkit.diagnosis import gitops
from olmkit.diagnosis.cause import Cause, quote
from olmkit.diagnosis.cluster import PACKAGE_SERVER, Cluster, split_operator_name
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot.model import EVERYWHERE
from olmkit.findings.remedy import Comment, Step, disabled, kubectl
from olmkit.kube import kinds
from olmkit.objects import Object, dig, group_of, labels_of, name_of, namespace_of, ref

KINDS = (
    kinds.CRD,
    kinds.API_SERVICE,
    kinds.MUTATING_WEBHOOKS,
    kinds.VALIDATING_WEBHOOKS,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.CLUSTER_ROLE,
)
"""The cluster-scoped kinds, which garbage collection cannot tie to a CSV."""


def leftovers(cluster: Cluster) -> Iterator[Cause]:
    snapshot = cluster.snapshot
    labelled = _labelled(cluster)
    holders = (obj for kind in (olm.CSV, olm.SUBSCRIPTION) for obj in snapshot.all(kind))
    held = {
        (mark, at) for obj in holders for mark in _marks(obj) for at in (namespace_of(obj), None)
    }
    gone = {operator for operator in labelled if _is_gone(cluster, held, *operator)}
    # A cluster-scoped object can carry the labels of several installs, or only those of the last.
    shared = {name for operator in labelled.keys() - gone for name in labelled[operator]}
    used = set(_used(cluster))
    for package, namespace in sorted(gone):
        remaining = [
            obj
            for name, obj in labelled[package, namespace].items()
            if name not in shared and (obj["kind"], namespace_of(obj), name_of(obj)) not in used
        ]
        if not remaining:
            continue
        crds = [obj for obj in remaining if kinds.CRD.matches(obj)]
        others = [obj for obj in remaining if not kinds.CRD.matches(obj)]
        steps: list[Step] = [kubectl("delete", obj) for obj in others]
        if crds:
            steps.append(Comment("Deleting a CRD deletes every resource of its kind:"))
            steps += (line for crd in crds for line in _delete_crd(crd))
        if operator := snapshot.get(olm.OPERATOR, f"{package}.{namespace}"):
            steps.append(kubectl("delete", operator))
        where = f" from namespace {namespace}" if namespace else ""
        message = f"Operator {package} is gone{where}, and has left objects behind."
        shown, blocks = (crds + others)[:10], [Scope(namespace, package)]
        evidence = [quote(obj, _tie_to_operator(obj)) for obj in shown]
        yield Cause("uninstall-leftovers", shown[0], message, evidence, steps, blocks, "warning")


def _delete_crd(crd: Object) -> list[Step]:
    step = kubectl("delete", crd)
    if created_by_olm(crd) is False:
        return [Comment("OLM did not create this CRD, so others may use it:"), disabled(step)]
    return [step]


def _used(cluster: Cluster) -> Iterator[tuple[str, str, str]]:
    """The kind, namespace and name of each object that an operator needs, however labelled."""
    for obj in cluster.snapshot.everything():
        if v1.owner(obj) or gitops.manager_of(obj):  # OLM v1 has adopted it, or Git declares it
            yield obj["kind"], namespace_of(obj), name_of(obj)
    for csv in cluster.snapshot.all(olm.CSV):
        for crd in csvs.crds(csv, "owned") + csvs.crds(csv, "required"):
            yield kinds.CRD.name, EVERYWHERE, crd.get("name", "")
        for deployment in csvs.deployments(csv):
            name = deployment.get("name", "")
            yield kinds.CLUSTER_ROLE_BINDING.name, EVERYWHERE, csvs.delegator_name(name)
            yield kinds.ROLE_BINDING.name, "kube-system", f"{csvs.service_name(name)}-auth-reader"
        plan = cluster.plan_for(name_of(csv), namespace_of(csv))
        for step in installplan.steps(plan):
            if step.get("resolving") == name_of(csv):
                kind, name = (dig(step, "resource", key, default="") for key in ("kind", "name"))
                yield from ((kind, at, name) for at in (EVERYWHERE, namespace_of(csv)))


def _labelled(cluster: Cluster) -> dict[tuple[str, str], dict[str, Object]]:
    """The objects that carry an operator's labels, by its package and namespace."""
    found: dict[tuple[str, str], dict[str, Object]] = defaultdict(dict)
    objects = [obj for kind in KINDS for obj in cluster.live(kind)]
    for obj in objects:
        for label in keys.components_of(obj):
            found[split_operator_name(label)][ref(obj)] = obj
    for operator in cluster.snapshot.all(olm.OPERATOR):
        for obj in _components(cluster, operator):
            found[split_operator_name(name_of(operator))].setdefault(ref(obj), obj)
    running = {name_of(csv).partition(".")[0] for csv in cluster.csvs}
    for obj in objects:
        labels = labels_of(obj)
        package = labels.get(keys.OWNER, "").partition(".")[0]
        if keys.components_of(obj) or package in ("", PACKAGE_SERVER):
            continue
        if labels.get(keys.OWNER_KIND) == olm.CSV.name and keys.OWNER_NAMESPACE in labels:
            if cluster.snapshot.lacks(olm.CSV, labels[keys.OWNER], labels[keys.OWNER_NAMESPACE]):
                found[package, labels[keys.OWNER_NAMESPACE]][ref(obj)] = obj
        elif keys.OWNER_KIND not in labels and package not in running:
            # A bundle's own objects name their CSV, but not its namespace.
            key = next((key for key in found if key[0] == package), (package, EVERYWHERE))
            found[key][ref(obj)] = obj
    return found


def _components(cluster: Cluster, operator: Object) -> Iterator[Object]:
    """What an Operator lists, less OLM's own records, namespaces and CRDs that have gone."""
    for part in dig(operator, "status", "components", "refs", default=()):
        obj = {key: part.get(key, "") for key in ("apiVersion", "kind")} | {"metadata": part}
        is_gone = kinds.CRD.matches(obj) and cluster.snapshot.lacks(kinds.CRD, name_of(obj))
        is_record = group_of(obj["apiVersion"]) == olm.GROUP
        if not (is_gone or is_record or kinds.NAMESPACE.matches(obj)):
            yield obj


def _marks(obj: Object) -> list[str]:
    """The labels and package names by which a CSV or a Subscription may belong to an operator."""
    package = dig(obj, "spec", "name", default="")
    label = keys.component_label(package, namespace_of(obj))
    return [*keys.components_of(obj), label, package, name_of(obj).partition(".")[0]]


def _is_gone(
    cluster: Cluster, held: set[tuple[str, str | None]], package: str, namespace: str
) -> bool:
    snapshot = cluster.snapshot
    label = keys.component_label(package, namespace)
    is_known = all(snapshot.covers(kind, namespace) for kind in (olm.CSV, olm.SUBSCRIPTION))
    if not package or not is_known:
        return False
    # A long label is cut short, and then does not end in the namespace.
    is_whole = len(f"{package}.{namespace}") < 62
    where = namespace if namespace and is_whole else None
    is_held = (label, where) in held or (package, where) in held
    return not is_held and not cluster.is_namespace_terminating(namespace)


def _tie_to_operator(obj: Object) -> str:
    owner = labels_of(obj).get(keys.OWNER)
    labels = [*keys.components_of(obj), *([f"{keys.OWNER}={owner}"] if owner else [])]
    return f"labelled {labels[0]}" if labels else "listed by the Operator"
