"""CSVs that OLM cannot install: a requirement is missing, or an object of theirs is refused."""

import json
from collections.abc import Iterator

from olmkit.api import csv as csvs
from olmkit.api import installplan, keys
from olmkit.diagnosis import refusals, remedies
from olmkit.diagnosis.cause import SETTLED, SLOW, Cause, listing, quote, quote_condition
from olmkit.diagnosis.cluster import Cluster, history
from olmkit.diagnosis.remedies import kubectl_in
from olmkit.findings.remedy import Advice, Comment, Step, ask_publisher, create, kubectl, patch
from olmkit.kube import kinds, readiness
from olmkit.objects import Object, dig, name_of, namespace_of, ref

_INVALID = ("InvalidInstallStrategy", "InvalidInstallModes", "InvalidWebhookDescription")
_REFUSED = ("InstallComponentFailed", "InstallComponentFailedNoRetry", "APIServiceInstallFailed")
_UNMET = ("NotPresent", "PresentNotSatisfied", "PresentNotAvailable")


def replacement_cycle(cluster: Cluster) -> Iterator[Cause]:
    for csv in cluster.csvs:
        line = cluster.lineage(csv)
        is_cycle = len(line) > 1 and csvs.replaces(line[-1]) == name_of(csv)
        is_ending = not all(map(cluster.is_live, line)) or "Deleting" in map(csvs.phase, line)
        if not is_cycle or is_ending:
            continue
        install = cluster.install_of(csv)
        newest = min(line, key=lambda item: (cluster.snapshot.age(item), name_of(item)))
        if csv is not (install.csv if install else newest):
            continue
        yield Cause(
            "csv-replacement-cycle",
            csv,
            f"{listing(map(name_of, line))} replace each other, so each waits for ever for the "
            "next to succeed.",
            [quote(item, csvs.phase(item), f"replaces {csvs.replaces(item)}") for item in line],
            [
                Comment(f"Break the cycle, so that {name_of(csv)} takes over:"),
                patch(line[-1], spec={"replaces": None}),
                remedies.reinstall(csv),
            ],
            cluster.blocked_by(csv),
            explains=line,
            lasting_after=SETTLED,
        )


def install_refused(cluster: Cluster) -> Iterator[Cause]:
    for csv in cluster.csvs:
        failure = _last_failure(csv)
        text, reason = failure.get("message", ""), failure.get("reason")
        if reason not in (*_INVALID, *_REFUSED):
            continue
        id_ = "bundle-invalid" if reason in _INVALID else refusals.classify(text)
        message = f"OLM cannot install {name_of(csv)} as it is written."
        steps: list[Step] = [refusals.CORRECT_BUNDLE]
        changed = _changed_selectors(cluster, csv) if id_ == "immutable-selector" else []
        if id_ == "immutable-selector":
            if not changed and cluster.snapshot.covers(kinds.DEPLOYMENT, namespace_of(csv)):
                continue
            names = listing(map(name_of, changed)) or "that it takes over"
            change = f"changes the selector of Deployment {names}, which is immutable"
            message = f"{name_of(csv)} {change}."
            removed = changed or [kinds.DEPLOYMENT.new("DEPLOYMENT", namespace_of(csv))]
            steps = [
                ask_publisher(
                    "Keep the selector of the previous version, or rename the Deployment.",
                    "a bundle that keeps the selector",
                    is_in_bundle=False,  # the next step is a better way out than another version
                ),
                Comment("Or delete the Deployment, and OLM creates it again:"),
                *(kubectl("delete", obj) for obj in removed),
            ]
        elif id_ not in ("bundle-invalid", "crd-rejected"):
            id_, message = "csv-failed", f"OLM cannot create an object of {name_of(csv)}."
            steps = [Advice("Fix the error in the evidence. OLM tries again by itself.")]
        is_transient = id_ == "csv-failed" and reason != "InstallComponentFailedNoRetry"
        yield Cause(
            id_,
            csv,
            message,
            [quote_condition(csv, failure)],
            steps,
            cluster.blocked_by(csv),
            explains=cluster.lineage(csv),
            lasting_after=None if is_transient else SETTLED,
            related=[ref(obj) for obj in changed],
        )


def requirements_not_met(cluster: Cluster) -> Iterator[Cause]:
    for csv in cluster.csvs:
        if dig(csv, "status", "reason") != "RequirementsNotMet":
            continue
        statuses = dig(csv, "status", "requirementStatus", default=())
        unmet = [item for item in statuses if _is_unmet(cluster, csv, item)]
        # No plan can bring a newer Kubernetes, so that is the cause whatever else is missing.
        too_old = [item for item in unmet if item.get("kind") == "ClusterServiceVersion"]
        plan = cluster.plan_for(name_of(csv), namespace_of(csv))
        if not unmet or (plan and installplan.phase(plan) != "Complete" and not too_old):
            continue
        unmet = too_old or unmet
        is_final = too_old or any(_is_native(item) for item in unmet) or cluster.is_builtin
        delay = SETTLED if is_final else SLOW
        yield Cause(
            "csv-requirements-not-met",
            csv,
            f"{name_of(csv)} needs {listing(_describe(csv, item) for item in unmet)}.",
            [line for item in unmet[:5] for line in _evidence(csv, item)],
            list(dict.fromkeys(line for item in unmet[:5] for line in _provide(csv, item))),
            cluster.blocked_by(csv),
            explains=[*cluster.lineage(csv), *cluster.deployments(csv)],
            lasting_after=None if any(map(_is_api_service, unmet)) else delay,
            field=("spec", "minKubeVersion") if too_old else (),
        )


