"""Regular expressions that Go's RE2 dialect refuses: mostly habits from Perl or JavaScript."""

import re
from functools import lru_cache

_MAX_REPEAT = 1000
_ESCAPE = r"\\[pPx]\{[^}]*\}|\\x[0-9A-Fa-f]{2}|\\[pP][A-Z]|\\0[0-7]{0,2}|\\[1-7][0-7]{1,2}|\\.?"
_TOKEN = rf"""(?xs)
    (?P<quoted>\\Q.*?(?:\\E|\Z))
  | (?P<escape>{_ESCAPE})
  | (?P<set>\[\^?+\]?+(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*+\])
  | (?P<flags>\(\?[imsU]*-?[imsU]+\))
  | (?P<open>\((?:\?(?:[imsU]*-?[imsU]*:|P?<\w+>)|(?!\?)))
  | (?P<repeat>(?:[*+?]|\{{(?P<low>\d{{1,9}})(?:,(?P<high>\d{{0,9}}))?\}})\??)
  | (?P<other>.)
"""


@lru_cache(maxsize=1024)
def complaint(pattern: str) -> str | None:
    depth, previous = 0, "open"
    for token in re.finditer(_TOKEN, pattern):
        kind, text = token.lastgroup or "", token[0]
        depth += (kind == "open") - (text == ")")
        if depth < 0:
            return "a ')' has no '('"
        if reason := _token_complaint(token, kind, previous):
            return reason
        previous = "open" if text == "|" else kind
    return "a '(' is not closed" if depth else None


def _token_complaint(token: re.Match[str], kind: str, previous: str) -> str | None:
    match kind, token[0]:
        case "escape", text:
            return _bad_escape(text, letters="aAbBdDfnrsStvwWz0")
        case "set", text:
            return _bad_set(text)
        case "repeat", text if previous in ("open", "repeat"):
            return f"{text!r} has nothing to repeat, or follows another repeat"
        case "repeat", text if token["low"]:
            low, high = int(token["low"]), int(token["high"] or token["low"])
            return None if low <= high <= _MAX_REPEAT else f"{text} must count up, to at most 1000"
        case "other", "(":
            return "there is no lookahead, lookbehind or atomic group"
        case "other", "[":
            return "a '[' is not closed"
    return None


def _bad_escape(text: str, *, letters: str) -> str | None:
    known = len(text) > 2 or (len(text) == 2 and text.isascii() and not text[1].isalnum())
    return None if known or (text[1:] and text[1] in letters) else f"there is no escape {text}"


def _bad_set(text: str) -> str | None:
    members = rf"(?s)\[:\^?[a-z]+:\]|\\[dDsSwW]|({_ESCAPE}|.)(?:-({_ESCAPE}|.))?"
    for low, high in re.findall(members, text[1:-1].removeprefix("^")):
        for end in (low, high):
            if end.startswith("\\") and (reason := _bad_escape(end, letters="afnrtv0")):
                return reason if end is low else f"{low}-{high} is not a range"
        if len(low) == len(high) == 1 and low > high:
            return f"{low}-{high} is not a range"
    return None
