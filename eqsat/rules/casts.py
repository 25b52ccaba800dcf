"""Casts: collapsing chains, moving them past other operators, and storing values in narrower types."""

from __future__ import annotations

import math

from eqsat.rules.guards import (
    computed,
    constant,
    data_of,
    is_minus_zero,
    lossless,
    require_only_moves,
    with_data,
)
from eqsat.rules.language import present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dtypes, ranges
from lowering.ir.dtypes import Number, is_float, is_integer, width
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ops.pointwise import clip_bounds
from lowering.ops.pooling import windows_reach_data


def _cast(x: Expr, dtype: str) -> Expr:
    return x if x.dtype == dtype else ops.cast(x, dtype)


def _fits(x: Term, dtype: str) -> bool:
    """Whether every number of the range, NaN aside, has a cast to an integer type that does not wrap."""
    least, greatest = dtypes.limits(dtype)
    values = x.range
    return (
        values.magnitude < math.inf
        and least <= math.trunc(values.low)
        and math.trunc(values.high) <= greatest
    )


def _keeps_order(x: Term, dtype: str) -> bool:
    """Whether a <= b gives cast(a) <= cast(b), and NaN stays NaN."""
    return is_float(dtype) or (_fits(x, dtype) and not x.range.nan and (dtype != "bool" or x.range.whole))


def _uncast(x: Term, dtype: str) -> Expr:
    """A value of this dtype whose cast is `x`."""
    if x.is_constant and not x.producers(ops.cast):
        narrow = dtypes.convert(x.array(), dtype)
        require(
            dtypes.convert(narrow, x.dtype).tobytes() == x.array().tobytes(),
            "the constant does not survive the cast",
        )
        return constant(narrow, dtype)
    sources = (cast.operands[0] for cast in x.producers(ops.cast) if cast.operands[0].dtype == dtype)
    return present(next(sources, None), "an operand is not cast from the same dtype")


@rule("cast(x)", exact=True)
def drop_cast_to_same_dtype(root: Term, x: Term) -> Expr:
    """A cast to the dtype that a value has does nothing."""
    require(x.dtype == root.dtype, "the dtypes differ")
    return x


@rule("cast_like(x)", exact=True)
def concretize_cast_like(root: Term, x: Term) -> Expr:
    """The second operand only names a dtype."""
    return _cast(x, root.dtype)


@rule("cast(inner := cast(x))", exact=True)
def collapse_lossless_cast(root: Term, inner: Term, x: Term) -> Expr:
    """A cast that keeps every value of its operand's range need not come before another cast."""
    require(lossless(x, inner.dtype), "the inner cast can change a value")
    # An integer wraps into a narrow type, where a float has no specified result.
    same_overflow = is_float(x.dtype) == is_float(inner.dtype) or not is_integer(root.dtype)
    require(same_overflow or _fits(x, root.dtype), "the outer cast can overflow")
    # Libraries go to a 16-bit float through float32, which rounds twice if that loses something.
    narrow_float = is_float(root.dtype) and width(root.dtype) == 2
    require(not narrow_float or x.dtype == "float32" or lossless(x, "float32"), "the cast could round twice")
    return _cast(x, root.dtype)


@rule("cast(inner := cast(x))", exact=False)
def collapse_cast_through_integer(root: Term, inner: Term, x: Term) -> Expr:
    """Whole floats come back from an integer type as they were, but for the sign of zero."""
    require(
        is_float(x.dtype) and is_integer(inner.dtype) and is_float(root.dtype),
        "not a trip through an integer",
    )
    require(
        ranges.is_lossless(x.range, x.dtype, inner.dtype, zero_sign=False),
        "the inner cast can change a value",
    )
    return _cast(x, root.dtype)


@rule("cast(inner := cast(x))", exact=True)
def collapse_wrapping_casts(root: Term, inner: Term, x: Term) -> Expr:
    """Between integers, the bits that a cast drops are not missed by a later one that is no wider."""
    require(all(is_integer(value.dtype) for value in (x, inner, root)), "not all are integers")
    require(width(root.dtype) <= width(inner.dtype), "the outer cast is wider")
    return _cast(x, root.dtype)


