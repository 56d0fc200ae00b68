"""Doctor's work grows with the cluster, and not with its square."""

import cProfile
import pstats

import pytest

from olmkit.diagnosis.diagnose import diagnose
from olmkit.diagnosis.snapshot.dump import read_dump
from tests.diagnosis.scenes import Scene, crowded, disconnect, waiting


def one_namespace(folder, size):
    """`size` healthy operators, each with its catalog, beside one with each of several faults."""
    scene = Scene(folder)
    for index in range(size):
        scene.operator(f"healthy{index}")
    disconnect(scene.operator("down").catalog)
    scene.operator("behind").offer(stable=["2.0.0", "1.0.0"])
    scene.operator("planned").upgrading().stop_plan("refused")
    crashing = scene.operator("crashing")
    crashing.deployment["status"] = {}
    crashing.fail("InstallCheckFailed")
    waiting(crashing.pod, "CrashLoopBackOff")
    return scene


def calls(build, folder, size):
    path = build(folder, size).write()
    with cProfile.Profile() as profile:
        report = diagnose(read_dump(path))
    faults = [it for it in report.findings if it.severity != "info"]
    assert len(faults) == (7 * size if build is crowded else 3)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("build", [crowded, one_namespace])
def test_each_further_operator_costs_the_same(tmp_path, build):
    calls(build, tmp_path, 1)  # loads the modules
    small, medium, large = (calls(build, tmp_path, size) for size in (5, 15, 25))
    assert large - medium < 1.005 * (medium - small)
