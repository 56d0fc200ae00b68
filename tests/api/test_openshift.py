import pytest

from olmkit.api.openshift import MAXIMUM, Release, Releases, maximum_of


@pytest.mark.parametrize(
    ("text", "kubernetes"),
    [("4.2", 14), ("4.3", 16), ("v4.9", 22), ("4.10", 23), ("4.19.3", 32), ("5.0", 36)],
)
def test_a_release_knows_its_kubernetes(text, kubernetes):
    assert Release.parse(text).kubernetes.minor == kubernetes


@pytest.mark.parametrize("text", ["", "4", "1.32", "4.x", "latest", "4.19-4.20"])
def test_other_text_is_no_release(text):
    with pytest.raises(ValueError, match="not an OpenShift version"):
        Release.parse(text)


def test_releases_are_ordered_by_number():
    assert Release(4, 9) < Release(4, 10) < Release(4, 23) == Release(5, 0) < Release(5, 1)


@pytest.mark.parametrize(
    ("text", "minors"),
    [
        ("v4.9", [9, 10, 11]),
        ("4.10", [10, 11]),
        ("=v4.9", [9]),
        ("v4.8-v4.10", [8, 9, 10]),
        (" v4.9 - 4.9", [9]),
        ("v4.10,v4.9", [9, 10, 11]),
    ],
)
def test_the_annotation_selects_releases(text, minors):
    assert [n for n in range(7, 12) if Release(4, n) in Releases.parse(text)] == minors


@pytest.mark.parametrize(
    "text", ["", ">=4.9", "v4.9+", "v4.9-", "=v4.8-v4.9", "v4.10-v4.9", "v4.8,v4.9-v4.11", "v4.x"]
)
def test_a_malformed_annotation_is_refused(text):
    with pytest.raises(ValueError, match=r"not of the form|ends before"):
        Releases.parse(text)


def properties(*values):
    return [{"type": "olm.label"}, *({"type": MAXIMUM, "value": value} for value in values)]


@pytest.mark.parametrize("value", ["4.8", 4.8, "v4.8", "4.8.0", "4.8.0+build"])
def test_the_maximum_is_read_as_olm_reads_it(value):
    assert maximum_of(properties(value)) == Release(4, 8)
    assert maximum_of(properties()) is None


@pytest.mark.parametrize("values", [[""], [None], ["4.8.1"], ["4.8.0-rc"], ["<4.9"], ["4.8"] * 2])
def test_a_maximum_that_olm_cannot_read_is_refused(values):
    with pytest.raises(ValueError, match=r"not a version|more than|2 times"):
        maximum_of(properties(*values))
