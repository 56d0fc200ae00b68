"""A mypy plugin that reads `FindingId` as the ids in findings/explanations.

So an id is written down once, and mypy refuses one that is misspelt or not explained.
"""

import tomllib
from pathlib import Path

from mypy.plugin import Plugin
from mypy.types import LiteralType, UnionType

EXPLANATIONS = Path(__file__).parents[1] / "src/olmkit/findings/explanations"
IDS = sorted(id_ for file in EXPLANATIONS.glob("*.toml") for id_ in tomllib.loads(file.read_text()))


def literal_ids(context):
    string = context.api.named_type("builtins.str", [])
    return UnionType([LiteralType(id_, string) for id_ in IDS])


class FindingIds(Plugin):
    def get_type_analyze_hook(self, fullname):
        return literal_ids if fullname == "olmkit.findings.FindingId" else None

    def report_config_data(self, context):
        """A change to the ids must discard mypy's cached results for olmkit."""
        return IDS if context.id.startswith("olmkit") else None


def plugin(_version):
    return FindingIds
