"""Remedy steps that several rules share: for pods that do not run, and to make OLM act again."""

from olmkit.api.subscription import is_manual
from olmkit.diagnosis import refusals
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.pods import Fault, PodFailure, missing_object
from olmkit.diagnosis.snapshot.model import Snapshot
from olmkit.findings.remedy import (
    Advice,
    Command,
    Comment,
    PublisherFix,
    Step,
    ask_publisher,
    changing,
    command,
    disabled,
    kubectl,
    patch,
    patch_status,
)
from olmkit.kube import kinds
from olmkit.objects import Object, dig, namespace_of

PULL_SECRET = "registry-credentials"
"""The name that remedies give a new pull secret."""


def kubectl_in(namespace: str, *arguments: str | Command) -> Command:
    return command("kubectl", "-n", namespace, *arguments)


def for_pod(cluster: Cluster, failure: PodFailure, namespace: str) -> list[Step]:
    """The steps that are the same whoever owns the pod."""
    pod, image = failure.pod, failure.image or "the image"
    match failure.fault:
        case Fault.REGISTRY:
            return _for_registry(failure, namespace)
        case Fault.IMAGE | Fault.IMAGE_NAME:
            return [missing_image(image)]
        case Fault.ARCHITECTURE:
            nodes = command("kubectl", "get", "nodes", "-L", "kubernetes.io/arch")
            return [refusals.publish(f"{image} for the architecture of the nodes"), nodes]
        case Fault.MISSING if missing := missing_object(failure.message):
            kind, name = missing
            verb = ("secret", "generic") if kind == "secret" else (kind,)
            return [
                Advice(f"Provide {kind} {name}, with the keys that the pod reads."),
                kubectl_in(namespace, "create", *verb, name, "--from-literal=KEY=VALUE"),
            ]
        case Fault.SECURITY:
            level = "baseline" if '"restricted' in failure.message else "privileged"
            label = f"pod-security.kubernetes.io/enforce={level}"
            relax = kubectl("label", kinds.NAMESPACE.new(namespace), label, "--overwrite")
            return [
                ask_publisher(
                    "Give the pod a security context that the namespace's policy allows.",
                    "a pod that the namespace's security policy allows",
                ),
                Comment("Or relax the policy, for every pod in the namespace:"),
                disabled(relax) if cluster.is_shared(namespace) else relax,
            ]
        case Fault.QUOTA:
            advice = Advice("Raise the quota, or give the pod the requests and limits it requires.")
            return [advice, kubectl_in(namespace, "describe", "resourcequota")]
        case Fault.UNSCHEDULABLE:
            text = "Provide a node that suits the pod's requests, selector and tolerations."
            return [Advice(text), command("kubectl", "describe", "nodes")]
        case Fault.CRASH | Fault.MEMORY if pod:
            return read_log(pod, failure.container, "--previous")
    if pod:
        return [Advice("Fix the problem that the pod's events show."), kubectl("describe", pod)]
    return [kubectl_in(namespace, "get", "events", "--field-selector=type=Warning")]


def missing_image(image: str) -> PublisherFix:
    return PublisherFix(
        f"Push {image}, or correct the reference to it.",
        f"Check that {image} exists, and that any mirror of yours has it. If it is gone at its "
        "source, tell the publisher.",
    )


def read_log(pod: Object, container: str, *flags: str) -> list[Step]:
    advice = PublisherFix(
        "Fix the error that the container's log shows.",
        "Read the container's log. Unless it blames a setting of yours, tell the publisher.",
    )
    return [advice, kubectl("logs", pod, "-c", container, *flags)]


def _for_registry(failure: PodFailure, namespace: str) -> list[Step]:
    first, slash, _ = failure.image.partition("/")
    host = first if slash and ("." in first or ":" in first) else "docker.io"
    where = f"for containerd, in /etc/containerd/certs.d/{host}/hosts.toml"
    fault = refusals.registry_fault(failure.message)
    if fault == "plain-http":
        return [Advice(f"Serve {host} over TLS, or let each node use HTTP for it: {where}.")]
    if fault == "certificate":
        return [Advice(f"Renew the certificate of {host}, or have each node trust it: {where}.")]
    login = f"--docker-server={host}", "--docker-username=USER", "--docker-password=PASSWORD"
    return [
        Advice(f"If {failure.image or 'the image'} exists, it needs credentials."),
        kubectl_in(namespace, "create", "secret", "docker-registry", PULL_SECRET, *login),
    ]


def add_pull_secret(catalog: Object) -> Command:
    secrets = filter(None, dig(catalog, "spec", "secrets", default=()))
    return patch(catalog, spec={"secrets": [*secrets, PULL_SECRET]})


def reset_status(subscription: Object, installed: str | None = None) -> Command:
    """Make OLM resolve again from the CSV that is really installed, or from none."""
    status = dict.fromkeys(("state", "installPlanRef", "installplan", "conditions"))
    return patch_status(subscription, currentCSV=installed, installedCSV=installed, **status)


def approve(subscription: Object, *flags: str) -> Command:
    """Unlike a patch of the plan, this checks what it changes and leaves pinned operators out."""
    package = dig(subscription, "spec", "name", default="")
    return command("olmkit approve", package, "-n", namespace_of(subscription), *flags)


def resubscribe(subscription: Object, start: str | None) -> list[Command]:
    """Make OLM install a Subscription that has no CSV, from `start` or the channel's head."""
    steps = [reset_status(subscription)]
    if dig(subscription, "spec", "startingCSV") != start:
        steps.insert(0, patch(subscription, spec={"startingCSV": start}))
    if is_manual(subscription):
        steps.append(kubectl("wait", subscription, "--for=condition=InstallPlanPending"))
        steps.append(approve(subscription, "--yes"))
    return steps


def nudge(obj: Object, snapshot: Snapshot) -> Command:
    """Upstream OLM reconciles an object on any change, and otherwise only after minutes."""
    mark = f"olmkit.nudged={int(snapshot.now.timestamp())}"
    return changing(obj, "", kubectl("annotate", obj, "--overwrite", mark))


def reinstall(csv: Object) -> Command:
    """Make OLM apply the CSV now. While it waits for a Deployment, it takes five minutes to."""
    return patch_status(csv, phase="Pending", reason="NeedsReinstall")
