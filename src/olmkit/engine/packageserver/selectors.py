"""The label and field selectors of a list request."""

import re

from olmkit.objects import Object

_TERM = re.compile(
    r"\s*(?:(?P<absent>!)\s*)?(?P<key>[\w./-]+)"
    r"(?:\s*(?P<sign>==|!=|=)\s*(?P<value>[\w.-]*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
    r"\s*(?:,|\Z)"
)


def parse_selector(text: str) -> Object:
    """kubectl's syntax as a LabelSelector. It raises ValueError for anything else."""
    terms, position, text = [], 0, text.strip()
    while position < len(text):
        term = _TERM.match(text, position)
        if term is None or (term["absent"] and (term["sign"] or term["word"])):
            raise ValueError(f"unable to parse the selector {text!r}")
        position = term.end()
        if term["sign"] or term["word"]:
            operator = "NotIn" if term["sign"] == "!=" or term["word"] == "notin" else "In"
        else:
            operator = "DoesNotExist" if term["absent"] else "Exists"
        values = (term["value"] or term["values"] or "").split(",")
        terms.append(
            {"key": term["key"], "operator": operator, "values": [v.strip() for v in values]}
        )
    return {"matchExpressions": terms}
