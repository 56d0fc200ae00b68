"""The Deployments that a CSV asks for, and whether the live ones are current and ready."""

import copy

from olmkit.api import csv as csvs
from olmkit.api import pod_config
from olmkit.engine.v0 import meta
from olmkit.engine.v0.csvs import certificates
from olmkit.engine.v0.csvs.phases import InstallProblem
from olmkit.kube import kinds
from olmkit.objects import (
    Object,
    annotations_of,
    condition,
    dig,
    labels_of,
    name_of,
    namespace_of,
)

SPEC_HASH = "olm.deployment-spec-hash"


def build(csv: Object, item: Object, config: Object, secret: Object | None) -> Object:
    """The Deployment for an item of the CSV, given its Subscription's `config` and certificate."""
    spec = copy.deepcopy(item["spec"]) | {"revisionHistoryLimit": 1}
    template = spec["template"]
    pod = template.setdefault("spec", {"containers": []})
    annotations = annotations_of(template) | annotations_of(csv)
    if secret:
        _mount(pod, name_of(secret))
        annotations[certificates.CA_HASH] = certificates.ca_hash(secret)
    template["metadata"] = (template.get("metadata") or {}) | {"annotations": annotations}
    spec["template"] = pod_config.configured(template, config)
    for container in spec["template"]["spec"]["containers"]:
        pod_config.merge(
            container, "env", [{"name": "OPERATOR_CONDITION_NAME", "value": name_of(csv)}]
        )
    labels = item.get("label", {}) | meta.labelled_for(csv) | {SPEC_HASH: meta.digest(spec)}
    metadata = meta.child_of(csv) | {"labels": labels, "annotations": config.get("annotations", {})}
    return kinds.DEPLOYMENT.new(item["name"], namespace_of(csv), metadata=metadata, spec=spec)


def _mount(pod: Object, secret: str) -> None:
    pod["serviceAccountName"] = pod.get("serviceAccountName") or "default"
    for name, path in csvs.CERTIFICATE_MOUNTS.items():
        stem = "apiserver" if name == "apiservice-cert" else "tls"
        files = [{"key": f"tls.{end}", "path": f"{stem}.{end}"} for end in ("crt", "key")]
        pod_config.merge(
            pod, "volumes", [{"name": name, "secret": {"secretName": secret, "items": files}}]
        )
        for container in pod["containers"]:
            mounts = container.get("volumeMounts") or []
            if all(mount.get("name") != name for mount in mounts):
                paths = [mount.get("mountPath") for mount in mounts]
                index = paths.index(path) if path in paths else len(mounts)
                mounts[index : index + 1] = [{"name": name, "mountPath": path}]
                container["volumeMounts"] = mounts


def problem(wanted: Object, live: Object | None) -> InstallProblem | None:
    name = name_of(wanted)
    if live is None:
        return InstallProblem("waiting", f"installing: missing deployment with name={name}")
    if change := _drift(wanted, live):
        return InstallProblem("drifted", f"installing: {change}")
    generation = dig(live, "status", "observedGeneration", default=0)
    observed = generation >= live["metadata"]["generation"]
    if observed and condition(live, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        message = f'deployment "{name}" exceeded its progress deadline'
        return InstallProblem("timed out", f"deployment {name} not ready before timeout: {message}")
    if reason := _unready(live, observed):
        message = f"installing: waiting for deployment {name} to become ready: {reason}"
        return InstallProblem("waiting", message)
    return None


def _drift(wanted: Object, live: Object) -> str:
    old, new = labels_of(live).get(SPEC_HASH), labels_of(wanted)[SPEC_HASH]
    if old != new:
        return f"deployment changed old hash={old}, new hash={new}"
    expected, found = (annotations_of(each["spec"]["template"]) for each in (wanted, live))
    edited = [key for key, value in expected.items() if found.get(key) != value]
    return f"unexpected annotation on deployment: {edited[0]}" if edited else ""


def _unready(live: Object, observed: bool) -> str:
    """OLM asks less than kubectl does: the minimum of replicas, and no old ones."""
    subject, status = f'deployment "{name_of(live)}"', live.get("status", {})
    if not observed:
        return f"waiting for spec update of {subject} to be observed..."
    if (outdated := status.get("replicas", 0) - status.get("updatedReplicas", 0)) > 0:
        return f"{subject} waiting for {outdated} outdated replica(s) to be terminated"
    available = condition(live, "Available")
    if available.get("status") != "True":
        message = available.get("message", 'missing condition "Available"')
        return f"{subject} not available: {message}"
    return ""
