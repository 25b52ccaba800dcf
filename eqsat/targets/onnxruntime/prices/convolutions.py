"""Convolutions and pools, in the blocked layout and out of it."""

from __future__ import annotations

import math

from eqsat.targets.onnxruntime.operators import attribute, name_of, shape_of
from eqsat.targets.onnxruntime.prices.products import Product, multiplied
from eqsat.targets.onnxruntime.prices.reductions import reduction
from eqsat.targets.onnxruntime.prices.work import (
    Term,
    Terms,
    padded,
    parts,
    price_of,
    remoteness,
    shares,
    traffic,
    weights,
)
from lowering.egraph.snapshot import Node

_FILTER_BLOCKS = 4  # that a blocked convolution computes from one load
_COLUMNS = 3  # that it computes at a time
_POINTWISE_CHANNELS = 128  # that a 1x1 convolution sums before it stores


def blocked_conv(conv: Node, block: int) -> Terms:
    """Threads take whole rows of the result, so a convolution of height 1 leaves some idle."""
    attrs, (x, w) = conv.attrs, conv.operands
    batch, outputs, height, width = shape_of(conv.value)
    groups, (taps_down, taps_across) = attrs["groups"], attrs["kernel_size"]
    inputs = shape_of(x)[1] // groups
    # A column whose window reaches the padding is computed alone.
    edges = min(width, sum(parts(pad, attrs["strides"][1]) for pad in attrs["padding"][1::2]))
    window_rows = batch * _rows_in_data(conv, height) * taps_down
    if groups > 1 and inputs == 1:
        blocks = parts(outputs, block)
        pieces = batch * height * blocks
        yield Term("depthwise", window_rows * width * taps_across * blocks * block, pieces)
        yield Term("depthwise_edge", window_rows * edges * taps_across * blocks, pieces)
        yield Term("depthwise_store", batch * height * width * blocks * block, pieces)
        yield Term("blocked_row", pieces, pieces)
        yield from traffic(x.bytes + conv.value.bytes, max(x.bytes, conv.value.bytes), pieces)
        return
    blocks = parts(outputs // groups, block)
    sets = groups * parts(blocks, _FILTER_BLOCKS)
    pieces, rows = batch * height * sets, batch * height
    if inputs < block and groups == 1:
        passes, rate = inputs, "blocked_first"
    elif (taps_down, taps_across) == (1, 1) and not any(attrs["padding"]):
        inputs = padded(inputs, block)
        passes, rate = parts(inputs, _POINTWISE_CHANNELS), "blocked_pointwise"
        if attrs["strides"] == (1, 1):  # all of the rows are one
            rows, width, window_rows = batch, height * width, batch
    else:
        inputs = padded(inputs, block)
        passes, rate = inputs // block, "blocked"
    # With fewer than three blocks of filters, or one column, each multiply-add waits for the one before it.
    idle = groups * (blocks % _FILTER_BLOCKS in (1, 2)) * (3 - blocks % _FILTER_BLOCKS)
    depth, inside = window_rows * taps_across * inputs, width - edges
    yield Term(rate, depth * inside * groups * blocks * block, pieces)
    yield Term("blocked_read", depth * inside * sets, pieces)
    yield Term("blocked_idle", depth * inside * idle * block, pieces)
    yield Term("blocked_edge", depth * (edges + (inside % _COLUMNS > 0) / 2) * sets, pieces)
    yield Term("blocked_store", rows * width * passes * groups * blocks * block, pieces)
    yield Term("blocked_row", rows * passes * sets, pieces)
    yield from weights(w.bytes, pieces)
    read = x.bytes / groups * sets / (math.prod(attrs["strides"]) if rate == "blocked_pointwise" else 1)
    yield from traffic(read + conv.value.bytes, max(x.bytes, conv.value.bytes), pieces)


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


def windows_of(conv: Node, w: int = 1) -> Product:
    """The filters times the windows, for each group of each image."""
    kernel, result = shape_of(conv.operands[w]) or (1,), shape_of(conv.value) or (1,)
    groups = max(attribute(conv, "groups", attribute(conv, "group", 1)), 1)
    return Product(result[0] * groups, kernel[0] // groups, math.prod(kernel[1:]), math.prod(result[2:]))


@price_of("nn.conv1d", "nn.conv2d", "nn.conv3d", "Conv", "FusedConv")
def plain_conv(conv: Node) -> Terms:
    """A matrix product, whose right operand is the data itself or a copy of its windows."""
    (x, w, *_), product = conv.operands, windows_of(conv)
    window, strides = shape_of(w)[2:], attribute(conv, "strides", (1,))
    padding = attribute(conv, "padding", attribute(conv, "pads", ()))
    pieces = product.pieces
    unfolds = {*window, *strides} != {1} or any(padding)
    yield from multiplied(product, cached=unfolds)
    yield from weights(w.bytes, pieces)
    yield from traffic(x.bytes + conv.value.bytes, max(x.bytes, conv.value.bytes), pieces)
    if unfolds:
        size = product.matrices * product.depth * product.columns
        # With more filters than positions, one thread copies all of the windows first.
        pieces = 1 if product.rows > product.columns else pieces
        rate = "window_3d" if len(window) > 2 else "window" if strides[-1] == 1 else "window_strided"
        yield Term(rate, size, pieces)
        yield Term("window_run", size / max(min((1, *shape_of(conv.value))[-1], 128), 1), pieces)


@price_of("nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose", "ConvTranspose")
def _transposed_conv(conv: Node) -> Terms:
    """A matrix product gives each position's window, and one thread then adds the windows into the result."""
    x, w = conv.operands[:2]
    data, kernel = shape_of(x) or (1,), shape_of(w) or (1,)
    groups = max(attribute(conv, "groups", attribute(conv, "group", 1)), 1)
    product = Product(1, math.prod(kernel[1:]), kernel[0] // groups, math.prod(data[2:]))
    count = data[0] * groups
    size = product.rows * product.columns
    yield from (term._replace(amount=term.amount * count) for term in multiplied(product))
    yield from weights(w.bytes, product.pieces)
    yield Term("fold_3d" if len(kernel) > 4 else "fold", count * size)
    yield Term("window_run", count * size / max(data[-1], 1))
    yield Term("far", count * size * remoteness(4 * size))
    yield from traffic(x.bytes + 2 * conv.value.bytes, conv.value.bytes)


def pool(node: Node, block: int | None = None) -> Terms:
    x, result = node.operands[0], node.value
    window = attribute(node, "pool_size", attribute(node, "kernel_shape", None))
    if window is None:
        yield from reduction("sum", shape_of(x), range(2, len(shape_of(x))), x.bytes)
        return
    pieces = shares(x.bytes)
    yield from traffic(x.bytes + result.bytes, x.bytes, pieces)
    averages = "avg" in name_of(node) or "Average" in name_of(node)
    rate = "blocked_pool" if block else "average_pool" if averages else "max_pool"
    yield Term(rate, result.elements * (math.prod(window) + averages), pieces)


price_of("MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool")(pool)
