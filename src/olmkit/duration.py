"""Durations as Go writes them: `90s`, `5m0s`, `1.5h`."""

import re

from olmkit.errors import InputError

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = re.compile(r"([0-9]{1,20}(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h)")
_LONGEST = 2**63 / 1e9


def parse_duration(text: str) -> float:
    """The number of seconds."""
    if text == "0":
        return 0.0
    if not re.fullmatch(f"(?:{_TERM.pattern})+", text):
        raise InputError(f"{text!r} is not a duration such as 90s, 5m or 1h30m")
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in _TERM.findall(text))
    if seconds > _LONGEST:
        raise InputError(f"{text!r} is too long a duration")
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes}m{rest}s" if hours else f"{minutes}m{rest}s"
