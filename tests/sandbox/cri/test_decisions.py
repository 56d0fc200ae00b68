"""What the runtime decides before crun runs: the command, the user, the rights and the log."""

import signal
from stat import S_IFDIR, S_IFREG

import pytest

from olmkit.errors import OlmkitError
from olmkit.sandbox.cri import permissions, setuid, spec, users
from olmkit.sandbox.cri.api import MESSAGES
from olmkit.sandbox.cri.logs import Log
from olmkit.sandbox.images.unpacked import Unpacked

Config, Security = MESSAGES["ContainerConfig"], MESSAGES["LinuxContainerSecurityContext"]
APP = users.User(1000, 1000, frozenset({1000, 50}), "/home/app")


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ({}, ["entry", "cmd"]),
        ({"args": ["arg"]}, ["entry", "arg"]),
        ({"command": ["own"]}, ["own"]),
        ({"command": ["own"], "args": ["arg"]}, ["own", "arg"]),
    ],
)
def test_the_container_overrides_the_command_of_its_image(container, expected):
    image = {"Entrypoint": ["entry"], "Cmd": ["cmd"]}
    assert spec.process(Config(**container), image, APP, "pod")["args"] == expected


def test_a_container_needs_a_command():
    with pytest.raises(OlmkitError, match="no command specified"):
        spec.process(Config(), {"Entrypoint": [""], "Cmd": None}, APP, "pod")


def test_the_container_overrides_the_environment_of_its_image():
    config = Config(command=["x"], envs=[{"key": "A", "value": "é=2".encode()}])
    env = spec.process(config, {"Env": ["A=1", "PATH=/opt"]}, APP, "pod")["env"]
    assert env == ["PATH=/opt", "HOSTNAME=pod", "HOME=/home/app", "A=é=2"]


@pytest.mark.parametrize(
    ("add", "drop", "has", "lacks"),
    [
        ([], [], "CHOWN", "NET_ADMIN"),
        (["NET_BIND_SERVICE"], ["ALL"], "NET_BIND_SERVICE", "CHOWN"),
        (["net_admin"], ["chown"], "NET_ADMIN", "CHOWN"),
        (["ALL"], ["KILL"], "SYS_PTRACE", "KILL"),
        (["ALL", "SYS_ADMIN"], [], "NET_ADMIN", "SYS_ADMIN"),
    ],
)
def test_capabilities(add, drop, has, lacks):
    security = Security(capabilities={"add_capabilities": add, "drop_capabilities": drop})
    assert spec.capabilities(security) & {has, lacks} == {has}


@pytest.mark.parametrize(
    ("name", "number"),
    [("", signal.SIGTERM), ("SIGQUIT", 3), ("int", 2), ("9", 9), ("SIGRTMIN+3", 37)],
)
def test_the_stop_signal_comes_from_the_image(name, number):
    assert spec.stop_signal({"StopSignal": name}) == number


@pytest.fixture
def image(tmp_path):
    """Its /etc is an absolute link, which must not lead to this machine's."""
    (folder := tmp_path / "root/accounts").mkdir(parents=True)
    (tmp_path / "root/etc").symlink_to("/accounts")
    (folder / "passwd").write_text("# note\nroot:x:0:0::/root:/bin/sh\napp:x:1000:100::/app:\n")
    (folder / "group").write_text("root:x:0:\nusers:x:100:\nstaff:x:50:other,app\n")
    return lambda user: Unpacked("", "", "", 0, {"User": user}, str(tmp_path))


@pytest.mark.parametrize(
    ("image_user", "security", "expected"),
    [
        ("", {}, (0, 0, {0}, "/root")),
        ("app", {}, (1000, 100, {100, 50}, "/app")),
        ("app:staff", {}, (1000, 50, {50}, "/app")),
        ("app", {"run_as_user": {"value": 0}}, (0, 0, {0}, "/root")),
        ("", {"run_as_user": {"value": 1000660000}}, (1000660000, 0, {0}, "/")),
        ("", {"run_as_username": "app", "run_as_group": {"value": 7}}, (1000, 7, {7, 50}, "/app")),
        (
            "1000",
            {"supplemental_groups": [9], "supplemental_groups_policy": 1},
            (1000, 100, {100, 9}, "/app"),
        ),
    ],
)
def test_the_user_is_found_in_the_images_accounts(image, image_user, security, expected):
    assert users.find(Security(**security), image(image_user)) == users.User(*expected)


def test_a_user_that_the_image_lacks_is_named(image):
    with pytest.raises(OlmkitError, match="no user 'nobody' in its /etc/passwd"):
        users.find(Security(), image("nobody"))


def test_a_change_of_user_is_final_once_the_real_uid_changes():
    keep, root = 2**32 - 1, setuid.Ids(0, 0)
    borrowed = root.after("setresuid", [keep, 7, keep])
    assert (borrowed, borrowed.after("setreuid", [keep, 0])) == (setuid.Ids(7, 0), root)
    final = root.after("setgid", [8]).after("setuid", [7])
    assert final == final.after("setuid", [7]) == setuid.Ids(7, 8, is_final=True)
    assert final == root.after("setresuid", [7, 7, 7]).after("setresgid", [8, 8, 8])
    for call in "setuid", "setgid":
        with pytest.raises(PermissionError):
            final.after(call, [0])


def test_a_user_gets_the_access_that_a_real_node_gives():
    folder, file = (0, 0, S_IFDIR | 0o755), (0, 0, S_IFREG | 0o644)
    owners = {
        **dict.fromkeys(["", "data", "etc", "usr", "usr/lib"], folder),
        **dict.fromkeys(["etc/motd", "usr/lib/a", "home/notes"], file),
        "etc/passwd": (0, 50, S_IFREG | 0o664),
        "usr/key": (0, 0, S_IFREG | 0o600),
        "home": (1000, 0, S_IFDIR | 0o700),
        "tmp": (0, 0, S_IFDIR | 0o1777),
    }
    plan = permissions.plan(owners, APP)
    assert plan.read_only == ["etc/motd", "usr"]
    folders = dict.fromkeys(["", "data", "etc"], 0o555)
    assert plan.modes == {**folders, "home/notes": 0o444, "usr/key": 0o200}


def test_the_log_has_whole_lines_and_marks_the_parts_of_long_ones(tmp_path):
    log, long = Log(tmp_path / "0.log"), b"x" * 20_000
    for stream, data in ("stdout", b"a\nb"), ("stderr", long), ("stdout", b"c\n\nend"):
        log.write(stream, data)
    (tmp_path / "0.log").rename(tmp_path / "0.log.old")
    log.reopen()
    log.write("stdout", b"")
    log.close()

    def entries(name):
        return [it.split(b" ", 1)[1] for it in (tmp_path / name).read_bytes().splitlines()]

    assert entries("0.log.old") == [
        b"stdout F a",
        b"stderr P " + long,
        b"stdout F bc",
        b"stdout F ",
    ]
    assert entries("0.log") == [b"stdout F end"]
