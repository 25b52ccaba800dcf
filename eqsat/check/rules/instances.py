"""Programs that match a pattern, generated from the pattern itself."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from eqsat.check.rules.samplers import can_sample, sample
from eqsat.check.rules.values import Values
from lowering import ops
from lowering.egraph.patterns import Pattern
from lowering.errors import TypeCheckError, expect
from lowering.ir import dims, dtypes
from lowering.ir.dims import Shape
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.operator import Operator, Trait
from lowering.ir.types import TensorType, elements
from lowering.sizing import typical

MAX_ELEMENTS = 2000
MAX_SWEPT_DTYPES = 3
_GIVE_UP = 0.25


@cache
def _sampled(operators: frozenset[Operator]) -> list[Operator]:
    return sorted((op for op in operators if op in (CONST, VAR) or can_sample(op)), key=lambda op: op.name)


def _choices(pattern: Pattern) -> list[Operator]:
    return _sampled(pattern.operators.members)


def leaf(values: Values, shape: Shape, dtype: str) -> Expr:
    """An input; sometimes one whose values are whole numbers, which a promised range cannot say of a float."""
    if dtypes.is_float(dtype) and values.chance(0.2):
        whole = ops.cast(values.input(shape, values.pick(("int8", "uint8"))), dtype)
        return -whole if values.chance(0.3) else whole
    return values.input(shape, dtype)


def instance(pattern: Pattern, values: Values, shape: Shape, chosen: dict[Pattern, Operator]) -> Expr:
    """One draw, which adds to the operators that are chosen. If it does not fit, that raises TypeCheckError."""
    named: dict[str, Expr] = {}

    def build(part: Pattern | str | None, shape: Shape, dtype: str) -> Expr:
        if part is None:
            return (
                values.constant(shape, dtype)
                if dims.is_static(shape) and values.chance(0.4)
                else leaf(values, shape, dtype)
            )
        name = part if isinstance(part, str) else part.name
        if name not in named:
            result = leaf(values, shape, dtype) if isinstance(part, str) else call(part, shape, dtype)
            if name is None:
                return result
            named[name] = result
        return named[name]

    def call(part: Pattern, shape: Shape, dtype: str) -> Expr:
        expect(_choices(part), "no operator of the pattern can be generated")
        op = chosen.setdefault(part, values.pick(_choices(part)))
        if op in (CONST, VAR):
            return values.constant(shape, dtype) if op is CONST else values.input(shape, dtype)
        parts = dict(enumerate(part.operands))
        if part.anywhere and (op.arity or 2) > 1 and values.chance(0.4):
            parts = {1: part.operands[0]}
        x = build(parts.get(0, f"free{len(named)}"), shape, dtype)
        result = sample(op, x, values, lambda i, shape, dtype: build(parts.get(i), shape, dtype))
        expect(elements(typical(result.type)) <= MAX_ELEMENTS, "too large")
        return result

    result = call(pattern, shape, values.dtype())
    expect(isinstance(result.type, TensorType), "rules rewrite tensors")
    return result


def instances(pattern: Pattern, values: Values, draws: int) -> Iterator[Expr]:
    """Operators that do not fit are kept for a while, so that one that takes few shapes gets its share."""
    chosen: dict[Pattern, Operator] = {}
    for _ in range(draws):
        try:
            yield instance(pattern, values, values.shape(), chosen)
            chosen.clear()
        except TypeCheckError:
            if values.chance(_GIVE_UP):
                chosen.clear()


def is_elementwise(pattern: Pattern) -> bool:
    operators = (op for node in pattern.nodes for op in node.operators)
    return all(op is CONST or Trait.POINTWISE in op.traits for op in operators)


def every_dtype(pattern: Pattern, values: Values, repeats: int) -> Iterator[Expr]:
    """Instances for each combination of the dtypes of the first operand and of the casts."""
    count = min(1 + sum(ops.cast in node.operators for node in pattern.nodes), MAX_SWEPT_DTYPES)
    for combination in itertools.product(dtypes.DTYPES, repeat=count):
        for _ in range(max(repeats // 4 ** (count - 1), 2)):
            values.next_dtypes = list(combination)
            with suppress(TypeCheckError):
                yield instance(pattern, values, (4,), {})
    values.next_dtypes = []
