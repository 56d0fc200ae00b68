"""The CEL rules of `olm.constraint`, which test a bundle's `properties`.

The evaluator counts iterations but not the size of values, and cannot be interrupted. So, as in
Kubernetes, a rule's worst cost is estimated from its syntax tree before it runs.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from cel_expr_python import cel
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from olmkit.objects import Object
from olmkit.semver import Version

MAX_COST = 1_000_000
"""For one rule on one bundle. An operation costs 1, and 1 more for each 32 bytes that it reads."""
MAX_ITERATIONS = 10_000
"""The evaluator's own limit, for all the loops of a rule together."""

_BYTES_PER_UNIT = 32
_TOO_COSTLY = f"the CEL rule may cost more than the limit of {MAX_COST:,} operations"


@lru_cache(maxsize=1024)
def compile_rule(rule: str) -> Callable[[Sequence[Object]], bool]:
    """Raises ValueError for an invalid rule, as does the test if a bundle makes it too costly.

    A rule that fails on a bundle in any other way does not match it.
    """
    try:
        expression = _environment().compile(rule)
    except RuntimeError as error:
        raise ValueError(str(error).splitlines()[0].removeprefix("INVALID_ARGUMENT: ")) from None
    if expression.return_type() != cel.Type.BOOL:
        raise ValueError("cel expressions must have type Bool")
    tree = _fields(_fields(expression.serialize())[2][0])[4][0]  # Any.value, CheckedExpr.expr

    @cache
    def check_cost(size: _Size, max_iterations: int = MAX_ITERATIONS) -> None:
        try:
            _Estimate(max_iterations).size(tree, {b"properties": size}, 1)
        except RecursionError:
            raise ValueError("the CEL rule is nested too deeply") from None

    def test(properties: Sequence[Object]) -> bool:
        texts = [json.dumps(item) for item in properties]
        # Go reads every JSON number as a double, and CEL does not mix doubles with integers.
        values = json.loads(f"[{','.join(texts)}]", parse_int=float)
        # Rounding up lets most bundles share one estimate.
        count, widest = _rounded(len(values)), _rounded(max(map(_widest, values), default=0))
        largest = _rounded(max((_units(text) + text.count(",") for text in texts), default=0))
        check_cost(_Size(count * largest, count, largest, widest))
        try:
            return expression.eval(data={"properties": values}).value() is True
        except RuntimeError as error:
            if "Iteration budget" not in str(error):
                return False
        raise ValueError(f"the CEL rule reaches the limit of {MAX_ITERATIONS:,} iterations")

    check_cost(_Size(1, 1, 1, 1), MAX_COST)
    test(())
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


class _Size(NamedTuple):
    """Upper bounds on a value, in units of cost."""

    total: int = 1
    items: int = 0
    largest_item: int = 0
    widest_part: int = 0
    """The most items in any list or map inside it."""

    @property
    def item(self) -> "_Size":
        return _Size(self.largest_item, self.widest_part, self.largest_item, self.widest_part)


_Scope = Mapping[bytes, _Size]


class _Estimate:
    """Walks a `cel.expr.Expr`, which the library gives only as bytes, by its field numbers."""

    def __init__(self, max_iterations: int) -> None:
        self._max_iterations = max_iterations
        self._cost = 0

    def size(self, expression: bytes, scope: _Scope, times: int) -> _Size:
        """Charge for running the expression so many times, and return the size of its value."""
        self._charge(times)
        kind, (body, *_) = max(_fields(expression).items())
        if kind == 3:  # a constant
            return _Size(_units(body))
        fields = _fields(body)
        match kind:
            case 4:  # a name
                return scope.get(fields[1][0], _Size())
            case 5:  # a field of a value
                return self.size(fields[1][0], scope, times).item
            case 6:  # a call, with its target and arguments
                operands = [self.size(part, scope, times) for part in fields[1] + fields[3]]
                return self._call(fields[2][0], operands, times)
            case 7:  # a list
                parts = fields[1]
            case 8:  # a map
                parts = [part for it in map(_fields, fields[2]) for part in it[3] + it[4]]
            case _:
                return self._loop(fields, scope, times)
        sizes = [self.size(part, scope, times) for part in parts]
        totals = [size.total for size in sizes]
        widest = max((max(size.items, size.widest_part) for size in sizes), default=0)
        return _Size(1 + sum(totals), len(sizes), max(totals, default=0), widest)

    def _call(self, function: bytes, operands: list[_Size], times: int) -> _Size:
        totals = [operand.total for operand in operands]
        match function:
            case b"_[_]":
                self._charge(times * totals[1])
                return operands[0].item
            case b"_?_:_":
                return _Size(*map(max, operands[1], operands[2]))
            case b"_==_" | b"_!=_" | b"startsWith" | b"endsWith":
                self._charge(times * min(totals))
            case b"matches" | b"contains":
                self._charge(times * totals[0] * totals[1])
            case _:
                self._charge(times * sum(totals))
        if function not in (b"_+_", b"dyn", b"string", b"bytes"):
            return _Size()
        _, items, largest, widest = zip(*operands, strict=True)
        return _Size(sum(totals), sum(items), max(largest), max(widest))

    def _loop(self, fields: Mapping[int, list[Any]], scope: _Scope, times: int) -> _Size:
        variable, source, accumulator, start, condition, step = (fields[n][0] for n in range(1, 7))
        over = self.size(source, scope, times)
        inner = {**scope, variable: over.item, accumulator: _Size(0)}
        rounds = min(times * over.items, self._max_iterations)
        self.size(condition, inner, rounds)
        added = self.size(step, inner, rounds)
        if 7 not in _fields(start):  # only `map` and `filter` start from a list
            return _Size()
        self._charge(rounds * over.items // 2)  # each round copies the list so far
        return added._replace(total=1 + over.items * added.total, items=over.items)

    def _charge(self, cost: int) -> None:
        self._cost += cost
        if self._cost > MAX_COST:
            raise ValueError(_TOO_COSTLY)


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    fields = defaultdict(list)
    parsed: Any = UnknownFieldSet(Empty.FromString(message))
    for field in parsed:
        fields[field.field_number].append(field.data)
    return fields


def _widest(value: object) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return max([len(parts), *map(_widest, parts)])


def _units(text: str | bytes) -> int:
    return 1 + len(text) // _BYTES_PER_UNIT


def _rounded(number: int) -> int:
    """The next power of two."""
    return 1 << max(number - 1, 0).bit_length()
