"""InstallPlans that failed, went missing, or wait for approval."""

from collections.abc import Iterator

from olmkit.api import csv as csvs
from olmkit.api import installplan, keys
from olmkit.api import kinds as olm
from olmkit.api import subscription as subscriptions
from olmkit.diagnosis import refusals, remedies
from olmkit.diagnosis.cause import AT_ONCE, SETTLED, SLOW, Cause, listing, quote
from olmkit.diagnosis.cluster import Cluster, entry_names, indexed
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.scope import Scope
from olmkit.findings import FindingId
from olmkit.findings.remedy import Comment, Step, changing, command, disabled, kubectl, patch
from olmkit.kube import kinds, readiness
from olmkit.objects import Object, Ref, annotations_of, condition, dig, name_of, namespace_of

_DONE = (*installplan.STEP_DONE, "WaitingForApi")


def plan_failed(cluster: Cluster) -> Iterator[Cause]:
    for plan in current(cluster):
        text, step = _unaccepted_crd(cluster, plan) or (error_message(plan), _stuck_step(plan))
        if not text:
            continue
        id_ = refusals.classify_step(text, step)
        message, steps = refusals.explain_step(id_, text, step)
        has_recovered = _has_recovered(cluster, plan, id_, step)
        if has_recovered:
            message += " The operator has since come up without the plan."
        yield Cause(
            id_,
            plan,
            message,
            [quote(plan, installplan.phase(plan), text)],
            steps + retry(cluster, plan),
            blocked_by(cluster, plan),
            "info" if has_recovered else "error",
            explains=() if has_recovered else waiting_csvs(cluster, plan),
            lasting_after=AT_ONCE if has_failed(plan) else _lasting_after(plan, id_, step),
            related=_related(plan, step),
        )


def plan_missing(cluster: Cluster) -> Iterator[Cause]:
    for install in cluster.installs:
        name = subscriptions.plan_name(install.subscription)
        wanted = install.current_csv
        is_gone = name and cluster.snapshot.lacks(olm.INSTALL_PLAN, name, install.namespace)
        is_awaited = cluster.snapshot.lacks(olm.CSV, wanted, install.namespace)
        if is_gone and is_awaited and install.true_condition("InstallPlanMissing"):
            yield Cause(
                "install-plan-missing",
                install.subscription,
                f"The plan for {wanted} was deleted before it ran, and OLM does not make another.",
                [install.quote("InstallPlanMissing")],
                [remedies.reset_status(install.subscription, name_of(install.csv or {}) or None)],
                [install.scope],
                lasting_after=SLOW,
            )


def csv_missing(cluster: Cluster) -> Iterator[Cause]:
    by_name = indexed(cluster.csvs, lambda csv: [name_of(csv)])
    config = cluster.snapshot.get(olm.OLM_CONFIG, "cluster")
    for install in cluster.installs:
        if install.csv or not cluster.snapshot.covers(olm.CSV, install.namespace):
            continue
        wanted, installed = install.current_csv, install.installed_csv
        plan = cluster.current_plan(install)
        phase = installplan.phase(plan)
        # The snapshot's lists are not of one instant, so a plan that has only just run is no proof.
        ran = cluster.snapshot.since(condition(plan, "Installed").get("lastTransitionTime"))
        if phase == "Complete" and ran > 2:
            lost = wanted
        elif installplan.awaits_approval(plan) and installed:
            lost = installed
        else:
            continue
        is_alone = _installs(cluster, plan) == [install]
        copied = (
            it for it in by_name.get(lost, ()) if csvs.is_copied_into(it, install.namespace, config)
        )
        if original := next(copied, None):
            yield _name_taken(install, original, [plan] if is_alone else [])
            continue
        steps: list[Step] = [remedies.approve(install.subscription, "--yes")]
        if lost != wanted or phase == "Complete":
            entries = entry_names(cluster.channel(install))
            can_return = install.is_manual or lost in entries or not entries
            steps = [kubectl("delete", plan)] if is_alone else []
            steps += remedies.resubscribe(install.subscription, lost if can_return else None)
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


def _name_taken(install: Install, original: Object, plans: list[Object]) -> Cause:
    cleanup = command("olmkit cleanup", install.package, "-n", install.namespace)
    return Cause(
        "operator-already-installed",
        install.subscription,
        f"{name_of(original)} in namespace {namespace_of(original)} watches {install.namespace}, "
        "where OLM's copy of it takes the name that this install needs.",
        [quote(original, "Succeeded")],
        [
            Comment("Remove this second install:"),
            changing(install.subscription, "remove it", cleanup),
        ],
        [install.scope],
        explains=plans,
        lasting_after=SLOW,
    )


def approval_pending(cluster: Cluster) -> Iterator[Cause]:
    for plan in current(cluster):
        namespace = namespace_of(plan)
        absent = [name for name, csv in _csvs(cluster, plan).items() if not csv]
        if not installplan.awaits_approval(plan) or not absent:
            continue
        manual = [item for item in cluster.by_namespace.get(namespace, ()) if item.is_manual]
        is_inherited = manual and not set(manual) & set(_installs(cluster, plan))
        message = f"The plan for {listing(absent)} waits for approval."
        if is_inherited:
            message += f" It is Manual because {manual[0].package}'s Subscription is."
        evidence = [quote(plan, "RequiresApproval")]
        evidence += (quote(it.subscription, "installPlanApproval", "Manual") for it in manual[:3])
        steps, blocks = _approval(cluster, plan), blocked_by(cluster, plan)
        yield Cause("approval-pending", plan, message, evidence, steps, blocks, "warning")


