"""The findings that make the verdict "unknown": doctor could not see what it had to check."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api import v1
from olmkit.diagnosis.cause import Cause, listing
from olmkit.diagnosis.cluster import INSTALL_KINDS, PACKAGE_SERVER, Cluster
from olmkit.diagnosis.scope import CLUSTER, Scope
from olmkit.diagnosis.snapshot.model import EVERYWHERE, Gap, Snapshot
from olmkit.diagnosis.v1.cluster import V1Cluster
from olmkit.findings import Finding
from olmkit.findings.remedy import Comment, command
from olmkit.kube import kinds
from olmkit.objects import Kind, name_of, namespace_of, ref

IDS = (
    *("olm-absent", "cluster-unreadable", "namespace-not-found", "operator-not-found"),
    "cluster-upgrade-unchecked",
)
"""An error with one of these ids makes the verdict "unknown"."""


def reasons(
    cluster: Cluster, causes: Sequence[Cause], of_v1: V1Cluster | None, *, with_v0: bool
) -> Iterator[Finding]:
    """Errors for what doctor needed to see and could not, or was asked about and did not find.

    `of_v1` and `with_v0` say which OLMs were examined.
    """
    scope, snapshot = cluster.scope, cluster.snapshot
    if scope.olm or any(cause.id == "olm-absent" for cause in causes):
        return
    operators = _operators(cluster) if with_v0 else []
    in_v0 = any(map(scope.overlaps, operators))
    operators += map(of_v1.scope_of, of_v1.extensions) if of_v1 else ()
    operators += (it for cause in causes for it in cause.blocks if it.package)
    is_found = any(map(scope.overlaps, operators))
    unread = []
    if with_v0 and not (scope.package and not in_v0 and of_v1 and of_v1.in_scope):
        unread = _unread(cluster, is_found=is_found) or _unread_while_stuck(cluster, causes)
    unread += _unread_of_v1(of_v1, with_v0=with_v0) if of_v1 else ()
    if scope.namespace and _is_absent(snapshot, scope.namespace) and not (of_v1 and of_v1.in_scope):
        yield _no_namespace(snapshot, scope.namespace)
    elif unread:
        yield _unreadable(cluster, unread)
    elif scope.package and not is_found:
        yield _no_operator(scope, operators, with_v0=with_v0, with_v1=bool(of_v1))


def gaps(cluster: Cluster, of_v1: V1Cluster | None, *, with_v0: bool) -> list[Gap]:
    """What could not be read, and bears on an OLM that was examined."""
    snapshot = cluster.snapshot
    idle = [*(() if with_v0 else INSTALL_KINDS), *(() if of_v1 else v1.KINDS)]
    found = [gap for gap in snapshot.gaps if all(gap.what != kind.resource for kind in idle)]
    if of_v1 and not snapshot.covers(v1.CLUSTER_EXTENSION):
        found.append(Gap(v1.CLUSTER_EXTENSION.resource, "not in the dump"))
    return found


def _unread_of_v1(of_v1: V1Cluster, *, with_v0: bool) -> list[tuple[Kind, str]]:
    """An extension is `Installed` whether or not it runs, so its Deployments must be seen too."""
    snapshot, kind = of_v1.snapshot, v1.CLUSTER_EXTENSION
    if not snapshot.covers(kind):
        # Rights in one namespace, or a dump of v0's kinds, still give a verdict on OLM v0.
        is_refused = any(gap.what == kind.resource for gap in snapshot.gaps)
        is_whole = of_v1.cluster.scope == CLUSTER and not snapshot.namespace
        is_needed = not with_v0 or (is_refused and is_whole)
        return [(kind, EVERYWHERE)] if is_needed else []
    spaces = {v1.install_namespace(it) for it in of_v1.in_scope if v1.installed_bundle(it)}
    if snapshot.namespace and not of_v1.cluster.scope.namespace:  # a dump of one namespace
        spaces &= {snapshot.namespace}
    return [
        (kinds.DEPLOYMENT, at) for at in sorted(spaces) if not snapshot.covers(kinds.DEPLOYMENT, at)
    ]


def _operators(cluster: Cluster) -> list[Scope]:
    """The operators that OLM v0 has installed."""
    found = [install.scope for install in cluster.installs]
    found += map(cluster.scope_of, cluster.csvs)
    if cluster.packageserver:
        found.append(Scope(cluster.olm_namespace, PACKAGE_SERVER))
    return found


def _is_absent(snapshot: Snapshot, namespace: str) -> bool:
    if snapshot.get(kinds.NAMESPACE, namespace):
        return False
    if any(namespace_of(obj) == namespace for obj in snapshot.everything()):
        return False
    # Any namespace can be listed by a user with cluster-wide rights, so that proves nothing.
    # Rights in this namespace alone come from a RoleBinding in it.
    return snapshot.covers(kinds.NAMESPACE, namespace) or snapshot.covers(olm.SUBSCRIPTION)


def _unread(cluster: Cluster, *, is_found: bool) -> list[tuple[Kind, str]]:
    """The kinds of OLM that are not known in the scope, each with its namespace."""
    scope, snapshot = cluster.scope, cluster.snapshot
    if snapshot.is_inferred:
        return _missing_from_dump(cluster)
    spaces = {scope.namespace or snapshot.namespace or EVERYWHERE}
    if is_found and scope.package:
        spaces = {item.namespace or "" for item in _operators(cluster) if scope.overlaps(item)}
    wanted = ((kind, at) for at in sorted(spaces) for kind in INSTALL_KINDS)
    return [(kind, at) for kind, at in wanted if not snapshot.covers(kind, at)]


def _missing_from_dump(cluster: Cluster) -> list[tuple[Kind, str]]:
    """Subscriptions and CSVs are enough to show that operators run, and a dump needs no more."""
    snapshot, namespace = cluster.snapshot, cluster.scope.namespace
    where = namespace or EVERYWHERE
    spaces = (install.namespace for install in cluster.installs_in_scope)
    unread = [(olm.CSV, at) for at in spaces if not snapshot.covers(olm.CSV, at)]
    # Every plan has a Subscription, and whoever dumps OperatorGroups asks for Subscriptions too.
    has_none = snapshot.all(olm.OPERATOR_GROUP, namespace) and not snapshot.all(olm.INSTALL_PLAN)
    is_known = snapshot.covers(olm.SUBSCRIPTION, where) or snapshot.all(olm.SUBSCRIPTION, namespace)
    if not is_known and not (has_none and snapshot.all(olm.CSV)):
        unread.append((olm.SUBSCRIPTION, where))
    return unread


def _unread_while_stuck(cluster: Cluster, causes: Sequence[Cause]) -> list[tuple[Kind, str]]:
    """The unread kinds that could explain an install which is not running for no known cause."""
    unread = []
    for cause in (
        it for it in causes if it.id == "install-in-progress" and namespace_of(it.subject)
    ):
        is_installing = olm.CSV.matches(cause.subject) and csvs.phase(cause.subject) != "Pending"
        needed = (kinds.DEPLOYMENT, kinds.POD) if is_installing else INSTALL_KINDS
        at = namespace_of(cause.subject)
        unread += [(kind, at) for kind in needed if not cluster.snapshot.covers(kind, at)]
    return unread


def _unreadable(cluster: Cluster, unread: list[tuple[Kind, str]]) -> Finding:
    snapshot = cluster.snapshot
    why = {(gap.what, gap.namespace): gap.why for gap in snapshot.gaps}
    spaces = list(dict.fromkeys(at for _, at in unread))
    where = "all namespaces" if EVERYWHERE in spaces else f"namespace {listing(spaces)}"
    remedy = [Comment("Run doctor with permission to list these, or on a dump that has them.")]
    readable = sorted(at for what, at in snapshot.listed if what == olm.SUBSCRIPTION.resource)
    if EVERYWHERE in spaces and readable and not snapshot.is_inferred:
        remedy.append(Comment(f"Or ask only about what could be read, with -n {readable[0]}."))
    evidence = (
        f"{kind.resource}: {why.get((kind.resource, at), 'not in the dump')}" for kind, at in unread
    )
    return Finding(
        "cluster-unreadable",
        "error",
        f"Doctor could not see the {listing(kind.plural for kind, _ in unread)} of {where}, so it "
        "cannot tell whether the operators there are healthy.",
        evidence=list(dict.fromkeys(evidence)),
        fix=remedy,
    )


def _no_namespace(snapshot: Snapshot, name: str) -> Finding:
    is_sure = snapshot.covers(kinds.NAMESPACE, name) or snapshot.is_inferred
    state = "does not exist" if is_sure else "holds nothing that doctor can see, and may not exist"
    known = {namespace_of(obj) for obj in snapshot.everything()}
    known.update(map(name_of, snapshot.all(kinds.NAMESPACE)))
    return Finding(
        "namespace-not-found",
        "error",
        f"Namespace {name} {state}.{_suggestion(name, known)}",
        ref(kinds.NAMESPACE.new(name)),
        fix=[command("kubectl", "get", "namespaces")],
    )


def _no_operator(scope: Scope, others: list[Scope], *, with_v0: bool, with_v1: bool) -> Finding:
    package, namespace = scope.package or "", scope.namespace
    what = " or ".join(["Subscription or CSV"] * with_v0 + ["ClusterExtension"] * with_v1)
    listed = [olm.SUBSCRIPTION.resource] * with_v0 + [v1.CLUSTER_EXTENSION.plural] * with_v1
    where = f"namespace {namespace}" if namespace else "any namespace"
    if namespaces := listing(item.namespace or "" for item in others if item.package == package):
        hint = f" It is in {namespaces}."
    else:
        hint = _suggestion(package, {item.package or "" for item in others})
    return Finding(
        "operator-not-found",
        "error",
        f"There is no {what} of package {package} in {where}.{hint}",
        fix=[command("kubectl", "get", ",".join(listed), "--all-namespaces")],
    )


def _suggestion(name: str, known: set[str]) -> str:
    return "".join(f" Did you mean {close}?" for close in get_close_matches(name, known, n=1))
