"""The expressions in a schema: regular expressions in `pattern`, and CEL rules.

Go's RE2 dialect refuses many habits from Perl and JavaScript. Without Kubernetes' CEL compiler,
only syntax errors and fields that `self` lacks are reported; types and cost limits are not checked.
"""

import re
from functools import lru_cache

from olmkit.api.crd.pruning import IMPLICIT_FIELDS
from olmkit.lint.apiserver import names
from olmkit.lint.node import FieldErrors, Node
from olmkit.objects import Object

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
_REASONS = ("FieldValueInvalid", "FieldValueForbidden", "FieldValueRequired", "FieldValueDuplicate")
_LITERAL_OR_COMMENT = r"""(?sx)
    \b[rR](?:'{3}.*?'{3}|"{3}.*?"{3}|'[^']*'|"[^"]*")
  | '{3}.*?'{3} | "{3}.*?"{3} | '(?:\\.|[^'\\])*+' | "(?:\\.|[^"\\])*+" | //[^\n]*
"""
_SELECTION = r"(?<![\w.])(?:self|oldSelf)((?:\.\??\w++(?!\s*\())+)"
_STEP = r"\.([^.\[\]]+)|\['([^']*)'\]"
_ESCAPES = {"dot": ".", "dash": "-", "slash": "/", "underscores": "__"}
_CLOSING = {"(": ")", "[": "]", "{": "}"}


@lru_cache(maxsize=1024)
def pattern_complaint(pattern: str) -> str | None:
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


def validate(node: Node, *, is_root: bool, has_old_self: bool) -> FieldErrors:
    for validation in node.each("x-kubernetes-validations"):
        rule, message, path = map(validation.at, ("rule", "message", "fieldPath"))
        code = re.sub(_LITERAL_OR_COMMENT, lambda m: " " if m[0][0] == "/" else "0", rule.text())
        uses_old_self = re.search(r"(?<![\w.])oldSelf\b", code)
        if not code.strip():
            yield rule, "is required"
        elif reason := _syntax_fault(code) or _unknown_field(code, node.value, is_root=is_root):
            yield rule, f"does not compile: {reason}"
        elif uses_old_self and not has_old_self:
            yield rule, "cannot use oldSelf inside a list whose x-kubernetes-list-type is not map"
        elif not uses_old_self and validation.get("optionalOldSelf") is not None:
            yield validation.at("optionalOldSelf"), "needs a rule that uses oldSelf"
        if "\n" in (message.text().strip() or rule.text().strip()):
            yield message, "must be one line, and is required if the rule has several"
        yield from names.one_of(validation.at("reason"), _REASONS)
        if path.value and field_at(node.value, path.value) is None:
            yield path, "must lead to a field of the schema"


def _syntax_fault(code: str) -> str | None:
    if re.search("['\"]", code):
        return "a string is not closed"
    if stray := re.search(r"(?<![=!<>])=(?!=)|===|(?<!&)&(?!&)|(?<!\|)\|(?!\|)", code):
        return f"there is no operator {stray[0]}"
    if code.rstrip()[-1] in "&|=<>+-*/%!?:,.":
        return "it ends with an operator"
    expected = []
    for character in re.findall(r"[][(){}]", code):
        if character in _CLOSING:
            expected.append(_CLOSING[character])
        elif not expected or expected.pop() != character:
            return f"a {character!r} has no opening bracket"
    return f"a {expected[-1]!r} is missing" if expected else None


def _unknown_field(code: str, schema: Object, *, is_root: bool) -> str | None:
    for selection in re.findall(_SELECTION, code):
        current, is_resource = schema, is_root
        for name in re.findall(r"\w+", selection):
            field = re.sub(r"__([a-z]+)__", lambda match: _ESCAPES.get(match[1], match[1]), name)
            is_resource = is_resource or bool(current.get("x-kubernetes-embedded-resource"))
            if "properties" not in current or (is_resource and field in IMPLICIT_FIELDS):
                break
            if field not in current["properties"]:
                return f"undefined field {name!r}"
            current, is_resource = current["properties"][field], False
    return None


def field_at(schema: Object, path: str) -> Object | None:
    """The schema of the field that a path such as `.spec['a.b'].c` names."""
    if not re.fullmatch(f"(?:{_STEP})+", path):
        return None
    for plain, quoted in re.findall(_STEP, path):
        child = schema.get("properties", {}).get(
            plain or quoted, schema.get("additionalProperties")
        )
        if not isinstance(child, dict):
            return None
        schema = child
    return schema
