"""Reporting what changes when all objects go into the one namespace that a user chooses."""

import json
import re

from olmkit.api import kinds
from olmkit.bundle.generate.inputs import Inputs
from olmkit.bundle.model import CRD_KIND, CSV_KIND
from olmkit.objects import Object, dig, name_of, namespace_of
from olmkit.yamlio import Document

_OF_THE_CLUSTER = ("kube-", "openshift-")
_LEAVE_IT = "Let the operator create it there, or tell users to."


def home_of(inputs: Inputs) -> str:
    """The operator's namespace in the input, or an empty string if no manifest names it."""
    deployments = [document.value for document in inputs.of_kind("Deployment")]
    accounts = {dig(it, "spec", "template", "spec", "serviceAccountName") for it in deployments}
    candidates = [namespace_of(deployment) for deployment in deployments]
    for document in inputs.of_kind("ServiceAccount"):
        candidates += [namespace_of(document.value)] if name_of(document.value) in accounts else []
    for document in inputs.of_kind("RoleBinding", "ClusterRoleBinding"):
        own = (it for it in _accounts(document.value) if it.get("name") in accounts)
        candidates += (subject.get("namespace", "") for subject in own)
    return next(filter(None, candidates), "")


def report_moves(inputs: Inputs, home: str) -> None:
    """Call this before any of the inputs has become a part of the CSV."""
    for document in inputs.of_kind("Deployment", *kinds.NAMESPACED):
        kind, where = document.value["kind"], namespace_of(document.value)
        if not where or where == home or not (home or where.startswith(_OF_THE_CLUSTER)):
            continue
        title = f"{kind} {name_of(document.value)} is in namespace {where}"
        if kind in ("Role", "RoleBinding"):
            message = f"{title}, but OLM grants its rights in the operator's namespaces instead"
            remedy = "Bind a ClusterRole in its place, with resourceNames to limit it."
            _report(inputs, document, message, remedy)
        else:
            message = f"{title}, but OLM creates it in the operator's namespace instead"
            _report(inputs, document, message, _LEAVE_IT)


def report_fixed_names(inputs: Inputs, home: str) -> None:
    """Host and user names that hold the operator's namespace are wrong in any other."""
    if not home:
        return
    escaped = re.escape(home)
    pattern = rf"[-\w]+\.{escaped}\.svc\b|system:serviceaccounts?:{escaped}(?![-\w])[-:\w]*"
    for document in inputs.of_kind("Deployment", *kinds.SUPPORTED - {CRD_KIND, CSV_KIND, "Secret"}):
        if found := re.search(pattern, json.dumps(document.value)):
            message = f"{found[0]} is right only if the operator is installed in namespace {home}"
            remedy = "Leave the namespace out, or read it from the pod's metadata.namespace."
            _report(inputs, document, message, remedy)


def follow_accounts(inputs: Inputs) -> None:
    """Keep the remaining bindings pointed at the accounts that become manifests."""
    bundled = {name_of(it.value): namespace_of(it.value) for it in inputs.of_kind("ServiceAccount")}
    for document in inputs.of_kind("RoleBinding", "ClusterRoleBinding"):
        for subject in _accounts(document.value):
            name, where = subject.get("name", ""), subject.get("namespace")
            if not where or bundled.get(name) not in ("", where):
                continue
            if document.value["kind"] == "RoleBinding":
                del subject["namespace"]  # it then means the binding's, which OLM chooses
            else:
                message = f"the binding reaches ServiceAccount {name} only in namespace {where}"
                _report(inputs, document, message, f"Pass --extra-service-accounts {name}.")


def _accounts(binding: Object) -> list[Object]:
    return [it for it in binding.get("subjects", ()) if it.get("kind") == "ServiceAccount"]


def _report(inputs: Inputs, document: Document, message: str, remedy: str) -> None:
    inputs.report("namespace-changed", document, message, remedy)
