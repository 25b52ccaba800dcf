"""Convolutions and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lowering.errors import expect
from lowering.ir import dims, dtypes, layouts, ranges
from lowering.ir.attrs import Attrs, dtype_attribute, flag, integer, integers, text
from lowering.ir.dims import Dim, Shape
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Kind, Operator, Trait, Work
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, elements
from lowering.ops import lanes, pointwise_ranges
from lowering.ops.common import Draft, data_letters, layout_of, logical, paddings, result_layout, spatial


def _result_dtype(attrs: Draft, x: TensorType, w: TensorType) -> str:
    expect("bool" not in (x.dtype, w.dtype, attrs["out_dtype"]), "does not take bool")
    expect(
        dtypes.is_float(x.dtype) == dtypes.is_float(w.dtype),
        "the operands must be both floats or both integers",
    )
    if attrs["out_dtype"] == x.dtype:
        attrs["out_dtype"] = ""
    return attrs["out_dtype"] or x.dtype


def _factors(x: Array, w: Array, out_dtype: str, depth: int) -> tuple[Array, Array]:
    """The operands, cast to the result's dtype as in Relay, in a dtype in which NumPy sums their products.

    BLAS is far faster than NumPy's integer loop, and exact while the sums stay below 2**53.
    """
    dtype = out_dtype or x.dtype.name
    x, w = dtypes.convert(x, dtype), dtypes.convert(w, dtype)
    if dtypes.is_float(dtype):
        return dtypes.widened(x), dtypes.widened(w)
    exact = ranges.range_of(x).magnitude * ranges.range_of(w).magnitude * depth < 2**53
    return x.astype(np.float64 if exact else np.int64), w.astype(np.float64 if exact else np.int64)


def _only_scales(node: Expr) -> bool:
    """For a sum of one product: whether it is a float convolution that never reads a zero of its own."""
    x, w = node.operands
    floats = dtypes.is_float(node.dtype) and x.dtype == w.dtype == node.dtype and x is not w
    return floats and "output_padding" not in node.attrs and not any(node.attrs.get("padding", [1]))


def _has_softmax_rows(node: Expr) -> bool:
    """Whether a matrix product sums along the axis of a softmax, in which zeros may have replaced some results."""
    x = node.operands[0]
    if x.op.name == "where" and x.operands[1].op is CONST and x.operands[1].attrs["value"].range.only == 0:
        x = x.operands[2] if x.operands[2].shape == x.shape else x
    rows = Trait.CONTRACTS in node.op.traits and not node.attrs.get("transpose_a")
    return rows and x.op.name == "nn.softmax" and x.attrs["axis"] == x.rank - 1


def _products_range(depth: Callable[[Expr], Dim]) -> Callable[[Expr, Range, Range], Range]:
    def rule(node: Expr, x: Range, w: Range) -> Range:
        count = depth(node)
        if count == 1 and _only_scales(node):
            return pointwise_ranges.multiply(node, x, w)
        if all(v.dtype == node.dtype for v in node.operands) and dtypes.is_float(node.dtype):
            zero = Range(0, 0, whole=True)  # padding, and the gaps of a transposed convolution
            terms = pointwise_ranges.product(node, x.hull(zero), w)
            # A softmax's results sum to 1, which their rounding and the product's can at most triple each.
            weighted = _has_softmax_rows(node) and dims.may_reach(count, 9)
            return pointwise_ranges.total(node, terms, 9 if weighted else count)
        if not isinstance(count, int) or not all(dtypes.is_integer(v.dtype) for v in (node, *node.operands)):
            return ranges.full(node.dtype)
        corners = [0] + [a * b * count for a in (x.low, x.high) for b in (w.low, w.high)]
        return ranges.between(min(corners), max(corners), node.dtype)

    return rule


def kernel_letters(count: int, transposed: bool = False) -> str:
    return ("IO" if transposed else "OI") + "DHW"[-count:]


def window_room(extent: Dim, attrs: Mapping[str, Any], window: Dim, axis: int) -> Dim:
    """By how much a spatial axis, with its padding, is longer than a window."""
    padding = attrs["padding"][axis :: len(attrs["strides"])]
    room: Dim = extent + sum(padding) - (window - 1) * attrs["dilation"][axis] - 1
    expect(not isinstance(room, int) or room >= 0, "the window is larger than the padded operand")
    return room


def window_extent(extent: Dim, attrs: Mapping[str, Any], window: Dim, axis: int) -> Dim:
    """How many positions a convolution's window takes along a spatial axis."""
    positions: Dim = window_room(extent, attrs, window, axis) // attrs["strides"][axis] + 1
    return positions


