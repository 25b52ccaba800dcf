"""Resizing. The reference's own tables say which elements each position reads, so ties fall the same way."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from eqsat.targets.native.indices import Index, Position, computed
from eqsat.targets.native.numerics import register_dtype
from eqsat.targets.native.tensors import (
    Element,
    Tensor,
    along,
    cast,
    mapped,
    replaced,
    reshaped,
    sizes,
    to_logical,
    to_stored,
    transposed,
)
from eqsat.targets.native.values import Value, select
from eqsat.targets.native.workspace import Workspace
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ops.common import layout_of
from lowering.ops.pixel_shuffles import Shuffle, to_depth, to_space
from lowering.ops.resizing import interpolation_taps, resize_taps, source_coordinates, upsampling_as_resize


def _source(space: Workspace, indices: Array, extent: int) -> Callable[[Index], Index]:
    """Where each position reads. Plain repetition needs no table, which keeps its loads contiguous."""
    repeats = len(indices) // extent
    if repeats and np.array_equal(indices, np.arange(len(indices)) // repeats):
        return lambda index: index // repeats
    table = space.table(indices.astype(np.int64))
    return lambda index: computed(table((index,)), 0, extent - 1)


def _resampled(space: Workspace, x: Tensor, axis: int, taps: list[tuple[Array, Array | None]]) -> Tensor:
    sources = [_source(space, indices, x.shape[axis]) for indices, _ in taps]
    weights = [space.table(weight) for _, weight in taps if weight is not None]

    def element(position: Position) -> Value:
        seen = [x(replaced(position, axis, source(position[axis]))) for source in sources]
        if weights:
            seen = [
                value.to("float64") * w((position[axis],)) for value, w in zip(seen, weights, strict=True)
            ]
        return sum(seen[1:], seen[0])

    return Tensor(replaced(x.shape, axis, len(taps[0][0])), "float64" if weights else x.dtype, element)


def _resizing(as_resize: Callable[..., Mapping[str, Any]]) -> Callable[..., Element]:
    def row(space: Workspace, node: Expr, x: Tensor) -> Element:
        layout = layout_of(node.attrs, "layout", node.op.layout_attributes["layout"])
        x = to_logical(x, layout)
        attrs = as_resize(node.attrs, x.shape[2:])
        axes = list(enumerate(zip(x.shape[2:], attrs["size"], strict=True)))
        for i, (before, after) in axes:
            x = _resampled(space, x, 2 + i, resize_taps(attrs, i, before, after))
        if attrs["coordinate_transformation_mode"] == "tf_crop_and_resize":
            x = cast(x, "float32" if register_dtype(x.dtype) == "float32" else "float64")
            for i, (before, after) in axes:
                at = source_coordinates(attrs, i, before, after)
                outside = along(space.table((at < 0) | (at > before - 1)), 2 + i, x.rank)
                x = mapped(x.dtype, lambda out, v: select(out, attrs["extrapolation_value"], v), outside, x)
        return to_stored(x, layout)

    return row


def _interpolate(space: Workspace, node: Expr, x: Tensor, *like: Tensor) -> Element:
    for axis, taps in enumerate(interpolation_taps(node.attrs, x.shape[2:], node.shape[2:]), 2):
        x = _resampled(space, x, axis, taps)
    return x


def _shuffling(shuffle: Callable[..., Shuffle]) -> Callable[..., Element]:
    def row(space: Workspace, node: Expr, x: Tensor) -> Element:
        layout = layout_of(node.attrs, "layout", "NCHW")
        x = to_logical(x, layout)
        seen, order, shape = shuffle(node.attrs, x.shape)
        return to_stored(reshaped(transposed(reshaped(x, sizes(seen)), order), sizes(shape)), layout)

    return row


ROWS: dict[str, Callable[..., Any]] = {
    **{f"image.resize{count}d": _resizing(lambda attrs, extents: attrs) for count in (1, 2, 3)},
    "nn.upsampling": _resizing(upsampling_as_resize),
    **dict.fromkeys(("image.interpolate", "image.interpolate_like"), _interpolate),
    "nn.depth_to_space": _shuffling(to_space),
    "nn.space_to_depth": _shuffling(to_depth),
}
