"""Identities, and regrouping of arithmetic with constants."""

from __future__ import annotations

import random

import numpy as np

from eqsat.rules.guards import (
    as_float64,
    broadcast_as,
    computed,
    constant,
    equals,
    is_plus_zero,
    on_axis,
)
from eqsat.rules.language import equation, fact, present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir.dtypes import Array, is_float, is_integer
from lowering.ir.expr import Expr, var
from lowering.ir.operator import Operator
from lowering.ir.types import elements

# Regrouping moves an error of about eps * |shift| onto small results; up to this size that counts as rounding.
MODEST_SHIFT = 256
# Factors that are further from 1 than this are there to over- or underflow, or to prevent it.
MODEST_FACTOR = 2.0**24


def require_regroupable(x: Expr) -> None:
    require(x.dtype in ("float32", "float64"), "arithmetic is regrouped only in float32 and float64")


def require_modest_factors(*factors: Array) -> None:
    for factor in factors:
        sizes = np.abs(factor[factor != 0])
        require(np.all((sizes <= MODEST_FACTOR) & (sizes >= 1 / MODEST_FACTOR)), "a factor is extreme")


def require_modest_shifts(*shifts: Array) -> None:
    require(all(np.all(np.abs(shift) <= MODEST_SHIFT) for shift in shifts), "large terms could cancel")


def _require_no_growth(result: Expr, *parts: Term) -> None:
    require(
        elements(result.type) <= max(elements(part.type) for part in parts),
        "the constants broadcast each other",
    )


@rule("add(x, zero := const())", "(subtract | left_shift | right_shift)(x, zero := const())", exact=True)
def drop_zero(root: Term, x: Term, zero: Term) -> Expr:
    """Adding, subtracting or shifting by 0 does nothing."""
    require(equals(zero, 0), "the constant is not 0")
    if is_float(root.dtype):
        require(root.op in (ops.add, ops.subtract), "a shift makes a float whole")
        neutral = root.op is ops.subtract and is_plus_zero(zero)
        require(neutral or not x.range.minus_zero, "-0.0 would become 0.0")
    return broadcast_as(x, root)


@rule("add(x, zero := const())", "subtract(x, zero := const())", exact=False)
def drop_float_zero(root: Term, x: Term, zero: Term) -> Expr:
    """Adding 0.0 changes only the sign of zero."""
    require(is_float(root.dtype) and equals(zero, 0), "the constant is not 0.0")
    return broadcast_as(x, root)


@rule("multiply(x, one := const())", "(divide | power)(x, one := const())", exact=True)
def drop_one(root: Term, x: Term, one: Term) -> Expr:
    """Multiplying, dividing or raising by 1 does nothing."""
    require(equals(one, 1), "the constant is not 1")
    return broadcast_as(x, root)


@equation("negative(negative(x))", "logical_not(logical_not(x))", "bitwise_not(bitwise_not(x))", exact=True)
def cancel_negations(x: Term) -> Expr:
    """Two negations cancel."""
    return x


@fact("a value can have a fraction")
def whole(x: Term) -> bool:
    return x.range.whole


@equation("(round | floor | ceil | trunc)(x)", when=[whole("x")], exact=True)
def drop_rounding_of_whole(x: Term) -> Expr:
    """Whole numbers need no rounding."""
    return x


@fact("a value can be negative")
def never_negative(x: Term) -> bool:
    return x.range.low >= 0 and not x.range.minus_zero


@equation("abs(x)", when=[never_negative("x")], exact=True)
def drop_abs_of_positive(x: Term) -> Expr:
    """A value that is never negative is its own magnitude."""
    return x


def _both_orders(rng: random.Random) -> Expr:
    op, dtype = rng.choice((ops.add, ops.multiply, ops.maximum, ops.minimum)), rng.choice(("int8", "float32"))
    a, b = var("a", (8,), dtype), var("b", (8,), dtype)
    return op(a, b) - op(b, a)


