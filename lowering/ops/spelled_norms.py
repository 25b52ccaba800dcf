"""The range of a norm that is spelled out. Bounds on its parts alone would grow by 1 / sqrt(epsilon) in each layer."""

from __future__ import annotations

import math
from collections.abc import Callable

from lowering.ir import dims, dtypes, ranges
from lowering.ir.dtypes import Number
from lowering.ir.expr import CONST, Expr
from lowering.ir.ranges import Range

RangeRule = Callable[[Expr, Range, Range], Range]


def _number(x: Expr) -> Number | None:
    return x.attrs["value"].range.only if x.op is CONST else None


def _squared_count(total: Expr, x: Expr) -> int | None:
    """For `mean(x * x) + epsilon`: the elements in each mean."""
    if total.op.name != "add":
        return None
    mean, epsilon = sorted(total.operands, key=lambda y: y.op is CONST)
    if (
        mean.op.name != "mean"
        or not mean.attrs["keepdims"]
        or (_number(epsilon) or 0) < dtypes.smallest_normal(x.dtype)
    ):
        return None
    square, count = (
        mean.operands[0],
        dims.product(x.shape[axis] for axis in mean.attrs["axis"] if axis < x.rank),
    )
    if square.op.name not in ("multiply", "power") or square.operands[0] is not x or square.shape != x.shape:
        return None
    is_square = square.operands[1] is x if square.op.name == "multiply" else _number(square.operands[1]) == 2
    return count if is_square and isinstance(count, int) and mean.shape == total.shape else None


def _under_root(factor: Expr, *, inverse: bool) -> Expr | None:
    if inverse and factor.op.name == "divide" and _number(factor.operands[0]) == 1:
        root = factor.operands[1]
        return _under_root(root, inverse=False) if root.shape == factor.shape else None
    return factor.operands[0] if factor.op.name == ("rsqrt" if inverse else "sqrt") else None


def normalizing(rule: RangeRule) -> RangeRule:
    """Of a product or a quotient: a finite element is at most sqrt(n) times the root mean square of n."""

    def tighter(node: Expr, *operands: Range) -> Range:
        result, multiplies = rule(node, *operands), node.op.name == "multiply"
        for at in range(1 + multiplies) if node.dtype in ("float32", "float64") else ():
            total = _under_root(node.operands[1 - at], inverse=multiplies)
            if (
                total is not None
                and operands[at].finite
                and (count := _squared_count(total, node.operands[at]))
            ):
                bound = 2 * math.sqrt(count)  # twice, for the rounding of a long sum
                return result.intersection(ranges.between(-bound, bound, node.dtype))
        return result

    return tighter
