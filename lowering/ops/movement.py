"""Operators that select, join, repeat or pad elements."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from lowering.errors import EqsatError, expect
from lowering.ir import dims, dtypes, layouts, ranges
from lowering.ir.attrs import (
    Attribute,
    Attrs,
    choice,
    integer,
    integer_or_list,
    integer_pairs,
    integers,
)
from lowering.ir.dims import Dim, Shape
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.facts import Lanes
from lowering.ir.layouts import Layout
from lowering.ir.operator import AxisMap, Kind, Operator, Trait
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, TupleType, Type
from lowering.ops import lanes
from lowering.ops.common import Draft, axes_in, axis_in, common_dtype, labels, position, same_values

END = 2**63 - 1  # as a slice's end: past the last element, whatever the size
FAR = 2**31 - 1  # exporters write this, or more, to mean the same


def _moving(
    name: str,
    arity: int | None,
    infer: Callable[..., Type],
    evaluate: Callable[..., Any],
    attributes: Mapping[str, Attribute],
    *,
    kind: Kind = Kind.INJECTIVE,
    axes: Callable[[Expr], AxisMap | None] | None = None,
    unit: str = "simple",
    lanes: Callable[[Expr], Lanes | None] | None = None,
) -> Operator:
    data = slice(None) if arity is None else slice(1)
    return Operator(
        name,
        arity,
        kind,
        infer,
        evaluate,
        attributes,
        frozenset({Trait.MOVES, Trait.REPEATS} if kind is Kind.BROADCAST else {Trait.MOVES}),
        {unit: 1},
        same_values,
        axes,
        data,
        lanes=lanes,
        linear=slice(int(arity is not None)),
    )


def _resized(x: TensorType, axis: int, *extents: Dim) -> TensorType:
    return TensorType((*x.shape[:axis], *extents, *x.shape[axis + 1 :]), x.dtype)


def _agreed_shape(shapes: list[Shape]) -> Shape:
    expect(len({len(shape) for shape in shapes}) == 1, "the operands must have one rank")
    agreed = tuple(
        min(column, key=lambda dim: not isinstance(dim, int)) for column in zip(*shapes, strict=True)
    )
    expect(
        all(all(map(dims.may_equal, shape, agreed)) for shape in shapes), "the operands' shapes do not match"
    )
    return agreed


def concatenate_type(attrs: Draft, *xs: TensorType) -> TensorType:
    dtype = common_dtype(*xs)
    axis = attrs["axis"] = axis_in(attrs["axis"], xs[0].rank)
    expect(all(x.rank == xs[0].rank for x in xs), "the operands must have one rank")
    rest = _agreed_shape([_resized(x, axis, 1).shape for x in xs])
    return _resized(TensorType(rest, dtype), axis, dims.total(x.shape[axis] for x in xs))


def _concatenate_map(node: Expr) -> AxisMap:
    every = labels(node)
    return AxisMap(
        (every,) * len(node.operands), every, lambda layout: {"axis": position(layout, node.attrs["axis"])}
    )


def _stack_type(attrs: Draft, *xs: TensorType) -> TensorType:
    dtype = common_dtype(*xs)
    shape = _agreed_shape([x.shape for x in xs])
    axis = attrs["axis"] = axis_in(attrs["axis"], len(shape) + 1)
    return TensorType((*shape[:axis], len(xs), *shape[axis:]), dtype)


concatenate = _moving(
    "concatenate", None, concatenate_type, lambda attrs, *xs: np.concatenate(xs, attrs["axis"]),
    {"axis": integer(0)}, axes=_concatenate_map, lanes=lanes.joined,
)  # fmt: skip
stack = _moving(
    "stack", None, _stack_type, lambda attrs, *xs: np.stack(xs, attrs["axis"]), {"axis": integer(0)}
)


def split_points(attrs: Mapping[str, Any], extent: Dim) -> list[Dim]:
    """Where each part of a split starts, and where the last one ends."""
    parts = attrs["indices_or_sections"]
    if isinstance(parts, int):
        expect(
            0 < parts <= 1 << 16 and dims.may_equal(extent // parts * parts, extent),
            f"{extent} does not split into {parts}",
        )
        return [extent // parts * i for i in range(parts + 1)]
    points = [0, *parts, extent]
    ordered = all(not isinstance(size := b - a, int) or size >= 0 for a, b in pairwise(points))
    expect(ordered, f"the indices {list(parts)} must rise and lie inside the axis")
    return points


def _split_type(attrs: Draft, x: TensorType) -> TupleType:
    axis = attrs["axis"] = axis_in(attrs["axis"], x.rank)
    points = split_points(attrs, x.shape[axis])
    if isinstance(attrs["indices_or_sections"], int):
        sizes = [points[1]] * (len(points) - 1)
    else:  # a symbolic axis may end before an index
        cuts = pairwise((0, *attrs["indices_or_sections"], END))
        sizes = [_slice_extent(x.shape[axis], begin, end, 1) for begin, end in cuts]
    return TupleType(tuple(_resized(x, axis, size) for size in sizes))


split = Operator(
    "split", 1, Kind.INJECTIVE, _split_type,
    lambda attrs, x: tuple(np.split(x, attrs["indices_or_sections"], attrs["axis"])),
    {"indices_or_sections": integer_or_list(), "axis": integer(0)}, work={"simple": 1}, bounds=same_values,
)  # fmt: skip


def _slice_extent(extent: Dim, begin: int, end: int, stride: int) -> Dim:
    if isinstance(extent, int):
        return len(range(extent)[begin:end:stride])
    if stride > 0 and max(abs(begin), -end) < FAR:
        tail = 0 if end >= FAR else -end if end < 0 else None  # what is cut off, if that is a fixed number
        if begin >= 0:
            return dims.shortened(extent, begin + (tail or 0), end - begin if tail is None else None, stride)
        if tail is not None:
            return dims.shortened(extent, tail, -begin - tail, stride)

    def clamped(index: int) -> Dim:
        """The index as a distance from the start; counted from 1 when the slice runs backwards."""
        if abs(index) >= FAR:
            return extent if index > 0 else 0
        shifted = index + (stride < 0)
        return dims.minimum(shifted, extent) if index >= 0 else dims.maximum(extent + shifted, 0)

    span = clamped(end) - clamped(begin) if stride > 0 else clamped(begin) - clamped(end)
    return (dims.maximum(span, 0) + abs(stride) - 1) // abs(stride)


def _slice_type(attrs: Draft, x: TensorType) -> TensorType:
    """The canonical form names only the axes that are cut, in order, with Python's meaning of each index."""
    begins, ends, strides = attrs["begin"], attrs["end"], attrs["strides"] or ()
    count = max(len(begins), len(ends))
    axes = axes_in(range(count) if attrs["axes"] is None else attrs["axes"], x.rank)
    expect(
        attrs["axes"] is None or len(axes) == len(begins) == len(ends),
        "begin, end and axes must be as long as each other",
    )
    cuts, shape = [], list(x.shape)
    for i, axis in enumerate(axes):
        stride = strides[i] if i < len(strides) and attrs["slice_mode"] == "end" else 1
        expect(stride, "a stride cannot be 0")
        begin = begins[i] if i < len(begins) else (0 if stride > 0 else END)
        end = ends[i] if i < len(ends) else (END if stride > 0 else -END)
        if attrs["slice_mode"] == "size" and i < len(ends):
            end = END if end < 0 or begin < 0 <= begin + end else begin + end
        extent = x.shape[axis]
        shape[axis] = _slice_extent(extent, begin, end, stride)
        if isinstance(extent, int) and stride > 0:
            begin, end, _ = slice(begin, end).indices(extent)
        if shape[axis] != extent or stride != 1:
            cuts.append((axis, *(min(max(index, -END - 1), END) for index in (begin, end, stride))))
    columns = list(zip(*sorted(cuts), strict=True)) or [()] * 4
    attrs.update(zip(("axes", "begin", "end", "strides"), columns, strict=True), slice_mode="end")
    return TensorType(tuple(shape), x.dtype)


