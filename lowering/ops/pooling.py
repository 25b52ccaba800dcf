"""Pooling over windows, over adaptive bins, and over all of space."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lowering.errors import expect
from lowering.ir import dims, dtypes, layouts
from lowering.ir.attrs import Attrs, flag, integers, text
from lowering.ir.dims import Shape
from lowering.ir.dtypes import Array, widened
from lowering.ir.expr import Expr
from lowering.ir.operator import Kind, Operator, Trait, Work
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, elements
from lowering.ops import lanes
from lowering.ops.common import (
    Draft,
    averaged,
    data_letters,
    layout_attribute_map,
    layout_of,
    logical,
    result_layout,
    spatial,
)
from lowering.ops.convolutions import taps, window_attrs, window_room
from lowering.ops.reductions import average, extreme, may_reduce_nothing, of_nothing, quotient, total


def lowest(dtype: str) -> dtypes.Number:
    """What a max-pool pads with."""
    return of_nothing(True, dtype)


def _pool(
    name: str,
    count: int,
    averages: bool,
    space_rule: Callable[[Draft, Shape], Shape],
    pool: Callable[[Attrs, Array], Array],
    attributes: dict[str, Any],
) -> Operator:
    letters = data_letters(count)

    def infer(attrs: Draft, x: TensorType) -> TensorType:
        expect(x.dtype != "bool", "does not take bool")
        if attrs["out_layout"] == attrs["layout"]:
            attrs["out_layout"] = ""
        shape = layouts.logical_shape(x.shape, layout_of(attrs, "layout", letters))
        pooled = (*shape[:2], *space_rule(attrs, shape[2:]))
        return TensorType(layouts.stored_shape(pooled, result_layout(attrs, "layout", letters)), x.dtype)

    def evaluate(attrs: Attrs, x: Array) -> Array:
        result = pool(attrs, logical(widened(x), attrs, "layout", letters))
        return layouts.to_stored(result, result_layout(attrs, "layout", letters))

    def work(attrs: Attrs, result: TensorType, x: TensorType) -> Work:
        window = (
            math.prod(attrs["pool_size"]) if "pool_size" in attrs else elements(x) / max(elements(result), 1)
        )
        return {"accumulate": window}

    def bounds(node: Expr, x: Range) -> Range:
        if node.attrs["out_layout"]:
            x = x.hull(Range(0, 0, whole=True))  # the result's blocks may be padded
        if averages:
            space = layouts.logical_shape(node.operands[0].shape, layout_of(node.attrs, "layout", letters))[
                2:
            ]
            return averaged(node, x, dims.product(node.attrs.get("pool_size", space)), with_zero=True)
        floor = lowest(node.dtype)
        return x if windows_reach_data(node) else x.hull(Range(floor, floor, whole=True))

    traits = {Trait.POOLS, *((Trait.AVERAGES, Trait.ACCUMULATES) if averages else (Trait.SELECTS,))}
    return Operator(
        name, 1, Kind.ANCHOR, infer, evaluate, {**attributes, "layout": text(letters), "out_layout": text("")},
        frozenset(traits), work, bounds, layout_attribute_map, layout_attributes={"layout": letters},
        lanes=lanes.image, linear=slice(int(averages)),
    )  # fmt: skip


def windows_reach_data(node: Expr) -> bool:
    """Whether an operator that selects always has an element to pick: no window is empty, or all padding."""
    attrs = node.attrs
    if node.op.kind is Kind.REDUCE:
        return not may_reduce_nothing(node)
    if "pool_size" not in attrs:
        return True
    count = len(attrs["pool_size"])
    layout = layout_of(attrs, "layout", data_letters(count))
    space = layouts.logical_shape(node.operands[0].shape, layout)[2:]
    for i, (window, stride, dilation) in enumerate(
        zip(attrs["pool_size"], attrs["strides"], attrs["dilation"], strict=True)
    ):
        before, after = attrs["padding"][i::count]
        overhang = max(before, after + (stride - 1) * attrs["ceil_mode"])
        if overhang >= (window if dilation == 1 else 1):
            return False
        # Along an empty axis, the padding on both sides may make up a window.
        may_be_empty = dims.may_equal(space[i], 0)
        if may_be_empty and before + after >= window:
            return False
    return True


def _windowed(count: int, averages: bool) -> Operator:
    def space_rule(attrs: Draft, space: Shape) -> Shape:
        window_attrs(attrs, count, "layout")
        window = attrs["pool_size"] = spatial(attrs["pool_size"], count, "pool_size")
        return tuple(
            dims.windows(
                window_room(space[i], attrs, window[i], i) + (stride - 1) * attrs["ceil_mode"], stride
            )
            for i, stride in enumerate(attrs["strides"])
        )

    def windows(attrs: Attrs, x: Array, padding: Any, beyond: Any) -> Array:
        """Every window, along a new first axis. `beyond` fills what ceil_mode adds to the padding."""
        extents: Any = space_rule(dict(attrs), x.shape[2:])
        x = np.pad(
            x, [(0, 0), (0, 0), *(attrs["padding"][i::count] for i in range(count))], constant_values=padding
        )
        if attrs["ceil_mode"]:
            x = np.pad(
                x, [(0, 0), (0, 0), *((0, stride) for stride in attrs["strides"])], constant_values=beyond
            )
        return np.stack([x[(..., *seen)] for _, seen in taps(attrs, attrs["pool_size"], extents)])

    def pool(attrs: Attrs, x: Array) -> Any:
        if not averages:
            floor = lowest(x.dtype.name)
            return extreme(np.maximum, windows(attrs, x, floor, floor), (0,))[0]
        counts = windows(
            attrs, np.ones((1, 1, *x.shape[2:]), np.int64), int(attrs["count_include_pad"]), 0
        ).sum(0)
        return quotient(total(windows(attrs, x, 0, 0), (0,))[0], np.maximum(counts, 1))

    attributes = {
        "pool_size": integers(),
        "strides": integers((1,) * count),
        "dilation": integers((1,) * count),
        "padding": integers((0,) * 2 * count),
        "ceil_mode": flag(False),
        **({"count_include_pad": flag(False)} if averages else {}),
    }
    return _pool(
        f"nn.{'avg' if averages else 'max'}_pool{count}d", count, averages, space_rule, pool, attributes
    )


def _whole(x: Array, averages: bool) -> Any:
    axes = tuple(range(2, x.ndim))
    return average(x, axes) if averages else extreme(np.maximum, x, axes)


def _adaptive(count: int, averages: bool) -> Operator:
    def space_rule(attrs: Draft, space: Shape) -> Shape:
        expect(0 not in space, "cannot pool no elements")
        if not attrs["output_size"]:
            return space
        attrs["output_size"] = spatial(attrs["output_size"], count, "output_size")
        return tuple(attrs["output_size"])

    def pool(attrs: Attrs, x: Array) -> Array:
        bins = attrs["output_size"] or x.shape[2:]
        result = np.empty((*x.shape[:2], *bins), x.dtype)
        for at in np.ndindex(*bins):
            cuts: Any = (
                slice(i * n // m, -(-(i + 1) * n // m)) for i, n, m in zip(at, x.shape[2:], bins, strict=True)
            )
            result[(..., *at)] = _whole(x[(..., *cuts)], averages).reshape(x.shape[:2])
        return result

    name = f"nn.adaptive_{'avg' if averages else 'max'}_pool{count}d"
    return _pool(name, count, averages, space_rule, pool, {"output_size": integers(None)})


def _global(averages: bool) -> Operator:
    def space_rule(attrs: Draft, space: Shape) -> Shape:
        expect(0 not in space, "cannot pool no elements")
        return 1, 1

    name = f"nn.global_{'avg' if averages else 'max'}_pool2d"
    return _pool(name, 2, averages, space_rule, lambda attrs, x: _whole(x, averages), {})


max_pool1d, max_pool2d, max_pool3d = (_windowed(count, averages=False) for count in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (_windowed(count, averages=True) for count in (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    _adaptive(count, False) for count in (1, 2, 3)
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    _adaptive(count, True) for count in (1, 2, 3)
)
global_max_pool2d = _global(averages=False)
global_avg_pool2d = _global(averages=True)
