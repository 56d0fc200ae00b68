"""Reporting the operators whose pods run on a sandbox, but could not start on a real cluster.

It reads the Deployments as OLM wrote them, so OLM's certificates and a Subscription's config
count, and the answer does not depend on which pods exist at the moment.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api.kinds import CSV
from olmkit.findings import Finding
from olmkit.kube import kinds
from olmkit.objects import Object, annotations_of, dig, labels_of, name_of, namespace_of, ref
from olmkit.sandbox.node.needs import Lack, Need, lacks

if TYPE_CHECKING:
    from olmkit.bundle.model import Bundle
    from olmkit.kube.client import Client

_SERVING_CERT = [f"service.{it}.openshift.io/serving-cert-secret-name" for it in ("beta", "alpha")]
_INJECTED = {
    "service.beta.openshift.io/inject-cabundle": "service-ca.crt",
    "config.openshift.io/inject-trusted-cabundle": "ca-bundle.crt",
}
_SHIPPED_IN_BUNDLES = (kinds.SECRET, kinds.CONFIG_MAP, kinds.PRIORITY_CLASS, kinds.SERVICE_ACCOUNT)


@dataclass(frozen=True, slots=True)
class _Workload:
    csv: str
    index: int
    """Among the CSV's Deployments."""
    deployment: Object
    lacks: Sequence[Lack]


async def missing_inputs(
    client: "Client", namespace: str, bundles: Sequence["Bundle"] = ()
) -> list[Finding]:
    """A finding for each thing that the pods of the namespace's installed operators lack.

    The `bundles` give the findings a file and a line.
    """
    installed = await client.list(CSV, namespace, labels=keys.NOT_A_COPY)
    findings: dict[tuple[str, str], Finding] = {}
    for csv in (it for it in installed if csvs.phase(it) not in ("Replacing", "Deleting")):
        workloads = await _workloads(client, csv)
        for workload in workloads:
            for lack in workload.lacks:
                finding = _located(
                    await _judge(client, lack, workload, workloads), lack, workload, bundles
                )
                first = findings.setdefault(key := (finding.id, finding.message), finding)
                evidence = dict.fromkeys([*first.evidence, *finding.evidence])
                findings[key] = replace(first, evidence=list(evidence))
    return list(findings.values())


async def missing_accounts(
    client: "Client", namespace: str, bundles: Sequence["Bundle"]
) -> list[Finding]:
    """A finding for each Deployment whose account neither exists nor comes with the bundles.

    Even a sandbox refuses such a pod, so this is asked before an install, which would time out.
    """
    provided = {"default"}
    for bundle in bundles:
        for scope in ("permissions", "clusterPermissions"):
            provided |= {
                str(dig(it, "serviceAccountName")) for it in csvs.permissions(bundle.csv, scope)
            }
        provided |= {name_of(it) for it in bundle.objects if it["kind"] == "ServiceAccount"}
    findings = []
    for bundle in bundles:
        for index, item in enumerate(csvs.deployments(bundle.csv)):
            account, field = _account(item), "serviceAccountName"
            if account in provided or await client.get(kinds.SERVICE_ACCOUNT, account, namespace):
                continue
            lack = Lack(Need(kinds.SERVICE_ACCOUNT, account, field, (field,)))
            deployment = kinds.DEPLOYMENT.new(str(dig(item, "name")), namespace)
            workload = _Workload(bundle.name, index, deployment, [lack])
            if dig(item, "spec", "replicas") != 0:
                findings.append(_located(_missing(lack, workload), lack, workload, bundles))
    return findings


def _account(deployment: Object) -> str:
    pod = dig(deployment, "spec", "template", "spec")
    return str(dig(pod, "serviceAccountName") or dig(pod, "serviceAccount") or "default")


