"""Text in other encodings reads the same, and what is not text says what it is."""

import json

import pytest

from olmkit import yamlio
from olmkit.api.keys import COPIED_FROM
from olmkit.catalog.load.sources import inspect_catalog, open_catalog
from olmkit.diagnosis.snapshot.copies import read_originals
from olmkit.diagnosis.snapshot.dump import read_dump
from olmkit.errors import InputError
from tests.builders import csv, write_yaml

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_package_file_is_found(tmp_path, encoding):
    write_yaml(tmp_path / "1.0.0" / "csv.yaml", csv())
    text = "packageName: widget\nchannels:\n- {name: beta, currentCSV: widget.v1.0.0}\n"
    (tmp_path / "package.yaml").write_text(text, encoding=encoding)
    assert open_catalog(str(tmp_path)).package("widget").default_channel == "beta"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_copies_are_cut_out_of_a_dump(tmp_path, encoding):
    copy = csv(description="\u00e9" * 10_000)
    copy["metadata"]["labels"] = {COPIED_FROM: "operators"}
    text = json.dumps({"kind": "List", "items": [copy] * 300 + [csv()]}, ensure_ascii=False)
    (tmp_path / "dump.json").write_text(text, encoding=encoding)
    assert json.loads(read_originals(tmp_path / "dump.json"))["items"] == [csv()]


@pytest.mark.parametrize("content", [b"\0\0\0\1Bud1\0\0\x10\xff", b"a\1\0\0\0\2"])
def test_a_binary_file_in_a_catalog_is_one_to_ignore(tmp_path, content):
    (tmp_path / ".DS_Store").write_bytes(content)
    _, [finding] = inspect_catalog(str(tmp_path))
    assert ("binary file" in finding.message, ".indexignore" in str(finding.fix)) == (True, True)


@pytest.mark.parametrize(
    ("text", "line"), [("```yaml\na: 1\n```\n", 1), ("a: 1\n```\n", 2), ("```\n{}\n```", 1)]
)
def test_a_markdown_fence_is_named(text, line):
    with pytest.raises(InputError, match="Markdown code fence") as caught:
        yamlio.parse(text, file="a.yaml")
    assert caught.value.line == line


def test_a_quoted_format_in_a_dump_does_not_ask_for_an_upgrade(tmp_path):
    path = write_yaml(tmp_path / "a.yaml", {"kind": "List", "olmkitDump": {"format": "1"}})
    with pytest.raises(InputError, match="format must be a whole number"):
        read_dump(path)
