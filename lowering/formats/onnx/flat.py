"""A tensor of unknown rank, taken for a vector. Only elementwise operators may see it so: they cannot tell."""

from __future__ import annotations

from lowering import ops
from lowering.ir import dims
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ir.types import TensorType

_MARK = "flat"


def flat_type(fresh: dims.Symbolic, dtype: str) -> TensorType:
    return TensorType((dims.symbol(f"{fresh}{_MARK}"),), dtype)


def is_flat(x: Expr) -> bool:
    match x.type:
        case TensorType((dims.Symbolic(name=str(name)),)):
            return name.startswith(dims.ANONYMOUS) and name.endswith(_MARK)
    return False


def relies_on_flatness(node: Expr) -> bool:
    """Whether the node reads such a vector, and would give other values on the tensor as it really is."""
    if node.op is ops.retype or not any(map(is_flat, node.operands)):
        return False
    alike = is_flat(node) and all(x.shape in ((), node.shape) for x in node.operands)
    return not (alike and Trait.POINTWISE in node.op.traits)
