"""Keeping credentials out of free text, and out of a snapshot before it is quoted or saved."""

import copy
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from olmkit.diagnosis.snapshot.model import LOG_BYTES, Gap, Snapshot
from olmkit.objects import Object

MASK = "[redacted]"

_SHORTEST_SECRET = 6
_FREE_FORM = frozenset(
    ("labels", "annotations", "resources", "valueFrom", "selector", "nodeSelector")
)
_PUBLIC = ("name", "namespace", "image", "packageName", "ref")
_QUOTING_EVENTS = ("Unhealthy", "ProbeWarning", "FailedPostStartHook", "FailedPreStopHook")

# Keys whose value is always a credential, and keys that error messages also use as plain words.
_PASSWORD = r"""(?: pass(?:w(?:or)?ds?|phrase|code) | pwd | (?<![a-z])(?:pass|pw|psk)(?![a-z])
    | (?:api|access|secret|private|account|client|license|master|encryption|signing|auth)[_.-]?key
    )"""
_TOKEN = r"""(?: tokens? | secret | signature | cred(?:ential)?s? | dockerconfigjson
    | (?<![a-z])(?:auth|sig|jwt) | session[_-]?id )"""
# PASSWORD_PROD holds a password too, but PASSWORD_FILE and secretName do not.
_SUFFIX = r"""(?: (?!\w{0,40}(?:name|namespace|ref|file|path|dir|type|url|ttl)\b) _\w{1,40}
    | [.-]?(?:value|string|data|hash) | \d{1,3} )?"""
_COLOUR = r"(?:\x1b\[[\d;]{0,12}m){0,2}"
_KEY_END = rf"""{_SUFFIX} \\{{0,3}}["']? {_COLOUR}"""
_QUOTED = r"""(?: (?<=\\") (?:[^\\\n]|\\(?!"))++ | (?<=")(?<!\\") (?:[^"\\\n]|\\.)++
    | (?<=') [^'\n]++ )"""
# An unquoted value ends at a space, or where the next pair of a query or a list begins.
_WORD = r"""(?!["']) (?: (?![,;&](?:\s|$|"|[\w.-]{1,40}=)) (?!\\+") [^\s"] )++"""
_OPENING = r"""(?: \[? b? \\{0,3}["'] )?+"""
_VALUE = rf"(?: {_QUOTED} | (?<![\"']) {_WORD} )"
# What follows "cannot get token: " in a chain of wrapped errors.
_PROSE = r"(?-i: [A-Za-z][a-z]{0,13} (?::|\ (?![\w.-]{1,40}=)) | x509: | [45]\d\d\ [A-Z] )"

# Each form is what stays, and the credential that follows it. Every repeat is bounded or is
# consumed by the match, so the time is linear in the length of the text.
_FORMS = (
    (r"-----BEGIN\ [A-Z\ ]{0,20}PRIVATE\ KEY[A-Z\ ]{0,6}-----", r"(?s:.+?) (?=-----END|\Z)"),
    # The rest of a key whose first line was cut off.
    (r"^", r"[a-z\d+/]{64,76} (?=\r?$) | [a-z\d+/=]{4,76} (?=\r?\n-----END\ [A-Z\ ]{0,20}PRIV)"),
    (
        r"://",
        r"""[^/\s:"]{0,256} : (?!\d{2,5}[/?]) (?:(?!://)[^\s"])+ (?=@(?!sha\d))
          | [\w.~%-]{16,512} (?=@)""",
    ),
    # A data source name, such as app:PASSWORD@tcp(db:3306).
    (r"""(?<![^\s"'=(\[]) [\w.-]{1,64} : (?!//)""", r"""[^\s"]{1,256} (?=@(?!sha\d|v\d)\w)"""),
    (r"(?<![\w-]) (?:-u|--user) [\ =] [^\s:]{1,64} :", r"\S+"),
    (
        rf"""(?<!require\ ) (?:authorization|cookie) \\?["']? (?::\ ?+|=) {_OPENING}""",
        r"""[^"\r\n]++""",
    ),
    (r"\b (?:bearer|basic) \ ", r"(?=(?-i:[a-z]{0,64}[^a-z\s])) [\w.~+/=-]{12,}"),
    # YAML: a block of lines, or the rest of a line.
    (
        rf"(?:{_PASSWORD}|{_TOKEN}) {_SUFFIX} :\ [|>][+-]?\r?\n (?P<indent>\ ++)",
        r".* (?:\n(?P=indent).*)*+",
    ),
    (rf"^ [\ \w.-]{{0,40}}? (?<!\w\ ) {_PASSWORD} :\ ++ (?![\"'|>])", r"[^\r\n]++"),
    (rf"{_PASSWORD} {_KEY_END} [\ \t]{{0,20}} (?:=>|:=|[=:]) [\ \t]{{0,20}}+ {_OPENING}", _VALUE),
    (
        rf"""{_TOKEN} {_KEY_END} (?: = | \ {{1,20}}(?:=>|:?=)\ | :[\ \t]{{0,20}}+ (?!{_PROSE}) )
            {_OPENING}""",
        _VALUE,
    ),
    (
        rf"(?<![\w-]) --? [\w.-]{{0,40}}? (?:{_PASSWORD}|{_TOKEN}) (?:\",)? \ ?(?<=[\ ,]) (?!-)"
        + _OPENING,
        _VALUE,
    ),
    (rf"(?:{_PASSWORD}|token|identified\ by) \ (?:is\ )? (?=[\"']) {_OPENING}", _QUOTED),
    (rf"(?:{_PASSWORD}|token) \ (?:is\ )?", rf"(?=[a-z_-]{{0,64}}\d) (?=\S{{8}}) {_WORD}"),
    (rf"< [\w:-]{{0,40}}? (?:{_PASSWORD}|{_TOKEN}) >", r"[^<\n]++ (?=</)"),
    # An environment variable as Kubernetes prints it.
    (
        rf"""(?:{_PASSWORD}|{_TOKEN}) {_KEY_END} ,?\s{{0,40}} \\?"?value\\?"? :\ ? {_OPENING}""",
        _VALUE,
    ),
    # Tokens that their issuers make recognisable.
    (
        r"(?<![\w-])",
        r"""(?-i: eyJ[\w-]{8,}+ (?:\.[\w-]*+){0,4} | (?:AKIA|ASIA)[A-Z\d]{16}\b
          | (?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|[sr]k_(?:live|test)_|AIza|ya29\.|hv[sb]\.
              |sha256~|npm_|dckr_pat_) [\w.-]{16,}
          | sk-(?=[\w-]{0,64}[A-Z])[\w-]{20,} )""",
    ),
    (r"hooks\.slack\.com/services/", r"[\w/]+"),
)
_PATTERNS = [
    re.compile(f"(?P<kept>{kept})(?:{secret})", re.VERBOSE | re.IGNORECASE | re.MULTILINE)
    for kept, secret in _FORMS
]


