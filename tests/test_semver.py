import contextlib
import itertools
import random

import pytest

from olmkit.semver import Range, Version
from tests.support import needs_shared, oracle


def matches(range_, version):
    try:
        parsed = Range.parse(range_)
    except ValueError:
        return None
    return Version.parse(version) in parsed


@needs_shared
def test_ranges_agree_with_upstream():
    rows = oracle("ranges")
    assert rows
    assert [row for row in rows if matches(row["range"], row["version"]) != row["matches"]] == []


@pytest.mark.parametrize(
    ("range_", "version", "expected"),
    [
        (">= 1.0.0 < 2.0.0", "2.0.0-rc.1", True),
        ("<1.0.0 || >3.0.0", "2.0.0", False),
        ("1.x", "1.9.0", True),
        ("1.x.x", "1.9.0", False),
        ("!1.2.x", "3.0.0", False),
        ("~1.2.x", "1.2.0", True),
        ("^1.2.0", "1.2.0", None),
        (">1.2", "1.3.0", None),
        ("1.0.0 ||", "1.0.0", None),
    ],
)
def test_range_dialect(range_, version, expected):
    assert matches(range_, version) is expected


def test_precedence():
    texts = ["0.9.0", "0.10.0-2", "0.10.0-11", "0.10.0-a", "0.10.0-a.1", "0.10.0-b", "0.10.0"]
    for lower, higher in itertools.combinations(map(Version.parse, texts), 2):
        assert lower < higher
    assert Version.parse("1.0.0+a") == Version.parse("1.0.0+b")


@pytest.mark.parametrize(
    ("text", "expected"), [(" v1.2 ", "1.2.0"), ("3", "3.0.0"), ("01.002.03-rc.1", "1.2.3-rc.1")]
)
def test_tolerant_parsing(text, expected):
    assert str(Version.parse_tolerant(text)) == expected


def test_any_text_round_trips_or_is_refused():
    dice = random.Random(1)
    pieces = ["1", "0", "12", ".", ".", "1.2.3", "x", "-", "+", "rc", " ", "||", ">", "=", "!", "٣"]
    accepted = 0
    for _ in range(20_000):
        text = "".join(dice.choices(pieces, k=dice.randint(0, 6)))
        with contextlib.suppress(ValueError):
            assert str(Range.parse(text)) == text
        with contextlib.suppress(ValueError):
            assert str(Version.parse(text)) == text
            accepted += 1
    assert accepted > 100
