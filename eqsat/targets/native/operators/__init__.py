"""How each operator computes an element of its result: one table a family, keyed by the operator's name.

A row takes the kernel's workspace, the node (for its attributes and type) and a tensor for each operand. It
gives a function from a position to a value, or a tuple of them. The caller rounds to the node's dtype.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eqsat.targets.native.operators import (
    movement,
    norms,
    pointwise,
    pooling,
    products,
    quantized,
    reductions,
    resizing,
)
from lowering.errors import EqsatError
from lowering.ir.operator import Operator

_FAMILIES = (pointwise, movement, reductions, products, pooling, resizing, norms, quantized)
ROWS: dict[str, Callable[..., Any]] = {name: row for family in _FAMILIES for name, row in family.ROWS.items()}


def translation(op: Operator) -> Callable[..., Any]:
    if op.name not in ROWS:
        raise EqsatError(
            f"the tvm back end has no kernel for {op.name}; run this program with backend='numpy'"
        )
    return ROWS[op.name]
