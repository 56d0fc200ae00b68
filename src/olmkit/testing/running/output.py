"""What an operator or a check writes: reading it as it comes, and masking it for a report."""

import base64
import json
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from olmkit.diagnosis.snapshot.redact import MASK, mask
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.kinds import SECRET

_LONGEST_QUOTE = 1000
_SHORT = range(3, 6)
_SWITCHES = ("true", "false", "yes", "off", "debug", "info", "warn", "error", "trace")


class GrowingFile:
    """The whole lines that a file gains, from now on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = path.stat().st_size if path.exists() else 0

    def new_lines(self) -> list[str]:
        if not self._path.exists():
            return []
        with self._path.open("rb") as stream:
            stream.seek(self._offset)
            *lines, _unfinished = stream.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in lines)
        return [line.decode(errors="replace") for line in lines]


def spellings(values: Iterable[str]) -> set[str]:
    """Secret values as a program may print them: plain, line by line, escaped or encoded."""
    found = set()
    for value in values:
        raw = value.encode(errors="surrogateescape")
        text = raw.decode(errors="replace")
        found |= {text, json.dumps(text)[1:-1], repr(text)[1:-1], quote(raw, safe="")}
        found |= {base64.b64encode(raw).decode(), *map(str.strip, text.splitlines())}
    return found


async def stored_secrets(client: Client, namespaces: Collection[str]) -> set[str]:
    """The spellings of all that the namespaces' Secrets hold, since a program may read any."""
    values: list[bytes] = []
    for namespace in list(namespaces):
        for secret in await client.list(SECRET, namespace):
            values += map(base64.b64decode, (secret.get("data") or {}).values())
    # A Secret may also hold its namespace's name, which evidence must be able to quote.
    texts = {value.decode(errors="surrogateescape") for value in values}
    return spellings(texts.difference(namespaces))


def masked(finding: Finding, secrets: set[str]) -> Finding:
    """The finding with no credential in its evidence, which is where it quotes the operator."""
    # A short value is masked only as a whole word, since it may be part of any other.
    words = [re.escape(it) for it in secrets if len(it) in _SHORT and it.lower() not in _SWITCHES]
    text = mask("\n".join(finding.evidence), secrets)
    if words:
        text = re.sub(rf"(?<!\w)(?:{'|'.join(words)})(?!\w)", MASK, text)
    # Lines are cut only now, so that a cut cannot leave half of a secret unrecognised.
    lines = [
        line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]} ..."
        for line in text.splitlines()
    ]
    return replace(finding, evidence=lines)
