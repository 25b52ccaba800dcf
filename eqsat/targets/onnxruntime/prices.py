"""The nanoseconds that a step takes. Factors relate a kernel to the nearest one that is calibrated.

Convolutions and products are divided among the threads. The rest mostly waits for memory, and is not.
"""

from __future__ import annotations

import math
from itertools import pairwise

from eqsat.targets.onnxruntime.matching import dtype_of, number_in, onnx_name, shape_of
from eqsat.targets.onnxruntime.rates import Rates
from eqsat.targets.onnxruntime.steps import Blocking, Step
from lowering import ops
from lowering.egraph.snapshot import Node, Value
from lowering.ir import dtypes
from lowering.ir.operator import Kind, Trait

_FILTER_BLOCKS = 4  # that a blocked convolution computes from one load
_PANEL = 16  # columns that a matrix product computes at a time
_INTEGER_PRODUCT = 0.55  # of the time of a float32 product
_PRODUCTS = (ops.matmul, ops.dense, ops.batch_matmul)
_CURVES = {
    ops.sigmoid: 1.0, ops.tanh: 1.0, ops.exp: 1.15, ops.sqrt: 1.15, ops.divide: 0.85, ops.rsqrt: 2.0,
    ops.erf: 2.15, ops.gelu: 2.6, ops.hard_swish: 1.1, ops.where: 2.5,
}  # fmt: skip
_FUSED_CURVES = {"QuickGelu": 1.5, "Gelu": 2.9, "BiasGelu": 3.1}
_ONLY_SHAPES = ("Shape", "Size", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


def reorder_time(value: Value, rates: Rates) -> float:
    return rates.launch + rates.reorder * value.elements


def step_time(step: Step, rates: Rates) -> float:
    """Without the reorders at its edges."""
    last, size = step.parts[-1], step.output.elements
    if step.kernel is None:
        return 0.0 if last.kind is Kind.FREE else rates.launch + _node_time(last, rates)
    if step.kernel in _FUSED_CURVES:
        return rates.launch + _FUSED_CURVES[step.kernel] * rates.curve * size
    if step.kernel.endswith("LayerNormalization"):
        return rates.launch + _norm_time(step.output, rates)
    anchor = step.anchor or last
    if step.kernel == "QLinear":
        return rates.launch + _INTEGER_PRODUCT * _node_time(anchor, rates) + rates.stream * size
    blocked = step.blocking is not Blocking.NEVER
    time = _blocked_conv_time(anchor, rates) if blocked else _node_time(anchor, rates)
    if not blocked and len(step.parts) > 1 and step.kernel != "FusedMatMul":
        time += rates.stream * size / 2
    activation = last if step.kernel == "FusedGemm" else step.activation
    if activation is not None and activation.op is not ops.relu:  # a pass over what is still in the cache
        time += (rates.curve if activation.op in (ops.sigmoid, ops.tanh) else rates.stream * 0.7) * size
    return rates.launch + time + (rates.stream * size / 4 if step.summand else 0)


def _node_time(node: Node, rates: Rates) -> float:
    op, traits = node.op, node.op.traits
    if Trait.RESHAPES in traits or op is ops.shape_of or onnx_name(node) in _ONLY_SHAPES:
        return 0.0
    if Trait.CONVOLVES in traits:
        return _plain_conv_time(node, rates)
    if op in _PRODUCTS:
        return _product_time(node, node.work["multiply_add"], rates)
    if onnx_name(node) == "MatMulInteger" and shape_of(node.operands[0]):
        return _INTEGER_PRODUCT * _product_time(node, shape_of(node.operands[0])[-1], rates)
    if Trait.POINTWISE in traits or op is ops.bias_add or op is ops.prelu:
        return _pointwise_time(node, rates)
    if Trait.NORMALIZES in traits or op is ops.softmax or op is ops.log_softmax:
        return _norm_time(node.value, rates)
    if node.kind is Kind.REDUCE:
        return _reduction_time(node, rates)
    if Trait.POOLS in traits:
        return rates.stream * node.work["accumulate"] * node.value.elements
    if op is ops.transpose:
        return _transpose_time(node, rates)
    return _copy_time(node, rates)


def _blocked_conv_time(conv: Node, rates: Rates) -> float:
    attrs, (x, w) = conv.attrs, conv.operands
    batch, outputs, height, width = shape_of(conv.value)
    groups, window = attrs["groups"], math.prod(attrs["kernel_size"])
    # A column whose window reaches the padding is computed alone, at about half the speed.
    edges = min(width, sum(math.ceil(pad / attrs["strides"][1]) for pad in attrs["padding"][1::2]))
    positions = batch * _rows_in_data(conv, height) * (width + edges)
    if groups > 1 and groups == shape_of(x)[1]:
        lanes = math.ceil(outputs / rates.block) * rates.block
        time = positions * lanes * (window * rates.depthwise + rates.stream * 0.7)
        return _divided(time, batch * height * lanes // rates.block, rates)
    blocks = math.ceil(outputs / groups / rates.block)
    each = blocks * rates.block * rates.blocked + math.ceil(blocks / _FILTER_BLOCKS) * rates.blocked_load
    computing = positions * groups * (shape_of(x)[1] // groups * window * each + blocks * rates.stream * 2)
    pieces = batch * height * groups * math.ceil(blocks / _FILTER_BLOCKS)
    return _divided(max(computing, w.elements * rates.stream / 3), pieces, rates)


def _divided(time: float, pieces: int, rates: Rates) -> float:
    """Threads take whole pieces. A blocked convolution's are rows, so one of height 1 leaves threads idle."""
    return float(time * (math.ceil(pieces / rates.threads) / pieces)) if pieces else time


def _rows_in_data(conv: Node, height: int) -> float:
    """The rows of the result, each counted by the share of its window that is no padding."""
    taps, stride, dilation, top = (
        conv.attrs[name][0] for name in ("kernel_size", "strides", "dilation", "padding")
    )
    extent, inside = shape_of(conv.operands[0])[2], 0
    for offset in range(-top, taps * dilation - top, dilation):
        first, last = max(-(offset // stride), 0), min((extent - 1 - offset) // stride, height - 1)
        inside += max(last - first + 1, 0)
    return float(inside / taps)


def _plain_conv_time(conv: Node, rates: Rates) -> float:
    attrs, (x, w) = conv.attrs, conv.operands
    batch, groups = shape_of(x)[0], attrs["groups"]
    transposed = "output_padding" in attrs
    columns = math.prod(shape_of(x if transposed else conv.value)[2:])
    rows = w.elements / max(shape_of(w)[0], 1) * groups  # of the matrix of windows
    products = w.elements * math.ceil(columns / _PANEL) * _PANEL * rates.product
    pointwise = {*attrs["kernel_size"], *attrs["strides"]} == {1} and not any(attrs["padding"])
    unfolding = rates.unfold * (4.5 if transposed else 0.6 if pointwise else 1)
    return float(
        batch * ((products + rows * columns * unfolding) / rates.threads + groups * rates.launch / 4)
    )


def _product_time(node: Node, depth: float, rates: Rates) -> float:
    b, shape = node.operands[1], shape_of(node.value) or (1,)
    width = max(shape[-1], 1)
    padded = node.value.elements / width * (math.ceil(width / _PANEL) * _PANEL if width > 1 else 4)
    matrices = math.prod(shape[:-2]) if len(shape_of(b)) > 2 else 1
    packing = b.elements * rates.stream * (0.3 if b.is_constant else 0.7)
    return (
        padded * (depth * rates.product + rates.stream / 4) + packing
    ) / rates.threads + matrices * rates.launch / 4


def _pointwise_time(node: Node, rates: Rates) -> float:
    size, op = node.value.elements, node.op
    if op is ops.power:
        each = rates.curve * 1.2 if number_in(node.operands[1]) in (2, 3) else rates.library * 3
    elif op in _CURVES:
        each = _CURVES[op] * rates.curve
    elif "simple" not in node.work:
        each = rates.library
    else:
        widest = max(dtypes.width(dtype_of(x)) for x in (node.value, *node.operands))
        streams = sum(x.elements == size for x in node.operands)
        each = rates.stream * max(widest / 4, 1) * (1.25 if streams > 1 else 1)
    return size * (each + (rates.span / _span(node) if len(node.operands) > 1 else 0))


def _span(node: Node) -> int:
    """How many elements one call of a broadcasting operator's inner loop covers."""
    full = shape_of(node.value)
    if Trait.POINTWISE not in node.op.traits:
        return max(
            math.prod(full[node.attrs["axis"] + 1 :]) if node.attrs["axis"] < len(full) - 1 else full[-1], 1
        )
    shapes = [shape_of(x) for x in node.operands]
    shortest = max(min(map(len, shapes)), 1)
    if math.prod(full[-shortest:]) == 1:  # the loop is chosen by the axes that every operand has
        return 1
    span, kinds = 1, set()
    for axis in range(-1, -len(full) - 1, -1):
        if full[axis] != 1:
            kinds.add(tuple(-axis <= len(shape) and shape[axis] != 1 for shape in shapes))
            if len(kinds) > 1:
                break
            span *= full[axis]
    return max(span, 1)


def _norm_time(value: Value, rates: Rates) -> float:
    rows = value.elements / max((1, *shape_of(value))[-1], 1)
    return value.elements * rates.curve * 1.5 + rows * rates.span * 2


def _reduction_time(node: Node, rates: Rates) -> float:
    x, shape = node.operands[0], shape_of(node.operands[0])
    reduced = [axis in node.attrs["axis"] for axis, extent in enumerate(shape) if extent != 1]
    runs = [kind for i, kind in enumerate(reduced) if reduced[i - 1 : i] != [kind]]
    fast = runs in ([], [True], [False], [False, True], [False, True, False])
    if not fast or Trait.INDEXES in node.op.traits:
        return x.elements * rates.strided
    return x.elements * rates.stream / 2 + (
        node.value.elements * rates.span / 6 if runs[-1:] == [True] else 0
    )


def _transpose_time(node: Node, rates: Rates) -> float:
    shape, axes = shape_of(node.operands[0]), node.attrs["axes"]
    long = [axis for axis in axes if shape[axis] != 1]
    order = [sorted(long).index(axis) for axis in long]
    size = node.value.elements
    if order == sorted(order):
        return size * rates.stream
    if order[-1] == len(order) - 1:
        return size * (rates.stream + rates.span / 2 / max(shape[long[-1]], 1))
    rests = ([other for other in order if other != axis] for axis in order)
    one_axis = any(all(a < b for a, b in pairwise(rest)) for rest in rests)
    return size * rates.shuffle * (1 if one_axis else 6)


def _copy_time(node: Node, rates: Rates) -> float:
    """Slices, joins, pads and gathers copy one run of elements at a time. So, for all we know, does the rest."""
    shape, size = shape_of(node.value), node.value.elements
    if node.kind is Kind.OPAQUE or not node.operands:
        return rates.stream * (size + sum(x.elements for x in node.operands if not x.is_constant))
    source = shape_of(node.operands[0])
    run = 1
    for extent, before in zip(shape[::-1], source[::-1], strict=False):
        run *= min(extent, before)
        if extent != before:
            break
    if node.op is ops.take:
        run = math.prod(source[(node.attrs["axis"] or 0) + 1 :])
    strided = node.op is ops.strided_slice and set(node.attrs["strides"]) != {1}
    each = rates.shuffle if strided else rates.stream * max(node.value.bytes / max(size, 1) / 4, 1)
    return size * (each + rates.span / 10 / max(run, 1))
