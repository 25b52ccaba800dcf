"""GELU that is spelled out, however its products are grouped."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import polynomial

from eqsat.rules.arithmetic import require_modest_factors, require_regroupable
from eqsat.rules.examples import example
from eqsat.rules.guards import constant
from eqsat.rules.language import Declined, present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dtypes
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.operator import Operator

_DEPTH = 6
_ULPS = 4  # a coefficient is the product of a few constants, each rounded to the dtype
_SLOPE = math.sqrt(2 / math.pi)
# The curve in each form of GELU: the form's name, and the polynomial of x that the curve takes.
_FORMS = {ops.erf: ("none", [0, math.sqrt(0.5)]), ops.tanh: ("tanh", [0, _SLOPE, 0, _SLOPE * 0.044715])}
_ARITHMETIC: dict[Operator, Callable[[Array, Array], Array | None]] = {
    ops.add: polynomial.polyadd,
    ops.subtract: polynomial.polysub,
    ops.multiply: polynomial.polymul,
    ops.divide: lambda a, b: a / b if len(b) == 1 and b[0] else None,
    ops.power: lambda a, b: polynomial.polypow(a, int(b[0])) if list(b) in ([2], [3]) else None,
}
_CURVE = "curve := (erf | tanh)(argument)"


def _coefficients(value: Term, x: Term, depth: int = _DEPTH) -> Array | None:
    """The value as a polynomial of `x`, lowest power first."""
    if value.same(x):
        return np.array([0.0, 1.0])
    if value.is_constant:
        only = value.range.only
        return np.array([float(only)]) if only is not None and math.isfinite(only) else None
    for node in value.producers(*_ARITHMETIC)[:1] if depth else ():
        a, b = (_coefficients(operand, x, depth - 1) for operand in node.operands)
        return None if a is None or b is None else _ARITHMETIC[node.op](a, b)
    return None


def _matches(found: Array | None, wanted: list[float], dtype: str) -> bool:
    if found is None or len(found) != len(wanted):
        return False
    return bool(np.allclose(found, wanted, rtol=_ULPS * dtypes.epsilon(dtype), atol=0))


GELU_PATTERNS = (
    f"multiply(factor, gate := add({_CURVE}, const()))",
    f"multiply(factor, gate := add(multiply({_CURVE}, const()), const()))",
    f"multiply(factor, gate := multiply(add({_CURVE}, const()), const()))",
)


def gelu_in(root: Term, factor: Term, gate: Term, curve: Term, argument: Term) -> tuple[Term, str, float]:
    """For a match of those patterns: the operand of the GELU, its form, and the factor on it."""
    require_regroupable(root)
    line = present(_coefficients(gate, curve), "the gate is no function of the curve")
    require(len(line) == 2 and line[0] == line[1], "the gate is no multiple of 1 plus the curve")
    form, wanted = _FORMS[curve.op]
    unscaled = (x for node in factor.producers(ops.multiply, ops.divide) for x in node.operands)
    for x in (factor, *unscaled):
        if x.shape != root.shape or not _matches(_coefficients(argument, x), wanted, root.dtype):
            continue
        slope = _coefficients(factor, x)
        if slope is not None and len(slope) == 2 and slope[0] == 0:
            scale = 2 * slope[1:] * line[0]
            require_modest_factors(scale)
            return x, form, float(scale[0])
    raise Declined("the curve's argument is not GELU's")


def spelled_gelu(x: Expr, form: str, scale: float = 1) -> Expr:
    """In the grouping that runtimes fuse, or else in the one with the fewest operators."""
    curve = (
        ops.erf(x / math.sqrt(2)) if form == "none" else ops.tanh((x * x * (_SLOPE * 0.044715) + _SLOPE) * x)
    )
    return x * (curve + 1) * (scale / 2)


@rule(
    *GELU_PATTERNS,
    exact=False,
    examples=[
        example(lambda x: spelled_gelu(x, "none"), (4, 50)),
        example(lambda x: x * 0.5 * (1 + ops.tanh(_SLOPE * (x + 0.044715 * x**3))), (4, 50)),
    ],
)
def recognize_gelu(root: Term, factor: Term, gate: Term, curve: Term, argument: Term) -> Expr:
    """`x * (1 + erf(x / sqrt(2)))` is twice a GELU, and so is its approximation by tanh."""
    x, form, scale = gelu_in(root, factor, gate, curve, argument)
    return ops.gelu(x, form) if scale == 1 else ops.gelu(x, form) * constant(scale, root.dtype)
