"""The CEL rules of `olm.constraint`, which test a bundle's `properties`."""

import json
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from cel_expr_python import cel

from olmkit.objects import Object
from olmkit.semver import Version


@lru_cache(maxsize=1024)
def compile_rule(rule: str) -> Callable[[Sequence[Object]], bool]:
    """Raises ValueError for an invalid rule. One that fails on a bundle does not match it."""
    try:
        expression = _environment().compile(rule)
    except RuntimeError as error:
        raise ValueError(str(error).splitlines()[0].removeprefix("INVALID_ARGUMENT: ")) from None
    if expression.return_type() != cel.Type.BOOL:
        raise ValueError("cel expressions must have type Bool")

    def test(properties: Sequence[Object]) -> bool:
        return expression.eval(data={"properties": _as_go_sees(properties)}).value() is True

    return test


@cache
def _environment() -> cel.Env:
    anything = cel.Type.DYN
    compare = cel.Overload("semver_compare", cel.Type.INT, [anything, anything], impl=_compare)
    return cel.NewEnv(
        variables={"properties": cel.Type.List(cel.Type.Map(cel.Type.STRING, anything))},
        functions=[cel.FunctionDecl("semver_compare", [compare])],
    )


def _compare(left: object, right: object) -> int:
    first, second = Version.parse_tolerant(str(left)), Version.parse_tolerant(str(right))
    return (first > second) - (first < second)


def _as_go_sees(properties: Sequence[Object]) -> object:
    """Go reads every JSON number as a double, and CEL does not mix doubles with integers."""
    return json.loads(json.dumps(properties), parse_int=float)
