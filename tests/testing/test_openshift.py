"""`olmkit test --openshift`."""

import pytest

from olmkit.api import csv as csvs
from olmkit.api.crd import versions
from olmkit.api.openshift import Release
from olmkit.bundle.load import load_bundle
from olmkit.errors import InputError
from olmkit.kube import kinds
from olmkit.objects import name_of
from olmkit.testing.openshift.apis import stand_ins
from olmkit.testing.openshift.users import USER, with_arbitrary_user
from olmkit.testing.options import Options
from tests.builders import crd, csv, write_bundle
from tests.support import olmkit, olmkit_json
from tests.testing.reading import finding, outcome, result_of

RELEASE = "4.21"  # it has the default Kubernetes


def pod_of(manifest):
    return csvs.deployments(manifest)[0]["spec"]["template"]["spec"]


def restricted(*arguments, **options):
    manifest = csv(*arguments, **options)
    del pod_of(manifest)["securityContext"]["runAsUser"]
    return manifest


def write_for_openshift(path, version="1.0.0", **options):
    """It uses each thing that a sandbox gets for OpenShift."""
    route = {"group": "route.openshift.io", "version": "v1", "kind": "Route"}
    manifest = restricted(version=version, nativeAPIs=[route], **options)
    pod = pod_of(manifest)
    trusted = {"name": "trusted", "items": [{"key": "service-ca.crt", "path": "ca"}]}
    pod["volumes"] = [
        {"name": "tls", "secret": {"secretName": "tls"}},
        {"name": "injected", "configMap": trusted},
        {"name": "ca", "configMap": {"name": "openshift-service-ca.crt"}},
    ]
    mounts = [{"name": it["name"], "mountPath": f"/{it['name']}"} for it in pod["volumes"]]
    pod["containers"][0]["volumeMounts"] = mounts

    def asking(key, value):
        return {"annotations": {f"service.beta.openshift.io/{key}": value}}

    def named(api_version, kind):
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "widget"}}

    ports = {"ports": [{"port": 443}]}
    return write_bundle(
        path,
        manifest,
        kinds.SERVICE.new("web", metadata=asking("serving-cert-secret-name", "tls"), spec=ports),
        kinds.CONFIG_MAP.new("trusted", metadata=asking("inject-cabundle", "true")),
        named("monitoring.coreos.com/v1", "ServiceMonitor"),
        named("console.openshift.io/v1", "ConsoleYAMLSample"),
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"openshift": ["v4.19", "4.19", "4.16"]}, [("1.32", "4.19"), ("1.29", "4.16")]),
        ({"openshift": ["4.19"], "k8s_versions": ["1.32.3"]}, [("1.32.3", "4.19")]),
        ({"openshift": ["4.19"], "k8s_versions": ["1.30"]}, "conflicts with --k8s-version 1.30"),
        ({"openshift": ["1.32"]}, "not an OpenShift version"),
        ({"openshift": ["4.19"], "context": "prod"}, "needs a sandbox"),
    ],
)
def test_the_release_chooses_the_kubernetes(options, expected):
    def platforms():
        return [(version, str(release)) for version, release in Options(**options).platforms]

    if isinstance(expected, list):
        assert platforms() == expected
    else:
        with pytest.raises(InputError, match=expected):
            platforms()


@pytest.mark.parametrize(
    ("minor", "expected"), [(6, []), (10, ["v1alpha1"]), (16, ["v1alpha1", "v1"]), (20, ["v1"])]
)
def test_a_stand_in_has_the_versions_of_its_release(minor, expected):
    crds = {name_of(it): it for it in stand_ins(Release(4, minor))}
    assert list(versions(crds.get("consoleplugins.console.openshift.io", {}))) == expected


def test_a_pod_gets_an_arbitrary_user_unless_its_account_may_choose(tmp_path):
    def user(name, manifest):
        bundle = with_arbitrary_user(
            load_bundle(write_bundle(tmp_path / name, manifest)), Release(4, 19)
        )
        return pod_of(bundle.objects[0])["securityContext"].get("runAsUser")

    free = restricted()
    rule = {"apiGroups": ["security.openshift.io"], "resources": ["securitycontextconstraints"]}
    rule |= {"verbs": ["use"], "resourceNames": ["anyuid"]}
    free["spec"]["install"]["spec"]["permissions"][0]["rules"].append(rule)
    assert [user("a", restricted()), user("b", csv()), user("c", free)] == [USER, 65532, None]


def test_a_sandbox_has_the_usual_apis_and_a_service_ca(tmp_path):
    result = result_of(write_for_openshift(tmp_path), "--openshift", f"v{RELEASE}")
    assert outcome(result, "install") == outcome(result, "uninstall") == ("passed", [])


@pytest.mark.slow
def test_an_operator_for_openshift_passes_only_with_the_flag(tmp_path):
    write_for_openshift(tmp_path / "widget/1.0.0")
    write_for_openshift(tmp_path / "widget/2.0.0", "2.0.0", replaces="1.0.0")
    plain = result_of(tmp_path / "widget", expect=1)
    assert "--openshift" in finding(plain, "install", "bundle-api-missing")["remedy"]

    # This one brings a CRD that has a stand-in, with another stored version.
    own = crd("ServiceMonitor", "monitoring.coreos.com", ["v2"])
    write_bundle(tmp_path / "monitor/1.0.0", restricted("monitor", owns=[own]), own)
    flags = "--openshift", RELEASE, "--olm", "v0", "--olm", "v1", "--jobs", 1
    for result in olmkit_json("test", tmp_path, *flags)["results"]:
        assert (result["openshift"], result["kubernetes"][:4]) == (RELEASE, "1.34")
        assert outcome(result, "install") == outcome(result, "uninstall") == ("passed", [])


@pytest.mark.slow
def test_a_stand_in_does_not_satisfy_a_required_crd(tmp_path):
    """OLM's resolver looks only at operators, on OpenShift too."""
    needing = restricted(requires=[crd("ServiceMonitor", "monitoring.coreos.com")])
    result = result_of(write_bundle(tmp_path, needing), "--openshift", RELEASE, expect=1)
    assert "spec.nativeAPIs" in finding(result, "install", "dependency-unsatisfiable")["remedy"]


def test_lint_judges_the_pods_for_the_release(tmp_path):
    flags = "--openshift", "4.19", "--skip", "cluster"
    printed = olmkit("test", write_bundle(tmp_path), *flags, expect=1).stdout
    assert "for OpenShift 4.19 on Kubernetes 1.32" in printed
    assert "scc-rejected" in printed
