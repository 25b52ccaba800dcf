"""Casts: collapsing chains, moving them past other operators, and storing values in narrower types."""

from __future__ import annotations

import math

from eqsat.rules.guards import (
    computed,
    constant,
    data_of,
    is_minus_zero,
    lossless,
    only_moves,
    picks_an_element,
    with_data,
)
from eqsat.rules.language import equation, fact, present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dtypes, ranges
from lowering.ir.dtypes import Number, is_float, is_integer, width
from lowering.ir.expr import Expr
from lowering.ops.pointwise import clip_bounds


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


@fact("the dtypes differ")
def same_dtype(x: Term, y: Term) -> bool:
    return x.dtype == y.dtype


@equation("cast(x)", when=[same_dtype("x", "root")], exact=True)
def drop_cast_to_same_dtype(x: Term) -> Expr:
    """A cast to the dtype that a value has does nothing."""
    return x


@equation("cast_like(x)", exact=True)
def concretize_cast_like(root: Term, x: Term) -> Expr:
    """A cast to the dtype of another value is a plain cast."""
    return ops.cast(x, root.dtype)


@fact("the inner cast can change a value")
def lossless_cast(x: Term, cast: Term) -> bool:
    return lossless(x, cast.dtype)


@fact("the outer cast can overflow")
def overflows_alike(x: Term, inner: Term, outer: Term) -> bool:
    """An integer wraps into a narrow type, where a float has no specified result."""
    return is_float(x.dtype) == is_float(inner.dtype) or not is_integer(outer.dtype) or _fits(x, outer.dtype)


@fact("the cast could round twice")
def rounds_once(x: Term, cast: Term) -> bool:
    """Libraries go to a 16-bit float through float32, which rounds twice if that loses something."""
    return not (is_float(cast.dtype) and width(cast.dtype) == 2) or lossless(x, "float32")


@equation(
    "cast(inner := cast(x))",
    when=[lossless_cast("x", "inner"), overflows_alike("x", "inner", "root"), rounds_once("x", "root")],
    exact=True,
)
def collapse_lossless_cast(root: Term, x: Term) -> Expr:
    """A cast that keeps every value of its operand's range need not come before another cast."""
    return root.rebuilt(x)


@fact("not a trip through an integer")
def through_integer(x: Term, inner: Term, outer: Term) -> bool:
    return is_float(x.dtype) and is_integer(inner.dtype) and is_float(outer.dtype)


@fact("the inner cast can change a value")
def keeps_numbers(x: Term, cast: Term) -> bool:
    return ranges.is_lossless(x.range, x.dtype, cast.dtype, zero_sign=False)


@equation(
    "cast(inner := cast(x))",
    when=[through_integer("x", "inner", "root"), keeps_numbers("x", "inner")],
    exact=False,
)
def collapse_cast_through_integer(root: Term, x: Term) -> Expr:
    """Whole floats come back from an integer type as they were, but for the sign of zero."""
    return root.rebuilt(x)


@fact("not all are integers")
def integers(x: Term, inner: Term, outer: Term) -> bool:
    return all(is_integer(value.dtype) for value in (x, inner, outer))


@fact("the outer cast is wider")
def no_wider(outer: Term, inner: Term) -> bool:
    return width(outer.dtype) <= width(inner.dtype)


@equation(
    "cast(inner := cast(x))", when=[integers("x", "inner", "root"), no_wider("root", "inner")], exact=True
)
def collapse_wrapping_casts(root: Term, x: Term) -> Expr:
    """A cast between integers is not needed before another one that is no wider."""
    return root.rebuilt(x)


@fact("not a float made an integer")
def truncates(x: Term, cast: Term) -> bool:
    return is_float(x.dtype) and is_integer(cast.dtype)


@fact("a cast can overflow")
def fits(x: Term, cast: Term) -> bool:
    return _fits(x, cast.dtype)


@equation(
    "cast(inner := cast(x))",
    when=[truncates("x", "inner"), truncates("x", "root"), fits("x", "inner"), fits("x", "root")],
    exact=True,
    unspecified=True,
)
def truncate_once(root: Term, x: Term) -> Expr:
    """A float that fits two integer types truncates to the same number in both."""
    return root.rebuilt(x)


@fact("it has several operands")
def one_data_operand(node: Term) -> bool:
    return len(data_of(node)) == 1


@equation(
    "(moves | resamples)(inner := cast(x))", when=[only_moves("root"), one_data_operand("root")], exact=True
)
def move_before_cast(root: Term, inner: Term, x: Term) -> Expr:
    """Moving data commutes with a cast, so it can be done in the operand's dtype."""
    return inner.rebuilt(with_data(root, [x]))


@rule("(concatenate | stack)(..., inner := cast(x))", exact=True)
def join_before_cast(root: Term, inner: Term, x: Term) -> Expr:
    """Parts that are all cast from one dtype can be joined before the cast."""
    return inner.rebuilt(root.rebuilt(*(x if y.same(inner) else _uncast(y, x.dtype) for y in root.operands)))


@equation("cast(move := (moves | resamples)())", when=[only_moves("move")], exact=True)
def cast_before_move(root: Term, move: Term) -> Expr:
    """Moving data commutes with a cast, so it can be done in the result's dtype."""
    return with_data(move, [root.rebuilt(operand) for operand in data_of(move)])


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


@fact("the cast does not keep the order of values")
def keeps_order(x: Term, cast: Term) -> bool:
    return "bool" not in (x.dtype, cast.dtype) and _keeps_order(x, cast.dtype)


@fact("the cast can round a value to -0.0")
def makes_no_minus_zero(x: Term, cast: Term) -> bool:
    return not (is_float(x.dtype) and is_float(cast.dtype)) or lossless(x, cast.dtype)


