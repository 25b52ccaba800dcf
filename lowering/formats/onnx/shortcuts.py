"""Nodes that are read in the light of what computes their operands, where one of the two has no record for rules."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from lowering import ops
from lowering.errors import TypeCheckError, expect
from lowering.formats.onnx import sequences
from lowering.formats.onnx.graphs import DEQUANTIZE, QUANTIZE, without
from lowering.formats.onnx.scope import Scope
from lowering.formats.onnx.tensors import DTYPES, read_tensor
from lowering.formats.onnx.view import View, foreign, producer
from lowering.ir import dtypes
from lowering.ir.dims import Dim
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, Expr, const
from lowering.ir.operator import Trait
from lowering.ops.common import axis_in

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
# The inputs of a recurrent layer that are zeros if they are left out: the bias, the first states, the peepholes.
_ZERO_BY_DEFAULT = {"RNN": (3, 5), "GRU": (3, 5), "LSTM": (3, 5, 6, 7)}


def _made_by(x: Expr, op_type: str, node: View) -> View:
    if (found := producer(x, op_type, node.sizes)) is None:
        raise TypeCheckError(f"the operand is no {op_type}")
    return found


def _array(x: Expr) -> Array:
    expect(x.op is CONST, "the operand is not constant")
    return np.asarray(x.attrs["value"].array())


def _requantized(node: View) -> Expr:
    """Integers come back from their own scale and zero point, if floats are fine enough to tell them apart."""
    inner = _made_by(node.x, DEQUANTIZE, node)
    zeros = [np.zeros(()) if each.optional(2) is None else _array(each[2]) for each in (node, inner)]
    dtype = (
        node[2].dtype if node.optional(2) is not None else DTYPES.get(node.get("output_dtype", 0), "uint8")
    )
    expect(dtype == getattr(inner.x.type, "dtype", None) and dtypes.is_integer(dtype), "the integers differ")
    expect(not node.get("output_dtype", 0) or node.get("output_dtype") in DTYPES, "the integers differ")
    scale, real = _array(node[1]), node[1].dtype
    expect(
        real == inner[1].dtype == getattr(node.x.type, "dtype", None) and not node.get("precision", 0),
        "the floats differ",
    )
    expect(np.array_equal(scale.ravel(), _array(inner[1]).ravel()), "the scales differ")
    expect(np.all(zeros[0].ravel() == zeros[1].ravel()), "the zero points differ")
    if scale.size > 1:
        axes = {axis_in(each.get("axis", 1), inner.x.rank) for each in (node, inner)}
        expect(len(axes) == 1 and node.get("block_size", 0) == inner.get("block_size", 0), "the axes differ")
    span, sizes = 2 ** (8 * dtypes.width(dtype)), np.abs(scale.astype(np.float64))
    inside = np.all(sizes >= dtypes.smallest_normal(real)) and np.all(sizes * span <= dtypes.limits(real)[1])
    expect(inside and span * dtypes.epsilon(real) <= 0.25, "two integers may give one float")
    return inner.x


def _range(x: Expr, node: View) -> tuple[View, Dim, Dim, int]:
    """The Range that gives some indices, and its bounds and step, of which none is negative."""
    found = _made_by(x, "Range", node)
    start, limit, step = (found.vector(position)[0] for position in range(3))
    if start is None or limit is None or not isinstance(step, int):
        raise TypeCheckError("the bounds are not known")
    expect(step > 0 and all(map(node.sizes.never_negative, (start, limit))), "a bound may be negative")
    return found, start, limit, step


def _gathered(node: View) -> Expr:
    """A Gather fails on an index outside the axis, so the Slice has as many elements as the Range."""
    x, (found, start, limit, step) = node.x, _range(node[1], node)
    axis = axis_in(node.get("axis"), x.rank)
    if (start, limit, step) == (0, x.shape[axis], 1):
        return x
    first, last, stride = (ops.expand_dims(bound, 0) for bound in found.operands)
    operands = [x, first, last, const([axis], node[1].dtype), stride]
    return foreign("Slice", operands, ops.take(x, node[1], axis).type, node.opset)


def _scattered(node: View) -> Expr:
    """Updates of every row, in order."""
    x, indices, updates = node.operands
    expect(Trait.RESHAPES in indices.op.traits and indices.shape[1:] == (1,), "the indices are no column")
    every = _range(indices.operands[0], node)[1:] == (0, x.shape[0], 1) and updates.type == x.type
    expect(every and node.get("reduction", "none") == "none", "not every row is replaced")
    return updates


def _rejoined(node: View) -> Expr:
    """All parts of a Split, whose sizes need not be known."""
    parts = node.operands
    expect(all(x.op is ops.field and x.operands == parts[0].operands for x in parts), "no parts of one node")
    split = parts[0].operands[0]
    axis = split.attrs["axis"] if split.op is ops.split else _made_by(split, "Split", node).get("axis")
    whole, count = split.operands[0], len(getattr(split.type, "fields", ()))
    expect([x.attrs["index"] for x in parts] == list(range(count)), "not all parts in their order")
    expect(axis == node.get("axis") or axis % whole.rank == node.get("axis") % whole.rank, "the axes differ")
    return whole


def _undone(inverse: str, parameter: str) -> Callable[[View], Expr]:
    """For a value of unknown rank: the operator that undoes the one before it."""

    def shortcut(node: View) -> Expr:
        inner = _made_by(node.x, inverse, node)
        own = node.integers(parameter)
        expect(own == inner.integers(parameter) and bool(own) == (parameter == "axes"), "it is no inverse")
        return inner.x

    return shortcut


_SHORTCUTS: dict[str, Callable[[View], Expr]] = {
    QUANTIZE: _requantized,
    "Concat": _rejoined,
    "Gather": _gathered,
    "ScatterND": _scattered,
    "Squeeze": _undone("Unsqueeze", "axes"),
    "Transpose": _undone("Transpose", "perm"),
    "Unsqueeze": _undone("Squeeze", "axes"),
}


def shortcut(node: View, scope: Scope) -> Expr | None:
    """The node's value, if it can be had without the node."""
    known = scope.sequences.get(node.operands[0]) if scope.sequences and node.operands else None
    with suppress(TypeCheckError):
        if known is not None:
            return sequences.result(node, known)
        if node.proto.op_type in _SHORTCUTS:
            return _SHORTCUTS[node.proto.op_type](node)
    return None


