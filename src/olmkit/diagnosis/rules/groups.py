"""OperatorGroups: how many a namespace has, what they target, and where they overlap."""

from collections.abc import Iterator
from itertools import product

from olmkit.api import csv as csvs
from olmkit.api import installmode, installplan, keys
from olmkit.api import kinds as olm
from olmkit.diagnosis import gitops, remedies
from olmkit.diagnosis.cause import SETTLED, SLOW, Cause, listing, quote, quote_status
from olmkit.diagnosis.cluster import PACKAGE_SERVER, Cluster, indexed
from olmkit.diagnosis.scope import OLM_ITSELF, Scope
from olmkit.findings.remedy import (
    Advice,
    Comment,
    Step,
    ask_publisher,
    create,
    disabled,
    kubectl,
    patch,
)
from olmkit.kube import kinds
from olmkit.objects import Object, annotations_of, dig, name_of, namespace_of, ref

_UNSUPPORTED = ("UnsupportedOperatorGroup", "NoTargetNamespaces")
_CONFLICTS = (
    "InterOperatorGroupOwnerConflict",
    "OwnerConflict",
    "CannotModifyStaticOperatorGroupProvidedAPIs",
)


def group_count(cluster: Cluster) -> Iterator[Cause]:
    snapshot = cluster.snapshot
    objects = cluster.live(olm.CSV) + cluster.live(olm.OPERATOR_GROUP)
    for name in sorted({*cluster.by_namespace, *map(namespace_of, objects)}):
        groups = cluster.live(olm.OPERATOR_GROUP, name)
        members = snapshot.all(olm.CSV, name)
        reasons = {dig(csv, "status", "reason") for csv in members if csvs.phase(csv) == "Failed"}
        is_known = snapshot.covers(olm.OPERATOR_GROUP, name)
        has_none = not groups if is_known else "NoOperatorGroup" in reasons
        has_many = len(groups) > 1 if is_known else "TooManyOperatorGroups" in reasons
        holds_olm = any(name_of(csv) == PACKAGE_SERVER for csv in members)
        if not has_many and (not has_none or holds_olm):
            continue
        namespace = snapshot.named(kinds.NAMESPACE, name)
        evidence = [_quote_targets(group) for group in groups]
        evidence += [quote_status(csv) for csv in members if csvs.phase(csv) == "Failed"][:1]
        plans = snapshot.all(olm.INSTALL_PLAN, name)
        running = [plan for plan in plans if installplan.phase(plan) == "Installing"]
        yield Cause(
            "multiple-operatorgroups" if has_many else "no-operatorgroup",
            namespace,
            f"Namespace {name} has {'several OperatorGroups' if has_many else 'no OperatorGroup'}, "
            "and OLM installs only where there is exactly one.",
            evidence if groups else [quote(namespace, "no OperatorGroup found"), *evidence],
            _keep_one(cluster, name, groups) if has_many else _create_one(cluster, name),
            [Scope(name), *([OLM_ITSELF] if holds_olm else [])],
            "error" if members or name in cluster.by_namespace else "info",
            explains=[*members, *running],
            lasting_after=SETTLED,
        )


def mode_unsupported(cluster: Cluster) -> Iterator[Cause]:
    for csv in _failed(cluster, *_UNSUPPORTED):
        namespace, supported = namespace_of(csv), installmode.supported(csv)
        group = _group_of(cluster, csv)
        targets = installmode.group_targets(group) if "spec" in group or "status" in group else None
        if targets and not installmode.missing(namespace, targets, supported):
            continue  # the group has been corrected, and the CSV will follow
        suitable = _suitable_targets(namespace, supported)
        retarget = patch(group, spec={"targetNamespaces": suitable or None, "selector": None})
        steps: list[Step] = [retarget]
        if not supported:
            steps = [ask_publisher("Publish the CSV with an install mode.", "an install mode")]
        elif neighbours := _neighbours(cluster, csv):
            warning = Comment(f"This would also change the targets of {listing(neighbours, 3)}:")
            steps = [Advice("Install it in a namespace of its own."), warning, disabled(retarget)]
        aim = "targets other namespaces" if targets is None else f"targets {_describe(targets)}"
        yield Cause(
            "install-mode-unsupported",
            csv,
            f"OperatorGroup {name_of(group)} {aim}, and {name_of(csv)} supports "
            f"{'only ' + listing(supported) if supported else 'no install mode'}.",
            [quote_status(csv)],
            steps,
            cluster.blocked_by(csv),
            explains=cluster.lineage(csv),
            lasting_after=SETTLED if targets else SLOW,
        )


