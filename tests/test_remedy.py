import subprocess

import pytest

from olmkit.findings.remedy import Comment, UserFlags, command, disabled, render

NAMES = [
    "a",
    "a b",
    "it's",
    "x\n::error::INJ",
    "a\\b\r'\x1b[2J",
    "$(id)",
    "##[a]",
    "é\u2028",
]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_reaches_a_pasted_command_unchanged_and_starts_no_line(name):
    script = render([Comment(f"About {name}:"), command("printf", "%s", name)])
    assert len(script.splitlines()) == 2
    done = subprocess.run(["bash", "-c", script], capture_output=True, env={"LC_ALL": "C.UTF-8"})
    assert done.stdout.decode() == name


def test_the_users_flags_reach_every_command():
    names = command("kubectl", "get", "pods")
    steps = [command("kubectl", "delete", names), disabled(names), "Or wait."]
    assert render(steps, UserFlags(context="prod")).splitlines() == [
        "kubectl --context=prod delete $(kubectl --context=prod get pods)",
        "# kubectl --context=prod get pods",
        "Or wait.",
    ]
