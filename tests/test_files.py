import pytest

from olmkit import files


def test_a_failed_write_leaves_the_old_content_and_no_draft(tmp_path):
    def write_half():
        with files.replacing(tmp_path / "file") as stream:
            stream.write(b"half")
            raise OSError(28, "No space left on device")

    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match=r"No space left on device: .*/file"):
        write_half()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_links_and_permissions_survive(tmp_path):
    (tmp_path / "real").touch(0o640)
    (tmp_path / "link").symlink_to("real")
    files.write(tmp_path / "link", "new")
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o640
    files.write(tmp_path / "real", "secret", private=True)
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