def window_attrs(attrs: Draft, count: int, layout: str) -> None:
    attrs["strides"] = spatial(attrs["strides"], count, "strides")
    attrs["dilation"] = spatial(attrs["dilation"], count, "dilation")
    attrs["padding"] = paddings(attrs["padding"], count)
    if attrs["out_layout"] == attrs[layout]:
        attrs["out_layout"] = ""


def taps(attrs: Attrs, window: tuple[int, ...], extents: tuple[int, ...]) -> list[tuple[Any, Any]]:
    """For each offset in a window, the slices of the padded operand that it sees."""
    steps = list(zip(attrs["dilation"], attrs["strides"], extents, strict=True))
    return [
        (offset, tuple(slice(k * d, k * d + s * n, s) for k, (d, s, n) in zip(offset, steps, strict=True)))
        for offset in np.ndindex(window)
    ]


def _kernel_shape(attrs: Draft, w: TensorType, channels: Dim, count: int, transposed: bool) -> Shape:
    """The kernel's logical shape. A depthwise kernel may be given as (channels, multiplier, ...)."""
    shape = layouts.logical_shape(
        w.shape, layout_of(attrs, "kernel_layout", kernel_letters(count, transposed))
    )
    if not transposed and attrs["groups"] > 1 and attrs["groups"] == channels == shape[0]:
        return (shape[0] * shape[1], 1, *shape[2:])
    return shape