def mask(text: str, secrets: Iterable[str] = ()) -> str:
    """The text with `MASK` in place of each credential, in the forms that logs have.

    `secrets` are values to mask wherever they appear, if they have six characters or more.
    """
    return _Secrets(secrets).masked(text)


def redact(snapshot: Snapshot, secrets: Iterable[str] = ()) -> None:
    """Remove literal environment values and arguments, and mask credentials in free text.

    A value is masked wherever a message or a log repeats it, unless it is also the name of an
    object or image, which evidence must be able to quote. So is each of `secrets`.
    """
    records = list(records_in(snapshot.everything()))
    names = (record.get(key) for record in records for key in _PUBLIC)
    public = {name for name in names if isinstance(name, str)}
    literals = {item.pop("value", "") for record in records for item in record.get("env", ())}
    masked = cache(_Secrets(literals.union(secrets) - public).masked)
    for record in records:
        if "message" in record:
            record["message"] = masked(record["message"])
        # catalog-operator's arguments name the global catalog namespace.
        if record.get("name") != "catalog-operator":
            record.pop("args", None)
    # A log is cut only now, so that the cut cannot part a credential from its key.
    snapshot.logs = {pod: masked(log)[-LOG_BYTES:] for pod, log in snapshot.logs.items()}
    snapshot.gaps = [replace(gap, why=masked(gap.why)) for gap in snapshot.gaps]


def without_output(snapshot: Snapshot) -> Snapshot:
    """A copy without what containers wrote: logs, termination messages and probes' answers."""
    bare = copy.deepcopy(snapshot)
    bare.logs = {}
    for record in records_in(bare.everything()):
        record.get("terminated", {}).pop("message", None)
        if "involvedObject" in record and record.get("reason") in _QUOTING_EVENTS:
            record["message"] = record.get("message", "").partition(": ")[0]
    if bare != snapshot:
        bare.gaps.append(Gap("pods/log", "left out of this dump, with the termination messages"))
    return bare


class _Secrets:
    """Finds known values in time that does not grow with their number."""

    def __init__(self, values: Iterable[str]) -> None:
        self._by_start: dict[str, list[str]] = {}
        for value in sorted(set(values), key=len, reverse=True):
            if len(value) >= _SHORTEST_SECRET:
                self._by_start.setdefault(value[:_SHORTEST_SECRET], []).append(value)

    def masked(self, text: str) -> str:
        if self._by_start:
            starts = {text[at : at + _SHORTEST_SECRET] for at in range(len(text))}
            for start in sorted(starts & self._by_start.keys()):
                for value in self._by_start[start]:
                    text = text.replace(value, MASK)
        for pattern in _PATTERNS:
            text = pattern.sub(rf"\g<kept>{MASK}", text)
        return text


def records_in(value: Any) -> Iterator[Object]:
    """Every mapping whose fields have known types."""
    if type(value) is dict:
        yield value
        for key, child in value.items():
            if key not in _FREE_FORM:
                yield from records_in(child)
    elif type(value) is list:
        for child in value:
            yield from records_in(child)
