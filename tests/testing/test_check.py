"""`--check`: the user's own tests, after the install and after the upgrade."""

import sys
from pathlib import Path

import pytest

import olmkit
from tests.builders import write_package
from tests.support import EXAMPLE
from tests.testing.reading import finding, outcome, result_of

SCRIPT = """
grep -q "namespace: $NAMESPACE" "$KUBECONFIG" || exit 9
echo "$OLMKIT_AFTER $MINE" >>seen
setsid sleep 600 & echo $! >>pids
sleep 600 & echo $! >>pids
test "$OLMKIT_AFTER" = install && exit
grep -o "token: .*" "$KUBECONFIG" | cut -c8-; echo "$MY_TOKEN"; echo "1 test failed"; exit 3
"""


def is_running(pid):
    stat = Path("/proc", pid, "stat")
    return stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_check_runs_twice_leaves_no_process_and_is_quoted_without_credentials(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0", "1.1.0")
    env = {"MINE": "inherited", "MY_TOKEN": "open-sesame"}
    result = result_of(package, "--check", SCRIPT, expect=1, cwd=tmp_path, env=env)
    assert (tmp_path / "seen").read_text() == "install inherited\nupgrade inherited\n"
    assert outcome(result, "check") == ("passed", [])
    assert outcome(result, "upgrade") == ("failed", ["check-failed"])
    assert outcome(result, "uninstall") == ("passed", [])
    failure = finding(result, "upgrade", "check-failed")
    assert failure["message"] == "the check after the upgrade exited with status 3"
    assert failure["evidence"] == ["[redacted]", "[redacted]", "1 test failed"]
    assert list(map(is_running, (tmp_path / "pids").read_text().split())) == [False] * 4


@pytest.mark.slow
def test_a_check_is_stopped_at_its_time_limit_on_a_named_cluster_too(cluster, tmp_path):
    package = write_package(tmp_path / "dawdler", "1.0.0", group="check.test")
    report = olmkit.test(package, check="sleep 600", check_timeout=1, kubeconfig=cluster.kubeconfig)
    (failure,) = report.results[0].step("check").findings
    assert failure.message == "the check after the install was stopped after 1s"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"pods": "real", "run": "true"}, "--run takes the place"),
        ({"pods": "real", "context": "kind"}, "--pods needs a sandbox"),
        ({"pods": "rael"}, "not 'rael'"),
        ({"images": {"app": "."}}, "--image needs --pods real"),
        ({"egress": True}, "--egress needs --pods real"),
        ({"install_olm": True}, "needs real pods"),
        ({"pods": "real", "install_olm": True, "skip": ["olm"]}, "would have no OLM"),
        ({"pods": "real", "images": {"app": "/absent"}}, "no such file"),
        ({"check": " "}, "needs a command"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, complaint):
    with pytest.raises(olmkit.InputError, match=complaint):
        olmkit.test(EXAMPLE, **options)
