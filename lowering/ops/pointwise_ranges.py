"""Range rules of the elementwise and broadcast operators.

Rounding is monotone, so bounds that are computed as the elements are need no slack.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from lowering.ir import dtypes, ranges
from lowering.ir.dims import Dim
from lowering.ir.dtypes import Number
from lowering.ir.expr import Expr
from lowering.ir.ranges import Range, between

INF = math.inf
_MAX_EXPONENT = 8
MAX_SIZE = 2**63  # of a symbolic dimension


def add(node: Expr, a: Range, b: Range) -> Range:
    nan = a.nan or b.nan or (a.low == -INF and b.high == INF) or (a.high == INF and b.low == -INF)
    result = between(a.low + b.low, a.high + b.high, node.dtype, nan=nan, whole=a.whole and b.whole)
    return replace(result, minus_zero=a.minus_zero and b.minus_zero)


def comparison(test: Callable[[Number, Number], bool]) -> Callable[[Expr, Range, Range], Range]:
    """For one of the four orderings. A NaN makes each of them false."""

    def rule(node: Expr, a: Range, b: Range) -> Range:
        ends = [test(a.low, b.high), test(a.high, b.low)]
        return Range(int(all(ends) and not (a.nan or b.nan)), int(any(ends)), whole=True)

    return rule


def _negated(x: Range) -> Range:
    return replace(x, low=-x.high, high=-x.low, minus_zero=x.spans_zero)


def subtract(node: Expr, a: Range, b: Range) -> Range:
    return add(node, a, _negated(b))


def negative(node: Expr, x: Range) -> Range:
    return between(-x.high, -x.low, node.dtype, nan=x.nan, whole=x.whole)


def absolute(node: Expr, x: Range) -> Range:
    low = 0 if x.spans_zero else min(abs(x.low), abs(x.high))
    return replace(between(low, x.magnitude, node.dtype, nan=x.nan, whole=x.whole), minus_zero=False)


def product(node: Expr, a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    nan = a.nan or b.nan or (a.spans_zero and b.magnitude == INF) or (b.spans_zero and a.magnitude == INF)
    return between(min(corners), max(corners), node.dtype, nan=nan, whole=a.whole and b.whole)


def multiply(node: Expr, a: Range, b: Range) -> Range:
    result = product(node, a, b)
    if node.operands[0] is node.operands[1] and dtypes.is_float(node.dtype):
        return replace(result, low=max(result.low, 0), nan=a.nan, minus_zero=False)
    positive = all(x.low >= 0 and not x.minus_zero for x in (a, b))
    return replace(result, minus_zero=False) if positive else result


def divide(node: Expr, a: Range, b: Range) -> Range:
    if b.spans_zero or (a.magnitude == INF and b.magnitude == INF):
        return ranges.full(node.dtype)
    pairs = [(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    if dtypes.is_float(node.dtype):
        corners = [x / y for x, y in pairs]
    else:
        corners = [abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) for x, y in pairs]
    return between(min(corners), max(corners), node.dtype, nan=a.nan or b.nan)


def _shift(apply: Callable[[int, int], int]) -> Callable[[Expr, Range, Range], Range]:
    def rule(node: Expr, x: Range, by: Range) -> Range:
        if not dtypes.is_integer(node.dtype) or not by.within(0, 8 * dtypes.width(node.dtype) - 1):
            return ranges.full(node.dtype)
        corners = [apply(int(a), int(b)) for a in (x.low, x.high) for b in (by.low, by.high)]
        return between(min(corners), max(corners), node.dtype)

    return rule


left_shift = _shift(lambda x, by: x << by)
right_shift = _shift(lambda x, by: x >> by)


def bitwise_and(node: Expr, a: Range, b: Range) -> Range:
    masks = [x.high for x in (a, b) if x.low >= 0]
    return between(0, min(masks), node.dtype) if masks else ranges.full(node.dtype)


def _extreme(pick: Callable[[Number, Number], Number]) -> Callable[[Expr, Range, Range], Range]:
    def rule(node: Expr, a: Range, b: Range) -> Range:
        return replace(a.hull(b), low=pick(a.low, b.low), high=pick(a.high, b.high))

    return rule


maximum = _extreme(max)
minimum = _extreme(min)


def clamped(x: Range, low: Number, high: Number) -> Range:
    """The range of min(max(x, low), high)."""
    reached = [bound for bound, hit in ((low, x.low < low), (high, max(x.high, low) > high)) if hit]
    return Range(
        min(max(x.low, low), high),
        min(max(x.high, low), high),
        x.nan,
        x.whole and all(math.isinf(bound) or bound == int(bound) for bound in reached),
        (x.minus_zero and low <= 0 <= high) or any(b == 0 and math.copysign(1, b) < 0 for b in reached),
    )


def cast(node: Expr, x: Range) -> Range:
    source, target = node.operands[0].dtype, node.dtype
    if target == "bool":
        return Range(int(not x.spans_zero), int(x.only != 0), whole=True)
    if dtypes.is_float(target):
        # A 64-bit integer rounds once here and may round twice in the reference.
        slack = (
            x.magnitude * dtypes.epsilon(target) if dtypes.is_integer(source) and x.magnitude > 2**24 else 0
        )
        result = between(x.low - slack, x.high + slack, target, nan=x.nan, whole=x.whole)
        underflows = x.low < 0 and not x.whole
        return replace(result, minus_zero=result.minus_zero and (x.minus_zero or underflows))
    return between(math.trunc(x.low), math.trunc(x.high), target) if x.finite else ranges.full(target)


def rounding(function: Callable[[Number], int]) -> Callable[[Expr, Range], Range]:
    def rule(node: Expr, x: Range) -> Range:
        low, high = (function(bound) if math.isfinite(bound) else bound for bound in (x.low, x.high))
        result = between(low, high, node.dtype, nan=x.nan, whole=True)
        return replace(result, minus_zero=result.minus_zero and (x.minus_zero or x.low < 0))

    return rule


def library_error(dtype: str) -> float:
    """How far a runtime's tanh, exp and the like may be from the true value, relative to it or to 1."""
    return 8 * dtypes.epsilon(dtype if dtypes.width(dtype) > 2 else "float32")


