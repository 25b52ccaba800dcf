"""Which operators keep the order of values. Each function takes a call and its operands' ranges."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from lowering.ir import dtypes
from lowering.ir.expr import Expr
from lowering.ir.facts import Order
from lowering.ir.ranges import Range

_STEEPEST = 16  # exponent; a power beyond it, or its root, rounds most values to 0 or 1
OrderRule: TypeAlias = Callable[..., Order | None]


def always(order: Order) -> OrderRule:
    return lambda node, *operands: order if dtypes.is_float(node.dtype) else None


def _square(y: float) -> float:
    return math.sqrt(y) and y * y


never_falls = always(Order(strict=False))
negative = always(Order(falls=True, inverse=lambda y: -y))
sqrt = always(Order(least=0, inverse=_square))
exp = always(Order(inverse=math.log))
log = always(Order(least=0, inverse=math.exp))
sigmoid = always(Order(inverse=lambda y: math.log(y) - math.log1p(-y)))
tanh = always(Order(inverse=math.atanh))
rises = always(Order())


def sloped(node: Expr, x: Range) -> Order | None:
    """Of an activation whose slope, where it is not 0 or 1, is `alpha`."""
    return Order(strict="beta" not in node.attrs) if 0 < node.attrs["alpha"] < math.inf else None


def along_axis(node: Expr, x: Range) -> Order:
    return Order(along=node.attrs["axis"])


def _larger(node: Expr, a: Range, b: Range) -> tuple[int, Range] | None:
    """The position of the operand that has the result's shape, and the range of the other, which is finite."""
    for position, other in ((0, b), (1, a)):
        if node.operands[position].shape == node.shape and other.finite and dtypes.is_float(node.dtype):
            return position, other
    return None


def add(node: Expr, a: Range, b: Range) -> Order | None:
    if (found := _larger(node, a, b)) is None:
        return None
    position, other = found
    sign, shift = (-1 if node.op.name == "subtract" else 1), other.only
    if shift is None:
        return Order(position, falls=sign < 0 < position)
    if position:
        return Order(1, falls=sign < 0, inverse=lambda y: (y - shift) * sign)
    return Order(0, inverse=lambda y: y - shift * sign)


def multiply(node: Expr, a: Range, b: Range) -> Order | None:
    if (found := _larger(node, a, b)) is None or found[1].spans_zero:
        return None
    position, factor = found[0], found[1].only
    return Order(position, falls=found[1].high < 0, inverse=None if factor is None else lambda y: y / factor)


def divide(node: Expr, a: Range, b: Range) -> Order | None:
    if (found := _larger(node, a, b)) is None or found[0] or b.spans_zero:
        return None
    divisor = b.only
    return Order(falls=b.high < 0, inverse=None if divisor is None else lambda y: y * divisor)


def power(node: Expr, x: Range, exponent: Range) -> Order | None:
    n = exponent.only
    if n is None or not 1 / _STEEPEST <= n <= _STEEPEST or node.operands[0].shape != node.shape:
        return None
    return Order(least=0, inverse=lambda y: math.pow(math.sqrt(y), 2 / n))
