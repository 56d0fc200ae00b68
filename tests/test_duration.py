import contextlib
import random

import pytest

from olmkit.duration import format_duration, parse_duration
from olmkit.errors import InputError


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("90s", 90), ("5m0s", 300), ("1.5h", 5400), ("1m500ms", 60.5)]
)
def test_go_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "90", "5 m", "-1s", "1d", "s", "9" * 20 + "h"])
def test_refusals(text):
    with pytest.raises(InputError):
        parse_duration(text)


def test_whatever_parses_is_printed_in_a_form_that_parses():
    dice, accepted = random.Random(1), 0
    for _ in range(10_000):
        text = "".join(
            dice.choices(["1", "59", ".", "s", "m", "h", "µs", "-"], k=dice.randint(1, 5))
        )
        seconds = None
        with contextlib.suppress(InputError):
            seconds = parse_duration(text)
        if seconds is not None:
            accepted += 1
            assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, abs=0.51)
    assert accepted > 300