async def _workloads(client: "Client", csv: Object) -> list[_Workload]:
    async def read(index: int, name: str) -> _Workload | None:
        live = await client.get(kinds.DEPLOYMENT, name, namespace_of(csv))
        if not live or live["spec"].get("replicas") == 0:
            return None
        lacking = await lacks(client, live["spec"]["template"]["spec"], namespace_of(csv))
        return _Workload(name_of(csv), index, live, lacking)

    items = enumerate(csvs.deployments(csv))
    return list(filter(None, await tasks.gather(*(read(i, it["name"]) for i, it in items))))


def _missing(lack: Lack, workload: _Workload) -> Finding:
    need = lack.need
    cure = "Ship it in the bundle, or drop" if need.kind in _SHIPPED_IN_BUNDLES else "Drop"
    return Finding(
        "pod-input-missing",
        "error",
        f"nothing provides {lack}, so a pod of {workload.csv} cannot start",
        object=ref(need.kind.new(need.name, namespace_of(workload.deployment))),
        evidence=[f"{ref(workload.deployment)}: {need.place}"],
        fix=f"{cure} the reference. If users must create it first, give it to the test with "
        "--apply FILE.",
    )


async def _judge(
    client: "Client", lack: Lack, workload: _Workload, workloads: Sequence[_Workload]
) -> Finding:
    namespace, need, missing = (
        namespace_of(workload.deployment),
        lack.need,
        _missing(lack, workload),
    )
    if await _comes_from_openshift(client, lack, namespace):
        return replace(
            missing,
            message=f"only OpenShift provides {lack}, so on other clusters a pod of "
            f"{workload.csv} cannot start",
            fix="Mark the reference `optional: true`. If the operator is for OpenShift alone, "
            "give the test a stand-in with --apply FILE, or pass --ignore pod-input-missing.",
        )
    running = [it for it in workloads if not it.lacks or (it is workload and need.after_init)]
    for other in running:
        if await _may_provide(client, other.deployment, lack):
            who = "an init container" if other is workload else name_of(other.deployment)
            return replace(
                missing,
                id="pod-input-unverified",
                severity="warning",
                message=f"a pod of {workload.csv} starts only if {who} creates {lack} as it runs",
                fix="Test on a cluster with real pods, or provide it with --apply FILE.",
            )
    return missing


async def _comes_from_openshift(client: "Client", lack: Lack, namespace: str) -> bool:
    """Whether OpenShift's service CA or network operator would fill the gap."""
    kind, name = lack.need.kind, lack.need.name
    if kind == kinds.SECRET and not lack.key:
        services = await client.list(kinds.SERVICE, namespace, metadata_only=True)
        return any(annotations_of(it).get(key) == name for it in services for key in _SERVING_CERT)
    if kind == kinds.CONFIG_MAP and lack.key:
        live = await client.get(kind, name, namespace, metadata_only=True) or {}
        marks = annotations_of(live) | labels_of(live)
        return any(mark in marks and key == lack.key for mark, key in _INJECTED.items())
    return (kind, name) == (kinds.CONFIG_MAP, "openshift-service-ca.crt")


async def _may_provide(client: "Client", deployment: Object, lack: Lack) -> bool:
    """Whether the Deployment's account may create the object, or add the key."""
    namespace, kind = namespace_of(deployment), lack.need.kind
    target = {"group": kind.group, "resource": kind.plural, "name": lack.need.name}
    target |= {"namespace": namespace} if kind.namespaced else {}
    for verb in ("update", "patch") if lack.key else ("create",):
        question = {
            "user": f"system:serviceaccount:{namespace}:{_account(deployment)}",
            "resourceAttributes": target | {"verb": verb},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        if dig(await client.request("POST", path, body={"spec": question}), "status", "allowed"):
            return True
    return False


def _located(
    finding: Finding, lack: Lack, workload: _Workload, bundles: Sequence["Bundle"]
) -> Finding:
    for document in (bundle.csv_document for bundle in bundles if bundle.name == workload.csv):
        deployment = "spec", "install", "spec", "deployments", workload.index
        line = document.line_of(*deployment, "spec", "template", "spec", *lack.need.path)
        return replace(finding, file=document.file, line=line)
    return finding
