"""Questions that the rules of several topics ask of terms, and pieces that they build."""

from __future__ import annotations

import math

import numpy as np

from eqsat.rules.language import require
from lowering import ops
from lowering.egraph.terms import Term
from lowering.evaluate import evaluate
from lowering.ir import dims, dtypes, ranges
from lowering.ir.constant import Constant
from lowering.ir.dims import Shape
from lowering.ir.dtypes import Array, Number
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Operator, Trait
from lowering.ops.reshapes import reshaped
from lowering.ops.resizing import copies_elements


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


def lossless(x: Term, dtype: str) -> bool:
    return ranges.is_lossless(x.range, x.dtype, dtype)


def is_unit(shape: Shape) -> bool:
    return all(dim == 1 for dim in shape)


def has_elements(x: Expr) -> bool:
    return 0 not in x.shape


def data_of(node: Term) -> tuple[Term, ...]:
    return node.operands[node.op.data_operands]


def with_data(node: Term, data: list[Expr]) -> Expr:
    """The node on other data operands."""
    operands: list[Expr] = list(node.operands)
    operands[node.op.data_operands] = data
    return node.rebuilt(*operands)


def require_only_moves(node: Term) -> None:
    require(Trait.MOVES in node.op.traits or copies_elements(node.attrs), "the resize interpolates")


def require_not_kept(node: Term) -> None:
    require(node.op.name not in node.graph.context.keep, "the user keeps the operator whole")


def require_room(root: Term, *kinds: Operator | Trait, limit: int) -> None:
    """Bounds the forms of one value, where rules that undo each other would go on making more."""
    require(len(root.producers(*kinds)) < limit, "the value has enough such forms")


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
