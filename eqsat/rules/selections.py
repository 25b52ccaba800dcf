"""Computing only what is read: slices, gathers and nearest downsizing move towards the inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from eqsat.rules.axes import (
    elastic_runs,
    groups,
    is_plain_lane,
    lanes_of,
    part,
    regrouped,
    runs_in,
    shaped,
    sums_floats,
)
from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import constant, has_elements, only_moves
from eqsat.rules.language import Declined, present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.errors import TypeCheckError
from lowering.evaluate import evaluate
from lowering.ir import dims
from lowering.ir.dims import Dim
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr, const, var
from lowering.ir.facts import Window
from lowering.ops.movement import END, FAR, slice_cuts

SELECTION = "(strided_slice | take)"
_MOST_POSITIONS = 1 << 20


@dataclass(frozen=True, eq=False)
class Lookup:
    indices: Expr  # a vector
    mode: str = "fast"
    known: Array | None = None  # its elements


Pick: TypeAlias = slice | Lookup
Picks: TypeAlias = Mapping[int, Pick]  # by axis


def picks_of(root: Term) -> Picks:
    """A selection, as if it kept the rank of its operand."""
    require(has_elements(root), "nothing is selected")
    if root.op is ops.strided_slice:
        return slice_cuts(root.attrs)
    (x, indices), axis = root.operands, root.attrs["axis"]
    require(axis is not None and not root.attrs["batch_dims"], "the indices are not along one axis")
    flat = shaped(indices, (dims.product(indices.shape),), root)
    if not indices.is_constant:
        return {axis: Lookup(flat, root.attrs["mode"])}
    known, extent = indices.array().reshape(-1), x.shape[axis]
    least = -1 if root.attrs["mode"] == "fast" else 0
    if isinstance(extent, int) and indices.range.within(least * extent, extent - 1):
        return {axis: _pick_at(known.astype(np.int64) % extent)}
    return {axis: Lookup(flat, root.attrs["mode"], known if least else None)}


def _pick_at(positions: Array) -> Pick:
    first, step = int(positions[0]), int(np.diff(positions, append=positions[-1] + 1)[0])
    if step > 0 and np.all(np.diff(positions) == step):
        return slice(first, int(positions[-1]) + 1, step)
    return Lookup(constant(positions, "int32"), known=positions)


def _positions(pick: Pick, extent: Dim) -> Array:
    size = dims.fixed(extent)
    require(size <= _MOST_POSITIONS, "the axis is too long")
    if isinstance(pick, slice):
        return np.arange(size)[pick]
    known = present(pick.known, "the indices are not known")
    require(np.all((known >= 0) & (known < size)), "an index lies outside the axis")
    return known


def selected(x: Expr, picks: Picks) -> Expr:
    cuts = {axis: pick for axis, pick in picks.items() if isinstance(pick, slice)}
    columns = ([getattr(cut, name) for cut in cuts.values()] for name in ("start", "stop", "step"))
    if cuts and (cut := ops.strided_slice(x, *columns, list(cuts))).attrs["axes"]:
        x = cut
    for axis, pick in picks.items():
        if isinstance(pick, Lookup):
            x = ops.take(x, pick.indices, axis, mode=pick.mode)
    return x


def _through_window(window: Window, pick: Pick, extent: Dim) -> tuple[slice, Window]:
    """The part of the operand that the picked positions read, and the window that gives them from it."""
    if not isinstance(pick, slice) or pick.step < 0:
        raise Declined("the positions are not evenly spaced")
    stride = window.stride * pick.step
    if not isinstance(extent, int):
        require(
            pick.start == 0 and pick.stop >= FAR, "the padding that is reached depends on a symbolic size"
        )
        return slice(0, END, 1), window._replace(stride=stride)
    kept = range(pick.start, pick.stop, pick.step)
    begin, end = (
        kept[0] * window.stride - window.before,
        kept[-1] * window.stride - window.before + window.span,
    )
    require(begin < extent and end > 0, "only padding is read")
    return slice(max(begin, 0), min(end, extent), 1), Window(
        window.span, stride, max(-begin, 0), max(end - extent, 0)
    )


def _keeps_a_position(x: Expr, axis: int, pick: Pick) -> bool:
    """Whether the pick leaves some of the axis at every size at which there is any."""
    if isinstance(pick, slice) and pick.start == 0 < min(pick.stop, pick.step):
        return True
    return dims.zeros(selected(x, {axis: pick}).shape[axis]) <= dims.zeros(x.shape[axis])


def through_lanes(node: Expr, picks: Picks) -> Expr:
    """The axes along which the selection cannot pass are selected afterwards."""
    lanes, passed = lanes_of(node), dict[int, Pick]()
    own, windows = [dict[int, Pick]() for _ in node.operands], dict(lanes.windows)
    for axis, pick in picks.items():
        places = [
            (position, at, x.shape[at])
            for position, (x, labels) in enumerate(zip(node.operands, lanes.operands, strict=True))
            for at, label in enumerate(labels)
            if label == axis
        ]
        if axis in lanes and is_plain_lane(lanes, axis):
            require(axis not in windows or _keeps_a_position(node, axis, pick), "the image may become empty")
            # A symbolic size may be 1 or not, so it is not known whether it broadcasts.
            if all(extent in (1, node.shape[axis]) for *_, extent in places):
                passed[axis] = pick
                for position, at, extent in places:
                    own[position] |= {at: pick} if extent == node.shape[axis] else {}
        elif axis in windows:
            with suppress(Declined):
                own[0][places[0][1]], windows[axis] = _through_window(windows[axis], pick, places[0][2])
                passed[axis] = pick
    require(passed, "the operator needs the whole of the selected axes")
    shape = selected(node, passed).shape
    result = node.rebuilt(*map(selected, node.operands, own), **lanes.attrs(shape, windows))
    require(result.shape == shape, "the operator cannot work on a part")
    return selected(result, {axis: pick for axis, pick in picks.items() if axis not in passed})


def _among_parts(whole: Term, picks: Picks) -> Expr:
    """A selection along the axis of a concatenation."""
    axis = whole.attrs["axis"]
    positions, start, parts = _positions(picks[axis], whole.shape[axis]), 0, []
    for x in whole.operands:
        end = start + dims.fixed(x.shape[axis])
        if len(inside := np.flatnonzero((positions >= start) & (positions < end))):
            require(
                inside[-1] - inside[0] + 1 == len(inside),
                "the selection goes back and forth between the parts",
            )
            parts.append((int(inside[0]), selected(x, {**picks, axis: _pick_at(positions[inside] - start)})))
        start = end
    ordered = [x for _, x in sorted(parts, key=lambda each: each[0])]
    return ops.concatenate(ordered, axis) if ordered[1:] else ordered[0]


def _crops(node: Term, picks: Picks) -> Iterator[tuple[int, slice]]:
    """The start or the end of an axis of symbolic size that is enough for the windows that are picked there."""
    lanes = lanes_of(node)
    for axis, pick in picks.items():
        window = lanes.windows.get(axis)
        if window is None or is_plain_lane(lanes, axis) or isinstance(node.shape[axis], int):
            continue
        if isinstance(pick, slice):
            ends = [pick.start, pick.stop - 1 if pick.stop < FAR else -1] if pick.step > 0 else []
        else:
            ends = [] if pick.known is None else [int(pick.known.min()), int(pick.known.max())]
        at = lanes.operands[0].index(axis)
        if ends and min(ends) >= 0:
            yield at, slice(0, max(ends) * window.stride + window.span, 1)
        elif ends and max(ends) < 0 and window.stride == 1:
            yield at, slice(min(ends) + 1 - window.span, END, 1)


def _through(root: Term, node: Term) -> Expr:
    picks = picks_of(root)
    joined = node.op is ops.concatenate and node.attrs["axis"] in picks
    if joined and isinstance(node.shape[node.attrs["axis"]], int):
        return shaped(_among_parts(node, picks), root.shape, root)
    if crops := dict(_crops(node, picks)):
        return root.rebuilt(
            node.rebuilt(selected(node.operands[0], crops), *node.operands[1:]), *root.operands[1:]
        )
    return shaped(through_lanes(node, picks), root.shape, root)


def _rows(x: Expr) -> Expr:
    return ops.take(x, const([2, 0, 2]), 0)


_EXAMPLES = [
    example(lambda x, b: _rows(ops.tanh(x * b)), (4, 3), Weights(4, 1)),
    example(lambda x, y: ops.strided_slice(ops.concatenate([x, y], 1), [1], [6], [2], [1]), (2, 3), (2, 4)),
    example(
        lambda x: ops.strided_slice(ops.max_pool2d(x, 3, 2, padding=1), [1], [3], axes=[2]), (1, 2, 9, 6)
    ),
    example(
        lambda x, y: ops.take(x + y, const(-1), 1, mode="fast"), var("x", ("n", "m", 3)), var("y", ("m", 1))
    ),
]
_SUMS = [
    example(
        lambda x, w: ops.take(ops.conv1d(x, w, padding=(2, 1)), const([-2, -1]), 2, mode="fast"),
        var("x", (1, 2, "n")), Weights(3, 2, 3),
    ),
    example(
        lambda x: ops.strided_slice(ops.avg_pool1d(x, 3, 2, padding=1), [0], [2], axes=[2]), var("x", (1, 2, "n"))
    ),
    example(lambda x, w: _rows(ops.matmul(x, w)), (3, 4, 5), (5, 2)),
    example(lambda x, w: ops.strided_slice(ops.dense(x, w), [1], [3], axes=[1]), (3, 5), Weights(4, 5)),
    example(lambda x: ops.take(ops.softmax(x, 2), const(1), 1), (2, 3, 4)),
    example(
        lambda x, w: ops.strided_slice(ops.conv2d(x, w, padding=1), [1, 0, 3], [3, 4, 9], [1, 2, 1], [1, 2, 3]),
        (1, 2, 6, 7), Weights(4, 2, 3, 3),
    ),
    example(
        lambda x, w: ops.strided_slice(ops.conv1d(x, w, 2, (2, 0), groups=4), [1, 1], [3, 9], axes=[1, 2]),
        (2, 4, 9), Weights(4, 1, 3),
    ),
]  # fmt: skip


@rule(f"{SELECTION}(node := laned())", exact=True, examples=_EXAMPLES)
def select_early(root: Term, node: Term) -> Expr:
    """If only part of a result is read, it is computed from the parts of the operands that it needs."""
    require(not sums_floats(node), "the order of a sum may change")
    return _through(root, node)


@rule(f"{SELECTION}(node := (accumulates | resamples | foreign)())", exact=False, examples=_SUMS)
def select_before_sum(root: Term, node: Term) -> Expr:
    """If only part of a product, a convolution, a norm or a sum is read, only that part is computed."""
    require(sums_floats(node), "the exact rule covers it")
    return _through(root, node)


def _before_reshape(view: Term, x: Term, picks: Picks) -> Picks:
    found: dict[int, Pick] = {}
    for old, new in groups(x.shape, view.shape):
        if not (own := {axis - new.start: picks[axis] for axis in new if axis in picks}):
            continue
        if len(old) == len(new) == 1:
            found[old.start] = own[0]
            continue
        require(old, "the selected axis is new")
        count, extents = (
            dims.fixed(dims.product(part(x.shape, old))),
            list(map(dims.fixed, part(x.shape, old))),
        )
        require(count <= _MOST_POSITIONS, "the axis is too long")
        kept = np.arange(count).reshape(list(map(dims.fixed, part(view.shape, new))))
        for axis, pick in own.items():
            kept = kept.take(_positions(pick, kept.shape[axis]), axis)
        each = [
            at[np.sort(np.unique(at, return_index=True)[1])] for at in np.unravel_index(kept.ravel(), extents)
        ]
        grid = np.ravel_multi_index(np.ix_(*each), extents).ravel()
        require(np.array_equal(grid, kept.ravel()), "the selected elements form no block before the reshape")
        found |= {axis: _pick_at(at) for axis, at in zip(old, each, strict=True)}
    return found


@rule(
    f"{SELECTION}(view := reshapes(x))",
    exact=True,
    examples=[
        example(lambda x: ops.take(ops.reshape(x, (2, 3, 2, 4)), const(1), 2), (2, 24)),
        example(lambda x: ops.strided_slice(ops.reshape(x, (12, 2)), [4], [12]), (3, 4, 2)),
        example(lambda x: _rows(ops.reshape(x, (0, 6))), (4, 2, 3)),
    ],
)
def select_before_reshape(root: Term, view: Term, x: Term) -> Expr:
    """The elements that are selected after a reshape can be selected before it, if they form a block there."""
    return shaped(selected(x, _before_reshape(view, x, picks_of(root))), root.shape, root)


@rule(
    f"{SELECTION}(view := reshapes(node := laned()))",
    exact=False,
    examples=[
        example(lambda x, w: ops.take(ops.reshape(ops.dense(x, w), (2, 3, 4)), const(2), 1), (6, 5), (4, 5)),
        example(lambda x: ops.take(ops.reshape(ops.softmax(x), (-1, 2, 3)), const(0), 1), (6, 3)),
    ],
)
def select_among_merged_lanes(root: Term, view: Term, node: Term) -> Expr:
    """An operator that works on merged axes can work on them apart, where one of them is selected."""
    picks, runs = picks_of(root), elastic_runs(node)
    with suppress(Declined, TypeCheckError):
        _before_reshape(view, node, picks)
        runs = []
    require(runs, "the selection can pass the reshape, or the lanes are rigid")
    apart = regrouped(node, dict(zip(runs, runs_in(node.shape, runs, view.shape), strict=True)))
    return shaped(through_lanes(apart, picks), root.shape, root)


@rule(
    "resamples(node := laned())",
    exact=False,
    examples=[
        example(
            lambda x, b: ops.interpolate(ops.exp(x) * b, scale=(0.5, 0.5)), (1, 2, 4, 6), Weights(2, 1, 1)
        ),
        example(lambda x: ops.resize2d(ops.softmax(x, 1), (2, 3), method="nearest_neighbor"), (1, 2, 5, 7)),
    ],
)
def downsize_early(root: Term, node: Term) -> Expr:
    """A resize that only picks pixels can pick them before an operator that works on each pixel alone."""
    only_moves.require(root)
    lanes, kept = lanes_of(node), lanes_of(root)
    space = [axis for axis in range(root.rank) if axis not in kept]
    require(all(axis in lanes and is_plain_lane(lanes, axis) for axis in space), "the operator mixes pixels")

    def picked(x: Term, labels: tuple[int, ...]) -> Expr:
        extents = {label: dim for label, dim in zip(labels, x.shape, strict=True) if label in space}
        if all(dim == 1 != node.shape[label] for label, dim in extents.items()):
            return x
        whole = x.rank == root.rank and all(
            labels[at] == at and x.shape[at] == node.shape[at] for at in space
        )
        require(whole, "an operand varies over a part of space")
        return root.rebuilt(x, *root.operands[1:])

    return node.rebuilt(*map(picked, node.operands, lanes.operands), **lanes.attrs(root.shape, lanes.windows))


@rule(
    "resamples(x)",
    exact=True,
    examples=[example(lambda x: ops.resize2d(x, (2, 3), method="nearest_neighbor"), (1, 2, 6, 7))],
)
def downsize_as_selection(root: Term, x: Term) -> Expr:
    """A resize that only picks pixels is a slice or a gather along each axis."""
    only_moves.require(root)
    space = [axis for axis in range(root.rank) if axis not in lanes_of(root)]
    shape = [dims.fixed(x.shape[axis]) if axis in space else 1 for axis in range(x.rank)]
    require(len(root.operands) == 1 and 0 < math.prod(shape) <= 1 << 24, "the image is empty or too large")
    require(root.dtype == x.dtype and has_elements(root), "the dtype changes, or nothing is picked")
    grid = np.arange(math.prod(shape), dtype=np.float32).reshape(shape)
    small = root.rebuilt(constant(grid, "float32"))
    sources = np.unravel_index(evaluate([small], {})[small].astype(np.int64), shape)
    lines = {at: sources[at][tuple(slice(None) if i == at else 0 for i in range(x.rank))] for at in space}
    return selected(x, {at: _pick_at(line) for at, line in lines.items()})
