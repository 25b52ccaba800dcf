"""Convolutions and matrix products.

Vectors run along the output channels, against a weight that is packed to match; a constant one is packed
once. Several positions share each load of the weight, and their sums stay in registers.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from eqsat.targets.native.indices import Position, counter, loops_of
from eqsat.targets.native.numerics import multiply_add, register_dtype
from eqsat.targets.native.schedule import LANES, REGISTER_BYTES, RegisterTile
from eqsat.targets.native.tensors import (
    Element,
    Sizes,
    Tensor,
    cast,
    padded,
    reshaped,
    sizes,
    to_logical,
    to_stored,
    transposed,
)
from eqsat.targets.native.values import Value, fold, literal, select
from eqsat.targets.native.workspace import Workspace
from lowering.ir import dtypes, layouts
from lowering.ir.expr import Expr
from lowering.ir.layouts import Layout, Piece
from lowering.ops.common import layout_of, result_layout
from lowering.ops.contractions import subscripts

_ACCUMULATORS = 12  # of 16 vector registers; the rest hold operands
_CACHED_WEIGHT = 1 << 18  # bytes that stay in the second-level cache while the data streams past


def _factor(x: Tensor, dtype: str) -> Tensor:
    return cast(cast(x, dtype), register_dtype(dtype))


def _staged(space: Workspace, x: Tensor, layout: Layout) -> Tensor:
    return to_logical(space.stage(to_stored(x, layout)), layout)


def _packed(space: Workspace, w: Tensor, axis: int, lanes: int, leading: int = 0) -> Tensor:
    """The weight, stored so that what one vector of outputs needs lies together."""
    order = [i for i in range(w.rank) if i != axis]
    order.insert(leading, axis)
    return _staged(space, w, (*map(Piece, order), Piece(axis, min(lanes, max(w.shape[axis], 1)))))


def _lanes(dtype: str) -> int:
    return min(LANES, 2 * REGISTER_BYTES // dtypes.width(dtype))


def _tile(shape: Sizes, vector: int, lanes: int, row: int | None, w: Tensor, depth: int) -> RegisterTile:
    registers = -(-max(min(lanes, shape[vector]), 1) * dtypes.width(w.dtype) // REGISTER_BYTES)
    is_cached = w.size * dtypes.width(w.dtype) <= _CACHED_WEIGHT
    # A small weight is read again for each row; a large one is taken a panel at a time, for all the rows.
    depth = len(shape) - 1 - (vector != len(shape) - 1) if is_cached else depth
    return RegisterTile(shape, vector, lanes, row, _ACCUMULATORS // registers, depth)


def _contraction(
    shape: Sizes,
    dtype: str,
    extents: Sequence[int],
    factors: Callable[[Position, Position], tuple[Value, Value]],
) -> Tensor:
    zero = literal(0, dtype)
    if not all(extents):
        return Tensor(shape, dtype, lambda position: zero)
    counters = tuple(counter(n) for n in extents)

    def element(position: Position) -> Value:
        a, b = factors(position, counters)
        return fold(loops_of(counters), zero, lambda total: multiply_add(a, b, total), max(a.lanes, b.lanes))

    return Tensor(shape, dtype, element)


def conv_operands(node: Expr, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """The data and the kernel, in their logical layouts."""
    data, kernel = (layout_of(node.attrs, *item) for item in node.op.layout_attributes.items())
    return to_logical(x, data), to_logical(w, kernel)


def convolved(
    space: Workspace, node: Expr, x: Tensor, w: Tensor, attrs: Mapping[str, Any], *, is_stored: bool
) -> Element:
    """A convolution of logical operands. `is_stored` says that reading `x` takes no arithmetic."""
    letters, count, groups = node.op.layout_attributes["data_layout"], x.rank - 2, attrs["groups"]
    layout, stored = result_layout(attrs, "data_layout", letters), sizes(node.shape)
    depth = x.shape[1] // groups
    if depth:
        w = reshaped(w, (w.shape[0] * w.shape[1] // depth, depth, *w.shape[2:]))
    data = padded(
        _factor(x, node.dtype), [(0, 0), (0, 0), *(attrs["padding"][i::count] for i in range(count))], 0
    )
    if data is not x or not is_stored:
        data = _staged(space, data, layout_of(attrs, "data_layout", letters))
    weight, members = _factor(w, node.dtype), w.shape[0] // groups
    vector = max(i for i, piece in enumerate(layout) if piece.axis == 1)
    if members >= 4 or vector == len(layout) - 1:
        lanes = _lanes(weight.dtype)
        lanes = math.gcd(lanes, members) if groups > 1 and members > 1 else lanes
        lanes = math.gcd(lanes, layout[vector].block)
        weight = _packed(space, weight, 0, lanes)
        row = max(i for i, piece in enumerate(layout) if piece.axis > 1)
        space.tile = _tile(stored, vector, lanes, row, weight, 1)
    elif weight is not w or not is_stored:
        weight = space.stage(weight)

    def factors(position: Position, inner: Position) -> tuple[Value, Value]:
        (batch, output, *place), (channel, *offset) = position, inner
        steps = zip(place, attrs["strides"], offset, attrs["dilation"], strict=True)
        seen = (i * stride + k * dilation for i, stride, k, dilation in steps)
        return data((batch, output // members * depth + channel, *seen)), weight((output, *inner))

    shape = (x.shape[0], w.shape[0], *sizes(layouts.logical_shape(stored, layout))[2:])
    return to_stored(_contraction(shape, weight.dtype, (depth, *w.shape[2:]), factors), layout)


def _conv(space: Workspace, node: Expr, x: Tensor, w: Tensor) -> Element:
    return convolved(space, node, *conv_operands(node, x, w), node.attrs, is_stored=True)


def _conv_transpose(space: Workspace, node: Expr, x: Tensor, w: Tensor) -> Element:
    """A plain convolution of the data with zeros between its elements, by the mirrored kernel."""
    attrs, count = node.attrs, len(node.attrs["strides"])
    x, w = conv_operands(node, x, w)
    strides, window, depth, members = attrs["strides"], w.shape[2:], x.shape[1] // attrs["groups"], w.shape[1]

    def spread(position: Position) -> Value:
        value = x((*position[:2], *(i // stride for i, stride in zip(position[2:], strides, strict=True))))
        for index, stride in zip(position[2:], strides, strict=True):
            value = select((index % stride).below(1), value, 0)
        return value

    def mirrored(position: Position) -> Value:
        output, channel, *offset = position
        flipped = (n - 1 - k for n, k in zip(window, offset, strict=True))
        return w((output // members * depth + channel, output % members, *flipped))

    extents = [(n - 1) * stride + 1 for n, stride in zip(x.shape[2:], strides, strict=True)]
    reach = [(n - 1) * dilation for n, dilation in zip(window, attrs["dilation"], strict=True)]
    extra = (0,) * count + attrs["output_padding"]
    padding = [r - p + e for r, p, e in zip(reach * 2, attrs["padding"], extra, strict=True)]
    return convolved(
        space,
        node,
        Tensor((*x.shape[:2], *extents), x.dtype, spread),
        Tensor((members * attrs["groups"], depth, *window), w.dtype, mirrored),
        {**attrs, "strides": (1,) * count, "padding": padding},
        is_stored=False,
    )


def multiplied(space: Workspace, node: Expr, x: Tensor, w: Tensor, *, is_stored: bool = True) -> Element:
    def flipped(matrix: Tensor) -> Tensor:
        return transposed(matrix, [*range(matrix.rank - 2), matrix.rank - 1, matrix.rank - 2])

    shape, data = sizes(node.shape), _factor(x, node.dtype)
    data = data if data is x and is_stored else space.stage(data)
    data = flipped(data) if node.attrs.get("transpose_a") and x.rank > 1 else data
    weight = _factor(flipped(w) if node.attrs.get("transpose_b", True) else w, node.dtype)
    lanes, has_rows = _lanes(weight.dtype), x.rank > 1
    weight = _packed(space, weight, w.rank - 1, lanes, leading=w.rank - 2)
    batch = len(shape) - 1 - has_rows
    space.tile = _tile(
        shape, len(shape) - 1, lanes, batch if has_rows else None, weight, batch * (w.rank > 2)
    )

    def factors(position: Position, inner: Position) -> tuple[Value, Value]:
        return data.broadcast(position[:-1] + inner), weight.broadcast(
            (*position[:batch], *inner, position[-1])
        )

    return _contraction(shape, weight.dtype, data.shape[-1:], factors)


def _einsum(space: Workspace, node: Expr, *operands: Tensor) -> Element:
    terms, result = subscripts(node.attrs["equation"])
    factors = [_factor(x, node.dtype) for x in operands]
    axes = (pair for term, x in zip(terms, operands, strict=True) for pair in zip(term, x.shape, strict=True))
    summed = dict(
        sorted(((letter, n) for letter, n in axes if letter not in result), key=lambda pair: pair[1] != 1)
    )

    def pair(position: Position, inner: Position) -> tuple[Value, Value]:
        at = dict(zip([*result, *summed], position + inner, strict=True))
        first, *rest = (
            x.broadcast(tuple(map(at.__getitem__, term))) for term, x in zip(terms, factors, strict=True)
        )
        return first, reduce(operator.mul, rest) if rest else literal(1, first.dtype)

    return _contraction(sizes(node.shape), factors[0].dtype, list(summed.values()), pair)


ROWS: dict[str, Callable[..., Any]] = {
    **{f"nn.conv{count}d": _conv for count in (1, 2, 3)},
    **{f"nn.conv{count}d_transpose": _conv_transpose for count in (1, 2, 3)},
    "nn.contrib_depthwise_conv2d_NCHWc": _conv,
    "einsum": _einsum,
    **dict.fromkeys(("nn.dense", "nn.matmul", "nn.batch_matmul"), multiplied),
}
