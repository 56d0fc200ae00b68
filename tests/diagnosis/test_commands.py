"""`olmkit doctor` on files, and `olmkit explain`."""

import re

import pytest

from olmkit.findings.explanations import explanations
from tests.diagnosis.scenes import waiting
from tests.support import ROOT, SHARED, needs_shared, olmkit, olmkit_json


def test_the_tree_marks_the_broken_link_and_a_hostile_message_stays_text(scene, widget):
    waiting(widget.installing().pod, "CreateContainerConfigError", 'secret "$(x)\x1b[2J" not found')
    shown = olmkit("doctor", "--from", scene.write(), expect=1).stdout
    assert re.search(
        r"Deployment widget-operator .* <-- operator-pod-unready\n.* Pod widget", shown
    )
    assert "generic $'$(x)\\x1b[2J' " in shown
    assert "\x1b" not in shown


def test_a_warning_alone_exits_with_zero(scene, widget):
    scene.remove(widget.subscription, widget.csv)
    report = olmkit_json("doctor", "--from", "-", input=scene.write().read_text())
    assert report["healthy"]
    assert [finding["id"] for finding in report["findings"]] == ["uninstall-leftovers"]


def test_strict_fails_on_a_warning_and_ignore_accepts_an_error(scene, widget):
    scene.remove(widget.subscription, widget.csv)
    assert not olmkit_json("doctor", "--from", scene.write(), "--strict", expect=1)["healthy"]
    waiting(scene.operator("gadget").installing().pod, "CrashLoopBackOff")
    ignore = "--ignore", "operator-pod-unready", "--ignore", "uninstall-leftovers"
    shown = olmkit("doctor", "--from", scene.write(), "--strict", *ignore).stdout
    assert shown.count("(ignored)") == 2
    assert shown.endswith("1 operator: 2 ignored\n")


def test_a_misspelt_name_is_never_called_healthy(scene, widget):
    shown = olmkit("doctor", "wdget", "--from", scene.write(), expect=1).stdout
    assert "Did you mean widget?" in shown
    assert shown.endswith("health unknown\n")


@pytest.mark.parametrize("name", ["absent", "."])
def test_a_path_without_objects_is_bad_input(tmp_path, name):
    assert str(tmp_path) in olmkit("doctor", "--from", tmp_path / name, expect=2).stderr


def test_explain_describes_an_id_and_suggests_one_for_a_typo():
    assert "skipRange" in olmkit("explain", "no-upgrade-edge").stdout
    assert "no-upgrade-edge" in olmkit("explain", "no-upgrade-egde", expect=2).stderr


def test_the_page_of_ids_is_current():
    page = (ROOT / "docs/reference/findings.md").read_text(encoding="utf-8")
    assert olmkit("explain", "-o", "markdown").stdout == page, (
        "olmkit explain -o markdown > docs/reference/findings.md"
    )


@needs_shared
def test_every_known_cause_is_explained():
    table = (SHARED / "reference/failure-causes.md").read_text().splitlines()
    known = {
        id_
        for row in table
        if row.startswith("| `")
        for id_ in re.findall("`(.+?)`", row.split("|")[1])
    }
    assert known
    assert known <= explanations().keys()


def test_every_explained_id_is_in_the_source():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    assert [id_ for id_ in explanations() if f'"{id_}"' not in source] == []