def current(cluster: Cluster) -> list[Object]:
    """The unfinished plans that something still waits for. Old ones stay around."""
    found: list[Object | None] = [cluster.current_plan(item) for item in cluster.installs]
    for csv in cluster.csvs:
        if csvs.phase(csv) in ("", "Pending") and cluster.install_of(csv):
            found.append(cluster.plan_for(name_of(csv), namespace_of(csv)))
    # A dump of plans alone says nothing of who waits for them.
    for plan in cluster.snapshot.all(olm.INSTALL_PLAN):
        if not cluster.snapshot.covers(olm.SUBSCRIPTION, namespace := namespace_of(plan)):
            found += (cluster.plan_for(name, namespace) for name in installplan.csv_names(plan))
    unique = {id(plan): plan for plan in found if plan}
    return [plan for plan in unique.values() if installplan.phase(plan) != "Complete"]


def has_failed(plan: Object) -> bool:
    return installplan.phase(plan) == "Failed"


def error_message(plan: Object) -> str:
    """Why a plan failed, or why OLM is trying it again."""
    installed = condition(plan, "Installed")
    failure = installed.get("message") if installed.get("status") == "False" else ""
    text = dig(plan, "status", "message") or failure or ("failed" if has_failed(plan) else "")
    return str(text).removeprefix("retrying execution due to error: ")


def blocked_by(cluster: Cluster, plan: Object) -> list[Scope]:
    scopes = [item.scope for item in _installs(cluster, plan)]
    scopes += (scope for csv in _pending_csvs(cluster, plan) for scope in cluster.blocked_by(csv))
    packages = (name.partition(".")[0] for name in installplan.csv_names(plan))
    return scopes or [Scope(namespace_of(plan), package) for package in packages]


def waiting_csvs(cluster: Cluster, plan: Object) -> list[Object]:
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
        kept = [name_of(csv) for csv in line if not any(csv is deleted for deleted in pending)]
        steps.append(remedies.reset_status(install.subscription, kept[0] if kept else None))
    return steps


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
        return [Comment(note), remedies.approve(first.subscription, "--dry-run")]
    note = "To see first what it changes, pass --dry-run in place of --yes:"
    return [Comment(note), remedies.approve(first.subscription, "--yes")]


def _installs(cluster: Cluster, plan: Object) -> list[Install]:
    return cluster.installs_of(installplan.csv_names(plan), namespace_of(plan))


def _csvs(cluster: Cluster, plan: Object) -> dict[str, Object | None]:
    """The CSVs that it installs, by name. One that does not exist is None."""
    names = installplan.csv_names(plan)
    return {name: cluster.snapshot.get(olm.CSV, name, namespace_of(plan)) for name in names}


def _pending_csvs(cluster: Cluster, plan: Object) -> list[Object]:
    found = _csvs(cluster, plan).values()
    return [csv for csv in found if csv and csvs.phase(csv) in ("", "Pending")]


def _stuck_step(plan: Object) -> Object:
    """The resource of the first step that has not been done."""
    steps = installplan.steps(plan)
    return next((step.get("resource", {}) for step in steps if step.get("status") not in _DONE), {})


def _unaccepted_crd(cluster: Cluster, plan: Object) -> tuple[str, Object] | None:
    """A CRD can be stored and yet never established, and then the plan waits with no message."""
    for step in installplan.steps(plan):
        resource = step.get("resource", {})
        crd = cluster.snapshot.get(kinds.CRD, resource.get("name", "")) or {}
        if step.get("status") == "WaitingForApi" and (obstacle := readiness.crd_obstacle(crd)):
            return f"the CRD {obstacle}", resource
    return None


def _related(plan: Object, resource: Object) -> list[Ref]:
    """The manifest that a step failed on, the CSV of its bundle, and the plan's other CSVs."""
    steps = installplan.steps(plan)
    names = [step.get("resolving") for step in steps if step.get("resource") is resource]
    found = [(resource.get("kind"), resource.get("name"))]
    found += ((olm.CSV.name, name) for name in (*names, *installplan.csv_names(plan)))
    return [
        Ref.to(kind, name, namespace_of(plan) if kind == olm.CSV.name else "")
        for kind, name in dict.fromkeys(found)
        if kind and name
    ]


def _lasting_after(plan: Object, id_: FindingId, step: Object) -> float | None:
    """Upstream OLM retries a step for a minute, even when the error is permanent."""
    if id_ == "bundle-api-missing":
        resources = (item.get("resource", {}) for item in installplan.steps(plan))
        defined = (item.get("name", "") for item in resources if item.get("kind") == kinds.CRD.name)
        is_coming = any(name.partition(".")[2] == step.get("group") for name in defined)
        return None if is_coming else SETTLED
    return None if id_ in ("install-plan-failed", "dead-conversion-webhook") else AT_ONCE


def _has_recovered(cluster: Cluster, plan: Object, id_: FindingId, step: Object) -> bool:
    """Whether someone has done by hand what a failed plan could not. It stays Failed for ever."""
    since, members = cluster.snapshot.since, _csvs(cluster, plan).values()
    if not has_failed(plan) or not all(csv and csvs.phase(csv) == "Succeeded" for csv in members):
        return False
    if id_ == "bundle-api-missing":
        return step.get("group") in cluster.crd_groups
    failed = since(condition(plan, "Installed").get("lastTransitionTime"))
    return all(failed - since(dig(csv, "status", "lastTransitionTime")) > 5 for csv in members)
