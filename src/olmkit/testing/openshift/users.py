"""The arbitrary user that OpenShift gives to a pod under its restricted constraints."""

from copy import deepcopy
from dataclasses import replace

from olmkit.api import csv as csvs
from olmkit.api.openshift import Release
from olmkit.bundle.model import Bundle
from olmkit.lint.rules.scc import with_assigned_user
from olmkit.objects import dig

USER = 1_000_660_000


def with_arbitrary_user(bundle: Bundle, release: Release) -> Bundle:
    """The bundle with the user that admission would fill in, since a sandbox has no such admission.

    A user that the CSV names stays, and lint says whether OpenShift would take it.
    """
    csv, names = deepcopy(bundle.csv), with_assigned_user(bundle, release)
    for deployment in (it for it in csvs.deployments(csv) if it.get("name") in names):
        if pod := dig(deployment, "spec", "template", "spec"):
            given = pod.get("securityContext") or {}
            pod["securityContext"] = {"runAsUser": USER, "fsGroup": USER} | given
    document = replace(bundle.csv_document, value=csv)
    manifests = tuple(document if it is bundle.csv_document else it for it in bundle.manifests)
    return replace(bundle, csv_document=document, manifests=manifests)