def slice_cuts(attrs: Mapping[str, Any]) -> dict[int, slice]:
    columns = (attrs[name] for name in ("axes", "begin", "end", "strides"))
    return {axis: slice(begin, end, stride) for axis, begin, end, stride in zip(*columns, strict=True)}


def _slice(attrs: Attrs, x: Array) -> Any:
    cuts = slice_cuts(attrs)
    return x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))]


def _slice_map(node: Expr) -> AxisMap:
    def attrs(layout: Layout) -> Mapping[str, Any] | None:
        cuts = []
        for axis, cut in slice_cuts(node.attrs).items():
            block = layouts.blocking(layout, axis)
            if block > 1 and (cut.step != 1 or cut.start % block or cut.stop % block):
                return None
            cuts.append((position(layout, axis), cut.start // block, cut.stop // block, cut.step))
        return dict(zip(("axes", "begin", "end", "strides"), zip(*cuts, strict=True), strict=False))

    return AxisMap((labels(node),), labels(node), attrs)


strided_slice = _moving(
    "strided_slice", 1, _slice_type, _slice,
    {"begin": integers(), "end": integers(), "strides": integers(None), "axes": integers(None),
     "slice_mode": choice("end", "size")},
    axes=_slice_map, lanes=lanes.apart_from(lambda node: node.attrs["axes"]),
)  # fmt: skip


def _slice_like_type(attrs: Draft, x: TensorType, like: TensorType) -> TensorType:
    axes = attrs["axes"] = axes_in(
        range(min(x.rank, like.rank)) if attrs["axes"] is None else attrs["axes"], x.rank
    )
    for axis in axes:
        expect(axis < like.rank, f"the second operand has no axis {axis}")
        room = x.shape[axis] - like.shape[axis]
        expect(not isinstance(room, int) or room >= 0, f"the second operand is longer on axis {axis}")
    return TensorType(tuple(like.shape[i] if i in axes else dim for i, dim in enumerate(x.shape)), x.dtype)


slice_like = _moving(
    "slice_like", 2, _slice_like_type,
    lambda attrs, x, like: x[tuple(slice(like.shape[i] if i in attrs["axes"] else None) for i in range(x.ndim))],
    {"axes": integers(None)},
)  # fmt: skip


def _take_type(attrs: Draft, x: TensorType, indices: TensorType) -> TensorType:
    expect(dtypes.is_integer(indices.dtype), f"indices must be integers, not {indices.dtype}")
    expect(attrs["batch_dims"] == 0 or attrs["axis"] is not None, "batch_dims needs an axis")
    if attrs["axis"] is None:
        return TensorType(indices.shape, x.dtype)
    axis = attrs["axis"] = axis_in(attrs["axis"], x.rank)
    batch = attrs["batch_dims"] = attrs["batch_dims"] + indices.rank * (attrs["batch_dims"] < 0)
    expect(0 <= batch <= min(axis, indices.rank), "batch_dims cannot exceed the axis or the indices' rank")
    _agreed_shape([x.shape[:batch], indices.shape[:batch]])
    return _resized(x, axis, *indices.shape[batch:])


def _take(attrs: Attrs, x: Array, indices: Array) -> Any:
    """Mode "fast" promises indices in range; as in NumPy and ONNX, negative ones count from the end."""
    axis, batch = attrs["axis"], attrs["batch_dims"]
    mode: Any = {"fast": "raise"}.get(attrs["mode"], attrs["mode"])
    indices = (
        np.minimum(indices, END).astype(np.int64) if indices.dtype == np.uint64 else indices.astype(np.int64)
    )
    extent = x.size if axis is None else x.shape[axis]
    # NumPy lets any index pass if the result is empty, and runtimes do not.
    if indices.size and (
        not extent or (mode == "raise" and not -extent <= indices.min() <= indices.max() < extent)
    ):
        raise EqsatError(f"take: an index is out of bounds for an axis of size {extent}")
    if mode == "wrap" and extent:
        indices = indices % extent  # NumPy wraps by repeated subtraction
    try:
        if not batch:
            return np.take(x, indices, axis, mode=mode)
        result = np.empty((*x.shape[:axis], *indices.shape[batch:], *x.shape[axis + 1 :]), x.dtype)
        for at in np.ndindex(x.shape[:batch]):
            result[at] = np.take(x[at], indices[at], axis - batch, mode=mode)
    except IndexError as error:
        raise EqsatError(f"take: {error}") from None
    return result


take = _moving(
    "take", 2, _take_type, _take,
    {"axis": integer(None), "batch_dims": integer(0), "mode": choice("clip", "wrap", "fast")}, unit="shuffle",
    lanes=lanes.taken,
)  # fmt: skip


def _broadcast_type(x: TensorType, shape: Shape) -> TensorType:
    expect(all(not isinstance(dim, int) or dim >= 0 for dim in shape), "a size cannot be negative")
    joined = dims.broadcast(x.shape, shape)
    expect(
        len(joined) == len(shape) and all(map(dims.may_equal, joined, shape)),
        f"does not broadcast to {shape}",
    )
    return TensorType(shape, x.dtype)


def _repeat_type(attrs: Draft, x: TensorType) -> TensorType:
    axis = attrs["axis"] = axis_in(attrs["axis"], x.rank)
    expect(attrs["repeats"] >= 1, "repeats must be at least 1")
    return _resized(x, axis, x.shape[axis] * attrs["repeats"])


def _tile_type(attrs: Draft, x: TensorType) -> TensorType:
    expect(min(attrs["reps"], default=1) >= 1, "reps must be at least 1")
    reps = attrs["reps"] = (1,) * (x.rank - len(attrs["reps"])) + attrs["reps"]
    shape = (1,) * (len(reps) - x.rank) + x.shape
    return TensorType(tuple(dim * times for dim, times in zip(shape, reps, strict=True)), x.dtype)


def _reverse_type(attrs: Draft, x: TensorType) -> TensorType:
    attrs["axis"] = axis_in(attrs["axis"], x.rank)
    return x


broadcast_to = _moving(
    "broadcast_to", 1, lambda attrs, x: _broadcast_type(x, attrs["shape"]),
    lambda attrs, x: np.broadcast_to(x, attrs["shape"]), {"shape": integers()}, kind=Kind.BROADCAST,
    lanes=lanes.broadcast,
)  # fmt: skip
broadcast_to_like = _moving(
    "broadcast_to_like", 2, lambda attrs, x, like: _broadcast_type(x, like.shape),
    lambda attrs, x, like: np.broadcast_to(x, like.shape), {}, kind=Kind.BROADCAST,
)  # fmt: skip
repeat = _moving(
    "repeat", 1, _repeat_type, lambda attrs, x: np.repeat(x, attrs["repeats"], attrs["axis"]),
    {"repeats": integer(), "axis": integer(0)}, kind=Kind.BROADCAST, lanes=lanes.along_axis,
)  # fmt: skip
tile = _moving(
    "tile",
    1,
    _tile_type,
    lambda attrs, x: np.tile(x, attrs["reps"]),
    {"reps": integers()},
    kind=Kind.BROADCAST,
    lanes=lanes.tiled,
)
reverse = _moving(
    "reverse",
    1,
    _reverse_type,
    lambda attrs, x: np.flip(x, attrs["axis"]),
    {"axis": integer(0)},
    lanes=lanes.along_axis,
)


def _pad_type(attrs: Draft, x: TensorType, fill: TensorType) -> TensorType:
    """As in Relay, the fill may have another dtype, and a negative width crops."""
    widths = attrs["pad_width"]
    expect(len(widths) == x.rank, f"pad_width needs {x.rank} pairs, not {len(widths)}")
    expect(dims.product(fill.shape) == 1, "the fill must be one number")
    shape = tuple(dim + before + after for dim, (before, after) in zip(x.shape, widths, strict=True))
    for dim, (before, after) in zip(x.shape, widths, strict=True):
        if isinstance(dim, int):
            kept = dim + min(before, 0) + min(after, 0)
            expect(kept >= 0, "pad_width crops more than there is")
            reach = {"edge": END if kept else 0, "reflect": max(kept - 1, 0)}.get(attrs["pad_mode"], END)
            expect(max(before, after) <= reach, f"the operand is too short for {attrs['pad_mode']} padding")
    return TensorType(shape, x.dtype)


def _pad(attrs: Attrs, x: Array, fill: Array) -> Any:
    widths = attrs["pad_width"]
    kept = x[tuple(slice(-min(a, 0), size + min(b, 0)) for size, (a, b) in zip(x.shape, widths, strict=True))]
    grown = [(max(before, 0), max(after, 0)) for before, after in widths]
    if attrs["pad_mode"] != "constant" and x.ndim:
        return np.pad(kept, grown, attrs["pad_mode"])
    shape = [size + before + after for size, (before, after) in zip(kept.shape, grown, strict=True)]
    result = np.full(shape, dtypes.convert(fill, x.dtype.name).reshape(()), x.dtype)
    result[tuple(slice(a, a + size) for size, (a, _) in zip(kept.shape, grown, strict=True))] = kept
    return result


def _pad_range(node: Expr, x: Range, fill: Range) -> Range:
    if node.attrs["pad_mode"] != "constant":
        return x
    kept = ranges.is_lossless(fill, node.operands[1].dtype, node.dtype)
    if not kept:
        return ranges.full(node.dtype)
    return x.hull(fill if dtypes.is_float(node.dtype) else ranges.between(fill.low, fill.high, node.dtype))


def _pad_map(node: Expr) -> AxisMap:
    def attrs(layout: Layout) -> Mapping[str, Any] | None:
        widths = []
        for axis, inner in layout:
            before, after = node.attrs["pad_width"][axis]
            block = layouts.blocking(layout, axis)
            if (
                block > 1
                and (before or after)
                and (before % block or after % block or node.attrs["pad_mode"] != "constant")
            ):
                return None
            widths.append((0, 0) if inner else (before // block, after // block))
        return {"pad_width": widths}

    return AxisMap((labels(node), None), labels(node), attrs)


pad = Operator(
    "nn.pad", 2, Kind.INJECTIVE, _pad_type, _pad,
    {"pad_width": integer_pairs(), "pad_mode": choice("constant", "edge", "reflect")},
    work={"simple": 2}, bounds=_pad_range, axes=_pad_map,
    lanes=lanes.apart_from(lambda node: [at for at, widths in enumerate(node.attrs["pad_width"]) if any(widths)]),
)  # fmt: skip
