import subprocess

import pytest

from olmkit.errors import InputError
from olmkit.testing.inputs.git import Changes
from olmkit.testing.inputs.selection import Shard
from tests.builders import write_package
from tests.support import needs_program, olmkit_json


@pytest.mark.parametrize("count", [1, 3, 12])
def test_shards_hold_every_item_once(count):
    items = list(range(10))
    parts = [Shard(index + 1, count).of(items) for index in range(count)]
    assert sorted(item for part in parts for item in part) == items


@pytest.mark.parametrize("text", ["", "2", "3/2", "0/2", "-1/2", "1/2/3", "a/b"])
def test_a_malformed_shard_is_refused(text):
    with pytest.raises(InputError):
        Shard.parse(text)


@pytest.mark.slow
@needs_program("git")
def test_changes_count_from_where_the_branch_began(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True)

    def commit(package):
        (tmp_path / package / "notes é").write_text(package)
        git("add", ".")
        git("commit", "-qm", package)

    def tested(*flags):
        report = olmkit_json("test", tmp_path, "--skip", "cluster", *flags)
        return [result["package"] for result in report["results"]]

    for name in ("committed", "theirs", "untouched", "untracked"):
        write_package(tmp_path / name, "1.0.0")
    git("init", "-qb", "main")
    commit("untouched")
    git("branch", "work")
    commit("theirs")
    git("switch", "-q", "work")
    assert tested("--changed-since", "main") == []
    commit("committed")
    (tmp_path / "untracked" / "new").touch()
    assert tested("--changed-since", "main") == ["committed", "untracked"]
    assert tested("--changed-since", "main", "--shard", "2/2") == ["untracked"]
    with pytest.raises(InputError, match="cannot compare with '--all'"):
        Changes("--all").affect(tmp_path)
