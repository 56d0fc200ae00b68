"""`bundle validate --openshift`, and the two values by which a bundle names its releases."""

import json

import pytest

from olmkit.api.openshift import MAXIMUM, VERSIONS
from olmkit.bundle.model import PACKAGE
from olmkit.catalog.model import Catalog
from olmkit.catalog.validate.report import report_on
from olmkit.lint.validate import validate
from tests import builders
from tests.lint import edits as editing
from tests.lint.edits import CONTAINER, DEPLOYMENT, POD, manifest
from tests.support import olmkit, olmkit_json

OWN, SHARED = f"{CONTAINER}/securityContext", f"{POD}/securityContext"
RULES = "spec/install/spec/permissions/0/rules/1"
ACCOUNT = "widget-operator"
RBAC = "rbac.authorization.k8s.io/v1"
ROOT, PRIVILEGED = {OWN: {"runAsUser": 0}}, {OWN: {"privileged": True}}
SECCOMP = {SHARED: {"seccompProfile": {"type": "RuntimeDefault"}}}
HOST_PATH = {f"{POD}/volumes": [{"name": "host", "hostPath": {"path": "/var"}}]}
HARDENED = SECCOMP | {
    OWN: {
        "runAsNonRoot": True,
        "runAsGroup": 1000,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]},
    },
    f"{POD}/volumes": [{"name": "tmp", "emptyDir": {}}],
}


def write(folder, edits=None, **options):
    """A bundle whose pod states no security context, but for the edits."""
    return editing.write(folder, {OWN: {}, SHARED: {}} | (edits or {}), **options)


def found(path, release="4.19", **options):
    findings = validate(path, openshift=release, **options).findings
    return [f"{it.severity} {it.id}" for it in findings if it.id != "properties-annotation"]


def use(*names, **changes):
    rule = {"apiGroups": ["security.openshift.io"], "resources": ["securitycontextconstraints"]}
    return rule | {"verbs": ["use"], "resourceNames": list(names)} | changes


def requiring(name):
    return {f"{DEPLOYMENT}/spec/template/metadata/annotations": {"openshift.io/required-scc": name}}


def binding(role, kind="ServiceAccount", name=ACCOUNT):
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}
    subjects = [{"kind": kind, "name": name}]
    return manifest("RoleBinding", RBAC, roleRef=reference, subjects=subjects)


def annotate(bundle, key, value):
    with (bundle / "metadata/annotations.yaml").open("a") as file:
        file.write(f"  {key}: {json.dumps(value)}\n")
    return bundle


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        (ROOT, "runAsUser: 0"),
        ({SHARED: {"runAsUser": 65532}}, "runAsUser: 65532"),
        ({SHARED: {"fsGroup": 2000}}, "fsGroup: 2000"),
        (PRIVILEGED, "privileged: true"),
        ({OWN: {"allowPrivilegeEscalation": True}}, "allowPrivilegeEscalation: true"),
        ({OWN: {"capabilities": {"add": ["NET_ADMIN"]}}}, "the capability NET_ADMIN"),
        ({OWN: {"seccompProfile": {"type": "Unconfined"}}}, "seccompProfile: Unconfined"),
        ({OWN: {"seLinuxOptions": {"type": "spc_t"}}}, "seLinuxOptions"),
        ({SHARED: {"sysctls": [{"name": "net.core.somaxconn", "value": "1"}]}}, "the sysctl net"),
        ({f"{POD}/hostNetwork": True}, "hostNetwork: true"),
        ({f"{POD}/hostPID": True}, "hostPID: true"),
        ({f"{CONTAINER}/ports": [{"containerPort": 80, "hostPort": 80}]}, "hostPort: 80"),
        (HOST_PATH, "a volume of type hostPath"),
        (
            {
                f"{POD}/initContainers": [
                    {"name": "a", "image": "a.io/a:1", "securityContext": ROOT[OWN]}
                ]
            },
            "runAsUser: 0",
        ),
    ],
)
def test_restricted_v2_refuses_it_and_privileged_admits_it(tmp_path, edits, cause):
    [error, *_] = validate(write(tmp_path / "a", edits), openshift="4.19").findings
    assert (error.id, error.severity, bool(error.line)) == ("scc-rejected", "error", True)
    assert f"restricted-v2 does not allow {cause}" in error.message
    assert "error scc-rejected" not in found(tmp_path / "a", None)
    granted = write(tmp_path / "b", edits | {RULES: use("privileged")})
    assert validate(granted, openshift="4.19").passed


