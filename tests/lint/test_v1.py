"""`bundle validate`, `diff` and `render` for OLM v1."""

import json
import subprocess
from pathlib import Path

import pytest

import olmkit as library
from olmkit import yamlio
from olmkit.bundle.load import load_bundle
from olmkit.lint.diff import diff, diff_bundles
from olmkit.lint.validate import validate, validate_bundle
from tests import builders
from tests.bundle.test_v1 import ANSWERS
from tests.bundle.v1_cases import API, CASES, HOOKS, ONLY_ALL, conversion, write_case
from tests.lint.edits import (
    CONTAINER,
    GONE,
    POD,
    SPEC,
    each_mistake,
    manifest,
    verdict,
    webhook,
    write,
)
from tests.support import SHARED, needs_program, olmkit, olmkit_json, oracle

RBAC = "rbac.authorization.k8s.io/v1"
RULES = "spec/install/spec/permissions/0/rules"
HOOK = {HOOKS: [webhook(containerPort=443)]}
CERTIFICATES = {
    f"{POD}/volumes": [{"name": "cert", "emptyDir": {}}],
    f"{CONTAINER}/volumeMounts": [
        {"name": "cert", "mountPath": "/tmp/k8s-webhook-server/serving-certs"}
    ],
}
OTHER_MOUNT = {"name": "cert", "mountPath": "/cert"}
INIT = {"name": "init", "image": builders.IMAGE, "volumeMounts": [OTHER_MOUNT]}
GROUP_FIELD = {"fieldRef": {"fieldPath": "metadata.annotations['olm.operatorGroup']"}}
ALL_WIDGETS = {"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["*"]}


def on_v0(*resources):
    rule = {"apiGroups": ["operators.coreos.com"], "resources": list(resources), "verbs": ["get"]}
    return {"csv": {f"{RULES}/1": rule}}


def binding(kind, role_kind, role):
    subjects = [{"kind": "Group", "name": "readers"}]
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role}
    return manifest(kind, RBAC, name=f"to-{role}", roleRef=reference, subjects=subjects)


MISTAKES = {
    "error dependency-unsupported": [
        {"csv": {"spec/apiservicedefinitions/required": [API]}},
        {"dependencies": [{"type": "olm.gvk", "value": {"group": "a.io", **API}}]},
    ],
    "error api-service-unsupported": [
        {
            "csv": {
                "spec/apiservicedefinitions/owned": [
                    API | {"group": "example.com", "kind": "Widget"}
                ]
            }
        }
    ],
    "error install-mode-unsupported": [{"csv": {"spec/installModes/0/supported": False}}],
    "error webhook-rejected": [
        {"csv": {HOOKS: [webhook()]}},
        {"csv": ONLY_ALL | {HOOKS: [conversion()]}},
    ],
    "error field-missing": [{"csv": {HOOKS: [webhook(containerPort=443, sideEffects=GONE)]}}],
    "error crd-rejected": [{"crd": {f"{SPEC}/type": "thing"}}, {"crd": {f"{SPEC}/required": True}}],
    "error manifest-invalid": [{"extras": [manifest("Role", "v1")]}],
    "error bundle-api-missing": [{"extras": [manifest("Role", f"{RBAC}beta1")]}],
    "error object-already-exists": [{"extras": [manifest("ServiceAccount", name="default")]}],
    "error deployment-rejected": [
        {"csv": HOOK | CERTIFICATES | {f"{POD}/initContainers": [INIT]}},
        {"csv": {f"{CONTAINER}/resources/requests/cpu": "much"}},
    ],
    "warning volume-invalid": [
        {"csv": HOOK | CERTIFICATES | {f"{CONTAINER}/volumeMounts/1": OTHER_MOUNT}}
    ],
    "warning bundle-api-missing": [
        {"extras": [manifest("PodMonitor", "monitoring.coreos.com/v1")]},
        {"extras": [manifest("Service", "serving.knative.dev/v1")]},
    ],
    "warning object-rendered-twice": [
        {"extras": [manifest("ServiceAccount", name="widget-operator")]}
    ],
    "warning v0-feature-missing": [
        on_v0("operatorconditions"),
        on_v0("clusterserviceversions"),
        {"csv": {f"{CONTAINER}/args": ["--condition=$(OPERATOR_CONDITION_NAME)"]}},
        {"csv": {f"{CONTAINER}/env": [{"name": "GROUP", "valueFrom": GROUP_FIELD}]}},
        {"csv": {"spec/nativeAPIs": [{"group": "a.io", "version": "v1", "kind": "A"}]}},
        {"dependencies": [{"type": "olm.label", "value": {"label": "stable"}}]},
    ],
}
ONLY_V0_OBJECTS = [
    {"csv": {"spec/displayName": GONE, "spec/minKubeVersion": GONE}},
    {"csv": {f"{RULES}/1": {"nonResourceURLs": ["/metrics"], "verbs": ["get"]}}},
    {"csv": {"spec/install/spec/clusterPermissions": [{"serviceAccountName": "other"}]}},
    {"csv": {"spec/customresourcedefinitions/owned": [], "metadata/annotations": {}}},
    {"csv": HOOK | {f"{HOOKS}/0/rules/0/apiGroups": ["operators.coreos.com"]}},
    {"csv": {HOOKS: [*HOOK[HOOKS], webhook(containerPort=443, type="MutatingAdmissionWebhook")]}},
    {"extras": [manifest("ConfigMap") | {"metadata": {"name": "a", "namespace": "other"}}]},
    {
        "csv": ONLY_ALL | {HOOKS: [conversion(containerPort=443, sideEffects=GONE)]},
        "crd": {"spec/conversion": {"strategy": "Webhook"}},
    },
]


