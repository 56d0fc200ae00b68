"""What every command has in common."""

import os
import pty
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import click
import pytest

from olmkit.cli.main import olmkit as root
from olmkit.cli.main import refuse_repeats
from olmkit.cli.options import without_go_spellings
from olmkit.findings import Finding
from olmkit.findings.text import finding_lines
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


def test_every_command_has_help_in_whole_sentences_with_examples():
    for path, each in commands():
        assert each.help.rstrip().endswith("."), path
        assert f"olmkit {' '.join(path)}" in (each.epilog or ""), path
        for option in (it for it in each.params if isinstance(it, click.Option)):
            assert re.fullmatch(r"[A-Z]\S*( \S+){2,}\.", option.help or ""), (path, option.name)


@pytest.mark.parametrize("columns", ["80", "200"])
def test_help_fits_80_columns_and_cuts_no_summary(monkeypatch, capsys, columns):
    monkeypatch.setenv("COLUMNS", columns)
    for path in [(), *(path for path, _ in commands())]:
        root.main([*path, "--help"], "olmkit", standalone_mode=False)
        usage, *lines = capsys.readouterr().out.splitlines()
        assert [line for line in (usage, *lines) if len(line) > 80] == []
        assert [line for line in lines if line.endswith("...")] == []


@pytest.mark.parametrize("path", [("olm", "install"), ("test",), ("catalog", "render")])
def test_image_mirror_is_read_alike_by_every_command(path):
    option = next(it for it in dict(commands())[path].params if it.name == "mirrors")
    assert option.callback(None, option, ["quay.io/=m.local/q/"]) == {"quay.io": "m.local/q"}
    for wrong in ("quay.io", "quay.io=", "=m.local", "quay.io=https://m.local", "a b=c"):
        with pytest.raises(click.BadParameter, match="FROM=TO"):
            option.callback(None, option, [wrong])


def test_help_and_local_lint_import_no_network_stack():
    load_all = (
        "from olmkit.cli.main import olmkit as o\n"
        "[o.get_command(None, name) for name in o.list_commands(None)]"
    )
    assert "aiohttp" in imported("-c", "import olmkit.http")
    assert imported("-c", load_all).isdisjoint(NETWORK_STACK)
    assert imported("-m", "olmkit", "bundle", "validate", EXAMPLE).isdisjoint(NETWORK_STACK)
    offline_doctor = "import olmkit.diagnosis.diagnose, olmkit.diagnosis.snapshot.dump"
    assert imported("-c", offline_doctor).isdisjoint(NETWORK_STACK)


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
    finding = Finding("x", "error", "\x1b]0;title\x07 " + "word " * 20, fix="run " * 20)
    *prose, remedy = finding_lines(finding, width=40)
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
    ours = [
        f"blobs/sha256/{'a' * 64}",
        f"images/{'b' * 32}/manifests/csv.yaml",
        "releases/v0.46.0/olm.yaml",
        "binaries/etcd-3.4.16/etcd",
        "seeds/kubernetes-1.34.3.v1.json",
    ]
    theirs = ["blobs/a", "images/logo.svg", "releases/v0.46.0/notes.txt", "binaries/x/y", "mine/c"]
    for name in (*ours, *theirs):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"123")
    env = {"OLMKIT_CACHE_DIR": tmp_path}
    assert olmkit_json("cache", "clear", "blobs", env=env) == {"freedBytes": 3}
    assert olmkit_json("cache", "list", env=env)["bytes"]["images"] == 3
    olmkit("cache", "clear", env=env)
    left = (path for path in tmp_path.rglob("*") if path.is_file())
    assert {path.relative_to(tmp_path).as_posix() for path in left} == set(theirs)
    assert not (tmp_path / "seeds").exists()


def test_no_option_of_any_command_drops_a_second_value():
    for path, each in commands():
        for option in each.params:
            if not isinstance(option, click.Option) or option.is_flag or not option.expose_value:
                continue
            flag = option.opts[0]
            check = partial(refuse_repeats, root.get_command(None, path[0]), parent=None)
            check([*path[1:], flag, "a", flag, "a"])
            if option.multiple:
                check([*path[1:], flag, "a", flag, "b"])
                continue
            with pytest.raises(click.UsageError, match="more than once"):
                check([*path[1:], flag, "a", option.opts[-1], "b"])


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["-o", "json", "--output=text"], "--output is given more than once"),
        (["--image-mirror", "a=b", "--image-mirror", "a=c"], "a is given two different values"),
    ],
)
def test_a_repeated_flag_is_a_usage_error(flags, complaint):
    assert complaint in olmkit("bundle", "validate", EXAMPLE, *flags, expect=2).stderr


def test_every_flag_takes_a_value_as_in_go():
    checked = 0
    for _, each in commands():
        flags = (it for it in each.params if getattr(it, "is_flag", False) and it.expose_value)
        for flag in flags:
            name = max(flag.opts, key=len)
            for words, expected in [
                ([f"{name}=true"], True),
                ([f"{name}=0"], False),
                ([name, f"{name}=False"], False),
                *(([f"{it}=false"], True) for it in flag.secondary_opts),
            ]:
                context = each.make_context("command", words, resilient_parsing=True)
                assert context.params[flag.name] is expected, (each.name, words)
                checked += 1
    assert checked > 100


@pytest.mark.parametrize(
    "words", [["--run", "--strict=false"], ["--", "--strict=false"], ["--run=--strict=false"]]
)
def test_a_value_that_looks_like_a_flag_is_left_alone(words):
    context = click.Context(root.get_command(None, "test"))
    assert without_go_spellings(context, words) == words
