"""Recordings of upstream OLM."""

import json
import subprocess

import pytest

from olmkit.diagnosis.diagnose import diagnose
from olmkit.diagnosis.snapshot.dump import read_dump, write_dump
from olmkit.findings.remedy import Advice, Comment
from tests.support import SHARED, needs_program, needs_shared

pytestmark = needs_shared
each_incident = pytest.mark.parametrize(
    "case", sorted(SHARED.glob("incidents/*")), ids=lambda path: path.name
)


def labelled(case):
    return [
        (item["id"], item["object"])
        for item in json.loads((case / "case.json").read_text())["causes"]
    ]


def found(path):
    return [(f.id, f.object) for f in diagnose(read_dump(path)).findings if f.severity != "info"]


@each_incident
def test_the_errors_and_warnings_are_exactly_the_causes(case):
    assert found(case / "cluster") == labelled(case)


@each_incident
def test_logs_and_events_are_not_needed(case, tmp_path):
    items = json.loads((case / "cluster/objects.json").read_text())["items"]
    (tmp_path / "all.json").write_text(json.dumps([obj for obj in items if obj["kind"] != "Event"]))
    assert found(tmp_path / "all.json") == labelled(case)


@each_incident
def test_subscriptions_and_csvs_alone_name_no_wrong_cause(case, tmp_path):
    items = json.loads((case / "cluster/objects.json").read_text())["items"]
    kept = [obj for obj in items if obj["kind"] in ("Subscription", "ClusterServiceVersion")]
    # A cause that shows only in a pod can be named no closer than by the pod's owner.
    vaguer = {
        "registry-access": "catalog-pod-not-serving",
        "pod-security-rejected": "catalog-pod-not-serving",
        "bundle-too-large": "bundle-unpack-failed",
    }
    allowed = {name for id_, _ in labelled(case) for name in (id_, vaguer.get(id_))}
    allowed |= {"cluster-unreadable"} if labelled(case) else set()
    (tmp_path / "all.json").write_text(json.dumps([*kept, items[0]]))
    assert {id_ for id_, _ in found(tmp_path / "all.json")} <= allowed


@each_incident
def test_openshifts_namespaces_give_the_same_causes(case, tmp_path):
    def renamed(text):
        for before, after in (('"olm"', '"{}"'), ("/olm/", "/{}/"), (" olm/", " {}/")):
            text = text.replace(before, after.format("openshift-operator-lifecycle-manager"))
        return text

    (tmp_path / "all.json").write_text(renamed((case / "cluster/objects.json").read_text()))
    assert found(tmp_path) == [(id_, renamed(obj)) for id_, obj in labelled(case)]


@each_incident
def test_a_dump_of_a_dump_gives_the_same_report(case, tmp_path):
    snapshot = read_dump(case / "cluster")
    write_dump(snapshot, tmp_path, logs=True)
    assert diagnose(read_dump(tmp_path)) == diagnose(snapshot)


@needs_program("bash")
def test_every_remedy_is_valid_shell():
    reports = (diagnose(read_dump(path)) for path in SHARED.glob("incidents/*/cluster"))
    remedies = [finding.remedy for report in reports for finding in report.findings]
    assert all(remedies)
    assert subprocess.run(["bash", "-n"], input="\n".join(remedies), text=True).returncode == 0
    programs = {line.split()[0] for remedy in remedies for line in remedy.splitlines()}
    assert programs <= {"#", "kubectl", "olmkit"}


@each_incident
def test_comments_are_whole_sentences_and_advice_needs_no_command(case):
    for finding in diagnose(read_dump(case / "cluster")).findings:
        for step in (step for step in finding.fix if isinstance(step, Comment)):
            assert step.text.endswith("." if isinstance(step, Advice) else (".", ":"))
