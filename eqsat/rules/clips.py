"""Clips, relus, and the minima and maxima that act as clips."""

from __future__ import annotations

import math

from eqsat.rules.guards import data_of, is_minus_zero, require_only_moves, with_data
from eqsat.rules.language import present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir.dtypes import Number, is_float
from lowering.ir.expr import Expr
from lowering.ops.pointwise import clip_bounds
from lowering.ops.reshapes import transform_of


def _clamp(value: Number, low: Number, high: Number) -> Number:
    return min(max(value, low), high)


@rule("(clip | relu)(x)", exact=True)
def drop_clip_within_range(root: Term, x: Term) -> Expr:
    """A clip does nothing to values that already lie inside its bounds."""
    require(x.range.within(*clip_bounds(root.attrs, root.dtype)), "a value can lie outside the bounds")
    return x


@rule("(clip | relu)(inner := (clip | relu)(x))", exact=True)
def merge_clips(root: Term, inner: Term, x: Term) -> Expr:
    """Two clips are one, whose bounds are the inner bounds after the outer clip."""
    outer = clip_bounds(root.attrs, root.dtype)
    low, high = clip_bounds(inner.attrs, root.dtype)
    require(low <= high and outer[0] <= outer[1], "the bounds are crossed")
    bounds = [_clamp(bound, *outer) for bound in (low, high)]
    # Where the clips do not overlap at zero, one of them replaces -0.0 and the merged one would not.
    require(not is_float(x.dtype) or bounds != [0, 0], "the sign of zero could change")
    return ops.clip(x, *bounds)


@rule("clip(x)", exact=True)
def clip_as_relu(root: Term, x: Term) -> Expr:
    """A clip from 0 whose upper bound is never reached is a relu."""
    low, high = clip_bounds(root.attrs, root.dtype)
    require(low == 0 and not is_minus_zero(low) and high >= 0, "the lower bound is not 0")
    require(x.range.high <= high, "a value can exceed the upper bound")
    return ops.relu(x)


@rule("(maximum | minimum)(x, bound)", exact=True)
def drop_extreme_within_range(root: Term, x: Term, bound: Term) -> Expr:
    """A maximum or a minimum of values whose ranges do not overlap is always the same operand."""
    below, above = (bound.range, x.range) if root.op is ops.maximum else (x.range, bound.range)
    ties_differ = below.high == 0 and (x.range.minus_zero or bound.range.minus_zero)
    apart = below.high < above.low or (below.high == above.low and not ties_differ)
    require(apart and not bound.range.nan and x.shape == root.shape, "the ranges overlap")
    return x


def _as_clip(root: Term, x: Term, bound: Term) -> Expr:
    number = present(bound.range.only, "the bound is not one number")
    require(x.shape == root.shape, "the bound broadcasts the operand")
    return ops.clip(x, number, math.inf) if root.op is ops.maximum else ops.clip(x, -math.inf, number)


@rule("(maximum | minimum)(x, bound := const())", exact=True)
def extreme_as_clip(root: Term, x: Term, bound: Term) -> Expr:
    """A maximum or a minimum with one number is a clip."""
    require(not is_float(root.dtype) or not bound.range.spans_zero, "the sign of zero could change")
    return _as_clip(root, x, bound)


@rule("(maximum | minimum)(x, bound := const())", exact=False)
def extreme_with_zero_as_clip(root: Term, x: Term, bound: Term) -> Expr:
    """A maximum or a minimum with 0.0 is a clip, but for the sign of zero."""
    require(is_float(root.dtype) and bound.range.only == 0, "the bound is not 0.0")
    return _as_clip(root, x, bound)


@rule("(clip | relu)(move := (moves | resamples)((clip | relu)()))", exact=True)
def clip_before_move(root: Term, move: Term) -> Expr:
    """A clip commutes with moving data, and so can meet the clip before it."""
    require_only_moves(move)
    require(move.op is not ops.layout_transform or transform_of(move), "the transform pads")
    return with_data(move, [root.rebuilt(operand) for operand in data_of(move)])
