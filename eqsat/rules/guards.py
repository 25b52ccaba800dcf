"""Questions that the rules of several topics ask of terms, and pieces that they build."""

from __future__ import annotations

import math
from operator import sub

import numpy as np

from eqsat.rules.language import fact, require
from lowering import ops
from lowering.egraph.terms import Term
from lowering.evaluate import evaluate
from lowering.ir import dims, dtypes, ranges
from lowering.ir.constant import Constant
from lowering.ir.dims import Shape
from lowering.ir.dtypes import Array, Number
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Trait
from lowering.ir.types import TensorType
from lowering.ops.common import layout_of
from lowering.ops.pooling import windows_reach_data
from lowering.ops.reshapes import reshaped, transform_of
from lowering.ops.resizing import copies_elements

NOT_FINITE = "a value is not known to be finite"


def constant(array: Array | Number, dtype: str) -> Expr:
    """A constant, rounded or wrapped into the dtype."""
    return CONST(Constant.of(dtypes.convert(np.asarray(array), dtype)))


def as_float64(x: Term) -> Array:
    return x.array().astype(np.float64)


def computed(node: Expr) -> Array:
    """The value of a node whose operands are constant terms."""
    known: dict[Expr, Array] = {x: x.array() for x in node.operands if isinstance(x, Term)}
    result: Array = evaluate([node], known)[node]
    return result


def equals(x: Term, number: Number) -> bool:
    """Whether every element is exactly this number."""
    return x.range.only == number


def is_plus_zero(x: Term) -> bool:
    return equals(x, 0) and not x.range.minus_zero


def is_minus_zero(number: Number) -> bool:
    return number == 0 and math.copysign(1, number) < 0


def require_finite(*terms: Term) -> None:
    require(all(x.range.finite for x in terms), NOT_FINITE)


def lossless(x: Term, dtype: str) -> bool:
    return ranges.is_lossless(x.range, x.dtype, dtype)


def is_unit(shape: Shape) -> bool:
    return all(dim == 1 for dim in shape)


def has_elements(x: Expr) -> bool:
    return 0 not in x.shape


def has_positions(x: Term) -> bool:
    """Whether an image is known not to be empty. A convolution gives no empty one: it fails instead."""
    images, seen = [x], {x.eclass}
    for image in images:
        if (dims.is_static(image.shape[2:]) and 0 not in image.shape[2:]) or image.producers(ops.conv2d):
            return True
        for y in (y for node in image.producers() for y in node.operands):
            fresh = isinstance(y.type, TensorType) and y.rank == 4 and y.eclass not in seen
            if fresh and all(map(dims.never_negative, map(sub, image.shape[2:], y.shape[2:]))):
                seen.add(y.eclass)
                images.append(y)
    return False


def data_of(node: Term) -> tuple[Term, ...]:
    return node.operands[node.op.data_operands]


def with_data(node: Term, data: list[Expr]) -> Expr:
    """The node on other data operands."""
    operands: list[Expr] = list(node.operands)
    operands[node.op.data_operands] = data
    return node.rebuilt(*operands)


@fact("the resize interpolates")
def only_moves(node: Term) -> bool:
    return Trait.MOVES in node.op.traits or copies_elements(node.attrs)


@fact("the transform pads")
def adds_no_element(move: Term) -> bool:
    return move.op is not ops.layout_transform or transform_of(move) is not None


@fact("a result can be padding")
def picks_an_element(select: Term) -> bool:
    return windows_reach_data(select) and not select.attrs.get("out_layout")


def selected_axes(root: Term) -> tuple[int, ...]:
    """Those of the operand along which the greatest or the least is taken."""
    require(Trait.SELECTS in root.op.traits and dtypes.is_float(root.dtype), "no selection among floats")
    picks_an_element.require(root)
    if Trait.POOLS not in root.op.traits:
        return tuple(root.attrs["axis"])
    layout = layout_of(root.attrs, "layout", root.op.layout_attributes["layout"])
    return tuple(i for i, piece in enumerate(layout) if piece.axis >= 2)


@fact("the user keeps the operator whole")
def may_be_taken_apart(node: Term) -> bool:
    return node.op.name not in node.graph.context.keep


def broadcast_as(x: Expr, root: Expr) -> Expr:
    """`x` in the root's shape."""
    if dims.product(x.shape) == dims.product(root.shape):
        return reshaped(x, root.shape)
    require(dims.is_static(root.shape), "the shape to broadcast to is symbolic")
    return ops.broadcast_to(x, root.shape)


def on_axis(vector: Expr, axis: int, rank: int) -> Expr:
    """A vector, shaped to broadcast along an axis."""
    return ops.expand_dims(vector, 1, rank - 1 - axis) if axis < rank - 1 else vector


def full_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
