"""`olmkit test --olm v1`."""

from xml.etree import ElementTree

import pytest

from olmkit.bundle.package import load_package
from olmkit.errors import InputError
from olmkit.testing.inputs.upgrades import route
from olmkit.testing.options import Options
from tests.builders import crd, csv, deployment, write_bundle
from tests.support import SHARED, olmkit_json, oracle
from tests.testing.reading import finding, outcome, statuses, step


def write(folder, name, version, *crds, **options):
    write_bundle(folder / name / version, csv(name, version, owns=crds, **options), *crds)


@pytest.mark.slow
def test_each_olm_gives_its_own_verdict(tmp_path):
    folder, junit = tmp_path / "operators", tmp_path / "junit.xml"
    write(folder, "dropper", "1.0.0", crd("Drop"))
    write(folder, "dropper", "1.1.0", replaces="1.0.0")
    write(folder, "widened", "1.0.0", modes=["OwnNamespace"])
    write(folder, "widened", "1.1.0", replaces="1.0.0")
    write(folder, "narrow", "1.0.0", modes=["OwnNamespace"])
    needy = deployment("needy")
    needy["spec"]["template"]["spec"] |= {
        "serviceAccountName": "default",
        "volumes": [{"name": "key", "secret": {"secretName": "absent"}}],
    }
    needy["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] = [
        {"name": "key", "mountPath": "/key"}
    ]
    write(
        folder,
        "needy",
        "1.0.0",
        install={"strategy": "deployment", "spec": {"deployments": [needy]}},
    )

    flags = "--olm", "v0", "--olm", "v1", "--jobs", "1", "--junit", junit
    report = olmkit_json("test", folder, *flags, expect=1)
    results = {(it["package"], it["olm"]): it for it in report["results"]}
    passed = {key for key, it in results.items() if it["passed"]}
    assert passed == {("dropper", "v0"), ("narrow", "v0"), ("widened", "v0"), ("widened", "v1")}
    assert outcome(results["dropper", "v1"], "upgrade") == ("failed", ["crd-removed"])
    assert finding(results["narrow", "v1"], "install", "install-mode-unsupported")["line"]
    assert outcome(results["needy", "v1"], "install") == ("failed", ["pod-input-missing"])
    assert "OLM v1 refuses 1.0.0" in step(results["widened", "v1"], "upgrade")["summary"]
    suite = ElementTree.parse(junit).find("testsuite[@name='narrow with OLM v1']")
    assert suite.find("properties/property[@name='olm']").get("value") == "v1"


def test_v1_upgrades_through_a_version_that_v0_skips(tmp_path):
    write(tmp_path, "hop", "1.0.0")
    write(tmp_path, "hop", "1.1.0", replaces="1.0.0")
    write(tmp_path, "hop", "1.2.0", skips=["1.1.0"])
    package = load_package(tmp_path / "hop")
    first, _, last = package.releases
    assert route(package, first, last, "v0") is None
    assert route(package, first, last, "v1").releases == list(package.releases)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"olms": ["v2"]}, "`v0` or `v1`"),
        ({"olms": ["v1"], "install_modes": ["OwnNamespace"]}, "only in AllNamespaces"),
        ({"olms": ["v1"], "install_olm": True, "pods": "real"}, "are for OLM v0"),
        ({"push_to": "example.com/scratch"}, "needs --olm v1"),
    ],
)
def test_flags_that_do_not_fit_the_olm_are_refused(options, complaint):
    with pytest.raises(InputError, match=complaint):
        Options(**options)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_verdicts_on_the_corpus_are_upstreams():
    bundles = {row["bundle"]: row for row in oracle("v1-bundles")}
    upgrades = {
        (row["old"], row["new"]): row for row in oracle("v1-crds") if "corpus" in row["tags"]
    }
    for result in olmkit_json("test", SHARED / "corpus", "--olm", "v1", expect=1)["results"]:
        new, old = (f"{result['package']}/{result[key]}" for key in ("version", "from_version"))
        status, row = statuses(result), bundles.get(new)
        if row and not (row["accepted"] and not row["unappliable"]):
            assert status["install"] != "passed", new
        if (row := upgrades.get((old, new))) and status["upgrade"] != "skipped":
            is_refused = {"crd-upgrade-unsafe", "crd-removed"} & set(outcome(result, "upgrade")[1])
            assert bool(is_refused) == bool(not row["safe"] or row["deleted"]), new
