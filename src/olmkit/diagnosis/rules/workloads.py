"""Operators whose pods cannot run."""

import re
from collections.abc import Iterator

from olmkit.api import csv as csvs
from olmkit.diagnosis import olm_remedies, pod_remedies, pods
from olmkit.diagnosis.cause import Cause, quote_status
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.pods import Fault, Trouble
from olmkit.diagnosis.rules.conversion import service_of
from olmkit.findings.ids import FindingId
from olmkit.findings.remedy import Comment, Step, command, json_patch, kubectl, patch
from olmkit.kube import kinds
from olmkit.objects import Object, dig, name_of, namespace_of

_UNREADY: FindingId = "operator-pod-unready"


def pod_unready(cluster: Cluster) -> Iterator[Cause]:
    for csv in cluster.csvs:
        phase = csvs.phase(csv)
        if phase in ("Replacing", "Deleting"):
            continue  # its successor answers for the Deployments
        # An upgrade takes a Deployment over only as it installs, and may well cure it.
        is_inherited = phase in ("", "Pending", "InstallReady") and len(cluster.lineage(csv)) > 1
        troubles = [
            (obj, pods.deployment_trouble(cluster, obj)) for obj in cluster.deployments(csv)
        ]
        for deployment, trouble in troubles:
            if trouble:
                yield Cause(
                    trouble.id(_UNREADY),
                    deployment,
                    f"The pod of {name_of(csv)} {trouble.fault.value}.",
                    trouble.evidence,
                    _cure(cluster, csv, deployment, trouble),
                    cluster.reach_of(csv),
                    explains=_converted_by(cluster, csv),
                    lasting_after=None if is_inherited else trouble.lasting_after,
                )
        is_blind = not cluster.snapshot.covers(kinds.POD, namespace_of(csv))
        if is_blind and _blames_deployment(csv) and not any(trouble for _, trouble in troubles):
            yield Cause(
                _UNREADY,
                csv,
                f"The Deployment of {name_of(csv)} is not available.",
                [quote_status(csv)],
                [command("kubectl", "-n", namespace_of(csv), "describe", "pods")],
                cluster.reach_of(csv),
            )


def _blames_deployment(csv: Object) -> bool:
    status = csv.get("status", {})
    has_given_up = status.get("reason") in ("InstallCheckFailed", "ComponentUnhealthy")
    return has_given_up and bool(re.search("deployment|install timeout", status.get("message", "")))


def _converted_by(cluster: Cluster, csv: Object) -> list[Object]:
    """The CRDs that convert through a Service which only lacks this pod."""
    owned = (
        cluster.snapshot.get(kinds.CRD, crd.get("name", "")) for crd in csvs.crds(csv, "owned")
    )
    return [
        crd
        for crd in filter(None, owned)
        if cluster.snapshot.get(kinds.SERVICE, name_of(service_of(crd)), namespace_of(csv))
    ]


def _cure(cluster: Cluster, csv: Object, deployment: Object, trouble: Trouble) -> list[Step]:
    """OLM undoes edits to a Deployment, so changes go to the Subscription or the CSV."""
    steps, install = pod_remedies.cure(cluster, trouble, namespace_of(csv)), cluster.install_of(csv)
    pod_spec = dig(deployment, "spec", "template", "spec", default={})
    config = dig(install.subscription, "spec", "config", default={}) if install else {}
    if trouble.fault is Fault.MEMORY and install:
        containers = [c for c in csvs.containers(deployment) if c.get("name") == trouble.container]
        resources = dig(containers[0], "resources", default={}) if containers else {}
        limit = {"memory": _larger(str(dig(resources, "limits", "memory", default="")))}
        raised = resources | {"limits": resources.get("limits", {}) | limit}
        return [
            patch(install.subscription, spec={"config": {"resources": raised}}),
            olm_remedies.reinstall(csv),
        ]
    if trouble.fault is Fault.UNSCHEDULABLE and install:
        field = "resources" if "Insufficient" in trouble.said else "nodeSelector"
        if field in config:
            drop = patch(install.subscription, spec={"config": {field: None}})
            return [
                Comment(f"No node suits the {field} that the Subscription sets:"),
                drop,
                olm_remedies.reinstall(csv),
            ]
        steps.append(Comment("The Subscription's spec.config overrides all three."))
    if pod_remedies.needs_credentials(trouble) and trouble.pod:
        account = kinds.SERVICE_ACCOUNT.new(
            pod_spec.get("serviceAccountName", "default"), namespace_of(csv)
        )
        secrets = [
            *dig(trouble.pod, "spec", "imagePullSecrets", default=()),
            {"name": pod_remedies.PULL_SECRET},
        ]
        if pod_spec.get("imagePullSecrets"):
            # The pod then ignores its account's secrets, which other pods may be using.
            for path, _ in _pod_specs(csv, deployment):
                steps += [
                    json_patch(csv, f"{path}/imagePullSecrets", secrets),
                    olm_remedies.reinstall(csv),
                ]
        else:
            steps += [
                patch(account, imagePullSecrets=secrets),
                kubectl("delete", trouble.pod),
            ]
    if trouble.fault in (Fault.IMAGE, Fault.IMAGE_NAME, Fault.ARCHITECTURE):
        for path in _image_paths(csv, deployment, trouble.container):
            steps += [
                Comment("To run another image for now:"),
                json_patch(csv, path, "IMAGE"),
                olm_remedies.reinstall(csv),
            ]
    return steps


def _pod_specs(csv: Object, deployment: Object) -> Iterator[tuple[str, Object]]:
    """Where the CSV describes the Deployment's pod, as a JSON pointer, and what it says."""
    for index, item in enumerate(csvs.deployments(csv)):
        if item.get("name") == name_of(deployment):
            path = f"/spec/install/spec/deployments/{index}/spec/template/spec"
            yield path, dig(item, "spec", "template", "spec", default={})


def _image_paths(csv: Object, deployment: Object, container: str) -> Iterator[str]:
    for path, spec in _pod_specs(csv, deployment):
        for field in ("initContainers", "containers"):
            for position, found in enumerate(spec.get(field, ())):
                if found.get("name") == container:
                    yield f"{path}/{field}/{position}/image"


def _larger(limit: str) -> str:
    """Twice a memory limit, and no less than a small operator needs."""
    match = re.fullmatch(r"(\d{1,6})([MG])i?", limit)
    mebibytes = int(match[1]) * (1024 if match[2] == "G" else 1) if match else 0
    return f"{max(2 * mebibytes, 512)}Mi"
