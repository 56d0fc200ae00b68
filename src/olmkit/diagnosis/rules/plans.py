"""InstallPlans that failed, went missing, or wait for approval."""

import re
from collections.abc import Iterator

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.diagnosis import olm_remedies, refusals
from olmkit.diagnosis.cause import AT_ONCE, SETTLED, SLOW, Cause, listing, quote, quote_condition
from olmkit.diagnosis.cluster import Cluster, planned
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.scope import Scope
from olmkit.findings.ids import FindingId
from olmkit.findings.remedy import Comment, Step, command, disabled, kubectl, patch, patch_status
from olmkit.kube import kinds, readiness
from olmkit.objects import Object, annotations_of, condition, dig, name_of, namespace_of

_DONE = ("Created", "Present", "WaitingForApi")
_STORED_VERSION = re.compile(r"removes version (\S+) that is listed as a stored version")
_PUBLISH = "Correct the bundle and publish it again."


def plan_failed(cluster: Cluster) -> Iterator[Cause]:
    for plan in current(cluster):
        said, step = _unaccepted_crd(cluster, plan) or (complaint(plan), _stuck_step(plan))
        if not said:
            continue
        id_ = _classify(said, step)
        message, steps = _advice(id_, said, step)
        has_recovered = _has_recovered(cluster, plan, id_, step)
        yield Cause(
            id_,
            plan,
            message
            + (" The operator has since come up without the plan." if has_recovered else ""),
            [quote(plan, dig(plan, "status", "phase"), said)],
            steps + retry(cluster, plan),
            reach_of(cluster, plan),
            "info" if has_recovered else "error",
            explains=() if has_recovered else stranded(cluster, plan),
            lasting_after=AT_ONCE if has_failed(plan) else _retry_patience(plan, id_, step),
        )


def plan_missing(cluster: Cluster) -> Iterator[Cause]:
    for install in cluster.installs:
        name = dig(install.subscription, "status", "installPlanRef", "name")
        wanted = install.status("currentCSV")
        is_gone = name and cluster.snapshot.lacks(olm.INSTALL_PLAN, name, install.namespace)
        is_awaited = cluster.snapshot.lacks(olm.CSV, wanted, install.namespace)
        if is_gone and is_awaited and (missing := install.complaint("InstallPlanMissing")):
            yield Cause(
                "install-plan-missing",
                install.subscription,
                f"The plan for {wanted} was deleted before it ran, and OLM does not make another.",
                [quote_condition(install.subscription, missing)],
                [
                    olm_remedies.rewind(
                        install.subscription, name_of(install.csv) if install.csv else None
                    )
                ],
                [install.scope],
                lasting_after=SLOW,
            )


def csv_missing(cluster: Cluster) -> Iterator[Cause]:
    for install in cluster.installs:
        if install.csv or not cluster.snapshot.covers(olm.CSV, install.namespace):
            continue
        wanted, installed = install.status("currentCSV"), install.status("installedCSV")
        plan = cluster.plan_for(wanted, install.namespace) or {}
        phase = dig(plan, "status", "phase")
        # The snapshot's lists are not of one instant, so a plan that has only just run is no proof.
        ran = cluster.snapshot.since(condition(plan, "Installed").get("lastTransitionTime"))
        if phase == "Complete" and ran > 2:
            lost = wanted
        elif _awaits_approval(plan) and installed:
            lost = installed
        else:
            continue
        is_alone = _installs(cluster, plan) == [install]
        if lost == wanted and phase != "Complete":
            steps: list[Step] = [olm_remedies.approve(install.subscription, "--yes")]
        else:
            entries = [entry.get("name") for entry in cluster.channel(install).get("entries", ())]
            can_return = install.is_manual or lost in entries or not entries
            steps = [kubectl("delete", plan)] if is_alone else []
            steps += olm_remedies.install_afresh(install.subscription, lost if can_return else None)
        yield Cause(
            "csv-missing",
            install.subscription,
            f"{lost} was installed and then deleted, and OLM does not install it again by itself.",
            [quote(olm.CSV.new(lost, install.namespace), "not found"), quote(plan, phase, wanted)],
            steps,
            [install.scope],
            explains=[plan] if is_alone else (),
            # Approving the plan that waits ends this too.
            lasting_after=SLOW if phase == "Complete" else None,
        )


def approval_pending(cluster: Cluster) -> Iterator[Cause]:
    for plan in current(cluster):
        namespace = namespace_of(plan)
        absent = [
            name for name in planned(plan) if not cluster.snapshot.get(olm.CSV, name, namespace)
        ]
        if not _awaits_approval(plan) or not absent:
            continue
        manual = [item for item in cluster.by_namespace.get(namespace, ()) if item.is_manual]
        is_inherited = manual and not set(manual) & set(_installs(cluster, plan))
        why = (
            f" It is Manual because {manual[0].package}'s Subscription is." if is_inherited else ""
        )
        yield Cause(
            "approval-pending",
            plan,
            f"The plan for {listing(absent)} waits for approval.{why}",
            [
                quote(plan, "RequiresApproval"),
                *(quote(item.subscription, "installPlanApproval", "Manual") for item in manual[:3]),
            ],
            _approval(cluster, plan),
            reach_of(cluster, plan),
            "warning",
        )