def _conv_type(count: int, transposed: bool) -> Callable[..., TensorType]:
    def infer(attrs: Draft, x: TensorType, w: TensorType) -> TensorType:
        window_attrs(attrs, count, "data_layout")
        letters, groups = data_letters(count), attrs["groups"]
        expect(groups >= 1, "groups must be at least 1")
        batch, channels, *space = layouts.logical_shape(x.shape, layout_of(attrs, "data_layout", letters))
        first, second, *window = _kernel_shape(attrs, w, channels, count, transposed)
        reads, writes = (first, second * groups) if transposed else (second * groups, first)
        expect(
            dims.may_equal(reads, channels), f"the kernel reads {reads} channels, and the data has {channels}"
        )
        expect(
            dims.may_equal(first // groups * groups, first), f"{first} channels do not make {groups} groups"
        )
        expect(dims.is_static(tuple(window)) and 0 not in window, "the window must have a fixed size above 0")
        expect(
            dims.may_equal(attrs["channels"] or writes, writes), f"the kernel has {writes} output channels"
        )
        given = spatial(attrs["kernel_size"], count, "kernel_size") if attrs["kernel_size"] else tuple(window)
        expect(given == tuple(window), f"the kernel's size is {window}")
        attrs.update(channels=writes if isinstance(writes, int) else None, kernel_size=tuple(window))
        if transposed:
            attrs["output_padding"] = spatial(attrs["output_padding"], count, "output_padding", least=0)
            space = [
                _spread_extent(extent, attrs, i) - sum(attrs["padding"][i::count])
                for i, extent in enumerate(space)
            ]
            expect(
                all(not isinstance(e, int) or e >= 0 for e in space), "the padding is larger than the result"
            )
        else:
            space = [window_extent(extent, attrs, window[i], i) for i, extent in enumerate(space)]
        shape = layouts.stored_shape((batch, writes, *space), result_layout(attrs, "data_layout", letters))
        return TensorType(shape, _result_dtype(attrs, x, w))

    return infer


def _spread_extent(extent: Any, attrs: Mapping[str, Any], i: int) -> Any:
    reach = (attrs["kernel_size"][i] - 1) * attrs["dilation"][i] + 1
    return (extent - 1) * attrs["strides"][i] + reach + attrs["output_padding"][i]


def _convolve(attrs: Attrs, x: Array, w: Array) -> Array:
    count, groups = x.ndim - 2, attrs["groups"]
    extents: Any = tuple(window_extent(x.shape[2 + i], attrs, w.shape[2 + i], i) for i in range(count))
    x = np.pad(x, [(0, 0), (0, 0), *(attrs["padding"][i::count] for i in range(count))])
    batch, depth = len(x), x.shape[1] // groups
    outputs = w.shape[0] * w.shape[1] // max(depth, 1) if depth else len(w)
    w = w.reshape(groups, outputs // groups, depth, *w.shape[2:])
    result = np.zeros((batch, groups, outputs // groups, math.prod(extents)), x.dtype)
    for offset, seen in taps(attrs, w.shape[3:], extents):
        patch = x[(..., *seen)].reshape(batch, groups, depth, math.prod(extents))
        weights = np.ascontiguousarray(w[(..., *offset)])
        result += weights * patch if depth == 1 else weights @ np.ascontiguousarray(patch)
    return result.reshape(batch, outputs, *extents)


def _convolve_transposed(attrs: Attrs, x: Array, w: Array) -> Array:
    count, groups = x.ndim - 2, attrs["groups"]
    batch, depth, space = len(x), x.shape[1] // groups, x.shape[2:]
    extents = [_spread_extent(extent, attrs, i) for i, extent in enumerate(space)]
    result = np.zeros((batch, groups * w.shape[1], *extents), x.dtype)
    columns = np.ascontiguousarray(x).reshape(batch, groups, depth, math.prod(space))
    for offset, written in taps(attrs, w.shape[2:], space):
        weights = np.ascontiguousarray(w[(..., *offset)].reshape(groups, depth, w.shape[1]).swapaxes(1, 2))
        result[(..., *written)] += (weights @ columns).reshape(*result.shape[:2], *space)
    padding = attrs["padding"]
    kept: list[Any] = [slice(padding[i], extents[i] - padding[count + i]) for i in range(count)]
    return result[(..., *kept)]


def _conv(name: str, count: int, transposed: bool = False) -> Operator:
    letters, kernel = data_letters(count), kernel_letters(count, transposed)

    def evaluate(attrs: Attrs, x: Array, w: Array) -> Array:
        x, w = logical(x, attrs, "data_layout", letters), logical(w, attrs, "kernel_layout", kernel)
        result = (_convolve_transposed if transposed else _convolve)(
            attrs, *_factors(x, w, attrs["out_dtype"], w.size)
        )
        return layouts.to_stored(result, result_layout(attrs, "data_layout", letters))

    def work(attrs: Attrs, result: TensorType, x: TensorType, w: TensorType) -> Work:
        outputs = layouts.logical_shape(result.shape, result_layout(attrs, "data_layout", letters))[1]
        spread = math.prod(attrs["strides"]) if transposed else 1
        return {"multiply_add": elements(w) / max(dims.fixed(outputs), 1) / spread}

    def depth(node: Expr) -> Dim:
        size = dims.product(node.operands[1].shape)
        return size // node.attrs["channels"] if node.attrs["channels"] else size

    attributes = {
        "strides": integers((1,) * count),
        "padding": integers((0,) * 2 * count),
        "dilation": integers((1,) * count),
        "groups": integer(1),
        "channels": integer(None),
        "kernel_size": integers(None),
        "data_layout": text(letters),
        "kernel_layout": text(kernel),
        "out_layout": text(""),
        **({"output_padding": integers((0,) * count)} if transposed else {}),
        "out_dtype": dtype_attribute(""),
    }
    return Operator(
        name, 2, Kind.ANCHOR, _conv_type(count, transposed), evaluate, attributes,
        frozenset({Trait.CONVOLVES, Trait.ACCUMULATES}), work, _products_range(depth),
        layout_attributes={"data_layout": letters, "kernel_layout": kernel}, lanes=lanes.convolution, linear=slice(2),
    )  # fmt: skip


conv1d = _conv("nn.conv1d", 1)
conv2d = _conv("nn.conv2d", 2)
conv3d = _conv("nn.conv3d", 3)
conv1d_transpose = _conv("nn.conv1d_transpose", 1, transposed=True)
conv2d_transpose = _conv("nn.conv2d_transpose", 2, transposed=True)
conv3d_transpose = _conv("nn.conv3d_transpose", 3, transposed=True)
depthwise_conv2d_nchwc = replace(conv2d, name="nn.contrib_depthwise_conv2d_NCHWc")


def _product(name: str, ranks: Callable[[int, int], bool], **attributes: Any) -> Operator:
    """A matrix product of the last two axes; the axes before them broadcast. A dense has no flags."""

    def oriented(attrs: Mapping[str, Any], a: Shape, b: Shape) -> tuple[Shape, Shape]:
        flips = attrs.get("transpose_a", False), attrs.get("transpose_b", True)
        a, b = ((*s[:-2], *s[:-3:-1]) if flip else s for s, flip in zip((a, b), flips, strict=True))
        return a, b

    def infer(attrs: Draft, x: TensorType, w: TensorType) -> TensorType:
        expect(ranks(x.rank, w.rank), f"does not take operands of ranks {x.rank} and {w.rank}")
        a, b = oriented(attrs, x.shape, w.shape)
        expect(dims.may_equal(a[-1], b[-2]), f"the inner dimensions differ: {a[-1]} and {b[-2]}")
        if "units" in attrs:
            expect(dims.may_equal(attrs["units"] or b[-1], b[-1]), f"the weight has {b[-1]} units")
            attrs["units"] = b[-1] if isinstance(b[-1], int) else None
        return TensorType((*dims.broadcast(a[:-2], b[:-2]), *a[-2:-1], b[-1]), _result_dtype(attrs, x, w))

    def evaluate(attrs: Attrs, x: Array, w: Array) -> Any:
        x = x.swapaxes(-1, -2) if attrs.get("transpose_a") and x.ndim > 1 else x
        w = w.swapaxes(-1, -2) if attrs.get("transpose_b", True) else w
        x, w = _factors(x, w, attrs["out_dtype"], x.shape[-1])
        return np.ascontiguousarray(x) @ np.ascontiguousarray(w)

    def depth(attrs: Attrs, x: Shape, w: Shape) -> Dim:
        return oriented(attrs, x, w)[0][-1]

    return Operator(
        name, 2, Kind.ANCHOR, infer, evaluate, {**attributes, "out_dtype": dtype_attribute("")},
        frozenset({Trait.ACCUMULATES, Trait.CONTRACTS}),
        lambda attrs, result, x, w: {"multiply_add": dims.fixed(depth(attrs, x.shape, w.shape))},
        _products_range(lambda node: depth(node.attrs, *(operand.shape for operand in node.operands))),
        lanes=lanes.product, linear=slice(2),
    )  # fmt: skip


_FLIPS = {"transpose_a": flag(False), "transpose_b": flag(False)}
dense = _product("nn.dense", lambda x, w: x >= 1 and w == 2, units=integer(None))
matmul = _product("nn.matmul", lambda x, w: x >= 1 and w >= 2, units=integer(None), **_FLIPS)
batch_matmul = _product("nn.batch_matmul", lambda x, w: x == w == 3, **_FLIPS)