@rule("cast(inner := cast(x))", exact=True, unspecified=True)
def truncate_once(root: Term, inner: Term, x: Term) -> Expr:
    """A float that fits two integer types truncates to the same number in both."""
    require(
        is_float(x.dtype) and is_integer(inner.dtype) and is_integer(root.dtype),
        "not a float made an integer",
    )
    require(_fits(x, inner.dtype) and _fits(x, root.dtype), "a cast can overflow")
    return ops.cast(x, root.dtype)


@rule("(moves | resamples)(..., inner := cast(x))", exact=True)
def move_before_cast(root: Term, inner: Term, x: Term) -> Expr:
    """Moving data commutes with a cast, so it can be done in the operand's dtype."""
    require_only_moves(root)
    require(any(inner.same(operand) for operand in data_of(root)), "the cast is of an index")
    data = [x if operand.same(inner) else _uncast(operand, x.dtype) for operand in data_of(root)]
    return ops.cast(with_data(root, data), root.dtype)


@rule("cast(move := (moves | resamples)())", exact=True)
def cast_before_move(root: Term, move: Term) -> Expr:
    """Moving data commutes with a cast, so it can be done in the result's dtype."""
    require_only_moves(move)
    return with_data(move, [_cast(operand, root.dtype) for operand in data_of(move)])


@rule("pad(cast(x), fill)", exact=True)
def pad_before_cast(root: Term, x: Term, fill: Term) -> Expr:
    """Padding commutes with a cast if the operand's dtype can represent the fill."""
    if root.attrs["pad_mode"] != "constant":
        return ops.cast(root.rebuilt(x, fill), root.dtype)
    require(fill.is_constant, "the fill is not constant")
    written = dtypes.convert(fill.array(), root.dtype)
    narrow = dtypes.convert(written, x.dtype)
    require(
        dtypes.convert(narrow, root.dtype).tobytes() == written.tobytes(), "the fill is not representable"
    )
    return ops.cast(root.rebuilt(x, constant(narrow, x.dtype)), root.dtype)


@rule("cast(padded := pad(x, fill := const()))", exact=True)
def cast_before_pad(root: Term, padded: Term, x: Term, fill: Term) -> Expr:
    """Padding commutes with a cast that is also applied to the fill."""
    return padded.rebuilt(_cast(x, root.dtype), constant(computed(ops.cast(fill, x.dtype)), root.dtype))


def _require_clip_commutes(x: Term, dtype: str) -> None:
    require(
        "bool" not in (x.dtype, dtype) and _keeps_order(x, dtype),
        "the cast does not keep the order of values",
    )
    rounds_to_zero = is_float(x.dtype) and is_float(dtype) and not lossless(x, dtype)
    require(not rounds_to_zero, "the cast can round a value to -0.0")


def _cast_bound(bound: Number, source: str, target: str) -> Number:
    if not is_float(target):
        return dtypes.nearest(bound, target)  # a bound beyond the type is beyond every value that is cast
    return float(dtypes.convert(constant(bound, source).attrs["value"].array(), target))


def _clip_like(clip: Term, x: Expr, low: Number, high: Number) -> Expr:
    return ops.relu(x) if clip.op is ops.relu else ops.clip(x, low, high)


@rule("(clip | relu)(cast(x))", exact=True)
def clip_before_cast(root: Term, x: Term) -> Expr:
    """A cast that keeps order commutes with a clip whose bounds the operand's dtype can represent."""
    _require_clip_commutes(x, root.dtype)
    low, high = clip_bounds(root.attrs, root.dtype)
    new_low, new_high = (dtypes.nearest(bound, x.dtype) for bound in (low, high))
    cast_low, cast_high = (_cast_bound(bound, x.dtype, root.dtype) for bound in (new_low, new_high))
    least, greatest = (
        _cast_bound(b, x.dtype, root.dtype) for b in clip_bounds({"a_min": -math.inf}, x.dtype)
    )
    exact_low = cast_low == low or (cast_low == least and low < least)
    exact_high = cast_high == high or (cast_high == greatest and high > greatest)
    require(low <= high and exact_low and exact_high, "a bound is not representable")
    require(is_float(x.dtype) or not (is_minus_zero(low) or is_minus_zero(high)), "a bound is -0.0")
    return ops.cast(_clip_like(root, x, new_low, new_high), root.dtype)