@each_mistake(MISTAKES)
def test_a_mistake_is_reported_once(expected, bundle, tmp_path):
    findings = validate(write(tmp_path, **bundle), olm="v1").findings
    assert [f"{it.severity} {it.id}" for it in findings] == [expected]
    assert findings[0].line
    assert findings[0].fix


@pytest.mark.parametrize("bundle", ONLY_V0_OBJECTS)
def test_rules_of_v0_raise_no_alarm(bundle, tmp_path):
    assert not validate(write(tmp_path, **bundle)).passed
    assert validate(tmp_path, olm="v1").findings == ()


@pytest.mark.parametrize(
    ("port", "passes"),
    [({"port": 80}, False), ({"port": 80, "name": "web"}, True), ({"port": 443}, True)],
)
def test_a_twin_of_the_webhooks_service_must_merge_with_it(port, passes, tmp_path):
    twin = manifest("Service", name="widget-operator-service", spec={"ports": [port]})
    report = validate(write(tmp_path, HOOK, extras=[twin]), olm="v1")
    assert {finding.id for finding in report.findings} == {"object-rendered-twice"}
    assert report.passed == passes


def test_rights_to_manage_other_operators_are_no_loss(tmp_path):
    write(tmp_path, **on_v0("clusterserviceversions", "subscriptions"))
    assert validate_bundle(load_bundle(tmp_path), olm="v1") == []


def test_whatever_upstream_refuses_fails(tmp_path):
    for index, name in enumerate(CASES):
        report = validate(write_case(tmp_path / str(index), name), olm="v1")
        assert not (report.passed and isinstance(ANSWERS[name], str)), name


@pytest.mark.slow
def test_the_corpus_passes_where_upstream_can_apply_it():
    for row in oracle("v1-bundles"):
        report = validate(SHARED / "corpus" / row["bundle"], olm="v1")
        assert report.passed == (row["accepted"] and not row["unappliable"]), row["bundle"]


def test_the_command_and_the_library_name_the_line(tmp_path):
    write(tmp_path, {"spec/installModes/0/supported": False})
    (finding,) = olmkit_json("bundle", "validate", "--olm", "v1", tmp_path, expect=1)["findings"]
    assert "AllNamespaces" in Path(finding["file"]).read_text().splitlines()[finding["line"] - 1]
    assert library.validate(tmp_path, olm="v1").to_json()["findings"] == [finding]
    assert library.validate(tmp_path).passed


def upgrade(tmp_path, old=None, csv=None, **new):
    edge = {"spec/replaces": "widget.v1.0.0"} | (csv or {})
    return write(tmp_path / "a", **old or {}), write(tmp_path / "b", edge, version="1.1.0", **new)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ({"crd": {f"{SPEC}/properties/new": {"type": "string"}, f"{SPEC}/description": "A."}}, []),
        ({"csv": ONLY_ALL}, []),
        ({"crd": {f"{SPEC}/properties/size/default": 1}}, ["error crd-upgrade-unsafe"]),
        ({"crd": {"spec/scope": "Cluster"}}, ["error crd-upgrade-unsafe"]),
        ({"crd": {"spec/versions/0/name": "v2"}}, ["error crd-upgrade-unsafe"]),
        ({"csv": {"spec/installModes": []}}, ["error install-mode-unsupported"]),
        ({"channels": "fast"}, ["warning no-upgrade-edge"]),
    ],
)
def test_an_upgrade_is_judged_by_the_rules_of_v1(new, expected, tmp_path):
    findings = diff(*upgrade(tmp_path, **new), olm="v1").findings
    assert [f"{it.severity} {it.id}" for it in findings] == expected


def test_a_removed_field_is_one_finding(tmp_path):
    old, new = upgrade(tmp_path, crd={SPEC: GONE, f"{SPEC}2": {"type": "string"}})
    (finding,) = olmkit_json("bundle", "diff", "--olm", "v1", old, new, expect=1)["findings"]
    assert finding["message"].endswith("existingFieldRemoval: removed field : v1.^.spec")
    assert 'v1: ^.spec.size: type: type changed : "integer" -> ""' in finding["evidence"]