def owner_conflict(cluster: Cluster) -> Iterator[Cause]:
    if not (failed := _failed(cluster, *_CONFLICTS)):
        return
    rivals = (csv for csv in cluster.csvs if dig(csv, "status", "reason") not in _CONFLICTS)
    # Each CSV is under its APIs with each namespace that it reaches, and with None for any.
    providers = indexed(
        rivals, lambda it: product(csvs.apis(it, "owned"), [None, *_reach(cluster, it)])
    )
    for csv in failed:
        provided, reach = set(csvs.apis(csv, "owned")), _reach(cluster, csv)
        places: list[str | None] = [None] if "" in reach else ["", *reach]
        found = {ref(it): it for key in product(provided, places) for it in providers.get(key, ())}
        owners = [found[name] for name in sorted(found, key=str)]
        shared = provided & {api for other in owners for api in csvs.apis(other, "owned")}
        groups = [_group_of(cluster, member) for member in (csv, *owners)]
        install = cluster.install_of(csv)
        removed = [install.subscription, csv] if install else [csv]
        yield Cause(
            "api-owner-conflict",
            csv,
            f"{name_of(csv)} provides {listing(sorted(map(str, shared or provided)), 3)} to "
            f"namespaces that {listing(map(ref, owners), 3) or 'another OperatorGroup'} serves.",
            [quote_status(csv), *(_quote_targets(group) for group in groups if "status" in group)],
            [
                Advice("Give the OperatorGroups targets that do not overlap."),
                Comment("Or remove this second install:"),
                *(kubectl("delete", obj) for obj in removed),
            ],
            cluster.blocked_by(csv),
            explains=[*cluster.lineage(csv), *cluster.deployments(csv)],
            # If no other owner is seen, OLM may just be releasing the API of a removed operator.
            lasting_after=SETTLED if owners else SLOW,
        )


def _failed(cluster: Cluster, *reasons: str, namespace: str | None = None) -> list[Object]:
    near = cluster.live(olm.CSV, namespace)
    failed = (it for it in near if csvs.phase(it) == "Failed" and it is not cluster.packageserver)
    return [csv for csv in failed if dig(csv, "status", "reason") in reasons]


def _neighbours(cluster: Cluster, csv: Object) -> list[str]:
    """The namespace's other operators, less those that its group does not suit either."""
    namespace = namespace_of(csv)
    unsuited = [csv, *_failed(cluster, *_UNSUPPORTED, namespace=namespace)]
    scopes = [item.scope for item in cluster.by_namespace.get(namespace, ())]
    scopes += map(cluster.scope_of, cluster.snapshot.all(olm.CSV, namespace))
    return sorted(item.package or "" for item in {*scopes} - {*map(cluster.scope_of, unsuited)})


def _group_of(cluster: Cluster, csv: Object) -> Object:
    groups = cluster.snapshot.all(olm.OPERATOR_GROUP, namespace_of(csv))
    name = annotations_of(csv).get(keys.OPERATOR_GROUP, "GROUP")
    return groups[0] if groups else olm.OPERATOR_GROUP.new(name, namespace_of(csv))


def _quote_targets(group: Object) -> str:
    return quote(group, f"targets {_describe(installmode.group_targets(group))}")


def _describe(targets: tuple[str, ...]) -> str:
    is_global = targets == installmode.ALL_NAMESPACES
    return "all namespaces" if is_global else listing(targets) or "no namespace"


def _reach(cluster: Cluster, csv: Object) -> set[str]:
    """The namespaces in which the CSV provides its APIs. An empty name means all."""
    return {namespace_of(csv), *installmode.group_targets(_group_of(cluster, csv))}


def _suitable_targets(namespace: str, supported: list[str]) -> list[str]:
    """The narrowest targets that the modes allow; none means all namespaces."""
    by_mode = {
        "OwnNamespace": [namespace],
        "AllNamespaces": [],
        "SingleNamespace": ["NAMESPACE"],
        "MultiNamespace": ["NAMESPACE1", "NAMESPACE2"],
    }
    return by_mode[installmode.default(list(by_mode), supported)]


def _create_one(cluster: Cluster, namespace: str) -> list[Step]:
    """A group that suits every operator that waits here, as far as their modes are known."""
    described = list(cluster.snapshot.all(olm.CSV, namespace))
    for install in cluster.by_namespace.get(namespace, ()):
        described.append({"spec": cluster.channel(install).get("currentCSVDesc")})
    known = [modes for modes in map(installmode.supported, described) if modes]
    common = [mode for mode in installmode.TYPES if all(mode in modes for modes in known)]
    targets = _suitable_targets(namespace, common)
    spec = {"targetNamespaces": targets} if targets else {}
    return [create(olm.OPERATOR_GROUP.new(namespace, namespace, spec=spec))]


def _keep_one(cluster: Cluster, namespace: str, groups: list[Object]) -> list[Step]:
    if not groups:
        return [remedies.kubectl_in(namespace, "get", "operatorgroups")]

    def rank(group: Object) -> tuple[bool, bool, float]:
        is_used = bool(annotations_of(group).get(keys.PROVIDED_APIS))
        return bool(gitops.manager_of(group)), is_used, cluster.snapshot.age(group)

    waiting = cluster.live(olm.CSV, namespace) + cluster.live(olm.SUBSCRIPTION, namespace)
    nudges = (remedies.nudge(obj, cluster.snapshot) for obj in waiting)
    kept = max(groups, key=rank)
    deletions = (kubectl("delete", group) for group in groups if group is not kept)
    return [Comment(f"Keep one OperatorGroup, such as {name_of(kept)}:"), *deletions, *nudges]