def current(cluster: Cluster) -> list[Object]:
    """The unfinished plans that something still waits for. Old ones stay around."""
    wanted = [(item.namespace, item.status("currentCSV")) for item in cluster.installs]
    wanted += [
        (namespace_of(csv), name_of(csv))
        for csv in cluster.csvs
        if csvs.phase(csv) in ("", "Pending") and cluster.install_of(csv)
    ]
    found = [cluster.plan_for(name, namespace) for namespace, name in wanted]
    # A dump of plans alone says nothing of who waits for them.
    found += [
        plan
        for plan in cluster.snapshot.all(olm.INSTALL_PLAN)
        if not cluster.snapshot.covers(olm.SUBSCRIPTION, namespace_of(plan))
        and any(cluster.plan_for(name, namespace_of(plan)) is plan for name in planned(plan))
    ]
    unique = {id(plan): plan for plan in found if plan}
    return [plan for plan in unique.values() if dig(plan, "status", "phase") != "Complete"]


def has_failed(plan: Object) -> bool:
    return bool(dig(plan, "status", "phase") == "Failed")


def complaint(plan: Object) -> str:
    """Why a plan failed, or why OLM is trying it again."""
    installed = condition(plan, "Installed")
    failure = installed.get("message") if installed.get("status") == "False" else ""
    said = dig(plan, "status", "message") or failure or ("failed" if has_failed(plan) else "")
    return str(said).removeprefix("retrying execution due to error: ")


def reach_of(cluster: Cluster, plan: Object) -> list[Scope]:
    scopes = [item.scope for item in _installs(cluster, plan)]
    scopes += (scope for csv in _pending_csvs(cluster, plan) for scope in cluster.reach_of(csv))
    return scopes or [Scope(namespace_of(plan), name.partition(".")[0]) for name in planned(plan)]


def stranded(cluster: Cluster, plan: Object) -> list[Object]:
    """The plan's CSVs that wait for the rest of it, and those that they replace."""
    return [item for csv in _pending_csvs(cluster, plan) for item in cluster.lineage(csv)]


def retry(cluster: Cluster, plan: Object) -> list[Step]:
    """The steps that replace a failed plan. One that still runs needs none."""
    if not has_failed(plan):
        return []
    steps: list[Step] = [Comment("Then have OLM plan again:"), kubectl("delete", plan)]
    pending = _pending_csvs(cluster, plan)
    steps += (kubectl("delete", csv) for csv in pending)
    for install in _installs(cluster, plan):
        line = cluster.lineage(install.csv) if install.csv else []
        kept = [name_of(csv) for csv in line if not any(csv is doomed for doomed in pending)]
        steps.append(olm_remedies.rewind(install.subscription, kept[0] if kept else None))
    return steps


def _awaits_approval(plan: Object) -> bool:
    return dig(plan, "status", "phase") == "RequiresApproval" and not dig(plan, "spec", "approved")


def _approval(cluster: Cluster, plan: Object) -> list[Step]:
    """The steps that approve the plan for one operator, and move none that is pinned."""
    waiting = [item for item in _installs(cluster, plan) if not item.is_settled]
    if not waiting:
        step = disabled(patch(plan, spec={"approved": True}))
        return [Comment("This installs every operator in the plan, pinned or not:"), step]

    def rank(item: Install) -> tuple[bool, ...]:
        is_dependency = keys.GENERATED_BY in annotations_of(item.subscription)
        is_asked_about = item.scope.overlaps(cluster.scope)
        return not is_asked_about, item.is_held_by_pin, is_dependency, item.is_manual

    first = min(waiting, key=rank)
    if first.is_held_by_pin:
        note = f"{first.package} is pinned, so the plan can stay. This shows what it would change:"
        return [Comment(note), olm_remedies.approve(first.subscription, "--dry-run")]
    note = "To see first what it changes, pass --dry-run in place of --yes:"
    return [Comment(note), olm_remedies.approve(first.subscription, "--yes")]


def _installs(cluster: Cluster, plan: Object) -> list[Install]:
    names = set(planned(plan))
    return [
        item
        for item in cluster.by_namespace.get(namespace_of(plan), ())
        if item.status("currentCSV") in names
        or (item.csv and names & set(map(name_of, cluster.lineage(item.csv))))
    ]


def _csvs(cluster: Cluster, plan: Object) -> list[Object | None]:
    return [cluster.snapshot.get(olm.CSV, name, namespace_of(plan)) for name in planned(plan)]