def test_the_csvs_conversion_webhook_lets_versions_differ(tmp_path):
    second = builders.crd(versions=("v2", "v1"))["spec"]["versions"][0]
    for name, csv, expected in (
        ("plain", {}, ["error crd-upgrade-unsafe"]),
        ("converted", ONLY_ALL | {HOOKS: [conversion(containerPort=443)]}, []),
    ):
        pair = upgrade(tmp_path / name, csv=csv, crd={"spec/versions/1": second})
        assert verdict(diff_bundles(*map(load_bundle, pair), olm="v1")) == expected


@pytest.mark.parametrize(("policy", "severity"), [("", "error"), ("keep", "warning")])
def test_a_dropped_crd_is_deleted_unless_it_is_kept(policy, severity, tmp_path):
    gadgets = builders.crd("Gadget")
    gadgets["metadata"]["annotations"] = {"helm.sh/resource-policy": policy}
    (finding,) = diff(*upgrade(tmp_path, old={"extras": [gadgets]}), olm="v1").findings
    assert (finding.id, finding.severity) == ("crd-removed", severity)
    assert "gadgets.example.com" in finding.message


def test_render_prints_the_same_objects_in_both_formats(tmp_path):
    write(tmp_path, {HOOKS: [webhook()]}, {f"{SPEC}/properties/size/multipleOf": 0.0001})
    text = olmkit("bundle", "render", tmp_path, "-n", "shop")
    objects = [document.value for document in yamlio.parse(text.stdout, file="stdout")]
    assert olmkit_json("bundle", "render", tmp_path, "-n", "shop") == {"objects": objects}
    assert '"multipleOf": 0.0001' in json.dumps(objects)
    assert "has no containerPort" in text.stderr


def test_render_prints_nothing_of_what_v1_refuses(tmp_path):
    write(tmp_path, {"spec/installModes": []})
    done = olmkit("bundle", "render", tmp_path, "-n", "shop", expect=1)
    assert done.stdout == ""
    assert "install-mode-unsupported" in done.stderr
    assert "'Shop'" in olmkit("bundle", "render", tmp_path, "-n", "Shop", expect=2).stderr


@pytest.mark.slow
@needs_program("kubectl")
def test_the_installer_can_manage_the_manifests_and_little_else(bare_cluster, namespace, tmp_path):
    def kubectl(*arguments, text=None, check=True):
        command = ["kubectl", "--kubeconfig", bare_cluster.kubeconfig, *arguments]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    # The webhook would refuse the bundle's own ConfigMap, if it came first.
    rule = {"rules/0/apiGroups": [""], "rules/0/resources": ["configmaps"]}
    selector = {"matchLabels": {"guarded": namespace}}
    hook = webhook(containerPort=443, objectSelector=selector, **rule)
    hook["deploymentName"] = f"{namespace}-operator"
    definition = builders.crd(group=f"{namespace}.example.com")
    builders.write_bundle(
        tmp_path,
        builders.csv(namespace, owns=[definition], webhookdefinitions=[hook]),
        definition,
        manifest("ConfigMap") | {"metadata": {"name": "a", "labels": selector["matchLabels"]}},
        manifest("PriorityClass", "scheduling.k8s.io/v1", name=namespace, value=1),
        manifest("NetworkPolicy", "networking.k8s.io/v1", spec={"podSelector": {}}),
        manifest("Role", RBAC, rules=[ALL_WIDGETS]),
        binding("RoleBinding", "Role", "extra"),
        binding("RoleBinding", "ClusterRole", "view"),
    )
    arguments = ("bundle", "render", tmp_path, "-n", namespace)
    manifests, account = olmkit(*arguments).stdout, olmkit(*arguments, "--installer-rbac").stdout
    stand_ins = [builders.crd(kind, "cert-manager.io") for kind in ("Issuer", "Certificate")]
    needed = yamlio.dump_all(stand_ins)
    installer = f"--as=system:serviceaccount:{namespace}:{namespace}-installer"
    try:
        kubectl("apply", "-f", "-", text=needed + account)
        kubectl("wait", "--for=condition=Established", "-f", "-", text=needed)
        for verb in (["create"], ["get"], ["label", "a=b"], ["delete"], ["apply", "--server-side"]):
            kubectl(installer, *verb, "-f", "-", text=manifests)
        kubectl(installer, "get", "deployments,certificates,networkpolicies,roles", "-A")
        for request in ("create secrets", "delete deployments/other", "escalate clusterroles"):
            answer = kubectl(
                installer, "auth", "can-i", *request.split(), "-n", namespace, check=False
            )
            assert answer.stdout.strip() == "no", request
    finally:
        kubectl("delete", "--wait=false", "-f", "-", text=manifests + account + needed, check=False)
