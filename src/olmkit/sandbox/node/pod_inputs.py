"""Reporting the operators whose pods run on a sandbox, but could not start on a real cluster.

It reads the Deployments as OLM wrote them, so OLM's certificates and a Subscription's config
count, and the answer does not depend on which pods exist at the moment.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import keys, pods
from olmkit.api.kinds import CSV
from olmkit.findings import Finding
from olmkit.kube import kinds
from olmkit.objects import Kind, Object, annotations_of, dig, labels_of, name_of, namespace_of, ref

if TYPE_CHECKING:
    from olmkit.bundle.model import Bundle
    from olmkit.kube.client import Client

SERVING_CERT = [f"service.{it}.openshift.io/serving-cert-secret-name" for it in ("beta", "alpha")]
INJECT_CA = "service.beta.openshift.io/inject-cabundle"
INJECT_TRUSTED = "config.openshift.io/inject-trusted-cabundle"
SERVICE_CA_MAP = "openshift-service-ca.crt"
_INJECTED = {INJECT_CA: "service-ca.crt", INJECT_TRUSTED: "ca-bundle.crt"}
_SHIPPED_IN_BUNDLES = (kinds.SECRET, kinds.CONFIG_MAP, kinds.PRIORITY_CLASS, kinds.SERVICE_ACCOUNT)
_KINDS = {
    kind.name: kind
    for kind in (
        *_SHIPPED_IN_BUNDLES,
        Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
        Kind("storage.k8s.io/v1", "CSIDriver", "csidrivers", namespaced=False),
        Kind("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False),
        Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False),
    )
}


@dataclass(frozen=True, slots=True)
class Missing:
    """An input of a pod that the cluster does not have."""

    input: pods.Input
    key: str | None = None
    """Given if the object exists, and has no such key."""

    @property
    def kind(self) -> Kind:
        return _KINDS[self.input.kind]

    def __str__(self) -> str:
        subject = f"{self.input.kind} {self.input.name}"
        return f"key {self.key} of {subject}" if self.key else subject


@dataclass(frozen=True, slots=True)
class _Workload:
    csv: str
    index: int
    """Among the CSV's Deployments."""
    deployment: Object
    missing: Sequence[Missing]
    bundle: "Bundle | None"


async def missing_for(client: "Client", spec: Object, namespace: str) -> list[Missing]:
    """What a pod with this spec would wait for in the namespace."""

    async def check(item: pods.Input) -> list[Missing]:
        kind = _KINDS[item.kind]
        obj = await client.get(kind, item.name, namespace)
        if not obj and item.kind in ("RuntimeClass", "CSIDriver"):  # in beta until 1.20 and 1.18
            obj = await client.get(replace(kind, api_version=f"{kind.group}/v1beta1"), item.name)
        if not obj:
            return [Missing(item)]
        return [Missing(item, key) for key in item.keys if key not in item.readable_keys(obj)]

    return [it for found in await tasks.gather(*map(check, pods.inputs(spec))) for it in found]


async def missing_inputs(
    client: "Client", namespace: str, bundles: Sequence["Bundle"] = ()
) -> list[Finding]:
    """A finding for each thing that the pods of the namespace's installed operators lack.

    The `bundles` give the findings a file and a line.
    """
    installed = await client.list(CSV, namespace, labels=keys.NOT_A_COPY)
    # OLM v1 creates no CSV.
    installed += [it.csv for it in bundles if it.name not in map(name_of, installed)]
    findings: dict[tuple[str, str], Finding] = {}
    for csv in (it for it in installed if csvs.phase(it) not in ("Replacing", "Deleting")):
        bundle = next((it for it in bundles if it.name == name_of(csv)), None)
        workloads = []
        for index, item in enumerate(csvs.deployments(csv)):
            live = await client.get(kinds.DEPLOYMENT, item["name"], namespace)
            if live and live["spec"].get("replicas") != 0:
                lacking = await missing_for(client, live["spec"]["template"]["spec"], namespace)
                workloads.append(_Workload(name_of(csv), index, live, lacking, bundle))
        for workload in workloads:
            for missing in workload.missing:
                finding = await _assess(client, missing, workload, workloads)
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
        provided |= set(csvs.accounts(bundle.csv))
        provided |= {name_of(it) for it in bundle.objects if it["kind"] == "ServiceAccount"}
    findings = []
    for bundle in bundles:
        for index, item in enumerate(csvs.deployments(bundle.csv)):
            account, field = _account(item), "serviceAccountName"
            if account in provided or await client.get(kinds.SERVICE_ACCOUNT, account, namespace):
                continue
            missing = Missing(pods.Input(kinds.SERVICE_ACCOUNT.name, account, (field,), field))
            deployment = kinds.DEPLOYMENT.new(str(dig(item, "name")), namespace)
            workload = _Workload(bundle.name, index, deployment, [missing], bundle)
            if dig(item, "spec", "replicas") != 0:
                findings.append(_finding(missing, workload))
    return findings


