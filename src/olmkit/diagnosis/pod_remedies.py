"""Remedies for a pod's trouble that are the same whoever owns the pod."""

from olmkit.diagnosis import refusals
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.pods import Fault, Trouble, missing_object
from olmkit.findings.remedy import Command, Comment, Step, command, disabled, kubectl
from olmkit.kube import kinds

PULL_SECRET = "registry-credentials"
"""The name that remedies give a new pull secret."""


def cure(cluster: Cluster, trouble: Trouble, namespace: str) -> list[Step]:
    pod, image = trouble.pod, trouble.image or "the image"
    match trouble.fault:
        case Fault.REGISTRY:
            return registry_cure(trouble.said, trouble.image, namespace)
        case Fault.IMAGE | Fault.IMAGE_NAME:
            return [Comment(f"Push {image}, or correct the reference to it.")]
        case Fault.ARCHITECTURE:
            return [
                Comment(f"Publish {image} for the architecture of these nodes:"),
                command("kubectl", "get", "nodes", "-L", "kubernetes.io/arch"),
            ]
        case Fault.MISSING if missing := missing_object(trouble.said):
            kind, name = missing
            verb = ("secret", "generic") if kind == "secret" else (kind,)
            return [
                Comment(f"Provide {kind} {name}, with the keys that the pod reads:"),
                command(
                    "kubectl", "-n", namespace, "create", *verb, name, "--from-literal=KEY=VALUE"
                ),
            ]
        case Fault.SECURITY:
            step = relax(namespace, "baseline" if '"restricted' in trouble.said else "privileged")
            advice = "Give the pod a conforming security context, or relax the namespace"
            if cluster.is_shared(namespace):
                return [Comment(f"{advice}, for its other pods too:"), disabled(step)]
            return [Comment(f"{advice}:"), step]
        case Fault.QUOTA:
            return [
                Comment(
                    "Raise the quota, or give the pod the requests and limits that it asks for:"
                ),
                command("kubectl", "-n", namespace, "describe", "resourcequota"),
            ]
        case Fault.UNSCHEDULABLE:
            return [
                Comment(
                    "Add or free a node that suits the pod's requests, selector and tolerations:"
                ),
                command("kubectl", "describe", "nodes"),
            ]
        case Fault.CRASH | Fault.MEMORY if pod:
            logs = kubectl("logs", pod, "-c", trouble.container, "--previous")
            return [Comment("Cure what its log shows:"), logs]
    if pod:
        return [Comment("Cure what its events show:"), kubectl("describe", pod)]
    return [command("kubectl", "-n", namespace, "get", "events", "--field-selector=type=Warning")]


def needs_credentials(trouble: Trouble) -> bool:
    return (
        trouble.fault is Fault.REGISTRY and refusals.registry_fault(trouble.said) == "credentials"
    )


def registry_cure(said: str, image: str, namespace: str) -> list[Step]:
    first, slash, _ = image.partition("/")
    host = first if slash and ("." in first or ":" in first) else "docker.io"
    settings = f"for containerd, in /etc/containerd/certs.d/{host}/hosts.toml"
    match refusals.registry_fault(said):
        case "plain-http":
            return [
                Comment(f"Serve {host} over TLS, or let each node use HTTP for it: {settings}.")
            ]
        case "certificate":
            return [
                Comment(f"Renew the certificate of {host}, or have each node trust it: {settings}.")
            ]
    create = ("create", "secret", "docker-registry", PULL_SECRET, f"--docker-server={host}")
    return [
        Comment(f"If {image or 'the image'} exists, it needs credentials:"),
        command(
            "kubectl",
            "-n",
            namespace,
            *create,
            "--docker-username=USER",
            "--docker-password=PASSWORD",
        ),
    ]


def relax(namespace: str, level: str) -> Command:
    label = f"pod-security.kubernetes.io/enforce={level}"
    return kubectl("label", kinds.NAMESPACE.new(namespace), label, "--overwrite")
