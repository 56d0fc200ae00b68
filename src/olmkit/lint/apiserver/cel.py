"""A schema's CEL rules. Without Kubernetes' compiler, only definite mistakes are reported.

Those are syntax errors and fields that `self` lacks. Types and cost limits are not checked.
"""

import re
from collections.abc import Iterator

from olmkit.api.crd.pruning import IMPLICIT_FIELDS
from olmkit.lint.apiserver import names
from olmkit.lint.node import FieldError, Node
from olmkit.objects import Object

_REASONS = ("FieldValueInvalid", "FieldValueForbidden", "FieldValueRequired", "FieldValueDuplicate")
_LITERAL_OR_COMMENT = r"""(?sx)
    \b[rR](?:'{3}.*?'{3}|"{3}.*?"{3}|'[^']*'|"[^"]*")
  | '{3}.*?'{3} | "{3}.*?"{3} | '(?:\\.|[^'\\])*+' | "(?:\\.|[^"\\])*+" | //[^\n]*
"""
_SELECTION = r"(?<![\w.])(?:self|oldSelf)((?:\.\??\w++(?!\s*\())+)"
_STEP = r"\.([^.\[\]]+)|\['([^']*)'\]"
_ESCAPES = {"dot": ".", "dash": "-", "slash": "/", "underscores": "__"}
_CLOSING = {"(": ")", "[": "]", "{": "}"}


def validate(node: Node, *, is_root: bool, has_old_self: bool) -> Iterator[FieldError]:
    for validation in node.each("x-kubernetes-validations"):
        rule, path = validation.at("rule"), validation.at("fieldPath")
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
        if "\n" in (validation.text("message").strip() or rule.text().strip()):
            yield (
                validation.at("message"),
                "must be one line, and is required if the rule has several",
            )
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
