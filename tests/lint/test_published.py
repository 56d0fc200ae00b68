"""Real operators: upstream's recorded answers, and operator-sdk's sample projects."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from olmkit import yamlio
from olmkit.api import csv as csvs
from olmkit.bundle.generate.bundle import Settings, generate_bundle
from olmkit.bundle.generate.plan import write_generated
from olmkit.bundle.load import load_bundle
from olmkit.lint.diff import diff
from olmkit.lint.validate import validate
from tests.lint.edits import manifest
from tests.support import SHARED, needs_program, needs_shared, olmkit, oracle

CORPUS = SHARED / "corpus"
RBAC = "rbac.authorization.k8s.io/v1"
REASONS = {
    "invalid service account": "service-account-duplicated",
    "example must have a provided API": "example-not-owned",
}


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]


@needs_shared
def test_submariner_has_the_one_error_that_operator_sdk_reports():
    [error] = errors(validate(SHARED / "submariner/current/0.11.0"))
    assert error.id == "service-account-duplicated"


@needs_shared
def test_submariners_per_version_schema_is_caught_offline():
    error = errors(validate(SHARED / "submariner/2020/0.2.0"))[0]
    assert (error.id, Path(error.file).name) == (
        "crd-rejected",
        "submariners.submariner.io.crd.yaml",
    )
    assert "per-version schemas may not all be set to identical values" in error.message


@needs_shared
@pytest.mark.slow
def test_the_corpus_has_operator_sdks_errors_and_no_others():
    for row in oracle("validate"):
        expected = [id_ for text in row["errors"] for key, id_ in REASONS.items() if key in text]
        assert len(expected) == len(row["errors"])
        assert [error.id for error in errors(validate(CORPUS / row["bundle"]))] == expected, row


@needs_shared
@pytest.mark.slow
def test_no_upgrade_that_upstream_made_is_said_to_lack_an_edge_or_a_selector():
    for row in (row for row in oracle("verdicts") if row["upgrade"] == "succeeded"):
        old, new = (CORPUS / row["package"] / version for version in row["versions"])
        ids = {error.id for error in errors(diff(old, new))}
        # Upstream ran in one install mode, and with no custom resources.
        assert ids <= {"crd-upgrade-unsafe", "install-mode-unsupported"}, row


def taken_apart(bundle):
    """The bundle as plain manifests, and a base CSV with all that they say removed."""
    base = json.loads(json.dumps(bundle.csv))
    objects = [obj for obj in bundle.objects if obj is not bundle.csv]
    for item in csvs.deployments(base):
        objects.append(manifest("Deployment", "apps/v1", item["name"], spec=item["spec"]))
        objects[-1]["metadata"]["labels"] = item.get("label", {})
    for scope, kind in (("permissions", "Role"), ("clusterPermissions", "ClusterRole")):
        for index, item in enumerate(csvs.permissions(base, scope)):
            name, account = f"taken-apart-{index}", item["serviceAccountName"]
            subjects = [{"kind": "ServiceAccount", "name": account, "namespace": "a"}]
            role = {"kind": kind, "name": name}
            objects.append(manifest(kind, RBAC, name, rules=item["rules"]))
            objects.append(manifest(f"{kind}Binding", RBAC, name, roleRef=role, subjects=subjects))
    for index, hook in enumerate(list(csvs.webhooks(base))):
        if hook["type"] != "ConversionWebhook":
            base["spec"]["webhookdefinitions"].remove(hook)
            service = {"name": f"{hook['deploymentName']}-service", "path": hook.get("webhookPath")}
            served = hook | {"name": hook["generateName"], "clientConfig": {"service": service}}
            kind = hook["type"].replace("AdmissionWebhook", "WebhookConfiguration")
            objects.append(
                manifest(kind, "admissionregistration.k8s.io/v1", str(index), webhooks=[served])
            )
    del base["spec"]["install"]
    return [base, *objects]


def tidied(value):
    """Without what Go's encoder adds or omits, and with the namespaces that OLM supplies."""
    if isinstance(value, list):
        return [tidied(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("name") == "WATCH_NAMESPACE":
        return "WATCH_NAMESPACE"
    items = ((key, tidied(item)) for key, item in value.items() if key != "creationTimestamp")
    return {key: item for key, item in items if item not in (None, {}, [])}


def meaning(bundle):
    """What OLM would install, whatever the files' names and the order of lists."""
    objects = {
        (o["kind"], o["metadata"]["name"]): tidied(o | {"status": None}) for o in bundle.objects
    }
    csv = objects.pop((bundle.csv["kind"], bundle.name))
    annotations = csv["metadata"].get("annotations", {})
    annotations["alm-examples"] = json.loads(annotations.get("alm-examples") or "[]")
    annotations.pop("createdAt", None)
    return csv, objects


def rights(bundle):
    """Each account's rules, whether the CSV grants them or a binding beside it."""
    granted = {
        (scope, item["serviceAccountName"], json.dumps(tidied(rule), sort_keys=True))
        for scope in ("permissions", "clusterPermissions")
        for item in csvs.permissions(bundle.csv, scope)
        for rule in item["rules"]
    }
    for obj in (obj for obj in bundle.objects if obj["kind"].endswith("RoleBinding")):
        role = bundle.find(obj["roleRef"]["kind"], obj["roleRef"]["name"])
        scope = "permissions" if obj["kind"] == "RoleBinding" else "clusterPermissions"
        for rule in role.value.get("rules", ()) if role else [obj["roleRef"]]:
            text = json.dumps(tidied(rule), sort_keys=True)
            granted |= {(scope, subject["name"], text) for subject in obj.get("subjects", ())}
    return granted


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    "folder", sorted(CORPUS.glob("*/*/")), ids=lambda it: f"{it.parent.name}/{it.name}"
)
def test_a_corpus_bundle_survives_being_taken_apart(tmp_path, folder):
    original = load_bundle(folder)
    accounts = [
        item["serviceAccountName"]
        for scope in ("permissions", "clusterPermissions")
        for item in csvs.permissions(original.csv, scope)
    ]
    settings = Settings(
        package=original.package,
        channels=original.channels,
        extra_service_accounts=accounts,
        project=tmp_path,
        output_dir=tmp_path / "bundle",
    )
    documents = yamlio.parse(json.dumps(taken_apart(original)), file="parts")
    write_generated(tmp_path, lambda: generate_bundle(documents, settings), ignore=["left-out"])
    again = load_bundle(tmp_path / "bundle")
    assert rights(again) == rights(original)
    (before, extras_before), (after, extras_after) = meaning(original), meaning(again)
    # RBAC is compared above, and a resource of an owned kind becomes an example.
    moved = ("Role", "RoleBinding", "ServiceAccount", *(a.kind for a in csvs.apis(before, "owned")))
    assert {k: v for k, v in extras_before.items() if not k[0].endswith(moved)} == {
        k: v for k, v in extras_after.items() if not k[0].endswith(moved)
    }
    if any(kind in moved[3:] for kind, _ in extras_before):
        after["metadata"]["annotations"]["alm-examples"] = before["metadata"]["annotations"][
            "alm-examples"
        ]
    assert csvs.deployments(after) == csvs.deployments(before)
    for csv in (before, after):  # generating corrects one that names an image which is not run
        csv["metadata"].get("annotations", {}).pop("containerImage", None)
    assert after["metadata"] == before["metadata"]
    # Generating may add to these: each served version, each RELATED_IMAGE_ variable.
    for items in (lambda c: csvs.crds(c, "owned"), lambda c: c["spec"].get("relatedImages", [])):
        assert all(item in items(after) for item in items(before))
    assert routes(after) == routes(before)
    generated = {"install", "customresourcedefinitions", "relatedImages", "webhookdefinitions"}
    assert {k: v for k, v in after["spec"].items() if k not in generated} == {
        k: v for k, v in before["spec"].items() if k not in generated
    }


def routes(csv):
    """What each webhook intercepts or converts, and who answers."""
    return sorted(
        json.dumps(
            [hook["type"], hook["deploymentName"], hook.get("webhookPath"), subject], sort_keys=True
        )
        for hook in csvs.webhooks(csv)
        for subject in hook.get("conversionCRDs") or [hook.get("rules")]
    )


@needs_program("kubectl")
@pytest.mark.skipif("OPERATOR_SDK_SOURCE" not in os.environ, reason="needs OPERATOR_SDK_SOURCE")
@pytest.mark.parametrize("sample", ["go/v4", "go/v4/monitoring", "helm"])
def test_operator_sdks_samples_give_their_committed_bundles(tmp_path, sample):
    project = Path(os.environ["OPERATOR_SDK_SOURCE"], "testdata", sample, "memcached-operator")
    shutil.copy(project / "PROJECT", tmp_path)
    stream = subprocess.check_output(
        ["kubectl", "kustomize", project / "config/manifests"], text=True
    )
    olmkit(
        "bundle", "generate", "-q", "--overwrite", "--version", "0.0.1", input=stream, cwd=tmp_path
    )
    ours, theirs = tmp_path / "bundle", project / "bundle"
    assert meaning(load_bundle(ours)) == meaning(load_bundle(theirs))
    assert (
        load_bundle(ours).metadata.annotations.value
        == load_bundle(theirs).metadata.annotations.value
    )
    assert {p.relative_to(ours) for p in ours.rglob("[!.]*")} == {
        p.relative_to(theirs) for p in theirs.rglob("*")
    }