def increasing(
    function: Callable[[float], float], *, least: float = -INF, domain_start: float = -INF, scale: float = 0
) -> Callable[[Expr, Range], Range]:
    """The rule of a rising library function, whose result is never below `least`.

    Runtimes approximate it, and may pass its asymptotes: ONNX Runtime's tanh reaches 1.0000002. The error is
    relative to the result, or to `scale` where that is larger.
    """

    def rule(node: Expr, x: Range) -> Range:
        def bound(value: Number, direction: int) -> float:
            try:
                y = function(float(value))
            except (OverflowError, ValueError):
                return max(direction * INF, least)
            error = max(abs(y), scale) * library_error(node.dtype) + dtypes.smallest_normal(node.dtype)
            return max(y + direction * error if math.isfinite(y) else y, least)

        return between(bound(x.low, -1), bound(x.high, 1), node.dtype, nan=x.nan or x.low < domain_start)

    return rule


def rsqrt(node: Expr, x: Range) -> Range:
    if x.low <= 0:
        return ranges.full(node.dtype)
    slack = 8 * dtypes.epsilon(node.dtype)
    return between((1 - slack) / math.sqrt(x.high), (1 + slack) / math.sqrt(x.low), node.dtype, nan=x.nan)


def power(node: Expr, x: Range, exponent: Range) -> Range:
    n = exponent.only
    if n is None or not 0 < n <= _MAX_EXPONENT or (n != int(n) and x.low < 0):
        return ranges.full(node.dtype)
    # A runtime may round after each product.
    high = (
        float(min(x.magnitude, 1e38)) ** n * (1 + 16 * dtypes.epsilon(node.dtype))
        if x.magnitude < 1e38
        else INF
    )
    high += dtypes.smallest_normal(node.dtype)
    return between(-high if n % 2 == 1 and x.low < 0 else 0, high, node.dtype, nan=x.nan)


def gated(node: Expr, x: Range) -> Range:
    """The range of `x` times a gate from 0 to 1, as in GELU. The gate may not quite reach 0."""
    slack = 1 + library_error(node.dtype)
    low = -0.4 * slack + min(x.low, 0) * library_error(node.dtype)
    return between(low, max(x.high * slack, -low), node.dtype, nan=x.nan or x.low == -INF)


def leaky_relu(node: Expr, x: Range) -> Range:
    slope = dtypes.nearest(node.attrs["alpha"], node.dtype)
    if not 0 < slope <= 1:
        return ranges.full(node.dtype)
    return between(min(x.low, 0), max(x.high, 0), node.dtype, nan=x.nan)


def where(node: Expr, condition: Range, a: Range, b: Range) -> Range:
    if condition.only is not None:
        return a if condition.only else b
    test = node.operands[0]
    guards = test.op.name == "isnan" and test.operands[0] is node.operands[2]
    return a.hull(replace(b, nan=False) if guards else b)


def sign(node: Expr, x: Range) -> Range:
    return between(-1, 1, node.dtype, nan=dtypes.is_float(node.dtype) and not x.finite)


def up_to_one(*, signed: bool) -> Callable[[Expr, Range], Range]:
    """The rule of a library function whose true value is at most 1 in size."""

    def rule(node: Expr, x: Range) -> Range:
        high = 1 + library_error(node.dtype)
        return between(-high if signed else 0, high, node.dtype, nan=not x.finite)

    return rule


def total(node: Expr, x: Range, count: Dim) -> Range:
    """The range of a float sum of `count` elements, in any order."""
    most, least = (count, count) if isinstance(count, int) else (MAX_SIZE, 0)
    # Each partial sum rounds, but never by more than the term that is added.
    error = min((most + 2) * dtypes.epsilon(node.dtype), 2)
    low = x.low * most * (1 + error) if x.low < 0 else x.low * least * max(1 - error, 0)
    high = x.high * most * (1 + error) if x.high > 0 else x.high * least * max(1 - error, 0)
    result = between(low, high, node.dtype, nan=x.nan)
    return replace(result, nan=x.nan or (result.low, result.high) == (-INF, INF))
