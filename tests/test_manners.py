"""What every command has in common."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import click
import pytest

from olmkit.cli import output
from olmkit.cli.main import olmkit as root
from olmkit.findings import Finding
from tests.support import EXAMPLE, command, olmkit, olmkit_json

NETWORK_STACK = ("aiohttp", "grpclib", "rattler", "ssl")


def commands(group=root, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        child = group.get_command(context, name)
        yield (*path, name), child
        if isinstance(child, click.Group):
            yield from commands(child, (*path, name))


def imported(*python_arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *map(str, python_arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def on_a_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | env
    subprocess.run(command(*arguments), stdout=theirs, stderr=theirs, env=environment, check=False)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as screen:
        return screen.read(1 << 16).decode()


def test_every_command_has_help_with_examples():
    for path, each in commands():
        assert each.help, path
        assert f"olmkit {' '.join(path)}" in (each.epilog or ""), path
        options = [p for p in each.params if isinstance(p, click.Option) and not p.hidden]
        assert [option.name for option in options if not option.help] == [], path


def test_help_and_local_lint_import_no_network_stack():
    load_all = (
        "from olmkit.cli.main import olmkit as o\n"
        "[o.get_command(None, name) for name in o.list_commands(None)]"
    )
    assert "aiohttp" in imported("-c", "import olmkit.http")
    assert imported("-c", load_all).isdisjoint(NETWORK_STACK)
    assert imported("-m", "olmkit", "bundle", "validate", EXAMPLE).isdisjoint(NETWORK_STACK)


def test_colour_is_for_terminals_that_want_it():
    assert "\x1b[" in on_a_terminal("cache", "list")
    assert "\x1b[" not in on_a_terminal("cache", "list", NO_COLOR="1")
    assert "\x1b[" not in olmkit("cache", "list").stdout


@pytest.mark.parametrize("arguments", [("--help",), ("explain",), ("catalog", "render", EXAMPLE)])
def test_a_closed_pipe_is_no_error_to_report(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command(*arguments), stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert done.stderr == b""


def test_a_finding_cannot_drive_the_terminal_and_fits_a_narrow_one():
    finding = Finding("x", "error", "\x1b]0;title\x07 " + "word " * 20, remedy="run " * 20)
    *prose, remedy = map(click.unstyle, output.finding_lines(finding, 40))
    assert prose[1].startswith(r"  \x1b]0;title\x07")
    assert max(map(len, prose)) <= 40
    assert remedy.endswith(finding.remedy)


def test_a_traceback_needs_verbose(tmp_path):
    arguments = ("catalog", "validate", tmp_path / "absent")
    assert "no such file" in olmkit(*arguments, expect=2).stderr
    assert "no such file" in olmkit_json(*arguments, expect=2)["error"]
    verbose = subprocess.run(command(*arguments, "--verbose"), capture_output=True, check=False)
    assert b"Traceback" in verbose.stderr


def test_completion_completes_a_subcommand():
    script = olmkit("completion", "bash").stdout
    script += (
        '\nCOMP_WORDS=(olmkit olm un); COMP_CWORD=2; _olmkit_completion olmkit; echo "$COMPREPLY"'
    )
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True) == "uninstall\n"


def test_it_is_a_kubectl_plugin():
    plugin = Path(sys.executable).with_name("kubectl-olmkit")
    assert subprocess.check_output([plugin, "--help"], text=True).startswith(
        "Usage: kubectl olmkit"
    )


def test_clearing_the_cache_spares_what_is_not_ours(tmp_path):
    for name in ("blobs/a", "images/b", "mine/c"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(b"123")
    env = {"OLMKIT_CACHE_DIR": tmp_path}
    assert olmkit_json("cache", "clear", "blobs", env=env) == {"freedBytes": 3}
    assert olmkit_json("cache", "list", env=env)["bytes"]["images"] == 3
    olmkit("cache", "clear", env=env)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
