"""The README and the docs agree with the product.

A page's `console` blocks run in order, in one shell, and must print what the page shows. An `sh`
block holds commands that cannot run here, and only their options are checked.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import click
import pytest

from olmkit import sandbox
from olmkit.cli.main import olmkit as root
from olmkit.sandbox.background import in_thread
from tests.support import ROOT, needs_program, olmkit

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
# What may differ between runs: times, Kubernetes' patch release, the suffix of a test's
# namespace, and how many objects the controllers had made when it was removed.
VARYING = re.compile(r"\b\d+\.\ds\b|\b1\.34\.\d+\b|(?<=-)[0-9a-f]{6}\b|\d+(?= objects removed)")


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)


def session(page):
    """Each command of the page's `console` blocks, with the output shown under it."""
    text = "".join(blocks(page, "console"))
    return re.findall(r"^\$ ((?:.*[\\|]\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)


def normalised(text):
    return "".join(" ".join(line.split()) + "\n" for line in VARYING.sub("N", text).splitlines())


def shows(shown, printed):
    """`...` stands for any text within a line or, on a line of its own, for any lines."""
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in normalised(shown).splitlines()
    )
    return bool(re.fullmatch(pattern, normalised(printed)))


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("lint  0.1s  ok\n", "lint 12.5s ok\n", True),
        ("a ... z\n", "a b c z\n", True),
        ("a\n...\nz\n", "a\nb\nc\nz\n", True),
        ("a ... z\n", "a b\nc z\n", False),
        ("a\n", "a\nb\n", False),
        ("2 bundles\n", "3 bundles\n", False),
        ("", "a\n", False),
    ],
)
def test_output_may_differ_only_where_the_page_allows(shown, printed, expected):
    assert shows(shown, printed) == expected


@pytest.fixture(scope="module")
def kubeconfig():
    """The pages share one sandbox, so a page must remove the operators that it installs."""
    with in_thread(sandbox.start()) as box:
        yield box.kubeconfig


@pytest.fixture
def shell(kubeconfig, tmp_path):
    """Runs commands in one bash, in a folder with the examples. Gives each one's result."""
    folder, results = tmp_path / "work", tmp_path / "results"
    shutil.copytree(ROOT / "examples", folder / "examples")
    results.mkdir()
    gitconfig = tmp_path / "gitconfig"
    gitconfig.write_text("[user]\nname = Reader\nemail = reader@example.com\n")
    own = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "KUBECONFIG": str(kubeconfig),
        "OLMKIT_STATE_DIR": str(tmp_path / "state"),
        "GIT_CONFIG_GLOBAL": str(gitconfig),
        "GITHUB_ACTIONS": "",
        "GITHUB_STEP_SUMMARY": "",
    }

    def run(commands):
        script = "set -o pipefail\n"
        for number, command in enumerate(commands):
            path = shlex.quote(str(results / str(number)))
            script += f"{{ {command}\n}} >{path}.out 2>{path}.err; echo $? >{path}.status\n"
        subprocess.run(["bash", "-c", script], cwd=folder, env=os.environ | own, check=True)
        return [
            [text_of(results / f"{number}.{part}") for part in ("status", "out", "err")]
            for number in range(len(commands))
        ]

    yield run
    if (tmp_path / "state/sandboxes/default").exists():
        olmkit("sandbox", "down", env=own)


def sessions():
    for page in PAGES:
        steps = session(page)
        # From where a page builds the example's image, it takes a while. .ci/real-pods does that.
        quick = list(takewhile(lambda step: "build_image.py" not in step[0], steps))
        if slow := steps[len(quick) :]:
            yield pytest.param(slow, id=f"{page.name}-real-pods", marks=pytest.mark.slow)
        if steps := quick:
            programs = {command.split()[0] for command, _ in steps} & {"git", "kubectl"}
            yield pytest.param(steps, id=page.name, marks=list(map(needs_program, programs)))


@pytest.mark.parametrize("steps", list(sessions()))
def test_console_blocks_print_what_the_page_shows(steps, shell):
    results = shell([command for command, _ in steps])
    for (command, shown), (status, out, err) in zip(steps, results, strict=True):
        transcript = f"$ {command}\n{err}{out}"
        fails = bool(re.search(r"^ *error ", shown, re.MULTILINE))
        assert int(status) == (1 if fails else 0), transcript
        # A report goes to stdout, and a refusal to stderr.
        assert shows(shown, err if fails and not out else out), transcript


def test_no_console_block_is_passed_over():
    with_blocks = [page for page in PAGES if "```console" in text_of(page)]
    assert {ROOT / "README.md", DOCS / "tutorial.md"} < set(with_blocks)
    for page in with_blocks:
        found = blocks(page, "console")
        assert len(found) == text_of(page).count("```console"), page
        assert all(block.startswith("$ ") for block in found), page


def parse(command, arguments, parent=None):
    """Parse as click would, but without looking at files or running anything."""
    context = click.Context(command, parent)
    _, rest, _ = command.make_parser(context).parse_args(list(arguments))
    if isinstance(command, click.Group) and rest:
        _, child, rest = command.resolve_command(context, rest)
        parse(child, rest, context)
    else:
        assert rest == []


def test_sh_blocks_use_only_options_that_exist():
    scripts = "".join(block for page in PAGES for block in blocks(page, "sh"))
    start = r"(?:^|\| |\$\()(?:[A-Z_]+=\S+ )*olmkit "
    lines = re.findall(start + r"((?:'.*?'|[^|>)\n])*)", scripts.replace("\\\n", " "), re.MULTILINE)
    assert len(lines) > 50
    for line in lines:
        parse(root, shlex.split(line, comments=True))


@pytest.mark.slow
def test_the_library_examples_run():
    examples = blocks(DOCS / "reference/python.md", "python")
    assert examples
    for code in examples:
        done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")


def test_the_pytest_example_passes(shell, tmp_path):
    [example] = blocks(DOCS / "guides/pytest.md", "python")
    (tmp_path / "work/test_example.py").write_text(example)
    [(status, out, _)] = shell(['pytest --olmkit-kubeconfig="$KUBECONFIG" test_example.py'])
    assert (int(status), "1 passed" in out) == (0, True), out


def test_the_command_reference_is_current():
    script = ROOT / "scripts/command_reference.py"
    generated = subprocess.check_output([sys.executable, script], encoding="utf-8")
    assert text_of(DOCS / "reference/commands.md") == generated, "run `make docs`"


def test_every_environment_variable_is_documented():
    source = "".join(map(text_of, (ROOT / "src").rglob("*.py")))
    read = set(re.findall(r'"(OLMKIT_[A-Z0-9_]+)"', source))
    listed = re.findall(r"^\| `(OLMKIT_\w+)`", text_of(DOCS / "reference/conventions.md"), re.M)
    assert read
    assert read == set(listed)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", text_of(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in links(page):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert set(others) <= {ROOT / target for target, _ in links(readme)}
