"""The Deployments of an operator and its dependencies, their pods, and findings about those."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from olmkit.api import csv as csvs
from olmkit.api import pods as pod_specs
from olmkit.bundle.model import Bundle
from olmkit.diagnosis.cause import quote_condition
from olmkit.diagnosis.pods import Fault, PodFailure, container_statuses, deployment_failure
from olmkit.findings import Finding, FindingId
from olmkit.kube import kinds, prune
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, View
from olmkit.objects import Object, condition_holds, dig, name_of, ref, uid_of
from olmkit.testing.local.container import main_container
from olmkit.testing.pods import faults, logs

if TYPE_CHECKING:
    from olmkit.sandbox.images.store import Store

UNREADY: FindingId = "operator-pod-unready"
# The name of a Deployment's pod, which Kubernetes ends with five letters and digits but no vowel.
_POD_NAME = re.compile(r"[a-z0-9-]+[b-df-hj-np-tv-z2-9]{5}(_|$)")


@dataclass(frozen=True, slots=True)
class Deployment:
    """One of a CSV's Deployments, as it is now."""

    bundle: Bundle
    index: int
    """Among the CSV's Deployments."""
    live: Object
    pods: Sequence[Object]
    failure: PodFailure | None

    @property
    def name(self) -> str:
        return name_of(self.live)

    @property
    def is_ready(self) -> bool:
        return all(map(is_ready, self.pods))

    @property
    def is_starting(self) -> bool:
        """Whether it is not ready yet, and shows only what a slow but sound pod shows too."""
        failure = self.failure
        is_slow = not failure or failure.fault is Fault.UNREADY or faults.is_transient(failure)
        return is_slow and not self.is_ready

    @property
    def webhook_ports(self) -> set[int | str]:
        hooks = (it for it in csvs.webhooks(self.bundle.csv) if it["deploymentName"] == self.name)
        return {it.get("targetPort") or it.get("containerPort") or 443 for it in hooks}

    def place(self, finding: Finding, container: str) -> Finding:
        """The finding, at the line of the CSV that describes the container or else its pod."""
        document, spec = self.bundle.csv_document, ("spec", "template", "spec")
        listed = pod_specs.containers(dig(csvs.deployments(self.bundle.csv)[self.index], *spec))
        path = next((at for at, it in listed if it.get("name") == container), ())
        line = document.line_of("spec", "install", "spec", "deployments", self.index, *spec, *path)
        return replace(finding, object=ref(self.live), file=document.file, line=line)


@dataclass(frozen=True, slots=True)
class Workload:
    """`view` has the `selections` of the namespace. The first bundle is the operator's own."""

    client: Client
    view: View
    namespace: str
    bundles: Sequence[Bundle]
    earlier_pods: Collection[str]
    """The uids of the pods from before an upgrade, which say nothing about the new version."""
    images: "Store | None"

    @staticmethod
    def selections(namespace: str) -> list[Selection]:
        watched = kinds.POD, kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.EVENT, kinds.LEASE
        return [Selection(kind, namespace) for kind in watched]

    def deployments(self) -> list[Deployment]:
        cluster, found = faults.cluster_of(self.view.all()), []
        for bundle in self.bundles:
            for index, item in enumerate(csvs.deployments(bundle.csv)):
                if live := self.view.get(kinds.DEPLOYMENT, item.get("name", ""), self.namespace):
                    pods = [it for it in cluster.pods(live) if uid_of(it) not in self.earlier_pods]
                    failure = deployment_failure(cluster, live)
                    if failure and uid_of(failure.pod or {}) in self.earlier_pods:
                        failure = None
                    found.append(Deployment(bundle, index, live, pods, failure))
        return found

    def own_pods(self) -> Iterator[tuple[Deployment, Object]]:
        """Those of the operator itself, without its dependencies'."""
        own = (it for it in self.deployments() if it.bundle is self.bundles[0])
        return ((deployment, pod) for deployment in own for pod in deployment.pods)

    def events(self, pod: Object, reason: str, start: str = "") -> list[str]:
        """As evidence, the pod's latest Event with this reason and this start of its message."""
        found = [
            event
            for event in self.view.all(kinds.EVENT)
            if dig(event, "involvedObject", "uid") == uid_of(pod)
            and event.get("reason") == reason
            and event.get("message", "").startswith(start)
        ]
        return [quote_condition(pod, event) for event in found[-1:]]

    async def release_leases(self) -> None:
        """Delete the Leases that the operator's pods held and left, as they lapse only in time.

        Most operators do not release theirs, and one of minutes would outlast the test's timeout.
        """
        prefixes = tuple(f"{deployment.name}-"[:58] for deployment in self.deployments())
        alive = tuple(name_of(pod)[:63] for pod in self.view.all(kinds.POD))
        for lease in self.view.all(kinds.LEASE):
            holder = dig(lease, "spec", "holderIdentity", default="")
            if (
                _POD_NAME.match(holder)
                and holder.startswith(prefixes)
                and not holder.startswith(alive)
            ):
                await prune.delete(self.client, [lease])

    async def finding(
        self, deployment: Deployment, failure: PodFailure, id_: FindingId = UNREADY, what: str = ""
    ) -> Finding:
        """The failure with the end of its container's log. `what` ends "the pod ..." better."""
        container, evidence = failure.container, list(failure.evidence)
        if pod := failure.pod:
            has_ended = failure.fault in (Fault.CRASH, Fault.MEMORY)
            if failure.fault is Fault.UNREADY:
                container = container or _unready_container(pod)
                evidence = self.events(pod, "Unhealthy") or evidence
            log = await logs.tail(self.client, pod, container, ended=has_ended) if container else []
            evidence += log
        message = f"the pod of Deployment {deployment.name} {what or faults.describe(failure)}"
        fix = faults.remedy(failure, evidence if self.images else ())
        finding = Finding(failure.id(id_), "error", message, evidence=evidence, fix=fix)
        return deployment.place(self._of_image(failure, container) or finding, container)

    def _of_image(self, failure: PodFailure, container: str) -> Finding | None:
        """What the sandbox knows of an image that cannot be unpacked, or is another platform's."""
        for _, spec in pod_specs.containers(dig(failure.pod, "spec")):
            if self.images and spec["name"] == container:
                known = self.images.failure(spec["image"], spec.get("command"))
                return known if known and known.id != "registry-access" else None
        return None


def is_ready(pod: Object) -> bool:
    return condition_holds(pod, "Ready")


def _unready_container(pod: Object) -> str:
    unready = (it["name"] for it in container_statuses(pod) if not it.get("ready"))
    return str(next(unready, main_container(pod)["name"]))
