"""Operators that only choose where each element comes from."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from eqsat.targets.native import folds, numerics
from eqsat.targets.native.indices import Index, Position, computed
from eqsat.targets.native.tensors import (
    Element,
    Tensor,
    cast,
    mapped,
    padded,
    replaced,
    reshaped,
    sizes,
    to_logical,
    to_stored,
    transposed,
)
from eqsat.targets.native.values import Value, literal, select
from eqsat.targets.native.workspace import Workspace
from lowering.errors import EqsatError
from lowering.ir.expr import Expr
from lowering.ir.layouts import Transform
from lowering.ops.movement import END, slice_cuts, split_points


def concatenated(parts: Sequence[Tensor], axis: int) -> Element:
    ends = list(itertools.accumulate(part.shape[axis] for part in parts))

    def element(position: Position) -> Value:
        index, result = position[axis], None
        for part, end in zip(reversed(parts), reversed(ends), strict=True):
            extent = part.shape[axis]
            if extent and index.low < end and index.high >= end - extent:
                value = part(replaced(position, axis, (index - (end - extent)).clamped(0, extent - 1)))
                result = value if result is None else select(index.below(end), value, result)
        assert result is not None
        return result

    return element


def _stack(space: Workspace, node: Expr, *xs: Tensor) -> Element:
    axis = node.attrs["axis"]
    return concatenated([reshaped(x, replaced(sizes(node.shape), axis, 1)) for x in xs], axis)


def _reindexed(x: Tensor, axis: int, source: Callable[[Index], Index]) -> Element:
    return lambda position: x(replaced(position, axis, source(position[axis])))


def _split(space: Workspace, node: Expr, x: Tensor) -> tuple[Element, ...]:
    axis = node.attrs["axis"]

    def part(start: int) -> Element:
        return _reindexed(x, axis, lambda index: index + start)

    return tuple(map(part, sizes(tuple(split_points(node.attrs, x.shape[axis])))[:-1]))


def _strided_slice(space: Workspace, node: Expr, x: Tensor) -> Element:
    cuts = slice_cuts(node.attrs)
    spans = [range(n)[cuts.get(axis, slice(None))] for axis, n in enumerate(x.shape)]
    return lambda position: x(
        tuple(i * span.step + span.start for i, span in zip(position, spans, strict=True))
    )


def _take(space: Workspace, node: Expr, x: Tensor, indices: Tensor) -> Element:
    axis, batch, mode = node.attrs["axis"], node.attrs["batch_dims"], node.attrs["mode"]
    if axis is None:
        x, axis = reshaped(x, (x.size,)), 0
    extent, count = x.shape[axis], indices.rank - batch
    if not extent:
        raise EqsatError("take: cannot take from an empty axis")
    if indices.dtype == "uint64":
        indices = mapped("uint64", lambda index: numerics.minimum(index, END), indices)
    indices = cast(indices, "int64")
    if mode == "fast":
        # Native code never follows such an index, but the reference refuses it, so the call must too.
        outside = mapped("uint8", lambda index: (index < -extent) | (index >= extent), indices)
        message = f"take: an index is out of bounds for axis {axis} with size {extent}"
        space.refuse(cast(folds.reduced(space, outside, range(outside.rank), folds.MAX), "bool"), message)

    def element(position: Position) -> Value:
        index = indices((*position[:batch], *position[axis : axis + count]))
        if mode == "wrap":
            index = numerics.floor_remainder(index, literal(extent, "int64"))
        elif mode == "fast":
            index = select(index < 0, index + extent, index)
        source = computed(numerics.clip(index, 0, extent - 1), 0, extent - 1)
        return x((*position[:axis], source, *position[axis + count :]))

    return element


def _tile(space: Workspace, node: Expr, x: Tensor) -> Element:
    return lambda at: x(tuple(i % n for i, n in zip(at[len(at) - x.rank :], x.shape, strict=True)))


def _mirrored(index: Index, last: int) -> Index:
    if index.low >= 0 and index.high <= last:
        return index
    inside = index.clamped(0, last)
    if index.high <= 0 or index.low >= last:
        return inside * 2 - index
    return computed((inside * 2 - index).value, 0, last)


def _pad(space: Workspace, node: Expr, x: Tensor, fill: Tensor) -> Element:
    widths, mode = node.attrs["pad_width"], node.attrs["pad_mode"]
    if mode == "constant":
        return padded(x, widths, cast(reshaped(fill, ()), x.dtype)(()))
    kept = padded(x, [(min(before, 0), min(after, 0)) for before, after in widths], 0)
    source = _mirrored if mode == "reflect" else lambda index, last: index.clamped(0, last)
    return lambda position: kept(
        tuple(source(i - max(w[0], 0), n - 1) for i, w, n in zip(position, widths, kept.shape, strict=True))
    )


def _layout_transform(space: Workspace, node: Expr, x: Tensor) -> Element:
    change = Transform.parse(node.attrs["src_layout"], node.attrs["dst_layout"])
    return to_stored(to_logical(x, change.source), change.target)


_RESHAPES = (
    "reshape",
    "contrib_reverse_reshape",
    "reshape_like",
    "squeeze",
    "expand_dims",
    "nn.batch_flatten",
)

ROWS: dict[str, Callable[..., Any]] = {
    "tuple": lambda space, node, *fields: fields,
    "field": lambda space, node, fields: fields[node.attrs["index"]],
    **dict.fromkeys(("annotation.stop_fusion", "slice_like"), lambda space, node, x, *like: x),
    **dict.fromkeys(_RESHAPES, lambda space, node, x, *like: reshaped(x, sizes(node.shape))),
    **dict.fromkeys(("broadcast_to", "broadcast_to_like"), lambda space, node, x, *like: x.broadcast),
    "transpose": lambda space, node, x: transposed(x, node.attrs["axes"]),
    "layout_transform": _layout_transform,
    "concatenate": lambda space, node, *xs: concatenated(xs, node.attrs["axis"]),
    "stack": _stack,
    "split": _split,
    "strided_slice": _strided_slice,
    "take": _take,
    "repeat": lambda space, node, x: _reindexed(x, node.attrs["axis"], lambda i: i // node.attrs["repeats"]),
    "tile": _tile,
    "reverse": lambda space, node, x: _reindexed(
        x, node.attrs["axis"], lambda index: x.shape[node.attrs["axis"]] - 1 - index
    ),
    "nn.pad": _pad,
}