def _is_zero(x: Expr, node: View) -> bool:
    """Whether every element is 0.0."""
    pending = [x]
    for value in pending:
        if value.op is CONST:
            known = value.attrs["value"].range
        elif fill := producer(value, "ConstantOfShape", node.sizes):
            known = (
                const(0.0).attrs["value"]
                if fill.get("value") is None
                else read_tensor(fill.get("value"), "", None)
            ).range
        else:
            moves = Trait.MOVES in value.op.traits or value.op in (ops.cast, ops.split, ops.field, ops.retype)
            if not (moves or (value.op is ops.foreign and value.attrs["source"].moves)):
                return False
            data = value.operands[value.op.data_operands if moves else slice(1)]
            pending += [operand for operand in data if operand not in pending]
            continue
        if known.only != 0 or known.minus_zero:
            return False
    return True


def with_plainer_inputs(node: View) -> View:
    """The node without inputs that say what it would assume, and without reshapes that it overrides."""
    op_type, inputs = node.proto.op_type, list(node.inputs)
    for position in _ZERO_BY_DEFAULT.get(op_type, ()):
        if (x := node.optional(position)) is not None and _is_zero(x, node):
            inputs[position] = None
    if op_type == "Reshape" and len(inputs) == 2 and node[1].op is CONST and _array(node[1]).all():
        x = node.x
        while x.op is ops.foreign and x.attrs["name"] in _RESHAPES:
            x = inputs[0] = x.operands[0]
    if inputs == node.inputs:
        return node
    while inputs[-1] is None:
        inputs.pop()
    proto = without(node.proto, "input")
    proto.input.extend(
        name if x is not None else "" for name, x in zip(node.proto.input, inputs, strict=False)
    )
    return View(proto, inputs, node.opset, node.sizes, node.params)
