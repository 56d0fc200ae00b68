import threading

import pytest

from olmkit import events
from olmkit.changes import changing


def contents(folder):
    return {path.name: path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_nothing_is_written_or_left_after_an_error(tmp_path):
    def fail():
        with changing(tmp_path / "new" / "folder") as changes:
            changes.write(tmp_path / "new" / "folder" / "file", "text")
            raise ValueError("late")

    with pytest.raises(ValueError, match="late"):
        fail()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("order", [("old", "blocked/file"), ("blocked/file", "old")])
def test_one_file_that_cannot_be_written_stops_all(tmp_path, order):
    def change():
        with changing(tmp_path) as changes:
            for name in order:
                changes.write(tmp_path / name, "new")
            changes.delete(tmp_path / "old")

    for name in ("old", "blocked"):
        (tmp_path / name).write_text("old")
    with pytest.raises(FileExistsError):
        change()
    assert contents(tmp_path) == {"old": "old", "blocked": "old"}


def test_nothing_shows_before_the_end_and_an_equal_file_is_not_touched(tmp_path):
    (tmp_path / "same").write_text("same")
    inode = (tmp_path / "same").stat().st_ino
    with changing(tmp_path) as changes:
        changes.write(tmp_path / "same", "same")
        changes.write(tmp_path / "new", [b"a", b"b"])
        assert contents(tmp_path) == {"same": "same"}
    assert contents(tmp_path) == {"same": "same", "new": "ab"}
    assert (tmp_path / "same").stat().st_ino == inode


@pytest.mark.parametrize("second", [".", "package", "package/file"])
def test_changes_to_a_folder_and_to_its_parts_take_turns(tmp_path, second):
    file, waiting = tmp_path / "package" / "file", threading.Event()
    file.parent.mkdir()
    file.write_text("")

    def append():
        with events.listen(lambda _: waiting.set()), changing(tmp_path / second) as changes:
            changes.write(file, file.read_text() + "2")

    thread = threading.Thread(target=append)
    with changing(tmp_path) as changes:
        changes.write(file, file.read_text() + "1")
        thread.start()
        assert waiting.wait(60)
    thread.join()
    assert contents(tmp_path) == {"file": "12"}
