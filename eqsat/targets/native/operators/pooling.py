"""Pooling: a reduction over a view that has a second set of axes for the window."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from eqsat.targets.native.folds import MAX, SUM, Monoid, quotient, reduced
from eqsat.targets.native.indices import Position
from eqsat.targets.native.tensors import (
    Element,
    Sizes,
    Tensor,
    padded,
    reshaped,
    sizes,
    to_logical,
    to_stored,
)
from eqsat.targets.native.values import Value, select
from eqsat.targets.native.workspace import Workspace
from lowering.ir import layouts
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ops.common import layout_of, result_layout

Windows = tuple[
    Tensor, list[Array]
]  # the view, and for each spatial axis how many elements each window counts


def _sliding(space: Workspace, node: Expr, x: Tensor, extents: Sizes, monoid: Monoid) -> Windows:
    attrs, count = node.attrs, len(extents)
    widths, counts = [(0, 0), (0, 0)], []
    for i, (n, extent) in enumerate(zip(x.shape[2:], extents, strict=True)):
        before, after = attrs["padding"][i::count]
        starts = np.arange(extent) * attrs["strides"][i] - before
        seen = starts[:, None] + np.arange(attrs["pool_size"][i]) * attrs["dilation"][i]
        low, high = (-before, n + after) if attrs.get("count_include_pad") else (0, n)
        counts.append(((seen >= low) & (seen < high)).sum(1))
        widths.append((before, max(int(seen.max()) + 1 - n, 0)))
    data = padded(x, widths, monoid.identity(x.dtype))
    if data is not x:
        layout = layout_of(attrs, "layout", node.op.layout_attributes["layout"])
        data = to_logical(space.stage(to_stored(data, layout)), layout)

    def element(position: Position) -> Value:
        steps = zip(position[2:], attrs["strides"], position[2 + count :], attrs["dilation"], strict=False)
        return data((*position[:2], *(i * stride + k * dilation for i, stride, k, dilation in steps)))

    return Tensor((*x.shape[:2], *extents, *attrs["pool_size"]), x.dtype, element), counts


def _adaptive(space: Workspace, node: Expr, x: Tensor, extents: Sizes, monoid: Monoid) -> Windows:
    axes = list(zip(x.shape[2:], extents, strict=True))
    counts = [-(-np.arange(1, m + 1) * n // m) - np.arange(m) * n // m for n, m in axes]

    def element(position: Position) -> Value:
        places, inside = [], []
        for (n, m), i, k in zip(axes, position[2:], position[2 + len(axes) :], strict=False):
            place = i * n // m + k
            places.append(place.clamped(0, n - 1))
            inside.append((place - ((i + 1) * n + m - 1) // m).below(0))
        value = x((*position[:2], *places))
        return reduce(lambda kept, test: select(test, kept, monoid.identity(x.dtype)), inside, value)

    return Tensor((*x.shape[:2], *extents, *(int(c.max()) for c in counts)), x.dtype, element), counts


def _pool(
    windows: Callable[..., Windows], monoid: Monoid, space: Workspace, node: Expr, x: Tensor
) -> Element:
    letters = node.op.layout_attributes["layout"]
    layout = result_layout(node.attrs, "layout", letters)
    x = to_logical(x, layout_of(node.attrs, "layout", letters))
    extents = sizes(layouts.logical_shape(node.shape, layout))[2:]
    view, counts = windows(space, node, x, extents, monoid)
    result = reshaped(reduced(space, view, range(x.rank, view.rank), monoid), view.shape[: x.rank])
    if monoid is SUM:
        result = quotient(result, space.table(np.maximum(reduce(operator.mul, np.ix_(*counts)), 1)))
    return to_stored(result, layout)


ROWS: dict[str, Callable[..., Any]] = {
    f"nn.{prefix}{kind}_pool{count}d": partial(_pool, windows, monoid)
    for prefix, windows, counts in (
        ("", _sliding, "123"),
        ("adaptive_", _adaptive, "123"),
        ("global_", _adaptive, "2"),
    )
    for kind, monoid in (("max", MAX), ("avg", SUM))
    for count in counts
}
