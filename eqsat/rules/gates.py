"""Sigmoids and hard sigmoids that are spelled out, and the activations in which they gate their operand."""

from __future__ import annotations

import math

import numpy as np

from eqsat.rules.arithmetic import require_modest_factors, require_modest_shifts, require_regroupable
from eqsat.rules.examples import Bounded, example
from eqsat.rules.guards import NOT_FINITE, as_float64, constant, equals
from eqsat.rules.language import present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dtypes
from lowering.ir.expr import Expr
from lowering.ops.pointwise import clip_bounds

# A runtime's sigmoid errs by about one epsilon of 1. Below this, that is more than the rounding of its result.
_SIGMOID_TAIL = -4


def _number(constant: Term) -> float:
    number = present(constant.range.only, "a constant is not one number")
    require(math.isfinite(number), "a constant is not finite")
    return float(number)


def _hard_sigmoid(root: Term, x: Term, slope: float, shift: Term) -> Expr:
    """For a clip from 0 of `slope * x + shift`."""
    require_regroupable(root)
    require(root.dtype == "float32", "a hard sigmoid's attributes are float32")
    require(x.shape == root.shape, "a constant broadcasts the operand")
    low, high = clip_bounds(root.attrs, root.dtype)
    require(low == 0 and 0 < high < math.inf and slope, "the clip is no ramp from 0 to a bound")
    require_modest_factors(np.array([high, slope]))
    require_modest_shifts(as_float64(shift) / high)
    alpha, beta = (dtypes.nearest(number / high, "float32") for number in (slope, _number(shift)))
    gate = ops.hard_sigmoid(x, alpha, beta)
    return gate if high == 1 else gate * constant(high, root.dtype)


@rule(
    "clip(add(x, shift := const()))",
    exact=False,
    examples=[example(lambda x: ops.clip(x + 3, 0, 6), (4, 50))],
)
def recognize_shifted_ramp(root: Term, x: Term, shift: Term) -> Expr:
    """`clip(x + b, 0, h)` is `h` times a hard sigmoid."""
    return _hard_sigmoid(root, x, 1, shift)


@rule(
    "clip(add(multiply(x, slope := const()), shift := const()))",
    exact=False,
    examples=[example(lambda x: ops.clip(x * 0.2 + 0.5, 0, 1), (4, 50))],
)
def recognize_hard_sigmoid(root: Term, x: Term, slope: Term, shift: Term) -> Expr:
    """`clip(a * x + b, 0, 1)` is a hard sigmoid."""
    require(root.attrs["a_max"] == 1, "the upper bound is not 1")
    return _hard_sigmoid(root, x, _number(slope), shift)


@rule(
    "multiply(x, multiply(gate := (hard_sigmoid | sigmoid)(x), scale := const()))",
    "multiply(multiply(x, scale := const()), gate := (hard_sigmoid | sigmoid)(x))",
    exact=False,
    examples=[
        example(lambda x: x * (ops.hard_sigmoid(x) * 6), (4, 50)),
        example(lambda x: x * 0.25 * ops.sigmoid(x), (4, 50)),
    ],
)
def scale_after_gate(root: Term, x: Term, gate: Term, scale: Term) -> Expr:
    """A scale can come after the product of a gate and its operand, which is then one activation."""
    require_regroupable(root)
    require(_number(scale) != 0, "the scale is 0")
    require_modest_factors(as_float64(scale))
    return x * gate * scale


@rule(
    "multiply(x, gate := hard_sigmoid(x))",
    exact=False,
    examples=[example(lambda x: x * ops.hard_sigmoid(x, 1 / 6, 0.5), (4, 50))],
)
def recognize_hard_swish(x: Term, gate: Term) -> Expr:
    """`x * hard_sigmoid(x)` with a slope of 1/6 is a hard swish."""
    require(x.dtype == "float32", "a hard sigmoid's attributes are float32")
    is_sixth = dtypes.nearest(gate.attrs["alpha"], "float32") == dtypes.nearest(1 / 6, "float32")
    require(is_sixth and gate.attrs["beta"] == 0.5, "the gate is not hard swish's")
    return ops.hard_swish(x)


@rule(
    "divide(y, add(exp(negative(x)), one := const()))",
    exact=False,
    examples=[
        example(lambda x: 1 / (1 + ops.exp(-x)), Bounded(4, 50)),
        example(lambda x: x / (1 + ops.exp(-x)), Bounded(9)),
    ],
)
def recognize_sigmoid(root: Term, y: Term, x: Term, one: Term) -> Expr:
    """`1 / (1 + exp(-x))` is a sigmoid, and `x / (1 + exp(-x))` a SiLU."""
    require_regroupable(root)
    require(equals(one, 1) and x.shape == root.shape, "the divisor is not 1 + exp(-x)")
    require(x.range.low >= _SIGMOID_TAIL, "a runtime's sigmoid loses the tail below 0")
    if y.same(x):
        return x * ops.sigmoid(x)
    require(y.is_constant and equals(y, 1), "the dividend is neither 1 nor x")
    return ops.sigmoid(x)


@rule(
    "add(x, multiply(x, gate))",
    exact=False,
    examples=[
        example(lambda x: x + x * 0.5, (4, 5)),
        example(lambda x, s: x + x * ops.clip(s, 0.125, 1), (2, 3, 5), (3, 1)),
    ],
)
def factor_gated_sum(root: Term, x: Term, gate: Term) -> Expr:
    """`x + x * s` is `x * (1 + s)`, which goes through `x` once if `s` is small."""
    require_regroupable(root)
    require(gate.range.low > 0 or x.range.finite, NOT_FINITE)
    return x * (gate + 1)