def _cast_bound(bound: Number, source: str, target: str) -> Number:
    if not is_float(target):
        return dtypes.nearest(bound, target)  # a bound beyond the type is beyond every value that is cast
    return float(dtypes.convert(constant(bound, source).attrs["value"].array(), target))


def _clip_like(clip: Term, x: Expr, low: Number, high: Number) -> Expr:
    return ops.relu(x) if clip.op is ops.relu else ops.clip(x, low, high)


def _bounds_in(clip: Term, dtype: str) -> list[Number]:
    return [dtypes.nearest(bound, dtype) for bound in clip_bounds(clip.attrs, clip.dtype)]


@fact("a bound is not representable")
def represents_bounds(x: Term, clip: Term) -> bool:
    low, high = clip_bounds(clip.attrs, clip.dtype)
    cast_low, cast_high, least, greatest = (
        _cast_bound(bound, x.dtype, clip.dtype)
        for bound in (*_bounds_in(clip, x.dtype), *clip_bounds({"a_min": -math.inf}, x.dtype))
    )
    exact_low = cast_low == low or (cast_low == least and low < least)
    return low <= high and exact_low and (cast_high == high or (cast_high == greatest and high > greatest))


@fact("a bound is -0.0")
def represents_zeros(x: Term, clip: Term) -> bool:
    return is_float(x.dtype) or not any(map(is_minus_zero, clip_bounds(clip.attrs, clip.dtype)))


@equation(
    "(clip | relu)(inner := cast(x))",
    when=[
        keeps_order("x", "inner"),
        makes_no_minus_zero("x", "inner"),
        represents_bounds("x", "root"),
        represents_zeros("x", "root"),
    ],
    exact=True,
)
def clip_before_cast(root: Term, inner: Term, x: Term) -> Expr:
    """A cast that keeps order commutes with a clip whose bounds the operand's dtype can represent."""
    return inner.rebuilt(_clip_like(root, x, *_bounds_in(root, x.dtype)))


@fact("a bound does not fit the dtype")
def bounds_fit(clip: Term, cast: Term) -> bool:
    return _keeps_order(clip, cast.dtype)


@equation(
    "cast(clipped := (clip | relu)(x))",
    when=[keeps_order("x", "root"), makes_no_minus_zero("x", "root"), bounds_fit("clipped", "root")],
    exact=True,
)
def cast_before_clip(root: Term, clipped: Term, x: Term) -> Expr:
    """A cast that keeps order commutes with a clip, whose bounds are cast too."""
    bounds = (_cast_bound(bound, x.dtype, root.dtype) for bound in clip_bounds(clipped.attrs, x.dtype))
    return _clip_like(clipped, root.rebuilt(x), *bounds)


@fact("the cast does not keep the order of values")
def keeps_rank_order(x: Term, cast: Term) -> bool:
    return cast.dtype != "bool" and _keeps_order(x, cast.dtype)


@equation(
    "selects(inner := cast(x))",
    when=[one_data_operand("root"), picks_an_element("root"), keeps_rank_order("x", "inner")],
    exact=True,
)
def select_before_cast(root: Term, inner: Term, x: Term) -> Expr:
    """A cast that keeps order commutes with taking the least or the greatest element, as a max-pool does."""
    return inner.rebuilt(root.rebuilt(x))


@rule("(maximum | minimum)(inner := cast(x), other)", exact=True)
def extreme_before_cast(root: Term, inner: Term, x: Term, other: Term) -> Expr:
    """A cast that keeps order commutes with a minimum or a maximum of values of one dtype."""
    y = _uncast(other, x.dtype)
    keeps_rank_order.require(x, inner)
    # A constant that was cast back has kept its place in the order only if it did not wrap.
    ordered = _keeps_order(y, root.dtype) if isinstance(y, Term) else _keeps_order(other, x.dtype)
    require(ordered, "the other operand's cast does not keep its order")
    return inner.rebuilt(root.rebuilt(*(x if operand.same(inner) else y for operand in root.operands)))


@fact("the cast does not keep the order of values")
def keeps_order_of_operands(select: Term, cast: Term) -> bool:
    return all(_keeps_order(operand, cast.dtype) for operand in select.operands)


@equation(
    "cast(select := selects())",
    when=[picks_an_element("select"), keeps_order_of_operands("select", "root")],
    exact=True,
)
def cast_before_select(root: Term, select: Term) -> Expr:
    """A cast that keeps order can come before a minimum, a maximum or a max-pool."""
    return select.rebuilt(*map(root.rebuilt, select.operands))


def narrowest(x: Term, *, zero_sign: bool) -> str:
    """The narrowest integer type that holds the range, or the value's own dtype if none is narrower."""
    narrower = (dtype for dtype in dtypes.INTEGERS if width(dtype) < width(x.dtype))
    holding = (d for d in narrower if ranges.is_lossless(x.eclass.range, x.dtype, d, zero_sign=zero_sign))
    return next(holding, x.dtype)


def _narrowed(root: Term, *, zero_sign: bool) -> Expr:
    require(root.range.whole and not root.range.nan and root.rank, "not a tensor of whole numbers")
    dtype = narrowest(root, zero_sign=zero_sign)
    require(dtype != root.dtype, "no narrower type holds the range")
    return ops.cast(ops.cast(root, dtype), root.dtype)


@rule("(operator | var | field | stop_fusion)()", exact=True)
def narrow(root: Term) -> Expr:
    """A value whose range fits a narrower integer type can be stored in it."""
    return _narrowed(root, zero_sign=True)


@rule("const()", exact=True)
def narrow_constant(root: Term) -> Expr:
    """An integer constant can be stored in a narrower type, which its readers then widen."""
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
