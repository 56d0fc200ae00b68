"""Doctor's work grows with the cluster, and not with its square."""

import cProfile
import pstats

from olmkit.diagnosis.diagnose import diagnose
from olmkit.diagnosis.snapshot.dump import read_dump
from tests.diagnosis.scenes import crowded


def calls(folder, size):
    path = crowded(folder, size).write()
    with cProfile.Profile() as profile:
        report = diagnose(read_dump(path))
    assert len([it for it in report.findings if it.severity != "info"]) == 7 * size
    return pstats.Stats(profile).total_calls


def test_each_further_operator_costs_the_same(tmp_path):
    calls(tmp_path, 1)  # loads the modules
    small, medium, large = (calls(tmp_path, size) for size in (5, 15, 25))
    assert large - medium < 1.005 * (medium - small)
