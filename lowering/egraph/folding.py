"""Operators on constants. Small results are computed at once; large ones only if extraction picks them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from lowering import ops
from lowering.errors import EqsatError
from lowering.evaluate import evaluate, node_range
from lowering.ir import dims
from lowering.ir.constant import Constant
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Kind, Trait
from lowering.ir.types import TensorType, elements
from lowering.ops.reshapes import reshaped, transform_of, transformed

EAGER_ELEMENTS = 4096


class Deferred(Constant):
    """A constant that is known by how it is computed, and so is equal only to one that is computed alike."""

    def __init__(self, node: Expr, operands: Sequence[Constant]) -> None:
        parts = tuple(x.recipe if isinstance(x, Deferred) else CONST(x) for x in operands)
        recipe = Expr(node.op, parts, node.attrs, node.type)
        super().__init__(recipe.tensor_type, lambda: evaluate([recipe], {})[recipe])
        self.recipe: Expr = recipe
        self.operands = tuple(operands)
        self._key = (node.op, node.attrs, *map(id, operands))

    @cached_property
    def smallest(self) -> float:
        """From the operands' where that can be done, which saves computing a large weight."""
        op = self.recipe.op
        if op is ops.multiply:
            return math.prod(x.smallest for x in self.operands) * 0.99
        if Trait.MOVES in op.traits:
            return min(x.smallest for x in self.operands[op.data_operands])
        return Constant.of(self.array()).smallest

    @cached_property
    def computed(self) -> Constant:
        """Kept, since a search builds several programs that have it."""
        return Constant.of(self.array())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Deferred) and self._key == other._key


def is_foldable(node: Expr) -> bool:
    computes = node.op.kind is not Kind.FREE and node.op.evaluate is not None and node.op.is_pure(node.attrs)
    return computes and isinstance(node.type, TensorType) and dims.is_static(node.shape)


def fold(node: Expr, operands: Sequence[Constant], *, at_once: bool = False) -> Constant | None:
    """The node's value on these operands; None if computing it is an error, which is then left for run time."""
    moved = operands[0] if len(operands) == 1 else None
    if isinstance(moved, Deferred) and (both := _one_move(moved.recipe, node)) is not None:
        return moved.operands[0] if both is moved.recipe.operands[0] else fold(both, moved.operands)
    result = Deferred(node, operands)
    may_fail = len(operands[node.op.data_operands]) < len(operands) or node.op.takes_any_type
    if at_once or elements(node.type) <= EAGER_ELEMENTS or may_fail:
        try:
            return Constant.of(result.array())
        except EqsatError:
            return None
    result.range = node_range(node, [operand.range for operand in operands])
    return result


def _one_move(first: Expr, second: Expr) -> Expr | None:
    """Two reshapes, or two transforms, as one. A weight that is moved and moved back must be the same weight."""
    shared = first.op.traits & second.op.traits
    if Trait.RESHAPES in shared and len(first.operands) == 1:
        return reshaped(first.operands[0], second.shape)
    if Trait.TRANSFORM in shared and (a := transform_of(first)) and (b := transform_of(second)):
        both = a.then(b)
        return None if both is None else transformed(first.operands[0], both)
    return None


def materialized(node: Expr, *, on_demand: bool = False) -> Expr:
    """A constant node that a program can keep."""
    value = node.attrs["value"]
    return CONST(value.computed if isinstance(value, Deferred) and not on_demand else value)
