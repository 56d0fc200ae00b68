"""What each finding id means. The TOML files here feed `olmkit explain` and the docs."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import resources


@dataclass(frozen=True, slots=True)
class Explanation:
    id: str
    summary: str
    """What is wrong, in one line."""
    detail: str
    remedy: str


@cache
def explanations() -> dict[str, Explanation]:
    tables = [
        tomllib.loads(file.read_text(encoding="utf-8"))
        for file in resources.files(__name__).iterdir()
        if file.name.endswith(".toml")
    ]
    found = {id_: Explanation(id_, **entry) for table in tables for id_, entry in table.items()}
    return dict(sorted(found.items()))
