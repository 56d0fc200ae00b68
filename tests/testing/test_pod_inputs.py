"""A pod that runs on a sandbox, but could not start on a fresh cluster, fails the test."""

from pathlib import Path

import pytest

from olmkit.kube import kinds
from tests.builders import crd, csv, deployment, write_bundle, write_yaml
from tests.support import olmkit_json
from tests.testing.reading import finding, outcome, result_of, step


def strategy(manifest):
    return manifest["spec"]["install"]["spec"]


def reading(manifest, secret):
    container = strategy(manifest)["deployments"][0]["spec"]["template"]["spec"]["containers"][0]
    container["envFrom"] = [{"secretRef": {"name": secret}}]
    return manifest


def mounting(manifest, secret, path, **options):
    pod = strategy(manifest)["deployments"][0]["spec"]["template"]["spec"]
    pod["volumes"] = [{"name": "cert", "secret": {"secretName": secret, **options}}]
    pod["containers"][0]["volumeMounts"] = [{"name": "cert", "mountPath": path}]
    return manifest


def write_packages(root):
    def write(manifest, *extras):
        package, _, version = manifest["metadata"]["name"].partition(".v")
        write_bundle(root / package / version, manifest, *extras)

    hook = {
        "type": "ValidatingAdmissionWebhook",
        "generateName": "check.example.com",
        "deploymentName": "hooked-operator",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    hooked = csv("hooked", webhookdefinitions=[hook])
    write(mounting(hooked, "from-cert-manager", "/tmp/k8s-webhook-server/serving-certs"))

    keyless = mounting(csv("keyless"), "tls", "/tls", items=[{"key": "ca.crt", "path": "ca"}])
    write(keyless, kinds.SECRET.new("tls", stringData={"tls.crt": "public"}))

    marks = {"annotations": {"service.beta.openshift.io/serving-cert-secret-name": "metrics-tls"}}
    service = kinds.SERVICE.new("metrics", metadata=marks, spec={"ports": [{"port": 443}]})
    write(mounting(csv("openshift"), "metrics-tls", "/tls"), service)

    helped = reading(csv("helped"), "generated")
    rules = [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]}]
    strategy(helped)["deployments"].append(deployment("helper"))
    strategy(helped)["permissions"].append({"serviceAccountName": "helper", "rules": rules})
    write(helped)

    accountless = csv("accountless")
    strategy(accountless)["permissions"] = []
    write(accountless)

    write(csv("dependent", requires=[crd("Pump")]))
    write(reading(csv("pump", owns=[crd("Pump")]), "licence"), crd("Pump"))

    write(reading(csv("cured"), "licence"))
    write(csv("cured", "2.0.0", replaces="1.0.0"))


@pytest.mark.slow
def test_each_way_to_lack_an_input_gets_its_verdict(tmp_path):
    write_packages(tmp_path)
    report = olmkit_json("test", tmp_path, "--jobs", 1, expect=1)
    results = {result["package"]: result for result in report["results"]}

    def missing(package):
        assert outcome(results[package], "install") == ("failed", ["pod-input-missing"])
        return finding(results[package], "install", "pod-input-missing")

    assert outcome(results["hooked"], "install") == ("passed", [])
    assert outcome(results["helped"], "install") == ("passed", ["pod-input-unverified"])
    assert "key ca.crt of Secret tls" in missing("keyless")["message"]
    assert "only OpenShift provides Secret metrics-tls" in missing("openshift")["message"]
    assert "ServiceAccount accountless-operator" in missing("accountless")["message"]
    blamed = missing("dependent")
    assert "pump.v1.0.0" in blamed["file"]
    assert "name: licence" in Path(blamed["file"]).read_text().splitlines()[blamed["line"] - 1]
    assert outcome(results["cured"], "install") == ("passed", [])
    assert "pod-input-missing" in str(step(results["cured"], "upgrade")["findings"])


@pytest.mark.slow
def test_a_named_sandbox_is_checked_too_and_there_are_two_ways_out(cluster, tmp_path):
    bundle = write_bundle(tmp_path / "bundle", reading(csv("licensed"), "licence"))
    flags = "--kubeconfig", cluster.kubeconfig, "-n", "default"
    assert outcome(result_of(bundle, *flags, expect=1), "install")[1] == ["pod-input-missing"]
    ignored = result_of(bundle, *flags, "--ignore", "pod-input-missing")
    assert finding(ignored, "install", "pod-input-missing")["ignored"]
    secret = write_yaml(tmp_path / "secret.yaml", kinds.SECRET.new("licence"))
    assert outcome(result_of(bundle, *flags, "--apply", secret), "install") == ("passed", [])
