"""The pods that an operator creates for its examples.

One that would fail on every cluster fails the test. One that may only need more than the test's
cluster has, such as more nodes or the outside network, is a warning.
"""

from collections.abc import Callable
from dataclasses import dataclass

from olmkit.diagnosis.pods import Fault, PodFailure, container_statuses, pod_failure, refusal
from olmkit.findings import Finding
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.kube.watch import View
from olmkit.objects import Object, condition, dig, is_terminating, name_of, ref
from olmkit.testing.pods import faults, logs

WORKLOADS = kinds.DEPLOYMENT, kinds.STATEFUL_SET


@dataclass(frozen=True, slots=True)
class Operands:
    """`view` watches pods, `WORKLOADS` and Events."""

    view: View
    is_operand: Callable[[Object], bool]

    @property
    def pods(self) -> list[Object]:
        pods = self.view.all(kinds.POD)
        return [pod for pod in pods if self.is_operand(pod) and not is_terminating(pod)]

    def pending(self, *, until_ready: bool) -> str | None:
        """Names a pod that has not failed, and has yet to start or to become ready."""
        for pod, failure in self._unready():
            has_started = any(dig(it, "state", "running") for it in container_statuses(pod))
            is_slow = not failure or failure.fault is Fault.UNREADY or faults.is_transient(failure)
            if is_slow and (until_ready or not has_started):
                return f"pod {name_of(pod)} is starting"
        return None

    @property
    def all_run(self) -> bool:
        return not (self._unready() or self._without_pods())

    def refusals(self) -> list[Finding]:
        """One for each Deployment whose pods the API server refuses."""
        return [
            Finding(
                "operand-not-running",
                "warning",
                f"the operator created Deployment {name_of(it)}, whose pod {failure.fault.value}",
                object=ref(it),
                evidence=failure.evidence,
                fix=faults.remedy(failure),
            )
            for it in self._without_pods()
            if (message := condition(it, "ReplicaFailure").get("message"))
            for failure in [refusal(it, message)]
        ]

    async def findings(self, client: Client, *, with_slow: bool) -> list[Finding]:
        """One for each fault of each image. `with_slow` adds the pods that are only not ready."""
        found: dict[tuple[Fault, str], Finding] = {}
        for pod, known in self._unready():
            failure = known or PodFailure(Fault.UNREADY, pod=pod)
            if (with_slow or failure.fault is not Fault.UNREADY) and (
                (key := (failure.fault, failure.image)) not in found
            ):
                found[key] = Finding(
                    "operand-not-running",
                    "error" if faults.is_inherent(failure) else "warning",
                    f"the operator created pod {name_of(pod)}, which {faults.describe(failure)}",
                    object=ref(pod),
                    evidence=[*failure.evidence, *await logs.tail(client, pod, failure.container)],
                    fix=faults.remedy(failure),
                )
        return list(found.values())

    def _unready(self) -> list[tuple[Object, PodFailure | None]]:
        pods = list(filter(readiness.pending, self.pods))
        cluster = faults.cluster_of(self.view.all(kinds.EVENT) if pods else ())
        return [(pod, pod_failure(cluster, pod)) for pod in pods]

    def _without_pods(self) -> list[Object]:
        """The workloads whose first pod Kubernetes has yet to create."""
        workloads = (it for kind in WORKLOADS for it in self.view.all(kind) if self.is_operand(it))
        wanted = (it for it in workloads if it["spec"].get("replicas") and not is_terminating(it))
        return [it for it in wanted if not dig(it, "status", "replicas")]