def _pending_csvs(cluster: Cluster, plan: Object) -> list[Object]:
    return [csv for csv in _csvs(cluster, plan) if csv and csvs.phase(csv) in ("", "Pending")]


def _stuck_step(plan: Object) -> Object:
    """The resource of the first step that has not been done."""
    steps = dig(plan, "status", "plan", default=())
    return next((step.get("resource", {}) for step in steps if step.get("status") not in _DONE), {})


def _unaccepted_crd(cluster: Cluster, plan: Object) -> tuple[str, Object] | None:
    """A CRD can be stored and yet never established, and then the plan waits in silence."""
    for step in dig(plan, "status", "plan", default=()):
        resource = step.get("resource", {})
        crd = cluster.snapshot.get(kinds.CRD, resource.get("name", "")) or {}
        if step.get("status") == "WaitingForApi" and (obstacle := readiness.crd_obstacle(crd)):
            return f"the CRD {obstacle}", resource
    return None


def _classify(said: str, step: Object) -> FindingId:
    id_ = refusals.classify(said)
    is_transient = re.search(r"forbidden|has been modified|timeout|refused|attenuated", said, re.I)
    if step.get("kind") == kinds.CRD.name and id_ in (None, "bundle-invalid") and not is_transient:
        is_about_crd = id_ is None or step.get("name", "") in said
        return "crd-rejected" if is_about_crd else "bundle-invalid"
    if id_ == "bundle-api-missing" and step.get("kind") == kinds.CRD.name and "Kind=" not in said:
        return "crd-rejected"
    return id_ or "install-plan-failed"


def _advice(id_: FindingId, said: str, step: Object) -> tuple[str, list[Step]]:
    name = step.get("name", "")
    what = f"{step['kind']} {name}" if "kind" in step else "one of the bundle's objects"
    if id_ == "crd-rejected" and "apiextensions.k8s.io/v1beta1" in said:
        message = (
            f"{what} is written in apiextensions.k8s.io/v1beta1, which is no longer served from "
            "Kubernetes 1.22 on."
        )
        return message, [Comment("Publish the bundle with its CRDs in apiextensions.k8s.io/v1.")]
    if id_ == "crd-upgrade-unsafe" and (dropped := _STORED_VERSION.search(said)):
        crd = kinds.CRD.new(name or "CRD")
        return f"The new {what} drops version {dropped[1]}, in which resources may be stored.", [
            Comment(f"Publish a bundle that keeps {dropped[1]}."),
            Comment("Or store another VERSION, rewrite every resource, and record that:"),
            patch_status(crd, storedVersions=["VERSION"]),
        ]
    if id_ == "crd-upgrade-unsafe":
        return f"Existing resources do not fit the new {what}.", [
            Comment("Publish a bundle whose schema accepts them, or correct them:"),
            command("kubectl", "get", name or "CRD", "--all-namespaces"),
        ]
    if id_ == "bundle-api-missing":
        api = "/".join(filter(None, (step.get("group"), step.get("version")))) or "its API"
        return f"The bundle holds {what}, and the cluster does not serve that kind in {api}.", [
            Comment(f"Install what provides {api}, or publish the bundle without that manifest.")
        ]
    if "is forbidden" in said and id_ == "install-plan-failed":
        return f"OLM is not allowed to create {what}.", [
            Comment("Grant what the evidence names to the OperatorGroup's service account.")
        ]
    if id_ == "install-plan-failed":
        return f"The plan stopped at {what}.", [Comment("Cure what the evidence names.")]
    return f"The cluster refuses {what}.", [Comment(_PUBLISH)]


def _retry_patience(plan: Object, id_: FindingId, step: Object) -> float | None:
    """Upstream tries a step for a minute before it gives up, however hopeless the error."""
    if id_ == "bundle-api-missing":
        resources = (item.get("resource", {}) for item in dig(plan, "status", "plan", default=()))
        defined = (item.get("name", "") for item in resources if item.get("kind") == kinds.CRD.name)
        is_coming = any(name.partition(".")[2] == step.get("group") for name in defined)
        return None if is_coming else SETTLED
    return None if id_ in ("install-plan-failed", "dead-conversion-webhook") else AT_ONCE


def _has_recovered(cluster: Cluster, plan: Object, id_: FindingId, step: Object) -> bool:
    """Whether someone has done by hand what a failed plan could not. It stays Failed for ever."""
    since, members = cluster.snapshot.since, _csvs(cluster, plan)
    if not has_failed(plan) or not all(csv and csvs.phase(csv) == "Succeeded" for csv in members):
        return False
    if id_ == "bundle-api-missing":
        groups = {name_of(crd).partition(".")[2] for crd in cluster.snapshot.all(kinds.CRD)}
        return step.get("group") in groups
    failed = since(condition(plan, "Installed").get("lastTransitionTime"))
    return all(failed - since(dig(csv, "status", "lastTransitionTime")) > 5 for csv in members)
