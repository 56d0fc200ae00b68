"""The warning about a default catalog that does not serve."""

from olmkit.api import keys
from olmkit.findings import Finding
from olmkit.findings.remedy import command
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Object, condition, dig, name_of, namespace_of, ref
from olmkit.olm.installation import Installation
from olmkit.olm.release.manifests import is_default_catalog
from olmkit.semver import Version

_STARTING = ("ContainerCreating", "PodInitializing")


async def check_default_catalog(client: Client, installation: Installation) -> list[Finding]:
    for part in installation.parts:
        if part.live and part.pending and is_default_catalog(part.live):
            selector = {keys.CATALOG_SOURCE: name_of(part.live)}
            pods = await client.list(kinds.POD, namespace_of(part.live), labels=selector)
            return [judge_catalog(part.live, pods, installation.version)]
    return []


def judge_catalog(catalog: Object, pods: list[Object], version: Version | None) -> Finding:
    """Its image is large, so a catalog that is merely not up yet is only an info finding."""
    evidence = [problem for pod in pods for problem in _problems(pod)]
    connection = dig(catalog, "status", "connectionState", "lastObservedState")
    if not pods and (message := dig(catalog, "status", "message")):
        evidence.append(message)
    if not pods and connection == "TRANSIENT_FAILURE":
        evidence.append(f"its connection is in {connection}")
    flags = ("--version", f"v{version}") if version else ()
    image = dig(catalog, "spec", "image")
    return Finding(
        "sibling-catalog-down",
        "warning" if evidence else "info",
        f"the default catalog {image} cannot be pulled or run, and will block every Subscription"
        if evidence
        else f"the default catalog {image} does not serve yet; Subscriptions wait until it does",
        ref(catalog),
        evidence,
        ["To do without it:", command("olmkit olm install", *flags, "--no-default-catalog")],
    )


def _problems(pod: Object) -> list[str]:
    scheduling = condition(pod, "PodScheduled")
    if scheduling.get("status") == "False":
        return [f"{ref(pod)}: {scheduling.get('message')}"]
    fields = ("initContainerStatuses", "containerStatuses")
    containers = (item for field in fields for item in dig(pod, "status", field, default=()))
    waits = filter(None, (dig(container, "state", "waiting") for container in containers))
    return [
        f"{ref(pod)}: {wait.get('reason')}: {wait.get('message', '')}"
        for wait in waits
        if wait.get("reason") not in _STARTING
    ]
