"""The spellings of convolutions, products, pools and norms, and the biases that they absorb."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lowering import ops
from lowering.errors import expect
from lowering.formats.onnx import names
from lowering.formats.onnx.calls import Call, Operand, call, constant_of
from lowering.formats.onnx.spellings import Spelling, permuted, shaped
from lowering.ir import dims, dtypes
from lowering.ir.expr import Expr
from lowering.ir.operator import Operator
from lowering.ops.common import data_letters
from lowering.ops.convolutions import kernel_letters


def _relaid(x: Operand, source: str, target: str) -> Operand:
    expect(sorted(source) == sorted(target), "it has no blocked layouts")
    return permuted(x, [source.index(letter) for letter in target])


def _in_layout(node: Expr, attribute: str, spell: Callable[[Operand], Call]) -> Operand:
    """An operator that ONNX has only with the channels first."""
    letters, layout = node.op.layout_attributes[attribute], node.attrs[attribute]
    result = spell(_relaid(node.operands[0], layout, letters))
    return _relaid(result, letters, node.attrs["out_layout"] or layout)


def _unless(default: int, values: tuple[int, ...]) -> list[int] | None:
    return list(values) if set(values) - {default} else None


def _conv(op_type: str, node: Expr, opset: int) -> Operand:
    (x, w), attrs = node.operands, node.attrs
    expect(node.dtype == x.dtype, "its result has its operands' dtype")
    count, transposed = len(attrs["strides"]), "output_padding" in attrs
    kernel = _relaid(w, attrs["kernel_layout"], kernel_letters(count, transposed))
    if transposed:
        expect(
            np.all(np.less(attrs["output_padding"], attrs["strides"])),
            "output_padding must be below the stride",
        )
    elif attrs["channels"] not in (None, w.shape[attrs["kernel_layout"].index("O")]):
        kernel = call("Reshape", kernel, np.asarray([attrs["channels"], 1, *attrs["kernel_size"]], np.int64))

    def spell(data: Operand) -> Call:
        return call(
            op_type, data, kernel, kernel_shape=list(attrs["kernel_size"]), strides=list(attrs["strides"]),
            pads=list(attrs["padding"]), dilations=list(attrs["dilation"]), group=attrs["groups"],
            output_padding=_unless(0, attrs.get("output_padding", ())),
        )  # fmt: skip

    return _in_layout(node, "data_layout", spell)


def _pool(op_type: str, node: Expr, opset: int) -> Operand:
    attrs = node.attrs
    expect(not attrs["ceil_mode"], "it rounds the number of windows up otherwise")
    expect(
        np.all(np.less(attrs["padding"], attrs["pool_size"] * 2)),
        "the padding must be below the window's size",
    )
    spell = partial(
        call, op_type, kernel_shape=list(attrs["pool_size"]), strides=list(attrs["strides"]),
        pads=list(attrs["padding"]), dilations=_unless(1, attrs["dilation"]),
        count_include_pad=int(attrs.get("count_include_pad", 0)) or None,
    )  # fmt: skip
    return _in_layout(node, "layout", spell)


def _global_pool(op_type: str, node: Expr, opset: int) -> Operand:
    expect(set(node.attrs.get("output_size", (1,)) or ()) == {1}, "it pools all of space or fixed windows")
    return _in_layout(node, "layout", partial(call, op_type))


def _flips(node: Expr) -> tuple[bool, bool]:
    return node.attrs.get("transpose_a", False), node.attrs.get("transpose_b", True)


def _gemm(node: Expr, *bias: Operand) -> Call:
    flip_a, flip_b = _flips(node)
    return call("Gemm", *node.operands, *bias, transA=int(flip_a) or None, transB=int(flip_b) or None)


def _is_gemm(node: Expr) -> bool:
    return all(x.rank == 2 and x.dtype == node.dtype for x in node.operands) and dtypes.is_float(node.dtype)


def _product(node: Expr, opset: int) -> Operand:
    expect(node.dtype == node.operands[0].dtype, "its result has its operands' dtype")
    if any(_flips(node)) and _is_gemm(node) and opset >= 11:
        return _gemm(node)
    operands = (
        permuted(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if flip and x.rank > 1 else x
        for x, flip in zip(node.operands, _flips(node), strict=True)
    )
    return call("MatMul", *operands)


def _affine(node: Expr) -> list[Operand]:
    """A norm's operands, with ones and zeros for a scale or a shift that it ignores."""
    operands: list[Operand] = list(node.operands)
    for position, flag, neutral in ((1, "scale", 1), (2, "center", 0)):
        if not node.attrs.get(flag, True):
            vector = node.operands[position]
            expect(dims.is_static(vector.shape), "the number of channels must be fixed")
            operands[position] = np.full(
                dims.fixed(vector.shape[0]), neutral, dtypes.numpy_dtype(vector.dtype)
            )
    return operands


