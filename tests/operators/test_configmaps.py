import random

import pytest

from olmkit.catalog import configmaps
from olmkit.errors import OlmkitError


def blobs(size):
    return [{"schema": "noise", "data": random.Random(size).randbytes(size).hex()}, {"a": "é\n"}]


@pytest.mark.parametrize(("size", "parts"), [(10, 1), (2_000_000, 3)])
def test_a_catalog_comes_back_as_it_was_stored(size, parts):
    packed = configmaps.pack(blobs(size), "shop", "team")
    names = configmaps.part_names({"metadata": {"annotations": packed.annotations}})
    assert names == [part["metadata"]["name"] for part in packed.config_maps]
    assert len(names) == parts
    assert all(len(part["binaryData"][configmaps.KEY]) <= 1 << 20 for part in packed.config_maps)
    assert configmaps.unpack(packed.config_maps) == blobs(size)


def test_names_follow_the_content():
    first, again, other = (configmaps.pack(blobs(size), "shop", "team") for size in (1, 1, 2))
    assert first == again
    assert first.annotations != other.annotations


def test_another_sort_of_catalog_has_no_parts():
    assert configmaps.part_names({"spec": {"image": "example.test/index"}}) == []


def test_a_newer_format_is_refused():
    with pytest.raises(OlmkitError, match="upgrade olmkit"):
        configmaps.part_names({"metadata": {"annotations": {configmaps.FORMAT: "2"}}})


def test_a_missing_part_is_reported():
    parts = configmaps.pack(blobs(2_000_000), "shop", "team").config_maps
    with pytest.raises(OlmkitError, match="cut short"):
        configmaps.unpack(parts[:-1])


def test_a_catalog_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(configmaps, "MAX_BYTES", 100)
    with pytest.raises(OlmkitError, match="larger than"):
        configmaps.unpack(configmaps.pack(blobs(100), "shop", "team").config_maps)