REFUSED = ["error scc-rejected"]


@pytest.mark.parametrize(
    ("edits", "release", "expected"),
    [
        ({}, "4.19", []),
        (HARDENED, "4.11", []),
        (SECCOMP, "4.10", REFUSED),
        ({OWN: {"allowPrivilegeEscalation": True}}, "4.10", []),
        ({SHARED: {"supplementalGroups": [5]}}, "4.19", []),
        ({SHARED: {"runAsUser": 1000660000}}, "4.19", ["warning scc-rejected"]),
        ({SHARED: {"runAsUser": 1000}, f"{POD}/hostUsers": False}, "4.20", []),
        ({SHARED: {"runAsUser": 1000}}, "4.20", REFUSED),
        (ROOT | {RULES: use("anyuid")}, "4.19", []),
        (ROOT | {RULES: use()}, "4.19", []),
        (ROOT | {RULES: use(apiGroups=["*"], resources=["*"], verbs=["*"])}, "4.19", []),
        (ROOT | {RULES: use("anyuid", verbs=["get"])}, "4.19", REFUSED),
        (ROOT | {RULES: use("nonroot-v2")}, "4.19", REFUSED),
        (ROOT | {RULES: use("own")}, "4.19", ["warning scc-missing"]),
        ({RULES: use("own")}, "4.19", []),
        (ROOT | SECCOMP | {RULES: use("anyuid")}, "4.19", REFUSED),
        (PRIVILEGED | {RULES: use("anyuid")}, "4.19", REFUSED),
        (HOST_PATH | {RULES: use("hostmount-anyuid")}, "4.19", []),
        (requiring("restricted-v2"), "4.19", []),
        (requiring("anyuid"), "4.19", REFUSED),
        (requiring("anyuid"), "4.13", []),
        (ROOT | requiring("anyuid") | {RULES: use("anyuid")}, "4.19", []),
        (ROOT | requiring("restricted-v2") | {RULES: use()}, "4.19", REFUSED),
        (requiring("own") | {RULES: use()}, "4.19", ["warning scc-missing"]),
    ],
)
def test_a_pod_needs_one_constraint_that_its_account_may_use(tmp_path, edits, release, expected):
    assert found(write(tmp_path, edits), release) == expected


def test_the_rule_of_another_account_does_not_count(tmp_path):
    other = {"serviceAccountName": "operand", "rules": [use("anyuid")]}
    [error] = validate(
        write(tmp_path, ROOT | {"spec/install/spec/permissions/1": other}), openshift="4.19"
    ).findings
    assert f"ServiceAccount {ACCOUNT}" in error.remedy
    assert "[anyuid]" in error.remedy


def constraint(**fields):
    return manifest("SecurityContextConstraints", "security.openshift.io/v1", "own", **fields)


USERS = [f"system:serviceaccount:shop:{ACCOUNT}"]


@pytest.mark.parametrize(
    ("extras", "is_admitted"),
    [
        ([binding("system:openshift:scc:anyuid")], True),
        ([binding("system:openshift:scc:anyuid", name="other")], False),
        ([binding("system:openshift:scc:nonroot")], False),
        ([binding("cluster-admin", "Group", "system:serviceaccounts")], True),
        ([binding("own"), manifest("ClusterRole", RBAC, "own", rules=[use("anyuid")])], True),
        ([manifest("ClusterRole", RBAC, "own", rules=[use("anyuid")])], False),
        ([constraint(users=USERS, runAsUser={"type": "MustRunAs", "uid": 0})], True),
        ([constraint(users=USERS, runAsUser={"type": "MustRunAs", "uid": 7})], False),
        ([constraint(users=7, runAsUser=[], volumes="*")], False),
    ],
)
def test_the_bundles_other_manifests_can_grant_a_constraint(tmp_path, extras, is_admitted):
    assert (REFUSED[0] not in found(write(tmp_path, ROOT, extras=extras))) == is_admitted


UNSUPPORTED, INVALID = ["error openshift-unsupported"], ["error openshift-versions-invalid"]


