"""The ranges of terms. A union cannot be taken back, so a range never widens: it allows for rounding rules at once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from lowering import ops
from lowering.egraph.terms import EClass, Term
from lowering.evaluate import node_range
from lowering.ir import dtypes, ranges
from lowering.ir.dtypes import Number
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType
from lowering.ops.pointwise import clip_bounds
from lowering.ops.resizing import copies_elements

ROUNDING_ERRORS = 64  # that another form of a float32 or float64 value may add; an eighth as many in 16 bits
_SUMS = (ops.add, ops.subtract, ops.bias_add)


class Bounds(NamedTuple):
    range: Range  # holds for any form that rules may find
    bare: Range  # holds for this node, on any forms of its operands
    sharp: Range  # holds if nothing is regrouped

    @staticmethod
    def of(known: Range) -> Bounds:
        return Bounds(known, known, known)


def is_float(node: Expr) -> bool:
    return isinstance(node.type, TensorType) and dtypes.is_float(node.type.dtype)


def bounds_of(node: Expr, operands: Sequence[EClass], *, finite: bool, regrouped: bool) -> Bounds:
    """`regrouped` says whether rounding rules will run."""
    wide, narrow = [x.range for x in operands], [x.sharp_range for x in operands]
    bare = node_range(node, wide, finite=finite)
    sharp = bare if wide == narrow else node_range(node, narrow, finite=finite)
    rounds = Trait.ROUNDS in node.op.traits or Trait.ACCUMULATES in node.op.traits
    rounds |= Trait.RESAMPLES in node.op.traits and not copies_elements(node.attrs)
    if not (regrouped and rounds and is_float(node)) or is_exactly_whole(bare, node.dtype):
        return Bounds(bare, bare, sharp)
    return Bounds(_with_allowance(bare, wide if node.op in _SUMS else (), node.dtype), bare, sharp)


def is_exactly_whole(values: Range, dtype: str) -> bool:
    return values.whole and values.within(*dtypes.exact_integers(dtype))


def _with_allowance(values: Range, terms: Iterable[Range], dtype: str) -> Range:
    """No bound crosses 0 or overflows. The error of a sum goes by its terms, which may cancel."""
    if values is ranges.ANYTHING or values == ranges.ANYTHING:
        return values
    share = dtypes.epsilon(dtype) * ROUNDING_ERRORS / (1 if dtypes.width(dtype) > 2 else 8)
    sizes = (abs(bound) for each in (values, *terms) for bound in (each.low, each.high))
    error, greatest = share * max(filter(math.isfinite, sizes), default=0), dtypes.limits(dtype)[1]

    def raised(bound: Number) -> Number:
        return bound * (1 - share) if bound <= 0 else max(min(bound + error, greatest), bound)

    return replace(values, low=-raised(-values.low), high=raised(values.high))


def stays_inside(form: Range, eclass: EClass) -> bool:
    """Whether a form that equals the class but for rounding keeps to the class's bounds.

    Its own bounds show that, or else the allowance does: the form's bounds may just be rougher. There is no allowance
    where a clip sets the bound, nor near 0.
    """
    wide, sharp = eclass.range, eclass.sharp_range
    below = form.high <= wide.high or 0 < sharp.high < wide.high
    return below and (form.low >= wide.low or wide.low < sharp.low < 0)


def differs_by_rounding(form: Range, eclass: EClass) -> bool:
    """Whether a form keeps to the class's bounds, and shows no new overflow, NaN or fraction."""
    old = eclass.range
    overflows = form.high == math.inf > old.high or form.low == -math.inf < old.low
    return stays_inside(form, eclass) and not overflows and form.nan <= old.nan and form.whole >= old.whole


def sharpen_before_clips(terms: Iterable[Term]) -> None:
    """Takes the allowance from the input's values where it alone would keep a clip, as in `clip(bytes / 255, 0, 1)`.

    Rounding rules must then show that their forms stay inside the sharp bounds.
    """
    pending = [term.operands[0] for term in terms if _is_idle(term, "sharp") and not _is_idle(term, "range")]
    for term in pending:
        if term.bounds.range != term.bounds.sharp:
            term.bounds = Bounds.of(term.bounds.sharp)
            pending += term.operands


def _is_idle(term: Term, field: str) -> bool:
    if term.op not in (ops.clip, ops.maximum, ops.minimum) or not is_float(term):
        return False
    x, *other = (getattr(operand.bounds, field) for operand in term.operands)
    if term.op is ops.clip:
        return bool(x.within(*clip_bounds(term.attrs, term.dtype)))
    return bool(x.low >= other[0].high if term.op is ops.maximum else x.high <= other[0].low)
