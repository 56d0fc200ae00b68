"""Each rendering of a report keeps a bundle's text as text."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from olmkit.cli.printers import ci
from olmkit.cli.printers.ci import junit
from olmkit.cli.printers.report import print_report
from olmkit.findings import Finding, ignoring
from olmkit.findings.remedy import Advice, Comment, command
from olmkit.testing.results import PackageResult, Report, StepResult
from olmkit.testing.steps.install import for_the_author

AWKWARD = "<b>100%</b> | \x1b[2J\n::error::x \uffff"
FINDING = Finding("crd-rejected", "error", AWKWARD, None, ["```"], "Fix it.", "/repo/a,b.yaml", 3)
STEPS = [
    StepResult("lint", "passed", "bundle", seconds=0.1),
    StepResult("install", "failed", findings=[FINDING], seconds=1),
    StepResult("upgrade", "skipped", "install failed"),
]
RESULT = PackageResult("widget", "1.0.0", "1.34.3", "simulated", STEPS)
REPORT = Report([RESULT], 1.25)


def test_the_terminal_shows_each_step_and_what_was_not_tested(capsys):
    print_report(REPORT)
    text = capsys.readouterr().out
    assert text.splitlines()[:4] == [
        "widget 1.0.0 on Kubernetes 1.34.3",
        "  ✓ lint        0.1s  bundle",
        "  ✗ install     1.0s",
        "      error crd-rejected /repo/a,b.yaml:3",
    ]
    assert "\x1b" not in text
    assert "1 failed in 1.2s\nPods were simulated" in text


def test_a_batch_ends_with_a_table(capsys):
    print_report(Report([RESULT, RESULT]))
    assert (
        "lint install upgrade\nwidget 1.0.0 on 1.34.3 ✓    ✗       -\n" in capsys.readouterr().out
    )


def test_junit_is_well_formed_and_counts_the_steps():
    root = ElementTree.fromstring(junit(REPORT))
    assert [root.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    failure = root.find("testsuite/testcase[@name='install']/failure")
    assert failure.get("type") == "crd-rejected"
    assert "<b>100%</b>" in failure.text


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ([{}], ["widget"]),
        ([{"version": "1.1.0", "kubernetes": "1.35.0"}], ["widget"]),
        ([{}, {"version": "2.0.0"}], ["widget 1.0.0", "widget 2.0.0"]),
        (
            [{}, {"kubernetes": "1.30.9"}],
            ["widget on Kubernetes 1.34", "widget on Kubernetes 1.30"],
        ),
    ],
)
def test_junit_names_hold_only_the_versions_that_tell_results_apart(changes, names):
    root = ElementTree.fromstring(junit(Report([replace(RESULT, **it) for it in changes])))
    assert [suite.get("name") for suite in root] == names
    classes = {case.get("classname") for case in root.iter("testcase")}
    assert [name.rpartition(".")[0] for name in classes] == ["olmkit"] * len(names)


def test_a_job_summary_that_cannot_be_opened_fails_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "runner" / "summary"))
    ci.publish(REPORT, err=False)
    assert "summary was not written" in capsys.readouterr().err


def test_every_report_shows_an_ignored_finding_and_which_variant_it_is_of(capsys):
    (accepted,) = ignoring([FINDING], ["crd-rejected"])
    steps = [StepResult(name, "skipped", findings=[accepted]) for name in ("diff", "upgrade")]
    report = Report([replace(RESULT, steps=steps, variant="in OwnNamespace")])
    print_report(report)
    text = capsys.readouterr().out
    assert text.startswith("widget 1.0.0 in OwnNamespace on Kubernetes")
    assert text.count("(ignored)") == 1
    assert "1 passed, 1 finding ignored in 0.0s\nNothing was installed." in text
    suite = ElementTree.fromstring(junit(report)).find("testsuite")
    assert "in OwnNamespace" in suite.get("name")
    assert "(ignored)" in suite.find("testcase/system-out").text
    assert "title=crd-rejected (ignored)::" in ci.annotation(accepted, Path("/repo"))
    assert "**ignored** `crd-rejected`" in ci.summary(report)


def test_an_annotation_is_one_line_that_points_into_the_repository():
    line = ci.annotation(FINDING, Path("/repo"))
    assert line.startswith("::error file=a%2Cb.yaml,line=3,title=crd-rejected::<b>100%25</b>")
    assert "\n" not in line
    assert "file=" not in ci.annotation(FINDING, Path("/elsewhere"))


def test_the_job_summary_is_appended_and_holds_no_markup_of_the_bundle(tmp_path, monkeypatch):
    file = tmp_path / "summary.md"
    file.write_text("earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(file))
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    ci.publish(REPORT, err=False)
    assert file.read_text().startswith("earlier\n## olmkit test failed")
    assert r"\<b\>100%\</b\> \|" in file.read_text()


@pytest.mark.slow
def test_the_job_summary_stays_under_githubs_limit():
    assert 800_000 < len(ci.summary(Report([RESULT] * 6000)).encode()) < 1 << 20


DELETE = command("kubectl", "-n", "test-1", "delete", "x")


@pytest.mark.parametrize(
    ("steps", "namespace", "expected"),
    [
        ([Advice("Fix the CRD."), Comment("Then retry:"), DELETE], "test-1", "Fix the CRD."),
        ([Comment("Retry:"), DELETE], "test-2", "# Retry:\nkubectl -n test-1 delete x"),
        ([Comment("Retry:"), DELETE], None, "# Retry:\nkubectl -n test-1 delete x"),
    ],
)
def test_commands_for_a_namespace_that_is_about_to_go_are_dropped(steps, namespace, expected):
    finding = Finding("crd-rejected", "error", "", fix=steps)
    assert for_the_author(finding, namespace, ()).remedy == expected