def _last_failure(csv: Object) -> Object:
    """A CSV that cannot be installed cycles through Failed, Pending and InstallReady."""
    for entry in reversed(history(csv)):
        is_retrying = entry.get("phase") in ("Pending", "InstallReady")
        if not is_retrying or entry.get("reason") == "RequirementsNotMet":
            return entry if entry.get("phase") == "Failed" else {}
    return {}


def _changed_selectors(cluster: Cluster, csv: Object) -> list[Object]:
    wanted = {item.get("name"): dig(item, "spec", "selector") for item in csvs.deployments(csv)}
    found = cluster.deployments(csv)
    return [obj for obj in found if dig(obj, "spec", "selector") != wanted[name_of(obj)]]


def _is_unmet(cluster: Cluster, csv: Object, item: Object) -> bool:
    """What OLM found absent may have been created since it looked."""
    name, snapshot = item.get("name", ""), cluster.snapshot
    if item.get("kind") == kinds.SERVICE_ACCOUNT.name and item.get("status") == "NotPresent":
        return not snapshot.get(kinds.SERVICE_ACCOUNT, name, namespace_of(csv))
    crd = snapshot.get(kinds.CRD, name) if item.get("message") == "CRD is not present" else None
    return item.get("status") in _UNMET and (crd is None or bool(readiness.pending(crd)))


def _is_native(item: Object) -> bool:
    return not item.get("name") or "Native API" in item.get("message", "")


def _is_api_service(item: Object) -> bool:
    """Another operator, installed with this one, may be about to provide it."""
    return item.get("kind") == kinds.API_SERVICE.name and not _is_native(item)


def _describe(csv: Object, item: Object) -> str:
    kind, name = item.get("kind"), item.get("name")
    if kind == "ClusterServiceVersion":
        version = dig(csv, "spec", "minKubeVersion", default="newer than this")
        return f"Kubernetes {version} or later"
    if _is_native(item):
        api = f"{item.get('group', '')}/{item.get('version', '')}".strip("/")
        return f"the API {kind} in {api}"
    return f"more permissions for {kind} {name}" if _unmet_rules(item) else f"{kind} {name}"


def _unmet_rules(item: Object) -> list[str]:
    rules = item.get("dependents", ())
    return [rule.get("message", "") for rule in rules if rule.get("status") == "NotSatisfied"]


def _evidence(csv: Object, item: Object) -> list[str]:
    what = f"{item.get('kind')} {item.get('name', '')}".strip()
    first = quote(csv, f"{what} is {item['status']}", item.get("message"))
    return [first, *(quote(csv, "not satisfied", rule) for rule in _unmet_rules(item)[:3])]


def _provide(csv: Object, item: Object) -> list[Step]:
    kind, name, namespace = item.get("kind"), item.get("name", ""), namespace_of(csv)
    if kind == "ClusterServiceVersion":
        return [Advice("Upgrade the cluster, or install an operator version that supports it.")]
    if kind == kinds.SERVICE_ACCOUNT.name and item["status"] == "NotPresent":
        return [kubectl_in(namespace, "create", "serviceaccount", name)]
    if rules := _unmet_rules(item):
        return [Comment("Grant the account what the CSV asks for:"), *_grant(csv, name, rules)]
    return [Advice(f"Install what provides {_describe(csv, item)}.")]


def _grant(csv: Object, account: str, unmet: list[str]) -> Iterator[Step]:
    """OLM reports each rule as `namespaced rule:JSON` or `cluster rule:JSON`."""
    name, namespace = f"{name_of(csv)}-{account}-restored", namespace_of(csv)
    scopes = (
        ("namespaced rule:", kinds.ROLE, kinds.ROLE_BINDING),
        ("cluster rule:", kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING),
    )
    for prefix, role, binding in scopes:
        try:
            rules = [json.loads(it.removeprefix(prefix)) for it in unmet if it.startswith(prefix)]
        except ValueError:
            continue
        if rules:
            # OLM's caches see only objects with this label.
            metadata = {"labels": {keys.MANAGED: "true"}}
            reference = {"apiGroup": role.group, "kind": role.name, "name": name}
            subject = {"kind": kinds.SERVICE_ACCOUNT.name, "name": account, "namespace": namespace}
            yield create(role.new(name, namespace, metadata=metadata, rules=rules))
            bound = binding.new(name, namespace, metadata=metadata)
            yield create(bound | {"roleRef": reference, "subjects": [subject]})
