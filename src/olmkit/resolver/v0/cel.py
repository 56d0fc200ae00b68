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
    scalars = cel.Type.STRING, cel.Type.DOUBLE, cel.Type.INT
    overloads = [
        cel.Overload(f"compare_{a.name()}_{b.name()}", cel.Type.INT, [a, b], impl=_compare)
        for a in scalars
        for b in scalars
    ]
    return cel.NewEnv(
        variables={"properties": cel.Type.List(cel.Type.Map(cel.Type.STRING, cel.Type.DYN))},
        functions=[cel.FunctionDecl("semver_compare", overloads)],
    )


def _compare(left: object, right: object) -> int:
    first, second = Version.parse_tolerant(str(left)), Version.parse_tolerant(str(right))
    return (first > second) - (first < second)


def _as_go_sees(properties: Sequence[Object]) -> object:
    """Go reads every JSON number as a double, and CEL does not mix doubles with integers."""
    return json.loads(json.dumps(properties), parse_int=float)
