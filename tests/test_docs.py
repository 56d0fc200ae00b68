"""The README and the docs, held to the product: commands parse, offline ones run, links lead on."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from olmkit.cli.main import olmkit as root
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OFFLINE = re.compile(
    r"cd |olmkit (init|resolve|explain|cache|bundle (?!push)|catalog (?!push|serve))"
)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(block):
    return [
        part.strip() for part in re.split(r"\n|\| ", block.replace("\\\n", " ")) if part.strip()
    ]


def parse(command, arguments, parent=None):
    """As click would, but without looking at files or running anything."""
    context = click.Context(command, parent)
    _, rest, _ = command.make_parser(context).parse_args(list(arguments))
    if isinstance(command, click.Group) and rest:
        _, child, rest = command.resolve_command(context, rest)
        parse(child, rest, context)
    else:
        assert rest == []


@each_page
def test_every_command_has_only_flags_that_exist(page):
    for block in blocks(page, "sh"):
        for line in commands(block):
            if line.startswith("olmkit "):
                parse(
                    root, shlex.split(line.removesuffix("|").partition(" >")[0], comments=True)[1:]
                )


def offline_scripts():
    for page in PAGES:
        offline = [b for b in blocks(page, "sh") if all(map(OFFLINE.match, commands(b)))]
        if offline:
            yield pytest.param("".join(offline), id=page.name)


@pytest.mark.parametrize("script", list(offline_scripts()))
def test_offline_commands_run_as_written(script, tmp_path):
    for folder in ("docs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "OLMKIT_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        ["bash", "-exo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "code", blocks(ROOT / "docs/reference/python.md", "python"), ids=["offline", "sandbox"]
)
def test_the_library_examples_run(code):
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@each_page
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