@rule("cast(clipped := (clip | relu)(x))", exact=True)
def cast_before_clip(root: Term, clipped: Term, x: Term) -> Expr:
    """A cast that keeps order commutes with a clip, whose bounds are cast too."""
    _require_clip_commutes(x, root.dtype)
    require(_keeps_order(clipped, root.dtype), "a bound does not fit the dtype")
    bounds = (_cast_bound(bound, x.dtype, root.dtype) for bound in clip_bounds(clipped.attrs, x.dtype))
    return _clip_like(clipped, _cast(x, root.dtype), *bounds)


def _require_selects_elements(select: Term) -> None:
    require(windows_reach_data(select) and not select.attrs.get("out_layout"), "a result can be padding")


@rule("selects(..., inner := cast(x))", exact=True)
def select_before_cast(root: Term, inner: Term, x: Term) -> Expr:
    """A cast that keeps order commutes with a minimum, a maximum or a max-pool."""
    _require_selects_elements(root)
    data = [x if operand.same(inner) else _uncast(operand, x.dtype) for operand in root.operands]
    # A constant that was cast back has kept its place in the order only if it did not wrap.
    ordered = all(
        _keeps_order(source, root.dtype) if isinstance(source, Term) else _keeps_order(operand, x.dtype)
        for source, operand in zip(data, root.operands, strict=True)
    )
    require(ordered and root.dtype != "bool", "the cast does not keep the order of values")
    return ops.cast(root.rebuilt(*data), root.dtype)


@rule("cast(select := selects())", exact=True)
def cast_before_select(root: Term, select: Term) -> Expr:
    """A cast that keeps order can come before a minimum, a maximum or a max-pool."""
    _require_selects_elements(select)
    ordered = all(_keeps_order(operand, root.dtype) for operand in select.operands)
    require(ordered, "the cast does not keep the order of values")
    return select.rebuilt(*(_cast(operand, root.dtype) for operand in select.operands))


def _narrowest(x: Term, *, zero_sign: bool) -> str:
    """The narrowest integer type that holds the range, or the value's own dtype if none is narrower."""
    narrower = (dtype for dtype in dtypes.INTEGERS if width(dtype) < width(x.dtype))
    holding = (d for d in narrower if ranges.is_lossless(x.eclass.range, x.dtype, d, zero_sign=zero_sign))
    return next(holding, x.dtype)


def _is_better_stored_later(x: Term, dtype: str, *, zero_sign: bool) -> bool:
    """Whether the value's one reader is elementwise, reads nothing else, and has a result that is as narrow."""
    readers = [user for user in x.eclass.users if user.is_input]
    if (
        len(readers) != 1
        or Trait.POINTWISE not in (reader := readers[0]).op.traits
        or reader.shape != x.shape
    ):
        return False
    alone = all(operand.same(x) or operand.is_constant for operand in reader.operands)
    return alone and not reader.same(x) and width(_narrowest(reader, zero_sign=zero_sign)) <= width(dtype)


def _narrowed(root: Term, *, zero_sign: bool) -> Expr:
    # Other forms of a value get their narrow versions from the rules that move casts.
    require(root.is_input or root.is_constant, "only the input's own values are narrowed")
    require(root.range.whole and not root.range.nan and root.rank, "not a tensor of whole numbers")
    dtype = _narrowest(root, zero_sign=zero_sign)
    require(dtype != root.dtype, "no narrower type holds the range")
    widens = root.op is ops.cast and width(root.operands[0].dtype) < width(root.dtype)
    require(not widens or not lossless(root.operands[0], root.dtype), "the operand is narrower already")
    require(not _is_better_stored_later(root, dtype, zero_sign=zero_sign), "its reader's result is as narrow")
    return ops.cast(ops.cast(root, dtype), root.dtype)


@rule("(operator | var | field | stop_fusion)()", exact=True)
def narrow(root: Term) -> Expr:
    """A value whose range fits a narrower integer type can be stored in it."""
    return _narrowed(root, zero_sign=True)


@rule("const()", exact=True)
def narrow_constant(root: Term) -> Expr:
    """So can an integer constant, which its readers then widen."""
    require(is_integer(root.dtype), "not integers")
    return _narrowed(root, zero_sign=True)


@rule(
    "(round | floor | ceil | trunc | sign | clip | multiply | negative | add | subtract | relu)()",
    exact=False,
)
def narrow_whole_floats(root: Term) -> Expr:
    """Whole floats that fit a narrower integer type can be stored in it, but for the sign of zero."""
    require(root.range.minus_zero, "the exact rule covers it")
    return _narrowed(root, zero_sign=False)
