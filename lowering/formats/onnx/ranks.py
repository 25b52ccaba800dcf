"""Reading on past a value of unknown rank: some operators take only one rank, and elementwise ones take any."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from lowering import ops
from lowering.errors import TypeCheckError
from lowering.formats.onnx import names
from lowering.formats.onnx.flat import flat_type, is_flat
from lowering.formats.onnx.importers import imported
from lowering.formats.onnx.origin import Label
from lowering.formats.onnx.scope import Scope
from lowering.formats.onnx.view import View
from lowering.ir.expr import Expr
from lowering.ir.types import TensorType, UnknownType

_ELEMENTWISE = {*names.PLAIN, "Cast", "Clip", "Mod", "Reciprocal", "Sum"}
# The rank that an operator's first input must have. 0 says nothing.
_REQUIRED: dict[str, Callable[[View], int]] = {
    **dict.fromkeys(("LSTM", "GRU", "RNN"), lambda node: 3),
    **dict.fromkeys(("Conv", "ConvTranspose"), lambda node: node[1].rank),
    **dict.fromkeys(names.POOLS, lambda node: len(node.get("kernel_shape")) + 2),
    "Gemm": lambda node: 2,
    "Pad": lambda node: 0 if node.optional(3) is not None else len(node.integers("pads") or ()) // 2,
    "Transpose": lambda node: len(node.get("perm", ())),
}


def required_rank(node: View) -> int | None:
    with suppress(TypeCheckError):
        return _REQUIRED.get(node.proto.op_type, lambda node: 0)(node) or None
    return None


def _unranked(x: Expr | None) -> str | None:
    """The dtype of a tensor of unknown rank."""
    return x.type.dtype if x is not None and isinstance(x.type, UnknownType) else None


def note_rank(node: View, scope: Scope) -> None:
    """The node fails unless its first input has its rank, so the nodes from here on can count on that."""
    if (dtype := _unranked(node.optional(0))) and (rank := required_rank(node)):
        type = TensorType(tuple(node.sizes.fresh() for _ in range(rank)), dtype)
        scope.ranked[node.x] = node.inputs[0] = scope.add(ops.retype(node.x, type), Label())


def elementwise(node: View, scope: Scope) -> list[Expr] | None:
    """An elementwise node on tensors of one unknown shape, and on scalars."""
    if node.proto.op_type not in _ELEMENTWISE or not any(map(_unranked, node.inputs)):
        return None

    def flat(x: Expr | None) -> Expr | None:
        if x is None or not (dtype := _unranked(x)):
            return x
        if x.op is ops.retype and is_flat(x.operands[0]):
            return x.operands[0]
        if (ops.retype, x) not in scope.shared:
            scope.shared[ops.retype, x] = scope.add(
                ops.retype(x, flat_type(node.sizes.fresh(), dtype)), Label()
            )
        return scope.shared[ops.retype, x]

    results = imported(View(node.proto, list(map(flat, node.inputs)), node.opset, node.sizes))
    return results and [ops.retype(x, UnknownType(x.dtype)) for x in results]
