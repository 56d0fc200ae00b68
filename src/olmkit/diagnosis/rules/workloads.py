"""Operators whose pods cannot run, and the fallbacks for those that no other rule explains."""

import re
from collections.abc import Iterator
from itertools import pairwise

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api import pods as pod_specs
from olmkit.diagnosis import pods, remedies
from olmkit.diagnosis.cause import Cause, listing, quote, quote_status
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.pods import Fault, PodFailure
from olmkit.diagnosis.rules.conversion import service_of
from olmkit.diagnosis.scope import Scope
from olmkit.findings import FindingId
from olmkit.findings.remedy import Comment, PublisherFix, Step, json_patch, kubectl, patch
from olmkit.kube import kinds
from olmkit.objects import Object, dig, name_of, namespace_of, owners_of, ref

_UNREADY: FindingId = "operator-pod-unready"
_CONFIG = (
    "The Subscription's spec.config sets the pod's environment, volumes, resources, node selector "
    "and tolerations."
)
STALL_SECONDS = 600
"""How long an install may show no change before that alone is an error."""


def pod_unready(cluster: Cluster) -> Iterator[Cause]:
    for csv in cluster.csvs:
        phase = csvs.phase(csv)
        if phase in ("Replacing", "Deleting"):
            continue  # the CSV that replaces it owns the Deployments
        # An upgrade or a rollback takes a Deployment over only as it installs, and may fix it.
        is_early, is_upgrade = phase in ("", "Pending", "InstallReady"), cluster.lineage(csv)[1:]
        deployments = cluster.deployments(csv)
        failing = [(it, why) for it in deployments if (why := pods.deployment_failure(cluster, it))]
        for deployment, failure in failing:
            is_inherited = is_early and (is_upgrade or not owners_of(deployment))
            yield Cause(
                failure.id(_UNREADY),
                deployment,
                f"The pod of {name_of(csv)} {failure.fault.value}.",
                failure.evidence,
                _remedy(cluster, csv, deployment, failure),
                cluster.blocked_by(csv),
                explains=_converted_by(cluster, csv),
                lasting_after=None if is_inherited else failure.lasting_after,
                related=[ref(csv)],
            )
        sees_pods = cluster.snapshot.covers(kinds.POD, namespace_of(csv))
        if not failing and not sees_pods and _reports_deployment_failure(csv):
            yield Cause(
                _UNREADY,
                csv,
                f"The Deployment of {name_of(csv)} is not available.",
                [quote_status(csv)],
                [remedies.kubectl_in(namespace_of(csv), "describe", "pods")],
                cluster.blocked_by(csv),
                related=[ref(obj) for obj in deployments],
            )


def unexplained(cluster: Cluster) -> Iterator[Cause]:
    for install in cluster.installs:
        sees_csvs = cluster.snapshot.covers(olm.CSV, install.namespace)
        if not install.is_settled and (sees_csvs or not install.installed_csv):
            yield _not_running(cluster, install.subscription, install.csv, [install.scope])
    for csv in cluster.csvs:
        is_over = csvs.phase(csv) in ("Succeeded", "Replacing", "Deleting")
        if not is_over and not cluster.install_of(csv):
            yield _not_running(cluster, csv, csv, cluster.blocked_by(csv))


def unsubscribed(cluster: Cluster) -> Iterator[Cause]:
    for csv in cluster.csvs:
        is_known = cluster.snapshot.covers(olm.SUBSCRIPTION, namespace_of(csv))
        if is_known and csvs.phase(csv) == "Succeeded" and not cluster.install_of(csv):
            yield Cause(
                "csv-unsubscribed",
                csv,
                f"{name_of(csv)} runs without a Subscription, so it gets no upgrades.",
                [quote_status(csv)],
                [Comment("To subscribe to its package, delete this CSV first.")],
                cluster.blocked_by(csv),
                "info",
                is_fallback=True,
            )


def _reports_deployment_failure(csv: Object) -> bool:
    status = csv.get("status", {})
    has_given_up = status.get("reason") in ("InstallCheckFailed", "ComponentUnhealthy")
    return has_given_up and bool(re.search("deployment|install timeout", status.get("message", "")))


def _converted_by(cluster: Cluster, csv: Object) -> list[Object]:
    """The CSV's CRDs whose conversion webhook has a Service, and so only needs the pod."""
    get, namespace = cluster.snapshot.get, namespace_of(csv)
    owned = filter(None, (get(kinds.CRD, it.get("name", "")) for it in csvs.crds(csv, "owned")))
    return [crd for crd in owned if get(kinds.SERVICE, name_of(service_of(crd)), namespace)]