@pytest.mark.parametrize(
    ("value", "release", "expected"),
    [
        ("v4.12", "4.19", []),
        ("v4.12-v4.16", "4.19", UNSUPPORTED),
        ("v4.12-v4.16", None, []),
        ("=v4.20", "4.19", UNSUPPORTED),
        ("v4.5,v4.6", "4.19", []),
        ("v4.12,v4.13", "4.19", ["warning openshift-versions-invalid"]),
        (">=4.12", None, INVALID),
        ("v4.16-v4.12", "4.19", INVALID),
    ],
)
def test_the_versions_are_judged_as_annotation_and_as_label(tmp_path, value, release, expected):
    assert found(annotate(write(tmp_path / "a"), VERSIONS, value), release) == expected
    dockerfile = write(tmp_path / "b") / "bundle.Dockerfile"
    dockerfile.write_text(f'FROM base\nLABEL {PACKAGE}=widget\nLABEL {VERSIONS}="{value}"\n')
    findings = validate(tmp_path / "b", openshift=release).findings
    assert [(f"{it.severity} {it.id}", it.line) for it in findings] == [(it, 3) for it in expected]


MALFORMED = ["error property-invalid"]


@pytest.mark.parametrize(
    ("values", "release", "expected"),
    [
        (['"4.20"'], "4.19", []),
        (['"4.19"'], "4.19", ["info openshift-unsupported"]),
        (['"4.9"'], "4.19", UNSUPPORTED),
        (["4.9"], None, []),
        (["4.20"], "4.19", MALFORMED),
        (['"4.19.2"'], None, MALFORMED),
        (['""'], None, MALFORMED),
        (['"4.20"', '"4.21"'], None, MALFORMED),
        (['"4.20"', '"4.20"'], None, []),
    ],
)
def test_the_maximum_is_judged_in_both_its_places(tmp_path, values, release, expected):
    items = ", ".join(f'{{"type": "{MAXIMUM}", "value": {value}}}' for value in values)
    annotated = write(tmp_path / "a", {"metadata/annotations/olm.properties": f"[{items}]"})
    assert found(annotated, release) == expected
    (write(tmp_path / "b") / "metadata/properties.yaml").write_text(f"properties: [{items}]")
    assert found(tmp_path / "b", release) == expected


@pytest.mark.parametrize(("value", "severity"), [("4.19", "warning"), ("soon", "error")])
def test_the_maximum_has_no_effect_as_an_annotation(tmp_path, value, severity):
    write(tmp_path, {f"metadata/annotations/{MAXIMUM}": value})
    assert found(tmp_path, None) == [f"{severity} openshift-versions-invalid"]


@pytest.mark.parametrize("values", [["4.19.2"], ["4.18", "4.19"]])
def test_a_malformed_maximum_fails_a_catalog(values):
    blobs = builders.catalog_blobs(properties=[{"type": MAXIMUM, "value": it} for it in values])
    findings = report_on(Catalog.of(blobs)).findings
    assert [(it.severity, it.id) for it in findings] == [("error", "property-invalid")]


def test_the_release_sets_the_kubernetes_version(tmp_path):
    write(tmp_path, {"spec/minKubeVersion": "1.32.0"})
    assert olmkit_json("bundle", "validate", tmp_path, "--openshift", "v4.19")["findings"] == []
    assert found(tmp_path, "4.18") == ["error csv-requirements-not-met"]
    flags = ("--openshift", "4.19", "--k8s-version", "1.30")
    assert "has Kubernetes 1.32" in olmkit("bundle", "validate", tmp_path, *flags, expect=2).stderr


def test_what_openshift_provides_is_not_missing(tmp_path):
    link = manifest("ConsoleLink", "console.openshift.io/v1")
    write(tmp_path, {f"{POD}/priorityClassName": "openshift-user-critical"}, extras=[link])
    assert len(found(tmp_path, None, olm="v1")) == 2
    assert found(tmp_path, olm="v1") == []


@pytest.mark.parametrize(("versions", "expected"), [("v4.12", ["warning"]), ("=v4.12", [])])
def test_only_the_newest_version_of_a_package_must_suit_the_release(tmp_path, versions, expected):
    budget = manifest("PodDisruptionBudget", "policy/v1beta1", spec={"maxUnavailable": 1})
    annotate(write(tmp_path / "widget/1.0.0", ROOT, extras=[budget]), VERSIONS, versions)
    new = write(tmp_path / "widget/1.1.0", {"spec/replaces": "widget.v1.0.0"}, version="1.1.0")
    annotate(new, VERSIONS, "v4.12")
    report = validate(tmp_path / "widget", openshift="4.19")
    assert report.passed
    assert [it.severity for it in report.findings if it.id == "scc-rejected"] == expected
    assert not validate(tmp_path / "widget/1.0.0", openshift="4.19").passed