def _norm(op_type: str, node: Expr, opset: int, *, last: bool) -> Operand:
    """A norm whose channels ONNX wants on the last axis, or else on the second."""
    rank, axis = node.operands[0].rank, node.attrs["axis"]
    expect(not node.attrs.get("training"), "it is written for inference only")
    expect(
        last or (axis > 0 and rank > 2) or (rank == 2 and node.op is ops.batch_norm), "it needs a batch axis"
    )
    expect(node.operands[0].dtype != "float64" or not last, "it computes the statistics in float32")
    order = [i for i in range(rank) if i != axis]
    order.insert(rank - 1 if last else 1, axis)
    x, *vectors = _affine(node)
    result = call(
        op_type, permuted(x, order), *vectors, epsilon=node.attrs["epsilon"], axis=-1 if last else None
    )
    return permuted(result, [order.index(i) for i in range(rank)])


def _dropout(node: Expr, opset: int) -> Operand:
    expect(not node.attrs["training"], "it is written for inference only")
    return node.operands[0]


_CONVOLUTIONS = {record: op_type for op_type, records in names.CONVOLUTIONS.items() for record in records}
_PRODUCTS = (ops.matmul, ops.dense, ops.batch_matmul)
BIASED = {*_CONVOLUTIONS, *_PRODUCTS}
LAYERS: dict[Operator, Spelling] = {
    **{record: partial(_conv, op_type) for record, op_type in _CONVOLUTIONS.items()},
    **{r: partial(_pool, op_type) for op_type, records in names.POOLS.items() for r in records},
    **{r: partial(_global_pool, op_type) for op_type, records in names.GLOBAL_POOLS.items() for r in records},
    **dict.fromkeys(_PRODUCTS, _product),
    ops.adaptive_max_pool2d: partial(_global_pool, "GlobalMaxPool"),
    ops.adaptive_avg_pool2d: partial(_global_pool, "GlobalAveragePool"),
    ops.batch_norm: partial(_norm, "BatchNormalization", last=False),
    ops.instance_norm: partial(_norm, "InstanceNormalization", last=False),
    ops.layer_norm: partial(_norm, "LayerNormalization", last=True),
    ops.rms_norm: partial(_norm, "RMSNormalization", last=True),
    ops.dropout: _dropout,
}


def _bias_shape(node: Expr, position: int) -> dims.Shape | None:
    """The shape, at the sum's rank, of what `node` adds to its operand at `position` without enlarging it."""
    if node.op is ops.bias_add and position == 0:
        return tuple(node.operands[1].shape[0] if i == node.attrs["axis"] else 1 for i in range(node.rank))
    if node.op is ops.add and node.operands[position].shape == node.shape:
        shape = node.operands[1 - position].shape
        return (1,) * (node.rank - len(shape)) + shape
    return None


def with_bias(node: Expr, position: int, layer: Expr, opset: int) -> Call | None:
    """One Conv, ConvTranspose or Gemm for a sum and the layer that is its operand at `position`."""
    shape = _bias_shape(node, position)
    if shape is None:
        return None
    bias = node.operands[1 - position]
    if layer.op in _PRODUCTS and _is_gemm(layer) and (node.op is ops.add or shape[0] == 1):
        fits = all(dim in (1, full) for dim, full in zip(shape, node.shape, strict=True))
        return _gemm(layer, bias) if fits else None
    if layer.op not in _CONVOLUTIONS or layer.attrs["out_layout"]:
        return None
    channels = layer.shape[1]
    if layer.attrs["data_layout"] != data_letters(layer.rank - 2) or set(shape[:1] + shape[2:]) != {1}:
        return None
    vector: Operand
    value = constant_of(bias)
    if shape[1] == channels and (bias.rank == 1 or value is not None):
        vector = shaped(bias, [-1])
    elif shape[1] == 1 and value is not None and isinstance(channels, int):
        vector = np.repeat(value.array().reshape(1), channels)
    else:
        return None
    conv = LAYERS[layer.op](layer, opset)
    return replace(conv, inputs=(*conv.inputs, vector)) if isinstance(conv, Call) else None
