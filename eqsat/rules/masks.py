"""What masks leave of a softmax's rows. A row that is all -inf gives NaN, which exporters guard against."""

from __future__ import annotations

import math

import numpy as np

from eqsat.rules.examples import Bounded, example
from eqsat.rules.guards import NOT_FINITE, broadcast_as
from eqsat.rules.language import require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.evaluate import evaluate, node_range
from lowering.ir import dims, ranges
from lowering.ir.dtypes import Array, Number
from lowering.ir.expr import Expr, const, postorder, var
from lowering.ir.operator import Kind, Trait
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, elements

_REACH = 8  # operators between a softmax and what its mask is made of
_LARGEST_MASK = 1 << 24
_BROADCASTS = (ops.broadcast_to, ops.sized_broadcast)


def _is_computable(x: Term, reach: int = _REACH) -> bool:
    small = isinstance(x.type, TensorType) and dims.is_static(x.shape) and elements(x.type) <= _LARGEST_MASK
    if x.is_constant or not small or not reach:
        return small and x.is_constant
    computes = x.op.kind is not Kind.FREE and x.op.evaluate is not None and x.op.is_pure(x.attrs)
    return computes and all(_is_computable(y, reach - 1) for y in x.operands)


def _mask(x: Term, axis: int) -> Array | None:
    """The elements of a value that has the axis and is made of constants, though it was too large to fold."""
    if x.rank < -axis or 0 in x.shape or not _is_computable(x):
        return None
    known: dict[Expr, Array] = {y: y.array() for y in postorder([x]) if isinstance(y, Term) and y.is_constant}
    array: Array = evaluate([x], known)[x]
    return array


def _first(x: Term, axis: int, reach: int = _REACH) -> Range:
    """The range of the elements at the start of an axis, which counts from the end."""
    if x.rank < -axis or x.shape[axis] in (0, 1) or not reach:
        return x.range
    if x.is_constant:
        return ranges.range_of(x.array().take([0], axis))
    node = x.eclass.members[0]
    if node.op is ops.trilu and axis == -1:
        if node.attrs["upper"] and node.attrs["k"] > 0:
            return Range(0, 0, whole=True)
        if not node.attrs["upper"] and node.attrs["k"] >= 0:
            return _first(node.operands[0], axis, reach - 1)
    keeps_axis = Trait.RESHAPES in node.op.traits and node.operands[0].shape[axis:] == node.shape[axis:]
    if keeps_axis or node.op in _BROADCASTS:
        return _first(node.operands[0], axis, reach - 1)
    if Trait.POINTWISE in node.op.traits:
        return x.range.intersection(node_range(node, [_first(y, axis, reach - 1) for y in node.operands]))
    return x.range


def least_maximum(x: Term, axis: int, reach: int = _REACH) -> Number:
    """A number that some element of each row reaches."""
    found, node = [x.range.low, _first(x, axis).low], x.eclass.members[0]
    if (mask := _mask(x, axis)) is not None:
        found.append(float(mask.max(axis).min()))
    elif reach and node.op is ops.add:
        for a, b in (node.operands, node.operands[::-1]):
            if a.range.low > -math.inf:
                low = a.range.low + least_maximum(b, axis, reach - 1)
                found.append(ranges.between(low, low, x.dtype).low)
    elif node.op is ops.where and (mask := _mask(node.operands[0], axis)) is not None:
        sides = zip(node.operands[1:], (mask != 0, mask == 0), strict=True)
        found += [y.range.low for y, taken in sides if taken.any(axis).all()]
    return max(found)


def _guarded(scores: Expr) -> Expr:
    weights = ops.softmax(scores)
    return ops.where(ops.isnan(weights), 0.0, weights)


def _causal(x: Expr) -> Expr:
    return _guarded(
        x + ops.where(ops.trilu(ops.sized_broadcast([const(True), x], x.shape), 0, False), 0.0, -np.inf)
    )


@rule(
    "where(isnan(weights := softmax(scores)), fill, weights)",
    exact=True,
    examples=[
        example(lambda x: _guarded(x + const(np.where(np.eye(3), 0, -np.inf), "float32")), Bounded(2, 3, 3)),
        example(lambda x: _guarded(ops.where(const(np.eye(3) == 0), -np.inf, x)), Bounded(2, 3, 3)),
        example(lambda x: _causal(ops.cast(x, "float32")), var("x", ("n", "n"), "int8")),
    ],
)
def drop_nan_guard(root: Term, weights: Term, scores: Term) -> Expr:
    """A softmax needs no guard against NaN if its scores are finite and its mask leaves part of each row."""
    require(not scores.range.nan and scores.range.high < math.inf, NOT_FINITE)
    least = least_maximum(scores, weights.attrs["axis"] - scores.rank)
    require(least > -math.inf, "a whole row may be masked")
    return broadcast_as(weights, root)
