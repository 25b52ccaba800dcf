"""Clips, relus, and the minima and maxima that act as clips."""

from __future__ import annotations

import math

from eqsat.rules.guards import adds_no_element, data_of, is_minus_zero, only_moves, with_data
from eqsat.rules.language import equation, fact
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir.dtypes import Number, is_float
from lowering.ir.expr import Expr
from lowering.ops.pointwise import clip_bounds


def _bounds(clip: Term) -> tuple[Number, Number]:
    return clip_bounds(clip.attrs, clip.dtype)


@fact("a value can lie outside the bounds")
def inside_bounds(x: Term, clip: Term) -> bool:
    return x.range.within(*_bounds(clip))


@equation("(clip | relu)(x)", when=[inside_bounds("x", "root")], exact=True)
def drop_clip_within_range(x: Term) -> Expr:
    """A clip does nothing to values that already lie inside its bounds."""
    return x


def _merged_bounds(outer: Term, inner: Term) -> list[Number]:
    low, high = _bounds(outer)
    return [min(max(bound, low), high) for bound in _bounds(inner)]


@fact("the bounds are crossed")
def bounds_in_order(clip: Term) -> bool:
    low, high = _bounds(clip)
    return low <= high


@fact("the sign of zero could change")
def overlap_beyond_zero(outer: Term, inner: Term) -> bool:
    """Where the clips do not overlap at zero, one of them replaces -0.0 and the merged one would not."""
    return not is_float(outer.dtype) or _merged_bounds(outer, inner) != [0, 0]


@equation(
    "(clip | relu)(inner := (clip | relu)(x))",
    when=[bounds_in_order("root"), bounds_in_order("inner"), overlap_beyond_zero("root", "inner")],
    exact=True,
)
def merge_clips(root: Term, inner: Term, x: Term) -> Expr:
    """Two clips in a row are one, whose bounds are the inner bounds clipped by the outer ones."""
    return ops.clip(x, *_merged_bounds(root, inner))


@fact("the lower bound is not 0")
def starts_at_zero(clip: Term) -> bool:
    low, high = _bounds(clip)
    return low == 0 and not is_minus_zero(low) and high >= 0


@fact("a value can exceed the upper bound")
def below_upper_bound(x: Term, clip: Term) -> bool:
    return x.range.high <= _bounds(clip)[1]


@equation("clip(x)", when=[starts_at_zero("root"), below_upper_bound("x", "root")], exact=True)
def clip_as_relu(x: Term) -> Expr:
    """A clip from 0 whose upper bound is never reached is a relu."""
    return ops.relu(x)


@fact("the bound broadcasts the operand")
def same_shape(x: Term, y: Term) -> bool:
    return x.shape == y.shape


@fact("the ranges overlap")
def always_picks(extreme: Term, x: Term, other: Term) -> bool:
    below, above = (other.range, x.range) if extreme.op is ops.maximum else (x.range, other.range)
    ties_differ = below.high == 0 and (x.range.minus_zero or other.range.minus_zero)
    return (below.high < above.low or (below.high == above.low and not ties_differ)) and not other.range.nan


@equation(
    "(maximum | minimum)(x, bound)",
    when=[always_picks("root", "x", "bound"), same_shape("x", "root")],
    exact=True,
)
def drop_extreme_within_range(x: Term) -> Expr:
    """A maximum or a minimum of values whose ranges do not overlap is always the same operand."""
    return x


def _as_clip(root: Term, x: Term, bound: Term) -> Expr:
    number = bound.range.low
    return ops.clip(x, number, math.inf) if root.op is ops.maximum else ops.clip(x, -math.inf, number)


@fact("the sign of zero could change")
def no_float_zero(bound: Term) -> bool:
    return not is_float(bound.dtype) or not bound.range.spans_zero


@fact("the bound is not one number")
def one_number(bound: Term) -> bool:
    return bound.range.only is not None


@equation(
    "(maximum | minimum)(x, bound := const())",
    when=[no_float_zero("bound"), one_number("bound"), same_shape("x", "root")],
    exact=True,
)
def extreme_as_clip(root: Term, x: Term, bound: Term) -> Expr:
    """A maximum or a minimum with one number is a clip."""
    return _as_clip(root, x, bound)


@fact("the bound is not 0.0")
def float_zero(bound: Term) -> bool:
    return is_float(bound.dtype) and bound.range.only == 0


@equation(
    "(maximum | minimum)(x, bound := const())",
    when=[float_zero("bound"), same_shape("x", "root")],
    exact=False,
)
def extreme_with_zero_as_clip(root: Term, x: Term, bound: Term) -> Expr:
    """A maximum or a minimum with 0.0 is a clip, but for the sign of zero."""
    return _as_clip(root, x, bound)


@equation(
    "(clip | relu)(move := (moves | resamples)((clip | relu)()))",
    when=[only_moves("move"), adds_no_element("move")],
    exact=True,
)
def clip_before_move(root: Term, move: Term) -> Expr:
    """A clip commutes with moving data, and so can meet the clip before it."""
    return with_data(move, [root.rebuilt(operand) for operand in data_of(move)])