def _account(deployment: Object) -> str:
    return pods.account(dig(deployment, "spec", "template", "spec"))


def _finding(missing: Missing, workload: _Workload) -> Finding:
    advice = "Ship it in the bundle, or drop" if missing.kind in _SHIPPED_IN_BUNDLES else "Drop"
    document = workload.bundle.csv_document if workload.bundle else None
    pod = "spec", "install", "spec", "deployments", workload.index, "spec", "template", "spec"
    return Finding(
        "pod-input-missing",
        "error",
        f"nothing provides {missing}, so a pod of {workload.csv} cannot start",
        object=ref(missing.kind.new(missing.input.name, namespace_of(workload.deployment))),
        evidence=[f"{ref(workload.deployment)}: {missing.input.used_by}"],
        fix=f"{advice} the reference. If users must create it first, give it to the test with "
        "--apply FILE.",
        file=document.file if document else None,
        line=document.line_of(*pod, *missing.input.path) if document else None,
    )


async def _assess(
    client: "Client", missing: Missing, workload: _Workload, workloads: Sequence[_Workload]
) -> Finding:
    namespace, finding = namespace_of(workload.deployment), _finding(missing, workload)
    if await _comes_from_openshift(client, missing, namespace):
        return replace(
            finding,
            message=f"only OpenShift provides {missing}, so on other clusters a pod of "
            f"{workload.csv} cannot start",
            fix="Mark the reference `optional: true`. If the operator is for OpenShift alone, "
            "pass --openshift 4.N to `olmkit test`, or give it a stand-in with --apply FILE.",
        )
    running = [
        it for it in workloads if not it.missing or (it is workload and missing.input.after_init)
    ]
    for other in running:
        if await _may_provide(client, other.deployment, missing):
            who = "an init container" if other is workload else name_of(other.deployment)
            return replace(
                finding,
                id="pod-input-unverified",
                severity="warning",
                message=f"a pod of {workload.csv} starts only if {who} creates {missing} "
                "as it runs",
                fix="Test on a cluster with real pods, or provide it with --apply FILE.",
            )
    return finding


async def _comes_from_openshift(client: "Client", missing: Missing, namespace: str) -> bool:
    """Whether OpenShift's service CA or network operator would fill the gap."""
    kind, name = missing.kind, missing.input.name
    if kind == kinds.SECRET and not missing.key:
        services = await client.list(kinds.SERVICE, namespace, metadata_only=True)
        return any(annotations_of(it).get(key) == name for it in services for key in SERVING_CERT)
    if kind == kinds.CONFIG_MAP and missing.key:
        live = await client.get(kind, name, namespace, metadata_only=True) or {}
        marks = annotations_of(live) | labels_of(live)
        return any(mark in marks and key == missing.key for mark, key in _INJECTED.items())
    return (kind, name) == (kinds.CONFIG_MAP, SERVICE_CA_MAP)


async def _may_provide(client: "Client", deployment: Object, missing: Missing) -> bool:
    """Whether the Deployment's account may create the object, or add the key."""
    namespace, kind = namespace_of(deployment), missing.kind
    target = {"group": kind.group, "resource": kind.plural, "name": missing.input.name}
    target |= {"namespace": namespace} if kind.namespaced else {}
    for verb in ("update", "patch") if missing.key else ("create",):
        question = {
            "user": f"system:serviceaccount:{namespace}:{_account(deployment)}",
            "resourceAttributes": target | {"verb": verb},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        if dig(await client.request("POST", path, body={"spec": question}), "status", "allowed"):
            return True
    return False