def _remedy(cluster: Cluster, csv: Object, deployment: Object, failure: PodFailure) -> list[Step]:
    """OLM undoes edits to a Deployment, so changes go to the Subscription or the CSV."""
    steps, install = remedies.for_pod(cluster, failure, namespace_of(csv)), cluster.install_of(csv)
    reinstall = remedies.reinstall(csv)
    if failure.fault is Fault.MEMORY and install:
        containers = [c for c in csvs.containers(deployment) if c.get("name") == failure.container]
        resources = dig(containers[0], "resources", default={}) if containers else {}
        limit = {"memory": _larger(str(dig(resources, "limits", "memory", default="")))}
        raised = resources | {"limits": resources.get("limits", {}) | limit}
        return [patch(install.subscription, spec={"config": {"resources": raised}}), reinstall]
    if failure.fault is Fault.UNSCHEDULABLE and install:
        field = "resources" if "Insufficient" in failure.message else "nodeSelector"
        if field in dig(install.subscription, "spec", "config", default={}):
            note = Comment(f"No node suits the {field} that the Subscription sets, so remove it:")
            return [note, patch(install.subscription, spec={"config": {field: None}}), reinstall]
    if failure.fault in (Fault.UNSCHEDULABLE, Fault.QUOTA, Fault.CRASH) and install:
        steps.append(Comment(_CONFIG))
    if failure.needs_credentials and failure.pod:
        secrets = [*dig(failure.pod, "spec", "imagePullSecrets", default=())]
        secrets.append({"name": remedies.PULL_SECRET})
        spec = dig(deployment, "spec", "template", "spec", default={})
        if spec.get("imagePullSecrets"):
            # The pod then ignores its account's secrets, which other pods may be using.
            own = listing(it.get("name", "") for it in spec["imagePullSecrets"])
            instead = f"The pod uses only the Secret {own}, so put the credentials there."
            for path, _ in _pod_specs(csv, deployment):
                edit = json_patch(csv, f"{path}/imagePullSecrets", secrets), reinstall
                fix = "Name that Secret in the imagePullSecrets of the CSV."
                steps.append(PublisherFix(fix, instead, edit, is_in_bundle=False))
        else:
            account = kinds.SERVICE_ACCOUNT.new(pod_specs.account(spec), namespace_of(csv))
            steps += [patch(account, imagePullSecrets=secrets), kubectl("delete", failure.pod)]
    if failure.fault in (Fault.IMAGE, Fault.IMAGE_NAME, Fault.ARCHITECTURE):
        note = Comment("To run another image for now, patch the CSV:")
        for path, spec in _pod_specs(csv, deployment):
            for (group, index), container in pod_specs.containers(spec):
                if container.get("name") == failure.container:
                    image = f"{path}/{group}/{index}/image"
                    trial = note, json_patch(csv, image, "IMAGE"), reinstall
                    steps.append(PublisherFix("", steps=trial))
    return steps


def _pod_specs(csv: Object, deployment: Object) -> Iterator[tuple[str, Object]]:
    """Where the CSV describes the Deployment's pod, as a JSON pointer, and what it says."""
    for index, item in enumerate(csvs.deployments(csv)):
        if item.get("name") == name_of(deployment):
            path = f"/spec/install/spec/deployments/{index}/spec/template/spec"
            yield path, dig(item, "spec", "template", "spec", default={})


def _larger(limit: str) -> str:
    """Twice a memory limit, and no less than a small operator needs."""
    match = re.fullmatch(r"(\d{1,6})([MG])i?", limit)
    mebibytes = int(match[1]) * (1024 if match[2] == "G" else 1) if match else 0
    return f"{max(2 * mebibytes, 512)}Mi"


def _not_running(cluster: Cluster, top: Object, csv: Object | None, blocks: list[Scope]) -> Cause:
    is_stalled = _idle_seconds(cluster, top, csv) > STALL_SECONDS
    id_: FindingId = "install-in-progress"
    state = "is not running yet"
    if is_stalled:
        id_ = "csv-failed" if csv and csvs.phase(csv) == "Failed" else "install-stalled"
        state = "has made no progress for over ten minutes"
    if cluster.is_builtin:
        step = kubectl("describe", csv or top)
    else:
        name = "olm-operator" if csv else "catalog-operator"
        step = kubectl("logs", kinds.DEPLOYMENT.new(name, cluster.olm_namespace), "--tail=50")
    return Cause(
        id_,
        csv or top,
        f"{name_of(csv or top)} {state}. No known cause explains it.",
        [quote_status(csv) if csv else quote(top, dig(top, "status", "state", default="no state"))],
        [Comment("This command may show why:"), step],
        blocks,
        "error" if is_stalled else "info",
        is_fallback=True,
    )


def _idle_seconds(cluster: Cluster, subject: Object, csv: Object | None) -> float:
    """The time since it was made, or last ran. A failing CSV changes phase without progress."""
    since = cluster.snapshot.since
    history = dig(csv, "status", "conditions", default=())
    after_success = (entry for last, entry in pairwise(history) if last.get("phase") == "Succeeded")
    stamps = [entry.get("lastTransitionTime") for entry in after_success]
    if not csv or csvs.phase(csv) == "Succeeded":
        stamps.append(dig(subject, "status", "lastUpdated"))
    return min([cluster.snapshot.age(csv or subject), *map(since, stamps)])
