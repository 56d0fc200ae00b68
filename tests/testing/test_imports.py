"""Under pytest on Python 3.11, imports in two threads at once can raise a SystemError."""

import subprocess
import sys

from tests.builders import write_bundle

PROGRAM = """
import sys, threading, olmkit

threads = set()

class Recorder:
    def find_spec(name, *_):
        if name.startswith("olmkit.testing."):
            threads.add(threading.current_thread().name)

sys.meta_path.insert(0, Recorder)
olmkit.test(sys.argv[1], skip=["cluster"])
print(len(threads))
"""


def test_the_library_loads_the_steps_in_one_thread(tmp_path):
    command = [sys.executable, "-c", PROGRAM, write_bundle(tmp_path / "bundle")]
    assert subprocess.check_output(command, text=True) == "1\n"
