"""Text from a bundle or a cluster never starts a line, and never becomes a command to a CI."""

import json
import re
import shutil

import pytest

from olmkit import events
from olmkit.cli.printers import ci, progress
from olmkit.cli.printers.output import Output, echo, style
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Comment, Snippet, command
from olmkit.findings.text import finding_lines, render_findings
from olmkit.objects import Ref
from tests.support import EXAMPLE, olmkit

BREAKS = ["\n", "\r\n", "\r", "\x0b", "\x85", "\u2028", "\u2029"]
COMMANDS = ["::error::INJ", " \t\u00a0::stop-commands::INJ", "x ##[error]INJ", "##vso[task.x]INJ"]


def ci_commands(text):
    """The lines that a runner would obey. It strips indentation, and finds `##[` anywhere."""
    return [line for line in text.splitlines() if re.search(r"^\s*::|##(vso)?\[", line)]


def finding_with(text):
    steps = [text, Comment(text), command("kubectl", text)]
    return Finding("x", "error", text, Ref.to("Pod", text), [text], steps, text, 1, [text])


@pytest.mark.parametrize("line_break", BREAKS)
def test_a_name_starts_no_line(line_break, capsys):
    name = f"a{line_break}INJ"
    echo(name, style(name, "bold"))
    with progress.showing_progress(), events.task(name) as task:
        task.waiting(name)
    for error in (InputError("bad", file=name), OlmkitError(name)):
        Output().print_failure(error, verbose=False)
    printed = "\n".join([*capsys.readouterr(), render_findings([finding_with(name)])])
    assert [line for line in printed.splitlines() if line.lstrip().startswith("INJ")] == []
    assert printed.startswith(name.encode("unicode_escape").decode())


@pytest.mark.parametrize("text", COMMANDS)
def test_no_text_becomes_a_ci_command(text, capsys):
    echo("  ", style(text, "bold"))
    Output().print_failure(OlmkitError(f"a\n{text}"), verbose=True)
    finding = finding_with(text)
    snippet = Finding("x", "error", f"{'w' * 27} {text}", fix=["Add:", Snippet(f"a: |\n  {text}")])
    lines = [*capsys.readouterr(), *finding_lines(finding), *finding_lines(snippet, width=30)]
    assert ci_commands("\n".join(lines)) == []

    Output().print_json(finding)
    document = capsys.readouterr().out
    assert (ci_commands(document), json.loads(document)["message"]) == ([], text)


def test_an_annotation_shows_a_newline_in_a_name_escaped(tmp_path):
    annotation = ci.annotation(finding_with("a\nINJ"), tmp_path)
    assert "\n" not in annotation
    assert "%0AINJ" not in annotation


@pytest.mark.parametrize(
    ("arguments", "status"),
    [("bundle validate", 1), ("catalog graph", 0), ("test --skip cluster", 1)],
)
def test_a_bundle_cannot_write_workflow_commands_into_the_log(tmp_path, arguments, status):
    package = shutil.copytree(EXAMPLE, tmp_path / "p\n::error::INJ")
    (csv,) = package.glob("0.2.0/manifests/*version.yaml")
    csv.write_text(csv.read_text().replace("name: greeter.v0.2.0", r'name: "x\n::error::INJ"'))
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": ""}
    done = olmkit(*arguments.split(), package, expect=status, env=env)
    log = done.stdout + done.stderr
    assert r"x\n::error::INJ" in log
    assert [line for line in ci_commands(log) if not re.match(r"::\w+ .*title=", line)] == []
