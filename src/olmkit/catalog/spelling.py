"""Telling a misspelt name from one of the user's own, where opm takes both without a word."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from functools import lru_cache


def meant_key(key: str, known: Collection[str]) -> str | None:
    """The known key that an unknown one resembles."""
    by_letters = {_letters(name): name for name in known}
    close = get_close_matches(_letters(key), by_letters, n=1, cutoff=0.75)
    return by_letters[close[0]] if close else None


@lru_cache(maxsize=256)
def meant_olm_name(name: str, known: tuple[str, ...]) -> str | None:
    """The schema or property type of OLM's that an unknown one resembles.

    A name under another prefix, such as `acme.package`, is the user's own.
    """
    endings = {item.removeprefix("olm."): item for item in known}
    prefix, *rest = re.split(r"[\W_]+", name.strip().lower(), maxsplit=1)
    if rest and len(prefix) <= 4 and get_close_matches(prefix, ["olm"], cutoff=0.6):
        ending = meant_key(rest[0], endings)
    else:
        letters = _letters(name).removeprefix("olm")
        ending = next((item for item in endings if _letters(item) == letters), None)
    return endings[ending] if ending and name not in known else None


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name[:100].lower())
