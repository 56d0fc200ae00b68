"""A sandbox's server that is killed, as when memory runs out, is named in the report."""

import pytest

from tests.builders import write_bundle
from tests.support import needs_program
from tests.testing.reading import finding, result_of


@needs_program("pgrep")
@pytest.mark.parametrize("flags", [(), pytest.param(["--keep"], marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_server_that_dies_fails_the_step_with_its_name(tmp_path, flags):
    state = tmp_path / "state"
    # The API server of this test's sandbox is the one whose working folder is under `state`.
    kill = f"""
        for pid in $(pgrep -x kube-apiserver); do
            case $(readlink /proc/$pid/cwd) in {state}/*) kill -9 $pid ;; esac
        done
        sleep 60
    """
    bundle = write_bundle(tmp_path / "bundle")
    result = result_of(bundle, "--run", kill, *flags, env={"OLMKIT_STATE_DIR": state}, expect=1)
    assert "kube-apiserver was killed" in finding(result, "run", "sandbox-died")["message"]
    assert not list(state.glob("sandboxes/*/"))
