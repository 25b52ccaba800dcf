"""Layer and rms norms that are spelled out, however their products are grouped."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from itertools import product
from typing import TypeAlias

import numpy as np

from eqsat.rules.arithmetic import require_regroupable
from eqsat.rules.guards import constant, equals, full_rank
from eqsat.rules.language import Declined, present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.expr import Expr, var
from lowering.ops.reshapes import reshaped

Factors: TypeAlias = list[tuple[Term, int]]  # values, each with an exponent of 1 or -1

_ROOT = "deviation := (sqrt | rsqrt)(add(spread := (mean | variance)(), epsilon := const()))"
_TIMES = "(multiply | divide)"


def _factorings(node: Term, depth: int) -> Iterator[Factors]:
    """The ways to write a product as a list of factors, opening inner products up to a depth."""

    def options(x: Term, sign: int) -> Iterator[Factors]:
        yield [] if x.is_constant and not x.rank and equals(x, 1) else [(x, sign)]
        for inner in x.producers(ops.multiply, ops.divide) if depth else ():
            yield from ([(y, s * sign) for y, s in factors] for factors in _factorings(inner, depth - 1))

    a, b = node.operands
    for left, right in product(options(a, 1), options(b, -1 if node.op is ops.divide else 1)):
        yield left + right


def _is_mean_of(mean: Term, x: Term, axis: int) -> bool:
    found = mean.producers(ops.mean)
    return any(m.operands[0].same(x) and m.attrs["axis"] == (axis,) and m.attrs["keepdims"] for m in found)


def _uncentered(centered: Term, axis: int) -> Term | None:
    """The `x` of which this is `x - mean(x)`."""
    differences = (difference.operands for difference in centered.producers(ops.subtract))
    return next((x for x, mean in differences if _is_mean_of(mean, x, axis)), None)


def _is_mean_square(spread: Term, y: Term, axis: int) -> bool:
    if spread.op is ops.variance:
        x, mean = spread.operands
        source = _uncentered(y, axis)
        return (
            source is not None
            and source.same(x)
            and _is_mean_of(mean, x, axis)
            and not spread.attrs["unbiased"]
        )
    return any(all(map(y.same, square.operands)) for square in spread.operands[0].producers(ops.multiply))


def _vector(operand: Term, x: Expr, axis: int) -> Expr | None:
    """An operand that varies only along the axis, as a vector."""
    wanted = tuple(dim if i == axis else 1 for i, dim in enumerate(x.shape))
    return reshaped(operand, (x.shape[axis],)) if full_rank(operand.shape, x.rank) == wanted else None


def _spelled_norm(rng: random.Random) -> Expr:
    axis, dtype = rng.randrange(3), rng.choice(("float32", "float64"))
    x = var(f"x_{dtype}", (5, 4, 6), dtype)
    gamma = var(f"gamma{axis}_{dtype}", (x.shape[axis], *[1] * (2 - axis)), dtype)
    y = x - ops.mean(x, axis, keepdims=True) if rng.random() < 0.7 else x
    spread = ops.mean(y * y, axis, keepdims=True) + 1e-3
    root, inverse = ops.sqrt(spread), ops.rsqrt(spread)
    return rng.choice((y / root, y * inverse, y * (gamma * inverse), y * gamma / root, gamma / root * y))


@rule(
    f"{_TIMES}(..., {_ROOT})",
    f"{_TIMES}(..., {_TIMES}(..., {_ROOT}))",
    f"{_TIMES}(..., {_TIMES}(..., {_TIMES}(..., {_ROOT})))",
    exact=False,
    examples=[_spelled_norm],
)
def recognize_norm(root: Term, deviation: Term, spread: Term, epsilon: Term) -> Expr:
    """A value over its root mean square along one axis is an rms norm; a centered one is a layer norm."""
    require(
        len(spread.attrs["axis"]) == 1 and spread.attrs["keepdims"], "the statistic does not keep one axis"
    )
    require(deviation.shape == spread.shape, "epsilon broadcasts the statistic")
    (axis,), number = spread.attrs["axis"], present(epsilon.range.only, "epsilon is not one number")
    require(
        spread.operands[0].shape == root.shape and isinstance(root.shape[axis], int),
        "the shape is not the norm's",
    )
    divisor = -1 if deviation.op is ops.sqrt else 1
    for factors in _factorings(root, 2):
        rest = [factor for factor in factors if not (factor[0].same(deviation) and factor[1] == divisor)]
        if len(rest) != len(factors) - 1 or len(rest) > 2 or any(sign < 0 for _, sign in rest):
            continue
        for (y, _), *others in (rest, rest[::-1]) if rest else ():
            if y.shape != root.shape or not _is_mean_square(spread, y, axis):
                continue
            ones = constant(np.ones(dims.fixed(root.shape[axis])), root.dtype)
            if (gamma := _vector(others[0][0], root, axis) if others else ones) is None:
                continue
            if (x := _uncentered(y, axis)) is not None and x.shape == root.shape:
                return ops.layer_norm(x, gamma, gamma, axis, number, center=False, scale=bool(others))
            return ops.rms_norm(y, gamma, axis, number, scale=bool(others))
    raise Declined("the factors are not those of a norm")


@rule("multiply(norm := (layer_norm | rms_norm)(x), gamma)", exact=False)
def absorb_gamma(norm: Term, x: Term, gamma: Term) -> Expr:
    """A scale along the axis of a plain norm is its gamma."""
    require(not norm.attrs["scale"] and not norm.attrs.get("center"), "the norm has a scale or a shift")
    vector = present(_vector(gamma, x, norm.attrs["axis"]), "the scale is not a vector along the axis")
    return norm.rebuilt(x, *[vector] * (len(norm.operands) - 1), scale=True)


@rule("add(norm := layer_norm(x, gamma), beta)", exact=False)
def absorb_beta(norm: Term, x: Term, gamma: Term, beta: Term) -> Expr:
    """A shift along the axis of a layer norm that has none is its beta."""
    require(not norm.attrs["center"], "the norm has a shift")
    vector = present(_vector(beta, x, norm.attrs["axis"]), "the shift is not a vector along the axis")
    return norm.rebuilt(x, gamma if norm.attrs["scale"] else vector, vector, center=True)


@rule("add(multiply(x, scale), subtract(beta, multiply(center := mean(x), scale)))", exact=False)
def center_before_scaling(x: Term, scale: Term, beta: Term, center: Term) -> Expr:
    """`x * s + (b - mean(x) * s)` is `(x - mean(x)) * s + b`, the form in which a norm is recognised."""
    require_regroupable(x)
    require(center.attrs["keepdims"], "the mean does not keep its axes")
    require(scale.range.magnitude < math.inf, "the scale can be infinite")
    return (x - center) * scale + beta
