"""Operators on constants. Small results are computed at once; large ones only if extraction picks them."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.errors import EqsatError
from lowering.evaluate import evaluate, node_range
from lowering.ir import dims
from lowering.ir.constant import Constant
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Kind
from lowering.ir.types import TensorType, elements

EAGER_ELEMENTS = 4096


class Deferred(Constant):
    """A constant that is known by how it is computed, and so is equal only to itself."""

    def __init__(self, recipe: Expr) -> None:
        super().__init__(recipe.tensor_type, lambda: evaluate([recipe], {})[recipe])
        self.recipe = recipe

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


def is_foldable(node: Expr) -> bool:
    computes = node.op.kind is not Kind.FREE and node.op.evaluate is not None and node.op.is_pure(node.attrs)
    return computes and isinstance(node.type, TensorType) and dims.is_static(node.shape)


def fold(node: Expr, operands: Sequence[Constant]) -> Constant | None:
    """The node's value on these operands; None if computing it is an error, which is then left for run time."""
    parts = tuple(x.recipe if isinstance(x, Deferred) else CONST(x) for x in operands)
    result = Deferred(Expr(node.op, parts, node.attrs, node.type))
    may_fail = len(operands[node.op.data_operands]) < len(operands) or node.op.takes_any_type
    if elements(node.type) <= EAGER_ELEMENTS or may_fail:
        try:
            return Constant.of(result.array())
        except EqsatError:
            return None
    result.range = node_range(node, [operand.range for operand in operands])
    return result


def materialized(node: Expr) -> Expr:
    """A constant node that a program can keep."""
    value = node.attrs["value"]
    return CONST(Constant.of(value.array()) if isinstance(value, Deferred) else value)
