"""A path that cannot be written is refused before a command reads its input."""

import os

import pytest

from olmkit import files
from olmkit.errors import InputError
from tests.support import olmkit


@pytest.mark.parametrize(
    "words",
    [
        "test absent --junit",
        "test absent --dump-dir",
        "doctor --from absent --dump",
        "bundle generate --package a --version 1.0.0 --output-dir",
        "init",
        "catalog build absent --output-dir",
        "catalog add {} absent",
        "catalog remove {} absent",
    ],
)
def test_a_path_below_a_file_is_refused_first(words, tmp_path):
    (tmp_path / "file").touch()
    words = (words if "{}" in words else words + " {}").format("file/new/result")
    assert "file is not a folder" in olmkit(*words.split(), cwd=tmp_path, expect=2).stderr


def test_the_check_writes_nothing(tmp_path):
    files.require_writable(tmp_path / "new" / "result")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_folder_without_permission_is_refused(tmp_path):
    (tmp_path / "closed").mkdir(0o555)
    with pytest.raises(InputError, match="closed is not writable"):
        files.require_writable(tmp_path / "closed" / "new" / "result")
