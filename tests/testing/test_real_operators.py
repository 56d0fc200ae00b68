"""Published operators, against what upstream OLM makes of them."""

import pytest

from tests.support import SHARED, needs_shared, olmkit_json, oracle
from tests.testing.reading import finding, outcome, result_of, step

pytestmark = needs_shared


def test_submariner_installs_though_no_older_version_leads_to_it():
    result = result_of(SHARED / "submariner" / "current", expect=1)
    errors = [item for item in step(result, "lint")["findings"] if item["severity"] == "error"]
    assert [item["id"] for item in errors] == ["service-account-duplicated"]
    assert outcome(result, "install") == outcome(result, "uninstall") == ("passed", [])
    assert "0.10.1" in finding(result, "upgrade", "no-upgrade-edge")["message"]


@pytest.mark.slow
def test_submariner_of_2020_has_a_crd_that_each_kubernetes_refuses_for_its_own_reason():
    versions = ("--k8s-version", "1.17", "--k8s-version", "1.34")
    old, new = olmkit_json("test", SHARED / "submariner" / "2020", *versions, expect=1)["results"]
    rejected = finding(old, "install", "crd-rejected")
    assert rejected["file"].endswith("submariners.submariner.io.crd.yaml")
    assert "per-version schemas" in " ".join([rejected["message"], *rejected["evidence"]])
    assert "no longer served" in finding(new, "install", "crd-rejected")["message"]


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_corpus_gets_upstreams_verdicts():
    as_recorded = "--no-create-examples", "--ignore", "pod-input-missing"
    report = olmkit_json("test", SHARED / "corpus", *as_recorded, expect=1)
    results = {result["package"]: result for result in report["results"]}
    assert list(differences(results)) == []


def differences(results):
    for verdict in oracle("verdicts"):
        for name in filter(verdict.get, ("install", "upgrade")):
            status, ids = outcome(results[verdict["package"]], name)
            expected = "passed" if verdict[name] == "succeeded" else "failed"
            if status != expected or (status == "failed" and not set(verdict["cause"]) <= set(ids)):
                yield verdict["package"], name, status, ids
