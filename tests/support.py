"""What tests in every area need."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
EXAMPLE = ROOT / "examples" / "greeter"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")


def needs_program(name):
    return pytest.mark.skipif(not shutil.which(name), reason=f"needs {name} on PATH")


def oracle(name):
    """The rows of one of upstream's recorded answers. Without ../shared, the test is skipped."""
    if not SHARED.is_dir():
        pytest.skip("needs ../shared")
    rows = (SHARED / "oracle" / f"{name}.jsonl").read_text().splitlines()
    assert rows
    return list(map(json.loads, rows))


def command(*arguments):
    return [sys.executable, "-m", "olmkit", *map(str, arguments)]


def olmkit(*arguments, expect=0, env=None, **options):
    """Run the CLI as a user does, and check its exit status."""
    done = subprocess.run(
        command(*arguments),
        capture_output=True,
        text=True,
        env=os.environ | {key: str(value) for key, value in (env or {}).items()},
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert "a bug in olmkit" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def olmkit_json(*arguments, **options):
    return json.loads(olmkit(*arguments, "-o", "json", **options).stdout)