@rule("(add | multiply | maximum | minimum)(a, b)", exact=True, examples=[_both_orders])
def share_commuted(root: Term, a: Term, b: Term) -> Expr:
    """`a + b` and `b + a` are the same value, so only one of them is computed."""
    twin = root.graph.find(root, (b, a))
    return present(None if twin is None or twin.same(root) else twin, "the program has no commuted copy")


@rule("bias_add(x, bias)", exact=True)
def bias_add_as_add(root: Term, x: Term, bias: Term) -> Expr:
    """A `bias_add` is an ordinary addition that broadcasts the bias."""
    return x + on_axis(bias, root.attrs["axis"], x.rank)


@equation("subtract(x, c := const())", exact=True)
def subtract_as_add(x: Term, c: Term) -> Expr:
    """Subtracting a constant is adding its negative, which joins other sums."""
    return x + -c


@rule("divide(x, c := const())", exact=False)
def divide_as_multiply(x: Term, c: Term) -> Expr:
    """Dividing by a constant is multiplying by its reciprocal."""
    require_regroupable(x)
    require(c.range.finite and np.all(c.array() != 0), "the divisor has no reciprocal")
    require_modest_factors(as_float64(c))
    return x * constant(1 / as_float64(c), x.dtype)


@rule("power(x, two := const())", exact=False)
def square_as_multiply(root: Term, x: Term, two: Term) -> Expr:
    """The square of a value is that value times itself."""
    require(equals(two, 2), "the exponent is not 2")
    return broadcast_as(x * x, root)


@rule("divide(one := const(), sqrt(x))", exact=False)
def reciprocal_root(root: Term, one: Term, x: Term) -> Expr:
    """One over a square root is one operator."""
    require(equals(one, 1), "the dividend is not 1")
    return broadcast_as(ops.rsqrt(x), root)


def _combined(op: Operator, x: Term, a: Term, b: Term) -> Expr:
    _require_no_growth(op(a, b), a, b)
    return op(x, op(a, b))


@rule(
    "add(inner := add(x, a := const()), b := const())",
    "multiply(inner := multiply(x, a := const()), b := const())",
    exact=True,
)
def combine_integer_constants(root: Term, x: Term, a: Term, b: Term) -> Expr:
    """Integer constants can be combined, since sums and products wrap alike in any grouping."""
    require(is_integer(root.dtype), "not integers")
    return _combined(root.op, x, a, b)


@rule("add(inner := add(x, a := const()), b := const())", exact=False)
def combine_shifts(root: Term, x: Term, a: Term, b: Term) -> Expr:
    """Two constants that are added in turn can be added as one, unless they are large and cancel."""
    require_regroupable(root)
    result = _combined(ops.add, x, a, b)
    first, both = np.abs(as_float64(a)), np.abs(computed(a + b))
    require(np.all(np.isfinite(both)), "the sum is not finite")
    require_modest_shifts(np.where(first > 4 * both, first, 0))
    return result


@rule("multiply(inner := multiply(x, a := const()), b := const())", exact=False)
def combine_scales(root: Term, x: Term, a: Term, b: Term) -> Expr:
    """Multiplying by two constants in turn is multiplying by their product."""
    require_regroupable(root)
    result = _combined(ops.multiply, x, a, b)
    require_modest_factors(as_float64(a), as_float64(b), computed(a * b))
    return result


@rule("multiply(inner := add(x, shift := const()), scale := const())", exact=False)
def scale_before_shift(root: Term, x: Term, shift: Term, scale: Term) -> Expr:
    """`(x + b) * a` is `x * a + b * a`, whose scale and shift can each join a neighbouring one."""
    require_regroupable(root)
    _require_no_growth(shift * scale, shift, scale)
    require_modest_factors(as_float64(scale))
    require_modest_shifts(as_float64(shift), computed(shift * scale))
    return x * scale + shift * scale
